"""How to generate. The engine checks every value when it is given the request."""

import copy
import enum
from dataclasses import dataclass
from typing import Any


class RequestOutputKind(enum.Enum):
    """What each of AsyncLLM's outputs holds."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass
class StructuredOutputsParams:
    """What the reply must match. Give one of the first six."""

    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    structural_tag: str | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None


@dataclass
class GuidedDecodingParams(StructuredOutputsParams):
    """The older name. Every `backend` is served by the same grammar engine."""

    backend: str | None = None
    disable_fallback: bool = False


@dataclass
class SamplingParams:
    """vLLM's fields and defaults. None takes the model's generation config, where it has one."""

    n: int = 1
    presence_penalty: float | None = 0.0
    frequency_penalty: float | None = 0.0
    repetition_penalty: float | None = 1.0
    temperature: float | None = 1.0
    top_p: float | None = 1.0
    top_k: int | None = 0
    min_p: float | None = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool | None = True
    spaces_between_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    truncate_prompt_tokens: int | None = None
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    thinking_token_budget: int | None = None
    best_of: int | None = None

    @classmethod
    def from_optional(cls, **fields: Any) -> "SamplingParams":
        """Takes None to mean the default above, except for `max_tokens`."""
        return cls(**{k: v for k, v in fields.items() if v is not None or k == "max_tokens"})

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)


@dataclass
class BeamSearchParams:
    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0
    length_penalty: float = 1.0
    include_stop_str_in_output: bool = False
    structured_outputs: StructuredOutputsParams | None = None
    skip_special_tokens: bool = True


@dataclass
class PoolingParams:
    truncate_prompt_tokens: int | None = None
    dimensions: int | None = None
    use_activation: bool | None = None
    task: str | None = None
    prompt_name: str | None = None
    prompt_text: str | None = None
    extra_kwargs: dict[str, Any] | None = None
