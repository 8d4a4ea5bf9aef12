"""Metrics, logs and traces, as Prometheus's and OpenTelemetry's own libraries read them."""

import contextlib
import http.server
import re
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from certificates import certificate
from harness import wait_until
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from tiny_model import spell

SECRET = "a confidential prompt"
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

# What vLLM's dashboards query, old and new.
GAUGES = """num_requests_running num_requests_waiting kv_cache_usage_perc cache_config_info
    gpu_cache_usage_perc cpu_cache_usage_perc num_requests_swapped gpu_prefix_cache_hit_rate
    avg_prompt_throughput_toks_per_s avg_generation_throughput_toks_per_s"""
COUNTERS = """prompt_tokens prompt_tokens_cached generation_tokens prefix_cache_queries
    prefix_cache_hits num_preemptions request_success admission_rejections spec_decode_num_drafts
    spec_decode_num_draft_tokens spec_decode_num_accepted_tokens gpu_prefix_cache_queries
    gpu_prefix_cache_hits"""
BUCKETS = {
    "time_to_first_token_seconds": (
        ".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560"
    ),
    "inter_token_latency_seconds request_time_per_output_token_seconds "
    "time_per_output_token_seconds": (
        ".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80"
    ),
    "e2e_request_latency_seconds request_queue_time_seconds request_inference_time_seconds "
    "request_prefill_time_seconds request_decode_time_seconds": (
        ".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680"
    ),
    "request_prompt_tokens request_generation_tokens request_max_num_generation_tokens "
    "request_params_max_tokens": "1 2 5 10 20 50 100 200 500 1000 2000 5000",
    "iteration_tokens_total": "1 8 16 32 64 128 256 512 1024 2048 4096 8192 16384",
    "request_params_n": "1 2 5 10 20",
}


def families(server):
    text = server.http.get("/metrics").text
    return {family.name: family for family in text_string_to_metric_families(text)}


def test_metrics_have_vllms_names_types_labels_and_buckets(serve_tiny):
    name = 'a "model"\\with\nodd marks'
    found = families(serve_tiny("--served-model-name", name))
    for kind, names in [("gauge", GAUGES), ("counter", COUNTERS)]:
        assert {found[f"vllm:{name}"].type for name in names.split()} == {kind}
    for names, bounds in BUCKETS.items():
        for histogram in names.split():
            labels = [sample.labels for sample in found[f"vllm:{histogram}"].samples]
            # A query selects a bucket by its text, so the spelling must be Python's.
            expected = [*(str(float(bound)) for bound in bounds.split()), "+Inf"]
            assert [each["le"] for each in labels if "le" in each] == expected
    (running,) = found["vllm:num_requests_running"].samples
    assert running.labels == {"model_name": name, "engine": "0"}


def test_metrics_count_each_token_once_even_across_a_restart(serve_tiny):
    server = serve_tiny()
    prompt = spell("forty tokens" + "." * 28)
    server.complete(prompt, max_tokens=5, ignore_eos=True)
    with server.held():
        stream = server.stream(prompt=prompt, max_tokens=100, ignore_eos=True)
        wait_until(lambda: server.metric("vllm:num_requests_running"), "it runs")
        server.kill_worker()
    stream.finished()
    server.complete([7], logit_bias={9: 100}, stop_token_ids=[9])
    server.post("/v1/completions", prompt=prompt, top_p=7)

    expected = {
        "prompt_tokens_total": 81,
        "prompt_tokens_cached_total": 32,
        "generation_tokens_total": 106,
        "request_success_total": 3,
        "time_to_first_token_seconds_count": 3,
        "inter_token_latency_seconds_count": 103,
        "e2e_request_latency_seconds_count": 3,
        "request_generation_tokens_sum": 106,
        "kv_cache_usage_perc": 0,
    }
    assert {name: server.metric(f"vllm:{name}") for name in expected} == expected
    assert server.metric("vllm:request_success_total", finished_reason="stop") == 1


