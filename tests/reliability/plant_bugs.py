"""Plants one bug at a time in a copy of src/front/core, and checks that the simulator catches it.

`make planted-bugs` runs it. Arguments choose the bugs whose names contain one of them.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COPY = ROOT / "build-planted"

# Each is a name, a file, the right code and what replaces it.
BUGS = [
    (
        "a fault does not set back what was planned",
        "scheduler.cpp",
        "sequence->planned = sequence->computed;",
        "",
    ),
    (
        "a fatal step counts as computed",
        "scheduler.cpp",
        "sequence->planned = sequence->computed;",
        "sequence->computed = sequence->planned ="
        " std::min(sequence->planned, sequence->length() - 1);",
    ),
    ("new workers get no record", "scheduler.cpp", "sequence->told.reset();", ""),
    ("KV is trusted after a crash", "scheduler.cpp", "kv_.distrust_all();", ""),
    (
        "a damaged block stays cached",
        "cache/sharing.cpp",
        "pool_.uncache(pool_.entry_of(block));",
        "(void)block;",
    ),
    ("lost KV is thought to survive", "scheduler.cpp", "!workers.kv_survived", "false"),
    (
        "a row that read damaged KV commits",
        "roster.cpp",
        "sequence.stale = sequence.rows_in_flight > 0;",
        "",
    ),
    (
        "blocks are reused while a step names them",
        "roster.cpp",
        "surrender.last_step > last_step_over_",
        "false",
    ),
    (
        "blocks given up in a fatal step leak",
        "scheduler.cpp",
        "roster_.on_step_over(next_step_ - 1);",
        "",
    ),
    (
        "blocks are published before they are computed",
        "cache/sharing.cpp",
        "std::min(sequence.computed / config_.block_size, index_",
        "std::min(sequence.planned / config_.block_size, index_",
    ),
    (
        "a step is applied twice",
        "cache/kv_cache.cpp",
        "std::exchange(holdings.saves, {}))\n    release(holdings, save.entry);",
        "std::exchange(holdings.saves, {})) release(holdings, holdings.state == kNoEntry"
        " ? save.entry : std::exchange(holdings.state, save.entry));",
    ),
    (
        "a state is written in place, and torn",
        "cache/kv_cache.cpp",
        "  holdings.saves.push_back({.position = position, .entry = holdings.spares.back()});",
        "if (holdings.saves.empty() && holdings.state != kNoEntry && position % 7 == 0"
        " && pool_.holders(holdings.state) == 1 && !caches()) {"
        " release(holdings, std::exchange(holdings.spares.back(), holdings.state));"
        " pool_.share(holdings.state); }"
        " holdings.saves.push_back({position, holdings.spares.back()});",
    ),
    (
        "a window is freed by what is only planned",
        "cache/kv_cache.cpp",
        "first_line(sequence.computed, config_.block_size);\n    for (; lines.passed",
        "first_line(std::min(sequence.planned, sequence.length() - 1), config_.block_size);"
        " for (; lines.passed",
    ),
    (
        "a window is freed a position early",
        "cache/kv_cache.cpp",
        "first_line(sequence.computed, config_.block_size);\n    for (; lines.passed",
        "first_line(sequence.computed + (shape_.groups[i].window > 1), config_.block_size);"
        " for (; lines.passed",
    ),
    (
        "a snapshot is of uncommitted tokens",
        "cache/kv_cache.cpp",
        "add_save(holdings, lines * config_.block_size);",
        "add_save(holdings, lines * config_.block_size);"
        " publish_snapshot(sequence, holdings.saves.back());",
    ),
    (
        "the state after a rejected draft is kept",
        "cache/kv_cache.cpp",
        "if (save.position == sequence.computed) std::swap",
        "if (save.position == row_end) std::swap",
    ),
    (
        "a state is trusted after a crash",
        "cache/sharing.cpp",
        "check(holdings.state, 1, column);",
        "",
    ),
    (
        "the states of a fatal step leak into the next",
        "scheduler.cpp",
        "kv_.on_abandon(*sequence);",
        "",
    ),
    ("adapters share prefixes", "cache/block_hash.cpp", ".high = adapter", ".high = 0"),
    (
        "the KV of a rejected draft is kept",
        "commit.cpp",
        "sequence.planned = sequence.computed = sequence.length() - 1;",
        "sequence.planned = sequence.length() - 1;",
    ),
    (
        "a draft head's key leaves out the next token",
        "cache/prefix_index.h",
        "needs_draft_ ? 1 : 0",
        "0",
    ),
    (
        "a draft model is thought to have read its wrong guesses",
        "drafts/speculator.cpp",
        "std::min(std::min(order.first, sequence.computed) + order.count, sequence.length())",
        "order.first + order.count + std::ssize(guesses.tokens)",
    ),
    (
        "recomputed prompt scores are sent again",
        "commit.cpp",
        "scores.erase(scores.begin(), scores.begin() + repeated);",
        "",
    ),
    ("a grammar's mask is used twice", "commit.cpp", "sequence.mask.reset();", ""),
    (
        "a token outside the vocabulary commits",
        "commit.cpp",
        "entry.token >= 0 && entry.token < vocabulary",
        "true",
    ),
    (
        "a result from an old epoch is heard",
        "replica.cpp",
        " || result.epoch != supervisor_.epoch()",
        "",
    ),
    ("a frozen worker is evidence", "replica.cpp", "from_outside ? FaultCause::kKilled : ", ""),
    (
        "a kill from outside is evidence",
        "recovery/triage.cpp",
        "cause != FaultCause::kKilled && ",
        "",
    ),
    (
        "the probe is smaller than the fatal step",
        "recovery/triage.cpp",
        "if (accusation_) return accusation_->tokens;",
        "if (accusation_) return 1;",
    ),
    (
        "workers start before the old ones are reaped",
        "recovery/supervisor.cpp",
        "workers_ = Workers::kStopping;\n  events_",
        "workers_ = Workers::kNone;\n  events_",
    ),
    (
        "weights survive an ECC fault",
        "recovery/supervisor.cpp",
        "discard_memory = cause == FaultCause::kDeviceMemory;",
        "discard_memory = false;",
    ),
    ("a dead device is retried for ever", "replica.cpp", ")) give_up(now);", ")) {}"),
    (
        "a heavy tenant keeps every slot",
        "fairness/victims.cpp",
        "if (&tenant != &own) {",
        "if (&tenant != &own) {\n    return false;",
    ),
    (
        "a wide request keeps every slot",
        "fairness/victims.cpp",
        "request.priority >= claimant_.priority",
        "false",
    ),
    (
        "prompt tokens are not counted against a tenant",
        "fairness/token_shares.cpp",
        "granted / step.tenant->weight",
        "0",
    ),
    ("a sequence's growth is not charged", "footprint.cpp", "(2 * growing)", "growing"),
    (
        "a step overwrites what is being copied",
        "tiers/tiers.cpp",
        ".fence = fence_",
        ".fence = 0",
    ),
    (
        "a sequence runs before its prefix has come",
        "planner.cpp",
        "if (sequence.is_restoring()) return 0;",
        "",
    ),
    ("a torn copy counts", "tiers/copy_queue.cpp", "transfer.failed = true;", "(void)transfer;"),
    ("what comes back is not checked", "tiers/tiers.cpp", "device_.distrust(arrival.entry);", ""),
    (
        "an evicted block keeps its label",
        "cache/block_pool.cpp",
        "if (record.is_filled) relabel_entry(entry);",
        "",
    ),
    (
        "labels that a dead worker missed are not sent again",
        "tiers/tiers.cpp",
        "pool_of(label.tier).relabel(label.block);",
        "(void)label;",
    ),
    (
        "a swapped sequence comes back a position late",
        "cache/swapping.cpp",
        "sequence.computed = sequence.swapped->computed;",
        "sequence.computed = std::min(sequence.swapped->computed + 1, sequence.length() - 1);",
    ),
    ("a new front does not check what it finds", "cache/block_labels.cpp", "distrust_all();", ""),
]


def build():
    command = ["cmake", "--build", COPY / "build", "--target", "core_test"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stdout)


def first_failure():
    """How the schedules failed, or None."""
    command = [COPY / "build/tests/core_test", "--gtest_filter=Schedules.*", "--gtest_fail_fast"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return None
    broken = re.search(r"^seed \d+: .*", result.stdout, re.MULTILINE)
    return broken[0] if broken else f"exit status {result.returncode}"


def main():
    for folder in ("cmake", "python", "src", "tests"):
        shutil.rmtree(COPY / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, COPY / folder, copy_function=shutil.copy)
    shutil.copy(ROOT / "CMakeLists.txt", COPY)
    configure = ["cmake", "-S", COPY, "-B", COPY / "build", "-GNinja", "-DRELIGHT_FRONT=OFF"]
    subprocess.run(configure, stdout=subprocess.DEVNULL, check=True)
    build()
    if failure := first_failure():
        sys.exit(f"The schedules fail with no bug planted: {failure}")

    chosen = [bug for bug in BUGS if any(word in bug[0] for word in sys.argv[1:] or [""])]
    caught = 0
    for name, file, right, wrong in chosen:
        path = COPY / "src/front/core" / file
        source = path.read_text()
        if source.count(right) != 1:
            sys.exit(f"{file} no longer has one place for this bug: {name}")
        path.write_text(source.replace(right, wrong))
        build()
        failure = first_failure()
        path.write_text(source)
        caught += failure is not None
        print(f"{name:<48}{failure or 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(chosen)} planted bugs were caught.")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main()
