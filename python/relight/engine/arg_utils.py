import os
from types import SimpleNamespace
from typing import Any


class EngineArgs(SimpleNamespace):
    """The flags of `relight serve`, as keywords. They are checked when the engine starts."""

    def __init__(self, model: str | os.PathLike[str] | None = None, **flags: Any) -> None:
        super().__init__(model=model, **flags)


class AsyncEngineArgs(EngineArgs):
    pass
