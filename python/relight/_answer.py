import dataclasses
import time
from typing import TYPE_CHECKING

from relight import _native
from relight._requests import Fields, to_json
from relight.exceptions import EngineGenerateError, RelightError
from relight.lora.request import LoRARequest
from relight.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    FinishReason,
    Logprob,
    Logprobs,
    PoolingOutput,
    PoolingRequestOutput,
    RequestMetrics,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)

if TYPE_CHECKING:
    from relight._native import Score


class Answer:
    """One request, and what the engine has said of it so far."""

    def __init__(
        self, fields: Fields, tokenizer: _native.Tokenizer, lora_request: LoRARequest | None
    ) -> None:
        self.request = to_json(fields)
        self.request_id: str = fields["request_id"]
        self.error: RelightError | None = None
        self.finished = False
        self.prompt_token_ids: list[int] = []
        self._fields = fields
        self._tokenizer = tokenizer
        self._lora_request = lora_request
        self._metrics = RequestMetrics(arrival_time=time.time())
        self._prompt: str | None = None
        self._prompt_logprobs: list[Logprobs | None] | None = None
        self._cached_tokens = 0
        self._prompts: list[list[int]] = []
        self._token_width = 0
        self._pooled: dict[int, _native.Delta] = {}
        self._choices: dict[int, CompletionOutput] = {}
        self._ended: set[int] = set()

    @property
    def generated_tokens(self) -> int:
        return sum(len(choice.token_ids) for choice in self._choices.values())

    def read(self, reply: _native.Reply) -> bool:
        """Takes the reply's updates, and returns whether there is anything new to show."""
        has_news = False
        for update in reply.take():
            if isinstance(update, _native.Accepted):
                self._prompt = update.text or None
                self._prompts, self._token_width = update.token_ids, update.token_width
                self.prompt_token_ids = self._prompts[0]
                continue
            has_news = True
            if isinstance(update, _native.Delta):
                self._add(update)
            elif update is None:
                self._finish()
            else:
                self.error = update
        return has_news

    def awaits_only_the_end(self) -> bool:
        return not self.finished and len(self._ended) == self._fields.get("n", 1)

    def end_early(self, reason: FinishReason, detail: str | None = None) -> None:
        for index in set(range(self._fields.get("n", 1))) - self._ended:
            choice = self._choice(index)
            choice.finish_reason, choice.stop_reason = reason, detail
        self._finish()

    def output(self) -> RequestOutput:
        """Everything since the start, or since `forget_shown`. Later updates leave it as it is."""
        outputs = [
            dataclasses.replace(
                choice,
                token_ids=choice.token_ids.copy(),
                logprobs=None if choice.logprobs is None else choice.logprobs.copy(),
            )
            for _, choice in sorted(self._choices.items())
            if choice.token_ids or choice.text or choice.finish_reason
        ]
        return RequestOutput(
            request_id=self.request_id,
            prompt=self._prompt,
            prompt_token_ids=self.prompt_token_ids,
            prompt_logprobs=self._prompt_logprobs,
            outputs=outputs,
            finished=self.finished,
            metrics=dataclasses.replace(self._metrics),
            lora_request=self._lora_request,
            num_cached_tokens=self._cached_tokens,
        )

    def forget_shown(self) -> None:
        self._prompt_logprobs = None
        for choice in self._choices.values():
            choice.text, choice.token_ids, choice.finish_reason = "", [], None
            if choice.logprobs is not None:
                choice.logprobs = []

    def embedding(self) -> EmbeddingRequestOutput:
        output = EmbeddingOutput(self._pooled_choices()[0].embedding)
        return EmbeddingRequestOutput(
            self.request_id, output, self.prompt_token_ids, self._cached_tokens
        )

    def classification(self) -> ClassificationRequestOutput:
        output = ClassificationOutput(self._pooled_choices()[0].embedding)
        return ClassificationRequestOutput(
            self.request_id, output, self.prompt_token_ids, self._cached_tokens
        )

    def pooled(self) -> PoolingRequestOutput[PoolingOutput]:
        values, width = self._pooled_choices()[0].embedding, self._token_width
        output = PoolingOutput(
            [values[i : i + width] for i in range(0, len(values), width)] if width else values
        )
        return PoolingRequestOutput(
            self.request_id, output, self.prompt_token_ids, self._cached_tokens
        )

    def scores(self, engine: _native.Engine) -> list[ScoringRequestOutput]:
        choices = self._pooled_choices()
        scores = engine.scores(len(self._fields["data_1"]), self._token_width, choices)
        # An embedder has read the queries first, each by itself.
        queries = self._prompts[: len(choices) - len(scores)] or [[]]
        return [
            ScoringRequestOutput(
                f"{self.request_id}-{i}",
                ScoringOutput(score),
                queries[i % len(queries)] + self._prompts[choice.index],
                choice.cached_tokens,
            )
            for i, (score, choice) in enumerate(zip(scores, choices[-len(scores) :], strict=True))
        ]

    def _pooled_choices(self) -> list[_native.Delta]:
        if self.error:
            raise self.error
        if not self._pooled or len(self._pooled) < len(self._prompts):
            raise EngineGenerateError(f"Request {self.request_id} was aborted.")
        return [self._pooled[index] for index in range(len(self._prompts))]

    def _finish(self) -> None:
        self.finished = True
        self._metrics.finished_time = time.time()

    def _choice(self, index: int) -> CompletionOutput:
        if index not in self._choices:
            scored = "logprobs" in self._fields
            self._choices[index] = CompletionOutput(
                index, "", [], 0.0 if scored else None, [] if scored else None
            )
        return self._choices[index]

    def _add(self, delta: _native.Delta) -> None:
        if "task" in self._fields:
            self._pooled[delta.index] = delta
        if not self._choices:
            self._cached_tokens = delta.cached_tokens
            if self._fields.get("stream"):
                self._metrics.first_token_time = time.time()
        if "prompt_logprobs" in self._fields and delta.index == 0 and 0 not in self._choices:
            self._prompt_logprobs = [None, *map(self._logprobs, delta.prompt_scores)]
        choice = self._choice(delta.index)
        choice.text += delta.text
        choice.token_ids += delta.token_ids
        if choice.logprobs is not None and choice.cumulative_logprob is not None:
            for score in delta.scores:
                choice.logprobs.append(self._logprobs(score))
                choice.cumulative_logprob += score[1]
        if delta.finish_reason:
            choice.finish_reason, choice.stop_reason = delta.finish_reason, delta.stop_reason
            self._ended.add(delta.index)

    def _logprobs(self, score: "Score") -> Logprobs:
        token, logprob, rank, likeliest = score
        ranked = [(token, logprob, rank), *((t, p, i) for i, (t, p) in enumerate(likeliest, 1))]
        decode = self._tokenizer.token_text if self._fields.get("detokenize", True) else None
        return {t: Logprob(p, i, decode(t) if decode else None) for t, p, i in ranked}
