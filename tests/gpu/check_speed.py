"""The figures that docs/cuda.md has targets for, on a model of Llama 3.1 8B's shape."""

import itertools
import json
import statistics
import time

import pytest
from common import STAND_IN, await_standby, random_tokens, report, write_llama
from harness import Server, relight

SHAPE = {"layers": 32, "hidden": 4096, "wide": 14336, "heads": 32, "kv_heads": 8}
VOCABULARY, PROMPTS, LENGTH = 128256, 2000, 210
if STAND_IN:
    SHAPE = {"layers": 1, "hidden": 64, "wide": 64, "heads": 1, "kv_heads": 1}
    VOCABULARY, PROMPTS, LENGTH = 1000, 4, 10
FLAGS = ["--device", "cuda", "--max-model-len", 4096]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speed") / "llama"
    return folder, write_llama(folder, vocabulary=VOCABULARY, **SHAPE)


def gaps_between_tokens(server, count):
    stream = server.stream(
        prompt=random_tokens(16, 0), max_tokens=count, ignore_eos=True, return_token_ids=True
    ).finished()
    assert len(stream.token_ids()) == count
    return [later - earlier for earlier, later in itertools.pairwise(stream.arrivals)]


def test_one_stream_and_its_recovery(model):
    folder, weight_bytes = model
    fault = f"corrupt-kv-then-crash={3 * LENGTH}"
    with Server(*FLAGS, "--inject-fault", fault, model=folder) as server:
        await_standby(server)
        time.sleep(0 if STAND_IN else 5)  # Nothing outside it shows when its context is ready.
        step = statistics.median(gaps_between_tokens(server, 2 * LENGTH))
        assert server.restarts() == 0
        pause = max(gaps_between_tokens(server, 2 * LENGTH))
        assert server.restarts() == 1
    bandwidth = weight_bytes / step / 1e9
    report("One stream", f"{1 / step:.1f} tokens/s, {bandwidth:.0f} GB/s of weights")
    report("From an illegal access to the next token", f"{pause:.2f} s")


def test_offline_throughput(model, tmp_path):
    workload = ["--num-prompts", PROMPTS, "--random-range-ratio", 0.9]
    workload += ["--random-input-len", LENGTH, "--random-output-len", LENGTH]
    output = tmp_path / "throughput.json"
    result = relight(
        "bench", "throughput", model[0], *FLAGS, *workload, "--output-json", output, seconds=500
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads(output.read_text())
    assert figures["num_requests"] == PROMPTS
    report(
        "Offline",
        f"{figures['tokens_per_second']:.0f} tokens/s in all, "
        f"{figures['output_tokens_per_second']:.0f} of output",
    )
