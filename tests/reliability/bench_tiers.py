"""Measures how much faster a prefix comes back than it is computed, and what tiers cost that never
hit, in interleaved rounds.

`make bench-tiers` runs it. Flags that it does not know go to every server.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from harness import SMOL, Server, concurrently, wait_until

PREFIX = 4000
IDLE_SECONDS = 0.5  # In which a new server gets the memory that it will use next.
WIDTH, PROMPT, REPLY = 4, 128, 16
WARM_UP = 6  # Prompts that fill the device and host memory.


def tokens(seed, count):
    return random.Random(seed).choices(range(100, 380), k=count)


def first_token(server, prompt):
    """Its time, how many tokens were cached, and its logprob."""
    began = time.perf_counter()
    reply = server.complete(prompt, max_tokens=1, logprobs=0)
    seconds = time.perf_counter() - began
    cached = (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return seconds, cached, reply["choices"][0]["logprobs"]["token_logprobs"]


def summary(name, values, unit):
    middle = statistics.median(values)
    return f"{name:<44}{middle:8.3f} {unit} ({min(values):.3f} to {max(values):.3f})"


def measure_returns(start, rounds):
    """The device holds one prefix, so each prompt evicts the other."""
    flags = ["--max-model-len", PREFIX + 16, "--num-gpu-blocks-override", PREFIX // 16 + 1]
    times = {"computed": [], "from host memory": [], "from disk": []}

    def come_back(server, source, prompt, computed):
        time.sleep(IDLE_SECONDS)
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
            with start(*tiers) as server:
                come_back(server, "from disk", prompts[1], logprobs[1])
    lines = [summary(f"{PREFIX} tokens {source}", it, "s") for source, it in times.items()]
    for source, seconds in list(times.items())[1:]:
        ratios = [a / b for a, b in zip(times["computed"], seconds, strict=True)]
        lines.append(summary(source, ratios, "times as fast"))
    return lines


def copying_seconds(server):
    """The CPU time of the threads that copy, which varies far less than a request's time does."""
    tasks = (task for it in server.workers() for task in Path(f"/proc/{it.pid}/task").iterdir())
    copiers = [task for task in tasks if (task / "comm").read_text() == "kv-copies\n"]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in copiers) / 1e9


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
    flags = ["--max-model-len", 512, "--num-gpu-blocks-override", 64]
    host = [*flags, "--kv-offloading-size", 0.04]
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd()) as folder,
        start(*flags) as plain,
        start(*host) as with_host,
        start(*host, "--kv-cache-dir", folder) as with_disk,
    ):
        tiered = {"host memory": with_host, "host memory and disk": with_disk}
        for seed in range(WARM_UP):
            for server in (plain, *tiered.values()):
                server.complete(tokens(-1 - seed, 480), max_tokens=1)
        copied = {server: copying_seconds(server) for server in tiered.values()}
        times = {plain: [], with_host: [], with_disk: []}
        for seed in range(rounds):
            for server in random.Random(seed).sample(list(times), len(times)):
                times[server].append(run_misses(server, seed))
        assert with_disk.metric("vllm:kv_offload_tiering_write_bytes_total") > 0
        lines = []
        for name, server in tiered.items():
            ratios = [a / b for a, b in zip(times[server], times[plain], strict=True)]
            low, _, high = statistics.quantiles(ratios)
            share = (copying_seconds(server) - copied[server]) / sum(times[server])
            lines.append(summary(f"never hitting, {name}", ratios, "times as long"))
            lines[-1] += f", quartiles {low:.3f} and {high:.3f}; copying {share:.2%} of the time"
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
