"""The `relight` command of a pip install."""

from relight._programs import main

main()
