"""Runs the stages of scripts/gpu-check, which has found the programs, and says what to fix."""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

# The seconds that each may take. What one leaves goes to the next, and the order is the one in
# which faults are best mended: each stage relies on those before it.
STAGES = {
    "doctor": 15,
    "ops": 70,
    "models": 70,
    "recovery": 55,
    "features": 50,
    "nccl": 30,
    "speed": 240,
    "sanitizer": 30,
}
# A test that is silent for so long has hung. The stand-in is that slow by itself.
SILENCE = 150 if "RELIGHT_STAND_IN" in os.environ else 25
GRACE = 3

# The first that a failure's text matches is its advice.
ADVICE = {
    "failed trials|failed its trial|trial of the fast": (
        "A fast kernel disagrees with the plain one. RELIGHT_CUDA_PLAIN does without it meanwhile."
    ),
    "illegal|misaligned|launch failure": (
        "Run that test under `compute-sanitizer --tool memcheck`, which names the kernel and line."
    ),
    "out of memory|--gpu-memory-utilization": (
        "Look for other programs on the card, and then at the allowances in runtime/card.h."
    ),
    "NCCL": "Run the stage again with NCCL_DEBUG=WARN.",
    "cuBLASLt": "Run the stage again with CUBLASLT_LOG_LEVEL=1, which says what it refused.",
    "hung": "Run that test alone with CUDA_LAUNCH_BLOCKING=1, and attach cuda-gdb.",
    "out of time": "Run that stage alone, which gives it all of the time.",
}
VULKAN_ADVICE = {
    "matrices_f16": "RELIGHT_VULKAN_WITHOUT=matrices does without cooperative matrices meanwhile.",
    "DEVICE_LOST|hung": "Read the kernel's log, which names a fault or a timeout.",
    "out of time": ADVICE["out of time"],
}


@dataclass
class Failure:
    name: str
    text: str


@dataclass
class Stage:
    name: str
    log: Path
    deadline: float
    failures: list[Failure] = field(default_factory=list)
    skipped: str = ""

    def run(self, *command: str | Path, silence: float | None = None) -> tuple[str, str]:
        """Returns what it printed, and what went wrong if anything did."""
        with self.log.open("ab") as log:
            start = log.tell()
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        try:
            problem = self._await(process, silence)
        finally:
            stop(process)
        return self.log.read_bytes()[start:].decode(errors="replace"), problem

    def _await(self, process: "subprocess.Popen[bytes]", silence: float | None) -> str:
        while time.monotonic() < self.deadline - GRACE:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return f"exit status {status}" if (status := process.wait(0.2)) else ""
            if silence and time.time() - self.log.stat().st_mtime > silence:
                return f"hung for {silence} s"
        return "out of time"

    def program(self, *command: str | Path) -> None:
        output, problem = self.run(*command)
        if problem:
            self.failures.append(Failure(Path(command[0]).name, f"{problem}\n{tail(output)}"))

    def unit_tests(self, pattern: str) -> None:
        """An error that sticks to a context would fail every later test of its process, and bury
        its cause. So the first failure ends the process, and a new one goes on from there."""
        program = os.environ["RELIGHT_UNIT_TESTS"]
        left = list_tests(program, pattern)
        while left:
            wanted = f"--gtest_filter={':'.join(left)}"
            output, problem = self.run(program, "--gtest_fail_fast", wanted, silence=SILENCE)
            if not problem:
                return
            begun = re.split(r"^\[ RUN      \] (\S+)$", output, flags=re.MULTILINE)
            ran = list(zip(begun[1::2], begun[2::2], strict=True)) or [(left[0], output)]
            name, text = next((test for test in ran if "[  FAILED  ]" in test[1]), ran[-1])
            self.failures.append(Failure(name, f"{problem}\n{text.strip()}"))
            left = [] if problem == "out of time" else left[left.index(name) + 1 :]

    def served(self, name: str) -> None:
        """With -s the servers' logs reach ours, also those of a test that is interrupted."""
        scratch = Path(os.environ["TMPDIR"]) / "pytest"
        pytest = [sys.executable, "-m", "pytest", "-sv", "--no-header", "-p", "no:cacheprovider"]
        output, problem = self.run(*pytest, "--basetemp", scratch, f"tests/gpu/check_{name}.py")
        reports = re.split(r"^_+ (\S.*?) _+$", output, flags=re.MULTILINE)
        for test, text in zip(reports[1::2], reports[2::2], strict=True):
            errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
            self.failures.append(Failure(test, "\n".join(errors)))
        if problem and (len(reports) == 1 or problem == "out of time"):
            tests = re.findall(r"^tests/\S+::(\S+)", output, flags=re.MULTILINE)
            self.failures.append(
                Failure(tests[-1] if tests else name, f"{problem}\n{tail(output)}")
            )


def stop(process: "subprocess.Popen[bytes]") -> None:
    """An interrupt lets pytest stop its servers and print their logs."""
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def tail(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-10:])


