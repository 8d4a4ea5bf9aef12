import json
import subprocess
import sys
import tempfile

from harness import ROOT, environment
from private_ray import ray_environment
from python_support import PACKAGE_PATH, SMALL, TINY

from relight import LLM, SamplingParams

# A cluster with room for both replicas and for Ray's own tasks, whatever this machine has.
LAUNCHER = """
import ray, runpy, sys
ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=200_000_000)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_the_example_answers_as_one_engine_does(tmp_path):
    prompts = [f"Question {i}: où?" for i in range(40)]
    (tmp_path / "prompts.txt").write_text("\r\n".join(prompts) + "\r\n\r\n", encoding="utf-8-sig")
    command = [sys.executable, "-c", LAUNCHER, ROOT / "examples/ray_data.py"]
    command += [tmp_path / "prompts.txt", tmp_path / "answers", "--model", TINY]
    command += ["--replicas", "2", "--max-tokens", "8"]
    # Ray's sockets need a shorter path than pytest's.
    with tempfile.TemporaryDirectory() as short:
        variables = PACKAGE_PATH | ray_environment(tmp_path) | {"RAY_TMPDIR": short}
        subprocess.run(command, env=environment(variables), check=True, timeout=180)

    files = (tmp_path / "answers").iterdir()
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    with LLM(TINY, **SMALL) as llm:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        outputs = llm.chat(chats, SamplingParams(temperature=0, max_tokens=8))
    expected = zip(prompts, (output.outputs[0].text for output in outputs), strict=True)
    assert sorted((row["prompt"], row["answer"]) for row in rows) == sorted(expected)
