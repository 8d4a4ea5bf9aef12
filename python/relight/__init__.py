"""Relight's engine in your own process, with vLLM's names. See docs/python.md."""

from relight import _native
from relight.engine.arg_utils import AsyncEngineArgs, EngineArgs
from relight.engine.async_llm_engine import AsyncLLM, AsyncLLMEngine
from relight.entrypoints.llm import LLM
from relight.inputs import PromptType, TextPrompt, TokensPrompt
from relight.outputs import (
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    RequestOutput,
)
from relight.sampling_params import PoolingParams, SamplingParams

__version__ = _native.version

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "PoolingParams",
    "PromptType",
    "RequestOutput",
    "SamplingParams",
    "TextPrompt",
    "TokensPrompt",
    "__version__",
]
