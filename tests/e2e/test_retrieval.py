"""Reranking, scoring, classifying and pooling, against the libraries that wrote the fixtures."""

import base64
import json
import math
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, Server, concurrently, refusal, relight, wait_until

FIXTURES = ROOT / "tests/fixtures"
QUERY = "What is the capital of France?"
DOCUMENTS = ["A lazy dog.", "Paris is a city.", "Hello, world!", "Once upon a time"]


def calls_of(name):
    return json.loads((FIXTURES / name / "expected.json").read_bytes())["calls"]


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, list) else [value]


def outputs(server, call):
    data = server.ok(call["path"], **call["body"])["data"]
    assert [entry["index"] for entry in data] == list(range(len(data)))
    keys = ("score", "probs", "embedding", "data")
    return [flat(entry[key]) for entry in data for key in keys if key in entry]


def scores(server, queries=QUERY, documents=DOCUMENTS, **body):
    data = server.ok("/v1/score", queries=queries, documents=documents, **body)["data"]
    return [entry["score"] for entry in data]


def complaint(server, path, **body):
    reply = server.post(path, **body)
    assert reply.status_code == 400, reply.text
    return reply.json()["error"]["message"]


@pytest.fixture(scope="module")
def reranker():
    with Server("--dtype", "float32", model=FIXTURES / "bert-reranker") as server:
        yield server


@pytest.mark.parametrize(
    "name",
    [
        "bert-reranker",
        "xlm-roberta-reranker",
        "modernbert-reranker",
        "qwen3-reranker",
        "bert-tagger",
        "distilbert-classifier",
        "modernbert-classifier",
        "qwen3-classifier",
        "mpnet",
        "embeddinggemma",
        "qwen3-embedding-templated",
    ],
)
def test_outputs_match_the_library_and_survive_a_changed_batch_and_a_killed_worker(serve, name):
    server = serve("--dtype", "float32", model=FIXTURES / name)
    calls = calls_of(name)
    alone = [outputs(server, call) for call in calls]
    for call, actual in zip(calls, alone, strict=True):
        assert flat(actual) == pytest.approx(flat(call["outputs"]), abs=1e-4), call["body"]

    with ThreadPoolExecutor(1) as pool, server.held():
        together = pool.submit(concurrently, lambda call: outputs(server, call), calls)
        wait_until(lambda: server.open_requests() == len(calls), "all are open")
        server.kill_worker()
    assert together.result() == alone


def test_a_rerank_outlives_its_front(serve):
    server = serve(model=FIXTURES / "bert-reranker")

    def ask():
        return server.ok("/rerank", query=QUERY, documents=DOCUMENTS)["results"]

    calm = ask()
    with ThreadPoolExecutor(1) as pool, server.held():
        struck = pool.submit(ask)
        wait_until(server.open_requests, "it is open")
        server.kill_front()
    assert struck.result() == calm


def test_rerank_orders_cuts_and_repeats_the_documents(reranker):
    ranked = sorted(enumerate(scores(reranker)), key=lambda pair: -pair[1])
    for path in ("/rerank", "/v1/rerank", "/v2/rerank", "/invocations"):
        reply = reranker.ok(path, query=QUERY, documents=DOCUMENTS, top_n=3)
        assert [(r["index"], r["relevance_score"]) for r in reply["results"]] == ranked[:3]
        assert [r["document"]["text"] for r in reply["results"]] == [
            DOCUMENTS[i] for i, _ in ranked[:3]
        ]
        assert reply["usage"]["total_tokens"] == reply["usage"]["prompt_tokens"] > 0

    objects = [{"text": DOCUMENTS[0]}, {"content": [{"type": "text", "text": DOCUMENTS[1]}]}]
    reply = reranker.ok(
        "/rerank", query=QUERY, documents=objects + DOCUMENTS[2:], return_documents=False, top_n=9
    )
    assert reply["results"] == [{"index": i, "relevance_score": score} for i, score in ranked]


def test_a_query_and_a_document_can_each_be_cut(reranker):
    cut = scores(
        reranker,
        "the the the",
        ["the the the"],
        max_tokens_per_query=1,
        max_tokens_per_doc=1,
        prompt_text="",
    )
    first = reranker.ok("/tokenize", prompt="the the the", add_special_tokens=False)["tokens"][:1]
    text = reranker.ok("/detokenize", tokens=first)["prompt"]
    assert cut == scores(reranker, text, [text], prompt_text="")


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/rerank", {"query": QUERY, "documents": []}, "from 1 to 2048"),
        ("/rerank", {"query": [QUERY], "documents": ["a"]}, "one text"),
        ("/rerank", {"query": QUERY, "documents": [7]}, "list of texts"),
        ("/rerank", {"query": QUERY, "documents": [{"content": [{"image_url": {}}]}]}, "texts"),
        ("/rerank", {"query": QUERY, "documents": ["a"], "top_n": -1}, "top_n"),
        ("/rerank", {"query": QUERY, "documents": ["a"], "rank_fields": ["title"]}, "rank_fields"),
        ("/rerank", {"query": QUERY, "documents": ["a"], "instruction": "Go."}, "instruction"),
        ("/rerank", {"query": QUERY, "documents": ["z" * 300]}, "truncate_prompt_tokens"),
        ("/rerank", {"query": QUERY, "documents": ["a"], "prompt_name": "no"}, "document, plain"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["c"]}, "one for each"),
        ("/score", {"data_1": "a"}, "data_2"),
        ("/pooling", {"input": "a", "task": "embed"}, "must be classify"),
        ("/classify", {"input": "a", "dimensions": 4}, "dimensions"),
        ("/v1/embeddings", {"input": "a"}, "no embeddings"),
        ("/v1/completions", {"prompt": "a"}, "does not generate"),
    ],
)
def test_a_bad_request_is_told_its_cause(reranker, path, body, cause):
    assert cause in complaint(reranker, path, **body)