def test_the_log_has_statistics_and_no_prompt(serve_tiny):
    server = serve_tiny("--log-level", "debug", env={"VLLM_LOG_STATS_INTERVAL": 0.05})
    server.chat(SECRET)
    server.post("/v1/completions", prompt=SECRET, guided_regex=f"({SECRET}")
    server.http.get("/v1/models", params={"q": "confidential"})
    with server.held():
        stream = server.stream(prompt=SECRET, max_tokens=200, ignore_eos=True)
        server.kill_worker(stream)
    stream.finished()
    line = (
        r"Engine 000: Avg prompt throughput: [\d.]+ tokens/s, Avg generation throughput: [1-9]"
        r"[\d.]* tokens/s, Running: \d reqs, Waiting: 0 reqs, CPU KV cache usage: [\d.]+%, "
        r"Prefix cache hit rate: [\d.]+%"
    )
    wait_until(lambda: re.search(line, server.log()), "the statistics are logged")
    assert '"POST /v1/chat/completions HTTP/1.1" 200 OK' in server.log()
    assert "confidential" not in server.log() + server.http.get("/metrics").text


def test_a_logged_prompt_is_cut_and_cannot_forge_a_line(serve_tiny):
    flags = ["--enable-log-requests", "--enable-log-outputs", "--enable-request-id-headers"]
    server = serve_tiny(*flags, "--max-log-len", 12)
    body = {"prompt": "é\nERROR \x1b[2J and the rest", "guided_choice": ["Yes"]}
    reply = server.http.post("/v1/completions", json=body, headers={"X-Request-Id": "abc"})
    assert (reply.json()["id"], reply.headers["X-Request-Id"]) == ("cmpl-abc", "abc")
    server.ok("/v1/completions", prompt="Hi", request_id="x\nERROR forged")

    log = server.log()
    assert r'Received request cmpl-abc: prompt: "é\nERROR \u001b[2J",' in log
    assert re.search(r'Generated response cmpl-abc: .*output: "Yes".*finish_reason: stop', log)
    assert "\nERROR" not in log
    assert "\x1b" not in log


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    """Takes spans on a loopback port, by gRPC or HTTP.

    With `tls`, a key and its certificate, it wants that certificate from the client too.
    """

    def __init__(self, tls=None):
        self.tls = tls
        self.exports = []
        self.tokens = []
        self.refusals = 0  # How many more exports it is too busy for.

    def is_busy(self):
        self.refusals -= 1
        return self.refusals >= 0

    def Export(self, request, context):
        if self.is_busy():
            in_a_millisecond = b"\x0a\x04\x10\xc0\x84\x3d"
            context.set_trailing_metadata([("google.rpc.retryinfo-bin", in_a_millisecond)])
            context.abort(grpc.StatusCode.UNAVAILABLE, "Busy.")
        self.tokens.append(dict(context.invocation_metadata()).get("token"))
        self.exports += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self):
        return [span for each in self.exports for span in each.scope_spans[0].spans]

    @contextlib.contextmanager
    def by_grpc(self):
        server = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, server)
        if self.tls:
            key, cert = (file.read_bytes() for file in self.tls)
            credentials = grpc.ssl_server_credentials([(key, cert)], cert, require_client_auth=True)
            endpoint = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
        else:
            endpoint = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield endpoint
        finally:
            server.stop(None)

    @contextlib.contextmanager
    def by_http(collector):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if collector.is_busy():
                    self.send_response(503)
                    self.send_header("Retry-After", "0")
                    return self.end_headers()
                request = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
                collector.tokens.append(self.headers["token"])
                collector.exports += request.resource_spans
                self.send_response(200)
                self.end_headers()

        with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
            if collector.tls:
                key, cert = collector.tls
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
                context.load_cert_chain(cert, key)
                context.verify_mode = ssl.CERT_REQUIRED
                server.socket = context.wrap_socket(server.socket, server_side=True)
            scheme = "https" if collector.tls else "http"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield f"{scheme}://127.0.0.1:{server.server_port}/v1/traces"
            finally:
                server.shutdown()


