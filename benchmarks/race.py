"""Races running servers against each other, in interleaved rounds.

    race.py relight=8000 llama.cpp=8001 vllm=8002 > results.jsonl

The first server is the one being judged. Each workload prints one JSON line: every server's median
tokens a second, and the median over the rounds of the first server's ratio to the fastest other.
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


class Server:
    def __init__(self, name_and_port: str) -> None:
        self.name, _, port = name_and_port.rpartition("=")
        self.url = f"http://127.0.0.1:{int(port)}/v1"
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
            raise SystemExit(f"{self.name} did other work than it was asked to: {usage}")

    def tokens_per_second(self, workload: Workload) -> float:
        time.sleep(SETTLE_SECONDS)
        with ThreadPoolExecutor(workload.streams) as pool:
            began = time.perf_counter()
            list(pool.map(self.complete, [workload] * workload.streams))
            return workload.counted_tokens / (time.perf_counter() - began)


def race(servers: list[Server], workload: Workload, rounds: int) -> dict[str, object]:
    for server in servers:
        server.complete(Workload(streams=1, prompt_tokens=64, output_tokens=4))  # Warms it up.
    speeds = [[server.tokens_per_second(workload) for server in servers] for _ in range(rounds)]
    return {
        "tokens_per_second": {
            server.name: round(statistics.median(row[column] for row in speeds), 1)
            for column, server in enumerate(servers)
        },
        "ratio": round(statistics.median(first / max(rest) for first, *rest in speeds), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("judged", type=Server, metavar="NAME=PORT")
    parser.add_argument("rivals", type=Server, nargs="+", metavar="NAME=PORT")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="all but long")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--label", default="", help="copied into each line")
    arguments = parser.parse_args()
    for name in arguments.workload or ["prefill", "decode", "batch"]:
        result = race([arguments.judged, *arguments.rivals], WORKLOADS[name], arguments.rounds)
        print(json.dumps({"label": arguments.label, "workload": name} | result), flush=True)


if __name__ == "__main__":
    main()