def test_a_model_that_generates_neither_scores_nor_classifies(tiny):
    assert "Serve a reranker" in complaint(tiny, "/rerank", query="a", documents=["b"])
    assert "no head" in complaint(tiny, "/classify", input="a")
    assert "no head" in refusal("--convert", "classify", model=FIXTURES / "qwen3")


def test_a_class_is_named_by_its_label(serve):
    server = serve(model=FIXTURES / "distilbert-classifier")
    for entry in server.ok("/classify", input=DOCUMENTS)["data"]:
        assert entry["label"] == ["bad", "so-so", "good"][entry["probs"].index(max(entry["probs"]))]
        assert entry["num_classes"] == 3
    assert "one number" in complaint(server, "/score", queries="a", documents="b")


def test_vllms_way_to_serve_qwen3_reranker_gives_the_same_scores(serve, tmp_path):
    folder = shutil.copytree(FIXTURES / "qwen3-reranker", tmp_path / "model")
    (folder / "modules.json").unlink()
    overrides = {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": ["n", "y"],
        "is_original_qwen3_reranker": True,
    }
    server = serve(
        *("--dtype", "float32", "--runner", "pooling", "--hf-overrides", json.dumps(overrides)),
        *("--chat-template", folder / "chat_template.jinja", "--max-num-batched-tokens", 32),
        model=folder,
    )
    call = calls_of("qwen3-reranker")[0]
    first = scores(server, **call["body"], prompt_text="Judge.")
    assert first == pytest.approx(flat(call["outputs"]), abs=1e-4)
    assert scores(server, **call["body"], prompt_text="Judge.") == first
    assert server.metric("vllm:prefix_cache_hits_total") > 0
    assert scores(server, **call["body"], prompt_text="Judge.", instruction="Now:") != first


def test_an_embedder_can_give_each_token_and_score_by_their_best_matches(serve):
    server = serve("--pooler-config", '{"task": "token_embed"}', model=FIXTURES / "tiny-bert")
    reply = server.ok("/pooling", input=[QUERY, DOCUMENTS[0]], task="token_embed")
    query, document = (entry["data"] for entry in reply["data"])
    assert len(query) + len(document) == reply["usage"]["prompt_tokens"]
    assert [math.hypot(*token) for token in query] == pytest.approx([1] * len(query), abs=1e-5)

    best = [max(sum(a * b for a, b in zip(q, d, strict=True)) for d in document) for q in query]
    assert scores(server, QUERY, DOCUMENTS[:1]) == pytest.approx([sum(best)], abs=1e-4)

    packed = server.ok("/pooling", input=QUERY, encoding_format="base64")["data"][0]["data"]
    values = [value for (value,) in struct.iter_unpack("f", base64.b64decode(packed))]
    assert values == pytest.approx(flat(query))
    described = server.post("/pooling", input=QUERY, encoding_format="bytes").headers["metadata"]
    assert json.loads(described)["data"][0]["shape"] == [len(query), 32]
    assert "/pooling" in complaint(server, "/v1/embeddings", input="a")


def test_a_batch_file_reranks_scores_and_classifies(reranker, tmp_path):
    bodies = {
        "/v1/rerank": {"query": QUERY, "documents": DOCUMENTS},
        "/score": {"text_1": QUERY, "text_2": DOCUMENTS},
        "/classify": {"input": DOCUMENTS},
        "/pooling": {"input": DOCUMENTS},
    }
    lines = (json.dumps({"custom_id": url, "url": url, "body": b}) for url, b in bodies.items())
    (tmp_path / "in").write_text("\n".join(lines))
    files = ("-i", tmp_path / "in", "-o", tmp_path / "out")
    assert (
        relight("run-batch", "--model", reranker.model, "--dtype", "float32", *files).returncode
        == 0
    )
    results = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert len(results) == len(bodies)
    for result in results:
        served = reranker.ok(result["custom_id"], **bodies[result["custom_id"]])
        key = "results" if "results" in served else "data"
        assert result["response"]["body"][key] == served[key]
