"""A served model with real widths, on the card against the CPU."""

import pytest
from common import (
    MEAN_ERROR,
    SAME_BITS,
    STAND_IN,
    assert_follows,
    bits,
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


# The CPU's int4 has other weights than a card's, so GpuModel checks those on stored checkpoints.
@pytest.mark.parametrize(
    "flags", ["", "--quantization int8", "--quantization fp8 --kv-cache-dtype fp8"]
)
def test_the_card_agrees_with_the_cpu(model, flags):
    prompt = random_tokens(LENGTH, 0)
    with small_server(*flags.split(), model=model) as card:
        stream = generate(card, prompt, OUTPUT).finished()
        actual = score(card, prompt) + stream.logprobs()
        assert card.restarts() == 0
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


@pytest.mark.parametrize("flags", ["", "--quantization int4", "--quantization fp8"])
def test_the_same_bits_alone_among_others_after_a_hit_and_across_a_fault(model, flags):
    prompts = [random_tokens(LENGTH + 9 * i, i) for i in range(STREAMS)]
    count = 2 * OUTPUT
    with small_server(*flags.split(), model=model, env=SAME_BITS) as server:
        alone = bits(generate(server, prompts[0], count))
        with server.held():
            streams = [generate(server, prompt, count) for prompt in prompts]
            server.kill_worker(*streams)
        assert server.metric("vllm:prefix_cache_hits_total") > 0
        assert bits(streams[0]) == alone
        # A prefill gives each token the logprob that decoding did.
        tokens, logprobs = bits(streams[-1])
        assert score(server, prompts[-1] + tokens)[-count:] == logprobs
