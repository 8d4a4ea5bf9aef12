import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any

from relight._answer import Answer
from relight._engine import Engine, ModelConfig
from relight._listener import submitted
from relight._requests import (
    Fields,
    check_pooling_task,
    pooling_fields,
    prompt_fields,
    sampling_fields,
    tokenizing_fields,
)
from relight.engine.arg_utils import EngineArgs
from relight.exceptions import EngineDeadError, ValidationError
from relight.inputs import PromptType
from relight.lora.request import LoRARequest
from relight.outputs import PoolingRequestOutput, RequestOutput
from relight.sampling_params import PoolingParams, RequestOutputKind, SamplingParams
from relight.tokenizer import Tokenizer


class AsyncLLM(Engine):
    """A model for asyncio. It belongs to no one event loop, and needs none to start."""

    def __init__(self, engine_args: EngineArgs) -> None:
        super().__init__(vars(engine_args))
        self.tokenizer = self._tokenizer
        self._aborts: dict[str, Callable[[], None]] = {}

    @classmethod
    def from_engine_args(
        cls, engine_args: EngineArgs, start_engine_loop: bool = True, usage_context: object = None
    ) -> "AsyncLLM":
        """Blocks until the model is loaded. There is no loop to start and no usage is reported."""
        return cls(engine_args)

    async def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
        *,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yields outputs as tokens come. Cancelling or closing it cancels the request."""
        fields = (
            sampling_fields(sampling_params)
            | prompt_fields(prompt)
            | tokenizing_fields(tokenization_kwargs)
        )
        kind = sampling_params.output_kind
        fields["stream"] = kind != RequestOutputKind.FINAL_ONLY
        answers = self._follow(fields, request_id, lora_request, trace_headers, priority)
        async with contextlib.aclosing(answers):
            async for answer in answers:
                output = answer.output()
                if kind == RequestOutputKind.DELTA:
                    answer.forget_shown()
                if output.finished or (fields["stream"] and output.outputs):
                    yield output

    async def encode(
        self,
        prompt: PromptType,
        pooling_params: PoolingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[PoolingRequestOutput[Any], None]:
        """Yields the prompt's embedding, or whatever else the model gives, once."""
        task = self.model_config.pooling_task
        check_pooling_task(pooling_params.task, task)
        fields = pooling_fields(pooling_params, "pool") | prompt_fields(prompt)
        answers = self._follow(fields, request_id, lora_request, trace_headers, priority)
        async with contextlib.aclosing(answers):
            async for answer in answers:
                if answer.finished:
                    yield answer.embedding() if task == "embed" else answer.pooled()

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """Their generators yield a last output, whose finish reason is "abort"."""
        for each in [request_id] if isinstance(request_id, str) else request_id:
            if abort := self._aborts.get(each):
                abort()

    async def check_health(self) -> None:
        """Raises EngineDeadError when the server's /health would answer 503."""
        self._native.check_health()

    @property
    def errored(self) -> bool:
        try:
            self._native.check_health()
        except EngineDeadError:
            return True
        return False

    @property
    def is_running(self) -> bool:
        return not self.errored

    @property
    def is_stopped(self) -> bool:
        return self.errored

    def get_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    async def get_model_config(self) -> ModelConfig:
        return self.model_config

    async def add_lora(self, lora_request: LoRARequest) -> bool:
        await asyncio.to_thread(self._load_adapter, lora_request)
        return True

    async def remove_lora(self, lora_id: int) -> bool:
        return await asyncio.to_thread(self._unload_adapter, lora_id)

    async def list_loras(self) -> set[int]:
        return {lora_id for lora_id, _ in list(self._adapter_names)}

    async def _follow(
        self,
        fields: Fields,
        request_id: str,
        lora_request: LoRARequest | None,
        trace_headers: Mapping[str, str] | None,
        priority: int,
    ) -> AsyncGenerator[Answer, None]:
        """Yields the answer whenever it has changed."""
        fields |= {
            "request_id": request_id,
            "priority": priority,
            "traceparent": (trace_headers or {}).get("traceparent"),
        }
        loop, news, aborted = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        def abort() -> None:
            aborted.set()
            loop.call_soon_threadsafe(news.set)

        if self._aborts.setdefault(request_id, abort) is not abort:
            raise ValidationError(f"Request {request_id} is already running.", "request_id")
        try:
            if lora_request:
                answer = await asyncio.to_thread(self._answer, fields, lora_request)
            else:
                answer = self._answer(fields, None)
            with submitted(self._native, answer.request, news) as reply:
                while True:
                    await news.wait()
                    news.clear()
                    has_news = answer.read(reply)
                    if answer.error:
                        raise answer.error
                    if aborted.is_set() and not answer.finished:
                        answer.end_early("abort")
                    if answer.finished:
                        break
                    if has_news and not answer.awaits_only_the_end():
                        yield answer
        finally:
            del self._aborts[request_id]
        # After the clean-up, because callers often stop reading at the last output.
        yield answer


AsyncLLMEngine = AsyncLLM
AsyncEngineDeadError = EngineDeadError
