"""Spreads a file of prompts, one a line, over a Ray cluster, and writes the answers as JSON lines.

    python examples/ray_data.py prompts.txt answers/ --replicas 2

Each replica is one engine. Relight replaces a worker that dies, and Ray replaces a whole replica.
"""

import argparse
from typing import Any

import ray

from relight import LLM, SamplingParams


class Answerer:
    def __init__(self, model: str, max_tokens: int) -> None:
        self.llm = LLM(model, max_model_len=2048, kv_cache_memory_bytes="256M")
        self.params = SamplingParams(temperature=0, max_tokens=max_tokens)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        chats = [[{"role": "user", "content": text}] for text in batch["text"]]
        outputs = self.llm.chat(chats, self.params, use_tqdm=False)
        return {"prompt": batch["text"], "answer": [each.outputs[0].text for each in outputs]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts")
    parser.add_argument("answers", help="a folder that every host can write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--cpus", type=float, default=1, help="to reserve for each replica")
    parser.add_argument("--gpus", type=float, default=0, help="likewise")
    arguments = parser.parse_args()

    prompts = ray.data.read_text(arguments.prompts, encoding="utf-8-sig")
    answers = prompts.repartition(4 * arguments.replicas).map_batches(
        Answerer,
        fn_constructor_args=(arguments.model, arguments.max_tokens),
        compute=ray.data.ActorPoolStrategy(size=arguments.replicas),
        batch_size=256,
        num_cpus=arguments.cpus,
        num_gpus=arguments.gpus,
    )
    answers.write_json(arguments.answers)


if __name__ == "__main__":
    main()
