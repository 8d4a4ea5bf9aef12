"""`python -m relight.entrypoints.openai.run_batch` is `relight run-batch`."""

import sys

from relight._programs import become_relight

if __name__ == "__main__":
    become_relight(["run-batch", *sys.argv[1:]])
