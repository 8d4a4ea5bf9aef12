#!/usr/bin/env python3
"""Lists the flags of `vllm serve` that Relight's table lacks, and fails if there are any.

It reads vLLM's source, and neither installs nor runs it.
"""

import argparse
import ast
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
# vLLM has moved these between releases.
SOURCES = re.compile(r"(^|/)(engine/arg_utils|entrypoints/(\w+/)?cli_args)\.py$")


def read_sources(release: str) -> Iterator[str]:
    if Path(release).is_dir():
        paths = (path for path in Path(release).rglob("*.py") if SOURCES.search(path.as_posix()))
        yield from (path.read_text(encoding="utf-8") for path in paths)
        return
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, f"vllm=={release}"], check=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            yield from (wheel.read(n).decode() for n in wheel.namelist() if SOURCES.search(n))


def flags_in(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=names):
                words = (name.value for name in names if isinstance(name, ast.Constant))
                yield from (word for word in words if isinstance(word, str) and word[0] == "-")
            case ast.ClassDef(name=name, body=body) if name.endswith("FrontendArgs"):
                fields = (line.target for line in body if isinstance(line, ast.AnnAssign))
                yield from ("--" + ast.unparse(field).replace("_", "-") for field in fields)


def known_flags(relight: Path) -> set[str]:
    page = subprocess.check_output([relight, "serve", "--help=markdown"], text=True)
    flags = set(re.findall(r"`(-[\w-]+)", page))
    # Each of these switches also answers to its opposite.
    return flags | {
        flag.replace(word, opposite, 1)
        for flag in flags
        for word, opposite in [("--enable-", "--disable-"), ("--disable-", "--enable-")]
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="a version on PyPI, such as 0.36.0, or a folder of source")
    parser.add_argument("--relight", type=Path, default=ROOT / "build/bin/relight")
    arguments = parser.parse_args()

    theirs = {flag for source in read_sources(arguments.release) for flag in flags_in(source)}
    if not theirs:
        parser.error(f"{arguments.release} has no flags where vLLM keeps them")
    missing = sorted(theirs - known_flags(arguments.relight))
    print(*missing, f"Relight lacks {len(missing)} of vLLM's {len(theirs)} flags.", sep="\n")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
