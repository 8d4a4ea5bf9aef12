"""A log whose reader has stopped reading."""

import fcntl
import os
import re
import select

import pytest
from harness import wait_until
from long_streams import LLAMA, held_open, outcome, start

VERBOSE = ["--enable-log-requests", "--log-level", "debug"]


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with os.fdopen(reader, "rb", buffering=0) as log, os.fdopen(writer, "wb") as output:
        yield log, output


def overflow(server):
    def has_dropped():
        server.complete("." * 100_000, max_tokens=1, truncate_prompt_tokens=4)
        return server.metric("relight:log_lines_dropped_total")

    wait_until(has_dropped, "lines are dropped")


def test_it_stops_no_process_and_the_gap_is_counted(serve, pipe):
    log, output = pipe
    server = serve(*VERBOSE, model=LLAMA, output=output)
    calm = outcome(start(server, 40))
    overflow(server)
    with held_open(server, 40) as streams:
        server.kill_keeper(*streams)
    assert outcome(streams) == calm
    assert server.status("/health") == 200

    text = bytearray()

    def read_up_to_the_gap():
        while select.select([log], [], [], 0.01)[0]:
            text.extend(log.read(1 << 16))
        return re.search(rb"(\d+) lines are missing here", text)

    missing = int(wait_until(read_up_to_the_gap, "the log says what is missing")[1])
    assert missing == server.metric("relight:log_lines_dropped_total")


def test_it_does_not_hold_up_an_exit(serve, pipe):
    server = serve(*VERBOSE, model=LLAMA, output=pipe[1])
    overflow(server)
    server.process.terminate()
    assert server.exited() == 0
