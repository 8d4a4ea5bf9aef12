"""Turns vLLM's arguments into the JSON that src/commands/python/request_json.cpp reads."""

import dataclasses
import enum
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from relight._pictures import picture_urls
from relight.exceptions import ValidationError
from relight.inputs import PromptType
from relight.sampling_params import PoolingParams, SamplingParams

Fields: TypeAlias = dict[str, Any]

LARGEST_BIAS = 100.0
PROMPT_KEYS = {"prompt", "prompt_token_ids", "cache_salt", "multi_modal_data", "multi_modal_uuids"}
SCORING_KEYS = {"max_tokens_per_query", "max_tokens_per_doc", "chat_template_kwargs"}


def _plain(value: Any) -> Any:
    """What scripts pass besides JSON's own types."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {k: v for k, v in vars(value).items() if v is not None}
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers.
        return value.tolist()
    if hasattr(value, "model_dump"):  # Pydantic's models, such as the OpenAI SDK's messages.
        return value.model_dump(exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    if str(value).startswith("torch."):  # A dtype.
        return str(value).removeprefix("torch.")
    raise TypeError(f"Relight cannot take a {type(value).__name__}: {value!r}")


def to_json(fields: Fields) -> str:
    try:
        return json.dumps(fields, default=_plain, allow_nan=False)
    except ValueError as error:
        if len(fields) == 1:
            (name,) = fields
            raise ValidationError(f"'{name}' is not valid: {error}", name) from None
        for name, value in fields.items():
            to_json({name: value})
        raise


def prompt_fields(prompt: PromptType) -> Fields:
    if not isinstance(prompt, Mapping):
        return {"prompt": prompt}
    given: Fields = {key: value for key, value in prompt.items() if value is not None}
    for key in given.keys() - PROMPT_KEYS:
        raise ValidationError(f"A prompt's '{key}' is not supported.", key)
    return {
        "prompt": given.get("prompt_token_ids", given.get("prompt")),
        "cache_salt": given.get("cache_salt"),
        # Pictures are cached by their content, so their uuids are not needed.
        "pictures": picture_urls(given.get("multi_modal_data", {})) or None,
    }


def tokenizing_fields(tokenization_kwargs: Mapping[str, Any] | None) -> Fields:
    fields = dict(tokenization_kwargs or {})
    limit = fields.pop("max_length", None)
    if fields.pop("truncation", False):
        fields.setdefault("truncate_prompt_tokens", limit or -1)
    for key in fields.keys() - {"add_special_tokens", "truncate_prompt_tokens", "truncation_side"}:
        raise ValidationError(f"'{key}' in tokenization_kwargs is not supported.", key)
    return fields


def sampling_fields(params: SamplingParams) -> Fields:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"Expected SamplingParams, not {type(params).__name__}.")
    fields = {name: value for name, value in vars(params).items() if value is not None}
    del fields["output_kind"]
    if guided := fields.pop("guided_decoding", None):
        if params.structured_outputs:
            raise ValidationError(
                "'guided_decoding' cannot be combined with 'structured_outputs'.", "guided_decoding"
            )
        fields["structured_outputs"] = guided
    if params.logit_bias:
        fields["logit_bias"] = {
            str(token): min(max(bias, -LARGEST_BIAS), LARGEST_BIAS)
            for token, bias in params.logit_bias.items()
        }
    return fields


def pooling_fields(params: PoolingParams, task: str) -> Fields:
    extra = params.extra_kwargs or {}
    for key in extra.keys() - (SCORING_KEYS if task == "score" else set()):
        raise ValidationError(f"'{key}' in extra_kwargs is not supported.", key)
    return {**vars(params), **extra, "task": task}


def check_pooling_task(asked: str | None, served: str) -> None:
    if asked not in (None, served):
        raise ValidationError(f"This model is served for '{served}', and not '{asked}'.", "task")
