"""Windows and recurrent states, as a client sees them."""

import json
import signal

import pytest
from harness import ROOT, Server, refusal, relight

WINDOWED = ROOT / "tests/fixtures/gemma3"
RECURRENT = ROOT / "tests/fixtures/tiny-hybrid"
LONG = ["--hf-overrides", '{"max_position_embeddings": 8192}', "--enable-prompt-tokens-details"]
NGRAMS = json.dumps({"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1})
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1, "seed": 1, "n": 2},
    {"temperature": 0.6, "seed": 2, "logit_bias": dict.fromkeys(range(20, 24), 8)},
    {"temperature": 0, "frequency_penalty": 0.5},
]


def text(seed, length):
    return [5 + (seed * 131 + i * (i + seed)) % 300 for i in range(length)]


def start(server):
    """Streams whose prompts begin alike."""
    shown = {"max_tokens": 60, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    return [
        server.stream(prompt=text(0, 70) + text(i + 1, 20 + 9 * i), **shown, **sampling)
        for i, sampling in enumerate(SAMPLINGS)
    ]


def outcome(streams):
    return [(s.finished().token_ids(i), s.logprobs(i)) for s in streams for i in (0, 1)]


def beams(server):
    reply = server.complete(text(7, 45), max_tokens=24, use_beam_search=True, n=3)
    return [choice["text"] for choice in reply["choices"]]


def ask(server, prompt, max_tokens=1):
    """How many of its tokens were cached, and the reply's tokens."""
    reply = server.complete(prompt, max_tokens=max_tokens, ignore_eos=True, return_token_ids=True)
    details = reply["usage"].get("prompt_tokens_details") or {}
    return details.get("cached_tokens", 0), reply["choices"][0]["token_ids"]


@pytest.fixture(scope="module", params=[WINDOWED, RECURRENT], ids=["windowed", "recurrent"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def plain(model):
    """What comes of one sequence at a time, with nothing shared."""
    flags = ["--max-model-len", 256, "--max-num-seqs", 1, "--no-enable-prefix-caching"]
    with Server(*LONG, *flags, model=model) as server:
        return outcome(start(server)), beams(server)


@pytest.fixture(scope="module")
def roomy(model):
    with Server(*LONG, "--max-model-len", 1024, "--hang-timeout", 1, model=model) as server:
        yield server


@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGSTOP])
def test_a_kill_or_freeze_costs_only_the_step_in_flight(roomy, plain, sig):
    before = roomy.metric("relight:recomputed_tokens_total")
    with roomy.held():
        streams = start(roomy)
        for stream in streams:
            stream.started(6)
        roomy.kill_worker(*streams, sig=sig)
    assert outcome(streams) == plain[0]
    assert roomy.metric("relight:recomputed_tokens_total") - before <= 5


def test_beams_are_the_same_from_the_prefix_cache(roomy, plain):
    assert beams(roomy) == plain[1]


@pytest.mark.parametrize("stages", [1, 2])
def test_chunks_drafts_and_preemptions_change_no_bit(serve, model, plain, stages):
    flags = ["--max-model-len", 192, "--max-num-batched-tokens", 23, "-pp", stages]
    flags += ["--num-gpu-blocks-override", 12 if model == WINDOWED else 18]
    server = serve(*LONG, *flags, "--speculative-config", NGRAMS, model=model)
    with server.held():
        streams = start(server)
        server.kill_worker(streams[0])
    assert outcome(streams) == plain[0]
    accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
    assert 0 < accepted < server.metric("vllm:spec_decode_num_draft_tokens_total")
    assert server.metric("vllm:num_preemptions_total") > 0


def test_a_chats_next_turn_hits_with_or_without_the_earlier_reasoning(roomy):
    prompt = text(11, 305)
    _, reply = ask(roomy, prompt, 150)
    assert ask(roomy, prompt + reply + text(12, 30))[0] > len(prompt + reply) - 32
    assert ask(roomy, prompt[:-6] + reply[-20:] + text(12, 30))[0] > len(prompt) - 6 - 32


def test_a_system_prompt_hits_from_its_third_use(roomy, model):
    lost = roomy.metric("relight:prefix_cache_lost_hits_total")
    cached = [ask(roomy, text(20, 400) + text(user, 200))[0] for user in (21, 22, 23)]
    assert cached == [0, 400 if model == WINDOWED else 0, 400]
    assert roomy.metric("relight:prefix_cache_lost_hits_total") - lost == 400 - cached[1]


@pytest.mark.parametrize(
    ("model", "part", "most_recomputed"),
    [(WINDOWED, "kv", 250), (RECURRENT, "kv", 250), (RECURRENT, "state", 16)],
    scope="function",
)
def test_what_is_damaged_is_computed_again(serve, model, part, most_recomputed):
    fault = ["--inject-fault", f"corrupt-{part}-then-crash=40"]
    server = serve(*LONG, "--max-model-len", 512, *fault, model=model)
    body = {"max_tokens": 60, "ignore_eos": True, "logprobs": 0}
    hurt, calm = (server.complete(text(1, 200), cache_salt=salt, **body) for salt in "ab")
    assert hurt["choices"] == calm["choices"]
    assert server.metric("relight:damaged_kv_blocks_total") == 1
    assert 1 < server.metric("relight:recomputed_tokens_total") <= most_recomputed


def test_windows_let_a_context_outgrow_its_blocks(serve):
    flags = [*LONG, "--max-model-len", 700]
    small = serve(*flags, "--num-gpu-blocks-override", 16, model=WINDOWED)
    assert "a KV cache of 256 tokens" in small.log()
    assert small.metric("vllm:cache_config_info", num_gpu_blocks="16") == 1
    assert ask(small, text(1, 600), 100) == ask(serve(*flags, model=WINDOWED), text(1, 600), 100)
    assert small.metric("vllm:num_preemptions_total") == 0


@pytest.mark.parametrize(
    ("family", "full_share"),
    [("gemma3", 1 / 3), ("gemma4", 1 / 2), ("gemma4-moe", 1 / 2), ("gpt-oss", 1 / 2)],
)
def test_no_kv_is_pinned_outside_a_window(serve, family, full_share):
    """`full_share` is the part of a token's KV that belongs to layers without a window."""
    blocks, lines, window_lines = 100, 38, 2
    flags = ["--max-model-len", 700, "--num-gpu-blocks-override", blocks]
    overrides = {"max_position_embeddings": 8192}
    folder = ROOT / "tests/fixtures" / family
    if "text_config" in json.loads((folder / "config.json").read_text()):
        overrides = {"text_config": overrides}
    server = serve(*flags, "--hf-overrides", json.dumps(overrides), model=folder)
    with server.held():
        # Its prompt and all of its reply end in one line.
        stream = server.stream(
            prompt=text(1, 16 * lines - 15), max_tokens=14, ignore_eos=True, logprobs=0
        )
        stream.started(3)
        held = server.metric("vllm:kv_cache_usage_perc") * blocks
    stream.finished()
    assert held == pytest.approx(full_share * lines + (1 - full_share) * window_lines)


def test_a_crash_report_replays(serve, model, tmp_path):
    fault = ["--inject-fault", "crash-at-position=90"]
    server = serve(*fault, "--max-model-len", 256, "--crash-report-dir", tmp_path, model=model)
    body = {"prompt": text(1, 60), "max_tokens": 50, "ignore_eos": True}
    assert server.post("/v1/completions", **body).status_code == 400
    server.stop()
    report = min(tmp_path.glob("*.json"))
    assert "in flight then" in relight("replay", report, *fault).stdout
    assert relight("replay", report).returncode == 0


def test_a_crash_report_of_version_1_replays():
    report = [ROOT / "tests/e2e/samples/crash-report-v1.json", "--model", WINDOWED]
    assert (
        "in flight then" in relight("replay", *report, "--inject-fault=crash-at-position=70").stdout
    )
    assert relight("replay", *report).returncode == 0


def test_disabling_the_window_limits_the_context_to_it(serve):
    window = json.loads((WINDOWED / "config.json").read_text())["sliding_window"]
    server = serve("--disable-sliding-window", model=WINDOWED)
    assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == window
    too_long = ["--disable-sliding-window", "--max-model-len", window + 1]
    assert f"allows {window}" in refusal(*too_long, model=WINDOWED)
