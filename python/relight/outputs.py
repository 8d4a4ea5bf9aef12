"""What the engine returns, with vLLM's fields."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from relight.lora.request import LoRARequest

FinishReason: TypeAlias = Literal["stop", "length", "abort", "error"]


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None
    decoded_token: str | None = None


# For one position: the token that stands there, then the likeliest ones.
Logprobs: TypeAlias = dict[int, Logprob]


@dataclass
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None  # Only if logprobs were asked for.
    logprobs: list[Logprobs] | None
    finish_reason: FinishReason | None = None
    stop_reason: int | str | None = None  # The stop string or token, or the error's message.

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestMetrics:
    """By time.time(), as Python saw them. `first_token_time` is known only for a stream."""

    arrival_time: float
    first_token_time: float | None = None
    finished_time: float | None = None


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[Logprobs | None] | None
    outputs: list[CompletionOutput]
    finished: bool
    metrics: RequestMetrics | None = None
    lora_request: LoRARequest | None = None
    num_cached_tokens: int = 0


@dataclass
class PoolingOutput:
    data: list[float] | list[list[float]]  # For the text, or for each of its tokens.


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)

    @property
    def data(self) -> list[float]:
        return self.embedding


@dataclass
class ClassificationOutput:
    probs: list[float]

    @property
    def num_classes(self) -> int:
        return len(self.probs)


@dataclass
class ScoringOutput:
    score: float


Output = TypeVar("Output")


@dataclass
class PoolingRequestOutput(Generic[Output]):
    request_id: str
    outputs: Output
    prompt_token_ids: list[int]
    num_cached_tokens: int = 0
    finished: bool = True


class EmbeddingRequestOutput(PoolingRequestOutput[EmbeddingOutput]):
    pass


class ClassificationRequestOutput(PoolingRequestOutput[ClassificationOutput]):
    pass


class ScoringRequestOutput(PoolingRequestOutput[ScoringOutput]):
    pass


@dataclass
class BeamSearchSequence:
    """`tokens` and `text` begin with the prompt, as in vLLM."""

    tokens: list[int]
    logprobs: list[Logprobs]
    cum_logprob: float
    text: str
    finish_reason: FinishReason | None = None
    stop_reason: int | str | None = None


@dataclass
class BeamSearchOutput:
    sequences: list[BeamSearchSequence]  # The best first.
