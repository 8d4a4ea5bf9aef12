from collections.abc import Sequence
from typing import TypeAlias, TypedDict


class _PromptOptions(TypedDict, total=False):
    cache_salt: str


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: Sequence[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
