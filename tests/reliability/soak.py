"""Kills workers under load, and checks that nothing is lost, changed or leaked.

`make soak` runs it. Flags that it does not know go to the server.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import statistics
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import httpx
import psutil
from harness import ROOT, Server, Stream, wait_until

CLIENTS = 8
KILLS_PER_KEEPER = 50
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
    }


def answer(http, request):
    """None if the request is lost."""
    stream = Stream(http, "/v1/completions", request | {"stream": True}).ended()
    if stream.error or not stream.saw_done:
        return None
    return [(stream.token_ids(i), stream.logprobs(i)) for i in range(request["n"])]


def send_requests(url, calm, seed, stop):
    """One client, in a process of its own, so that it does not hold up the kills."""
    counts = Counter()
    choose = random.Random(seed)
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        while not stop.is_set():
            request, expected = choose.choice(calm)
            got = answer(http, request)
            counts.update(requests=1, lost=got is None, changed=got not in (None, expected))
    return counts


def total(server, metric):
    """Like Server.metric, which takes longer than a recovery."""
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"relight:{metric}{{"))


def strike(server, kill, choose):
    """Returns once work has resumed. One kill in ten is followed by another at once."""
    restarts = total(server, "worker_restarts_total")
    victims = server.keepers if kill % KILLS_PER_KEEPER == 0 else server.workers
    victim = choose.choice(wait_until(victims, "there is a process to kill"))
    with contextlib.suppress(psutil.NoSuchProcess):
        victim.send_signal(choose.choice([signal.SIGKILL, signal.SIGSEGV]))
    wait_until(lambda: total(server, "worker_restarts_total") > restarts, "the kill is noticed")
    if kill % 10 != 5:
        wait_until(lambda: total(server, "serving"), "work resumes")
        time.sleep(choose.uniform(0, 0.03))


def footprint(server):
    """The private memory and the descriptors of the front and the keeper."""
    processes = [psutil.Process(server.process.pid), *server.keepers()]
    memories = [process.memory_info() for process in processes]
    return sum(m.rss - m.shared for m in memories), sum(p.num_fds() for p in processes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--model", default=os.fspath(ROOT / "tests/fixtures/tiny-llama"))
    arguments, flags = parser.parse_known_args()
    flags = ["--max-model-len", 512, "--disable-uvicorn-access-log", *flags]

    with Server(*flags, model=arguments.model) as server:
        requests = [make_request(seed) for seed in range(32)]
        calm = [(request, answer(server.http, request)) for request in requests]
        assert all(expected for _, expected in calm)

        choose, samples = random.Random(0), []
        with multiprocessing.Manager() as manager, ProcessPoolExecutor(CLIENTS) as pool:
            stop = manager.Event()
            clients = [
                pool.submit(send_requests, server.url, calm, i, stop) for i in range(CLIENTS)
            ]
            try:
                for kill in range(1, arguments.kills + 1):
                    strike(server, kill, choose)
                    samples.append(footprint(server))
                    if kill % 100 == 0:
                        print(f"{kill} kills, {samples[-1][0] / MIB:.1f} MiB", flush=True)
            finally:
                stop.set()
            counts = sum((client.result() for client in clients), Counter())
        restarts = server.restarts()
        zombies = len(psutil.Process(server.process.pid).children(recursive=True))
        zombies -= len(server.descendants())

    # The first fifth fills what is bounded, such as the list of recent faults.
    fifth = len(samples) // 5
    (memory, fds), (last_memory, last_fds) = (
        map(statistics.median, zip(*part, strict=True))
        for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    print(f"{arguments.kills} kills, {restarts:.0f} restarts, {counts['requests']} requests")
    print(f"lost {counts['lost']}, changed {counts['changed']}, zombies {zombies}")
    print(f"memory {memory / MIB:.1f} MiB, then {last_memory / MIB:.1f} MiB")
    print(f"descriptors {fds:.0f}, then {last_fds:.0f}")
    assert counts["lost"] == counts["changed"] == zombies == 0
    assert restarts == arguments.kills
    assert last_memory <= memory + MEMORY_SLACK and last_fds <= fds + CLIENTS


if __name__ == "__main__":
    main()
