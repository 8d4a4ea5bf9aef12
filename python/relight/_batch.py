"""Sees a list of requests through the engine, from one thread."""

import collections
import select
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tqdm.auto import tqdm

from relight import _native
from relight._answer import Answer
from relight._engine import WAIT_SECONDS
from relight.exceptions import EngineDeadError, EngineOverloadedError, ValidationError

UseTqdm: TypeAlias = bool | Callable[..., Any]


def _naming_prompt(error: ValidationError, index: int) -> ValidationError:
    return ValidationError(f"Prompt {index}: {error}", error.parameter)


class Progress:
    def __init__(self, use_tqdm: UseTqdm, total: int) -> None:
        make = use_tqdm if callable(use_tqdm) else tqdm
        self._bar = make(total=total, desc="Processed prompts", disable=not use_tqdm)
        self._prompt_tokens = 0
        self._generated_tokens = 0

    def add(self, answer: Answer) -> None:
        self._prompt_tokens += len(answer.prompt_token_ids)
        self._generated_tokens += answer.generated_tokens
        if seconds := self._bar.format_dict["elapsed"]:
            read, written = self._prompt_tokens / seconds, self._generated_tokens / seconds
            self._bar.set_postfix_str(f"tokens/s: {read:.0f} in, {written:.0f} out", refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.close()


class Batch:
    """Keeps the engine's queue full, and no fuller: what it turns away is sent again later."""

    def __init__(self, engine: _native.Engine, answers: Sequence[Answer]) -> None:
        self._engine = engine
        self._answers = answers
        self._unsent = collections.deque(range(len(answers)))
        self._open: dict[int, _native.Reply] = {}
        self._room = len(answers)
        self._doorbell = _native.Doorbell()
        self._poller = select.poll()
        self._poller.register(self._doorbell, select.POLLIN)

    def run(self, use_tqdm: UseTqdm) -> None:
        """A request that fails by itself keeps its error. Any other error cancels them all."""
        progress = Progress(use_tqdm, len(self._answers))
        try:
            while self._unsent or self._open:
                self._send()
                self._poller.poll(WAIT_SECONDS * 1000)
                for key in self._doorbell.take():
                    if key in self._open and self._read(key):
                        progress.add(self._answers[key])
                if self._unsent and not self._open and self._room == 0:
                    # Other threads fill the queue, so none of ours will finish and make room.
                    time.sleep(WAIT_SECONDS)
                    self._room = 1
        finally:
            for reply in self._open.values():
                reply.close()
            progress.close()

    def _send(self) -> None:
        while self._unsent and self._room > 0:
            key = self._unsent.popleft()
            try:
                reply = self._engine.submit(self._answers[key].request, self._doorbell, key)
            except ValidationError as error:
                raise _naming_prompt(error, key) from None
            self._open[key] = reply
            self._room -= 1

    def _read(self, key: int) -> bool:
        """Returns whether the request is done."""
        answer = self._answers[key]
        answer.read(self._open[key])
        if not answer.finished and not answer.error:
            return False
        self._open.pop(key).close()
        if isinstance(answer.error, EngineOverloadedError):
            answer.error = None
            self._unsent.append(key)
            self._room = 0
            return False
        if isinstance(answer.error, ValidationError):
            raise _naming_prompt(answer.error, key)
        if isinstance(answer.error, EngineDeadError):
            raise answer.error
        # One takes its place, and one more finds out whether the queue has room.
        self._room += 2
        return True
