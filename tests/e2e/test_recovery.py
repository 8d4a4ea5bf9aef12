"""Real processes. Signals strike the real model, and injected faults a tiny one."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, Server, is_alive, relight, wait_until

TINY = ROOT / "tests/fixtures/tiny-llama"
POISON = 300
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1, "seed": 1},
    {"temperature": 0.8, "seed": 2, "top_p": 0.9, "frequency_penalty": 0.5},
    {"temperature": 1, "seed": 3, "n": 2},
]
CAUSES = [
    "crash",
    "killed",
    "out_of_memory",
    "hang",
    "device_error",
    "device_memory",
    "bad_message",
    "keeper_lost",
]
SPECULATION = json.dumps(
    {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
)


def requests(max_tokens):
    common = {"max_tokens": max_tokens, "ignore_eos": True, "logit_bias": {POISON: -100}}
    shown = {"logprobs": 0, "return_token_ids": True}
    return [
        {"prompt": list(range(10 * i + 5, 10 * i + 25))} | common | shown | sampling
        for i, sampling in enumerate(SAMPLINGS)
    ]


def start(server):
    return [server.stream(**body) for body in requests(200 if server.model == str(TINY) else 32)]


def outcome(streams):
    return [(s.finished().token_ids(i), s.logprobs(i), s.text(i)) for s in streams for i in (0, 1)]


def endless(server):
    return server.stream(prompt=[5, 6], max_tokens=8000, ignore_eos=True).started()


def faults_logged(server):
    return [line for line in server.log().splitlines() if "Worker fault" in line]


@pytest.fixture(scope="module")
def real():
    with Server("--max-model-len", 256, "--hang-timeout", 1) as server:
        yield server


@pytest.fixture(scope="module")
def real_calm(real):
    return outcome(start(real))


@pytest.fixture(scope="module")
def calm():
    with Server(model=TINY) as server:
        assert [server.restarts(cause=cause) for cause in CAUSES] == [0] * len(CAUSES)
        return outcome(start(server))


@pytest.fixture
def tiny(serve):
    return lambda *flags: serve(*flags, model=TINY)


@pytest.mark.parametrize(
    ("sig", "cause"),
    [(signal.SIGKILL, "killed"), (signal.SIGSEGV, "killed"), (signal.SIGSTOP, "hang")],
)
def test_streams_carry_on_bit_for_bit_after_a_signal(real, real_calm, sig, cause):
    restarts, by_cause = real.restarts(), real.restarts(cause=cause)
    recomputed = real.metric("relight:recomputed_tokens_total")
    with real.held():
        streams = start(real)
        real.kill_worker(*streams, sig=sig)
    assert outcome(streams) == real_calm
    assert (real.restarts(), real.restarts(cause=cause)) == (restarts + 1, by_cause + 1)
    assert real.metric("relight:recomputed_tokens_total") - recomputed <= 20, "The KV was lost."
    assert re.search(f"rank 0: {cause} .* 4 requests waited .* \\d+ ms", faults_logged(real)[-1])


@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGSTOP])
def test_streams_survive_the_keeper(real, real_calm, sig):
    (keeper,) = real.keepers()
    with real.held():
        streams = start(real)
        real.kill_keeper(*streams, sig=sig)
    assert outcome(streams) == real_calm
    wait_until(lambda: not is_alive(keeper) and real.workers(), "the keeper is replaced")
    real.complete("Hello", max_tokens=1)


def test_kills_during_a_recovery_blame_nobody(real, real_calm):
    restarts = real.restarts()
    with real.held():
        streams = [stream.started() for stream in start(real)]
        for _ in range(4):
            (worker,) = wait_until(real.workers, "there is a worker")
            worker.kill()
            wait_until(lambda worker=worker: not is_alive(worker), "it is gone")
    assert outcome(streams) == real_calm
    wait_until(lambda: real.restarts() == restarts + 4, "each kill is counted")
    assert real.metric("relight:degraded") == real.metric("relight:culprits_found_total") == 0


def test_a_paused_machine_is_no_fault(real, real_calm):
    restarts = real.restarts()
    processes = [real.process, *real.descendants()]
    with real.held():
        streams = [stream.started() for stream in start(real)]
        for process in processes:
            process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    for process in processes:
        process.send_signal(signal.SIGCONT)
    assert outcome(streams) == real_calm
    assert real.restarts() == restarts


def test_a_worker_frozen_again_and_again_convicts_no_request(tiny):
    server = tiny("--hang-timeout", 0.5, "--shutdown-timeout", 0)
    with server.held():
        stream = endless(server)
        for _ in range(3):
            server.kill_worker(stream, sig=signal.SIGSTOP)
            server.gate.run_until(lambda: server.metric("relight:serving"), "work resumes")
    assert len(faults_logged(server)) == 3
    assert all("frozen from outside); restarting" in line for line in faults_logged(server))
    assert stream.error is None


@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGSTOP])
def test_an_idle_worker_is_replaced_with_no_request_to_notice(tiny, sig):
    server = tiny("--hang-timeout", 0.5)
    (worker,) = server.workers()
    server.kill_worker(sig=sig)
    wait_until(lambda: not is_alive(worker) and server.metric("relight:serving"), "it serves")
    assert server.complete("Hello", ignore_eos=True)["usage"]["completion_tokens"] == 16


def test_a_fault_in_the_first_start_is_survived(serve):
    # With `auto`, the first process to look like a worker may be the probe for a GPU.
    server = serve("--max-model-len", 256, "--device", "cpu", wait=False)
    wait_until(server.workers, "there is a worker")[0].kill()
    server.ready().complete("Hello", max_tokens=1)
    assert server.restarts() == 1


def test_damaged_kv_is_found_and_recomputed(tiny, calm):
    server = tiny("--inject-fault", "corrupt-kv-then-crash=60")
    assert outcome(start(server)) == calm
    assert server.restarts() == server.metric("relight:damaged_kv_blocks_total") == 1


@pytest.mark.parametrize("kind", ["crash", "hang"])
def test_only_the_request_that_kills_workers_fails(tiny, calm, kind):
    server = tiny("--hang-timeout", 0.5, "--inject-fault", f"{kind}-on-token={POISON}")
    with ThreadPoolExecutor() as pool:
        with server.held():
            streams = [stream.started() for stream in start(server)]
            asked = pool.submit(server.post, "/v1/completions", prompt=[7, POISON, 8])
            wait_until(lambda: server.open_requests() > len(streams), "the culprit is accepted")
        culprit = asked.result()
    assert (culprit.status_code, culprit.json()["error"]["type"]) == (400, "request_crashes_worker")
    assert outcome(streams) == calm

    restarts = server.restarts()
    assert restarts == server.restarts(cause=kind)
    assert server.post("/v1/completions", prompt=[7, POISON, 8]).status_code == 400
    assert server.restarts() == restarts
    assert server.metric("relight:culprits_found_total") == 1
    assert server.metric("relight:culprits_refused_total") == 2


@pytest.mark.parametrize(("kind", "cause"), [("crash", "crash"), ("oom", "out_of_memory")])
def test_a_fault_that_needs_load_shrinks_steps_and_fails_nobody(tiny, calm, kind, cause):
    server = tiny("--inject-fault", f"{kind}-above-batch-tokens=3")
    assert outcome(start(server)) == calm
    assert server.restarts() == server.restarts(cause=cause) > 0
    assert server.metric("relight:degraded") == 1
    assert server.http.get("/health").json()["degraded"] is True


def test_speculation_changes_no_token_even_across_a_crash(tiny, calm):
    fault = ["--inject-fault", "corrupt-kv-then-crash=40"]
    server = tiny("--speculative-config", SPECULATION, *fault)
    assert outcome(start(server)) == calm
    assert server.restarts() == 1
    drafted = server.metric("vllm:spec_decode_num_draft_tokens_total")
    assert 0 < server.metric("vllm:spec_decode_num_accepted_tokens_total") < drafted


def test_a_dead_device_follows_the_health_table_and_ends_in_an_exit(tiny):
    server = tiny("--recovery-timeout", 3, "--inject-fault", "crash-always-after-step=20")
    stream = endless(server)
    wait_until(lambda: server.status("/ready") == 503, "it is not ready")
    health = server.http.get("/health")
    assert (health.status_code, health.json()["status"]) == (200, "recovering")
    assert server.post("/v1/completions", prompt="queued meanwhile").status_code == 503
    assert stream.ended().error["code"] == 503
    assert stream.comments > 0
    assert server.exited() == 1


def test_overload_is_refused_and_accepted_work_finishes(tiny):
    server = tiny("--max-num-seqs", 1, "--max-num-queued-reqs", 3)
    body = {"prompt": [5], "max_tokens": 400, "ignore_eos": True}
    with ThreadPoolExecutor(24) as pool, server.held():
        asked = [pool.submit(server.post, "/v1/completions", **body) for _ in range(24)]
        wait_until(lambda: any(each.done() for each in asked), "one is refused")
    replies = [each.result() for each in asked]
    served = [r.json()["usage"]["completion_tokens"] for r in replies if r.is_success]
    refused = {(r.status_code, "retry-after" in r.headers) for r in replies if not r.is_success}
    assert len(served) >= 3 and set(served) == {400}
    assert refused == {(503, True)}


def test_sigterm_finishes_accepted_work_though_a_worker_dies_meanwhile(serve, real_calm):
    server = serve("--max-model-len", 256)
    (worker,) = server.workers()
    with server.held():
        streams = [stream.started() for stream in start(server)]
        server.process.terminate()
        wait_until(lambda: server.status("/ready") == 503, "it drains")
        worker.kill()
        assert server.http.get("/health").json()["status"] == "draining"
        assert server.post("/v1/completions", prompt="late").status_code == 503
    assert outcome(streams) == real_calm
    assert server.exited() == 0


def test_work_that_outlasts_the_shutdown_timeout_gets_an_error(tiny):
    server = tiny("--shutdown-timeout", 0.2, "--inject-fault", "crash-always-after-step=20")
    stream = endless(server)
    server.process.terminate()
    assert stream.ended().error["code"] == 503
    assert server.exited() == 0


def test_no_child_outlives_a_killed_edge(tiny):
    server = tiny()
    endless(server)
    server.workers()[0].suspend()
    server.process.kill()
    assert server.exited() == -signal.SIGKILL


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The first report of a server that a secret prompt crashes."""
    folder = tmp_path_factory.mktemp("reports")
    flags = ["--inject-fault", "crash-at-position=90", "--crash-report-dir", folder]
    with Server(*flags, model=TINY) as server:
        body = {"prompt": "Zanzibar quokka ledger", "seed": 987654321, "ignore_eos": True}
        tokens = server.ok("/tokenize", prompt=body["prompt"])["tokens"]
        assert server.post("/v1/completions", max_tokens=100, **body).status_code == 400
    reports = sorted(folder.glob("*.json"))
    assert len(reports) == 3
    for text in [server.log(), *(report.read_text() for report in reports)]:
        assert not re.search("quokka|987654321|" + r"\D+".join(map(str, tokens[:4])), text)
    return reports[0]


