import json
import threading
import weakref
from dataclasses import dataclass
from types import TracebackType
from typing import TypeVar

from relight import _native, _programs
from relight._answer import Answer
from relight._requests import Fields, to_json
from relight.lora.request import LoRARequest
from relight.tokenizer import Tokenizer

# A signal that another thread receives wakes no wait, so waits are short and Ctrl-C is soon seen.
WAIT_SECONDS = 0.05

Self = TypeVar("Self", bound="Engine")


@dataclass(frozen=True)
class ModelConfig:
    model: str
    served_model_name: str
    max_model_len: int
    vocab_size: int
    chat_template: str
    pooling_task: str

    def get_vocab_size(self) -> int:
        return self.vocab_size


class Engine:
    """What LLM and AsyncLLM share: the C++ engine's life, its tokenizer and its adapters."""

    def __init__(self, keywords: Fields) -> None:
        _programs.share_interpreter()
        self._native = _native.Engine(to_json(keywords), str(_programs.FOLDER))
        # Runs when this object is collected, and at the latest when the interpreter exits.
        self._finalizer = weakref.finalize(self, self._native.shut_down)
        try:
            while not self._native.wait_until_ready(WAIT_SECONDS):
                pass
        except BaseException:
            self.shutdown()
            raise
        self.model_config = ModelConfig(**json.loads(self._native.describe()))
        self._vocabulary = self._native.tokenizer()
        self._tokenizer = Tokenizer(self._native)
        self._adapter_names: dict[tuple[int, str], str] = {}
        self._adapter_lock = threading.Lock()

    def shutdown(self) -> None:
        """Fails the open requests and ends the workers. It is safe to call twice."""
        self._finalizer()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.shutdown()

    def prometheus_metrics(self) -> str:
        """What the server's /metrics would show."""
        return self._native.metrics()

    def _answer(self, fields: Fields, lora_request: LoRARequest | None) -> Answer:
        """Blocks while an adapter loads."""
        if lora_request:
            fields["adapter"] = self._load_adapter(lora_request)
        return Answer(fields, self._vocabulary, lora_request)

    def _load_adapter(self, request: LoRARequest) -> str:
        # vLLM tells adapters apart by id, so scripts may give several the same name.
        key = (request.lora_int_id, request.path)
        with self._adapter_lock:
            name = self._adapter_names.get(key)
            if name is None or request.load_inplace:
                name = name or self._unused_name(request.lora_name)
                self._native.load_adapter(name, request.path)
                self._adapter_names[key] = name
            return name

    def _unused_name(self, name: str) -> str:
        while name in self._adapter_names.values() or name == self.model_config.served_model_name:
            name += "+"
        return name

    def _unload_adapter(self, lora_id: int) -> bool:
        with self._adapter_lock:
            keys = [key for key in self._adapter_names if key[0] == lora_id]
            for key in keys:
                self._native.unload_adapter(self._adapter_names.pop(key))
            return bool(keys)
