"""Real checkpoints against their own libraries, and real rerank clients: `make test-retrieval`."""

import cohere
import numpy as np
import pytest
import torch
import transformers
from harness import Server
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from sentence_transformers import CrossEncoder, SentenceTransformer

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is well known for its museums.",
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "Ich heiße Wolfgang, und wohne in München. 東京は大きい。 🙂",
    "",
    "This film was a dull, lifeless mess, and Sarah Connor left before its end. " * 50,
]
FLOAT32 = {"dtype": torch.float32}
CUT = {"truncate_prompt_tokens": -1}


def assert_agrees(actual, expected):
    error = np.abs(np.array(actual) - np.array(expected)).max()
    print(f"The largest error is {error:.1g}.")
    assert error < 1e-3


def column(server, path, key, **body):
    return [entry[key] for entry in server.ok(path, **body)["data"]]


@pytest.fixture(scope="module")
def reranker():
    with Server(model=RERANKER) as server:
        yield server


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "ibm-granite/granite-embedding-small-english-r2",
    ],
)
def test_embeddings_agree(name):
    with Server("--dtype", "float32", model=name) as server:
        actual = column(server, "/v1/embeddings", "embedding", input=TEXTS, **CUT)
    model = SentenceTransformer(name, device="cpu", model_kwargs=FLOAT32)
    assert_agrees(actual, model.encode(TEXTS, batch_size=1))


def test_scores_agree(reranker):
    actual = column(reranker, "/score", "score", queries=QUERY, documents=TEXTS, **CUT)
    assert_agrees(actual, CrossEncoder(RERANKER, device="cpu").predict([(QUERY, t) for t in TEXTS]))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "Sequence"),
        ("dslim/bert-base-NER", "Token"),
    ],
)
def test_classes_agree(name, kind):
    with Server(model=name) as server:
        actual = column(server, "/pooling", "data", input=TEXTS, **CUT)
    model = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        inputs = (tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS)
        expected = [model(**each).logits[0].softmax(-1).numpy() for each in inputs]
    assert_agrees(np.vstack(actual), np.vstack(expected))


@pytest.mark.parametrize("client_class", [cohere.Client, cohere.ClientV2])
def test_coheres_sdk_reranks(reranker, client_class):
    client = client_class("no-key", base_url=reranker.url)
    reply = client.rerank(model=RERANKER, query=QUERY, documents=TEXTS[:3], top_n=2)
    assert [result.index for result in reply.results] == [1, 0]
    assert reply.results[0].relevance_score > 0 > reply.results[1].relevance_score


def test_langchain_compresses_documents(reranker):
    compressor = CohereRerank(
        model=RERANKER, cohere_api_key="no-key", base_url=reranker.url, top_n=1
    )
    (best,) = compressor.compress_documents([Document(text) for text in TEXTS[:3]], QUERY)
    assert best.page_content == TEXTS[1]
    assert best.metadata["relevance_score"] > 0
