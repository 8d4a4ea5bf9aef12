"""Measures how much faster a prefix comes back than it is computed, and what tiers cost that never
hit, in interleaved rounds.

`make bench-tiers` runs it. Flags that it does not know go to every server.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from harness import SMOL, Server, concurrently, wait_until

PREFIX = 4000
WIDTH, PROMPT, REPLY = 4, 256, 32


def tokens(seed, count):
    return random.Random(seed).choices(range(100, 380), k=count)


def first_token(server, prompt):
    """Its time, how many tokens were cached, and its logprob."""
    began = time.perf_counter()
    reply = server.complete(prompt, max_tokens=1, logprobs=0)
    seconds = time.perf_counter() - began
    cached = (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return seconds, cached, reply["choices"][0]["logprobs"]["token_logprobs"]


def leave_page_cache(folder):
    for path in Path(folder).rglob("*.kv"):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def summary(name, values, unit):
    middle = statistics.median(values)
    return f"{name:<44}{middle:8.3f} {unit} ({min(values):.3f} to {max(values):.3f})"


def measure_returns(start, rounds):
    """The device holds one prefix, so each prompt evicts the other."""
    flags = ["--max-model-len", PREFIX + 16, "--num-gpu-blocks-override", PREFIX // 16 + 1]
    times = {"computed": [], "from host memory": [], "from disk": [], "from the page cache": []}

    def come_back(server, source, prompt, computed):
        seconds, cached, logprobs = first_token(server, prompt)
        assert (cached, logprobs) == (PREFIX, computed)
        assert server.metric("relight:kv_restored_tokens_total") >= PREFIX
        times[source].append(seconds)

    for seed in range(rounds):
        prompts = [tokens(2 * seed + i, PREFIX + 1) for i in range(2)]
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
            tiers = [*flags, "--kv-offloading-size", 4, "--kv-cache-dir", folder]
            with start(*tiers) as server:
                seconds, _, logprobs = zip(*(first_token(server, p) for p in prompts), strict=True)
                times["computed"].append(min(seconds))
                come_back(server, "from host memory", prompts[0], logprobs[0])
            for source in ("from the page cache", "from disk"):
                with start(*tiers) as server:
                    first_token(server, [5])
                    if source == "from disk":
                        leave_page_cache(folder)
                    come_back(server, source, prompts[1], logprobs[1])
    lines = [summary(f"{PREFIX} tokens {source}", it, "s") for source, it in times.items()]
    for source, seconds in list(times.items())[1:]:
        ratios = [a / b for a, b in zip(times["computed"], seconds, strict=True)]
        lines.append(summary(source, ratios, "times as fast"))
    return lines


def run_misses(server, seed):
    prompts = [tokens(1000 + WIDTH * seed + i, PROMPT) for i in range(WIDTH)]
    began = time.perf_counter()
    concurrently(lambda p: server.complete(p, max_tokens=REPLY, ignore_eos=True), prompts)
    seconds = time.perf_counter() - began
    # Or they would slow the next server.
    wait_until(lambda: not server.metric("vllm:kv_offload_cpu_cache_usage_perc"), "copies end")
    return seconds


def measure_cost(start, rounds):
    """Every token that is computed is evicted, and copied."""
    flags = ["--max-model-len", 512, "--num-gpu-blocks-override", 256]
    host = [*flags, "--kv-offloading-size", 0.125]
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd()) as folder,
        start(*flags) as plain,
        start(*host) as with_host,
        start(*host, "--kv-cache-dir", folder) as with_disk,
    ):
        times = {plain: [], with_host: [], with_disk: []}
        warm_up = 8  # Until the device and host memory are full.
        for seed in range(warm_up + rounds):
            for server in random.Random(seed).sample(list(times), len(times)):
                times[server].append(run_misses(server, seed))
        assert with_disk.metric("vllm:kv_offload_tiering_write_bytes_total") > 0
    lines = []
    for name, server in [("host memory", with_host), ("host memory and disk", with_disk)]:
        ratios = [a / b for a, b in zip(times[server], times[plain], strict=True)][warm_up:]
        low, _, high = statistics.quantiles(ratios)
        lines.append(summary(f"never hitting, {name}", ratios, "times as long"))
        lines[-1] += f", quartiles {low:.3f} and {high:.3f}"
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--return-rounds", type=int, default=5)
    parser.add_argument("--cost-rounds", type=int, default=40)
    arguments, flags = parser.parse_known_args()

    def start(*more):
        return Server(*more, "--enable-prompt-tokens-details", *flags, model=arguments.model)

    lines = measure_returns(start, arguments.return_rounds) if arguments.return_rounds else []
    lines += measure_cost(start, arguments.cost_rounds) if arguments.cost_rounds else []
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
