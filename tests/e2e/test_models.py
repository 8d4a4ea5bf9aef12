"""Each kind of checkpoint, as a client sees it. tests/worker/models has every family and format."""

import json
import math
import shutil
from pathlib import Path

import pytest
from harness import ROOT, concurrently, refusal, wait_until

FIXTURES = ROOT / "tests/fixtures"
LORAS = ["--enable-lora", "--max-loras", 2, "--lora-modules"]
LORAS += [f"{name}={FIXTURES / f'tiny-lora-{name}'}" for name in "ab"]


def expected(name):
    return json.loads((FIXTURES / name / "expected.json").read_text())


def logprob_error(server, name, **body):
    record = expected(name)
    prompt = record["prompt"][:-1]
    (choice,) = server.complete(prompt, max_tokens=1, prompt_logprobs=0, **body)["choices"]
    rows = zip(prompt[1:], choice["prompt_logprobs"][1:], record["logprobs"], strict=False)
    errors = [abs(row[str(token)]["logprob"] - wanted) for token, row, wanted in rows]
    assert len(errors) == len(prompt) - 1
    return sum(errors) / len(errors)


def generate(server, tokens, seed=0, **body):
    body |= {"prompt": list(range(5, 30 + 7 * seed)), "max_tokens": tokens, "seed": seed}
    return server.stream(**body, ignore_eos=True, logprobs=0, return_token_ids=True)


def outcome(stream):
    return stream.finished().token_ids(), stream.logprobs()


def embed(server, texts):
    return [item["embedding"] for item in server.ok("/v1/embeddings", input=texts)["data"]]


@pytest.mark.parametrize(
    ("name", "flags", "bound"),
    [
        ("tiny-mixtral", ["--dtype", "float32"], 1e-4),
        ("gemma2", ["--dtype", "bfloat16", "--pipeline-parallel-size", 2], 0.03),
        ("tiny-llama", ["--quantization", "int8", "--kv-cache-dtype", "fp8"], 0.15),
        ("gptq-4bit-reordered", ["--quantization", "gptq", "--tensor-parallel-size", 2], 0.08),
        ("ct-w4a16-reordered-experts", ["--tensor-parallel-size", 2], 0.08),
    ],
)
def test_output_is_right_and_survives_a_changed_batch_and_a_killed_worker(
    serve, name, flags, bound
):
    longer = ["--hf-overrides", '{"max_position_embeddings": 4096}', "--max-model-len", 4096]
    server = serve(*flags, *longer, "--max-num-batched-tokens", 48, model=FIXTURES / name)
    assert logprob_error(server, name) < bound

    alone = outcome(generate(server, 200))
    with server.held():
        streams = [generate(server, 200, seed) for seed in range(4)]
        server.kill_worker(*streams)
    assert outcome(streams[0]) == alone
    assert all(len(stream.finished().token_ids()) == 200 for stream in streams)


@pytest.mark.parametrize("beside_transformers", [False, True])
def test_mistrals_files_are_served_as_mistral_common_reads_them(
    serve, tmp_path, beside_transformers
):
    name, flags = "native-ministral", []
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    if beside_transformers:
        shutil.copytree(FIXTURES / "gemma2", folder, dirs_exist_ok=True)
        flags = ["--config-format=mistral", "--load-format=mistral", "--tokenizer-mode=mistral"]
    server = serve(*flags, "--tensor-parallel-size", 2, model=folder)
    assert logprob_error(server, name) < 0.08

    record = json.loads((folder / "prompts.json").read_text())
    tokens = record["versions"]["v15"]["chats"]
    for index in (0, 5, 8):
        reply = server.ok(
            "/v1/chat/completions", **record["chats"][index], max_tokens=1, return_token_ids=True
        )
        assert reply["prompt_token_ids"] == tokens[index]

    parameters = {"type": "object", "properties": {}, "additionalProperties": False}
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    think, stop_thinking = 22, 23
    body = {"tools": tools, "tool_choice": "required", "max_tokens": 60, "temperature": 0}
    body |= {"logit_bias": {think: 50}, "thinking_token_budget": 3, "return_token_ids": True}
    (choice,) = server.ok("/v1/chat/completions", **record["chats"][0], **body)["choices"]
    assert choice["token_ids"][:5] == [think] * 4 + [stop_thinking]
    assert choice["message"]["tool_calls"][0]["function"]["name"] == "f"

    alone = outcome(generate(server, 200))
    with server.held():
        stream = generate(server, 200)
        server.kill_worker(stream)
    assert outcome(stream) == alone


@pytest.mark.parametrize("flag", ["--config-format", "--load-format", "--tokenizer-mode"])
def test_a_flag_for_files_that_are_absent_is_named(flag):
    assert f"leave out {flag} mistral" in refusal(flag, "mistral", model=FIXTURES / "tiny-llama")


def test_adapters_share_a_batch_and_survive_a_killed_worker(serve):
    server = serve("--dtype", "float32", *LORAS, model=FIXTURES / "tiny-llama")
    assert logprob_error(server, "tiny-lora-a", model="a") < 1e-4
    assert logprob_error(server, "tiny-lora-b", model="b") < 1e-4
    assert logprob_error(server, "tiny-llama") < 1e-4

    models = ["a", "b", server.model]
    alone = [outcome(generate(server, 200, model=model)) for model in models]
    with server.held():
        streams = [generate(server, 200, model=model) for model in models]
        server.kill_worker(*streams)
    assert [outcome(stream) for stream in streams] == alone


