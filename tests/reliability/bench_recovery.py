"""Measures the pause that streams see when their worker is killed, against a new prefill.

`make bench-recovery` runs it. Flags that it does not know go to the server.
"""

import argparse
import itertools
import random
import statistics
import time

from harness import SMOL, Server, wait_until


def gaps(stream, since, until):
    """The silences of a stream that end between the two times."""
    return [b - a for a, b in itertools.pairwise(stream.arrivals) if since < b <= until]


def await_tokens(streams, count):
    goals = [len(stream.chunks) + count for stream in streams]
    for stream, goal in zip(streams, goals, strict=True):
        stream.started(goal)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--context", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=15)
    arguments, flags = parser.parse_known_args()
    choose = random.Random(0)
    prompts = [choose.choices(range(5, 300), k=arguments.context) for _ in range(arguments.streams)]
    body = {"max_tokens": 1000, "ignore_eos": True, "return_token_ids": True}
    flags = ["--max-model-len", arguments.context + 1000, "--shutdown-timeout", 0, *flags]

    with Server(*flags, model=arguments.model) as server:
        began = time.monotonic()
        streams = [server.stream(prompt=prompt, **body) for prompt in prompts]
        wait_until(lambda: all(stream.chunks for stream in streams), "the prefill ends", 600)
        prefilled = max(stream.arrivals[0] for stream in streams)
        await_tokens(streams, 8)
        step = statistics.median(gaps(streams[0], prefilled, time.monotonic()))

        pauses = []
        for _ in range(arguments.kills):
            (worker, *_) = server.workers()
            time.sleep(choose.uniform(0, step))
            killed = time.monotonic()
            worker.kill()
            await_tokens(streams, 3)
            pauses.append(max(max(gaps(stream, killed, time.monotonic())) for stream in streams))
        assert server.restarts() == arguments.kills
        recomputed = server.metric("relight:recomputed_tokens_total") / arguments.kills

    pause, prefill = statistics.median(pauses), prefilled - began
    print(f"{arguments.streams} streams of {arguments.context} tokens, {arguments.kills} kills")
    print(f"between tokens, calm    {step * 1000:8.0f} ms")
    print(f"between tokens, killed  {pause * 1000:8.0f} ms (the most: {max(pauses) * 1000:.0f})")
    print(f"prefill                 {prefill * 1000:8.0f} ms, {prefill / pause:.0f} times that")
    print(f"recomputed for a kill   {recomputed:8.0f} tokens")


if __name__ == "__main__":
    main()
