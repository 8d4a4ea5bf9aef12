"""Faults, signals, threads and forks around an engine that lives in a Python process."""

import gc
import signal
import subprocess
import sys

import httpx
import pytest
from harness import concurrently, environment, free_port, is_alive, wait_until
from python_support import (
    PACKAGE_PATH,
    PROMPTS,
    SMALL,
    TINY,
    greedy,
    metric,
    programs,
    start_script,
    tokens,
)

from relight import LLM
from relight.exceptions import EngineDeadError

LONG_BATCH = "llm.generate(['a'] * 2000, SamplingParams(max_tokens=4000, ignore_eos=True))"


def test_a_prompt_that_crashes_workers_fails_alone():
    poison = 383
    params = greedy(logit_bias={poison: -100})
    with LLM(TINY, **SMALL) as calm:
        expected = tokens(calm.generate(PROMPTS, params))
    with LLM(TINY, inject_fault=f"crash-on-token={poison}", **SMALL) as llm:
        with pytest.warns(RuntimeWarning, match="Prompt 3 failed"):
            *healthy, failed = llm.generate([*PROMPTS, [5, poison, 6]], params)
        assert metric(llm, "relight:worker_restarts_total") > 0
    assert tokens(healthy) == expected
    assert failed.outputs[0].finish_reason == "error"


def test_a_recovery_that_passes_its_deadline_raises():
    flags = {"inject_fault": "crash-always-after-step=30", "recovery_timeout": 1}
    with LLM(TINY, **flags, **SMALL) as llm, pytest.raises(EngineDeadError):
        llm.generate(PROMPTS, greedy(100))


def test_outlives_the_thread_that_made_it_and_ends_when_collected():
    others = programs()
    (llm,) = concurrently(lambda _: LLM(TINY, **SMALL), [0])
    tokenizer = llm.get_tokenizer()
    assert len(tokens(llm.generate(PROMPTS, greedy(200)))) == 3
    assert metric(llm, "relight:worker_restarts_total") == 0
    assert programs() - others
    del llm
    gc.collect()
    assert not programs() - others
    assert tokenizer.decode(tokenizer.encode("still here", False)) == "still here"


def test_ctrl_c_cancels_the_batch_and_leaves_the_engine_usable():
    script = start_script(f"""
        import re, signal, threading, time

        def announce():
            while re.search("^vllm:generation_tokens_total.* 0$", llm.prometheus_metrics(), re.M):
                time.sleep(0.01)
            print("started")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Thread(target=announce).start()
            {LONG_BATCH}
        except KeyboardInterrupt:
            print(len(llm.generate("a", SamplingParams(ignore_eos=True))[0].outputs[0].token_ids))
    """)
    assert script.stdout.readline() == "started\n"
    script.send_signal(signal.SIGINT)
    assert script.communicate(timeout=60)[0] == "16\n"
    assert script.returncode == 0


@pytest.mark.parametrize("killed", [False, True])
def test_leaves_no_process_even_while_a_daemon_thread_generates(killed):
    script = start_script(f"""
        import threading
        llm.generate("a")
        threading.Thread(target=lambda: {LONG_BATCH}, daemon=True).start()
        print("started")
        input()
    """)
    assert script.stdout.readline() == "started\n"
    children = programs(script.pid)
    assert len(children) == 2
    if killed:
        script.kill()
    script.communicate(None if killed else "\n", timeout=60)
    assert script.returncode == (-signal.SIGKILL if killed else 0)
    wait_until(lambda: not any(map(is_alive, children)), "no process is left", 10)


def test_a_forked_child_cannot_use_or_harm_the_engine():
    script = start_script("""
        import os, sys
        if os.fork() == 0:
            try:
                llm.generate("a", use_tqdm=False)
            except RuntimeError as error:
                print(error)
            sys.exit()
        print(os.wait()[1], llm.generate("a")[0].finished)
    """)
    in_child, in_parent = script.communicate(timeout=60)[0].splitlines()
    assert "fork" in in_child
    assert in_parent == "0 True"


def test_the_old_entry_point_serves():
    port = free_port()
    command = [sys.executable, "-m", "relight.entrypoints.openai.api_server", "--model", TINY]
    command += ["--host", "127.0.0.1", "--port", str(port), "--max-model-len", "256"]

    def is_ready():
        assert server.poll() is None
        try:
            return httpx.get(f"http://127.0.0.1:{port}/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, env=environment(PACKAGE_PATH)) as server:
        try:
            wait_until(is_ready, "it is ready")
        finally:
            server.terminate()
    assert server.returncode == 0
