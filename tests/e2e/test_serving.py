"""A real model, and what any client of a server relies on."""

import json
import socket

import openai
import pytest
from harness import SMOL, refusal, wait_until
from tiny_model import BYTE_TOKENS, CONTEXT, LETTERS, TINY, VOCABULARY, spell

HELLO = [{"role": "user", "content": "Hello"}]


def test_a_real_model_answers_the_same_whole_and_streamed(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": SMOL, "messages": messages, "temperature": 0, "max_tokens": 12}
    whole = client.chat.completions.create(**request).choices[0].message.content
    chunks = client.chat.completions.create(**request, stream=True)
    assert "Paris" in whole
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole


def test_a_chat_is_rendered_by_the_template_and_tokenized_as_tokenize_says(tiny):
    tokens = tiny.chat("Hello", max_tokens=1, return_token_ids=True)["prompt_token_ids"]
    assert tiny.ok("/tokenize", messages=HELLO)["tokens"] == tokens
    rendered = tiny.ok("/detokenize", tokens=tokens)["prompt"]
    assert rendered == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"


def test_a_repeated_prompt_hits_the_cache_unless_its_salt_differs(tiny):
    def cached(**body):
        reply = tiny.complete(spell("A prompt that fills three blocks of 16 tokens each."), **body)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(), cached()] == [0, 48]
    assert [cached(cache_salt="a"), cached(cache_salt="b"), cached(cache_salt="a")] == [0, 0, 48]


def test_streamed_bytes_join_to_what_python_decodes(tiny):
    body = {"prompt": "Hi", "seed": 1, "max_tokens": 400, "return_token_ids": True}
    stream = tiny.stream(**body, allowed_token_ids=BYTE_TOKENS[0x70:]).finished()
    written = bytes(map(BYTE_TOKENS.index, stream.token_ids()))
    assert stream.text() == written.decode(errors="replace")


def test_a_request_may_gather_tokens_into_fewer_chunks(tiny):
    body = {"prompt": "Hi", "max_tokens": 12, "ignore_eos": True, "return_token_ids": True}
    choices = tiny.stream(**body, stream_interval=5).finished().choices()
    assert [len(choice["token_ids"]) for choice in choices] == [1, 5, 5, 1]


def test_a_reply_stops_at_the_end_of_the_context(tiny):
    reply = tiny.complete([5] * (CONTEXT - 3), max_tokens=100, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == CONTEXT
    assert reply["choices"][0]["finish_reason"] == "length"


def test_an_overlong_prompt_is_refused_with_both_lengths(tiny):
    reply = tiny.post("/v1/completions", prompt="x" * 9000)
    assert reply.status_code == 400
    assert f"maximum context length is {CONTEXT} tokens" in reply.text
    assert "9000 tokens" in reply.text


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("prompt", [VOCABULARY]),
        ("temperature", 2.1),
        ("top_p", 0),
        ("top_k", -2),
        ("min_p", 1.1),
        ("presence_penalty", -3),
        ("repetition_penalty", 0),
        ("max_tokens", CONTEXT + 1),
        ("min_tokens", 17),
        ("n", 16385),
        ("logprobs", 21),
        ("stop", [""]),
        ("stop", ["x"] * 65),
        ("stop_token_ids", [-1]),
        ("logit_bias", {VOCABULARY: 1}),
        ("allowed_token_ids", []),
        ("truncate_prompt_tokens", 0),
        ("guided_regex", "("),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_value_out_of_range_is_refused_by_name_before_a_stream_opens(tiny, field, value):
    stream = tiny.stream(**{"prompt": "Hi", field: value}).ended()
    assert (stream.status, stream.error["param"]) == (400, field)


@pytest.mark.parametrize("stream", [True, False])
def test_hanging_up_cancels_the_work(tiny, stream):
    aborted = tiny.metric("vllm:request_success_total", finished_reason="abort")
    body = {"prompt": "Hi", "n": 50, "max_tokens": 4000, "allowed_token_ids": LETTERS}
    text = json.dumps(body | {"stream": stream})
    head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n"
    with tiny.held():
        with socket.create_connection(("127.0.0.1", tiny.port)) as connection:
            connection.sendall((head + text).encode())
            wait_until(lambda: tiny.metric("vllm:num_requests_running") > 0, "it runs")
        wait_until(lambda: not tiny.open_requests(), "it is cancelled")
    tiny.idle()
    wait_until(lambda: not tiny.metric("vllm:kv_cache_usage_perc"), "its blocks are free")
    assert tiny.metric("vllm:request_success_total", finished_reason="abort") > aborted


@pytest.mark.parametrize(
    ("flag", "known"), [("--tool-call-parser", "hermes"), ("--reasoning-parser", "qwen3")]
)
def test_an_unknown_parser_stops_start_up(flag, known):
    complaint = refusal(flag, "nonesuch", model=TINY)
    assert "nonesuch" in complaint
    assert known in complaint


def test_a_busy_port_stops_start_up(tiny):
    assert "already in use" in refusal("--port", tiny.port, model=TINY)
