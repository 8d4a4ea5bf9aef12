"""Floods, legal requests that multiply, and what keys may do to each other."""

import contextlib
import json
import socket

import pytest
from harness import refusal, relight, wait_until
from tiny_model import TINY, spell

ENDLESS = {"prompt": [5, 6], "max_tokens": 8000, "ignore_eos": True}
SMALL_BUDGET = ("--request-memory-bytes", "8M")
TEAMS = {
    "search": {"keys": ["s1", "s2"], "share": 2},
    "trial": {"keys": ["t"], "tokens_per_minute": 20},
    "elsewhere": {"keys": ["e"], "models": ["another"]},
}


def ask(server, key, path="/v1/completions", **body):
    return server.http.post(path, json={"max_tokens": 1} | body, headers={"x-api-key": key})


@pytest.fixture
def send():
    """Sends a request but for its last `withheld` bytes, and keeps its connection open."""
    with contextlib.ExitStack() as sockets:

        def send(server, body, key="", withheld=0):
            data = json.dumps(body).encode()
            head = (
                f"POST /v1/completions HTTP/1.1\r\nx-api-key: {key}\r\nContent-Length: {len(data)}"
            )
            connection = sockets.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.settimeout(60)
            connection.sendall(f"{head}\r\n\r\n".encode() + data[: len(data) - withheld])
            return connection

        yield send
    # The servers drain after this, and so do not wait for the floods.


def charged(server):
    return server.metric("relight:request_memory_bytes")


@pytest.mark.parametrize("flood", ["choices", "key"])
def test_a_light_request_passes_a_flood_though_a_worker_dies(serve_tiny, send, flood):
    flags = ["--api-key", "heavy", "light", "--max-num-seqs", 4, "--max-num-queued-reqs", 18]
    server = serve_tiny(*flags, client={"headers": {"x-api-key": "light"}})
    light = {
        "prompt": "Hello",
        "max_tokens": 6,
        "temperature": 0,
        "logprobs": 0,
        "ignore_eos": True,
    }
    calm = server.stream(**light).finished().logprobs()
    with server.held():
        if flood == "choices":
            send(server, ENDLESS | {"n": 16}, "light")
        else:
            for _ in range(20):
                send(server, ENDLESS, "heavy")
            wait_until(lambda: server.metric("vllm:admission_rejections_total") == 4, "it is full")
        server.gate.run_until(lambda: server.metric("vllm:num_requests_running") == 4, "all run")
        stream = server.stream(**light)
        server.kill_worker(stream)
        stream.started(6)
    assert stream.finished().logprobs() == calm
    assert server.metric("vllm:request_success_total", finished_reason="length") == 2
    wait_until(lambda: "faults_survived=1" in server.log(), "the request's line is logged")


def test_what_a_request_multiplies_is_shared_or_refused_by_name(serve_tiny):
    server = serve_tiny(*SMALL_BUDGET)
    assert (
        len(
            server.complete("Hi", n=64, temperature=1, max_tokens=1, cache_salt="s" * 300_000)[
                "choices"
            ]
        )
        == 64
    )
    for cause, body in {
        "its body": {"prompt": "x" * (3 << 20)},
        "its body parsed": {"prompt": [5] * 100_000},
        "repeated": {"prompt": "word " * 4000, "truncate_prompt_tokens": 4, "echo": True, "n": 99},
        "stop strings": {"prompt": "Hi", "stop": [f"{i}" + "x" * 8000 for i in range(50)]},
        "not streamed": ENDLESS | {"logprobs": 5},
        "is not streamed": ENDLESS | {"logprobs": 20, "stop": ["never"]},  # Found as it grows.
    }.items():
        reply = server.post("/v1/completions", **body)
        assert reply.status_code == 413, cause
        assert cause in reply.text and "--request-memory-bytes" in reply.text
    wait_until(lambda: charged(server) == 0, "all is given back")


def test_costly_choices_take_turns_and_give_the_same_answers(serve_tiny, tiny):
    choices = [f"{i * 7919:012}" for i in range(1000)]
    body = {"n": 24, "seed": 1, "temperature": 1, "structured_outputs": {"choice": choices}}
    narrow = serve_tiny(*SMALL_BUDGET)
    assert narrow.complete("Hi", **body)["choices"] == tiny.complete("Hi", **body)["choices"]


def test_the_queue_is_bounded_in_bytes_and_keeps_room_for_small_requests(serve_tiny, send):
    server = serve_tiny(*SMALL_BUDGET)
    large = ENDLESS | {"stream": True, "stop": [f"{i}" + "x" * 4000 for i in range(40)]}
    with server.held():
        statuses = [send(server, large).recv(12)[-3:] for _ in range(10)]
        assert set(statuses) == {b"200", b"503"}
        assert charged(server) <= 8 << 20
        small = server.stream(prompt="Hi", max_tokens=1).started()
    small.finished()


