import contextlib

import pytest

pytest.register_assert_rewrite("harness")

from harness import Server  # noqa: E402
from tiny_model import EVERY_FEATURE, TINY  # noqa: E402


@pytest.fixture(scope="session")
def shared_server():
    with Server("--max-model-len", 2048, "--enable-prompt-tokens-details") as server:
        yield server


def undisturbed(server):
    restarts = server.restarts()
    logged = len(server.log())
    yield server
    print(server.log()[logged:][-8000:])
    server.idle()
    assert server.restarts() == restarts


@pytest.fixture
def server(shared_server):
    """The shared server. Recovery would hide a crash, so a test that restarts its worker fails."""
    yield from undisturbed(shared_server)


@pytest.fixture(scope="session")
def fragile_server():
    """A second shared server, whose workers a test may kill."""
    with Server("--max-model-len", 2048, "--enable-prompt-tokens-details") as server:
        yield server


@pytest.fixture
def serve():
    """Starts servers, given the arguments of Server, that last until the test ends."""
    with contextlib.ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(Server(*flags, **options))


@pytest.fixture
def serve_tiny(serve):
    """Like `serve`, with the tiny model under the name "tiny"."""
    return lambda *flags, **options: serve(
        "--served-model-name", "tiny", *flags, model=TINY, **options
    )


@pytest.fixture(scope="session")
def shared_tiny_server():
    with Server(*EVERY_FEATURE, model=TINY) as server:
        yield server


@pytest.fixture
def tiny(shared_tiny_server):
    """Like `server`, with the tiny model and every feature on."""
    yield from undisturbed(shared_tiny_server)
