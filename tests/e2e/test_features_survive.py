"""No feature's answer changes with its batch, or when its worker or front is killed half-way."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, concurrently, wait_until
from tiny_model import EVERY_FEATURE, LETTERS, TINY, A, spell

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
LENGTH = 150
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
STORY = {"prompt": "Once upon a time, in a land of many blocks,", "logprobs": 2}
SCHEMA = {
    "type": "object",
    "properties": {"note": {"type": "string", "pattern": "^[x-z]{90}$"}},
    "required": ["note"],
    "additionalProperties": False,
}
TOOLS = {"tools": [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}]}
HERMES = r'<tool_call>\{"name": "write", "arguments": \{"note": "[x-z]{70}"\}\}</tool_call>'
ENDLESS = {"ignore_eos": True}

FEATURES = {
    "greedy": (TEXT, STORY | ENDLESS | {"temperature": 0}),
    "filters": (TEXT, STORY | ENDLESS | {"top_k": 30, "top_p": 0.9, "min_p": 0.01}),
    "penalties": (TEXT, STORY | ENDLESS | {"frequency_penalty": 1, "repetition_penalty": 1.3}),
    "bad words": (TEXT, STORY | {"allowed_token_ids": spell("xyz"), "bad_words": ["xy", "zz"]}),
    "min tokens": (TEXT, STORY | {"logit_bias": {9: 100}, "stop_token_ids": [9], "min_tokens": 99}),
    "held-back stop": (TEXT, STORY | {"logit_bias": {A: 100}, "stop": "a" * 140}),
    "choices": (TEXT, ENDLESS | {"prompt": ["One", "Two"], "n": 2, "echo": True, "logprobs": 1}),
    "beams": (TEXT, STORY | ENDLESS | {"use_beam_search": True, "n": 3, "stream": False}),
    "prompt logprobs": (TEXT, STORY | ENDLESS | {"prompt_logprobs": 2, "stream": False}),
    "regex": (TEXT, STORY | {"structured_outputs": {"regex": "([x-z]{4} ){25}"}}),
    "schema": (CHAT, HELLO | {"structured_outputs": {"json": SCHEMA}, "logprobs": True}),
    "required call": (CHAT, HELLO | TOOLS | {"tool_choice": "required"}),
    "parsed call": (CHAT, HELLO | TOOLS | {"structured_outputs": {"regex": HERMES}}),
    "reasoning": (CHAT, HELLO | ENDLESS | {"reasoning_effort": "low", "thinking_token_budget": 70}),
    "responses": ("/v1/responses", ENDLESS | {"input": "Hello", "max_output_tokens": LENGTH}),
    "messages": ("/v1/messages", HELLO | ENDLESS),
    "generate": ("/generate", {"prompt": "Hello", "allowed_token_ids": LETTERS}),
}

# What differs between two replies that say the same.
PASSING = re.compile(r".*_?id|created.*|usage|sequence_number|signature")


def gather(value, path, found):
    """Collects the leaves by their path, so that it does not matter how chunks were cut."""
    if isinstance(value, dict):
        path += f"[{value.get('index', '')}]"
        for key, member in value.items():
            if not PASSING.fullmatch(key) and key not in ("index", "type", "object", "model"):
                gather(member, f"{path}.{key}", found)
    elif isinstance(value, list):
        for item in value:
            gather(item, path, found)
    elif value not in (None, ""):
        found[path] = found.get(path, "") + (value if isinstance(value, str) else f"{value!r},")
    return found


def answer(server, feature):
    path, body = FEATURES[feature]
    body = {"model": "tiny", "max_tokens": LENGTH, "seed": 5, "stream": True} | body
    reply = server.post(path, **body)
    assert reply.status_code == 200, (feature, reply.text)
    lines = [line.removeprefix(b"data: ") for line in reply.content.split(b"\n")]
    events = [json.loads(line) for line in lines if line.startswith(b"{")]
    if path == "/generate":
        events = events[-1:]
    if path == "/v1/responses":
        events = [{"delta": event.get("delta")} for event in events] + events[-1:]
    assert not any(event.get("error") for event in events), events[-1]
    return gather(events, "", {})


@pytest.fixture(scope="module")
def alone(shared_tiny_server):
    return {feature: answer(shared_tiny_server, feature) for feature in FEATURES}


def answers(server):
    return dict(zip(FEATURES, concurrently(lambda f: answer(server, f), FEATURES), strict=True))


def test_the_answers_hold_what_they_are_meant_to_test(alone):
    def holds(feature, ending):
        return any(path.endswith(ending) for path in alone[feature])

    assert holds("greedy", ".token_logprobs")
    assert holds("held-back stop", ".stop_reason")
    assert holds("required call", ".arguments")
    assert holds("parsed call", ".arguments")
    assert holds("reasoning", ".reasoning")
    assert holds("reasoning", ".content")
    assert holds("responses", ".delta")
    assert holds("messages", ".text")


def test_in_one_batch(tiny, alone):
    assert answers(tiny) == alone


def test_in_small_steps_with_too_little_memory(alone):
    flags = ["--max-model-len", 512, "--num-gpu-blocks-override", 60]
    with Server(*EVERY_FEATURE, *flags, "--max-num-batched-tokens", 19, model=TINY) as tight:
        assert answers(tight) == alone
        assert tight.metric("vllm:num_preemptions_total") > 0


@pytest.mark.parametrize("kill", [Server.kill_worker, Server.kill_front])
def test_with_a_process_killed(alone, kill):
    with Server(*EVERY_FEATURE, model=TINY) as server, ThreadPoolExecutor() as pool:
        with server.held():
            struck = pool.submit(answers, server)
            wait_until(lambda: server.open_requests() == len(FEATURES), "all are open")

            def generated():
                return server.metric("vllm:generation_tokens_total")

            server.gate.run_until(lambda: generated() >= 50 * len(FEATURES), "half-way", generated)
            assert server.open_requests() == len(FEATURES)
            kill(server)
        assert struck.result() == alone
