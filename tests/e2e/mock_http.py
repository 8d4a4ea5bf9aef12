"""A small HTTP server on loopback, for tests of Relight as a client."""

import contextlib
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Asked:
    method: str
    path: str
    headers: dict  # With names in lower case.
    body: bytes


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang_up_after: int | None = None  # Bytes of the body.


class MockServer:
    """A subclass defines `answer(asked)`, which returns a Reply. `asked` lists every request."""

    def __init__(self):
        mock = self
        self.asked = []

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                asked = Asked(self.command, self.path, headers, body)
                mock.asked.append(asked)
                reply = mock.answer(asked)
                self.send_response(reply.status)
                for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                    self.send_header(name, str(value))
                with contextlib.suppress(ConnectionError):
                    self.end_headers()
                    if self.command != "HEAD":
                        self.wfile.write(reply.body[: reply.hang_up_after])

            do_GET = do_HEAD = do_POST = handle_any

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
