"""Writes a checkpoint of random BF16 weights, for timing a family that has recurrent layers.

    random_hybrid.py qwen3.5 FOLDER [--tokenizer OTHER_FOLDER]

Each has about 0.8B parameters and the head sizes of the published models, in the layout that
transformers reads. Its output is gibberish.
"""

import argparse
import json
import math
import random
import shutil
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Config = dict[str, Any]
Tensors = Iterator[tuple[str, list[int]]]

TINY_TOKENIZER = Path(__file__).parents[1] / "tests/fixtures/tokenizer"
POOL_VALUES = 1 << 20
COMMON = {
    "dtype": "bfloat16",
    "tie_word_embeddings": True,
    "max_position_embeddings": 32768,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

QWEN = COMMON | {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
}
GRANITE = COMMON | {
    "architectures": ["GraniteMoeHybridForCausalLM"],
    "model_type": "granitemoehybrid",
    "vocab_size": 100352,
    "hidden_size": 1536,
    "intermediate_size": 4096,
    "shared_intermediate_size": 4096,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "layer_types": (["mamba"] * 5 + ["attention"] + ["mamba"] * 4) * 2,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "attention_multiplier": 0.0078125,
    "position_embedding_type": "nope",
    "mamba_expand": 2,
    "mamba_n_heads": 48,
    "mamba_n_groups": 1,
    "mamba_d_state": 128,
    "mamba_d_conv": 4,
}
LFM2 = COMMON | {
    "architectures": ["Lfm2ForCausalLM"],
    "model_type": "lfm2",
    "vocab_size": 65536,
    "hidden_size": 1536,
    "intermediate_size": 6912,
    "block_auto_adjust_ff_dim": False,
    "layer_types": ["conv", "conv", "full_attention"] * 4 + ["conv", "full_attention"] * 2,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "conv_L_cache": 3,
}


def attention(config: Config, output: str = "o_proj", gated: bool = False) -> Tensors:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    size = config.get("head_dim", hidden // heads)
    yield "self_attn.q_proj.weight", [(1 + gated) * heads * size, hidden]
    yield "self_attn.k_proj.weight", [config["num_key_value_heads"] * size, hidden]
    yield "self_attn.v_proj.weight", [config["num_key_value_heads"] * size, hidden]
    yield f"self_attn.{output}.weight", [hidden, heads * size]


def norms(size: int, *names: str) -> Tensors:
    return ((f"{name}.weight", [size]) for name in names)


def mlp(config: Config, gate: str, up: str, down: str) -> Tensors:
    hidden, wide = config["hidden_size"], config["intermediate_size"]
    yield f"{gate}.weight", [wide, hidden]
    yield f"{up}.weight", [wide, hidden]
    yield f"{down}.weight", [hidden, wide]


def qwen_layer(config: Config, kind: str) -> Tensors:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    yield from norms(hidden, "input_layernorm", "post_attention_layernorm")
    yield from mlp(config, "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
    if kind == "full_attention":
        yield from attention(config, gated=True)
        yield from norms(config["head_dim"], "self_attn.q_norm", "self_attn.k_norm")
        return
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    for name, rows in {"qkv": channels, "z": values, "a": heads, "b": heads}.items():
        yield f"linear_attn.in_proj_{name}.weight", [rows, hidden]
    yield "linear_attn.conv1d.weight", [channels, 1, config["linear_conv_kernel_dim"]]
    yield "linear_attn.A_log", [heads]
    yield "linear_attn.dt_bias", [heads]
    yield from norms(config["linear_value_head_dim"], "linear_attn.norm")
    yield "linear_attn.out_proj.weight", [hidden, values]


def granite_layer(config: Config, kind: str) -> Tensors:
    hidden, wide, heads = (
        config["hidden_size"],
        config["intermediate_size"],
        config["mamba_n_heads"],
    )
    yield from norms(hidden, "input_layernorm", "post_attention_layernorm")
    yield "shared_mlp.input_linear.weight", [2 * wide, hidden]
    yield "shared_mlp.output_linear.weight", [hidden, wide]
    if kind == "attention":
        yield from attention(config)
        return
    values = config["mamba_expand"] * hidden
    channels = values + 2 * config["mamba_n_groups"] * config["mamba_d_state"]
    yield "mamba.in_proj.weight", [values + channels + heads, hidden]
    yield "mamba.conv1d.weight", [channels, 1, config["mamba_d_conv"]]
    yield "mamba.conv1d.bias", [channels]
    yield from ((f"mamba.{name}", [heads]) for name in ("A_log", "dt_bias", "D"))
    yield from norms(values, "mamba.norm")
    yield "mamba.out_proj.weight", [hidden, values]


def lfm2_layer(config: Config, kind: str) -> Tensors:
    hidden = config["hidden_size"]
    yield from norms(hidden, "operator_norm", "ffn_norm")
    yield from mlp(config, "feed_forward.w1", "feed_forward.w3", "feed_forward.w2")
    if kind == "full_attention":
        yield from attention(config, output="out_proj")
        size = hidden // config["num_attention_heads"]
        yield from norms(size, "self_attn.q_layernorm", "self_attn.k_layernorm")
        return
    yield "conv.in_proj.weight", [3 * hidden, hidden]
    yield "conv.conv.weight", [hidden, 1, config["conv_L_cache"]]
    yield "conv.out_proj.weight", [hidden, hidden]


# The config, a layer's tensors, and the name of the last norm.
MODELS: dict[str, tuple[Config, Callable[[Config, str], Tensors], str]] = {
    "qwen3.5": (QWEN, qwen_layer, "norm"),
    "granite4": (GRANITE, granite_layer, "norm"),
    "lfm2": (LFM2, lfm2_layer, "embedding_norm"),
}


def bfloat16s(count: int, mean: float, spread: float) -> bytes:
    return b"".join(struct.pack("<f", random.gauss(mean, spread))[2:] for _ in range(count))


def write_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # Matrices are cut from one pool at random places, which is quick and times the same.
    pool = bfloat16s(POOL_VALUES, 0, 0.02)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, shape in shapes.items():
            count = math.prod(shape)
            if len(shape) != 2:
                mean = -2 if name.endswith("A_log") else 1 if "norm" in name else 0
                file.write(bfloat16s(count, mean, 0.3))
                continue
            for done in range(0, count, POOL_VALUES // 2):
                start = 2 * random.randrange(POOL_VALUES // 2)
                file.write(pool[start : start + 2 * min(POOL_VALUES // 2, count - done)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", type=Path, default=TINY_TOKENIZER, help="a folder to copy")
    options = parser.parse_args()
    config, layer, last_norm = MODELS[options.model]
    shapes = {"model.embed_tokens.weight": [config["vocab_size"], config["hidden_size"]]}
    for index, kind in enumerate(config["layer_types"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer(config, kind)}
    shapes |= norms(config["hidden_size"], f"model.{last_norm}")

    options.folder.mkdir(parents=True, exist_ok=True)
    for pattern in ("tokenizer*", "chat_template*"):
        for file in options.tokenizer.glob(pattern):
            shutil.copyfile(file, options.folder / file.name)
    stated = config | {"num_hidden_layers": len(config["layer_types"])}
    (options.folder / "config.json").write_text(json.dumps(stated, indent=2) + "\n")
    random.seed(1)
    write_weights(options.folder / "model.safetensors", shapes)
    print(f"{sum(map(math.prod, shapes.values())) / 1e9:.2f}B parameters in {options.folder}")


if __name__ == "__main__":
    main()
