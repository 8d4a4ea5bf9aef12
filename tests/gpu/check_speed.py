"""The figures that docs/cuda.md and docs/vulkan.md have targets for.

The most telling come first, since time may run out.
"""

import functools
import itertools
import json
import os
import statistics
import subprocess
import time

import llama_bench
import pytest
from common import DEVICE, SAME_BITS, STAND_IN, await_standby, random_tokens, report, write_llama
from harness import Server, relight

# Llama 3.1 8B's. With 8 experts it is Mixtral's too.
SHAPE = {"hidden": 4096, "wide": 14336, "heads": 32, "kv_heads": 8, "vocabulary": 128256}
LAYERS, PROMPTS, LENGTH, LONG, BATCH = 32, 1500, 210, 8192, 256
# Of the bandwidth, for one stream.
SHARES = {"bfloat16": 0.8, "fp8": 0.75, "int4": 0.65}
if DEVICE == "vulkan":  # Its cards are smaller and slower.
    LAYERS, PROMPTS, LONG, BATCH = 12, 200, 2048, 32
    SHARES = dict.fromkeys(SHARES, 0.7)
if STAND_IN:
    SHAPE = {"hidden": 64, "wide": 64, "heads": 1, "kv_heads": 1, "vocabulary": 400}
    LAYERS, PROMPTS, LENGTH, LONG, BATCH = 1, 4, 10, 40, 3
FLAGS = ["--device", DEVICE, "--max-model-len", 1024]
if STAND_IN:
    FLAGS += ["--max-num-batched-tokens", 64, "--num-gpu-blocks-override", 128]
ROOFLINE = os.environ["RELIGHT_ROOFLINE"]


def on_an_h100(target):
    return target if DEVICE == "cuda" else None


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


def report_one_stream(name, server, weight_bytes, profile):
    step = statistics.median(gaps_between_tokens(server, 2 * LENGTH))
    assert server.restarts() == 0
    rate = weight_bytes / step / 1e9
    share = rate / profile["bandwidth_gb_per_s"]
    figure = f"{1 / step:.1f} tokens/s, {rate:.0f} GB/s of weights, {share:.0%} of the bandwidth"
    report(f"One stream, {name}", figure, f"{SHARES[name]:.0%}", share >= SHARES[name])
    for step in profile["steps"][1:]:
        report_largest(f"{step['tokens']} decoding", step)


def test_one_stream_and_its_recovery(models, profile):
    folder, layer_bytes, head_bytes = models(LAYERS)
    shares = profile(LENGTH, BATCH)
    fault = f"corrupt-kv-then-crash={3 * LENGTH}"
    with Server(*FLAGS, "--inject-fault", fault, model=folder) as server:
        await_standby(server)
        time.sleep(0 if STAND_IN else 5)  # Nothing outside it shows when its context is ready.
        report_one_stream("bfloat16", server, layer_bytes + head_bytes, shares)
        pause = max(gaps_between_tokens(server, 2 * LENGTH))
        assert server.restarts() == 1
    target = on_an_h100("under 1 s")
    report("From an illegal access to the next token", f"{pause:.2f} s", target, pause < 1)


def seconds_for_a_prompt(server, length, seed):
    began = time.perf_counter()
    server.complete(random_tokens(length, seed), max_tokens=1)
    return time.perf_counter() - began


@pytest.mark.skipif(DEVICE != "vulkan", reason="llama.cpp is the rival only on its cards.")
@pytest.mark.parametrize(("flags", "theirs"), [([], "F16"), (["--quantization", "int4"], "Q4_0")])
def test_against_llama_cpp(models, tmp_path, flags, theirs):
    """One after the other, since a card may not hold both."""
    if not llama_bench.PROGRAM:
        report(f"Against llama.cpp's {theirs}", "not run: llama-bench is not on the PATH")
        pytest.skip("It needs llama-bench.")
    prompt, output = (32, 8) if STAND_IN else (512, 128)
    with Server(*FLAGS, *flags, model=models(LAYERS)[0]) as server:
        _, *seconds = [seconds_for_a_prompt(server, prompt, seed) for seed in range(4)]
        gaps = gaps_between_tokens(server, output)
    ours = prompt / statistics.mean(seconds), 1 / statistics.mean(gaps)

    weights = tmp_path / "model.gguf"
    llama_bench.write_gguf(weights, theirs, layers=LAYERS, **SHAPE)
    backends, card, *rivals = llama_bench.tokens_per_second(weights, prompt, output)
    weights.unlink()
    assert STAND_IN or ("Vulkan" in backends and card), f"llama-bench ran on {backends}."
    for work, our, their in zip(["A prompt", "One stream"], ours, rivals, strict=True):
        name = f"{work}, against llama.cpp's {theirs} on {card or backends}"
        report(name, f"{our:,.0f} tokens/s against {their:,.0f}", "to lead", our > their)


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
    report("Offline", f"{rate:,.0f} tokens/s", on_an_h100("20,000"), rate >= 20000)


@pytest.mark.parametrize(("experts", "target"), [(0, 0.6), (8, 0.45)])
def test_a_long_prompt(profile, experts, target):
    figures = profile(LONG, 3, experts=experts)
    prefill = figures["steps"][0]
    rate = prefill["arithmetic"] / prefill["seconds"] / 1e9
    name = f"A prompt of {LONG} tokens, {'with experts' if experts else 'dense'}"
    if DEVICE == "cuda":
        share = rate / figures["peak_float_gop_per_s"]
        report(name, f"{share:.0%} of the arithmetic peak", f"{target:.0%}", share >= target)
    else:
        report(name, f"{rate:,.0f} Gop/s")
    report_largest("its prefill", prefill)


@pytest.mark.parametrize("name", ["fp8", "int4"])
def test_one_quantized_stream(models, profile, name):
    folder, layers, head = models(LAYERS)
    weight_bytes = layers / 2 + head if name == "fp8" else (layers + head) / 4
    shares = profile(LENGTH, BATCH, name)
    with Server(*FLAGS, "--quantization", name, model=folder) as server:
        report_one_stream(name, server, weight_bytes, shares)


@pytest.mark.skipif(DEVICE != "cuda", reason="It always gives the same bits.")
def test_the_cost_of_the_same_bits(throughput):
    cost = 1 - throughput(same_bits=True) / throughput(same_bits=False)
    report("Offline, with the same bits", f"{cost:.0%} slower", "under 20%", cost < 0.2)
