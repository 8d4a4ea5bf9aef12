"""`python -m relight.entrypoints.openai.api_server --model M` is `relight serve M`."""

import sys

from relight._programs import become_relight

if __name__ == "__main__":
    become_relight(["serve", *sys.argv[1:]])
