import contextlib

import pytest

pytest.register_assert_rewrite("harness")

from harness import Server  # noqa: E402


@pytest.fixture(scope="session")
def shared_server():
    with Server("--max-model-len", 2048, "--enable-prompt-tokens-details") as server:
        yield server


@pytest.fixture
def server(shared_server):
    """The shared server. Recovery would hide a crash, so a test that restarts its worker fails."""
    restarts = shared_server.restarts()
    logged = len(shared_server.log())
    yield shared_server
    print(shared_server.log()[logged:][-8000:])
    shared_server.idle()
    assert shared_server.restarts() == restarts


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
