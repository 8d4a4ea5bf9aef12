import itertools
import numbers
import os
import random
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from relight._answer import Answer
from relight._batch import Batch, UseTqdm
from relight._engine import Engine
from relight._pictures import with_picture_urls
from relight._requests import (
    Fields,
    check_pooling_task,
    pooling_fields,
    prompt_fields,
    sampling_fields,
    tokenizing_fields,
)
from relight.engine.arg_utils import EngineArgs
from relight.exceptions import ValidationError
from relight.inputs import PromptType
from relight.lora.request import LoRARequest
from relight.outputs import (
    BeamSearchOutput,
    BeamSearchSequence,
    ClassificationRequestOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringRequestOutput,
)
from relight.sampling_params import BeamSearchParams, PoolingParams, SamplingParams
from relight.tokenizer import Tokenizer

T = TypeVar("T")
Prompts = PromptType | Iterable[PromptType]
Conversation = Sequence[Mapping[str, Any]]
Adapters = LoRARequest | Sequence[LoRARequest | None] | None
Poolings = PoolingParams | Sequence[PoolingParams] | None

# An embedder reads a query once for each request.
PAIRS_IN_A_REQUEST = 32


def _read_prompts(prompts: Prompts, tokenization_kwargs: Mapping[str, Any] | None) -> list[Fields]:
    is_one = isinstance(prompts, str | bytes | Mapping)
    listed: list[Any] = [prompts] if is_one else list(prompts)
    if listed and isinstance(listed[0], numbers.Integral):
        listed = [listed]
    tokenizing = tokenizing_fields(tokenization_kwargs)
    return [prompt_fields(prompt) | tokenizing for prompt in listed]


def _for_each_prompt(value: T | Sequence[T], count: int, name: str) -> Sequence[T]:
    if not isinstance(value, Sequence):
        return [value] * count
    if len(value) != count:
        raise ValidationError(f"There are {count} prompts, but {len(value)} of '{name}'.", name)
    return value


