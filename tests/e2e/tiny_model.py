"""Facts about tests/fixtures/tiny-llama, which starts at once and talks nonsense."""

import json

from harness import ROOT

TINY = ROOT / "tests/fixtures/tiny-llama"
VOCABULARY, CONTEXT, HIDDEN, END = 384, 8192, 64, 2

# Flags for its server. A request turns reasoning on with `reasoning_effort`.
EVERY_FEATURE = [
    "--served-model-name=tiny",
    "--enable-prompt-tokens-details",
    "--enable-auto-tool-choice",
    "--tool-call-parser=hermes",
    "--reasoning-parser=qwen3",
    "--default-chat-template-kwargs.enable_thinking=false",
]


def _token_of_each_byte():
    vocabulary = json.loads((TINY / "tokenizer.json").read_bytes())["model"]["vocab"]
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    stand_ins = iter(range(256, 512))
    return [vocabulary[chr(b if b in printable else next(stand_ins))] for b in range(256)]


BYTE_TOKENS = _token_of_each_byte()


def spell(text):
    """A token for each byte."""
    return [BYTE_TOKENS[byte] for byte in text.encode()]


LETTERS = spell("abcdefghijklmnopqrstuvwxyz ")
A = LETTERS[0]
