"""Relight's engine in your own process, with vLLM's names. See docs/python.md."""

from relight import _native
from relight.engine.arg_utils import AsyncEngineArgs, EngineArgs
from relight.engine.async_llm_engine import AsyncLLM, AsyncLLMEngine
from relight.entrypoints.llm import LLM
from relight.inputs import PromptType, TextPrompt, TokensPrompt
from relight.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from relight.sampling_params import PoolingParams, SamplingParams

__version__ = _native.version

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "PoolingOutput",
    "PoolingParams",
    "PoolingRequestOutput",
    "PromptType",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "TextPrompt",
    "TokensPrompt",
    "__version__",
]
