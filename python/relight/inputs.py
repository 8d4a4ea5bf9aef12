from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict


class _PromptOptions(TypedDict, total=False):
    cache_salt: str
    multi_modal_data: Mapping[str, Any]
    multi_modal_uuids: Mapping[str, Any]


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: Sequence[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
