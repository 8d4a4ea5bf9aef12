"""What the stages of scripts/gpu-check share. pytest does not collect their files by itself."""

import json
import math
import os
import random
import shutil
import struct
from pathlib import Path

from harness import ROOT, Server, wait_until

STAND_IN = "RELIGHT_STAND_IN" in os.environ
TINY = ROOT / "tests/fixtures/tiny-llama"
TINY_VOCABULARY = 384
# Between two runs in bfloat16, in nats.
MEAN_ERROR = 0.1


def report(name, value):
    """Adds a line to the summary."""
    with Path(os.environ["RELIGHT_FIGURES"]).open("a") as figures:
        print(f"{name}: {value}", file=figures)


def small_server(*flags, model=TINY, device="cuda"):
    """It takes little of the card, and so starts quickly."""
    sizes = ["--max-model-len", 1024, "--max-num-batched-tokens", 256, "--max-num-seqs", 16]
    if model == TINY:
        sizes += ["--dtype", "float16"]  # So that rounding is far smaller than any damage.
    return Server("--device", device, *sizes, "--num-gpu-blocks-override", 512, *flags, model=model)


def await_standby(server, ranks=1):
    wait_until(lambda: len(server.workers()) == 2 * ranks, "each rank has a standby")


def random_tokens(count, seed):
    """None is below 10, which leaves those for --inject-fault."""
    return random.Random(seed).choices(range(10, TINY_VOCABULARY), k=count)


def generate(server, prompt, count):
    return server.stream(
        prompt=prompt,
        max_tokens=count,
        temperature=0,
        ignore_eos=True,
        logprobs=0,
        return_token_ids=True,
        allowed_token_ids=list(range(10, TINY_VOCABULARY)),
    )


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


def write_llama(folder, *, layers, hidden, wide, heads, kv_heads, vocabulary):
    """A checkpoint with random weights. Returns the bytes that decoding one token reads."""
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
        "mlp.gate_proj": (wide, hidden),
        "mlp.up_proj": (wide, hidden),
        "mlp.down_proj": (hidden, wide),
    }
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
    }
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
    return end - 2 * vocabulary * hidden
