"""Kills fronts, keepers and workers under load, with reloads between, and checks that nothing is
lost, changed or leaked.

`make soak` runs it. With `--other-build FOLDER`, half of the reloads switch between that build and
this one. Flags that it does not know go to the server.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx
import psutil
from harness import RELIGHT, ROOT, Server, Stream, wait_until

CLIENTS = 8
KILLS_PER_KEEPER = 50
KILLS_PER_FRONT = 3
KILLS_PER_RELOAD = 20
MIB = 1 << 20
# Allocators keep some of what is freed.
MEMORY_SLACK = 2 * MIB


def make_request(seed):
    choose = random.Random(seed)
    shared = list(range(5, 5 + choose.choice([0, 16, 48])))
    temperature = seed % 2
    return {
        "prompt": shared + [choose.randrange(5, 300) for _ in range(choose.randint(1, 60))],
        "max_tokens": choose.randint(8, 160),
        "temperature": temperature,
        "presence_penalty": choose.choice([0, 0.5]),
        "n": choose.choice([1, 1 + temperature]),
        "seed": seed,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
    } | ({"structured_outputs": {"regex": "([a-z]{3} )+"}} if seed % 8 == 3 else {})


def answer(http, request):
    """None if the request is lost."""
    stream = Stream(http, "/v1/completions", request | {"stream": True}).ended()
    if stream.error or not stream.saw_done:
        return None
    if len({chunk["id"] for chunk in stream.chunks}) > 1:
        return "another id"
    return [(stream.text(i), stream.token_ids(i), stream.logprobs(i)) for i in range(request["n"])]


def send_requests(url, calm, seed, stop):
    """One client, in a process of its own, so that it does not hold up the kills."""
    counts = Counter()
    choose = random.Random(seed)
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        while not stop.is_set():
            request, expected = choose.choice(calm)
            got = answer(http, request)
            counts.update(requests=1, lost=got is None, changed=got not in (None, *expected))
    return counts


def totals(server):
    """Of restarts, tokens and replicas that serve. Server.metric takes longer than a recovery."""
    lines = server.http.get("/metrics").text.splitlines()

    def total(*names):
        return sum(float(line.split()[-1]) for line in lines if line.startswith(names))

    restarts = total("relight:worker_restarts_total", "relight:front_restarts_total")
    return restarts, total("vllm:generation_tokens_total"), total("relight:serving")


def strike(server, kill, choose):
    """Returns the victim's kind once work has resumed. One kill in ten is followed by another."""
    kind = (
        "keepers"
        if kill % KILLS_PER_KEEPER == 0
        else "fronts"
        if kill % KILLS_PER_FRONT == 0
        else "workers"
    )
    restarts, tokens, _ = totals(server)
    victim = choose.choice(wait_until(getattr(server, kind), "there is a process to kill"))
    with contextlib.suppress(psutil.NoSuchProcess):
        victim.send_signal(choose.choice([signal.SIGKILL, signal.SIGSEGV]))
    wait_until(lambda: totals(server)[0] > restarts, "the kill is noticed")
    assert totals(server)[1] >= tokens, "A counter went backwards."
    # A front's death takes the worker too, which must not be the next victim as it goes.
    if kill % 10 != 5 or kind == "fronts":
        wait_until(lambda: totals(server)[2], "work resumes")
        time.sleep(choose.uniform(0, 0.03))
    return kind


class Deployment:
    """A config file, and a link to the build that is current."""

    def __init__(self, folder, builds):
        self.config, self.link = Path(folder) / "serve.yaml", Path(folder) / "current"
        self._builds, self._changes = builds, 0
        self._write()

    def _write(self):
        # A new timeout keeps the weights. A new size of step, or a new build, loads them again.
        turn = self._changes // 2
        flags = {"client-timeout": 60 + self._changes, "max-num-seqs": 32 + turn % 2}
        self.config.write_text(json.dumps(flags))
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(self._builds[turn % len(self._builds)])

    def change(self, server):
        self._changes += 1
        self._write()
        result = server.reload()
        assert result.returncode == 0, result.stderr
        wait_until(
            lambda: len(server.fronts()) == 1 and totals(server)[2], "the old front has ended"
        )
        wait_until(lambda: len(server.keepers()) == 1, "the old keeper has ended")
        return "loads" if "loaded anew" in result.stdout else "handovers"


def calm_answers(builds, requests, flags, model):
    """For each request, what each build answers."""
    answers = []
    for build in builds:
        with Server(*flags, model=model, program=build / "relight") as server:
            answers.append([answer(server.http, request) for request in requests])
    assert all(map(all, answers))
    return list(zip(requests, zip(*answers, strict=True), strict=True))


def footprint(server):
    """The private memory and the descriptors of the edge, which is never replaced."""
    edge = psutil.Process(server.process.pid)
    memory = edge.memory_info()
    return memory.rss - memory.shared, edge.num_fds()


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--model", default=os.fspath(ROOT / "tests/fixtures/tiny-llama"))
    parser.add_argument("--other-build", type=Path)
    arguments, flags = parser.parse_known_args()
    flags = ["--max-model-len", 512, "--disable-uvicorn-access-log", *flags]

    builds = [
        RELIGHT.parent,
        *([arguments.other_build.absolute()] if arguments.other_build else []),
    ]
    calm = calm_answers(builds, [make_request(seed) for seed in range(32)], flags, arguments.model)

    with contextlib.ExitStack() as stack:
        deployment = Deployment(stack.enter_context(tempfile.TemporaryDirectory()), builds)
        options = {"model": arguments.model, "program": deployment.link / "relight"}
        server = stack.enter_context(Server(*flags, "--config", deployment.config, **options))
        choose, samples, events = random.Random(0), [], Counter()
        with multiprocessing.Manager() as manager, ProcessPoolExecutor(CLIENTS) as pool:
            stop = manager.Event()
            clients = [
                pool.submit(send_requests, server.url, calm, i, stop) for i in range(CLIENTS)
            ]
            try:
                for kill in range(1, arguments.kills + 1):
                    events[strike(server, kill, choose)] += 1
                    if kill % KILLS_PER_RELOAD == 0:
                        events[deployment.change(server)] += 1
                    samples.append(footprint(server))
                    if kill % 100 == 0:
                        print(f"{kill} kills, {samples[-1][0] / MIB:.1f} MiB", flush=True)
            finally:
                stop.set()
            counts = sum((client.result() for client in clients), Counter())
        restarts = server.restarts() + server.front_restarts()
        zombies = len(psutil.Process(server.process.pid).children(recursive=True))
        zombies -= len(server.descendants())

    # The first fifth fills what is bounded, such as the list of recent faults.
    fifth = len(samples) // 5
    (memory, fds), (last_memory, last_fds) = (
        map(statistics.median, zip(*part, strict=True))
        for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    print(f"{arguments.kills} kills, {restarts:.0f} restarts, {counts['requests']} requests")
    print(", ".join(f"{count} {what}" for what, count in sorted(events.items())))
    print(f"lost {counts['lost']}, changed {counts['changed']}, zombies {zombies}")
    print(f"memory {memory / MIB:.1f} MiB, then {last_memory / MIB:.1f} MiB")
    print(f"descriptors {fds:.0f}, then {last_fds:.0f}")
    assert counts["lost"] == counts["changed"] == zombies == 0
    assert restarts == arguments.kills
    assert last_memory <= memory + MEMORY_SLACK and last_fds <= fds + CLIENTS


if __name__ == "__main__":
    main()
