"""HTTP as the edge speaks it, byte by byte."""

import json
import socket

import pytest
from harness import Server, wait_until
from tiny_model import TINY

WHOLE = {"prompt": "a", "max_tokens": 2}
STREAMED = WHOLE | {"stream": True}


def post(body, version="1.1", padding=0):
    text = json.dumps(body) + " " * padding
    return (
        f"POST /v1/completions HTTP/{version}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
    )


class Client:
    def __init__(self, server, data=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.port), 60)
        self.socket.sendall(data)
        self._unread = b""

    def receives(self, text):
        """Reads up to and including `text`."""
        while text not in self._unread:
            more = self.socket.recv(1 << 16)
            assert more, self._unread
            self._unread += more
        self._unread = self._unread.partition(text)[2]
        return self

    def rest(self):
        with self.socket, self.socket.makefile("rb") as reader:
            return self._unread + reader.read()


@pytest.fixture(scope="module")
def small():
    with Server("--max-request-bytes", "1M", "--request-memory-bytes", "16M", model=TINY) as server:
        yield server


def test_pipelined_requests_are_answered_in_order_and_head_has_no_body(small):
    last = b"HEAD /v1/models HTTP/1.1\r\nConnection: close\r\n\r\n"
    client = Client(small, post(STREAMED) + post(WHOLE) + last)
    client.receives(b"data: [DONE]\n\n\r\n0\r\n\r\nHTTP/1.1 200 OK").receives(b'"usage":{')
    assert client.rest().endswith(b"Connection: close\r\n\r\n")


def test_a_stream_to_an_old_client_is_not_chunked(small):
    assert Client(small, post(STREAMED, "1.0")).rest().endswith(b"data: [DONE]\n\n")


def test_a_body_is_invited_only_if_it_will_be_read(small):
    head, body = post(WHOLE).replace(b"\r\n", b"\r\nExpect: 100-continue\r\n", 1).split(b"\r\n\r\n")
    client = Client(small, head + b"\r\n\r\n").receives(b"HTTP/1.1 100 Continue\r\n\r\n")
    client.socket.sendall(body)
    client.receives(b"200 OK")
    assert Client(small, head + b"000000\r\n\r\n").rest().startswith(b"HTTP/1.1 413")


def test_a_client_that_is_still_sending_sees_its_refusal(small):
    Client(small, post(WHOLE, padding=8 << 20)).receives(b"--max-request-bytes")


def test_the_upload_that_has_held_most_for_longest_gives_way(small):
    def held():
        return small.metric("relight:edge_memory_bytes")

    request, slow = post(WHOLE, padding=1_000_000), []
    while len(slow) < 8:
        slow.append(Client(small, request[:-1]))
        wait_until(lambda: held() > len(slow) * 1_000_000, "the upload is read")
    Client(small, request).receives(b"200 OK")
    slow[0].receives(b"503 Service Unavailable")
    slow[-1].socket.sendall(b" ")
    slow[-1].receives(b"200 OK")
    for client in slow:
        client.socket.close()
    wait_until(lambda: held() == 0, "all is given back")


def test_a_drain_writes_the_last_replies_and_closes_idle_connections(serve_tiny):
    server = serve_tiny()
    idle = Client(server)
    with server.held():
        client = Client(server, post(WHOLE))
        wait_until(server.open_requests, "it is open")
        server.process.terminate()
        wait_until(lambda: server.status("/ready") == 503, "it drains")
    assert b"Connection: close" in client.receives(b"200 OK").rest()
    assert idle.rest() == b""
    assert server.exited() == 0
