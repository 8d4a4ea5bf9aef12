"""The programs that the package carries."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).absolute().with_name("bin")


def share_interpreter() -> None:
    """Has the Ray launcher run in this environment, whether or not it is activated."""
    os.environ.setdefault("RELIGHT_PYTHON", sys.executable)


def become_relight(arguments: Sequence[str]) -> NoReturn:
    """Replaces this process, so that signals and the exit status need no forwarding."""
    share_interpreter()
    # Python ignores these, and a new program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(FOLDER / "relight", ["relight", *arguments])


def main() -> NoReturn:
    become_relight(sys.argv[1:])
