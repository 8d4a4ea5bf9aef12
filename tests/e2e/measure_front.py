"""Measures the front under many streams and large requests. It takes about a minute:

python tests/e2e/measure_front.py

The model is tiny, so tokens come far faster than from a real one, and the front is the bottleneck.
"""

import contextlib
import json
import multiprocessing
import resource
import selectors
import socket
import statistics
import time
from pathlib import Path

import psutil
from harness import Server, wait_until
from tiny_model import TINY

FLAGS = ["--max-num-seqs", 2000, "--max-num-queued-reqs", 4000, "--disable-uvicorn-access-log"]
SECONDS = 8


def edge_and_front(server):
    return [psutil.Process(server.process.pid), *server.fronts()]


def peak_megabytes(server):
    statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in edge_and_front(server))
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


def cpu_seconds(server):
    return sum(sum(each.cpu_times()[:2]) for each in edge_and_front(server))


def read_streams(port, count):
    body = json.dumps({"prompt": "Hi", "max_tokens": 8000, "ignore_eos": True, "stream": True})
    request = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    selector = selectors.DefaultSelector()
    for _ in range(count):
        connection = socket.create_connection(("127.0.0.1", port))
        connection.sendall(request.encode())
        selector.register(connection, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            key.fileobj.recv(1 << 16)


@contextlib.contextmanager
def quiet_server(*flags):
    with contextlib.redirect_stdout(None), Server(*FLAGS, *flags, model=TINY) as server:
        yield server


def measure_streams(count):
    with quiet_server() as server:
        idle = peak_megabytes(server)
        reader = multiprocessing.Process(
            target=read_streams, args=(server.port, count), daemon=True
        )
        reader.start()
        wait_until(lambda: server.metric("vllm:num_requests_running") == count, "all streams run")
        cpu, tokens = cpu_seconds(server), server.metric("vllm:generation_tokens_total")
        waits, end = [], time.monotonic() + SECONDS
        while (start := time.monotonic()) < end:
            assert server.status("/health") == 200
            waits.append((time.monotonic() - start) * 1e3)
            time.sleep(0.005)
        cpu = cpu_seconds(server) - cpu
        tokens = server.metric("vllm:generation_tokens_total") - tokens
        assert server.http.get("/load").json()["server_load"] == count
        peak = peak_megabytes(server)
        reader.kill()
    percentiles = statistics.quantiles(waits, n=100)
    return (
        f"/health median {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms of {len(waits)}; "
        f"{tokens / SECONDS:.0f} tokens/s at {cpu / tokens * 1e6:.0f} us each; "
        f"peak {peak:.0f} MB, idle {idle:.0f} MB"
    )


def measure_request(path, **body):
    """The model sees only the last token, so that the time is the front's."""
    body |= {"max_tokens": 1, "truncate_prompt_tokens": 1}
    content = json.dumps(body).encode()
    with quiet_server() as server:
        server.chat("Hello")
        idle, times = peak_megabytes(server), []
        for _ in range(5):
            start = time.monotonic()
            server.http.post(path, content=content).raise_for_status()
            times.append((time.monotonic() - start) * 1e3)
        return f"{statistics.median(times):.1f} ms, {peak_megabytes(server) - idle:.0f} MB more"


def main():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for count in (200, 2000):
        print(f"{count} streams:", measure_streams(count))
    sentence = "The quick brown fox jumps over the lazy dog today. "[:50]
    for count in (2000, 20000):
        figures = measure_request("/v1/completions", prompt=sentence * count)
        print(f"A prompt of {count * len(sentence)} bytes:", figures)
    for count in (500, 5000):
        turn = [{"role": role, "content": sentence} for role in ("user", "assistant")]
        figures = measure_request("/v1/chat/completions", messages=turn * count)
        print(f"{2 * count} messages:", figures)


if __name__ == "__main__":
    main()
