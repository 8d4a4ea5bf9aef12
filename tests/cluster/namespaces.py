"""Hosts for tests: network namespaces that reach nothing but each other."""

import contextlib
import os
import subprocess
import uuid

import httpx
import psutil
import pytest
from harness import Server, environment


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Host:
    def __init__(self):
        if os.geteuid() != 0:
            pytest.fail("Network namespaces need root: run `make test-cluster`.", pytrace=False)
        self.name = f"relight-{uuid.uuid4().hex[:8]}"
        self.prefix = ["ip", "netns", "exec", self.name]
        self._children = []

    def __enter__(self):
        ip("netns", "add", self.name)
        self.ip("link", "set", "lo", "up")
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for child in self._children:
            child.wait()
        ip("netns", "delete", self.name)

    def ip(self, *arguments):
        ip("-netns", self.name, *arguments)

    def connect(self, address, other, other_address):
        """With a cable whose ends are both called eth0."""
        self.ip("link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", other.name)
        for host, own in [(self, address), (other, other_address)]:
            host.ip("address", "add", f"{own}/24", "dev", "eth0")
            host.ip("link", "set", "eth0", "up")

    def start(self, *command, env=None, **options):
        words = [*self.prefix, *map(str, command)]
        self._children.append(subprocess.Popen(words, env=environment(env), **options))
        return self._children[-1]

    def server(self, folder, *flags, **options):
        """It listens on a socket in `folder`, since the tests are outside the namespace."""
        socket = str(folder / "http")
        client = {"transport": httpx.HTTPTransport(uds=socket)}
        return Server(
            "--uds",
            socket,
            "--disable-uvicorn-access-log",
            *flags,
            prefix=self.prefix,
            client=client,
            **options,
        )

    def processes(self, name=""):
        found = []
        for pid in ip("netns", "pids", self.name).split():
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(int(pid))
                if process.name().startswith(name):
                    found.append(process)
        return found