def list_tests(program: str, pattern: str) -> list[str]:
    command = [program, "--gtest_list_tests", f"--gtest_filter={pattern}"]
    tests, suite = [], ""
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        if line.startswith(" "):
            tests.append(suite + line.split()[0])
        elif line:
            suite = line.split()[0]
    if not tests:
        sys.exit(f"scripts/gpu-check: {program} does not start, or has no test like {pattern}.")
    return tests


def on_cuda() -> bool:
    return os.environ["RELIGHT_CHECK_DEVICE"] == "cuda"


def doctor(stage: Stage) -> None:
    programs = Path(os.environ["RELIGHT_BIN"])
    stage.program(programs / "relight", "doctor")
    if on_cuda() or "RELIGHT_STAND_IN" not in os.environ:  # It refuses a software driver.
        stage.program(programs / f"relight-worker-{os.environ['RELIGHT_CHECK_DEVICE']}", "--probe")


def models(stage: Stage) -> None:
    stage.unit_tests("*Model.*")
    stage.served("models")


def nccl(stage: Stage) -> None:
    stage.unit_tests("Nccl.*:Ranks.*")
    stage.served("ranks")


def sanitizer(stage: Stage) -> None:
    """The tests with small pools and no faults of their own making."""
    if "RELIGHT_STAND_IN" in os.environ or not on_cuda() or not shutil.which("compute-sanitizer"):
        stage.skipped = "it needs compute-sanitizer and a card"
        return
    tool = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    tests = "*Hoppers*bf16:*EveryBuild*bf16:*ShortTurn*bf16:*Ragged*bf16:*Edges*bf16:*Overlapped*"
    stage.program(*tool, os.environ["RELIGHT_UNIT_TESTS"], f"--gtest_filter={tests}")


BODIES: dict[str, Callable[[Stage], None]] = {
    "doctor": doctor,
    "ops": lambda stage: stage.unit_tests("-*Model.*:Nccl.*:Ranks.*"),
    "models": models,
    "nccl": nccl,
    "sanitizer": sanitizer,
}


def run_stages(names: list[str], logs: Path) -> tuple[list[Stage], list[str]]:
    """The stages that are asked for share all of the time."""
    stretch = sum(STAGES.values()) / sum(STAGES[name] for name in names)
    deadline = time.monotonic()
    stages, lines = [], []
    for name in names:
        began = time.monotonic()
        deadline += STAGES[name] * stretch
        stage = Stage(name, logs / f"{name}.log", deadline)
        stage.log.write_text("")
        BODIES.get(name, lambda stage: stage.served(stage.name))(stage)
        verdict = f"{len(stage.failures)} FAILED" if stage.failures else "passed"
        verdict = f"not run: {stage.skipped}" if stage.skipped else verdict
        lines.append(f"{name:<10} {time.monotonic() - began:4.0f} s  {verdict}")
        print(lines[-1])
        stages.append(stage)
        if name == "doctor" and stage.failures:
            break  # The others would all fail for the same reason.
    return stages, lines


def what_to_fix(stages: list[Stage], figures: list[str]) -> list[str]:
    failures = [(stage, failure) for stage in stages for failure in stage.failures]
    missed = [figure for figure in figures if figure.endswith("MISSED")]
    if not failures and not missed:
        return ["Nothing."]
    if not failures:
        return [missed[0], "speed.log has each operation's share of a step, and of its limit."]
    stage, first = failures[0]
    lines = [f"{first.name}, in {stage.log}:"]
    lines += [f"    {line[:200]}" for line in first.text.splitlines()[:12]]
    known = ADVICE if on_cuda() else VULKAN_ADVICE
    lines += [advice for signs, advice in known.items() if re.search(signs, first.text)][:1]
    if others := [failure.name for _, failure in failures[1:]]:
        more = f", and {len(others) - 8} more" if len(others) > 8 else ""
        lines.append(f"Then: {', '.join(others[:8])}{more}.")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check")
    parser.add_argument("--logs", type=Path, default=Path("build-gpu/logs"))
    parser.add_argument("stages", nargs="*", metavar="STAGE")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.stages if name not in STAGES]:
        parser.error(f"There is no stage '{unknown[0]}'. Choose from: {', '.join(STAGES)}.")
    logs: Path = arguments.logs
    logs.mkdir(parents=True, exist_ok=True)
    figures_file = logs / "figures.txt"
    figures_file.write_text("")
    os.environ["RELIGHT_FIGURES"] = str(figures_file.resolve())

    names = [name for name in STAGES if name in (arguments.stages or STAGES)]
    stages, verdicts = run_stages(names, logs)
    figures = figures_file.read_text().splitlines()
    heading = "=== Summary"
    if "RELIGHT_STAND_IN" in os.environ:
        heading += " of a rehearsal on the CPU, whose figures say nothing of a card"
    summary = [heading, *figures, *verdicts, "=== Fix first", *what_to_fix(stages, figures)]
    (logs / "summary.txt").write_text("\n".join(summary) + "\n")
    print(*summary, sep="\n")
    return int(any(stage.failures for stage in stages))


if __name__ == "__main__":
    sys.exit(main())
