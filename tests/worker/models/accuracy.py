"""Measures how far a model's logprobs are from those of transformers in float32.

    python tests/worker/models/accuracy.py MODEL "" "--quantization int4" QUANTIZED_FOLDER FILE.gguf

Each argument after the first is flags to serve MODEL with, another checkpoint of it to serve, or a
file for llama.cpp. This needs torch and transformers, and for llama.cpp, llama-cpp-python.
"""

import contextlib
import io
import pydoc_data.topics
import shlex
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).parents[2] / "e2e"))
from harness import Server

PASSAGES = 8
TOKENS = 256


def passages(model):
    """The first long topics of Python's own manual, which every machine has: prose and code."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    texts = (" ".join(text.split()) for text in pydoc_data.topics.topics.values())
    encoded = (tokenizer(text[: 8 * TOKENS]).input_ids for text in texts)
    return [ids[:TOKENS] for ids in encoded if len(ids) >= TOKENS][:PASSAGES]


def of_next_tokens(logits, ids):
    table = torch.as_tensor(logits)[: len(ids) - 1].log_softmax(-1)
    return table.gather(1, torch.tensor(ids[1:])[:, None])[:, 0]


def by_transformers(model, prompts):
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        return [of_next_tokens(network(torch.tensor([ids])).logits[0], ids) for ids in prompts]


def by_llama_cpp(file, prompts):
    from llama_cpp import Llama

    network = Llama(file, n_ctx=TOKENS, logits_all=True, verbose=False)
    for ids in prompts:
        network.reset()
        network.eval(ids)
        yield of_next_tokens(network.scores, ids)


def by_relight(model, flags, prompts):
    with Server("--max-model-len", 2 * TOKENS, *flags, model=model) as server:
        for ids in prompts:
            (choice,) = server.complete(ids, max_tokens=1, prompt_logprobs=0)["choices"]
            rows = zip(ids[1:], choice["prompt_logprobs"][1:], strict=True)
            yield torch.tensor([row[str(token)]["logprob"] for token, row in rows])


def score(model, candidate, prompts):
    if candidate.endswith(".gguf"):
        return by_llama_cpp(candidate, prompts)
    words = shlex.split(candidate)
    if words and not words[0].startswith("-"):
        model = words.pop(0)
    return by_relight(model, words, prompts)


def main(model, *candidates):
    prompts = passages(model)
    expected = torch.cat(by_transformers(model, prompts))
    print(f"Mean absolute error in nats, over {len(expected)} tokens:")
    for candidate in candidates:
        with contextlib.redirect_stdout(io.StringIO()):  # The harness prints each server's log.
            actual = torch.cat(list(score(model, candidate, prompts)))
        print(f"{(actual - expected).abs().mean():.5f}  {candidate or 'no flags'}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
