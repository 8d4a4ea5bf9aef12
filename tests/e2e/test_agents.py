"""Coding agents' dialects, on a model with a script. tests/clients runs the agents themselves."""

import json

import anthropic
import openai
import pytest
import scripted_model
from harness import ROOT, Server, concurrently, wait_until
from scripted_model import call, reply

BIG = 25 * 10**18 + 1
SCRIPT = {
    "Read note.txt": reply("I should look.", call("Read", file_path="note.txt", offset=BIG)),
    "periwinkle": reply("That was easy.", "It names a colour."),
    "Patch it": reply("A patch, then.", call("files__patch", input='*** Begin "Patch"\n+é')),
    "Go on": reply("Gladly.", "Here is some more of the same."),
}
PATCH = {"type": "custom", "name": "patch"}
TOOLS = [{"type": "namespace", "name": "files", "description": "Files.", "tools": [PATCH]}]
VOLATILE = {"id", "item_id", "call_id", "created_at", "usage", "created"}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    model = scripted_model.write(tmp_path_factory.mktemp("scripted"), SCRIPT)
    flags = [*scripted_model.FLAGS, "--api-key", "ann", "bob"]
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": 1}
    with Server(*flags, model=model, env=env, client={"headers": {"x-api-key": "ann"}}) as server:
        yield server


def responses(server, key="ann"):
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True
    ).responses


def recorded(agent):
    file = json.loads((ROOT / f"tests/front/api/fixtures/agents/{agent}.json").read_bytes())
    return file["path"], [request | {"model": "scripted"} for request in file["requests"]]


def without_volatile(value):
    if isinstance(value, list):
        return [without_volatile(item) for item in value]
    if isinstance(value, dict):
        return {k: without_volatile(v) for k, v in value.items() if k not in VOLATILE}
    return value


def finished(stream):
    assert (stream.ended().status, stream.error) == (200, None)
    return stream.chunks


def said(events):
    """Its deltas joined, which does not depend on how they were cut, and every other event."""
    deltas, others = "", []
    for event in without_volatile(events):
        event.pop("sequence_number", None)
        if event["type"].endswith(".delta"):
            deltas += event["delta"]
        elif event["type"] == "content_block_delta":
            deltas += "".join(text for key, text in event["delta"].items() if key != "type")
        else:
            others.append(event)
    return deltas, others


def test_streams_of_both_dialects_are_the_same_across_a_killed_worker(scripted):
    patch = {"input": "Patch it", "tools": TOOLS}
    bodies = [("/v1/responses", patch), ("/v1/responses", patch | {"background": True})]
    bodies += [(path, requests[0]) for path, requests in map(recorded, ["codex", "claude_code"])]
    calm = [said(finished(scripted.stream(path, **body))) for path, body in bodies]
    assert all(deltas for deltas, _ in calm)

    with scripted.held():
        streams = [scripted.stream(path, **body) for path, body in bodies]
        wait_until(lambda: all(stream.status for stream in streams), "all are accepted")
        for stream in streams:
            stream.started(5)
        scripted.kill_worker(*streams)
    assert [said(finished(stream)) for stream in streams] == calm


def test_claude_codes_next_turn_hits_the_cache_with_its_own_thinking_and_numbers(scripted):
    client = anthropic.Anthropic(base_url=scripted.url, api_key="ann", max_retries=0)
    request = recorded("claude_code")[1][0]
    messages = request.pop("messages")
    del request["stream"], request["model"], request["max_tokens"]

    def ask(digest):
        request["system"][0]["text"] = f"x-anthropic-billing-header: cch={digest};"
        body = {"model": "scripted", "max_tokens": 32000, "messages": messages}
        with client.messages.stream(**body, extra_body=request) as stream:
            return stream.get_final_message()

    first = ask("one")
    thinking, *_, use = first.content
    assert (thinking.thinking, use.input) == ("", {"file_path": "note.txt", "offset": BIG})
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "periwinkle"}
    messages += [
        {"role": "assistant", "content": [block.to_dict() for block in first.content]},
        {"role": "user", "content": [result]},
        {"role": "system", "content": "Mind the time."},
    ]
    second = ask("two")
    assert second.content[-1].text.strip() == "It names a colour."
    prompt = first.usage.input_tokens + first.usage.cache_read_input_tokens
    assert second.usage.cache_read_input_tokens >= prompt - 64 > 500  # All but a part of a block.

    def length():
        return scripted.ok(
            "/v1/messages/count_tokens", **request, model="scripted", messages=messages
        )["input_tokens"]

    with_thinking = length()
    messages[2]["content"][0]["signature"] = "from another server"
    assert length() < with_thinking


@pytest.mark.parametrize("strict", [False, True])
def test_only_a_strict_tools_schema_is_compiled(scripted, strict):
    schema = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
    tool = {"name": "f", "strict": strict}
    in_responses = scripted.post(
        "/v1/responses", input="Go on", tools=[tool | {"type": "function", "parameters": schema}]
    )
    in_messages = scripted.post(
        "/v1/messages",
        model="scripted",
        max_tokens=9,
        messages=[{"role": "user", "content": "Go on"}],
        tools=[tool | {"input_schema": schema}],
    )
    for answer in (in_responses, in_messages):
        assert answer.status_code == (400 if strict else 200), answer.text


def test_a_stored_conversation_is_the_same_as_one_sent_again_and_is_private(scripted):
    ann = responses(scripted)
    with ann.stream(model="scripted", input="Patch it", tools=TOOLS) as stream:
        first = stream.get_final_response()
    patch = first.output[-1]
    assert (patch.namespace, patch.name, patch.input) == ("files", "patch", '*** Begin "Patch"\n+é')

    result = [{"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Go on"}]
    second = ann.create(model="scripted", input=result, tools=TOOLS, previous_response_id=first.id)
    history = [{"role": "user", "content": "Patch it"}, *ann.retrieve(first.id).output, *result]
    again = ann.create(model="scripted", input=history, tools=TOOLS, store=False)
    assert second.output_text == again.output_text
    assert second.output_text.strip() == "Here is some more of the same."
    assert second.usage.input_tokens == again.usage.input_tokens > first.usage.total_tokens

    bob = responses(scripted, "bob")
    with pytest.raises(openai.NotFoundError):
        bob.retrieve(first.id)
    with pytest.raises(openai.NotFoundError):
        bob.create(model="scripted", input="Go on", previous_response_id=first.id)


def test_background_responses_outlive_a_worker_and_can_be_followed_or_cancelled(scripted):
    ann = responses(scripted)
    request = {"model": "scripted", "input": "Go on", "background": True}
    with scripted.held():
        kept, dropped = concurrently(lambda _: ann.create(**request), range(2))
        with ann.create(**request, stream=True) as events:
            followed = next(events).response
        assert (kept.status, ann.cancel(dropped.id).status) == ("queued", "cancelled")
        scripted.kill_worker()
    rest = list(ann.retrieve(followed.id, stream=True, starting_after=0))
    assert [event.sequence_number for event in rest] == list(range(1, len(rest) + 1))
    wait_until(lambda: ann.retrieve(kept.id).status == "completed", "it is done")
    assert ann.retrieve(kept.id).output_text == rest[-1].response.output_text != ""
    assert ann.retrieve(dropped.id).status == "cancelled"
