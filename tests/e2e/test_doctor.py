import shutil
import subprocess
from pathlib import Path

import pytest
from harness import RELIGHT, environment, relight

CUDA_WORKER = RELIGHT.with_name("relight-worker-cuda")
HAS_DRIVER = Path("/proc/driver/nvidia").exists()


def verdicts(output):
    return {line.split()[1]: line.split()[0] for line in output.splitlines()}


@pytest.mark.skipif(HAS_DRIVER, reason="The verdict would depend on the card.")
def test_a_machine_without_a_card_is_well():
    result = relight("doctor")
    assert result.returncode == 0, result.stdout
    assert verdicts(result.stdout).keys() >= {"CPU", "Memory", "GPU"}
    assert verdicts(result.stdout)["GPU"] == "note"


def test_a_cpu_path_that_cannot_run_is_a_problem_with_a_cure():
    result = relight("doctor", env={"RELIGHT_CPU_ISA": "mmx"})
    assert result.returncode == 1
    assert verdicts(result.stdout)["CPU"] == "PROBLEM"
    assert "Unset it" in result.stdout


def test_missing_programs_are_named(tmp_path):
    result = subprocess.run(
        [shutil.copy(RELIGHT, tmp_path), "doctor"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "relight-keeper is missing" in result.stdout


@pytest.mark.skipif(HAS_DRIVER or not CUDA_WORKER.exists(), reason="Needs CUDA and no driver.")
def test_without_a_driver_the_cuda_worker_says_so_and_finds_all_it_calls_in_its_libraries():
    result = subprocess.run(
        [CUDA_WORKER], env=environment(), capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "There is no NVIDIA driver" in line
    assert verdicts(relight("doctor").stdout).items() >= {"cuBLASLt": "ok", "NCCL": "ok"}.items()
