"""Requests that the engine splits into many sequences, or moves between replicas."""

import contextlib
import re

import psutil
import pytest
from harness import ROOT, Server, concurrently, wait_until

TINY = ROOT / "tests/fixtures/tiny-llama"
PROMPTS = ["Short.", "A prompt that is long enough to fill a few blocks of the cache. " * 3]


@pytest.fixture(scope="module")
def server():
    with Server("--max-num-seqs", 4, "--max-logprobs", -1, model=TINY) as server:
        yield server


def test_more_choices_than_can_run_are_each_what_they_are_alone(server):
    body = {"max_tokens": 300, "temperature": 1, "ignore_eos": True, "return_token_ids": True}
    with server.held():
        stream = server.stream(prompt=PROMPTS, n=9, seed=5, **body)
        server.kill_worker(stream)
    stream.finished()
    for prompt, choice in [(0, 0), (0, 8), (1, 0), (1, 8)]:
        (alone,) = server.complete(PROMPTS[prompt], seed=5 + choice, **body)["choices"]
        assert stream.token_ids(9 * prompt + choice) == alone["token_ids"]


def test_choices_share_the_work_on_their_prompt(server):
    before = server.metric("vllm:prompt_tokens_cached_total")
    server.complete(list(range(100, 165)), n=4, temperature=1)
    assert server.metric("vllm:prompt_tokens_cached_total") - before == 3 * 64


def test_a_whole_reply_cannot_fill_the_memory(server):
    reply = server.post(
        "/v1/completions", prompt="Hi", n=4, max_tokens=8000, logprobs=384, ignore_eos=True
    )
    assert reply.status_code == 413
    assert "a reply that is not streamed" in reply.json()["error"]["message"]
    server.idle()


def test_grammars_and_beams_move_to_another_replica_unchanged():
    digits = {"prompt": "Count:", "max_tokens": 900, "structured_outputs": {"regex": r"[0-9]{800}"}}
    beams = {"prompt": "Beams:", "max_tokens": 60, "use_beam_search": True, "n": 2}
    bodies = [digits | {"seed": seed, "temperature": 1} for seed in range(6)] + [beams] * 2
    # With one slot a replica, most sequences are in no step, and so are free to move.
    flags = ["--data-parallel-size", 2, "--max-num-seqs", 1, "--hang-timeout", 1]
    with Server(*flags, model=TINY) as server:
        calm = concurrently(lambda body: server.complete(**body)["choices"][0]["text"], bodies)
        assert re.fullmatch(r"[0-9]{800}", calm[0])

        with server.held():
            streams = [server.stream(**body) for body in bodies]
            wait_until(lambda: server.open_requests() == len(bodies), "all are open")
            server.gate.run_until(lambda: any(stream.chunks for stream in streams), "one starts")
            victim, survivor = server.workers()
            victim.suspend()
        # A replica whose new workers never get going stays down.
        while any(stream.is_open for stream in streams):
            for worker in server.workers():
                if worker != survivor:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        worker.suspend()
        assert [stream.finished().text() for stream in streams] == calm
        assert server.restarts() > 0
