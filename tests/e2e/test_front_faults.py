"""The front may die. test_features_survive.py has it die under every feature."""

import json
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import RELIGHT, ROOT, Server, wait_until
from tiny_model import EVERY_FEATURE, LETTERS, TINY, spell

STORY = {
    "prompt": "Once upon a time",
    "max_tokens": 120,
    "ignore_eos": True,
    "logprobs": 0,
    "return_token_ids": True,
    "seed": 3,
}
HELLO = [{"role": "user", "content": "Hello"}]
CALL = r'<tool_call>\{"name": "write", "arguments": \{"note": "[x-z]{70}"\}\}</tool_call>'
(CRASHING,) = spell("\x01")
ENV = {"VLLM_ENABLE_RESPONSES_API_STORE": 1, "VLLM_ALLOW_RUNTIME_LORA_UPDATING": 1}


@pytest.fixture(scope="module")
def shared():
    flags = ["--hang-timeout", 1, "--enable-lora", "--access-log-format", "json"]
    with Server(*EVERY_FEATURE, *flags, model=TINY, env=ENV) as server:
        yield server


def outcome(stream, choices=1):
    stream.finished()
    assert len({(chunk["id"], chunk["created"]) for chunk in stream.chunks}) == 1
    return [(stream.text(i), stream.token_ids(i), stream.logprobs(i)) for i in range(choices)]


def log_line(server, request_id):
    def find():
        lines = (line for line in server.log().splitlines() if line.startswith("{"))
        return next((line for line in map(json.loads, lines) if line.get("id") == request_id), None)

    return wait_until(find, "the request is logged")


@pytest.mark.parametrize(
    ("blow", "cause"),
    [(signal.SIGKILL, "killed"), (signal.SIGSEGV, "killed"), (signal.SIGSTOP, "hang")],
)
def test_a_stream_keeps_its_id_and_bits_and_the_keeper_its_weights(shared, blow, cause):
    calm = outcome(shared.stream(**STORY, n=2), 2)
    keepers, before = shared.keepers(), shared.front_restarts(cause=cause)
    with shared.held():
        stream = shared.stream(**STORY, n=2).started(40)
        shared.kill_front(stream, sig=blow)
    assert outcome(stream, 2) == calm
    assert shared.keepers() == keepers
    assert shared.front_restarts(cause=cause) == before + 1
    line = log_line(shared, stream.chunks[0]["id"])
    assert (line["outcome"], line["generated_tokens"], line["faults_survived"]) == (
        "finished",
        240,
        1,
    )
    assert shared.http.get("/status").json()["faults"][-1]["requests"] == 1


def test_a_new_front_finds_what_the_last_one_cached(shared):
    prompt = spell("A prompt that fills three blocks of 16 tokens each.")
    shared.complete(prompt)
    shared.kill_front()
    assert shared.complete(prompt)["usage"]["prompt_tokens_details"]["cached_tokens"] == 48


def test_counters_carry_on_and_count_nothing_twice(shared):
    names = [
        "vllm:generation_tokens_total",
        "vllm:prompt_tokens_total",
        "relight:tenant_requests_total",
        "vllm:time_to_first_token_seconds_count",
    ]
    before = [shared.metric(name) for name in names]
    with shared.held():
        stream = shared.stream(**STORY | {"prompt": [5] * 7}).started(20)
        wait_until(lambda: shared.metric(names[0]) - before[0] == len(stream.chunks), "all is sent")
        shared.kill_front(stream)
    stream.finished()
    gains = [shared.metric(name) - old for name, old in zip(names, before, strict=True)]
    assert gains[0] == pytest.approx(120, abs=2)  # A step may have been in flight.
    assert gains[1:] == [7, 1, 1]


