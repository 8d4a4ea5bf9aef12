"""Measures what the edge costs when nothing fails, and the pause when a front does.

`make bench-edge` runs it. With `--baseline FOLDER`, a build that serves from one process, the two
take turns.
"""

import argparse
import contextlib
import http.client
import json
import selectors
import socket
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import psutil
from harness import RELIGHT, SMOL, Server, wait_until
from tiny_model import TINY

QUIET = ["--disable-uvicorn-access-log", "--disable-log-stats"]
STORY = {"prompt": list(range(5, 37)), "ignore_eos": True, "temperature": 0, "stream": True}


def read_streams(port, count, tokens):
    """Sends that many requests at once and reads them to their ends. Returns the seconds taken."""
    text = json.dumps(STORY | {"max_tokens": tokens})
    request = f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
    began = time.perf_counter()
    with selectors.DefaultSelector() as open_streams:
        for _ in range(count):
            connection = socket.create_connection(("127.0.0.1", port))
            connection.sendall(request)
            open_streams.register(connection, selectors.EVENT_READ, bytearray())
        while open_streams.get_map():
            for key, _ in open_streams.select():
                if piece := key.fileobj.recv(1 << 16):
                    key.data[:] = (key.data + piece)[-32:]
                    continue
                assert key.data.endswith(b"[DONE]\n\n"), key.data
                open_streams.unregister(key.fileobj)
                key.fileobj.close()
    return time.perf_counter() - began


def timed(connection, method, path, body=None):
    began = time.perf_counter()
    connection.request(method, path, body)
    reply = connection.getresponse()
    reply.read()
    assert reply.status == 200
    return time.perf_counter() - began


def first_token(server):
    """The median time of a request for one token, which is nearly all overhead on a tiny model."""
    body = json.dumps(STORY | {"max_tokens": 1}).encode()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        return statistics.median(
            timed(connection, "POST", "/v1/completions", body) for _ in range(100)
        )


def by_turns(builds, model, rounds, measure):
    """For each round, a figure for each build."""
    with contextlib.ExitStack() as stack:
        options = [{"model": model, "program": build / "relight"} for build in builds]
        servers = [
            stack.enter_context(Server(*QUIET, "--max-model-len", 512, **each)) for each in options
        ]
        for server in servers:
            measure(server)
        orders = (servers[:: 1 if turn % 2 else -1] for turn in range(rounds))
        figures = ({server: measure(server) for server in order} for order in orders)
        return [[each[server] for server in servers] for each in figures]


def spread(values, unit=""):
    values = sorted(values)
    return f"{statistics.median(values):.3f}{unit} ({values[0]:.3f} to {values[-1]:.3f})"


def compare(baseline, model, rounds):
    builds = [RELIGHT.parent, baseline]
    times = by_turns(builds, TINY, 2 * rounds, first_token)
    added = spread((1000 * (ours - theirs) for ours, theirs in times), " ms")
    report = [f"Added to the first token: {added}"]
    for streams, tokens in ((1, 64), (16, 32)):
        times = by_turns(
            builds, model, rounds, lambda s, n=streams, t=tokens: read_streams(s.port, n, t)
        )
        report.append(
            f"Throughput ratio for {streams}: {spread(theirs / ours for ours, theirs in times)}"
        )
    return report


def own_cost(model):
    """Needs no baseline: the edge's part of all CPU time, and what relaying a call adds."""
    with Server(*QUIET, "--max-model-len", 512, model=model) as server:
        processes = [psutil.Process(server.process.pid), *server.descendants()]
        report = []
        for streams, tokens in ((1, 300), (16, 100)):
            before = [cpu_seconds(each) for each in processes]
            read_streams(server.port, streams, tokens)
            used = [cpu_seconds(each) - old for each, old in zip(processes, before, strict=True)]
            report.append(f"The edge's share of CPU time for {streams}: {used[0] / sum(used):.2%}")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            added = [
                timed(connection, "GET", "/fault_tolerance/status")
                - timed(connection, "GET", "/version")
                for _ in range(500)
            ]
    return [*report, f"A call to the front and back: {1000 * statistics.median(added):.3f} ms"]


def cpu_seconds(process):
    """Finer than psutil's, which counts ticks."""
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def health_in_a_crowd(streams):
    flags = [*QUIET, "--max-num-seqs", streams, "--max-model-len", 512]
    with Server(*flags, model=TINY) as server, ProcessPoolExecutor(1) as pool:
        pool.submit(int).result()  # Forks now, so that the child does not hold the gate.
        with server.held():  # Or the first streams might end before the last has begun.
            crowd = pool.submit(read_streams, server.port, streams, 100)
            wait_until(lambda: server.open_requests() == streams, "all are open")
        times = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            while not crowd.done():
                times.append(1000 * timed(connection, "GET", "/health"))
                time.sleep(0.01)
        crowd.result()
    return f"/health beside {streams} streams: {spread(times, ' ms')}, of {len(times)}"


def pause(model, rounds):
    """The longest gap that any of 16 streams of 500 tokens sees across the death of a front."""
    gaps = []
    with Server(*QUIET, "--max-model-len", 1024, model=model) as server:
        prompts = [[100 + i] * 500 for i in range(16)]
        for _ in range(rounds):
            streams = [server.stream(**STORY | {"prompt": p, "max_tokens": 24}) for p in prompts]
            wait_until(lambda s=streams: all(each.chunks for each in s), "all have begun")
            if all(stream.is_open for stream in streams):
                struck = time.monotonic()
                server.fronts()[0].kill()
                times = (pairwise(stream.finished().arrivals) for stream in streams)
                gaps.append(1000 * max(b - a for pairs in times for a, b in pairs if b > struck))
            for stream in streams:
                stream.finished()
    return f"The pause at a front's death: {spread(gaps, ' ms')}, of {len(gaps)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with contextlib.redirect_stdout(None):  # The servers' logs.
        report = [health_in_a_crowd(2000), pause(arguments.model, arguments.rounds)]
        report += own_cost(arguments.model)
        if arguments.baseline:
            report += compare(arguments.baseline, arguments.model, arguments.rounds)
    print(*report, sep="\n")


if __name__ == "__main__":
    main()
