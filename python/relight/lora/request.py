import os
from dataclasses import dataclass


@dataclass(frozen=True)
class LoRARequest:
    """An adapter, which is loaded at its first use. `lora_path` is a folder or a hub name."""

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str]
    base_model_name: str | None = None
    load_inplace: bool = False  # Read the files again at each use.

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def path(self) -> str:
        return os.fspath(self.lora_path)
