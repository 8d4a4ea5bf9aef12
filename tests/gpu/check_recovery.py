"""Streams across real faults on the device."""

import pytest
from common import (
    DEVICE,
    SAME_BITS,
    STAND_IN,
    assert_follows,
    await_standby,
    bits,
    generate,
    random_tokens,
    run_until_restart,
    small_server,
)
from harness import wait_until

COUNT = 24 if STAND_IN else 400
PROMPTS = [random_tokens(20 + 7 * i, i) for i in range(2 if STAND_IN else 8)]


def start_all(server):
    return [generate(server, prompt, COUNT) for prompt in PROMPTS]


def assert_all_follow(server, streams):
    for prompt, stream in zip(PROMPTS, streams, strict=True):
        assert_follows(server, prompt, stream, COUNT)


def test_after_an_illegal_access_the_standby_takes_over_and_only_damaged_kv_is_recomputed():
    with small_server("--inject-fault", "corrupt-kv-then-crash=12") as server:
        await_standby(server)
        first, standby = server.workers()
        with server.held():
            streams = start_all(server)
            run_until_restart(server, streams)
        assert_all_follow(server, streams)
        assert server.restarts() == server.restarts(cause="device_error") == 1
        assert ("illegal memory access" if DEVICE == "cuda" else "DEVICE_LOST") in server.log()
        assert server.metric("relight:damaged_kv_blocks_total") == 1
        assert standby in server.workers()
        assert first not in server.workers()


def test_kv_outlives_a_worker_and_a_front_and_the_same_bits_outlive_a_keeper_too():
    with small_server(env=SAME_BITS) as server:
        prompt = random_tokens(70, 0)
        calm = bits(generate(server, prompt, COUNT))
        for hits, kill in enumerate([server.kill_worker, server.kill_front, server.kill_keeper]):
            with server.held():
                stream = generate(server, prompt, COUNT).started(3)
                assert server.metric("vllm:prefix_cache_hits_total") >= 64 * (hits + 1)
                kill(stream)
            assert bits(stream) == calm
        assert server.metric("relight:damaged_kv_blocks_total") == 0


def test_kv_comes_back_from_host_memory_after_a_kill_and_from_disk_after_a_restart(tmp_path):
    flags = ["--max-model-len", 96, "--num-gpu-blocks-override", 6, "--kv-cache-dir", tmp_path]
    prompt = random_tokens(70, 0)

    def comes_back(server, before):
        after = generate(server, prompt, 2).finished()
        assert server.metric("relight:kv_restored_tokens_total") == 64
        assert server.metric("relight:damaged_kv_blocks_total") == 0
        assert after.logprobs()[0] == pytest.approx(before.logprobs()[0], abs=0.1)

    with small_server(*flags) as server:
        before = generate(server, prompt, 2).finished()
        generate(server, random_tokens(90, 1), 2).finished()
        server.kill_worker()
        comes_back(server, before)
    with small_server(*flags) as server:
        comes_back(server, before)


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash-on-token=7", "device_error"), ("hang-on-token=7", "hang")]
)
def test_a_request_that_kills_workers_fails_alone(fault, cause):
    with small_server("--inject-fault", fault, "--hang-timeout", 2) as server:
        with server.held():
            streams = [stream.started() for stream in start_all(server)]
            culprit = generate(server, [11, 7, 12], 4)
            wait_until(lambda: culprit.status, "the culprit is accepted")
            run_until_restart(server, streams)
        assert culprit.ended().error
        assert_all_follow(server, streams)
        wait_until(lambda: server.status("/ready") == 200, "it is ready again")
        assert server.restarts(cause=cause) >= 2
        assert server.metric("relight:culprits_found_total") == 1
