"""Keys, TLS, Unix sockets, browsers and limits, on the real server."""

import json
import socket
import ssl

import httpx
import pytest
from certificates import certificate
from harness import refusal, wait_until
from tiny_model import LETTERS, TINY

PROBES = {"/health", "/ping", "/ready", "/readyz", "/metrics", "/load", "/version"}
STORY = {"prompt": "Hi", "seed": 1, "max_tokens": 2000, "allowed_token_ids": LETTERS}


def send(server, body):
    """A connection that has posted a completion, and buffers little of the reply."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.connect(("127.0.0.1", server.port))
    text = json.dumps(body)
    head = f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n"
    connection.sendall((head + text).encode())
    return connection


def test_the_key_guards_every_route_but_the_probes(serve_tiny):
    server = serve_tiny("--api-key", "first-secret", "second-secret", "--root-path", "/llm")
    document = server.http.get("/llm/openapi.json", headers={"x-api-key": "second-secret"}).json()
    wrong = {"Authorization": "Bearer first-secre"}
    unguarded = {
        path
        for path, methods in document["paths"].items()
        for method in methods
        if server.http.request(method, path, headers=wrong).status_code != 401
    }
    assert unguarded - {"/"} == PROBES
    right = {"Authorization": "Bearer first-secret"}
    assert server.http.get("/v1/models", headers=right).status_code == 200
    assert "-secre" not in server.log()


def test_a_tls_stream_survives_its_worker_and_needs_a_certificate(serve_tiny, tmp_path, tiny):
    (key, cert), (client_key, client_cert) = (certificate(tmp_path, n) for n in ("server", "user"))
    trust = ssl.create_default_context(cafile=cert)
    trust.load_cert_chain(client_cert, client_key)
    flags = ["--ssl-keyfile", key, "--ssl-certfile", cert, "--ssl-ca-certs", client_cert]
    server = serve_tiny(*flags, "--ssl-cert-reqs", 2, client={"verify": trust}, wait=False)
    server.http.base_url = url = f"https://127.0.0.1:{server.port}"
    with server.ready().held():
        stream = server.stream(**STORY | {"n": 2})
        server.kill_worker(stream)
    assert stream.finished().text() == tiny.ok("/v1/completions", **STORY)["choices"][0]["text"]

    with pytest.raises(httpx.TransportError):
        httpx.get(f"{url}/health", verify=ssl.create_default_context(cafile=cert), trust_env=False)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{server.url}/health", trust_env=False)


def test_the_wrong_tls_key_stops_start_up(tmp_path):
    (_, cert), (key, _) = certificate(tmp_path, "one"), certificate(tmp_path, "two")
    assert "two.key" in refusal("--ssl-certfile", cert, "--ssl-keyfile", key, model=TINY)


def test_a_unix_socket_is_served_and_removed(serve_tiny, tmp_path):
    path = tmp_path / "s"
    server = serve_tiny("--uds", path, client={"transport": httpx.HTTPTransport(uds=str(path))})
    assert server.complete("Hi", ignore_eos=True)["usage"]["completion_tokens"] == 16
    server.stop()
    assert not path.exists()


def test_only_the_allowed_origin_may_read_a_reply(serve_tiny):
    server = serve_tiny("--allowed-origins", '["https://app.example"]')

    def allowed(origin):
        reply = server.http.get("/v1/models", headers={"Origin": origin})
        return reply.headers.get("Access-Control-Allow-Origin")

    assert allowed("https://app.example") == "https://app.example"
    assert allowed("https://other.example") is None


@pytest.mark.parametrize(
    ("request_parts", "status", "cause"),
    [
        ({"content": b" " * (33 << 20)}, 413, "--max-request-bytes"),
        ({"content": b'{"prompt":[' + b"1," * 4_000_000 + b"1]}"}, 413, "JSON values"),
        ({"content": b"[" * 200}, 400, "too deep"),
        ({"headers": {"X-Padding": "x" * 70_000}}, 431, "headers"),
        ({"json": {"prompt": ["Hi"] * 2049}}, 400, "2048"),
    ],
    ids=["body", "values", "nesting", "headers", "prompts"],
)
def test_past_a_limit_the_refusal_names_it(tiny, request_parts, status, cause):
    reply = tiny.http.post("/v1/completions", **request_parts)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]


def test_past_the_connection_limit_probes_still_answer(serve_tiny):
    server = serve_tiny("--max-connections", 1, client={"headers": {"Connection": "close"}})
    with server.held(), wait_until(lambda: accepted(server), "a connection is free"):
        reply = server.http.get("/v1/models")
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert server.status("/health") == 200
    wait_until(lambda: server.status("/v1/models") == 200, "there is room again")


def accepted(server):
    connection = send(server, STORY | {"stream": True})
    return connection if connection.recv(12).endswith(b"200") else connection.close()


def test_a_slow_reader_pauses_only_itself_and_loses_nothing(serve_tiny):
    server = serve_tiny()
    body = STORY | {"n": 64, "max_tokens": 250, "logprobs": 20, "stream": True}
    counts = [-1]

    def has_paused():
        server.complete("A bystander", max_tokens=50, ignore_eos=True)
        counts.append(server.metric("vllm:generation_tokens_total"))
        return counts[-1] - counts[-2] == 50

    with send(server, body) as connection:
        connection.recv(1, socket.MSG_PEEK)
        wait_until(has_paused, "the unread request pauses")
        assert counts[-1] - 50 * (len(counts) - 1) < 64 * 250
        server.kill_worker()
        lines = connection.makefile("rb").readlines()
    chunks = [json.loads(line[6:])["choices"][0] for line in lines if line.startswith(b"data: {")]
    text = "".join(chunk["text"] for chunk in chunks if chunk["index"] == 0)
    assert text == server.ok("/v1/completions", **STORY | {"max_tokens": 250})["choices"][0]["text"]


def test_a_client_that_never_reads_or_never_finishes_is_cut_off(serve_tiny):
    server = serve_tiny("--client-timeout", 0.3)
    with (
        send(server, STORY | {"n": 64, "logprobs": 20, "stream": True}),
        socket.create_connection(("127.0.0.1", server.port)) as unfinished,
    ):
        unfinished.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        assert unfinished.recv(12) == b"HTTP/1.1 408"
        wait_until(
            lambda: server.metric("vllm:request_success_total", finished_reason="abort"),
            "the unread request is dropped",
        )
