"""Towers, drafts, tiers and pooling on the device, each across a killed worker."""

import base64
import json

import pytest
from common import SAME_BITS, STAND_IN, TINY, bits, generate, random_tokens, small_server
from harness import ROOT, wait_until

FIXTURES = ROOT / "tests/fixtures"
# A tiny draft is no faster than its tiny model, so left to itself the scheduler would not use it.
ALWAYS = {"num_speculative_tokens": 3, "num_speculative_tokens_per_batch_size": [[1, 99, 3]]}


def tiny_server(*flags, model=TINY, **options):
    return small_server(*flags, model=model, dtype="float16", length=256, env=SAME_BITS, **options)


def chat_part(name):
    if not name.endswith((".png", ".jpg")):
        return {"type": "text", "text": name}
    encoded = base64.b64encode((FIXTURES / "pictures" / name).read_bytes()).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}}


@pytest.mark.parametrize("name", ["seeing-qwen3-vl", "seeing-gemma3"])
def test_a_tower_matches_transformers(name):
    chat = json.loads((FIXTURES / name / "expected.json").read_text())["chats"][0]

    def first_logprob(salt):
        content = [chat_part(part) for part in chat["parts"]]
        reply = server.chat(
            content,
            max_tokens=1,
            logprobs=True,
            allowed_token_ids=chat["reply"][:1],
            cache_salt=salt,
        )
        return reply["choices"][0]["logprobs"]["content"][0]["logprob"]

    flags = ["--reasoning-parser", "none", "--no-enable-prefix-caching"]
    with tiny_server(*flags, model=FIXTURES / name) as server:
        calm = first_logprob("before")
        server.kill_worker()
        assert first_logprob("after") == calm == pytest.approx(chat["logprobs"][0], abs=0.05)
        wait_until(lambda: server.metric("relight:tower_runs_total") >= 2, "it has run twice")


@pytest.mark.parametrize(
    ("model", "draft"),
    [(TINY, {"model": str(TINY)}), (FIXTURES / "mtp-qwen3_5-moe", {"method": "mtp"})],
    ids=["model", "mtp"],
)
def test_drafts_change_no_bit(model, draft):
    # With so few tokens to choose from, a random head is often right.
    asked = {"prompt": random_tokens(20, 1), "count": 24, "allowed_token_ids": [40, 41, 42]}
    asked |= {"temperature": 1, "seed": 1}
    with tiny_server(model=model) as plain:
        calm = bits(generate(plain, **asked))
    with tiny_server("--speculative-config", json.dumps(ALWAYS | draft), model=model) as server:
        with server.held():
            stream = generate(server, **asked)
            server.kill_worker(stream)
        assert bits(stream) == calm
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0


@pytest.mark.parametrize("name", ["tiny-llama"] if STAND_IN else ["tiny-llama", "tiny-hybrid"])
def test_an_evicted_prefix_comes_back_from_host_memory(name):
    prompt = random_tokens(70, 0)
    with tiny_server("--kv-offloading-size", 0.05, model=FIXTURES / name, blocks=20) as server:
        cold = bits(generate(server, prompt, 4))
        for seed in (1, 2, 3):
            generate(server, random_tokens(120, seed), 1).finished()
        server.kill_worker()
        assert bits(generate(server, prompt, 4)) == cold
        assert server.metric("relight:kv_restored_tokens_total") == 64


def test_a_reranker_agrees_with_the_cpu():
    def scores(server):
        reply = server.ok("/v1/score", queries="A capital?", documents=["Paris.", "A lazy dog."])
        return [entry["score"] for entry in reply["data"]]

    options = {"model": FIXTURES / "bert-reranker", "dtype": "float16", "length": 32}
    with small_server(device="cpu", **options) as cpu, small_server(**options) as server:
        server.kill_worker()
        assert scores(server) == pytest.approx(scores(cpu), abs=0.01)
