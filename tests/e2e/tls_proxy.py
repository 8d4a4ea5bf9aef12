"""A reverse proxy that ends TLS and serves one server under a prefix, as an ingress does."""

import contextlib
import http.client
import http.server
import ssl
import threading

from certificates import certificate


@contextlib.contextmanager
def tls_proxy(folder, port, prefix):
    """Yields its URL. It answers 502, in HTML, while the server does not answer."""

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = "/" + self.path.removeprefix(prefix).lstrip("/")
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
                try:
                    server.request(self.command, path, body or None, dict(self.headers))
                    reply = server.getresponse()
                except OSError:
                    return self.send_error(502)
                self.send_response(reply.status)
                for name in ("Content-Type", "Content-Security-Policy"):
                    if reply.getheader(name):
                        self.send_header(name, reply.getheader(name))
                self.end_headers()
                while piece := reply.read1():
                    self.wfile.write(piece)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    key, cert = certificate(folder, "proxy")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.socket = tls.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()
