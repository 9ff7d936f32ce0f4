"""Errors with a message for the user and a code for programs."""

import enum
from collections.abc import Sequence

from mlxchat.core.remedy import Remedy, append_remedies

_OUT_OF_MEMORY_PATTERNS = ("out of memory", "insufficient memory", "malloc", "resource limit")


class ErrorCode(enum.StrEnum):
    """The values cross the daemon's socket and appear in the HTTP API's `error.code`."""

    FAILED = "failed"
    INVALID_REQUEST = "invalid_request"
    UNSUPPORTED_PARAMETER = "unsupported_parameter"
    CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
    MODEL_NOT_FOUND = "model_not_found"
    OUT_OF_MEMORY = "out_of_memory"
    QUEUE_FULL = "queue_full"
    ENGINE_CRASHED = "engine_crashed"
    SAVE_FAILED = "save_failed"


class UserError(Exception):
    """One line that names the cause and the remedy. It is shown without a traceback."""

    code = ErrorCode.FAILED

    def __init__(
        self, message: str, code: ErrorCode | None = None, remedies: Sequence[Remedy] = ()
    ) -> None:
        """Advice that names a setting belongs in `remedies`, which are appended to `message`."""
        super().__init__(append_remedies(message, remedies))
        self.cause, self.remedies = message, tuple(remedies)
        if code is not None:
            self.code = code


class EngineCrashError(UserError):
    """The engine's process died or ran out of memory. The next request starts a new one."""

    code = ErrorCode.ENGINE_CRASHED


class SaveError(UserError):
    """The chat could not be written. It is still intact in memory."""

    code = ErrorCode.SAVE_FAILED


def create_error(code: ErrorCode, cause: str, remedies: Sequence[Remedy]) -> UserError:
    """Rebuild an error that another process sent."""
    error_types = {ErrorCode.ENGINE_CRASHED: EngineCrashError, ErrorCode.SAVE_FAILED: SaveError}
    return error_types.get(code, UserError)(cause, code, remedies)


def is_out_of_memory(error: Exception) -> bool:
    message = str(error)[:200].lower()
    return isinstance(error, MemoryError) or any(
        pattern in message for pattern in _OUT_OF_MEMORY_PATTERNS
    )


def format_bug_report(error: BaseException) -> str:
    """Format the traceback without the error's message, which may quote a key or a chat."""
    import traceback

    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{frames}mlxchat: stopped by a bug ({type(error).__name__}). Please report it."
