"""Races Relight against sentence-transformers on PyTorch, ONNX Runtime and OpenVINO.

Relight is called over HTTP, and the library in this process, at whichever batch size suits it best.
Each model, precision and workload prints one JSON line: the median texts a second, the median over
interleaved rounds of Relight's ratio to the fastest other, and the largest error in each one's
output against PyTorch's in float32. See docs/retrieval.md.
"""

import argparse
import base64
import contextlib
import itertools
import json
import os
import random
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

# These turn off the rivals' usage reports, and must come before they are imported.
os.environ |= {"CI": "true", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoConfig

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
ROOT = Path(__file__).parents[1]
EXPORTS = ROOT / "build/exports"
QUERY = "What happens to the finally clause when a function returns inside a try statement?"
# How many texts, and the least and the most words in each.
WORKLOADS = {"sentences": (128, 5, 30), "passages": (32, 40, 140), "one": (1, 12, 12)}
BATCH_SIZES = (8, 32)
SHORTEST_SECONDS = 0.1
# Some engines' threads spin for a while after a call, on the cores that the next one needs.
SETTLE_SECONDS = 0.1

Runner = Callable[[list[str]], Any]


def make_texts(count: int, least: int, most: int) -> list[str]:
    """English, from Python's own manual."""
    words = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics[name] for name in sorted(topics)))
    chance = random.Random(count)
    starts = chance.sample(range(len(words) - most), count)
    return [" ".join(words[start : start + chance.randint(least, most)]) for start in starts]


def is_ready(port: int) -> bool:
    with (
        contextlib.closing(HTTPConnection("127.0.0.1", port)) as link,
        contextlib.suppress(OSError),
    ):
        link.request("GET", "/ready")
        return link.getresponse().status == HTTPStatus.OK
    return False


@contextlib.contextmanager
def serving(program: str, name: str, dtype: str) -> Iterator[HTTPConnection]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "serve", name, f"--dtype={dtype}", "--host=127.0.0.1", f"--port={port}"]
    quiet = {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "3600", "VLLM_LOGGING_LEVEL": "WARNING"}
    with subprocess.Popen(command, env=os.environ | quiet) as server:
        try:
            while server.poll() is None and not is_ready(port):
                time.sleep(0.05)
            yield HTTPConnection("127.0.0.1", port)
        finally:
            server.terminate()


def ask_relight(link: HTTPConnection, reranks: bool, texts: list[str]) -> Any:
    def post(path: str, **body: Any) -> Any:
        link.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        return json.load(link.getresponse())["data"]

    if reranks:
        return [item["score"] for item in post("/score", queries=QUERY, documents=texts)]
    data = post("/v1/embeddings", input=texts, encoding_format="base64")
    return [np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in data]


def ask_library(model: Any, batch_size: int, texts: list[str]) -> Any:
    if isinstance(model, CrossEncoder):
        return model.predict([(QUERY, text) for text in texts], batch_size=batch_size)
    return model.encode(texts, batch_size=batch_size)


@cache
def load_rivals(name: str, kind: Any, dtype: str) -> dict[str, Any]:
    def exported(backend: str, **options: Any) -> Any:
        folder = EXPORTS / backend / name.strip("/")
        if not folder.exists():
            kind(name, backend=backend, model_kwargs={"export": True}).save_pretrained(str(folder))
        return kind(str(folder), backend=backend, device="cpu", model_kwargs=options)

    wide = dtype == "float32"
    return {
        "pytorch": kind(
            name, device="cpu", model_kwargs={"dtype": torch.float32 if wide else torch.bfloat16}
        ),
        # It has no 16-bit products on x86, so it runs in float32 in both races.
        "onnx": exported("onnx"),
        "openvino": exported(
            "openvino", ov_config={"INFERENCE_PRECISION_HINT": "f32" if wide else "bf16"}
        ),
    }


def measure(run: Runner, texts: list[str]) -> tuple[float, Any]:
    """Texts a second, and the output."""
    time.sleep(SETTLE_SECONDS)
    began, done = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < SHORTEST_SECONDS:
        output = run(texts)
        done += len(texts)
    return done / seconds, output


def race(runners: dict[str, list[Runner]], texts: list[str], exact: Any, rounds: int) -> Any:
    best, errors = {}, {}
    for name, ways in runners.items():
        trials = [(*measure(way, texts), way) for way in ways]
        _, output, best[name] = max(trials, key=lambda trial: trial[0])
        errors[name] = np.abs(np.array(output) - exact).max()
    laps = [{name: measure(run, texts)[0] for name, run in best.items()} for _ in range(rounds)]
    ratios = [lap["relight"] / max(v for k, v in lap.items() if k != "relight") for lap in laps]
    return {
        "ratio": round(statistics.median(ratios), 2),
        "texts_per_second": {n: round(statistics.median(lap[n] for lap in laps), 1) for n in best},
        "largest_error": {name: float(f"{error:.1g}") for name, error in errors.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], action="append")
    parser.add_argument("--workload", choices=WORKLOADS, action="append")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--program", default=str(ROOT / "build/bin/relight"))
    arguments = parser.parse_args()
    for name, dtype in itertools.product(
        arguments.models, arguments.dtype or ["float32", "float16"]
    ):
        reranks = AutoConfig.from_pretrained(name).architectures[0].endswith("Classification")
        kind = CrossEncoder if reranks else SentenceTransformer
        exact_model = load_rivals(name, kind, "float32")["pytorch"]
        rivals: dict[str, list[Runner]] = {
            rival: [partial(ask_library, model, size) for size in BATCH_SIZES]
            for rival, model in load_rivals(name, kind, dtype).items()
        }
        for ways in rivals.values():
            ways[0](make_texts(2, 5, 30))  # The first call compiles.
        with serving(arguments.program, name, dtype) as link:
            ours: list[Runner] = [partial(ask_relight, link, reranks)]
            runners = {"relight": ours, **rivals}
            for workload in arguments.workload or WORKLOADS:
                texts = make_texts(*WORKLOADS[workload])
                exact = ask_library(exact_model, BATCH_SIZES[0], texts)
                line = {"model": name, "dtype": dtype, "workload": workload}
                print(json.dumps(line | race(runners, texts, exact, arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