def test_adapters_of_tables_and_saved_modules_are_sharded_and_survive_kills(serve):
    names = ["lora-tables", "lora-saved-modules", "lora-tokens-by-module"]
    modules = [f"{name}={FIXTURES / name}" for name in names]
    flags = ["--dtype", "float32", "--tensor-parallel-size", 2, "--enable-lora", "--max-loras", 3]
    server = serve(*flags, "--lora-modules", *modules, model=FIXTURES / "qwen2")
    for name in names:
        assert logprob_error(server, name, model=name) < 1e-4

    models = [*names, server.model]
    alone = [outcome(generate(server, 40, model=model)) for model in models]
    for kill in (server.kill_worker, server.kill_keeper):
        with server.held():
            streams = [generate(server, 40, model=model) for model in models]
            kill(*streams)
        assert [outcome(stream) for stream in streams] == alone


def test_an_unloaded_adapter_is_freed_once_its_last_request_ends(serve):
    server = serve(
        "--dtype",
        "float32",
        "--enable-lora",
        model=FIXTURES / "qwen2",
        env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"},
    )

    def holds_adapter(process):
        open_files = [str(fd.resolve()) for fd in Path(f"/proc/{process.pid}/fd").iterdir()]
        mapped = Path(f"/proc/{process.pid}/maps").read_text()
        return any("relight-adapter." in text for text in [*open_files, mapped])

    def holders():
        return sum(map(holds_adapter, server.keepers() + server.workers()))

    # A worker that replaced another loads it, and so cannot look at the model's own tables.
    server.kill_worker()
    server.complete("Hello")
    path = str(FIXTURES / "lora-tables")
    assert server.post("/v1/load_lora_adapter", lora_name="a", lora_path=path).status_code == 200
    assert logprob_error(server, "lora-tables", model="a") < 1e-4
    alone = outcome(generate(server, 40, model="a"))
    with server.held():
        stream = generate(server, 40, model="a")
        stream.started(2)
        assert server.post("/v1/unload_lora_adapter", lora_name="a").status_code == 200
        assert holders() == 2
        server.kill_worker(stream)
    assert outcome(stream) == alone
    wait_until(lambda: not holders(), "the adapter's memory to be freed")
    assert logprob_error(server, "qwen2") < 1e-4


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tiny-bert", []),
        ("xlm-roberta", ["--tensor-parallel-size", 2, "--pipeline-parallel-size", 2]),
        ("qwen3-embedding", []),
        ("mistral-embedding", []),
    ],
)
def test_embeddings_match_sentence_transformers_in_any_batch(serve, name, flags):
    server = serve("--dtype", "float32", *flags, model=FIXTURES / name)
    record = expected(name)
    together = embed(server, record["texts"])
    for actual, wanted in zip(together, record["embeddings"], strict=True):
        assert math.dist(actual, wanted) < 1e-4 * math.hypot(*wanted)

    server.kill_worker()
    assert concurrently(lambda text: embed(server, text)[0], record["texts"]) == together
    assert 400 <= server.post("/v1/completions", prompt="Hello").status_code < 500


def test_an_empty_text_is_embedded_as_the_tokens_that_frame_it(serve, tmp_path):
    model = shutil.copytree(FIXTURES / "tiny-bert", tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_bytes())
    framing = {"type": "BertProcessing", "cls": ["<|im_start|>", 1], "sep": ["<|im_end|>", 2]}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer | {"post_processor": framing}))
    server = serve(model=model)
    assert embed(server, ["One", "", "Two"])[1] == embed(server, [[1, 2]])[0]


def test_a_checkpoint_that_would_be_misread_stops_start_up_by_name(tmp_path):
    def refused(name, overrides):
        return refusal("--hf-overrides", json.dumps(overrides), model=FIXTURES / name)

    assert "MambaForCausalLM" in refused("tiny-llama", {"architectures": ["MambaForCausalLM"]})
    assert "k_norm.weight" in refused("qwen3", {"architectures": ["LlamaForCausalLM"]})
    assert "[96, 64]" in refused("tiny-llama", {"intermediate_size": 96})

    copy = shutil.copytree(FIXTURES / "llama-biased", tmp_path / "model")
    shard = max(copy.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])
    assert f"{shard.name}: it is cut short" in refusal(model=copy)
    shard.unlink()
    assert f"{shard.name} is missing" in refusal(model=copy)


def test_a_quantized_checkpoint_is_not_quantized_again():
    assert "already quantized with awq" in refusal("--quantization", "int8", model=FIXTURES / "awq")


def test_an_impossible_split_lists_the_sizes_that_work():
    line = refusal("--tensor-parallel-size", 3, model=FIXTURES / "tiny-llama")
    assert "The sizes that work are 1, 2, 4." in line


def test_an_adapter_for_another_model_stops_start_up():
    flags = ["--enable-lora", "--lora-modules", f"other={FIXTURES / 'phi3-lora'}"]
    assert "lora_A.weight" in refusal(*flags, model=FIXTURES / "tiny-llama")


def test_trust_remote_code_runs_none(serve, tmp_path):
    copy = shutil.copytree(FIXTURES / "tiny-llama", tmp_path / "model")
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    auto_map = json.dumps({"auto_map": {"AutoModelForCausalLM": "custom.Model"}})
    serve("--trust-remote-code", "--hf-overrides", auto_map, model=copy).complete("Hello")
    assert not (tmp_path / "ran").exists()
