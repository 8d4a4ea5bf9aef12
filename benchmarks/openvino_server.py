"""Lets race.py time OpenVINO GenAI, whose Python package has no server.

    optimum-cli export openvino -m MODEL --weight-format fp16 FOLDER
    openvino_server.py FOLDER --port 8003

It takes prompts as token ids, decodes greedily, and answers with the counts of tokens alone.
"""

import argparse
import itertools
import json
import os
import threading
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import Any

import numpy as np
import openvino
import openvino_genai


class Batcher:
    """Continuous batching. Only the thread that calls `run` touches the pipeline."""

    def __init__(self, folder: str, cache_gib: int, caches_prefixes: bool) -> None:
        scheduling = openvino_genai.SchedulerConfig()
        scheduling.cache_size = cache_gib
        scheduling.max_num_batched_tokens = 2048
        scheduling.enable_prefix_caching = caches_prefixes
        threads = {"INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0))}
        self.pipeline = openvino_genai.ContinuousBatchingPipeline(
            folder, scheduling, "CPU", threads
        )
        self.arrivals: SimpleQueue[tuple[dict[str, Any], Future[int]]] = SimpleQueue()
        self.ids = itertools.count()

    def count_generated(self, body: dict[str, Any]) -> int:
        count: Future[int] = Future()
        self.arrivals.put((body, count))
        return count.result()

    def admit(self, body: dict[str, Any]) -> Any:
        settings = openvino_genai.GenerationConfig(
            max_new_tokens=body["max_tokens"],
            ignore_eos=body["ignore_eos"],
            apply_chat_template=False,
        )
        prompt = openvino.Tensor(np.array([body["prompt"]], dtype=np.int64))
        return self.pipeline.add_request(next(self.ids), prompt, settings)

    def run(self) -> None:
        handles: dict[Future[int], Any] = {}
        while True:
            if not handles or not self.arrivals.empty():
                body, count = self.arrivals.get()
                handles[count] = self.admit(body)
                continue
            self.pipeline.step()
            for count, handle in list(handles.items()):
                if handle.get_status() != openvino_genai.GenerationStatus.RUNNING:
                    count.set_result(sum(len(out.generated_ids) for out in handle.read_all()))
                    del handles[count]


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--cache-gib", type=int, default=4)
    parser.add_argument("--enable-prefix-caching", action="store_true")
    arguments = parser.parse_args()
    batcher = Batcher(arguments.folder, arguments.cache_gib, arguments.enable_prefix_caching)

    class Routes(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.answer({"data": [{"id": arguments.folder}]})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            total = len(body["prompt"]) + batcher.count_generated(body)
            self.answer({"usage": {"total_tokens": total}})

        def answer(self, body: object) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    listener = Listener(("127.0.0.1", arguments.port), Routes)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    batcher.run()


if __name__ == "__main__":
    main()
