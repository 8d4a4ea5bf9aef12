import re
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
from harness import ROOT, environment, is_alive

import relight
from relight import SamplingParams

FIXTURES = ROOT / "tests/fixtures"
TINY = FIXTURES / "tiny-llama"
SMALL = {"max_model_len": 4096, "num_gpu_blocks_override": 512}
PROMPTS = ["Once upon a time", "The capital of France is", "1, 2, 3,"]
# So that another interpreter imports the package under test.
PACKAGE_PATH = {"PYTHONPATH": Path(relight.__file__).parents[1]}


def greedy(max_tokens=8, **fields):
    return SamplingParams(temperature=0, ignore_eos=True, max_tokens=max_tokens, **fields)


def tokens(outputs):
    return [choice.token_ids for output in outputs for choice in output.outputs]


def metric(engine, name):
    lines = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", engine.prometheus_metrics(), re.MULTILINE)
    assert lines, name
    return sum(map(float, lines))


def is_idle(engine):
    return not any(metric(engine, f"vllm:num_requests_{state}") for state in ("running", "waiting"))


def programs(parent=None):
    """The keepers and workers under this process, or under `parent`."""
    children = psutil.Process(parent).children(recursive=True)
    return {child for child in children if is_alive(child) and child.name().startswith("relight-")}


def start_script(body):
    """Runs `body` in a new interpreter, where `llm` is an LLM."""
    head = f"from relight import *\nllm = LLM({str(TINY)!r}, **{SMALL})\n"
    return subprocess.Popen(
        [sys.executable, "-u", "-c", head + textwrap.dedent(body)],
        env=environment(PACKAGE_PATH),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
