"""Node 1 of a server with `--nnodes 2`, on loopback."""

import contextlib
import subprocess

from harness import RELIGHT, environment
from long_streams import LLAMA

SECRET = {"RELIGHT_CLUSTER_SECRET": "open sesame"}


def host_flags(port, model=LLAMA):
    return ["serve", model, "--nnodes", 2, "--node-rank", 1, "--master-port", port, "--headless"]


@contextlib.contextmanager
def second_host(port, gate, model=LLAMA):
    command = map(str, [RELIGHT, *host_flags(port, model)])
    with subprocess.Popen(list(command), env=environment(SECRET | gate.env)) as host:
        try:
            yield host
        finally:
            host.kill()
