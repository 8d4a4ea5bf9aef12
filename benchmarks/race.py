"""Races running servers against each other, in interleaved rounds.

    race.py relight=8000,llama.cpp=8001,vllm=8002,OpenVINO=8003 > results.jsonl

Each argument is a match: the server being judged, then its rivals. A server that is in several
matches runs once a round. Each match and workload prints one JSON line, with each server's median
tokens a second, the first one's ratio to the fastest other, and its range in single rounds.
"""

import argparse
import json
import random
import statistics
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

# Some servers' threads spin for a while after a request, on the cores that the next one needs.
SETTLE_SECONDS = 1.0


def fresh_tokens(count: int) -> list[int]:
    return random.choices(range(1000, 30000), k=count)


class Server:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}/v1"
        self.model = self.call("models")["data"][0]["id"]

    def call(self, route: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.url}/{route}", data, headers)
        ) as reply:
            return json.load(reply)

    def complete(self, prompt: list[int], output_tokens: int) -> None:
        body = {"model": self.model, "prompt": prompt, "temperature": 0, "ignore_eos": True}
        usage = self.call("completions", body | {"max_tokens": output_tokens})["usage"]
        if usage["total_tokens"] != len(prompt) + output_tokens:
            raise SystemExit(f"{self.url} did other work than it was asked to: {usage}")


def seconds_for(streams: int, work: Callable[[], None]) -> float:
    time.sleep(SETTLE_SECONDS)
    with ThreadPoolExecutor(streams) as pool:
        began = time.perf_counter()
        for future in [pool.submit(work) for _ in range(streams)]:
            future.result()
        return time.perf_counter() - began


class Workload(Protocol):
    def tokens_per_second(self, server: Server) -> float: ...


@dataclass(frozen=True)
class FreshPrompts:
    """No prefix cache helps. It counts output tokens, or with only one of those, the prompts'."""

    streams: int
    prompt_tokens: int
    output_tokens: int

    def tokens_per_second(self, server: Server) -> float:
        def ask() -> None:
            server.complete(fresh_tokens(self.prompt_tokens), self.output_tokens)

        counted = self.prompt_tokens if self.output_tokens == 1 else self.output_tokens
        return self.streams * counted / seconds_for(self.streams, ask)


class DecodeAfter:
    """One stream after a long prompt, less the time that this request takes to its first token."""

    def __init__(self, prompt_tokens: int, output_tokens: int) -> None:
        self.prompt = fresh_tokens(prompt_tokens)
        self.output_tokens = output_tokens

    def tokens_per_second(self, server: Server) -> float:
        server.complete(self.prompt, 1)  # Puts it in the cache.
        first = seconds_for(1, lambda: server.complete(self.prompt, 1))
        whole = seconds_for(1, lambda: server.complete(self.prompt, 1 + self.output_tokens))
        return self.output_tokens / (whole - first)


@dataclass(frozen=True)
class Agents:
    """Conversations that share a system prompt, new in each round. It counts output tokens."""

    conversations: int
    system_tokens: int
    turns: int
    input_tokens: int
    output_tokens: int

    def tokens_per_second(self, server: Server) -> float:
        system_prompt = fresh_tokens(self.system_tokens)

        def converse() -> None:
            history = list(system_prompt)
            for _ in range(self.turns):
                history += fresh_tokens(self.input_tokens)
                server.complete(history, self.output_tokens)
                # Not every server gives its tokens' ids, so all read the reply as new text.
                history += fresh_tokens(self.output_tokens)

        counted = self.conversations * self.turns * self.output_tokens
        return counted / seconds_for(self.conversations, converse)


WORKLOADS: dict[str, Workload] = {
    "prefill": FreshPrompts(streams=1, prompt_tokens=512, output_tokens=1),
    "decode": FreshPrompts(streams=1, prompt_tokens=8, output_tokens=128),
    "batch": FreshPrompts(streams=16, prompt_tokens=128, output_tokens=64),
    "long": FreshPrompts(streams=1, prompt_tokens=4096, output_tokens=1),
    "long-decode": DecodeAfter(prompt_tokens=8000, output_tokens=64),
    "agents": Agents(
        conversations=8, system_tokens=4000, turns=5, input_tokens=64, output_tokens=32
    ),
}


def judge(match: list[str], rounds: list[dict[str, float]]) -> dict[str, object]:
    judged, *rivals = match
    ratios = [speeds[judged] / max(speeds[rival] for rival in rivals) for speeds in rounds]
    medians = {name: statistics.median(speeds[name] for speeds in rounds) for name in match}
    return {
        "ratio": round(medians[judged] / max(medians[rival] for rival in rivals), 3),
        "range": [round(min(ratios), 2), round(max(ratios), 2)],
        "tokens_per_second": {name: round(median, 1) for name, median in medians.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("matches", nargs="+", metavar="NAME=PORT,NAME=PORT...")
    parser.add_argument(
        "--workload", choices=WORKLOADS, action="append", help="by default, the first three"
    )
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    matches = [dict(entry.split("=") for entry in match.split(",")) for match in arguments.matches]
    servers = {name: Server(int(port)) for match in matches for name, port in match.items()}
    for server in servers.values():
        server.complete(fresh_tokens(512), 8)

    for workload in arguments.workload or ["prefill", "decode", "batch"]:
        rounds = [
            {
                name: WORKLOADS[workload].tokens_per_second(server)
                for name, server in servers.items()
            }
            for _ in range(arguments.rounds)
        ]
        for match in map(list, matches):
            line = {"model": servers[match[0]].model, "workload": workload} | judge(match, rounds)
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
