"""OpenAI's and Anthropic's SDKs, unmodified, and checking each reply against their own types.

The tiny model cannot choose to call a tool, so a constraint puts the words in its mouth.
"""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from tiny_model import HIDDEN, LETTERS


class Place(pydantic.BaseModel):
    size: Literal["small", "large"]
    coastal: bool


class Trip(pydantic.BaseModel):
    place: Place


HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = Place.model_json_schema() | {"additionalProperties": False}
ARGUMENTS = {"size": "small", "coastal": True}
CALL = f"<tool_call>\n{json.dumps({'name': 'visit', 'arguments': ARGUMENTS})}\n</tool_call>"
SAYS_AND_CALLS = {"structured_outputs": {"choice": [f"Let me look.{CALL}"]}}
PLAIN = {"allowed_token_ids": LETTERS}


@pytest.fixture
def client(tiny):
    with openai.OpenAI(
        base_url=f"{tiny.url}/v1", api_key="none", max_retries=0, _strict_response_validation=True
    ) as client:
        yield client


@pytest.fixture
def messages(tiny):
    with anthropic.Anthropic(
        base_url=tiny.url, api_key="none", max_retries=0, _strict_response_validation=True
    ) as client:
        yield client.messages


def test_openai_models_and_errors(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tiny").id]
    with pytest.raises(openai.NotFoundError, match="nobody"):
        client.chat.completions.create(model="nobody", messages=HELLO)
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(model="tiny", messages=HELLO, top_p=7, stream=True)
    assert raised.value.param == "top_p"


def test_openai_stream_adds_up_to_the_whole_chat(client):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    request = {"model": "tiny", "messages": parts, "max_completion_tokens": 12, "seed": 1, "n": 2}
    request |= {"logprobs": True, "top_logprobs": 2, "stop": None, "extra_body": PLAIN}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as s:
        joined = s.until_done().current_completion_snapshot
    assert joined.usage.total_tokens == whole.usage.total_tokens
    for ours, theirs in zip(whole.choices, joined.choices, strict=True):
        assert len(ours.message.content) == len(ours.logprobs.content) == 12
        assert (ours.message.content, ours.logprobs) == (theirs.message.content, theirs.logprobs)


def test_openai_parses_a_nested_pydantic_model(client):
    request = {"model": "tiny", "temperature": 0}
    chat = client.chat.completions.parse(**request, messages=HELLO, response_format=Trip)
    response = client.responses.parse(**request, input="Hello", text_format=Trip)
    assert isinstance(response.output_parsed, Trip)
    assert chat.choices[0].message.parsed == response.output_parsed


def test_openai_tool_calls_and_their_results(client, tiny):
    tools = [{"type": "function", "function": {"name": "visit", "parameters": SCHEMA}}]
    request = {"model": "tiny", "messages": HELLO, "tools": tools, "max_tokens": 300, "seed": 1}
    with client.chat.completions.stream(**request, extra_body=SAYS_AND_CALLS) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Let me look.", "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == ("visit", ARGUMENTS)

    request["messages"] = [
        *HELLO,
        choice.message,
        {"role": "tool", "tool_call_id": call.id, "content": "Sunny"},
    ]
    reply = client.chat.completions.create(
        **request,
        tool_choice="required",
        parallel_tool_calls=False,
        extra_body={"return_prompt_text": True},
    )
    assert '"arguments": {"size": "small", "coastal": true}' in reply.prompt_text
    assert "<|im_start|>tool\nSunny" in reply.prompt_text
    Place.model_validate_json(reply.choices[0].message.tool_calls[0].function.arguments)


def test_a_call_cut_short_finishes_with_length(client):
    tools = [{"type": "function", "function": {"name": "visit", "parameters": SCHEMA}}]
    request = {"model": "tiny", "messages": HELLO, "tools": tools, "seed": 1}
    whole = client.chat.completions.create(**request, extra_body=SAYS_AND_CALLS)
    request["max_tokens"] = whole.usage.completion_tokens - 18
    (choice,) = client.chat.completions.create(**request, extra_body=SAYS_AND_CALLS).choices
    assert choice.finish_reason == "length"
    assert json.dumps(ARGUMENTS).startswith(choice.message.tool_calls[0].function.arguments)


def test_reasoning_ends_at_its_budget_and_only_then_does_the_constraint_bind(client, tiny):
    extra = {"thinking_token_budget": 10, "structured_outputs": {"choice": ["Yes"]}}
    reply = client.chat.completions.create(
        model="tiny", messages=HELLO, temperature=0, reasoning_effort="low", extra_body=extra
    )
    assert reply.choices[0].message.reasoning
    assert reply.choices[0].message.content == "Yes"
    marks = sum(tiny.ok("/tokenize", prompt=mark)["count"] for mark in ("<think>", "</think>"))
    assert reply.usage.completion_tokens_details.reasoning_tokens == 10 + marks


def test_openai_responses_stream_text_and_calls(client):
    tools = [{"type": "function", "name": "visit", "parameters": SCHEMA, "strict": False}]
    request = {"model": "tiny", "input": "Hello", "tools": tools, "extra_body": SAYS_AND_CALLS}
    with client.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    whole = client.responses.create(**request)
    assert "".join(deltas) == final.output_text == whole.output_text == "Let me look."
    assert json.loads(final.output[1].arguments) == ARGUMENTS

    result = {"type": "function_call_output", "call_id": whole.output[1].call_id, "output": "Sun"}
    request = {"model": "tiny", "input": [*HELLO, *whole.output, result], "extra_body": PLAIN}
    *_, last = client.responses.create(**request, max_output_tokens=3, stream=True)
    assert (last.type, last.response.usage.output_tokens) == ("response.incomplete", 3)


def test_openai_embeddings(serve_tiny):
    server = serve_tiny("--runner", "pooling")
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    packed = client.embeddings.create(model="tiny", input=["One", "Two"])  # It asks for base64.
    plain = server.ok("/v1/embeddings", input="Two")["data"][0]["embedding"]
    assert len(plain) == HIDDEN
    assert packed.data[1].embedding == plain != packed.data[0].embedding


def test_anthropic_messages(messages):
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    prompt = {"model": "tiny", "system": system, "messages": HELLO}
    request = prompt | {"max_tokens": 30, "extra_body": PLAIN | {"seed": 1}}
    whole = messages.create(**request)
    text, usage = whole.content[0].text, whole.usage
    assert (len(text), whole.stop_reason) == (30, "max_tokens")
    counted = messages.count_tokens(**prompt).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens

    with messages.stream(**request, stop_sequences=[text[20:]]) as stream:
        assert "".join(stream.text_stream) == text[:20]
        assert stream.get_final_message().stop_sequence == text[20:]
    with pytest.raises(anthropic.NotFoundError):
        messages.create(**request | {"model": "nobody"})


def test_anthropic_thinking_and_tool_use(messages):
    request = {"model": "tiny", "max_tokens": 300, "messages": HELLO}
    request["tools"] = [{"name": "visit", "input_schema": SCHEMA}]
    thinking = {"type": "enabled", "budget_tokens": 5}
    extra = SAYS_AND_CALLS | {"seed": 1}
    with messages.stream(**request, thinking=thinking, extra_body=extra) as stream:
        first = stream.get_final_message()
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use"]
    assert (first.content[2].input, first.stop_reason) == (ARGUMENTS, "tool_use")

    result = {"type": "tool_result", "tool_use_id": first.content[2].id, "content": "Sunny"}
    request["messages"] = [
        *HELLO,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = messages.create(**request, tool_choice={"type": "tool", "name": "visit"})
    Place.model_validate(second.content[0].input)
