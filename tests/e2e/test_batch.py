"""`relight run-batch`."""

import contextlib
import json
import shutil
import subprocess

import psutil
import pytest
from harness import RELIGHT, ROOT, Gate, environment, is_alive, relight, wait_until
from tiny_model import HIDDEN, TINY

LINES = 1500
SAMPLES = ROOT / "tests/samples"


def line(custom_id, url="/v1/completions", **body):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}) + "\n"


def mixed_line(i):
    if i % 100 == 7:
        return "not JSON\n"
    if i % 2:
        return line(f"r{i}", prompt=f"Story {i}", max_tokens=1 + i % 23, logprobs=0)
    messages = [{"role": "user", "content": f"Question {i}"}]
    return line(f"r{i}", "/v1/chat/completions", messages=messages, max_tokens=8)


def results(text):
    records = [json.loads(line) for line in text.split("\n")[:-1]]
    for record in records:
        if record["error"] is None:
            del record["response"]["body"]["created"]
    return records


@pytest.fixture(scope="module")
def requests(tmp_path_factory):
    path = tmp_path_factory.mktemp("batch") / "requests.jsonl"
    path.write_text("".join(map(mixed_line, range(LINES))))
    return path


@pytest.fixture(scope="module")
def calm(requests):
    run = relight("run-batch", "-i", requests, "-o", "/dev/stdout", "--model", TINY)
    assert run.returncode == 0, run.stderr
    assert f"all {LINES} requests, of which {LINES // 100} failed" in run.stderr
    return results(run.stdout)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def command(requests, output):
    return ["run-batch", "-i", requests, "-o", output, "--model", TINY]


@contextlib.contextmanager
def held_after(lines, command, output, gate):
    """A run that has written that many lines, and goes no further until the block ends."""

    def written():
        return output.exists() and output.read_bytes().count(b"\n")

    with gate.held():
        env = environment(gate.env)
        process = psutil.Popen([RELIGHT, *command], env=env, stderr=subprocess.DEVNULL)
        gate.run_until(lambda: written() >= lines, "it writes", written, steps=50)
        yield process


def test_each_line_gets_what_the_server_would_answer(calm, requests, tiny):
    assert [r["custom_id"] for r in calm] == [
        None if i % 100 == 7 else f"r{i}" for i in range(LINES)
    ]
    assert calm[107]["error"]["message"].startswith("Line 108: Invalid JSON")

    body = {"prompt": "Hi", "seed": 4, "logprobs": 1}
    piped = ["-i", "/dev/stdin", "-o", "/dev/stdout"]
    run = relight("run-batch", *piped, "--model", TINY, stdin=line(1, **body))
    (result,) = results(run.stdout)
    assert result["response"]["body"]["choices"] == tiny.ok("/v1/completions", **body)["choices"]


def test_killed_three_times_and_its_worker_once_it_gives_the_calm_results(calm, command, output):
    gate = Gate(output.parent)
    for lines in (100, 400, 700):
        with held_after(lines, [*command, "--max-num-seqs", "3"], output, gate) as process:
            children = process.children(recursive=True)
            process.kill()
            assert process.wait() < 0
        wait_until(lambda left=children: not any(map(is_alive, left)), "no process is left")

    with held_after(900, [*command, "--max-num-seqs", "5"], output, gate) as process:
        (worker,) = (p for p in process.children(recursive=True) if "worker" in p.name())
        worker.kill()
    assert process.wait() == 0
    assert results(output.read_text()) == calm


def test_a_short_queue_fails_nobody(calm, command, output):
    assert relight(*command, "--max-num-queued-reqs", 7).returncode == 0
    assert results(output.read_text()) == calm


def test_an_engine_that_fails_for_good_leaves_the_rest_for_the_next_run(calm, command, output):
    fault = ["--inject-fault", "crash-always-after-step=200", "--recovery-timeout", 0.5]
    failed = relight(*command, "--max-num-seqs", 8, *fault)
    assert failed.returncode == 1
    assert "again to resume" in failed.stderr
    assert 0 < len(results(output.read_text())) < LINES
    assert "Resuming after" in relight(*command).stderr
    assert results(output.read_text()) == calm


def test_it_resumes_only_with_the_same_files_wherever_they_are(tmp_path, output):
    def run(lines, model, *flags):
        (tmp_path / "in").write_text("".join(line(i, prompt="Hi") for i in range(lines)))
        return relight("run-batch", "-i", tmp_path / "in", "-o", output, "--model", model, *flags)

    assert run(1, TINY).returncode == 0
    copy = shutil.copytree(TINY, tmp_path / "copy")
    assert "Resuming after 1" in run(2, copy).stderr
    written = output.read_text()

    adapter = ["--enable-lora", "--lora-modules", f"a={TINY.with_name('tiny-lora-a')}"]
    refusals = [run(3, copy, *adapter)]
    for name in ("model.safetensors", "config.json", "tokenizer_config.json"):
        raw = (copy / name).read_bytes()
        middle = len(raw) // 2
        flipped = raw[:middle] + bytes([raw[middle] ^ 1]) + raw[middle + 1 :]
        (copy / name).write_bytes(raw + b" " if name.endswith(".json") else flipped)
        refusals.append(run(2, copy))  # Even though nothing is left to do.
        (copy / name).write_bytes(raw)
    assert [(run.returncode, "another model" in run.stderr) for run in refusals] == [(2, True)] * 4
    assert output.read_text() == written


@pytest.mark.parametrize("version", [1, 2])
def test_an_output_that_each_version_wrote_resumes(output, monkeypatch, version):
    monkeypatch.chdir(ROOT)
    sample = (SAMPLES / f"batch-results-v{version}.jsonl").read_text()
    output.write_text(sample)
    flags = ["-i", SAMPLES / "batch-requests.jsonl", "--model", "tests/fixtures/tiny-llama"]
    assert "Resuming after 2" in relight("run-batch", "-o", output, *flags).stderr
    assert output.read_text().startswith(sample)
    assert [result["custom_id"] for result in results(output.read_text())] == ["a", "b", "c"]


def test_embeddings_and_then_the_same_output_for_other_input(command, output, tmp_path):
    texts = tmp_path / "texts.jsonl"
    texts.write_text(line("a", "/v1/embeddings", input=["One", "Two"]), "utf-8-sig", newline="\r\n")
    assert relight(*command, "-i", texts, "--runner", "pooling").returncode == 0
    written = output.read_text()
    vectors = results(written)[0]["response"]["body"]["data"]
    assert [len(vector["embedding"]) for vector in vectors] == [HIDDEN, HIDDEN]

    refused = relight(*command)
    assert refused.returncode == 2
    assert "a different input" in refused.stderr
    assert output.read_text() == written


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-i", "absent.jsonl"], "absent.jsonl"),
        (["-i", "/"], "Is a directory"),
        (["-o", "/dev/full"], "No space left"),
        (["--tool-call-parser", "nonesuch"], "nonesuch"),
    ],
)
def test_what_stops_a_run_is_named(command, output, flags, cause):
    run = relight(*command, *flags)
    assert run.returncode > 0
    assert cause in run.stderr.splitlines()[-1]
    assert not output.exists()
