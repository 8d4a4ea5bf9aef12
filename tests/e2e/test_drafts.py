"""Draft networks in a real server. tests/worker/loop checks their guesses against references."""

import json
import random

import pytest
from harness import ROOT, concurrently, refusal, relight
from tiny_model import TINY

FIXTURES = ROOT / "tests/fixtures"
# A tiny draft is no faster than its tiny model, so left to itself the scheduler would not use it.
ALWAYS = {"num_speculative_tokens": 3, "num_speculative_tokens_per_batch_size": [[1, 99, 3]]}
ALWAYS |= {"draft_sample_method": "probabilistic"}
ITSELF = ALWAYS | {"model": str(TINY)}
# With so few tokens to choose from, a random head is often right.
FEW = {"allowed_token_ids": [40, 41, 42], "temperature": 2, "seed": 1}
WORDS = random.Random(1).choices(range(3, 384), k=120)


def speculating(config):
    return "--speculative-config", json.dumps(config)


def ask(server, prompt, **body):
    details = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True, "max_tokens": 30}
    return server.stream(prompt=prompt, **details | body)


def bits(stream):
    return stream.finished().token_ids(), stream.logprobs()


def guesses(server):
    """How many were right, and how many were checked."""
    kinds = ("accepted_tokens", "draft_tokens")
    return tuple(server.metric(f"vllm:spec_decode_num_{kind}_total") for kind in kinds)


def test_a_model_that_drafts_for_itself_is_never_wrong(serve, tiny):
    """So no chunk, hit, kill, penalty or neighbour has spoiled what the draft keeps."""
    server = serve(*speculating(ITSELF), "--max-num-batched-tokens", 37, model=TINY)
    bodies = [
        {"prompt": WORDS[:90], "temperature": 0},
        {"prompt": WORDS[:100], "temperature": 0.8, "seed": 3, "top_k": 20},
        {"prompt": WORDS[::-1], "temperature": 0, "presence_penalty": 1.5, "max_tokens": 60},
    ]
    calm = [bits(ask(tiny, **body)) for body in bodies]
    assert [bits(ask(server, **body)) for body in bodies[:2]] == calm[:2]
    with server.held():
        streams = [ask(server, **body) for body in bodies]
        server.kill_worker(streams[0].started(3))
    assert [bits(stream) for stream in streams] == calm
    right, checked = guesses(server)
    assert right == checked > 80

    grammar = {"structured_outputs": {"regex": r"([^q]{5}q){4}"}, "ignore_eos": False, "seed": 1}
    assert bits(ask(server, WORDS[:9], **grammar)) == bits(ask(tiny, WORDS[:9], **grammar))
    assert guesses(server)[0] > right
    assert server.restarts() == 1

    with server.held():
        stream = ask(server, **bodies[2])
        server.kill_front(stream.started(3))
    assert bits(stream) == calm[2]


@pytest.mark.parametrize(
    ("model", "config"),
    [
        ("mtp-qwen3_5-moe", {"method": "mtp"}),
        ("granite", {"model": str(FIXTURES / "eagle3-granite")}),
    ],
    ids=["mtp", "eagle3"],
)
def test_a_head_guesses_the_same_whatever_happens(serve, model, config):
    options = {"model": FIXTURES / model, "wait": False}
    plain = serve("--no-enable-prefix-caching", **options)
    calm = serve("--no-enable-prefix-caching", *speculating(ALWAYS | config), **options)
    flags = ["--max-num-batched-tokens", 37, "--pipeline-parallel-size", 2]
    busy = serve(*flags, *speculating(ALWAYS | config), **options)
    # Some part where a line ends, whose last position the head computed from the token after it.
    prompts = [WORDS[:72], WORDS[:72], [*WORDS[:64], *WORDS[:9]], [*WORDS[:66], *WORDS[:10]]]
    expected = [bits(ask(plain.ready(), prompt, **FEW)) for prompt in prompts]
    assert [bits(ask(calm.ready(), prompt, **FEW)) for prompt in prompts] == expected

    assert [bits(ask(busy.ready(), prompt, **FEW)) for prompt in prompts[:3]] == expected[:3]
    with busy.held():
        stream = ask(busy, prompts[3], **FEW)
        busy.kill_worker(stream.started(3))
    assert bits(stream) == expected[3]
    assert busy.metric("vllm:prefix_cache_hits_total") >= 128
    assert guesses(busy) == guesses(calm)
    assert 10 < guesses(calm)[0] < guesses(calm)[1]


def test_a_draft_that_crashes_is_turned_off_and_nobody_fails(serve, tmp_path):
    ranks = ("--tensor-parallel-size", 2)
    fault = ("--inject-fault", "crash-in-draft-after-step=4")
    plain = serve(*ranks, model=TINY, wait=False)
    draft = speculating(ITSELF | {"quantization": "int8"})
    server = serve(*ranks, *draft, *fault, "--crash-report-dir", tmp_path, model=TINY)
    prompts = [WORDS[:length] for length in (5, 20, 50)]

    def answers(server):
        return concurrently(lambda prompt: bits(ask(server, prompt, temperature=0)), prompts)

    assert answers(server) == answers(plain.ready())
    assert guesses(server)[0] > 0
    assert server.restarts() == 2
    assert (server.metric("relight:drafts_off"), server.metric("relight:degraded")) == (1, 0)
    assert "turning the draft off" in server.log()

    report = min(tmp_path.glob("*.json"))
    assert (
        relight("replay", report, "--inject-fault", "crash-in-draft-after-step=0").returncode == 1
    )
    assert relight("replay", report).returncode == 0


def test_a_speculator_is_served_with_the_model_that_it_names(serve, monkeypatch):
    monkeypatch.chdir(ROOT)
    speculator = FIXTURES / "eagle3-speculators"
    server = serve("-sc.num_speculative_tokens_per_batch_size", "[[1, 1, 3]]", model=speculator)
    bits(ask(server, WORDS[:20], model=str(speculator)))
    assert guesses(server)[1] > 0


def test_a_draft_with_another_vocabulary_is_refused(tmp_path):
    config = json.loads((TINY / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 400}))
    flags = ("--speculative-model", tmp_path, "--num-speculative-tokens", 2)
    assert "has 400 tokens, and the model has 384" in refusal(*flags, model=TINY)