def test_a_reply_that_is_not_streamed_resumes_and_keeps_the_seed_that_it_was_dealt(shared):
    def generated():
        return shared.metric("vllm:generation_tokens_total")

    start = generated()
    with ThreadPoolExecutor() as pool:
        with shared.held():
            reply = pool.submit(shared.ok, "/v1/completions", **STORY | {"seed": None})
            shared.gate.run_until(lambda: generated() >= start + 70, "half-way", generated, 10)
            shared.kill_front()
        (choice,) = reply.result()["choices"]
    assert len(choice["token_ids"]) == len(choice["logprobs"]["token_logprobs"]) == 120
    assert generated() - start < 120 + 32


def test_embeddings_that_were_done_are_kept(shared):
    def computed():
        return shared.metric("vllm:prompt_tokens_total")

    inputs = [[5 + i] * 400 for i in range(20)]
    calm, start = shared.ok("/v1/embeddings", input=inputs)["data"], computed()
    with ThreadPoolExecutor() as pool:
        with shared.held():
            reply = pool.submit(shared.ok, "/v1/embeddings", input=inputs, cache_salt="new")
            shared.gate.run_until(lambda: computed() > start, "some are done")
            assert not reply.done()
            shared.kill_front()
        assert reply.result()["data"] == calm
    assert computed() - start == 20 * 400


def test_a_half_sent_call_keeps_its_ids_and_the_events_their_numbers(shared):
    tool = {"type": "function", "name": "write", "parameters": {"type": "object"}}
    body = {"input": "Hello", "tools": [tool], "structured_outputs": {"regex": CALL}, "seed": 1}
    with shared.held():
        stream = shared.stream("/v1/responses", **body)
        shared.gate.run_until(
            lambda: len(stream.chunks) >= 20, "the call is open", lambda: len(stream.chunks), 5
        )
        shared.kill_front(stream)
    events = stream.ended().chunks
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    (call,) = events[-1]["response"]["output"]
    assert (events[2]["item"]["id"], events[2]["item"]["call_id"]) == (call["id"], call["call_id"])
    assert "".join(event.get("delta", "") for event in events) == call["arguments"]
    assert events[0]["response"]["id"] == events[-1]["response"]["id"]


def test_stored_and_background_responses_go_on(shared):
    body = {"input": "Hello", "max_output_tokens": 80, "seed": 1, "allowed_token_ids": LETTERS}
    first = shared.ok("/v1/responses", **body)
    body["previous_response_id"] = first["id"]
    calm = shared.ok("/v1/responses", **body)["output"][0]["content"][0]["text"]
    with shared.held():
        queued = shared.ok("/v1/responses", **body, background=True)
        stream = shared.stream("/v1/responses", **body, background=True).started(20)
        shared.kill_front(stream)
        assert shared.http.get(f"/v1/responses/{queued['id']}").json()["status"] == "in_progress"
    events = stream.ended().chunks
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert "".join(event.get("delta", "") for event in events) == calm
    output = wait_until(
        lambda: shared.http.get(f"/v1/responses/{queued['id']}").json()["output"], "it ends"
    )
    assert output[0]["content"][0]["text"] == calm
    assert shared.http.get(f"/v1/responses/{first['id']}").json() == first


def test_a_stream_keeps_an_adapter_that_was_unloaded_under_it(shared):
    path = str(ROOT / "tests/fixtures/tiny-lora-a")
    assert shared.post("/v1/load_lora_adapter", lora_name="a", lora_path=path).is_success
    calm = outcome(shared.stream(**STORY, model="a"))
    assert calm != outcome(shared.stream(**STORY))
    with shared.held():
        stream = shared.stream(**STORY, model="a").started(10)
        assert shared.post("/v1/unload_lora_adapter", lora_name="a").is_success
        shared.kill_front(stream)
    assert outcome(stream) == calm
    assert shared.post("/v1/completions", prompt="Hi", model="a").status_code == 404


