"""Errors in the shape of OpenAI's API, or of Anthropic's."""

import re
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Scope

from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.generation.truncation import MIN_REPLY_TOKENS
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
_ANTHROPIC_TYPES_BY_STATUS = _TYPES_BY_STATUS | {
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
}
_NUMBER = re.compile(r"\d[\d,]*")
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(self, status_code: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = replace_surrogates(message[:_MAX_MESSAGE_LENGTH])
        self.status_code, self.code, self.param = status_code, code, param

    @classmethod
    def from_user_error(cls, error: UserError) -> "ApiError":
        param = {
            ErrorCode.CONTEXT_LENGTH_EXCEEDED: "messages",
            ErrorCode.MODEL_NOT_FOUND: "model",
        }.get(error.code)
        return cls(_STATUS_BY_CODE.get(error.code, 500), error.code, str(error), param)

    def to_openai_json(self) -> dict[str, Any]:
        default_type = "server_error" if self.status_code >= 500 else "invalid_request_error"
        error = {
            "message": self.message,
            "type": _TYPES_BY_STATUS.get(self.status_code, default_type),
            "param": self.param,
            "code": self.code,
        }
        return {"error": error}

    def to_anthropic_json(self) -> dict[str, Any]:
        default_type = "api_error" if self.status_code >= 500 else "invalid_request_error"
        error_type = _ANTHROPIC_TYPES_BY_STATUS.get(self.status_code, default_type)
        message = self.message
        if self.code == ErrorCode.CONTEXT_LENGTH_EXCEEDED:
            message = f"{_describe_overflow(message)}. {message}"
        error: dict[str, Any] = {"type": error_type, "message": message}
        if self.param == "thread":  # the `anthropic` package then sends the whole history instead
            error["details"] = {"error_code": "thread_unsupported_request"}
        return {"type": "error", "error": error}

    def to_response(self, scope: Scope) -> JSONResponse:
        body = self.to_anthropic_json() if is_anthropic_request(scope) else self.to_openai_json()
        return JSONResponse(body, self.status_code, _HEADERS_BY_STATUS.get(self.status_code))


def is_anthropic_request(scope: Scope) -> bool:
    return scope["path"].startswith("/v1/messages") or "anthropic-version" in Headers(scope=scope)


def _describe_overflow(message: str) -> str:
    """Claude Code compacts its history when it reads these words and numbers.

    `message` states the prompt's length and then the context's.
    """
    match [int(number.replace(",", "")) for number in _NUMBER.findall(message)]:
        case [prompt_tokens, context_length, *_]:
            limit = context_length - MIN_REPLY_TOKENS
            return f"prompt is too long: {prompt_tokens} tokens > {limit} maximum"
    return "prompt is too long"


def create_request_error(param: str | None, message: str) -> ApiError:
    return ApiError(400, ErrorCode.INVALID_REQUEST, message, param)


def create_unsupported_error(param: str, message: str) -> ApiError:
    return ApiError(400, ErrorCode.UNSUPPORTED_PARAMETER, message, param)
