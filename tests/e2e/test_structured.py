"""Constraints, tool calls and reasoning. The model's weights are random, so it obeys nothing."""

import json
import re

import jsonschema
import pytest
from harness import ROOT, Server, concurrently, refusal

TINY = ROOT / "tests/fixtures/tiny-llama"
CHAT = "/v1/chat/completions"
ASK = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 400}
PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 6}, "days": {"$ref": "#/$defs/Days"}},
    "required": ["city", "days"],
    "additionalProperties": False,
    "$defs": {"Days": {"type": "integer", "minimum": 1, "maximum": 14}},
}
SWITCH = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
SCHEMAS = {"weather": PLACE, "switch": SWITCH}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()]
AUTO = ("--enable-auto-tool-choice", "--tool-call-parser")


@pytest.fixture(scope="module")
def hermes():
    with Server(*AUTO, "hermes", model=TINY) as server:
        yield server


@pytest.fixture(scope="module")
def thinker():
    # As in Qwen's tokenizer, <tool_call> is one token in this one.
    flags = ["--tokenizer", ROOT / "tests/front/text/fixtures/tokenizers/byte_level"]
    flags += ["--chat-template", TINY / "chat_template.jinja", "--reasoning-parser", "qwen3"]
    with Server(*AUTO, "hermes", *flags, model=TINY) as server:
        yield server


def whole(server, **body):
    """A chat's reasoning, content, calls and finish reason."""
    (choice,) = server.ok(CHAT, **ASK | body)["choices"]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    calls = [[function["name"], function["arguments"]] for function in functions]
    return message.get("reasoning") or "", message["content"] or "", calls, choice["finish_reason"]


def joined(stream):
    """The same, from a stream."""
    deltas = [choice["delta"] for choice in stream.finished().choices()]
    calls = {}
    for call in (call for delta in deltas for call in delta.get("tool_calls") or []):
        function = call["function"]
        if call["index"] not in calls:
            calls[call["index"]] = [function["name"], ""]
        calls[call["index"]][1] += function.get("arguments") or ""
    reasoning = "".join(delta.get("reasoning") or "" for delta in deltas)
    return reasoning, stream.text(), list(calls.values()), stream.finish_reason()


def both_ways(server, seed=1, **body):
    reply = whole(server, seed=seed, **body)
    assert joined(server.stream(CHAT, **ASK | body, seed=seed)) == reply
    return reply


def saying(text):
    """Makes the model write `text`. Unlike other constraints, a structural tag leaves calls on."""
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": text}}
    return {"response_format": tag}


@pytest.mark.parametrize(
    "body",
    [
        {"structured_outputs": {"json": PLACE}},
        {"structured_outputs": {"json": json.dumps(PLACE), "disable_any_whitespace": True}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": PLACE}}},
        {"guided_json": PLACE},
    ],
)
def test_a_schema_is_obeyed(hermes, body):
    for seed in range(3):
        _, content, _, reason = both_ways(hermes, seed, **body)
        assert reason == "stop"
        jsonschema.validate(json.loads(content), PLACE)


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"regex": r"\d{3}-[é東]{2}"}, "[0-9]{3}-[é東]{2}"),
        ({"choice": ["yes", "yes, sir", "no"]}, "yes|yes, sir|no"),
        ({"grammar": 'start: "<" WORD ">"\nWORD: /[a-z]{2,5}/'}, "<[a-z]{2,5}>"),
        ({"grammar": 'root ::= "(" root ")" | [0-9]'}, r"\(*[0-9]\)*"),
    ],
)
def test_other_constraints_hold_for_every_choice(hermes, constraint, pattern):
    reply = hermes.complete("A", structured_outputs=constraint, n=4, temperature=1, max_tokens=99)
    assert len(reply["choices"]) == 4
    assert all(re.fullmatch(pattern, choice["text"]) for choice in reply["choices"]), reply


def test_what_cannot_be_enforced_is_refused_by_name(hermes):
    unique = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    tool = {"type": "function", "function": {"name": "f", "parameters": unique}}
    for param, body in {
        "structured_outputs.json": {"structured_outputs": {"json": unique}},
        "guided_json": {"guided_json": unique, "stream": True},
        "tools": {"tools": [tool], "tool_choice": "required"},
    }.items():
        reply = hermes.post(CHAT, **ASK | body)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
        assert "uniqueItems" in reply.json()["error"]["message"]


def test_a_grammar_that_overflows_the_compiler_costs_only_its_request(hermes):
    chain = "start: a0\n" + "".join(f"a{i}: a{i + 1}\n" for i in range(50_000))
    reply = hermes.post(CHAT, **ASK, structured_outputs={"grammar": chain})
    assert (reply.status_code, "too complex" in reply.text) == (400, True)
    assert whole(hermes, structured_outputs={"choice": ["well"]})[1] == "well"


