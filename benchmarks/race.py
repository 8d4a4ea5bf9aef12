"""Races running servers against each other, in interleaved rounds.

    race.py relight=8000,llama.cpp=8001,vllm=8002 > results.jsonl

Each argument is a match: the server being judged, then its rivals. A server that is in several
matches runs once a round. Each match and workload prints one JSON line, with each server's median
tokens a second and the median over the rounds of the first one's ratio to the fastest other.
"""

import argparse
import json
import random
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

# Some servers' threads spin for a while after a request, on the cores that the next one needs.
SETTLE_SECONDS = 1.0


@dataclass(frozen=True)
class Workload:
    streams: int
    prompt_tokens: int
    output_tokens: int

    @property
    def counted_tokens(self) -> int:
        return self.streams * (
            self.prompt_tokens if self.output_tokens == 1 else self.output_tokens
        )


WORKLOADS = {
    "prefill": Workload(streams=1, prompt_tokens=512, output_tokens=1),
    "decode": Workload(streams=1, prompt_tokens=8, output_tokens=128),
    "batch": Workload(streams=16, prompt_tokens=128, output_tokens=64),
    "long": Workload(streams=1, prompt_tokens=4096, output_tokens=1),
}
WARM_UP = Workload(streams=1, prompt_tokens=512, output_tokens=8)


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

    def complete(self, workload: Workload) -> None:
        # Fresh tokens each time, so that no prefix cache helps.
        prompt = random.choices(range(1000, 30000), k=workload.prompt_tokens)
        body = {"model": self.model, "prompt": prompt, "temperature": 0, "ignore_eos": True}
        usage = self.call("completions", body | {"max_tokens": workload.output_tokens})["usage"]
        if usage["total_tokens"] != workload.prompt_tokens + workload.output_tokens:
            raise SystemExit(f"{self.url} did other work than it was asked to: {usage}")

    def tokens_per_second(self, workload: Workload) -> float:
        time.sleep(SETTLE_SECONDS)
        with ThreadPoolExecutor(workload.streams) as pool:
            began = time.perf_counter()
            list(pool.map(self.complete, [workload] * workload.streams))
            return workload.counted_tokens / (time.perf_counter() - began)


def judge(match: list[str], rounds: list[dict[str, float]]) -> dict[str, object]:
    judged, *rivals = match
    ratios = [speeds[judged] / max(speeds[rival] for rival in rivals) for speeds in rounds]
    medians = {name: statistics.median(speeds[name] for speeds in rounds) for name in match}
    return {
        "ratio": round(statistics.median(ratios), 2),
        "tokens_per_second": {name: round(median, 1) for name, median in medians.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("matches", nargs="+", metavar="NAME=PORT,NAME=PORT...")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="all but long")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    matches = [dict(entry.split("=") for entry in match.split(",")) for match in arguments.matches]
    servers = {name: Server(int(port)) for match in matches for name, port in match.items()}
    for server in servers.values():
        server.complete(WARM_UP)

    for workload in arguments.workload or ["prefill", "decode", "batch"]:
        rounds = [
            {
                name: server.tokens_per_second(WORKLOADS[workload])
                for name, server in servers.items()
            }
            for _ in range(arguments.rounds)
        ]
        for match in map(list, matches):
            line = {"model": servers[match[0]].model, "workload": workload} | judge(match, rounds)
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
