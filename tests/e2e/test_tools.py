"""Calls in each model's own format, from a model with random weights and a family's tokenizer."""

import json

import jsonschema
import pytest
from harness import ROOT, Server, concurrently, refusal
from test_structured import ASK, CHAT, PLACE, SCHEMAS, TINY, TOOLS, both_ways, joined, whole

BYTE_LEVEL = ROOT / "tests/front/text/fixtures/tokenizers/byte_level"
MARKERS = {
    "gemma": ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
    "harmony": ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|call|>", "<|constrain|>"],
    "glm": ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<think>", "</think>"],
}
STRICT = [{**tool, "function": {**tool["function"], "strict": True}} for tool in TOOLS]
FORCED = {"tools": TOOLS, "tool_choice": "required", "thinking_token_budget": 3}


def family_server(folder, markers, *flags):
    """With no parser flag: the markers are special tokens, and the template mentions them."""
    tokenizer = json.loads((BYTE_LEVEL / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": 342 + i, "content": marker} for i, marker in enumerate(markers)]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = (TINY / "chat_template.jinja").read_text().replace("tool_call>", "call>")
    (folder / "chat_template.jinja").write_text("{# " + " ".join(markers) + " #}" + template)
    return Server("--tokenizer", folder, *flags, model=TINY)


@pytest.fixture(scope="module", params=MARKERS)
def family(request, tmp_path_factory):
    with family_server(tmp_path_factory.mktemp("family"), MARKERS[request.param]) as server:
        server.family = request.param
        yield server


def token(server, text):
    (only,) = server.ok("/tokenize", prompt=text, add_special_tokens=False)["tokens"]
    return only


def check(calls):
    for name, arguments in calls:
        jsonschema.validate(json.loads(arguments), SCHEMAS[name])


def test_forced_calls_are_in_the_models_own_format(family):
    start = {"gemma": "<|channel>", "harmony": "<|channel|>analysis<|message|>", "glm": "<think>"}
    opening = family.ok("/tokenize", prompt=start[family.family], add_special_tokens=False)
    body = FORCED | {
        "parallel_tool_calls": False,
        "logit_bias": dict.fromkeys(opening["tokens"], 6),
    }
    thoughts = set()
    for seed in range(4):
        reasoning, content, calls, reason = both_ways(family, seed, **body)
        assert (content, len(calls), reason) == ("", 1, "tool_calls")
        check(calls)
        thoughts.add(reasoning)
    body = ASK | FORCED | {"seed": 1, "return_token_ids": True}
    tokens = family.ok(CHAT, **body)["choices"][0]["token_ids"]
    marker = {"gemma": "<tool_call|>", "harmony": "<|message|>", "glm": "</arg_value>"}
    assert token(family, marker[family.family]) in tokens
    assert any(thoughts), "The model may reason first."


def test_strict_tools_obey_their_schemas_beside_text_or_a_format(family):
    opener = {"gemma": "<|tool_call>", "harmony": "<|constrain|>", "glm": "<tool_call>"}
    eager = {"logit_bias": {token(family, opener[family.family]): 4}, "thinking_token_budget": 0}
    schema = {"type": "json_schema", "json_schema": {"name": "p", "schema": PLACE}}
    for more in [{}, {"response_format": schema}]:
        made = []
        for seed in range(8):
            _, content, calls, reason = whole(
                family, seed=seed, tools=STRICT, parallel_tool_calls=False, **eager | more
            )
            if reason != "length":
                made += calls
            if more and reason == "stop":
                jsonschema.validate(json.loads(content), PLACE)
        assert made
        check(made)


def test_every_dialect_gets_the_call(family):
    function = {"name": "weather", "parameters": PLACE}
    reply = family.ok(
        "/v1/responses",
        input="Hi",
        tools=[{"type": "function", **function}],
        tool_choice={"type": "function", "name": "weather"},
        thinking_token_budget=3,
        max_output_tokens=400,
        temperature=0,
    )
    check([(reply["output"][-1]["name"], reply["output"][-1]["arguments"])])
    reply = family.ok(
        "/v1/messages",
        **ASK,
        model=str(TINY),
        tools=[{"name": "weather", "input_schema": PLACE}],
        tool_choice={"type": "tool", "name": "weather"},
        thinking={"type": "enabled", "budget_tokens": 3},
        temperature=0,
    )
    assert reply["stop_reason"] == "tool_use"
    jsonschema.validate(reply["content"][-1]["input"], PLACE)


def test_a_constraint_binds_the_answer(family):
    body = {"structured_outputs": {"choice": ["yes", "no"]}, "thinking_token_budget": 3}
    assert {both_ways(family, seed, **body)[1] for seed in range(6)} <= {"yes", "no"}


def test_a_call_is_the_same_in_a_batch_and_across_a_killed_worker(family):
    def ask(i):
        return whole(family, seed=i, **FORCED | {"max_tokens": 60})

    assert concurrently(ask, range(8)) == [ask(i) for i in range(8)]

    words = {"properties": {"s": {"type": "string", "minLength": 2000}}, "required": ["s"]}
    tool = {"type": "function", "function": {"name": "f", "parameters": words}}
    body = ASK | FORCED | {"tools": [tool], "seed": 5, "max_tokens": 200}
    body["return_token_ids"] = True  # A chunk for each token, of the call's markup too.
    with family.held():
        struck = family.stream(CHAT, **body).started(110)
        family.kill_worker(struck)
    calm = whole(family, **body)
    assert len(calm[2][0][1]) > 90
    assert joined(struck) == calm


def test_the_servers_strict_level_and_closing_phrase_apply(tmp_path):
    flags = ["--tool-strict-level", "parameter", "--reasoning-parser", "glm45"]
    flags += ["--reasoning-config", '{"reasoning_end_str": "Enough.</think>"}']
    with family_server(tmp_path, MARKERS["glm"], *flags) as server:
        think, call = token(server, "<think>"), token(server, "<tool_call>")
        body = {"tools": TOOLS, "parallel_tool_calls": False}
        bias = {think: 30, call: 60}
        reasoning, _, calls, _ = both_ways(server, logit_bias=bias, thinking_token_budget=0, **body)
        assert (reasoning, len(calls)) == ("Enough.", 1)
        check(calls)

        # A call ends the reasoning, and is held to its schema all the same.
        reasoning, _, calls, _ = both_ways(server, logit_bias=bias, **body)
        assert (reasoning, len(calls)) == ("", 1)
        check(calls)


def test_parsers_can_be_turned_off(tmp_path):
    flags = ["--tool-call-parser", "none", "--reasoning-parser", "none"]
    with family_server(tmp_path, MARKERS["glm"], *flags) as server:
        assert server.post(CHAT, **ASK, tools=TOOLS).status_code == 400
        assert server.post(CHAT, **ASK, thinking_token_budget=1).status_code == 400
    assert "--tool-call-parser" in refusal("--enable-auto-tool-choice", model=TINY)
