"""Clients too heavy for `make test`, unmodified, against SmolLM2:

    pip install -r tests/clients/requirements.txt
    pytest tests/clients/trials.py

`vllm bench serve` is tried too if VLLM names vLLM's command.
"""

import json
import os
import subprocess
import sys
from typing import Literal

import pydantic
import pytest
from harness import SMOL, Server

# Nothing but the server under test is contacted, so the model must be in the cache.
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "VLLM_NO_USAGE_STATS": "1",
}

QUESTION = "What is the capital of France?"
ASK = [{"role": "user", "content": QUESTION}]


class City(pydantic.BaseModel):
    """Describes a city."""

    name: Literal["Paris", "Rome"]
    coastal: bool


@pytest.fixture(scope="module")
def url():
    flags = ["--max-model-len", 1024, "--enable-tokenizer-info-endpoint"]
    with Server(*flags, "--enable-auto-tool-choice", "--tool-call-parser", "hermes") as server:
        yield server.url


@pytest.fixture(params=["chat", "responses", "anthropic"])
def langchain_model(request, url):
    common = {"model": SMOL, "api_key": "none", "temperature": 0, "max_tokens": 60}
    if request.param == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(**common, base_url=url)
    from langchain_openai import ChatOpenAI

    responses = request.param == "responses"
    return ChatOpenAI(
        **common, base_url=f"{url}/v1", stream_usage=True, use_responses_api=responses
    )


def test_langchain_chats_and_counts_usage_once(langchain_model):
    whole = langchain_model.invoke(QUESTION)
    first, *rest = langchain_model.stream(QUESTION)
    joined = sum(rest, first)
    assert "Paris" in whole.text
    assert joined.text == whole.text
    assert joined.usage_metadata["total_tokens"] == whole.usage_metadata["total_tokens"]


def test_langchain_structures_output_and_calls_tools(langchain_model):
    from langchain_core.messages import ToolMessage

    assert isinstance(langchain_model.with_structured_output(City).invoke(QUESTION), City)
    asked = langchain_model.bind_tools([City], tool_choice="any").invoke(QUESTION)
    City(**asked.tool_calls[0]["args"])
    results = [ToolMessage("It is sunny.", tool_call_id=call["id"]) for call in asked.tool_calls]
    assert langchain_model.bind_tools([City]).invoke([QUESTION, asked, *results]).text


@pytest.mark.parametrize("provider", ["hosted_vllm", "openai"])
def test_litellm(url, provider):
    import litellm

    route = {"model": f"{provider}/{SMOL}", "api_base": f"{url}/v1", "api_key": "none"}
    route |= {"temperature": 0, "max_tokens": 40}
    whole = litellm.completion(**route, messages=ASK).choices[0].message.content
    chunks = litellm.completion(**route, messages=ASK, stream=True)
    assert "Paris" in whole
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole

    structured = litellm.completion(**route, messages=ASK, response_format=City)
    City.model_validate_json(structured.choices[0].message.content)
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**route, messages=[{"role": "user", "content": "word " * 2000}])


def evaluate(folder, task, *arguments):
    """Runs lm-eval on a task of three questions, and returns its scores."""
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    rows = [
        {"country": c, "city": city, "cities": [*capitals.values()]} for c, city in capitals.items()
    ]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    common = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}},
        "test_split": "test",
        "doc_to_text": "The capital of {{country}} is",
        "doc_to_target": "city",
    }
    (folder / "capitals.yaml").write_text(json.dumps(common | task))
    command = [sys.executable, "-m", "lm_eval", "--tasks", "capitals", "--include_path", folder]
    subprocess.run([*command, "--output_path", folder / "out", *arguments], check=True)
    (report,) = folder.glob("out/**/results*.json")
    return json.loads(report.read_text())["results"]["capitals"]


@pytest.mark.parametrize("tokenizer", ["huggingface", "remote"])
def test_lm_eval_scores_choices(url, tmp_path, tokenizer):
    task = {"output_type": "multiple_choice", "doc_to_choice": "cities"}
    server = f"model={SMOL},base_url={url}/v1/completions,tokenizer_backend={tokenizer}"
    flags = ["--model", "local-completions", "--model_args", server, "--batch_size", "4"]
    assert evaluate(tmp_path, task, *flags)["acc,none"] == 1


def test_lm_eval_generates(url, tmp_path):
    cities = {"function": "regex", "regex_pattern": "(Paris|Rome|Tokyo)"}
    task = {
        "output_type": "generate_until",
        "doc_to_text": "What is the capital of {{country}}?",
        "generation_kwargs": {"until": ["."], "max_gen_toks": 30},
        "filter_list": [{"name": "city", "filter": [cities, {"function": "take_first"}]}],
        "metric_list": [{"metric": "exact_match"}],
    }
    server = f"model={SMOL},base_url={url}/v1/chat/completions"
    flags = ["--model", "local-chat-completions", "--model_args", server, "--apply_chat_template"]
    assert evaluate(tmp_path, task, *flags)["exact_match,city"] == 1


@pytest.mark.skipif("VLLM" not in os.environ, reason="VLLM is not set")
@pytest.mark.parametrize(
    ("backend", "path"), [("openai", "completions"), ("openai-chat", "chat/completions")]
)
def test_vllm_bench_serve(url, tmp_path, backend, path):
    flags = "--num-prompts 6 --random-input-len 32 --random-output-len 8 --ignore-eos --save-result"
    target = ["--base-url", url, "--backend", backend, "--endpoint", f"/v1/{path}", "--model", SMOL]
    command = [os.environ["VLLM"], "bench", "serve", *target, *flags.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    (report,) = (json.loads(file.read_text()) for file in tmp_path.glob("*.json"))
    assert (report["completed"], report["total_output_tokens"]) == (6, 48)
