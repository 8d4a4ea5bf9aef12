"""Times the first token after a picture, on running servers and in transformers, by turns.

    pictures.py relight=8000 vllm=8001
    pictures.py relight=8000 --check

It needs torch, torchvision, transformers and Pillow. Each round has a new drawing, so no cache
helps. A ratio is the median over the rounds of a rival's time divided by the first server's.
`--check` compares the first server's reply with that of transformers in float32 instead.
"""

import argparse
import base64
import io
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from PIL import Image, ImageDraw
from race import SETTLE_SECONDS, Server

QUESTION = "Describe this drawing."


def drawing(seed: int, size: tuple[int, int]) -> bytes:
    pick = random.Random(seed)
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    # Faint dots, so that no tile is like another.
    for _ in range(2000):
        draw.point((pick.randrange(size[0]), pick.randrange(size[1])), "#f0f0f0")
    side = min(size) // 3
    x, y = pick.randrange(side // 2), pick.randrange(side)
    draw.ellipse((x, y, x + side, y + side), "red")
    draw.rectangle((size[0] - x - side, side, size[0] - x, 2 * side), "blue")
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def ask(server: Server, file: bytes, **fields: Any) -> Any:
    url = "data:image/png;base64," + base64.b64encode(file).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    body = {"model": server.model, "messages": [{"role": "user", "content": parts}]}
    return server.call("chat/completions", body | {"temperature": 0, "max_tokens": 1} | fields)


class Transformers:
    def __init__(self, name: str, dtype: str) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)

    def read(self, file: bytes) -> Any:
        parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": parts}], add_generation_prompt=True
        )
        return self.processor(text=text, images=[Image.open(io.BytesIO(file))], return_tensors="pt")

    def first_token(self, file: bytes) -> None:
        self.model.generate(**self.read(file), max_new_tokens=1, do_sample=False)

    def check(self, server: Server, file: bytes) -> None:
        reply = ask(server, file, max_tokens=32, logprobs=True, return_token_ids=True)
        (choice,) = reply["choices"]
        inputs = self.read(file)
        assert reply["prompt_token_ids"] == inputs["input_ids"][0].tolist(), "The prompts differ."
        tokens = torch.tensor(choice["token_ids"])
        ids = torch.cat([inputs["input_ids"], tokens[None, :-1]], 1)
        with torch.no_grad():
            logits = self.model(ids, pixel_values=inputs["pixel_values"]).logits[0, -len(tokens) :]
        theirs = logits.log_softmax(-1).gather(1, tokens[:, None])[:, 0]
        ours = torch.tensor([entry["logprob"] for entry in choice["logprobs"]["content"]])
        errors = (ours - theirs).abs()
        print(f"{len(reply['prompt_token_ids'])} prompt tokens:{choice['message']['content']}")
        print(f"Logprobs differ by {errors.mean():.4f} on average, and {errors.max():.4f} at most.")


def race(rivals: dict[str, Callable[[bytes], Any]], rounds: int, size: tuple[int, int]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for run in rivals.values():
        run(drawing(random.getrandbits(32), (size[0], size[0] // 4)))  # To warm up.
    for _ in range(rounds):
        file = drawing(random.getrandbits(32), size)
        for name, run in rivals.items():
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            run(file)
            seconds[name].append(time.perf_counter() - began)
    first = next(iter(seconds.values()))
    for name, times in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(times, first, strict=True)]
        print(
            f"{name}: {statistics.median(times):.2f} s, {statistics.median(ratios):.2f} times as "
            f"long ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", metavar="NAME=PORT")
    parser.add_argument("--dtypes", nargs="*", default=["bfloat16"], help="of transformers")
    parser.add_argument("--size", type=int, nargs=2, default=[640, 480])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--check", action="store_true")
    flags = parser.parse_args()
    servers = {
        name: Server(int(port)) for name, port in (each.split("=") for each in flags.servers)
    }
    judged = next(iter(servers.values()))
    if flags.check:
        return Transformers(judged.model, "float32").check(judged, drawing(1, tuple(flags.size)))
    rivals: dict[str, Callable[[bytes], Any]] = {n: partial(ask, s) for n, s in servers.items()}
    for dtype in flags.dtypes:
        rivals[f"transformers, {dtype}"] = Transformers(judged.model, dtype).first_token
    return race(rivals, flags.rounds, tuple(flags.size))


if __name__ == "__main__":
    main()
