"""A few streams of a tiny model for a fault to land in the middle of."""

import contextlib
import re

from harness import ROOT, wait_until

LLAMA = ROOT / "tests/fixtures/tiny-llama"
MIXTRAL = ROOT / "tests/fixtures/tiny-mixtral"
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1, "seed": 1},
    {"temperature": 0.8, "seed": 2, "top_p": 0.9, "frequency_penalty": 0.5},
]
TOKENS = 200
FAULT_LINE = re.compile(r"Worker fault in replica (\d+), rank (\d+): (\w+)")


def start(server, tokens=TOKENS):
    """Returns once every stream has begun."""
    common = {"max_tokens": tokens, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    streams = [
        server.stream(prompt=f"{i}: once upon a time " * 4, **common, **sampling)
        for i, sampling in enumerate(SAMPLINGS)
    ]
    return [stream.started() for stream in streams]


@contextlib.contextmanager
def held_open(server, tokens=TOKENS):
    """Streams that have begun, and that go no further until the block ends."""
    with server.held():
        yield start(server, tokens)


def outcome(streams):
    return [(stream.finished().token_ids(), stream.logprobs()) for stream in streams]


def faults(server, count):
    """Waits until that many are logged. Returns the replica, rank and cause of each."""
    wait_until(lambda: len(FAULT_LINE.findall(server.log())) >= count, "the fault is logged")
    found = FAULT_LINE.findall(server.log())
    return [(int(replica), int(rank), cause) for replica, rank, cause in found]
