"""Starts checkpoints of zeros that have the layer, head and expert counts of published models.

At its published size, each must get past the check of every tensor's name and shape. Narrowed to
about 2 GiB, it must load in little more than its packed size, and restart quickly. The files are
sparse, so they take no disk. tests/fixtures/make/real_sizes.py lists the models.
"""

import argparse
import itertools
import json
import math
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import ROOT, Server, relight

FIXTURES = ROOT / "tests/fixtures"
BYTES = {"F32": 4, "I32": 4, "BF16": 2, "F8_E4M3": 1, "U8": 1}
TENSORS_IN_A_SHARD = 1000
MOST_PEAK = 1.2
MOST_RESTART_SECONDS = 1.0


def tensors_of(model: dict[str, Any]) -> Iterator[tuple[str, str, list[int]]]:
    for pattern, dtype, shape, layers, experts in model["tensors"]:
        for numbers in itertools.product(layers or [0], range(experts or 1)):
            yield pattern.format(*numbers), dtype, shape


def noise(name: str, dtype: str, size: int) -> bytes:
    """Values that are finite, and that spread rows over the experts."""
    if "bias" in name:
        return bytes(size)
    if name.endswith("_scales"):
        return bytes([120]) * size
    tile = bytearray(random.randbytes(4 * 65537))
    if dtype != "U8":
        # The top byte has the sign and most of the exponent.
        tops = slice(BYTES[dtype] - 1, None, BYTES[dtype])
        tile[tops] = bytes(byte & 0x80 | 0x3C for byte in tile[tops])
    return bytes(tile * (size // len(tile) + 1))[:size]


def write_checkpoint(folder: Path, model: dict[str, Any], sparse: bool = True) -> int:
    """Returns how many tensors it has."""
    (folder / "config.json").write_text(json.dumps(model["config"]))
    for file in (FIXTURES / "tokenizer").iterdir():
        (folder / file.name).symlink_to(file)
    tensors = sorted(tensors_of(model))
    shard_of = {}
    for first in range(0, len(tensors), TENSORS_IN_A_SHARD):
        path = folder / f"model-{first}.safetensors"
        header, end = {}, 0
        for name, dtype, shape in tensors[first : first + TENSORS_IN_A_SHARD]:
            begin, end = end, end + math.prod(shape) * BYTES[dtype]
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
            shard_of[name] = path.name
        text = json.dumps(header).encode()
        with path.open("wb") as shard:
            shard.write(len(text).to_bytes(8, "little") + text)
            shard.truncate(shard.tell() + end)
            for name, dtype, shape in [] if sparse else tensors[first : first + TENSORS_IN_A_SHARD]:
                shard.write(noise(name, dtype, math.prod(shape) * BYTES[dtype]))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    return len(tensors)


def check_names_and_shapes(model: dict[str, Any]) -> None:
    """Stops it at the last step of the check, which reports the first tensor that had no use.

    A server would first read all the weights, for their digests, and this benchmark does not.
    """
    stray = "~stray"
    with tempfile.TemporaryDirectory() as folder:
        tensors = [*model["tensors"], [stray, "U8", [1], [], 0]]
        write_checkpoint(Path(folder), model | {"tensors": tensors})
        complaint = relight("bench", "roofline", folder).stderr
    if f"The tensor {stray} in" not in complaint:
        sys.exit(complaint)


def number_in(text: str, pattern: str) -> int:
    return int(re.findall(pattern, text)[0])


def measure(name: str, model: dict[str, Any]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        count = write_checkpoint(Path(folder), model)
        began = time.monotonic()
        with Server("--max-model-len", 4096, model=folder) as server:
            loading = time.monotonic() - began
            packed = number_in(server.log(), r"(\d+) MiB of weights")
            status = Path(f"/proc/{server.workers()[0].pid}/status").read_text()
            peak = number_in(status, r"VmHWM:\s+(\d+)") / 1024
            restarts = []
            for _ in range(3):
                began = time.monotonic()
                server.kill_worker()
                server.complete([1], max_tokens=1)
                restarts.append(time.monotonic() - began)
    restart = statistics.median(restarts)
    sizes = f"{count:,} | {packed:,} MiB | {loading:.1f} s | {peak / packed:.2f}"
    print(f"| {name} | {sizes} | {restart:.2f} s |", file=sys.stderr)
    return peak < MOST_PEAK * packed and restart < MOST_RESTART_SECONDS


def roofline(name: str, model: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), model, sparse=False)
        result = relight("bench", "roofline", folder, "--input-len", 2048, "--batch-size", 2)
    print(name, result.stdout, result.stderr, sep="\n", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of models; by default, all")
    parser.add_argument(
        "--size",
        choices=["narrow", "published", "short"],
        default="narrow",
        help="the size that is started; two short layers, of noise, get `relight bench roofline`",
    )
    options = parser.parse_args()
    print("| Model | Tensors | Packed | Start-up | Peak ÷ packed | Restart |", file=sys.stderr)
    failed = []
    for name, sizes in json.loads((FIXTURES / "real-sizes.json").read_text()).items():
        if options.only and not any(part in name for part in options.only):
            continue
        if options.size == "short":
            if "short" in sizes:
                roofline(name, sizes["short"])
            continue
        check_names_and_shapes(sizes["published"])
        if not measure(name, sizes[options.size]):
            failed.append(name)
    sys.exit(f"Past a bound: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
