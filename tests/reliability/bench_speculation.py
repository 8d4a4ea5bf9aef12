"""Measures speculation against a plain server, in interleaved rounds.

`make bench-speculation` runs it. Flags that it does not know go to both servers.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass, field

from harness import SMOL, Server

DRAFT_MODEL = {"method": "draft_model", "model": SMOL, "num_speculative_tokens": 7}
PASSAGE = (
    "The ferry left the north pier at six, an hour before the fog lifted. Its cargo was listed as "
    "forty crates of pears, a piano, two goats and the winter mail. Halfway across the sound the "
    "engine began to knock, so the captain cut the speed and sent her nephew below with a lamp. He "
    "found a loose bolt, tightened it with a borrowed spanner, and came up covered in oil. They "
    "reached the island twenty minutes late, and nobody on the quay had noticed."
)
PROGRAMS = (
    "returns the n-th Fibonacci number, with memoization",
    "merges two sorted lists",
    "counts the words of a text file",
    "checks whether brackets are balanced",
    "finds the prime factors of a number",
)
QUESTIONS = (
    "Why is the sky blue?",
    "How do I prepare for a job interview?",
    "What caused the French Revolution?",
    "How does a refrigerator work?",
    "What should I see in three days in Rome?",
)
THINGS = ("lighthouse", "robot", "baker", "river", "violin", "fox", "train", "garden")


@dataclass
class Workload:
    """Each round takes the next `streams` prompts."""

    prompts: list[str]
    tokens: int = 80
    streams: int = 1
    sampling: dict = field(default_factory=lambda: {"temperature": 0})
    counts_prompt: bool = False  # Otherwise the time runs from the first token.


SCHEMA = {
    "type": "object",
    "properties": {key: {"type": "string"} for key in ("name", "job", "hobby", "biography")},
    "required": ["name", "job", "hobby", "biography"],
}
STORIES = [f"Tell a story about a {one} and a {other}." for one in THINGS for other in THINGS]
WORKLOADS = {
    "code": Workload([f"Write a Python function that {does}." for does in PROGRAMS]),
    "chat": Workload(list(QUESTIONS)),
    "copy": Workload([f"Repeat this word for word.\n\n{PASSAGE}"]),
    "json": Workload(
        [f"Describe, as JSON, a person who owns a {thing}." for thing in THINGS],
        tokens=50,
        sampling={"temperature": 0, "structured_outputs": {"json": SCHEMA}},
    ),
    "sampled": Workload(STORIES, sampling={"temperature": 1}),
    "batch-4": Workload(STORIES, tokens=48, streams=4, counts_prompt=True),
    "batch-16": Workload(STORIES, tokens=32, streams=16, counts_prompt=True),
    "long-prompt": Workload(
        [f"{PASSAGE}\n" * 6 + "What was in the crates?"], tokens=8, counts_prompt=True
    ),
}


def run(server, workload, turn):
    """The tokens and logprobs, and the time that they took."""
    body = workload.sampling | {"max_tokens": workload.tokens, "ignore_eos": True, "seed": turn}
    body |= {"logprobs": True, "return_token_ids": True, "cache_salt": str(turn)}
    numbers = range(turn * workload.streams, (turn + 1) * workload.streams)
    prompts = [workload.prompts[number % len(workload.prompts)] for number in numbers]
    began = time.monotonic()
    streams = [
        server.stream("/v1/chat/completions", messages=[{"role": "user", "content": text}], **body)
        for text in prompts
    ]
    for stream in streams:
        stream.finished()
    scored = [[c["logprobs"]["content"] for c in s.choices() if c.get("logprobs")] for s in streams]
    output = [[(e["token"], e["logprob"]) for part in parts for e in part] for parts in scored]
    if not workload.counts_prompt:
        (stream,) = streams
        began = next(
            arrival
            for arrival, chunk in zip(stream.arrivals, stream.chunks, strict=True)
            if chunk["choices"][0].get("token_ids")
        )
    return output, max(stream.arrivals[-1] for stream in streams) - began


def draft_counts(server):
    kinds = ("accepted_tokens", "draft_tokens")
    return [server.metric(f"vllm:spec_decode_num_{kind}_total") for kind in kinds]


def compare(plain, fast, workload, rounds):
    before, ratios, rates = draft_counts(fast), [], []
    for turn in range(rounds):
        order = (plain, fast) if turn % 2 else (fast, plain)
        runs = {server: run(server, workload, turn) for server in order}
        assert runs[plain][0] == runs[fast][0], "Speculation changed the output."
        ratios.append(runs[plain][1] / runs[fast][1])
        rates.append(workload.streams * workload.tokens / runs[plain][1])
    accepted, drafted = (b - a for a, b in zip(before, draft_counts(fast), strict=True))
    return (
        f"{statistics.median(ratios):5.2f} times ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"a plain {statistics.median(rates):.1f} tokens/s; "
        f"{accepted:.0f} of {drafted:.0f} guesses accepted"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--speculative-config", default=json.dumps(DRAFT_MODEL))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments, flags = parser.parse_known_args()
    flags = ["--max-model-len", 1024, *flags]
    speculating = [*flags, "--speculative-config", arguments.speculative_config]

    with (
        Server(*flags, model=arguments.model) as plain,
        Server(*speculating, model=arguments.model) as fast,
    ):
        lines = [
            f"{name:<12}{compare(plain, fast, WORKLOADS[name], arguments.rounds)}"
            for name in arguments.workloads
        ]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
