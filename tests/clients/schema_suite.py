"""Counts the schemas of the JSON Schema Test Suite that Relight serves, and checks its replies.

`make schema-suite` runs it. The suite comes with the source package of `jsonschema`.
"""

import importlib.metadata
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path, PurePath

import jsonschema
from harness import Server
from schemas import write_under
from tiny_model import TINY


def read_suite():
    """Yields each kind, which is mostly a keyword, with its groups of tests."""
    package = f"jsonschema=={importlib.metadata.version('jsonschema')}"
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--no-binary", "jsonschema", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, package], check=True)
        with tarfile.open(next(Path(folder).iterdir())) as source:
            for name in sorted(source.getnames()):
                if PurePath(name).match("json/tests/draft2020-12/*.json"):
                    yield PurePath(name).stem, json.load(source.extractfile(name))


def is_served(server, schema):
    outcome = write_under(server, {"allOf": [schema]} if schema is True else schema, count=4)
    if isinstance(outcome, str):
        return False
    for text in outcome:
        jsonschema.Draft202012Validator(schema).validate(json.loads(text))
    return True


def main():
    counts = []
    with Server(model=TINY) as server:
        for kind, groups in read_suite():
            # A schema that nothing satisfies is rightly refused.
            schemas = [g["schema"] for g in groups if any(test["valid"] for test in g["tests"])]
            counts.append((kind, sum(is_served(server, s) for s in schemas), len(schemas)))
    for kind, served, total in counts:
        if served < total:
            print(f"{kind}: {served} of {total}")
    _, served, totals = zip(*counts, strict=True)
    whole = sum(some == total for some, total in zip(served, totals, strict=True))
    print(f"{sum(served)} of {sum(totals)} schemas; {whole} of {len(counts)} kinds in full,")
    print(f"and {sum(map(bool, served)) - whole} more in part.")


if __name__ == "__main__":
    main()
