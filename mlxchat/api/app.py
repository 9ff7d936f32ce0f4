"""The routes of the API."""

import time

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mlxchat.api.access_control import AccessControlMiddleware
from mlxchat.api.chat_endpoint import ChatEndpoint
from mlxchat.api.errors import ApiError
from mlxchat.api.model_registry import ModelRegistry
from mlxchat.api.response_builder import JsonObject
from mlxchat.core.config import Settings
from mlxchat.core.errors import ErrorCode, UserError


def create_app(
    models: ModelRegistry, defaults: Settings, api_key: str | None, is_loopback: bool
) -> Starlette:
    start_time = int(time.time())

    async def describe_models() -> list[JsonObject]:
        return [
            {
                "id": model_id,
                "object": "model",
                "created": start_time,
                "owned_by": "mlxchat",
                "max_model_len": context_length,
            }
            for model_id, context_length in (await models.list_models()).items()
        ]

    async def list_models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": await describe_models()})

    async def get_model(request: Request) -> Response:
        for model in await describe_models():
            if model["id"] == request.path_params["model_id"]:
                return JSONResponse(model)
        message = "There is no such model on disk. /v1/models lists them."
        raise ApiError(404, ErrorCode.MODEL_NOT_FOUND, message, "model")

    return Starlette(
        routes=[
            Route("/v1/models", list_models),
            Route("/v1/models/{model_id:path}", get_model),
            Route("/v1/chat/completions", ChatEndpoint(models, defaults), methods=["POST"]),
        ],
        middleware=[Middleware(AccessControlMiddleware, api_key, is_loopback)],
        exception_handlers=dict.fromkeys((ApiError, HTTPException, UserError), _handle_error),
    )


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):  # from the router
        message = f"{error.detail}. This server has GET /v1/models and POST /v1/chat/completions."
        error = ApiError(error.status_code, "unknown_url", message)
    elif isinstance(error, UserError):
        error = ApiError.from_user_error(error)
    assert isinstance(error, ApiError)
    return error.to_response()
