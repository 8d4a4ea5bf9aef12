"""Measures n-gram speculation against a plain server, in interleaved rounds of one stream.

`make bench-speculation` runs it. Flags that it does not know go to both servers.
"""

import argparse
import statistics

from harness import SMOL, Server

PASSAGE = (
    "The ferry left the north pier at six, an hour before the fog lifted. Its cargo was listed as "
    "forty crates of pears, a piano, two goats and the winter mail. Halfway across the sound the "
    "engine began to knock, so the captain cut the speed and sent her nephew below with a lamp. He "
    "found a loose bolt, tightened it with a borrowed spanner, and came up covered in oil. They "
    "reached the island twenty minutes late, and nobody on the quay had noticed."
)
TASKS = {
    "copy a passage": {"prompt": f"Draft:\n{PASSAGE}\n\nFinal copy:\nThe ferry left the"},
    "explain, greedy": {"prompt": "The causes of the French Revolution are usually"},
    "story, sampled": {"prompt": "Once upon a time", "temperature": 1},
}
TOKENS = 90


def run(server, task, seed):
    """The tokens, and the time from the first to the last."""
    body = {"temperature": 0, "seed": seed, "max_tokens": TOKENS, "ignore_eos": True} | task
    stream = server.stream(**body, logprobs=0, return_token_ids=True).finished()
    return (stream.token_ids(), stream.logprobs()), stream.arrivals[-1] - stream.arrivals[0]


def draft_counts(server):
    kinds = ("accepted_tokens", "draft_tokens")
    return [server.metric(f"vllm:spec_decode_num_{kind}_total") for kind in kinds]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--speculative-config",
        default='{"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 2, '
        '"prompt_lookup_max": 4}',
    )
    arguments, flags = parser.parse_known_args()
    flags = ["--max-model-len", 1024, *flags]
    speculating = [*flags, "--speculative-config", arguments.speculative_config]

    lines = []
    with (
        Server(*flags, model=arguments.model) as plain,
        Server(*speculating, model=arguments.model) as fast,
    ):
        for name, task in TASKS.items():
            before, ratios = draft_counts(fast), []
            for seed in range(arguments.rounds):
                order = (plain, fast) if seed % 2 else (fast, plain)
                runs = {server: run(server, task, seed) for server in order}
                assert runs[plain][0] == runs[fast][0], "Speculation changed the output."
                ratios.append(runs[plain][1] / runs[fast][1])
            accepted, drafted = (b - a for a, b in zip(before, draft_counts(fast), strict=True))
            lines.append(
                f"{name:<18}{statistics.median(ratios):5.2f} times as fast "
                f"({min(ratios):.2f} to {max(ratios):.2f}); "
                f"{accepted:.0f} of {drafted:.0f} guesses accepted"
            )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