def test_replay_says_whether_the_fault_recurs(report):
    recurred = relight("replay", report, "--inject-fault", "crash-at-position=90")
    assert recurred.returncode == 1
    assert re.match("The fault recurred in step .* in flight then: crash", recurred.stdout)
    assert relight("replay", report).returncode == 0


def test_a_report_of_version_1_is_replayed_whole(monkeypatch):
    monkeypatch.chdir(ROOT)
    sample = ROOT / "tests/samples/crash-report-v1.json"
    steps = json.loads(sample.read_text())["steps"]
    recurred = relight("replay", sample, "--inject-fault", "crash-at-position=12")
    assert f"Replaying {len(steps)} steps" in recurred.stderr
    assert recurred.stdout.startswith(f"The fault recurred in step {steps[-1]['id']} ")
    assert relight("replay", sample).returncode == 0


def test_replay_notices_a_hang(report):
    faults = [f"--inject-fault=hang-on-token={token}" for token in range(64)]
    result = relight("replay", report, "--hang-timeout", 0.5, *faults)
    assert result.returncode == 1
    assert re.match("A different fault occurred .*: hang", result.stdout)


def test_replay_finds_a_model_that_has_moved(report, tmp_path):
    contents = json.loads(report.read_text())
    contents["worker"]["model_folder"] = "/no/such/model"
    moved = tmp_path / "moved.json"
    moved.write_text("\ufeff" + json.dumps(contents, indent=2), newline="\r\n")
    lost = relight("replay", moved)
    assert lost.returncode == 2 and "--model" in lost.stderr
    assert relight("replay", moved, "--model", TINY).returncode == 0


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda report: report.update(version=99), "version 99"),
        (lambda report: report.pop("steps"), "steps is missing"),
        (lambda report: report["steps"][0]["rows"][0].update(blocks=[-1]), "rows[0].blocks"),
        (lambda report: report.update(vocabulary=50000), "not the report's model"),
    ],
)
def test_a_report_that_cannot_be_replayed_is_not_a_recurrence(report, tmp_path, damage, named):
    contents = json.loads(report.read_text())
    damage(contents)
    (tmp_path / "damaged.json").write_text(json.dumps(contents))
    result = relight("replay", tmp_path / "damaged.json")
    assert result.returncode == 2 and named in result.stderr


def test_the_drill_strikes_six_times_and_loses_nothing():
    result = relight("drill", TINY, "--streams", 4, "--hang-timeout", 0.5, "--api-key", "unused")
    assert result.returncode == 0, result.stderr
    rounds = re.findall(r"^(.+?) +\d+ +0 +0 +\d+ ms$", result.stdout, re.MULTILINE)
    assert len(rounds) == 7
    causes = re.findall(r"Worker fault .*?: (\w+) \(", result.stderr)
    assert causes == ["killed", "killed", "hang", "keeper_lost"]
    assert re.findall(r"Front fault .*?: (\w+) \(", result.stderr) == ["killed", "hang"]
