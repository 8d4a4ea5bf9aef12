"""What the stages of scripts/gpu-check share. pytest does not collect their files by itself."""

import contextlib
import json
import math
import os
import random
import shutil
import struct
from pathlib import Path

from harness import ROOT, Server, wait_until

STAND_IN = "RELIGHT_STAND_IN" in os.environ
DEVICE = os.environ["RELIGHT_CHECK_DEVICE"]
SAME_BITS = {"VLLM_BATCH_INVARIANT": "1"}
TINY = ROOT / "tests/fixtures/tiny-llama"
TINY_VOCABULARY = 384
# Between two runs in bfloat16, in nats.
MEAN_ERROR = 0.1


def report(name, value, target=None, met=True):
    """Adds a line to the summary."""
    verdict = f"; the target is {target}{'' if met else ': MISSED'}" if target else ""
    with Path(os.environ["RELIGHT_FIGURES"]).open("a") as figures:
        print(f"{name}: {value}{verdict}", file=figures)


@contextlib.contextmanager
def small_server(*flags, model=TINY, device=DEVICE, dtype=None, length=1024, blocks=512, env=None):
    """It takes little of the card, and so starts quickly. No fast kernel may fail its trial."""
    sizes = ["--max-model-len", length, "--max-num-batched-tokens", 512, "--max-num-seqs", 16]
    # In float16, rounding is far smaller than any damage.
    sizes += ["--dtype", dtype or ("float16" if model == TINY else "auto")]
    sizes += ["--num-gpu-blocks-override", blocks]
    env = {"RELIGHT_STAND_IN_CAPABILITY": "90"} | (env or {})
    with Server("--device", device, *sizes, *flags, model=model, env=env) as server:
        yield server
        failed = [line for line in server.log().splitlines() if "failed its trial" in line]
        assert not failed, failed[0]


def run_until_restart(server, streams):
    """Inside `server.held()`: runs steps until an injected fault has struck all of these."""
    wait_until(lambda: all(stream.status for stream in streams), "the requests are accepted")
    chunks = lambda: sum(len(stream.chunks) for stream in streams)  # noqa: E731
    server.gate.run_until(server.restarts, "the workers are replaced", progress=chunks)
    assert all(s.chunks and s.is_open for s in streams), "The fault missed a stream."


def await_standby(server, ranks=1):
    wait_until(lambda: len(server.workers()) == 2 * ranks, "each rank has a standby")


def random_tokens(count, seed):
    """None is below 10, which leaves those for --inject-fault."""
    return random.Random(seed).choices(range(10, TINY_VOCABULARY), k=count)


def generate(server, prompt, count, **changes):
    usual = {"temperature": 0, "allowed_token_ids": list(range(10, TINY_VOCABULARY))}
    details = {"ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    return server.stream(prompt=prompt, max_tokens=count, **usual | details | changes)


def bits(stream):
    return stream.finished().token_ids(), stream.logprobs()


def score(server, tokens):
    """The logprob of each token but the first."""
    reply = server.complete(tokens, max_tokens=1, echo=True, logprobs=0)
    return reply["choices"][0]["logprobs"]["token_logprobs"][1 : len(tokens)]


def mean_error(actual, expected):
    return sum(abs(a - b) for a, b in zip(actual, expected, strict=True)) / len(expected)


def assert_follows(server, prompt, stream, count):
    """Each token has the logprob that the server gives it after all before it. A token that was
    lost or repeated, or KV that was damaged, would break that, and the last bits would not."""
    tokens = stream.finished().token_ids()
    assert len(tokens) == count
    again = score(server, prompt + tokens)[-count:]
    assert mean_error(stream.logprobs(), again) < MEAN_ERROR
    assert max(abs(a - b) for a, b in zip(stream.logprobs(), again, strict=True)) < 5 * MEAN_ERROR


def _random_bfloat16(count, fan_in):
    """Random signs and mantissas, with a size that keeps a layer's outputs near its inputs'."""
    values = bytearray(random.Random(fan_in).randbytes(2 * count))
    high_exponent = (127 - round(math.log2(fan_in) / 2) - 1) // 2
    values[1::2] = values[1::2].translate(bytes(b & 0x80 | high_exponent for b in range(256)))
    return memoryview(values)


def write_llama(folder, *, layers, hidden, wide, heads, kv_heads, vocabulary, experts=0):
    """A checkpoint with random weights, which is a Mixtral if it has experts. Returns the bytes of
    its layers, and of its head."""
    size = hidden // heads
    shapes = {"model.embed_tokens": (vocabulary, hidden), "lm_head": (vocabulary, hidden)}
    shapes["model.norm"] = (hidden,)
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (kv_heads * size, hidden),
        "self_attn.v_proj": (kv_heads * size, hidden),
        "self_attn.o_proj": (hidden, hidden),
    }
    mlp = [(wide, hidden), (wide, hidden), (hidden, wide)]
    if experts:
        layer["block_sparse_moe.gate"] = (experts, hidden)
    else:
        layer |= zip(["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"], mlp, strict=True)
    for i in range(experts):
        layer |= zip([f"block_sparse_moe.experts.{i}.w{n}" for n in "132"], mlp, strict=True)
    shapes |= {f"model.layers.{i}.{name}": s for i in range(layers) for name, s in layer.items()}

    shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("*.safetensors", "expected.json"))
    config = json.loads((TINY / "config.json").read_text()) | {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": wide,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": size,
        "vocab_size": vocabulary,
        "max_position_embeddings": 16384,
    }
    if experts:
        config |= {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
        config |= {"num_local_experts": experts, "num_experts_per_tok": 2}
    (folder / "config.json").write_text(json.dumps(config))

    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    # Matrices are cut from a pool at random places, which is as quick as the disk.
    piece = 1 << 21
    pools = {fan_in: _random_bfloat16(2 * piece, fan_in) for fan_in in (hidden, wide)}
    places = random.Random(0)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for shape in shapes.values():
            if len(shape) == 1:
                file.write(b"\x80\x3f" * hidden)
                continue
            for left in range(math.prod(shape), 0, -piece):
                start = 2 * places.randrange(piece)
                file.write(pools[shape[1]][start : start + 2 * min(left, piece)])
    return end - 4 * vocabulary * hidden, 2 * vocabulary * hidden
