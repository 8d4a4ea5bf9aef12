"""Times a light client's first token beside each kind of flood, and each flood by itself.

`make bench-fairness` runs it. It fails if the median passes three times the calm figure plus one of
the flood's steps. With `--baseline FOLDER`, the programs of another build, it also fails if a flood
by itself is over 5% slower than there. The two builds take turns, and each round gives one ratio.
"""

import argparse
import contextlib
import random
import socket
import statistics
import string
import sys
import threading
import time
from pathlib import Path

import harness
from harness import SMOL, Server, concurrently

FLAGS = ["--max-model-len", 1024, "--max-num-seqs", 32, "--api-key", "one", "other"]
LIGHT = {"prompt": "Hello", "max_tokens": 1}
YES_OR_NO = {"structured_outputs": {"choice": ["yes", "no"]}}
draw = random.Random(0)


def new_prompt(length):
    return draw.choices(range(5, 300), k=length)


def new_schema():
    names = ("".join(draw.choices(string.ascii_lowercase, k=12)) for _ in range(1000))
    return {"type": "object", "properties": {n: {"type": "string", "maxLength": 20} for n in names}}


# Each has its number of clients, their next request, and the light client's key and request. With
# the flood's own key, the two are rivals as requests are on a server with no keys.
FLOODS = {
    "choices": (1, lambda: {"prompt": new_prompt(4), "n": 128, "max_tokens": 8}, "one", LIGHT),
    # They fill four steps of the default size, so that their mean is nearly what a full one takes.
    "prompts": (8, lambda: {"prompt": new_prompt(1020)}, "one", LIGHT),
    "texts": (6, lambda: {"prompt": "word " * 200_000, "truncate_prompt_tokens": 4}, "one", LIGHT),
    "grammars": (
        6,
        lambda: {"structured_outputs": {"json": new_schema()}},
        "one",
        LIGHT | YES_OR_NO,
    ),
    "key": (64, lambda: {"prompt": new_prompt(4), "max_tokens": 16}, "other", LIGHT),
}


def timed(server, key, body):
    began = time.perf_counter()
    server.http.post("/v1/completions", json=body, headers={"x-api-key": key}).raise_for_status()
    return time.perf_counter() - began


def send_one(server, name):
    timed(server, "one", LIGHT | {"ignore_eos": True} | FLOODS[name][1]())


def steps(server):
    return server.metric("vllm:iteration_tokens_total_count")


def alone(server, name):
    """The seconds and the steps for one request from each of the flood's clients."""
    before, began = steps(server), time.perf_counter()
    concurrently(lambda _: send_one(server, name), range(FLOODS[name][0]))
    return time.perf_counter() - began, steps(server) - before


@contextlib.contextmanager
def flooded(server, name):
    over = threading.Event()

    def keep_sending():
        while not over.is_set():
            send_one(server, name)

    clients = [threading.Thread(target=keep_sending) for _ in range(FLOODS[name][0])]
    for client in clients:
        client.start()
    try:
        time.sleep(0.5)
        yield
    finally:
        over.set()
        for client in clients:
            client.join()


@contextlib.contextmanager
def stalled_uploads(server):
    head = f"POST /generate HTTP/1.1\r\nx-api-key: one\r\nContent-Length: {32 << 20}\r\n\r\n"
    with contextlib.ExitStack() as sockets:
        for _ in range(20):
            upload = sockets.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            with contextlib.suppress(ConnectionError):
                upload.sendall(head.encode() + b" " * ((32 << 20) - 1))
        yield


def first_tokens(server, key, body, samples, step=0):
    def sample():
        time.sleep(0.02 + draw.uniform(0, max(step, 0.1)))  # To arrive at any point of a step.
        return timed(server, key, body)

    return [sample() for _ in range(samples)]


def start(programs, model, flags):
    harness.RELIGHT = Path(programs).absolute() / "relight"
    return Server(*FLAGS, "--disable-uvicorn-access-log", *flags, model=model)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--baseline")
    parser.add_argument("--floods", nargs="+", default=[*FLOODS, "uploads"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--samples", type=int, default=21)
    arguments, flags = parser.parse_known_args()
    lines, failed = (
        [f"{'ms':<10}{'calm':>8}{'step':>8}{'bound':>8}{'flooded':>8}{'worst':>8}  speed alone"],
        False,
    )
    with contextlib.ExitStack() as servers:
        server = servers.enter_context(start(harness.RELIGHT.parent, arguments.model, flags))
        if arguments.baseline:
            baseline = servers.enter_context(start(arguments.baseline, arguments.model, flags))
            timed(baseline, "one", LIGHT | YES_OR_NO)
        for name in arguments.floods:
            key, body = (
                FLOODS[name][2:] if name in FLOODS else ("one", LIGHT | {"user": "x" * 40_000})
            )
            timed(server, key, body)
            calm = statistics.median(first_tokens(server, key, body, arguments.samples))
            step, ratios = calm, []
            for _ in range(arguments.rounds if name in FLOODS else 0):
                seconds, count = alone(server, name)
                if name not in ("texts", "grammars"):  # Which leave the model idle between steps.
                    step = seconds / count
                if arguments.baseline:
                    ratios.append(alone(baseline, name)[0] / seconds)
            with flooded(server, name) if name in FLOODS else stalled_uploads(server):
                waits = first_tokens(server, key, body, arguments.samples, step)

            bound, beside = 3 * calm + step, statistics.median(waits)
            times = calm, step, bound, beside, max(waits)
            line = f"{name:<10}" + "".join(f"{seconds * 1000:8.1f}" for seconds in times)
            if ratios:
                line += "  {1:.2f} (quartiles {0:.2f} and {2:.2f})".format(
                    *statistics.quantiles(ratios)
                )
            lines.append(line)
            failed |= beside > bound or statistics.median(ratios or [1]) < 0.95
    print(*lines, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
