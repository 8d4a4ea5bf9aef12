"""The served Vulkan worker on lavapipe, where every fault must leave every bit as it was.

`make vulkan-test` runs this under `scripts/setup-vulkan --lavapipe`.
"""

import json
import os
import random
import signal
from pathlib import Path

import pytest
from harness import RELIGHT, ROOT, Server, refusal, relight, wait_until
from tiny_model import TINY

SIZES = ["--max-model-len", 256, "--max-num-seqs", 4, "--num-gpu-blocks-override", 128]
# Lavapipe compiles a shader at its first dispatch, which shows no progress.
PATIENT = ["--hang-timeout", 60]
# Cooperative matrices take lavapipe long to compile, and have tests of their own.
PLAIN = {"RELIGHT_VULKAN_WITHOUT": "matrices"}
# The first passes the end of a segment of keys. None has a token below 10, which faults use.
PROMPTS = [random.Random(n).choices(range(10, 384), k=n) for n in (124, 21)]


def start(*flags, device="vulkan", env=PLAIN):
    return Server("--device", device, *SIZES, *PATIENT, *flags, model=TINY, env=env)


def ask(server, prompt):
    sampling = {"temperature": 1, "top_p": 0.9, "seed": 1, "allowed_token_ids": [*range(10, 384)]}
    details = {"logprobs": 0, "return_token_ids": True}
    return server.stream(prompt=prompt, max_tokens=12, ignore_eos=True, **sampling, **details)


def bits(stream):
    return stream.finished().token_ids(), stream.logprobs()


def one_at_a_time(server):
    return [bits(ask(server, prompt)) for prompt in PROMPTS]


def together_through(server, strike):
    restarts = server.restarts()
    with server.held():
        streams = [ask(server, prompt) for prompt in PROMPTS]
        for stream in streams:
            stream.started()
        strike()
        server.gate.run_until(lambda: server.restarts() > restarts, "it is replaced")
    return [bits(stream) for stream in streams]


@pytest.fixture(scope="module")
def calm():
    with start("--enforce-eager", "--no-enable-prefix-caching") as server:
        return one_at_a_time(server)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def card(faults):
    """A server to which lavapipe looks like a discrete card, which `auto` takes."""
    folders = os.environ["LD_LIBRARY_PATH"]
    env = PLAIN | {
        "LD_LIBRARY_PATH": f"{RELIGHT.parents[1] / 'tests/faulty_loader'}:{folders}",
        "RELIGHT_TEST_LOADER": Path(folders.split(":")[0]) / "libvulkan.so.1",
        "RELIGHT_TEST_FAULTS": faults,
    }
    flags = ["--max-num-batched-tokens", 37, "--gpu-memory-utilization", 0.3]
    with start(*flags, device="auto", env=env) as server:
        assert "(Vulkan device 0" in server.log()
        yield server


def test_a_killed_worker_leaves_its_weights_and_kv_to_the_standby(card, calm):
    wait_until(lambda: len(card.workers()) == 2, "there is a standby")
    first, standby = card.workers()
    assert together_through(card, first.kill) == calm
    assert standby in card.workers()
    hits = card.metric("vllm:prefix_cache_hits_total")
    assert one_at_a_time(card) == calm
    assert card.metric("vllm:prefix_cache_hits_total") >= hits + 112
    assert card.metric("relight:damaged_kv_blocks_total") == 0


@pytest.mark.parametrize("fault", ["lost", "dropped"])
def test_a_lost_device_changes_no_bit(card, faults, calm, fault):
    errors, logged = card.restarts(cause="device_error"), len(card.log())
    assert together_through(card, (faults / fault).touch) == calm
    assert card.restarts(cause="device_error") == errors + 1
    assert "VK_ERROR_DEVICE_LOST" in card.log()[logged:]


def test_weights_that_a_reset_wiped_are_loaded_again(card, faults, calm):
    assert together_through(card, (faults / "reset").touch) == calm
    assert card.restarts(cause="device_memory") == 1
    assert "lost what its memory held" in card.log()