def test_forced_calls_obey_their_tools(hermes):
    named = {"type": "function", "function": {"name": "weather"}}
    for seed in range(4):
        _, content, calls, reason = both_ways(
            hermes, seed, tools=TOOLS, tool_choice="required", parallel_tool_calls=False
        )
        ((name, arguments),) = calls
        assert (content, reason) == ("", "tool_calls")
        jsonschema.validate(json.loads(arguments), SCHEMAS[name])

        _, _, ((name, arguments),), reason = both_ways(hermes, seed, tools=TOOLS, tool_choice=named)
        assert (name, reason) == ("weather", "stop")
        jsonschema.validate(json.loads(arguments), PLACE)


CALL = '{"name": "switch", "arguments": {"on": true}}'


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        ("hermes", f"<tool_call>\n{CALL}\n</tool_call>\n<tool_call>\n{CALL}\n</tool_call>"),
        ("llama3_json", f"{CALL}; {CALL}"),
        ("mistral", f"[TOOL_CALLS][{CALL}, {CALL}]"),
        ("granite", f"<|tool_call|>[{CALL}, {CALL}]"),
        ("pythonic", "[switch(on=True), switch(on=True)]"),
        ("qwen3_coder", "<function=switch>\n<parameter=on>\ntrue\n</parameter>\n</function>\n" * 2),
    ],
)
def test_each_parser_finds_its_calls(serve, parser, text):
    _, content, calls, reason = both_ways(
        serve(*AUTO, parser, model=TINY), tools=TOOLS, **saying(text)
    )
    assert (content, reason) == ("", "tool_calls")
    assert [(name, json.loads(given)) for name, given in calls] == [("switch", {"on": True})] * 2


def test_a_call_cut_short_finishes_with_length(hermes):
    start = '<tool_call>{"name": "weather", "arguments": {"city": "'
    reply = both_ways(hermes, tools=TOOLS, max_tokens=100, **saying(start + "東" * 200))
    _, content, ((name, arguments),), reason = reply
    assert (content, name, reason) == ("", "weather", "length")
    assert arguments.startswith('{"city": "東')


def test_a_constraint_waits_for_the_reasoning(thinker):
    thoughts = set()
    for seed in range(8):
        body = {"structured_outputs": {"json": PLACE}, "thinking_token_budget": 12}
        reasoning, content, _, _ = both_ways(thinker, seed, **body)
        jsonschema.validate(json.loads(content), PLACE)
        thoughts.add(reasoning)
    assert any(thoughts)


def test_a_tool_call_in_the_reasoning_does_not_escape_a_constraint(thinker):
    (call,) = thinker.ok("/tokenize", prompt="<tool_call>", add_special_tokens=False)["tokens"]
    body = {"structured_outputs": {"choice": ["yes"]}, "thinking_token_budget": 2}
    replies = [both_ways(thinker, seed, logit_bias={call: 100}, **body) for seed in range(8)]
    assert {content for _, content, _, _ in replies} == {"yes"}
    assert any("<tool_call>" in reasoning for reasoning, _, _, _ in replies)


def test_without_thinking_all_is_content(thinker):
    body = {"chat_template_kwargs": {"enable_thinking": False}} | saying("a</think>b")
    assert both_ways(thinker, **body)[:2] == ("", "a</think>b")


def test_a_busy_batch_changes_no_constrained_reply(hermes):
    def ask(i):
        kinds = [{"guided_json": PLACE}, {"tools": TOOLS, "tool_choice": "required"}, {}]
        return whole(hermes, seed=i, max_tokens=40, **kinds[i % 3])

    assert concurrently(ask, range(18)) == [ask(i) for i in range(18)]


def test_a_half_parsed_call_survives_a_killed_worker(thinker):
    words = {"type": "object", "properties": {"s": {"type": "string", "minLength": 3000}}}
    tool = {
        "type": "function",
        "function": {"name": "f", "parameters": words | {"required": ["s"]}},
    }
    body = {"tools": [tool], "tool_choice": "required", "thinking_token_budget": 4, "seed": 5}
    body = ASK | body | {"max_tokens": 700, "return_token_ids": True}  # A chunk for each token.
    with thinker.held():
        struck = thinker.stream(CHAT, **body).started(80)
        thinker.kill_worker(struck)
    calm = whole(thinker, **body)
    assert len(calm[2][0][1]) > 500
    assert joined(struck) == calm


def test_an_unknown_parser_stops_start_up():
    assert "hermes" in refusal(*AUTO, "hermez", model=TINY)
