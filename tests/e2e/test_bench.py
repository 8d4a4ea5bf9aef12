"""`relight bench`, against Relight and against a scripted server that stands for any other."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import ROOT, SMOL, free_port, relight

SMALL = ["--input-len", 20, "--output-len", 5]


def bench(*arguments, **options):
    result = relight("bench", *arguments, "--output-json", "-", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class ScriptedServer(ThreadingHTTPServer):
    """Streams two chunks and no usage. `failures` are what the first requests get instead."""

    request_queue_size = 64

    def __init__(self, failures=(), gather=1):
        super().__init__(("127.0.0.1", 0), ScriptedReply)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failures = list(failures)
        self.together = threading.Barrier(gather, timeout=30)
        self.requests = []
        self.arrivals = []

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class ScriptedReply(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.answer(200, json.dumps({"data": [{"id": "alias", "root": SMOL}]}))

    def do_POST(self):
        self.server.arrivals.append(time.monotonic())
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        self.server.together.wait()
        if self.server.failures:
            return self.answer(*self.server.failures.pop(0))
        chunks = [json.dumps({"choices": [{"text": text}]}) for text in (" one two", " three")]
        return self.answer(200, "".join(f"data: {data}\r\n\r\n" for data in [*chunks, "[DONE]"]))

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_serve_counts_what_the_server_counts(server, backend):
    names = ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"]
    before = [server.metric(name) for name in names]
    flags = ["--base-url", server.url, "--backend", backend, "--num-prompts", 4, *SMALL]
    result = bench("serve", *flags, "--save-detailed")
    server.idle()
    counted = [server.metric(name) - start for name, start in zip(names, before, strict=True)]

    assert (result["completed"], result["failed"], result["output_lens"]) == (4, 0, [5] * 4)
    assert [result["total_input_tokens"], result["total_output_tokens"]] == counted
    assert backend == "openai-chat" or result["input_lens"] == [20] * 4
    assert 0 < result["median_ttft_ms"] <= result["p99_ttft_ms"] < 1000 * result["duration"]


def test_serve_sends_what_its_flags_say():
    flags = ["--num-prompts", 2, "--num-warmups", 1, "--temperature", 0.5, "--top-k", 3]
    flags += ["--header", "X-Team=a=b", "--extra-body", '{"priority": 1}', *SMALL]
    with ScriptedServer().running() as peer:
        result = bench("serve", "--base-url", peer.url, *flags, env={"OPENAI_API_KEY": "key"})

    assert len({body.pop("prompt") for _, _, body in peer.requests}) == 3
    path, headers, body = peer.requests[-1]
    assert (path, headers["X-Team"]) == ("/v1/completions", "a=b")
    assert headers["Authorization"] == "Bearer key"
    assert body == {
        "model": "alias",
        "max_tokens": 5,
        "temperature": 0.5,
        "top_k": 3,
        "priority": 1,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    # This server reports no usage, so the tokenizer counted.
    assert (result["total_input_tokens"], result["total_output_tokens"]) == (40, 6)


def test_serve_keeps_exactly_its_concurrency():
    with ScriptedServer(gather=3).running() as peer:
        flags = ["--base-url", peer.url, "--num-prompts", 9, "--max-concurrency", 3, *SMALL]
        result = bench("serve", *flags)
    assert (result["completed"], result["max_concurrent_requests"]) == (9, 3)


def test_serve_sends_nothing_before_it_is_due():
    with ScriptedServer().running() as peer:
        flags = ["--num-prompts", 4, "--request-rate", 20, "--burstiness", "inf", *SMALL]
        result = bench("serve", "--base-url", peer.url, *flags, "--save-detailed")
    assert all(sent >= 0.0499 * i for i, sent in enumerate(result["start_times"], 1))


def test_serve_counts_every_kind_of_failure_and_saves_the_result(tmp_path):
    token = 'data: {"choices": [{"text": "a"}]}\n\n'
    failures = [
        (503, '{"error": {"message": "Too busy."}}'),
        (200, token),
        (200, token + 'data: {"error": {"message": "It broke."}}\n\ndata: [DONE]\n\n'),
        (200, "data: [DONE]\n\n"),
    ]
    flags = ["--num-prompts", 5, "--max-concurrency", 1, "--metadata", "run=7", *SMALL]
    flags += ["--append-result", "--result-dir", tmp_path / "new", "--result-filename", "all.json"]
    with ScriptedServer(failures).running() as peer:
        first = relight("bench", "serve", "--base-url", peer.url, *flags)
        relight("bench", "serve", "--base-url", peer.url, *flags)

    assert "Output token throughput (tok/s):" in first.stdout
    for message in ["Too busy.", "ended early", "It broke.", "no output"]:
        assert message in first.stderr
    runs = map(json.loads, (tmp_path / "new/all.json").read_text().splitlines())
    assert [(run["completed"], run["run"]) for run in runs] == [(1, "7"), (5, "7")]


def test_serve_waits_for_the_server_and_applies_the_chat_template(tmp_path):
    (tmp_path / "prompts.jsonl").write_text('{"prompt": "Why?"}\n')
    flags = ["--dataset-name", "custom", "--dataset-path", tmp_path / "prompts.jsonl"]
    flags += ["--num-prompts", 1, "--ready-check-timeout-sec", 30]
    with ScriptedServer([(503, "Starting.")]).running() as peer:
        assert bench("serve", "--base-url", peer.url, *flags)["completed"] == 1
    assert peer.requests[-1][2]["prompt"].endswith("Why?<|im_end|>\n<|im_start|>assistant\n")


def test_serve_fails_if_no_request_succeeds():
    flags = ["--port", free_port(), "--model", SMOL, "--num-prompts", 2, *SMALL]
    result = relight("bench", "serve", *flags)
    assert (result.returncode, "2 of 2 requests failed" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serv"], "Did you mean serve?"),
        (["serve", "--goodput", "ttft=5"], "as in ttft:500"),
        (["serve", "--metric-percentiles", "50,101"], "from 0 to 100, not '101'"),
        (["serve", "--request-rate", "0"], "--request-rate must be"),
        (["serve", "--profile"], "--profile is not supported"),
        (["latency", SMOL, "--output-json", "/absent/result.json"], "Cannot write /absent"),
        (["roofline", SMOL, "--input-len", "100k"], "the model's context is 8192"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(arguments, message):
    result = relight("bench", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_throughput_generates_every_token():
    result = bench("throughput", SMOL, "--num-prompts", 3, "--n", 2, *SMALL)
    assert (result["num_requests"], result["total_num_tokens"]) == (3, 3 * (20 + 2 * 5))
    assert result["tokens_per_second"] == pytest.approx(90 / result["elapsed_time"])


def test_latency_leaves_out_its_warm_up():
    flags = ["--batch-size", 2, "--num-iters-warmup", 1, "--num-iters", 3, *SMALL]
    result = bench("latency", "--model", SMOL, *flags)
    assert len(result["latencies"]) == 3
    assert result["percentiles"]["50"] == sorted(result["latencies"])[1]


def test_roofline_accounts_for_the_whole_step_and_every_weight():
    flags = ["--dtype", "bfloat16", "--input-len", 8, "--batch-size", 2, "--num-iters", 1]
    result = bench("roofline", SMOL, *flags)
    assert min(result["bandwidth_gb_per_s"], result["peak_float_gop_per_s"]) > 0
    assert [step["tokens"] for step in result["steps"]] == [8, 1, 2]
    for step in result["steps"]:
        assert sum(part["share_of_step"] for part in step["operations"]) == pytest.approx(1)
    # The model has 134.5 million weights, each read once, as two bytes, for one multiply-add.
    decode = result["steps"][1]
    assert decode["bytes"] == pytest.approx(269e6, rel=0.02)
    assert decode["arithmetic"] == pytest.approx(269e6, rel=0.02)


def roofline_of(fixture, operation):
    """In a prefill of 32 tokens, the decode after it, and a batch of 2. Each model has 2 layers."""
    flags = ["--dtype", "bfloat16", "--input-len", 32, "--batch-size", 2, "--num-iters", 1]
    steps = bench("roofline", ROOT / "tests/fixtures" / fixture, *flags)["steps"]
    return [part for step in steps for part in step["operations"] if part["name"] == operation]


def test_roofline_counts_attention_as_causal_and_within_its_window():
    prefill, decode, _ = roofline_of("mistral", "paged_attention")
    window, kv_bytes, operations_per_pair = 20, 2 * 2 * 16 * 2, 4 * 2 * 16 * 2
    assert decode["bytes"] == 2 * window * kv_bytes
    # The last layer attends from the last row alone.
    pairs = sum(min(position + 1, window) for position in range(32)) + window
    assert prefill["arithmetic"] == pairs * operations_per_pair


def test_roofline_counts_the_experts_that_rows_are_likely_to_reach():
    _, decode, batch = roofline_of("tiny-mixtral", "experts")
    # One row reaches 2 of the 4 in each layer, and two rows reach 3 on average.
    assert batch["bytes"] - decode["bytes"] == pytest.approx(2 * 3 * 64 * 128 * 2, rel=0.05)
    assert batch["arithmetic"] == 2 * decode["arithmetic"]
