"""Wakes coroutines when their replies have news."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Iterator

from relight import _native


class _Listener:
    """An event loop's one doorbell. It lasts as long as the loop has requests open."""

    def __init__(self) -> None:
        self.doorbell = _native.Doorbell()
        self.events: dict[int, asyncio.Event] = {}

    def wake(self) -> None:
        for key in self.doorbell.take():
            if event := self.events.get(key):
                event.set()


_listeners: dict[asyncio.AbstractEventLoop, _Listener] = {}
_keys = itertools.count()
_lock = threading.RLock()  # The collector may close an abandoned generator at any point.


@contextlib.contextmanager
def submitted(engine: _native.Engine, request: str, news: asyncio.Event) -> Iterator[_native.Reply]:
    """Sets `news` whenever the reply has updates, and cancels the request on leaving."""
    loop = asyncio.get_running_loop()
    with _lock:
        key = next(_keys)
        if loop not in _listeners:
            _listeners[loop] = _Listener()
            loop.add_reader(_listeners[loop].doorbell.fileno(), _listeners[loop].wake)
        listener = _listeners[loop]
        listener.events[key] = news
    try:
        with contextlib.closing(engine.submit(request, listener.doorbell, key)) as reply:
            yield reply
    finally:
        with _lock:
            del listener.events[key]
            if not listener.events:
                loop.remove_reader(_listeners.pop(loop).doorbell.fileno())
