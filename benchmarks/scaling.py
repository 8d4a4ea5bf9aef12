"""Measures the figures in docs/scaling.md. Run it on an otherwise idle machine."""

import argparse
import contextlib
import itertools
import json
import socket
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

ROOT = Path(__file__).parents[1]
# Requests at once, and each one's tokens in and out.
WORKLOADS = {"prefill": (1, 512, 1), "decode": (1, 16, 64), "batch of 16": (16, 16, 24)}
SEEDS = itertools.count()  # New prompts each time, so that the prefix cache never helps.


@dataclass
class Server:
    relight: Path
    port: int
    process: psutil.Process

    def load(self, requests: int, tokens_in: int, tokens_out: int) -> Any:
        flags = (
            f"--port {self.port} --ready-check-timeout-sec 600 --seed {next(SEEDS)} --disable-tqdm "
            f"--num-prompts {requests} --input-len {tokens_in} --output-len {tokens_out}"
        )
        command = [str(self.relight), "bench", "serve", *flags.split(), "--output-json", "-"]
        result = json.loads(subprocess.check_output(command))
        if result["failed"]:
            raise SystemExit("Some requests failed.")
        return result

    def workers_memory(self) -> int:
        """Pages that several processes share count once."""
        children = self.process.children(recursive=True)
        return sum(c.memory_full_info().pss for c in children if c.name() != "relight-front")


@contextlib.contextmanager
def serve(relight: Path, model: str, flags: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags += f" --host 127.0.0.1 --port {port} --max-model-len 1024 --uvicorn-log-level warning"
    with psutil.Popen([relight, "serve", model, *flags.split()]) as process:
        try:
            server = Server(relight, port, process)
            server.load(1, 64, 4)
            yield server
        finally:
            process.terminate()


def compare_layouts(relight: Path, model: str, layouts: list[str], rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        whole, *split = (
            stack.enter_context(serve(relight, model, f"{layout} --num-gpu-blocks-override 256"))
            for layout in ["", *layouts]
        )
        for name, workload in WORKLOADS.items():
            times = [
                [server.load(*workload)["duration"] for server in [whole, *split]]
                for _ in range(rounds)
            ]
            for i, layout in enumerate(layouts, 1):
                ratios = sorted(seconds[0] / seconds[i] for seconds in times)
                print(
                    f"{layout}, {name}: {statistics.median(ratios):.2f} of one worker's speed "
                    f"({ratios[0]:.2f} to {ratios[-1]:.2f})"
                )
        for layout, server in zip(layouts, split, strict=True):
            ratio = server.workers_memory() / whole.workers_memory()
            print(f"{layout}: {ratio:.2f} of one worker's memory")


def measure_front(relight: Path) -> None:
    """A tiny model makes tokens so fast that the front's share of the work can be timed."""
    with serve(relight, str(ROOT / "tests/fixtures/tiny-llama"), "--max-num-seqs 256") as server:

        def seconds_by_thread() -> dict[int, float]:
            fronts = [c for c in server.process.children() if c.name() == "relight-front"]
            threads = (t for process in (server.process, *fronts) for t in process.threads())
            return {t.id: t.user_time + t.system_time for t in threads}

        before = seconds_by_thread()
        tokens = server.load(256, 16, 400)["total_output_tokens"]
        used = [seconds - before.get(id, 0) for id, seconds in seconds_by_thread().items()]
    print(
        f"Edge and front take {sum(used) / tokens * 1e6:.1f} µs of CPU for each streamed token, "
        f"and {max(used) / tokens * 1e6:.1f} µs on their busiest thread."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--relight", type=Path, default=ROOT / "build/bin/relight")
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--layouts", nargs="+", default=["-tp 2"], help="such as '-pp 2'")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    compare_layouts(arguments.relight, arguments.model, arguments.layouts, arguments.rounds)
    measure_front(arguments.relight)


if __name__ == "__main__":
    main()