def test_stalled_uploads_give_way(serve_tiny, send):
    server = serve_tiny(*SMALL_BUDGET)
    stalled = [send(server, {"user": "x" * 900_000}, withheld=1) for _ in range(8)]
    assert stalled[0].recv(12).endswith(b"503")
    server.complete("Hi", user="x" * 300_000)


def test_a_batch_waits_for_memory(tmp_path):
    body = {"prompt": "Hi", "max_tokens": 2, "stop": ["x" * 16_000]}
    entry = json.dumps({"custom_id": 0, "url": "/v1/completions", "body": body})
    (tmp_path / "in").write_text(f"{entry}\n" * 60)
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    assert (
        relight("run-batch", *files, "--model", TINY, "--request-memory-bytes", "1M").returncode
        == 0
    )
    results = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert [result["response"]["status_code"] for result in results] == [200] * 60


@pytest.mark.parametrize("shared", [False, True])
def test_keys_share_prefixes_only_in_a_team_or_if_told_to(serve_tiny, shared):
    flags = ["--teams", json.dumps(TEAMS), "--api-key", "lone", "--enable-prompt-tokens-details"]
    server = serve_tiny(*flags, *["--share-prefixes-between-keys"] * shared)
    usages = [ask(server, key, prompt=[7] * 33).json()["usage"] for key in ("s1", "s2", "lone")]
    assert [u["prompt_tokens_details"]["cached_tokens"] for u in usages] == [0, 32, 32 * shared]


def test_a_team_has_its_limits_its_metrics_and_its_lines(serve_tiny, tmp_path):
    (tmp_path / "serve.yaml").write_text(json.dumps({"teams": TEAMS}))
    server = serve_tiny("--config", tmp_path / "serve.yaml", "--access-log-format", "json")
    assert ask(server, "nobody", prompt="Hi").status_code == 401

    secret = "a secret of over twenty bytes, so that the debt lasts a minute"
    assert ask(server, "t", prompt=spell(secret), request_id='a"b').status_code == 200
    limited = ask(
        server, "t", "/v1/messages", model="tiny", messages=[{"role": "user", "content": "Hi"}]
    )
    assert (limited.status_code, limited.json()["error"]["type"]) == (429, "rate_limit_error")
    assert 60 < int(limited.headers["retry-after"]) <= 3 * (len(secret) + 1 - 20)
    assert ask(server, "s1", prompt="Hi").status_code == 200

    for model in ({}, {"model": "tiny"}):
        assert ask(server, "e", prompt="Hi", **model).status_code == 404
    assert server.http.get("/v1/models", headers={"x-api-key": "e"}).json()["data"] == []

    assert server.metric("relight:tenant_prompt_tokens_total", tenant="trial") == len(secret)
    assert server.metric("relight:tenant_rate_limited_total", tenant="trial") == 1
    assert server.metric("relight:tenant_generation_tokens_total", tenant="search") == 1

    def logged():
        lines = (json.loads(line) for line in server.log().splitlines() if line.startswith("{"))
        return [line for line in lines if line.get("id") == 'cmpl-a"b']

    (line,) = wait_until(logged, "its line is logged")
    assert 0 <= line.pop("queued_ms") <= line.pop("first_token_ms")
    assert line.pop("time") > 0 and line.pop("client").startswith("127.0.0.1:")
    assert line == {
        "method": "POST",
        "path": "/v1/completions",
        "status": 200,
        "tenant": "trial",
        "id": 'cmpl-a"b',
        "model": "tiny",
        "outcome": "finished",
        "prompt_tokens": len(secret),
        "cached_tokens": 0,
        "generated_tokens": 1,
        "faults_survived": 0,
    }


@pytest.mark.parametrize("yaml", ["api-key:", 'api-key: ""', "api-key: []", "api-key: [a, ~]"])
def test_an_empty_key_in_a_file_stops_start_up(tmp_path, yaml):
    (tmp_path / "serve.yaml").write_text(yaml)
    assert "API key is empty" in refusal("--config", tmp_path / "serve.yaml", model=TINY)


def test_an_empty_key_in_a_flag_or_a_variable_stops_start_up():
    assert "API key is empty" in refusal("--api-key", "a", " ", model=TINY)
    assert "API key is empty" in refusal(model=TINY, env={"VLLM_API_KEY": ""})


def test_with_no_key_and_no_host_it_listens_on_loopback(serve_tiny):
    server = serve_tiny("--host", "None", env={"RELIGHT_HOST": None})
    wait_until(lambda: f"on http://127.0.0.1:{server.port}" in server.log(), "it says where")
    assert "--host 0.0.0.0" in server.log()


def test_a_crowd_of_connections_leaves_descriptors_for_a_recovery(serve_tiny):
    server = serve_tiny(prefix=["prlimit", "--nofile=128:128"])
    (keeper,) = server.keepers()
    with server.held(), contextlib.ExitStack() as crowd:
        stream = server.stream(prompt="Hi", max_tokens=30, ignore_eos=True).started()
        for _ in range(200):
            last = crowd.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
        assert last.recv(1) == b""
        keeper.kill()
        stream.started(30)
    stream.finished()
