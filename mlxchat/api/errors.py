"""Errors in the shape of OpenAI's API."""

from typing import Any

from starlette.responses import JSONResponse

from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.utils.sanitize import replace_surrogates

_MAX_MESSAGE_LENGTH = 1000  # a message may quote part of the request
_STATUS_BY_CODE = {
    ErrorCode.INVALID_REQUEST: 400,
    ErrorCode.UNSUPPORTED_PARAMETER: 400,
    ErrorCode.CONTEXT_LENGTH_EXCEEDED: 400,
    ErrorCode.MODEL_NOT_FOUND: 404,
    ErrorCode.QUEUE_FULL: 429,
    ErrorCode.OUT_OF_MEMORY: 503,
}
_TYPES_BY_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(self, status_code: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status_code, self.code, self.param = status_code, code, param

    @classmethod
    def from_user_error(cls, error: UserError) -> "ApiError":
        param = {
            ErrorCode.CONTEXT_LENGTH_EXCEEDED: "messages",
            ErrorCode.MODEL_NOT_FOUND: "model",
        }.get(error.code)
        return cls(_STATUS_BY_CODE.get(error.code, 500), error.code, str(error), param)

    def to_json(self) -> dict[str, Any]:
        default_type = "server_error" if self.status_code >= 500 else "invalid_request_error"
        error = {
            "message": replace_surrogates(str(self)[:_MAX_MESSAGE_LENGTH]),
            "type": _TYPES_BY_STATUS.get(self.status_code, default_type),
            "param": self.param,
            "code": self.code,
        }
        return {"error": error}

    def to_response(self) -> JSONResponse:
        headers = _HEADERS_BY_STATUS.get(self.status_code)
        return JSONResponse(self.to_json(), self.status_code, headers)


def create_request_error(param: str | None, message: str) -> ApiError:
    return ApiError(400, ErrorCode.INVALID_REQUEST, message, param)


def create_unsupported_error(param: str, message: str) -> ApiError:
    return ApiError(400, ErrorCode.UNSUPPORTED_PARAMETER, message, param)
