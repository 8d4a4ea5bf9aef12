"""What every family must do once it is served. A family joins in tests/fixtures/families.txt."""

import json
import random

import pytest
from harness import ROOT

FIXTURES = ROOT / "tests/fixtures"
LINES = (FIXTURES / "families.txt").read_text().splitlines()
FAMILIES = [line.split()[0] for line in LINES if line and not line.startswith("#")]

DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
# With so few tokens to choose from, drafts are made at most steps, and some are right.
SAMPLING = {"allowed_token_ids": [40, 41, 42], "temperature": 1, "seed": 1, "ignore_eos": True}
REPLY = 24
MOST_RECOMPUTED = 64


def ask(server, prompt):
    details = {"logprobs": 0, "return_token_ids": True, "stream_options": {"include_usage": True}}
    return server.stream(prompt=prompt, max_tokens=REPLY, **SAMPLING, **details)


def bits(stream):
    return stream.finished().token_ids(), stream.logprobs()


def cached(stream):
    return stream.finished().chunks[-1]["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("name", FAMILIES)
def test_no_bit_depends_on_chunks_batches_kills_hits_or_drafts(serve, name):
    # A table of learned positions cannot be extended.
    context = json.loads((FIXTURES / name / "config.json").read_text()).get("n_positions", 512)
    flags = ["--max-model-len", context, "--hf-overrides", '{"max_position_embeddings": 512}']
    options = {"model": FIXTURES / name, "wait": False}
    calm = serve(*flags, "--no-enable-prefix-caching", **options)
    flags += ["--max-num-batched-tokens", 37, "--speculative-config", json.dumps(DRAFTS)]
    busy = serve(*flags, "--enable-prompt-tokens-details", **options)
    calm.ready()
    busy.ready()

    words = random.Random(1)
    system = words.choices(range(3, 384), k=context // 2 + 5)
    prompts = [system + words.choices(range(3, 384), k=length) for length in (9, 2, 7, 1, 4)]
    expected = [bits(ask(calm, prompt)) for prompt in prompts]

    assert [bits(ask(busy, prompt)) for prompt in prompts[:2]] == expected[:2]
    third = ask(busy, prompts[2])
    assert bits(third) == expected[2]
    assert cached(third) >= len(system) - MOST_RECOMPUTED

    history = prompts[2] + third.token_ids()
    next_turn = ask(busy, [*history, 7, 8, 9])
    assert bits(next_turn) == bits(ask(calm, [*history, 7, 8, 9]))
    assert cached(next_turn) >= len(history) - MOST_RECOMPUTED

    unseen = system[::-1]
    with busy.held():
        streams = [ask(busy, prompt) for prompt in (*prompts[3:], unseen)]
        busy.kill_worker(streams[0].started(2))
    assert [bits(stream) for stream in streams] == [*expected[3:], bits(ask(calm, unseen))]

    drafted = busy.metric("vllm:spec_decode_num_draft_tokens_total")
    assert 0 < busy.metric("vllm:spec_decode_num_accepted_tokens_total") < drafted
    assert (calm.restarts(), busy.restarts()) == (0, 1)