class LLM(Engine):
    """A model for batches of prompts. It takes the flags of `relight serve` as keywords.

    Any thread may call it, and calls that overlap share the engine's steps.
    """

    def __init__(self, model: str | os.PathLike[str], **flags: Any) -> None:
        super().__init__({"disable_log_stats": True, **flags, "model": model})
        self._request_ids = itertools.count()
        self._seeds = random.Random(flags.get("seed") or 0)

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        return cls(**vars(engine_args))

    def get_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """Leaves to the model's generation config all that it can set."""
        return SamplingParams(
            presence_penalty=None,
            frequency_penalty=None,
            repetition_penalty=None,
            temperature=None,
            top_p=None,
            top_k=None,
            min_p=None,
            skip_special_tokens=None,
        )

    def generate(
        self,
        prompts: Prompts,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: UseTqdm = True,
        lora_request: Adapters = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Continues each prompt. The outputs are in the order of the prompts."""
        requests = _read_prompts(prompts, tokenization_kwargs)
        return self._generate(requests, sampling_params, priority, lora_request, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: UseTqdm = True,
        lora_request: Adapters = None,
        *,
        priority: Sequence[int] | None = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or each of a list of them."""
        if chat_template_content_format != "auto":
            name = "chat_template_content_format"
            raise ValidationError(f"Give '{name}' to LLM(), not to each call.", name)
        options = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
            **tokenizing_fields(tokenization_kwargs),
        }
        is_one = isinstance(messages, str) or any(isinstance(m, Mapping) for m in messages)
        requests = [
            {"messages": with_picture_urls(each), **options}
            for each in ([messages] if is_one else messages)
        ]
        return self._generate(requests, sampling_params, priority, lora_request, use_tqdm)

    def embed(
        self,
        prompts: Prompts,
        *,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: UseTqdm = True,
        pooling_params: Poolings = None,
        lora_request: Adapters = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[EmbeddingRequestOutput]:
        requests = _read_prompts(prompts, tokenization_kwargs)
        if truncate_prompt_tokens is not None:
            for request in requests:
                request["truncate_prompt_tokens"] = truncate_prompt_tokens
        answers = self._pool("embed", requests, pooling_params, lora_request, use_tqdm)
        return [answer.embedding() for answer in answers]

    def classify(
        self,
        prompts: Prompts,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: Poolings = None,
        lora_request: Adapters = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[ClassificationRequestOutput]:
        requests = _read_prompts(prompts, tokenization_kwargs)
        answers = self._pool("classify", requests, pooling_params, lora_request, use_tqdm)
        return [answer.classification() for answer in answers]

    def encode(
        self,
        prompts: Prompts,
        pooling_params: Poolings = None,
        *,
        use_tqdm: UseTqdm = True,
        lora_request: Adapters = None,
        pooling_task: str | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """Whatever the model gives: for each text, or for each of its tokens."""
        check_pooling_task(pooling_task, self.model_config.pooling_task)
        requests = _read_prompts(prompts, tokenization_kwargs)
        answers = self._pool("pool", requests, pooling_params, lora_request, use_tqdm)
        return [answer.pooled() for answer in answers]

    def score(
        self,
        data_1: str | Iterable[str],
        data_2: str | Iterable[str],
        /,
        *,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | None = None,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        chat_template: str | None = None,
    ) -> list[ScoringRequestOutput]:
        """Scores each document of `data_2` against the one query, or its own, of `data_1`."""
        queries, documents = (
            [d] if isinstance(d, str | Mapping) else list(d) for d in (data_1, data_2)
        )
        if len(queries) not in (1, len(documents)):
            message = f"There are {len(documents)} documents, but {len(queries)} queries."
            raise ValidationError(message, "data_1")
        options = {"chat_template": chat_template, **tokenizing_fields(tokenization_kwargs)}
        if truncate_prompt_tokens is not None:
            options["truncate_prompt_tokens"] = truncate_prompt_tokens
        parts = [
            slice(i, i + PAIRS_IN_A_REQUEST) for i in range(0, len(documents), PAIRS_IN_A_REQUEST)
        ]
        requests = [
            {
                "data_1": queries[part] if queries[1:] else queries,
                "data_2": documents[part],
                **options,
            }
            for part in parts
        ]
        answers = self._pool("score", requests, pooling_params, lora_request, use_tqdm)
        return [output for answer in answers for output in answer.scores(self._native)]

    def beam_search(
        self,
        prompts: Prompts,
        params: BeamSearchParams,
        lora_request: Adapters = None,
        use_tqdm: UseTqdm = False,
    ) -> list[BeamSearchOutput]:
        search = {**vars(params), "use_beam_search": True, "n": params.beam_width, "logprobs": 0}
        requests = [search | request for request in _read_prompts(prompts, None)]
        answers = self._run(requests, lora_request, use_tqdm)
        return [self._beams(answer, params.skip_special_tokens) for answer in answers]

    def _beams(self, answer: Answer, skip_special_tokens: bool) -> BeamSearchOutput:
        if answer.error:
            raise answer.error
        return BeamSearchOutput(
            [
                BeamSearchSequence(
                    tokens=answer.prompt_token_ids + beam.token_ids,
                    logprobs=beam.logprobs or [],
                    cum_logprob=beam.cumulative_logprob or 0.0,
                    text=self._tokenizer.decode(
                        answer.prompt_token_ids + beam.token_ids, skip_special_tokens
                    ),
                    finish_reason=beam.finish_reason,
                    stop_reason=beam.stop_reason,
                )
                for beam in answer.output().outputs
            ]
        )

    def _pool(
        self,
        task: str,
        prompts: list[Fields],
        pooling_params: Poolings,
        lora_request: Adapters,
        use_tqdm: UseTqdm,
    ) -> list[Answer]:
        params = _for_each_prompt(pooling_params or PoolingParams(), len(prompts), "pooling_params")
        for each in params:
            check_pooling_task(each.task, self.model_config.pooling_task)
        requests = [pooling_fields(p, task) | r for p, r in zip(params, prompts, strict=True)]
        return self._run(requests, lora_request, use_tqdm)

    def _generate(
        self,
        prompts: list[Fields],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None,
        priority: Sequence[int] | None,
        lora_request: Adapters,
        use_tqdm: UseTqdm,
    ) -> list[RequestOutput]:
        given = self.get_default_sampling_params() if sampling_params is None else sampling_params
        params = _for_each_prompt(given, len(prompts), "sampling_params")
        priorities = _for_each_prompt(priority or 0, len(prompts), "priority")
        # The engine would hand out seeds in the order of admission, which varies from run to run.
        requests = [
            {"seed": self._seeds.getrandbits(62), "priority": rank} | sampling_fields(how) | prompt
            for how, rank, prompt in zip(params, priorities, prompts, strict=True)
        ]
        answers = self._run(requests, lora_request, use_tqdm)
        for index, answer in enumerate(answers):
            if answer.error:
                warnings.warn(f"Prompt {index} failed: {answer.error}", RuntimeWarning, 3)
                answer.end_early("error", str(answer.error))
        return [answer.output() for answer in answers]

    def _run(
        self, requests: list[Fields], lora_request: Adapters, use_tqdm: UseTqdm
    ) -> list[Answer]:
        adapters = _for_each_prompt(lora_request, len(requests), "lora_request")
        answers = [
            self._answer(request | {"request_id": str(next(self._request_ids))}, adapter)
            for request, adapter in zip(requests, adapters, strict=True)
        ]
        Batch(self._native, answers).run(use_tqdm)
        return answers
