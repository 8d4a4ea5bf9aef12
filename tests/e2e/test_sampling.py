"""Each sampling field, from the request's JSON to the worker and back."""

import json
import math
import shutil
from collections import Counter

import pytest
from harness import Server, wait_until
from tiny_model import END, LETTERS, TINY, VOCABULARY, A, spell

PROMPT = spell("the cat sat on the mat")


def choice(server, prompt=PROMPT, **body):
    return server.complete(prompt, return_token_ids=True, **body)["choices"][0]


def distributions(server, **body):
    """The tokens, and what the server reports for the whole vocabulary at each."""
    reply = choice(server, logprobs=-1, return_tokens_as_token_ids=True, ignore_eos=True, **body)
    rows = reply["logprobs"]["top_logprobs"]
    return reply["token_ids"], [
        [row.get(f"token_id:{token}", -9999) for token in range(VOCABULARY)] for row in rows
    ]


def log_softmax(logits):
    top = max(logits)
    total = top + math.log(sum(math.exp(logit - top) for logit in logits))
    return [logit - total for logit in logits]


def process(logits, output, body):
    """The logprobs to sample from, by vLLM's rules in vLLM's order."""
    logits, counts = list(logits), Counter(output)
    for token in range(VOCABULARY):
        if token not in body.get("allowed_token_ids", [token]):
            logits[token] = -math.inf
        logits[token] += body.get("logit_bias", {}).get(token, 0)
        if token in counts or token in PROMPT:
            penalty = body.get("repetition_penalty", 1)
            logits[token] *= 1 / penalty if logits[token] > 0 else penalty
        logits[token] -= counts[token] * body.get("frequency_penalty", 0)
        logits[token] -= (token in counts) * body.get("presence_penalty", 0)
        logits[token] /= body["temperature"]

    kept = sorted(range(VOCABULARY), key=lambda token: -logits[token])
    kept = [t for t in kept if math.exp(logits[t] - logits[kept[0]]) >= body.get("min_p", 0)]
    kept = kept[: body.get("top_k")]
    if "top_p" in body:
        chances = [math.exp(logprob) for logprob in log_softmax([logits[t] for t in kept])]
        kept = [t for i, t in enumerate(kept) if sum(chances[:i]) < body["top_p"]]
    return log_softmax([logits[t] if t in kept else -math.inf for t in range(VOCABULARY)])


@pytest.fixture(scope="module")
def raw_and_processed():
    def start(mode):
        return Server("--max-logprobs", -1, "--logprobs-mode", mode, model=TINY)

    with start("raw_logits") as raw, start("processed_logprobs") as processed:
        yield raw, processed


FIELDS = {
    "temperature": 0.6,
    "top_k": 9,
    "top_p": 0.7,
    "min_p": 0.05,
    "presence_penalty": 1.5,
    "frequency_penalty": -0.4,
    "repetition_penalty": 1.7,
    "logit_bias": {LETTERS[19]: 3, LETTERS[23]: -2.5},
    "allowed_token_ids": LETTERS,
}


@pytest.mark.parametrize("names", [*FIELDS, " ".join(FIELDS)], ids=lambda names: names[:20])
def test_the_distribution_is_that_of_vllms_rules(raw_and_processed, names):
    body = {"temperature": 1, "seed": 3} | {name: FIELDS[name] for name in names.split()}
    (tokens, raw), (same_tokens, processed) = (distributions(s, **body) for s in raw_and_processed)
    assert same_tokens == tokens
    for position, token in enumerate(tokens):
        expected = [max(value, -9999) for value in process(raw[position], tokens[:position], body)]
        assert processed[position] == pytest.approx(expected, abs=1e-3)
        assert expected[token] > -9999


def test_draws_follow_the_distribution(tiny):
    body = {"temperature": 1, "max_tokens": 1, "seed": 0, "n": 2000, "logprobs": 5}
    choices = tiny.complete(PROMPT, **body, return_tokens_as_token_ids=True)["choices"]
    drawn = Counter(c["logprobs"]["tokens"][0] for c in choices)
    for token, logprob in choices[0]["logprobs"]["top_logprobs"][0].items():
        expected = math.exp(logprob) * len(choices)
        assert abs(drawn[token] - expected) < 4 * math.sqrt(expected) + 1


def test_choice_i_is_what_seed_plus_i_gives_and_no_seed_is_a_new_one(tiny):
    body = {"temperature": 1, "ignore_eos": True}
    both = tiny.complete(["Ho", "Hi"], **body, n=2, seed=7, return_token_ids=True)["choices"]
    alone = [choice(tiny, prompt, **body, seed=s) for prompt in ("Ho", "Hi") for s in (7, 8)]
    assert [c["token_ids"] for c in both] == [c["token_ids"] for c in alone]
    assert choice(tiny, **body)["token_ids"] != choice(tiny, **body)["token_ids"]


