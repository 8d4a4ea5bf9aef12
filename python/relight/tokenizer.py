import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, overload

from relight import _native
from relight._requests import to_json


class Encoding(dict[str, Any]):
    """`input_ids` and `attention_mask`, as items or attributes."""

    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


class Tokenizer:
    """The engine's own tokenizer, with the members of transformers' that scripts commonly use."""

    def __init__(self, engine: _native.Engine) -> None:
        self._engine = engine
        self._native = engine.tokenizer()
        model, config = json.loads(engine.describe()), json.loads(self._native.config())
        self.name_or_path: str = model["model"]
        self.chat_template: str | None = model["chat_template"] or None
        self.bos_token: str | None = config.get("bos_token")
        self.eos_token: str | None = config.get("eos_token")
        self.pad_token: str | None = config.get("pad_token")
        self.unk_token: str | None = config.get("unk_token")
        self.bos_token_id = self._find(self.bos_token)
        self.eos_token_id = self._find(self.eos_token)
        self.pad_token_id = self._find(self.pad_token)
        self.unk_token_id = self._find(self.unk_token)
        self.vocab_size = self._native.size()

    def __await__(self) -> Generator[Any, None, "Tokenizer"]:
        """AsyncLLM.get_tokenizer was a coroutine in older versions of vLLM."""
        yield from ()
        return self

    def __len__(self) -> int:
        return self.vocab_size

    def __call__(self, text: str | Iterable[str], add_special_tokens: bool = True) -> Encoding:
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(row, add_special_tokens) for row in text]
        return Encoding(input_ids=rows, attention_mask=[[1] * len(row) for row in rows])

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._native.encode(text, add_special_tokens)

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        ids = token_ids if isinstance(token_ids, Iterable) else [token_ids]
        return self._native.decode([int(token) for token in ids], skip_special_tokens)

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, add_special_tokens))

    @overload
    def convert_ids_to_tokens(self, ids: int) -> str: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]: ...
    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> str | list[str]:
        if isinstance(ids, Iterable):
            return [self._native.token_string(token) for token in ids]
        return self._native.token_string(ids)

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int | None: ...
    @overload
    def convert_tokens_to_ids(self, tokens: list[str]) -> list[int | None]: ...
    def convert_tokens_to_ids(self, tokens: str | list[str]) -> int | list[int | None] | None:
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        found = self._native.find(tokens)
        return self.unk_token_id if found is None else found

    def get_vocab(self) -> dict[str, int]:
        return {s: token for token in range(len(self)) if (s := self._native.token_string(token))}

    @cached_property
    def all_special_ids(self) -> list[int]:
        return [token for token in range(len(self)) if self._native.is_special(token)]

    def apply_chat_template(
        self,
        conversation: Sequence[Any],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        return_dict: bool = False,
        **template_kwargs: Any,
    ) -> Any:
        """Token ids, or text without `tokenize`. A list of conversations gives a list of those."""
        for name in template_kwargs.keys() & {"return_tensors", "padding", "truncation"}:
            raise TypeError(f"apply_chat_template does not support '{name}'.")
        options = {
            "tools": tools,
            "documents": documents,
            "chat_template": chat_template,
            "chat_template_kwargs": template_kwargs,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }
        is_batch = bool(conversation) and isinstance(conversation[0], list | tuple)
        rendered = [
            self._engine.render(to_json({"messages": messages, **options}))
            for messages in (conversation if is_batch else [conversation])
        ]
        if tokenize and return_dict:
            texts = [text for text, _ in rendered]
            return self(texts if is_batch else texts[0], add_special_tokens=False)
        results = [ids if tokenize else text for text, ids in rendered]
        return results if is_batch else results[0]

    def _find(self, token: str | None) -> int | None:
        return None if token is None else self._native.find(token)