@pytest.mark.parametrize("fault", ["crash-on-token=7", "hang-on-token=7"])
def test_a_request_whose_shader_crashes_or_never_ends_fails_alone(calm, fault):
    with start("--inject-fault", fault, "--hang-timeout", 3) as server:
        with server.held():
            bystander = ask(server, PROMPTS[1]).started()
            culprit = ask(server, [11, 7, 12])
            server.gate.run_until(server.restarts, "it strikes")
        assert culprit.ended().error
        assert bits(bystander) == calm[1]
        assert server.metric("relight:culprits_found_total") == 1
        assert ("hang" in fault) == (server.restarts(cause="hang") > 0)


def test_two_tensor_ranks_that_lose_one_change_no_bit():
    with start("--tensor-parallel-size", 2) as server:
        expected = one_at_a_time(server)
        second = server.workers()[1]
        assert together_through(server, lambda: second.send_signal(signal.SIGKILL)) == expected


def test_a_pipeline_that_loses_a_stage_has_the_bits_of_one_card(calm):
    with start("--pipeline-parallel-size", 2) as server:
        assert together_through(server, server.workers()[0].kill) == calm


def test_kv_comes_back_from_host_memory(calm):
    with start("--kv-offloading-size", 0.02, "--num-gpu-blocks-override", 17) as server:
        ask(server, PROMPTS[0]).finished()
        ask(server, [*PROMPTS[0][::-1], *PROMPTS[0][:110]]).finished()
        assert bits(ask(server, PROMPTS[0])) == calm[0]
        assert server.metric("vllm:kv_offload_load_bytes_total") > 0


@pytest.mark.parametrize("device", ["xpu", "rocm"])
def test_a_model_that_does_not_fit_is_refused_with_the_sizes(device):
    flags = ["--device", device, "--max-num-batched-tokens", 4_000_000, "--max-logprobs", 0]
    line = refusal(*flags, model=TINY)
    assert "GiB" in line and "--max-num-batched-tokens" in line


def test_auto_takes_no_software_driver_and_the_doctor_says_so():
    with start(device="auto") as server:
        assert "Vulkan" not in server.log()
    result = relight("doctor")
    assert result.returncode == 0, result.stdout
    assert "subgroups of" in result.stdout and "only --device vulkan" in result.stdout
    result = relight("doctor", env={"RELIGHT_VULKAN_DEVICES": "9"})
    assert result.returncode == 1 and "numbered 0 to 0" in result.stdout


def test_without_a_driver_the_cure_is_named():
    env = {"VK_DRIVER_FILES": "/nowhere"}
    assert "mesa-vulkan-drivers" in refusal("--device", "vulkan", model=TINY, env=env)
    assert relight("doctor", env=env).returncode == 0


REAL = json.loads((ROOT / "tests/fixtures/real-logprobs.json").read_text())


@pytest.mark.parametrize("without", ["", "matrices"])
@pytest.mark.parametrize("model", REAL["models"])
def test_real_models_match_transformers(model, without):
    prompt, expected = REAL["models"][model]["prompt"], REAL["models"][model]["logprobs"]
    env = {"RELIGHT_VULKAN_WITHOUT": without}
    with Server("--device", "vulkan", *SIZES, *PATIENT, model=model, env=env) as server:
        reply = server.complete(prompt, max_tokens=1, echo=True, logprobs=0)
        assert server.restarts() == 0
    actual = reply["choices"][0]["logprobs"]["token_logprobs"][1 : len(prompt)]
    error = sum(abs(a - b) for a, b in zip(actual, expected, strict=True)) / len(expected)
    print(f"Mean error of {model}: {error:.5f} nats")
    assert error < 0.03


@pytest.mark.parametrize("model", REAL["models"])
def test_real_models_survive_the_drill(model):
    flags = ["--device", "vulkan", *SIZES, "--max-model-len", 28, "--streams", 2]
    result = relight("drill", model, *flags, env=PLAIN, seconds=3000)
    assert result.returncode == 0, result.stderr
    assert "no token or logprob changed" in result.stdout
