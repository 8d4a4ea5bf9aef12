"""A real Ray cluster, in a network namespace of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import Gate, is_alive, wait_until
from long_streams import MIXTRAL, faults, held_open, outcome, start
from namespaces import Host
from private_ray import ray_environment

ON_RAY = ["--distributed-executor-backend", "ray"]


class Ray:
    """A head with no CPU. Each node that is added has one."""

    def __init__(self, host, folder):
        self.host = host
        self.folder = folder
        self.gate = Gate(folder)
        self.env = ray_environment(folder) | {
            **self.gate.env,
            "RAY_TMPDIR": folder,
            "RELIGHT_PYTHON": sys.executable,
        }
        script = Path(__file__).with_name("ray_cluster.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._steersman = host.start(sys.executable, script, env=self.env, **pipes)
        self.env["RAY_ADDRESS"] = self._answer()
        self.nodes = 0

    def _answer(self):
        for line in self._steersman.stdout:
            if line.startswith("answer "):
                return line.split()[1]
        pytest.fail("The Ray cluster has ended: see its output.")

    def order(self, line):
        print(line, file=self._steersman.stdin, flush=True)
        self._answer()
        self.nodes += 1 if line == "add" else -1

    def server(self, *flags, **options):
        return self.host.server(
            self.folder, *flags, model=MIXTRAL, env=self.env, gate=self.gate, **options
        )


@pytest.fixture(scope="module")
def cluster():
    # Ray's socket paths would be too long under pytest's own folder.
    with tempfile.TemporaryDirectory(prefix="ray") as folder, Host() as host:
        yield Ray(host, Path(folder))


@pytest.fixture
def ray(cluster):
    while cluster.nodes < 2:
        cluster.order("add")
    return cluster


def test_start_up_waits_for_the_nodes_that_an_autoscaler_would_add(cluster):
    ranks = 2 if cluster.nodes < 2 else 4
    with cluster.server("-tp", ranks, *ON_RAY, wait=False) as server:
        wait_until(lambda: f"Waiting for Ray to place {ranks} x 1 CPU" in server.log(), "it waits")
        while cluster.nodes < ranks:
            cluster.order("add")
        assert len(outcome(start(server.ready(), 5))) == 3
    wait_until(lambda: not cluster.host.processes("relight"), "Ray has no keeper left")


def test_streams_outlast_a_worker_and_then_a_node(ray):
    with ray.server("-tp", 2, *ON_RAY) as server:
        assert not server.workers(), "Ray was to start them, and not the front."
        calm = outcome(start(server))

        with held_open(server) as streams:
            ray.host.processes("relight-worker")[0].kill()
        assert outcome(streams) == calm
        assert faults(server, 1)[0][2] == "killed"

        with held_open(server) as streams:
            lost = ray.host.processes("relight-worker")[0]
            keeper = lost.parent()
            ray.order(f"remove {lost.pid}")
            wait_until(lambda: not is_alive(keeper), "the node's keeper has gone with it")
        assert all(stream.is_open for stream in streams)
        ray.order("add")
        assert outcome(streams) == calm
        assert server.restarts() == 2
    wait_until(lambda: not ray.host.processes("relight"), "Ray has no keeper left")


def test_the_nodes_are_given_back_and_the_old_flag_takes_them_again(ray):
    with ray.server("-pp", 2, "--worker-use-ray") as server:
        assert len(outcome(start(server, 5))) == 3
        server.process.kill()
        wait_until(lambda: not ray.host.processes("relight"), "Ray has no keeper left")
