"""Turns an exception in the engine into a message that quotes no chat."""

import traceback
from pathlib import Path

from mlxchat.core.errors import EngineCrashError, UserError, is_out_of_memory
from mlxchat.core.remedy import Remedy


def convert_exception(error: BaseException) -> UserError:
    if isinstance(error, UserError):
        return error
    if isinstance(error, Exception) and is_out_of_memory(error):
        return EngineCrashError(
            "The model ran out of memory. It restarts at the next message.",
            remedies=[
                Remedy("close other apps"),
                Remedy("lower", {"context": None}),
                Remedy("lower", {"bits": None}),
            ],
        )
    # MLX's own messages start with "[operation]". Another library's may quote the chat.
    if str(error).startswith("[") and isinstance(error, RuntimeError | ValueError):
        cause = f"{type(error).__name__}: {str(error)[:200]}"
    elif isinstance(error, ImportError):
        return UserError(f"MLX does not start ({str(error)[:200]}). Install mlxchat again.")
    else:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
    return EngineCrashError(f"The model failed ({cause}). It restarts at the next message.")