def test_stop_strings(tiny):
    body = {"temperature": 1, "seed": 2, "max_tokens": 60, "allowed_token_ids": LETTERS}
    text = choice(tiny, **body)["text"]
    stop = text[20:25]
    before = text[: text.index(stop)]
    stopped = choice(tiny, **body, stop=[text[40:45], stop])
    assert (stopped["text"], stopped["stop_reason"]) == (before, stop)
    assert tiny.stream(prompt=PROMPT, **body, stop=stop).finished().text() == before
    assert choice(tiny, **body, stop=stop, include_stop_str_in_output=True)["text"] == before + stop
    assert choice(tiny, **body, stop=stop, min_tokens=30)["text"] == text


def test_the_end_of_text_and_stop_tokens(tiny):
    def ending(**body):
        reply = choice(tiny, **body)
        return len(reply["token_ids"]), reply["finish_reason"], reply["stop_reason"]

    eager = {"logit_bias": {END: 100}}
    assert ending(**eager, max_tokens=1) == (1, "stop", None)
    assert ending(**eager, min_tokens=4) == (5, "stop", None)
    assert ending(**eager, ignore_eos=True) == (16, "length", None)
    assert ending(logit_bias={A: 100}, stop_token_ids=[A], ignore_eos=True) == (1, "stop", A)
    shown = choice(tiny, **eager, ignore_eos=True, max_tokens=1, skip_special_tokens=False)
    assert shown["text"] == "<|im_end|>"


def test_bad_words_never_appear(tiny):
    body = {"temperature": 2, "seed": 1, "max_tokens": 200, "allowed_token_ids": spell("xyz")}
    assert "xy" in choice(tiny, **body)["text"]
    assert "xy" not in choice(tiny, **body, bad_words=["xy"])["text"]


def test_echo_scores_a_prompt_as_generating_it_did(tiny):
    made = choice(tiny, logprobs=0, ignore_eos=True)
    tokens = made["prompt_token_ids"] + made["token_ids"]
    scores = choice(tiny, tokens, echo=True, logprobs=1, max_tokens=0)["logprobs"]["token_logprobs"]
    assert (len(scores), scores[0]) == (len(tokens), None)
    assert scores[len(PROMPT) :] == made["logprobs"]["token_logprobs"]


def test_truncation_drops_the_start_unless_told_otherwise(tiny):
    def kept(**body):
        return choice(tiny, truncate_prompt_tokens=7, **body)["prompt_token_ids"]

    assert (kept(), kept(truncation_side="right")) == (spell("the mat"), spell("the cat"))


def test_beam_search_keeps_the_likeliest_at_each_step(tiny):
    beams = [([], 0.0)]
    for _ in range(4):
        longer = []
        for tokens, score in beams:
            body = {"max_tokens": 1, "logprobs": 3, "return_tokens_as_token_ids": True}
            (top,) = choice(tiny, [*PROMPT, *tokens], **body)["logprobs"]["top_logprobs"]
            longer += [([*tokens, int(t.split(":")[1])], score + p) for t, p in top.items()]
        beams = sorted(longer, key=lambda beam: -beam[1])[:3]
    body = {"use_beam_search": True, "n": 3, "max_tokens": 4, "ignore_eos": True}
    choices = tiny.complete(PROMPT, **body, return_token_ids=True)["choices"]
    assert [c["token_ids"] for c in choices] == [tokens for tokens, _ in beams]


def test_the_generation_config_gives_defaults_however_it_was_saved(serve, tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "model")
    config = json.dumps(
        {"top_k": 1, "eos_token_id": [END, A], "skip_special_tokens": False}, indent=1
    )
    (folder / "generation_config.json").write_text(config, "utf-8-sig", newline="\r\n")
    server = serve("--override-generation-config.max_new_tokens", 9, model=folder)
    greedy = choice(server, ignore_eos=True)["token_ids"]
    assert len(greedy) == 9
    assert choice(server, temperature=2, ignore_eos=True)["token_ids"] == greedy
    assert choice(server, temperature=2, ignore_eos=True, top_k=0, seed=1)["token_ids"] != greedy
    assert choice(server, logit_bias={A: 100})["token_ids"] == [A]
    special = {"logit_bias": {END: 100}, "ignore_eos": True, "max_tokens": 1}
    assert choice(server, **special)["text"] == "<|im_end|>"
    assert choice(server, **special, skip_special_tokens=True)["text"] == ""


def test_a_lower_priority_goes_first(serve_tiny):
    server = serve_tiny("--scheduling-policy", "priority", "--max-num-seqs", 1)
    body = {"prompt": "Hi", "max_tokens": 8, "ignore_eos": True, "return_token_ids": True}
    streams = {}
    with server.held():
        for priority in (-9, 5, -1, 2):
            streams[priority] = stream = server.stream(**body, priority=priority)
            wait_until(lambda stream=stream: stream.status, "it is accepted")
        for priority in sorted(streams):
            streams[priority].started()
            assert not any(streams[later].chunks for later in streams if later > priority)
