"""A served model with real widths, on CUDA against the CPU."""

import pytest
from common import (
    MEAN_ERROR,
    STAND_IN,
    assert_follows,
    generate,
    mean_error,
    random_tokens,
    report,
    score,
    small_server,
    write_llama,
)

LENGTH, OUTPUT, STREAMS = (40, 6, 2) if STAND_IN else (600, 64, 12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "llama"
    layers, heads = (1, 1) if STAND_IN else (4, 8)
    write_llama(
        folder,
        layers=layers,
        hidden=128 * heads,
        wide=384 * heads,
        heads=heads,
        kv_heads=max(heads // 4, 1),
        vocabulary=1003 if STAND_IN else 32003,
    )
    return folder


@pytest.mark.parametrize(
    "flags", ["", "--quantization int4", "--quantization fp8 --kv-cache-dtype fp8"]
)
def test_cuda_agrees_with_the_cpu(model, flags):
    prompt = random_tokens(LENGTH, 0)
    with small_server(*flags.split(), model=model) as cuda:
        stream = generate(cuda, prompt, OUTPUT).finished()
        actual = score(cuda, prompt) + stream.logprobs()
        assert cuda.restarts() == 0
    with small_server(*flags.split(), model=model, device="cpu") as cpu:
        expected = score(cpu, prompt + stream.token_ids())
    error = mean_error(actual, expected)
    report(f"Mean error against the CPU, {flags or 'bfloat16'}", f"{error:.4f} nats")
    assert error < MEAN_ERROR * (3 if "fp8" in flags else 1)
    assert mean_error(actual[1:], expected[:-1]) > 4 * MEAN_ERROR, "The model is too flat to tell."


def test_which_bits_the_batch_changes(model):
    prompts = [random_tokens(LENGTH // (1 + i), i) for i in range(STREAMS)]
    with small_server("--no-enable-prefix-caching", model=model) as server:
        alone = generate(server, prompts[0], OUTPUT).finished()
        again = generate(server, prompts[0], OUTPUT).finished()
        streams = [generate(server, prompt, OUTPUT) for prompt in prompts]
        for prompt, stream in zip(prompts, streams, strict=True):
            assert_follows(server, prompt, stream, OUTPUT)
        assert server.restarts() == 0
    assert (again.token_ids(), again.logprobs()) == (alone.token_ids(), alone.logprobs())
    for name in ("token_ids", "logprobs"):
        pairs = zip(getattr(alone, name)(), getattr(streams[0], name)(), strict=True)
        same = sum(a == b for a, b in pairs)
        report(f"Identical {name} alone and among {STREAMS} streams", f"{same} of {OUTPUT}")
