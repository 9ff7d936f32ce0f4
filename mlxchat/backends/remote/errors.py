"""Errors of the remote backend. No message contains the API key."""

from collections.abc import Sequence

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy

# Raised by reading JSON whose structure differs from the API's.
MALFORMED_JSON_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    IndexError,
    AttributeError,
    RecursionError,
)


class ServerError(UserError):
    """`status_code` is 0 if the response had no error status.

    `retry_after` is the delay in seconds before a retry, or None if a retry cannot help.
    """

    def __init__(
        self,
        message: str,
        status_code: int = 0,
        server_message: str = "",
        retry_after: float | None = None,
        remedies: Sequence[Remedy] = (),
    ) -> None:
        super().__init__(message, remedies=remedies)
        self.status_code = status_code
        self.server_message = server_message
        self.retry_after = retry_after


class TransportError(ServerError):
    """The connection failed, dropped or timed out."""


class UnpairedKeyError(ServerError):
    """The server requires a key, and the key that is set was withheld from its origin."""


class MultipleModelsError(UserError):
    """The server lists several models and none was named."""

    def __init__(self, message: str, model_names: Sequence[str]) -> None:
        super().__init__(message)
        self.model_names = tuple(model_names)
