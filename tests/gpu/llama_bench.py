"""Times llama.cpp on random weights of a given shape, with its own benchmark."""

import json
import math
import random
import shutil
import struct
import subprocess

PROGRAM = shutil.which("llama-bench")
ALIGNMENT = 32


def _random_halves(count):
    """Random signs and mantissas, of about 2^-7."""
    values = bytearray(random.Random(0).randbytes(2 * count))
    values[1::2] = values[1::2].translate(bytes(byte & 0x83 | 0x20 for byte in range(256)))
    return bytes(values)


def _random_codes(blocks):
    draw = random.Random(0)
    return b"".join(struct.pack("<e", 2**-9) + draw.randbytes(16) for _ in range(blocks))


# GGUF's number for each type, the bytes of 32 values, and some to repeat.
TYPES = {
    "F32": (0, 128, lambda: struct.pack("<f", 1) * 1024),
    "F16": (1, 64, lambda: _random_halves(1 << 20)),
    "Q4_0": (2, 18, lambda: _random_codes(1 << 15)),
}


def _text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value):
    if isinstance(value, str):
        return struct.pack("<I", 8) + _text(value)
    return (
        struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)
    )


def write_gguf(path, weights, *, layers, hidden, wide, heads, kv_heads, vocabulary):
    """A Llama with no tokenizer, whose matrices are all of the type `weights`."""
    facts = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": vocabulary,
        "llama.context_length": 16384,
        "llama.block_count": layers,
        "llama.embedding_length": hidden,
        "llama.feed_forward_length": wide,
        "llama.attention.head_count": heads,
        "llama.attention.head_count_kv": kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    # GGUF gives a matrix's inputs first.
    keys = (hidden, hidden // heads * kv_heads)
    layer = {"attn_norm": (hidden,), "attn_q": (hidden, hidden), "attn_k": keys, "attn_v": keys}
    layer |= {"attn_output": (hidden, hidden), "ffn_norm": (hidden,)}
    layer |= {"ffn_gate": (hidden, wide), "ffn_up": (hidden, wide), "ffn_down": (wide, hidden)}
    shapes = {"token_embd": (hidden, vocabulary), "output": (hidden, vocabulary)}
    shapes["output_norm"] = (hidden,)
    shapes |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}

    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(facts))
    header += b"".join(_text(key) + _value(value) for key, value in facts.items())
    tensors, offset = [], 0
    for name, shape in shapes.items():
        kind = weights if len(shape) == 2 else "F32"
        number, block_bytes, _ = TYPES[kind]
        header += _text(f"{name}.weight")
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, number, offset)
        size = math.prod(shape) // 32 * block_bytes
        size += -size % ALIGNMENT
        tensors.append((kind, size))
        offset += size

    pools = {kind: TYPES[kind][2]() for kind in (weights, "F32")}
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for kind, size in tensors:
            for left in range(size, 0, -len(pools[kind])):
                file.write(pools[kind][:left])


def tokens_per_second(path, prompt, output):
    """Its back ends and card, and its best speeds in reading a prompt and in writing."""
    command = [PROGRAM, "--model", path, "--n-prompt", prompt, "--n-gen", output]
    command += [
        "--n-gpu-layers",
        999,
        "--flash-attn",
        "0,1",
        "--repetitions",
        3,
        "--output",
        "json",
    ]
    runs = json.loads(subprocess.check_output([*map(str, command)]))
    reading = max(run["avg_ts"] for run in runs if run["n_prompt"])
    writing = max(run["avg_ts"] for run in runs if run["n_gen"])
    return runs[0]["backends"], runs[0]["gpu_info"], reading, writing
