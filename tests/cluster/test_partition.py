"""Two hosts, and a cable between them that is pulled and plugged in again."""

import signal

import pytest
from harness import PATIENCE, RELIGHT, Gate, is_alive, wait_until
from long_streams import MIXTRAL, faults, held_open, outcome, start
from namespaces import Host

SECRET = {"RELIGHT_CLUSTER_SECRET": "open sesame"}
HOSTS = ["--nnodes", 2, "--master-addr", "192.0.2.1"]


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def hosts(gate):
    with Host() as near, Host() as far:
        near.connect("192.0.2.1", far, "192.0.2.2")
        far.start(
            RELIGHT, "serve", MIXTRAL, *HOSTS, "--node-rank", 1, "--headless", env=SECRET | gate.env
        )
        yield near, far


@pytest.fixture
def serve(hosts, gate, tmp_path):
    common = [tmp_path, *HOSTS, "--hang-timeout", 2 * PATIENCE]
    return lambda *flags: hosts[0].server(*common, *flags, model=MIXTRAL, env=SECRET, gate=gate)


@pytest.mark.parametrize(
    ("layout", "first_far_rank"),
    [(["-tp", 2], 1), (["-pp", 2], 1), (["-tp", 2, "-pp", 2], 2)],
    ids=["tensor", "pipeline", "both"],
)
def test_streams_outlast_a_partition(hosts, serve, layout, first_far_rank):
    _, far = hosts
    with serve(*layout) as server:
        calm = outcome(start(server))
        with held_open(server) as streams:
            cut_off = far.processes("relight-worker")
            far.ip("link", "set", "eth0", "down")

        wait_until(lambda: not any(map(is_alive, cut_off)), "the far host stops its workers")
        wait_until(lambda: server.status("/ready") == 503, "the server says that it is not ready")
        assert all(stream.is_open for stream in streams)
        assert server.status("/health") == 200

        far.ip("link", "set", "eth0", "up")
        assert outcome(streams) == calm
        assert faults(server, 1)[0][1] >= first_far_rank
        assert server.restarts() == 1


def test_a_worker_that_wakes_after_its_epoch_changes_nothing(hosts, serve):
    _, far = hosts
    with serve("-tp", 2) as server:
        calm = outcome(start(server))
        # The whole host stops, as a paused virtual machine does, and knows nothing of its loss.
        with held_open(server) as streams:
            sleepers = far.processes()
            for process in sleepers:
                process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "Node 1 is lost" in server.log(), "the host is given up")

        far.start(RELIGHT, "serve", MIXTRAL, *HOSTS, "--node-rank", 1, env=SECRET)
        assert faults(server, 1)[0][1] == 1
        # The worker first, before its launcher can kill it.
        for process in sorted(sleepers, key=lambda process: -len(process.parents())):
            process.send_signal(signal.SIGCONT)
        assert outcome(streams) == calm
        wait_until(lambda: sum(map(is_alive, sleepers)) == 1, "only its launcher is left")
        assert outcome(start(server)) == calm
        assert server.restarts() == 1


def test_a_replica_that_is_cut_off_hands_its_streams_over_and_returns(hosts, serve):
    _, far = hosts
    with serve("-dp", 2) as server:
        calm = outcome(start(server))
        with held_open(server) as streams:
            far.ip("link", "set", "eth0", "down")
        assert outcome(streams) == calm
        assert (server.restarts(), server.status("/ready")) == (1, 200)

        far.ip("link", "set", "eth0", "up")
        assert faults(server, 1)[0][0] == 1
        served = server.metric("vllm:generation_tokens_total", engine="1")
        assert outcome(start(server)) == calm
        assert server.metric("vllm:generation_tokens_total", engine="1") > served


def test_a_partition_that_lasts_ends_in_errors_and_an_exit(hosts, serve):
    _, far = hosts
    with serve("-tp", 2, "--recovery-timeout", 4 * PATIENCE) as server:
        with held_open(server) as streams:
            far.ip("link", "set", "eth0", "down")
        assert server.exited() == 1
        assert [stream.ended().error["code"] for stream in streams] == [503] * len(streams)
