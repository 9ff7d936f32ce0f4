"""The routes of the API."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mlxchat.api.endpoint import ApiProtocol, ReplyService, convert_error
from mlxchat.api.errors import ApiError, is_anthropic_request
from mlxchat.api.fields import JsonObject
from mlxchat.api.model_registry import ModelRegistry
from mlxchat.api.protocols.chat_request import parse_chat_request
from mlxchat.api.protocols.chat_response import ChatBuilder
from mlxchat.api.protocols.completions import CompletionBuilder, parse_completion_request
from mlxchat.api.protocols.messages_request import parse_messages_request
from mlxchat.api.protocols.messages_response import MessagesBuilder
from mlxchat.api.protocols.responses_request import parse_responses_request
from mlxchat.api.protocols.responses_response import ResponsesBuilder
from mlxchat.core.config import Settings
from mlxchat.core.errors import UserError

_PROTOCOLS_BY_PATH = {
    "/v1/chat/completions": ApiProtocol(parse_chat_request, ChatBuilder),
    "/v1/completions": ApiProtocol(parse_completion_request, CompletionBuilder),
    "/v1/messages": ApiProtocol(parse_messages_request, MessagesBuilder),
    "/v1/responses": ApiProtocol(parse_responses_request, ResponsesBuilder),
}
_COUNTING_ROUTES: list[tuple[str, str, JsonObject]] = [
    ("/v1/messages", "count_tokens", {}),
    ("/v1/responses", "input_tokens", {"object": "response.input_tokens"}),
]


def create_app(
    models: ModelRegistry, defaults: Settings, middleware: Sequence[Middleware]
) -> Starlette:
    start_time, service = int(time.time()), ReplyService(models, defaults)

    def describe_model(request: Request, model_id: str) -> JsonObject:
        context_length = models.get_context_length(model_id)
        if is_anthropic_request(request.scope):
            return {
                "id": model_id,
                "type": "model",
                "display_name": model_id,
                "created_at": datetime.fromtimestamp(start_time, UTC).isoformat(),
                "lifecycle": "active",
                "max_input_tokens": context_length,
            }
        return {
            "id": model_id,
            "object": "model",
            "created": start_time,
            "owned_by": "mlxchat",
            "max_model_len": context_length,
        }

    async def list_models(request: Request) -> Response:
        data = [describe_model(request, model_id) for model_id in await models.list_ids()]
        return JSONResponse({"object": "list", "data": data, "has_more": False})

    async def get_model(request: Request) -> Response:
        model_id = await models.find_id(request.path_params["model_id"])
        return JSONResponse(describe_model(request, model_id))

    routes = [Route("/v1/models", list_models), Route("/v1/models/{model_id:path}", get_model)]
    for path, protocol in _PROTOCOLS_BY_PATH.items():
        routes.append(Route(path, partial(service.create_reply, protocol), methods=["POST"]))
    for path, name, fields in _COUNTING_ROUTES:
        endpoint = partial(service.count_tokens, _PROTOCOLS_BY_PATH[path], fields)
        routes.append(Route(f"{path}/{name}", endpoint, methods=["POST"]))
    error_types = (ApiError, HTTPException, UserError, Exception)
    return Starlette(
        routes=routes,
        middleware=middleware,
        exception_handlers=dict.fromkeys(error_types, _handle_error),
    )


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):  # from the router
        message = (
            f"{error.detail}. This server has GET /v1/models and POST "
            f"{', '.join(_PROTOCOLS_BY_PATH)}."
        )
        if request.url.path.startswith("/v1/v1/"):
            message += " This client adds /v1 itself, so remove it from the base URL."
        error = ApiError(error.status_code, "unknown_url", message)
    return convert_error(error).to_response(request.scope)
