"""The figures that docs/cuda.md has targets for, the most telling first, since time may run out."""

import functools
import itertools
import json
import os
import statistics
import subprocess
import time

import pytest
from common import DEVICE, SAME_BITS, STAND_IN, await_standby, random_tokens, report, write_llama
from harness import Server, relight

# Llama 3.1 8B's. With 8 experts it is Mixtral's too.
SHAPE = {"hidden": 4096, "wide": 14336, "heads": 32, "kv_heads": 8, "vocabulary": 128256}
LAYERS, PROMPTS, LENGTH, LONG, BATCH = 32, 1500, 210, 8192, 256
if DEVICE == "vulkan":  # Its cards are smaller and slower.
    LAYERS, PROMPTS = 12, 200
if STAND_IN:
    SHAPE = {"hidden": 64, "wide": 64, "heads": 1, "kv_heads": 1, "vocabulary": 400}
    LAYERS, PROMPTS, LENGTH, LONG, BATCH = 1, 4, 10, 40, 3
FLAGS = ["--device", DEVICE, "--max-model-len", 1024]
if STAND_IN:
    FLAGS += ["--max-num-batched-tokens", 64, "--num-gpu-blocks-override", 128]
ROOFLINE = os.environ["RELIGHT_ROOFLINE"]
needs_roofline = pytest.mark.skipif(not os.access(ROOFLINE, os.X_OK), reason="It has no profiler.")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder, and the bytes of its layers and of its head."""

    @functools.cache
    def write(layers, experts=0):
        folder = tmp_path_factory.mktemp("speed") / "model"
        return folder, *write_llama(folder, layers=min(layers, LAYERS), experts=experts, **SHAPE)

    return write


@pytest.fixture(scope="module")
def profile(models, tmp_path_factory):
    """Prints each operation's share of a step and of its limit, for a few layers."""

    @functools.cache
    def run(length, batch, quantization="", experts=0):
        print(f"\n{batch} prompts of {length}, {quantization or 'bfloat16'}, {experts} experts")
        output = tmp_path_factory.mktemp("profile") / "roofline.json"
        folder = models(2 if experts else 4, experts)[0]
        command = [ROOFLINE, folder, quantization, length, batch, output]
        subprocess.run([*map(str, command)], check=True)
        figures = json.loads(output.read_text())
        for step in figures["steps"]:
            assert {"paged_attention", "logits"} <= {part["name"] for part in step["operations"]}
        return figures

    return run


def report_largest(title, step):
    largest = sorted(step["operations"], key=lambda part: -part["seconds"])[:3]
    shares = [
        f"{part['name']} {part['share_of_step']:.0%}"
        + (f" (at {part['share_of_limit']:.0%} of its limit)" if "limit" in part else "")
        for part in largest
    ]
    report(f"  {title}", ", ".join(shares))


def gaps_between_tokens(server, count):
    stream = server.stream(
        prompt=random_tokens(16, 0), max_tokens=count, ignore_eos=True, return_token_ids=True
    ).finished()
    assert len(stream.token_ids()) == count
    return [later - earlier for earlier, later in itertools.pairwise(stream.arrivals)]


def report_one_stream(name, server, weight_bytes, target, profile):
    step = statistics.median(gaps_between_tokens(server, 2 * LENGTH))
    assert server.restarts() == 0
    figure = f"{1 / step:.1f} tokens/s, {weight_bytes / step / 1e9:.0f} GB/s of weights"
    if not profile:
        return report(f"One stream, {name}", figure)
    share = weight_bytes / step / 1e9 / profile["bandwidth_gb_per_s"]
    figure += f", {share:.0%} of the bandwidth"
    report(f"One stream, {name}", figure, f"{target:.0%}", share >= target)
    for step in profile["steps"][1:]:
        report_largest(f"{step['tokens']} decoding", step)


def profile_if_any(profile, quantization=""):
    return os.access(ROOFLINE, os.X_OK) and profile(LENGTH, BATCH, quantization)


def test_one_stream_and_its_recovery(models, profile):
    folder, layer_bytes, head_bytes = models(LAYERS)
    shares = profile_if_any(profile)
    fault = f"corrupt-kv-then-crash={3 * LENGTH}"
    with Server(*FLAGS, "--inject-fault", fault, model=folder) as server:
        await_standby(server)
        time.sleep(0 if STAND_IN else 5)  # Nothing outside it shows when its context is ready.
        report_one_stream("bfloat16", server, layer_bytes + head_bytes, 0.8, shares)
        pause = max(gaps_between_tokens(server, 2 * LENGTH))
        assert server.restarts() == 1
    report("From an illegal access to the next token", f"{pause:.2f} s", "under 1 s", pause < 1)


@pytest.fixture(scope="module")
def throughput(models, tmp_path_factory):
    @functools.cache
    def run(same_bits):
        flags = [*FLAGS, "--num-prompts", PROMPTS, "--random-range-ratio", 0.9]
        flags += ["--random-input-len", LENGTH, "--random-output-len", LENGTH]
        output = tmp_path_factory.mktemp("offline") / "throughput.json"
        flags += ["--output-json", output]
        env = SAME_BITS if same_bits else None
        result = relight("bench", "throughput", models(LAYERS)[0], *flags, env=env, seconds=500)
        print(result.stderr)
        assert result.returncode == 0, result.stderr[-2000:]
        figures = json.loads(output.read_text())
        assert figures["num_requests"] == PROMPTS
        return figures["tokens_per_second"]

    return run


def test_offline_throughput(throughput):
    rate = throughput(same_bits=False)
    report("Offline", f"{rate:,.0f} tokens/s", "20,000", rate >= 20000)


@needs_roofline
@pytest.mark.parametrize(("experts", "target"), [(0, 0.6), (8, 0.45)])
def test_a_long_prompt(profile, experts, target):
    figures = profile(LONG, 3, experts=experts)
    prefill = figures["steps"][0]
    share = prefill["arithmetic"] / prefill["seconds"] / 1e9 / figures["peak_float_gop_per_s"]
    name = f"A prompt of {LONG} tokens, {'with experts' if experts else 'dense'}"
    report(name, f"{share:.0%} of the arithmetic peak", f"{target:.0%}", share >= target)
    report_largest("its prefill", prefill)


@pytest.mark.parametrize(("name", "target"), [("fp8", 0.75), ("int4", 0.65)])
def test_one_quantized_stream(models, profile, name, target):
    folder, layers, head = models(LAYERS)
    weight_bytes = layers / 2 + head if name == "fp8" else (layers + head) / 4
    shares = profile_if_any(profile, name)
    with Server(*FLAGS, "--quantization", name, model=folder) as server:
        report_one_stream(name, server, weight_bytes, target, shares)


@pytest.mark.skipif(DEVICE != "cuda", reason="It always gives the same bits.")
def test_the_cost_of_the_same_bits(throughput):
    cost = 1 - throughput(same_bits=True) / throughput(same_bits=False)
    report("Offline, with the same bits", f"{cost:.0%} slower", "under 20%", cost < 0.2)