def test_streams_survive_the_death_of_every_child_at_once(shared):
    calm = outcome(shared.stream(**STORY))
    with shared.held():
        stream = shared.stream(**STORY).started(10)
        for process in [*shared.fronts(), *shared.keepers()]:
            process.kill()
    assert outcome(stream) == calm


def test_only_the_request_that_kills_fronts_fails(serve_tiny):
    server = serve_tiny("--inject-fault", f"front-crash-on-token={CRASHING}")
    innocent = STORY | {"allowed_token_ids": LETTERS}
    calm = outcome(server.stream(**innocent))
    with server.held():
        bystanders = [server.stream(**innocent).started() for _ in range(3)]
        culprit = server.stream(prompt=[5, CRASHING])
        wait_until(lambda: server.front_restarts(cause="crash"), "it strikes")
    assert (culprit.ended().status, culprit.error["type"]) == (400, "request_crashes_worker")
    assert [outcome(stream) for stream in bystanders] == [calm] * 3
    crashes = server.front_restarts()
    assert server.stream(prompt=[5, CRASHING]).ended().status == 400
    assert server.front_restarts() == crashes

    half_way = {
        "structured_outputs": {"regex": "[a-z]{30}\x01"},
        "max_tokens": 99,
        "messages": HELLO,
    }
    chat = server.stream("/v1/chat/completions", **half_way).ended()
    assert re.fullmatch("[a-z]{1,30}", chat.text())
    assert (chat.error["type"], chat.saw_done) == ("request_crashes_worker", True)
    message = server.stream("/v1/messages", **half_way, model="tiny").ended()
    assert (message.status, message.error["type"]) == (200, "request_crashes_worker")


def test_with_no_front_the_edge_tells_the_truth_and_at_last_gives_up(serve, tmp_path):
    for program in RELIGHT.parent.glob("relight*"):
        (tmp_path / program.name).symlink_to(program)
    for name in ("relight", "relight-front"):
        (tmp_path / name).unlink()
        shutil.copy(RELIGHT.with_name(name), tmp_path)
    server = serve("--recovery-timeout", 3, model=TINY, program=tmp_path / "relight")
    with server.held():
        stream = server.stream(**STORY).started()
        tokens = server.metric("vllm:generation_tokens_total")
        (tmp_path / "relight-front").touch()  # So it counts as overwritten, and is not started.
        server.fronts()[0].kill()
        wait_until(lambda: server.status("/ready") == 503, "it is no longer ready")
        health, status = (server.http.get(path) for path in ("/health", "/status"))
        assert (health.status_code, health.json()["status"]) == (200, "recovering")
        assert (status.json()["state"], status.json()["front_pid"]) == ("recovering", None)
        assert server.status("/") == 200
        assert (server.metric("relight:serving"), server.open_requests()) == (0, 1)
        assert server.metric("vllm:generation_tokens_total") == tokens
    assert stream.ended().error["code"] == 503
    assert stream.comments > 0
    assert server.exited() == 1


def test_a_request_whose_journal_outgrows_the_budget_fails_only_with_its_front(serve_tiny):
    server = serve_tiny("--request-memory-bytes", "1M")
    body = STORY | {"logprobs": 20, "max_tokens": 1600}
    assert len(server.stream(**body).finished().token_ids()) == 1600
    with server.held():
        stream = server.stream(**body)
        server.gate.run_until(
            lambda: len(stream.chunks) > 1350, "it is long", lambda: len(stream.chunks), 20
        )
        server.kill_front(stream)
    assert "--request-memory-bytes" in stream.ended().error["message"]


def test_a_drain_outlasts_a_front(serve_tiny):
    server = serve_tiny()
    calm = outcome(server.stream(**STORY))
    with server.held():
        stream = server.stream(**STORY).started()
        server.process.terminate()
        wait_until(lambda: server.status("/ready") == 503, "it drains")
        server.kill_front(stream)
        assert server.post("/v1/completions", prompt="late").status_code == 503
    assert outcome(stream) == calm
    assert server.exited() == 0
