"""A checkpoint whose weights are set so that it says what a test wants, whatever the client.

Its layer adds nothing, so each token decides the next. The chat template is Qwen3.5's, then a
cue: the token that leads to the reply for the last trigger that the conversation holds.
"""

import itertools
import json
import math
import shutil
from array import array

from harness import ROOT
from tiny_model import BYTE_TOKENS, END, TINY

FLAGS = [
    "--served-model-name=scripted",
    "--enable-prompt-tokens-details",
    "--enable-auto-tool-choice",
    "--tool-call-parser=qwen3_coder",
    "--reasoning-parser=qwen3",
]
TEMPLATE = ROOT / "tests/front/text/fixtures/templates/qwen3_5_think.jinja"
WIDTH, HEAD = 128, 32
PIECE = 8  # The bytes in a token of a reply, unless it needs more to be unique.


def reply(thought, text):
    return f"{thought}\n</think>\n\n{text}"


def call(name, **arguments):
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def _add_tokens(text, vocabulary):
    """Cuts the text into new tokens, which no merge leads to, and returns their ids."""
    by_id = {token: spelling for spelling, token in vocabulary.items()}
    rest = "".join(by_id[BYTE_TOKENS[byte]] for byte in text.encode())
    pieces = []
    while rest:
        sizes = range(PIECE, len(rest) + PIECE)
        taken = {*vocabulary, *pieces}
        piece = next((rest[:size] for size in sizes if rest[:size] not in taken), None)
        if piece is None:
            rest = pieces.pop() + rest
            piece = rest
        pieces.append(piece)
        rest = rest[len(piece) :]
    return [vocabulary.setdefault(piece, len(vocabulary)) for piece in pieces]


class _Tensor:
    def __init__(self, *shape, value=0):
        self.shape = shape
        self.values = array("f", [value] * math.prod(shape))


def _write_tensors(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        start = len(data)
        data += tensor.values.tobytes()
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode().ljust(4096)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def _weights(successors, size):
    """Each token of the script has an axis of its own. All others share the first, and end it."""
    embedding, head = _Tensor(size, WIDTH), _Tensor(size, WIDTH)
    axes = {token: axis for axis, token in enumerate(successors, start=1)}
    assert len(axes) < WIDTH, "The script is too long."
    for token in range(size):
        axis = axes.get(token, 0)
        embedding.values[token * WIDTH + axis] = 1
        head.values[successors.get(token, END) * WIDTH + axis] = 8
    ones = _Tensor(WIDTH, value=1)
    layer = {"input_layernorm": ones, "post_attention_layernorm": ones}
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"):
        layer[f"{name}_proj"] = _Tensor(HEAD, WIDTH)
    for name in ("self_attn.o", "mlp.down"):
        layer[f"{name}_proj"] = _Tensor(WIDTH, HEAD)
    tensors = {"model.embed_tokens": embedding, "model.norm": ones, "lm_head": head}
    tensors |= {f"model.layers.0.{name}": tensor for name, tensor in layer.items()}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def write(folder, script):
    """`script` maps triggers to replies, in the order of the conversation. Returns the folder."""
    tokenizer = json.loads((TINY / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    successors, cues = {}, ""
    for number, (trigger, text) in enumerate(script.items()):
        cue = f"<|cue {number}|>"
        chain = [vocabulary.setdefault(cue, len(vocabulary)), *_add_tokens(text, vocabulary), END]
        tokenizer["added_tokens"].append(
            tokenizer["added_tokens"][0] | {"id": chain[0], "content": cue}
        )
        successors.update(itertools.pairwise(chain))
        cues = f"{{% elif {json.dumps(trigger)} in said %}}{cue}{cues}"

    config = json.loads((TINY / "config.json").read_bytes())
    config |= {"hidden_size": WIDTH, "head_dim": HEAD, "intermediate_size": HEAD}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"vocab_size": len(vocabulary), "max_position_embeddings": 131072}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(TINY / "tokenizer_config.json", folder)
    choice = "{%- set said = messages | string %}{% if false %}" + cues + "{% endif %}"
    (folder / "chat_template.jinja").write_text(TEMPLATE.read_text() + choice)
    _write_tensors(folder / "model.safetensors", _weights(successors, len(vocabulary)))
    return folder
