class RelightError(Exception):
    """`parameter` names the field at fault, if one is."""

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter or None


class ValidationError(RelightError, ValueError):
    """A request, setting or checkpoint that must be changed."""


class EngineOverloadedError(RelightError, RuntimeError):
    """The queue is full. The same request may succeed later."""


class EngineGenerateError(RelightError, RuntimeError):
    """One operation failed, such as a request that crashes workers by itself."""


class EngineDeadError(RelightError, RuntimeError):
    """The engine was shut down, or could not recover. A worker's crash alone does not raise it."""


VLLMValidationError = ValidationError
