"""Bounds what recovery costs a calm server, from a profile. It needs `perf`.

`make bench-overhead` runs it. Each part is charged with all the time of the functions that hold it.
"""

import argparse
import random
import re
import signal
import subprocess
import tempfile
from collections import Counter

from harness import SMOL, Server, concurrently

PARTS = {
    "storing KV, with its checksums": r"store_slot|KvCache::store",
    "handing out work, with the progress counter": r"ThreadPool::work_on_job",
    "the scheduler, with its record of steps": r"relight::core::",
    "the keeper, which reads the counter": r"^relight-keeper",
}
# Streams, prompt tokens and generated tokens.
LOADS = [(1, 32, 192), (16, 256, 48)]


def profile(server, work):
    """Samples by program and function."""
    pids = [server.process.pid, *(process.pid for process in server.descendants())]
    with tempfile.NamedTemporaryFile() as data:
        record = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "5000", "-o", data.name]
        with subprocess.Popen([*record, "-p", ",".join(map(str, pids))]) as perf:
            work()
            perf.send_signal(signal.SIGINT)
        script = ["perf", "script", "-F", "comm,ip,sym", "-i", data.name]
        lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    return Counter(
        re.sub(r" +[0-9a-f]+ ", " ", line.strip(), count=1) for line in lines.splitlines()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=SMOL)
    arguments, flags = parser.parse_known_args()
    choose, lines = random.Random(0), []
    with Server("--max-model-len", 1024, *flags, model=arguments.model) as server:
        for streams, length, tokens in LOADS:
            prompts = [choose.choices(range(5, 300), k=length) for _ in range(streams)]

            def ask(prompt, tokens=tokens):
                server.complete(prompt, max_tokens=tokens, ignore_eos=True)

            samples = profile(server, lambda prompts=prompts: concurrently(ask, prompts))
            lines.append(f"{streams} x ({length} + {tokens}) tokens, {samples.total()} samples")
            for part, pattern in PARTS.items():
                charged = sum(n for place, n in samples.items() if re.search(pattern, place))
                lines.append(f"  {part:<46}{charged / samples.total():7.2%}")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