def attributes(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_request_is_one_span_under_its_parent_even_across_a_restart(serve_tiny, protocol):
    collector = Collector()
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_HEADERS": "token=a%20b",
        "OTEL_SERVICE_NAME": "llm",
    }
    with collector.by_grpc() if protocol == "grpc" else collector.by_http() as endpoint:
        server = serve_tiny("--otlp-traces-endpoint", endpoint, env=env)
        server.http.headers["traceparent"] = f"00-{TRACE}-{PARENT}-00"
        server.complete("Its parent is not sampled")
        server.http.headers["traceparent"] = f"00-{TRACE}-{PARENT}-01"
        body = {"max_tokens": 9, "ignore_eos": True, "temperature": 0.7, "request_id": "abc"}
        with server.held():
            stream = server.stream(prompt=spell(SECRET), **body)
            wait_until(lambda: stream.status, "it is accepted")
            server.kill_worker()
        stream.finished()
        server.stop()  # Which sends what is queued.

    (span,) = collector.spans()
    assert (span.name, span.kind) == ("llm_request", span.SPAN_KIND_SERVER)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert attributes(collector.exports[0].resource)["service.name"] == "llm"
    assert collector.tokens == ["a b"]
    found = {name.removeprefix("gen_ai."): value for name, value in attributes(span).items()}
    latency = {name[8:]: found.pop(name) for name in list(found) if name.startswith("latency.")}
    assert found == {
        "request.id": "cmpl-abc",
        "request.n": 1,
        "request.top_p": 1,
        "request.temperature": 0.7,
        "request.max_tokens": 9,
        "usage.prompt_tokens": len(SECRET),
        "usage.completion_tokens": 9,
    }
    assert latency["e2e"] == pytest.approx(
        (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
    )
    assert 0 <= latency["time_in_queue"] < latency["time_to_first_token"] < latency["e2e"]
    parts = latency["time_in_model_prefill"] + latency["time_in_model_decode"]
    assert latency["time_in_model_inference"] == pytest.approx(parts)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize("trusted", [True, False])
def test_spans_go_over_tls_to_a_trusted_collector_only(serve_tiny, tmp_path, protocol, trusted):
    key, cert = certificate(tmp_path, "collector")
    authority = cert if trusted else certificate(tmp_path, "other")[1]
    collector = Collector(tls=(key, cert))
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE": str(authority),
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": str(cert),
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": str(key),
    }
    with collector.by_grpc() if protocol == "grpc" else collector.by_http() as endpoint:
        server = serve_tiny("--otlp-traces-endpoint", endpoint, env=env)
        server.complete("Hi")
        server.stop()
    assert len(collector.spans()) == (1 if trusted else 0)
    assert ("Traces are being lost" in server.log()) != trusted


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_sampled_spans_reach_a_busy_collector_with_their_resource(serve_tiny, protocol):
    collector = Collector()
    collector.refusals = 5  # The usual waits would pass the timeout, so only its own can do.
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocol,
        "OTEL_TRACES_SAMPLER": "TraceIdRatio",
        "OTEL_TRACES_SAMPLER_ARG": "0.5",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=llm, team = a%2Cb=c ,odd",
    }
    low, high = "f" * 16 + "7" + "f" * 15, "0" * 16 + "8" + "0" * 15
    with collector.by_grpc() if protocol == "grpc" else collector.by_http() as endpoint:
        server = serve_tiny("--otlp-traces-endpoint", endpoint, env=env)
        for trace, flags in [(high, "01"), (low, "00")]:
            server.http.headers["traceparent"] = f"00-{trace}-{PARENT}-{flags}"
            server.complete("Hi")
        wait_until(collector.spans, "a span arrives")
        server.stop()
    assert [span.trace_id.hex() for span in collector.spans()] == [low]
    resource = attributes(collector.exports[0].resource)
    assert (resource["service.name"], resource["team"]) == ("llm", "a,b=c")
    assert "OTEL_RESOURCE_ATTRIBUTES is not name=value" in server.log()
    assert "Traces are being lost" not in server.log()


def test_a_collector_that_refuses_costs_one_warning_and_no_request(serve_tiny):
    class Refusing(Collector):
        def Export(self, request, context):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "No.")

    with Refusing().by_grpc() as endpoint:
        server = serve_tiny("--otlp-traces-endpoint", endpoint)
        server.complete("Hi")
        wait_until(lambda: "Traces are being lost" in server.log(), "it warns")
        server.complete("Hi")
        server.stop()
    assert server.log().count("Traces are being lost") == 1
