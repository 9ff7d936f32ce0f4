"""The path that every protocol shares: limits, generation, errors and disconnects."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mlxchat.api.errors import ApiError
from mlxchat.api.fields import JsonObject
from mlxchat.api.model_registry import ModelRegistry
from mlxchat.api.request_builder import ApiRequest, build_prefetch_request, build_requests
from mlxchat.api.response_builder import ResponseBuilder
from mlxchat.api.response_writer import ResponseWriter
from mlxchat.api.tool_call_enforcer import ToolCallEnforcer
from mlxchat.backends.merge import merge_generations
from mlxchat.core.config import Settings
from mlxchat.core.errors import ErrorCode, UserError, format_bug_report
from mlxchat.core.events import Progress, PromptAccepted, Stage

MAX_BODY_BYTES = 16 * 2**20
MAX_PENDING_CHOICES = 64  # running or waiting in the engine


@dataclass(frozen=True)
class ApiProtocol:
    parse_request: Callable[[bytes], ApiRequest]
    create_builder: Callable[[ApiRequest, str], ResponseBuilder]


class ReplyService:
    def __init__(self, models: ModelRegistry, defaults: Settings) -> None:
        self._models, self._defaults = models, defaults
        self._pending_count = 0

    async def count_tokens(
        self, protocol: ApiProtocol, fields: JsonObject, http_request: Request
    ) -> Response:
        """`fields` are the constant part of the response."""
        api_request = await _parse_body(protocol, http_request)
        [request, *_] = build_requests(api_request, self._defaults)
        backend = await self._models.load_model(await self._models.find_id(api_request.body.model))
        return JSONResponse(fields | {"input_tokens": await backend.count_prompt_tokens(request)})

    async def create_reply(self, protocol: ApiProtocol, http_request: Request) -> ASGIApp:
        """The result is an ASGI application, since a disconnect does not cancel an endpoint."""
        api_request = await _parse_body(protocol, http_request)
        model_id = await self._models.find_id(api_request.body.model)
        builder = protocol.create_builder(api_request, model_id)

        async def send_reply(scope: Scope, receive: Receive, send: Send) -> None:
            writer = ResponseWriter(scope, receive, send, builder)
            async with asyncio.TaskGroup() as tasks:
                responder = tasks.create_task(self._respond(builder, writer))
                listener = tasks.create_task(_wait_for_disconnect(receive))
                responder.add_done_callback(lambda _: listener.cancel())
                listener.add_done_callback(lambda _: responder.cancel())

        return send_reply

    async def _respond(self, builder: ResponseBuilder, writer: ResponseWriter) -> None:
        keep_alive_task = asyncio.create_task(writer.send_keep_alives())
        try:
            try:
                with self._reserve_capacity(len(builder.choices)):
                    await self._generate_choices(builder, writer)
            finally:
                keep_alive_task.cancel()
            await writer.finish_response()
        except Exception as error:
            await writer.send_error(convert_error(error))

    async def _generate_choices(self, builder: ResponseBuilder, writer: ResponseWriter) -> None:
        requests = build_requests(builder.request, self._defaults)
        backend = await self._models.load_model(builder.model_id)
        toolset = builder.request.toolset
        streams = [ToolCallEnforcer(backend, r, toolset).generate_events() for r in requests]
        async with aclosing(merge_generations(streams)) as events:
            async for index, event in events:
                if isinstance(event, PromptAccepted):
                    builder.prompt_tokens = builder.prompt_tokens or event.prompt_tokens
                if not isinstance(event, Progress) or event.stage is not Stage.LOAD:
                    await writer.start_stream()
                await writer.send_events(builder.add_event(index, event))
        if len(requests) == 1 and requests[0].raw_prompt is None:
            [choice] = builder.choices
            texts = choice.join_text("reasoning"), choice.join_text("answer")
            backend.prefetch(build_prefetch_request(requests[0], *texts, choice.tool_calls))

    @contextmanager
    def _reserve_capacity(self, choice_count: int) -> Iterator[None]:
        if self._pending_count + choice_count > MAX_PENDING_CHOICES:
            message = f"The queue is full ({MAX_PENDING_CHOICES} replies). Try again later."
            raise UserError(message, ErrorCode.QUEUE_FULL)
        self._pending_count += choice_count
        try:
            yield
        finally:
            self._pending_count -= choice_count


def convert_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, UserError):
        return ApiError.from_user_error(error)
    print(format_bug_report(error), file=sys.stderr)
    message = f"Internal error ({type(error).__name__}). See the server's output."
    return ApiError(500, ErrorCode.FAILED, message)


async def _parse_body(protocol: ApiProtocol, request: Request) -> ApiRequest:
    body = bytearray()
    declared_size = int(request.headers.get("content-length", 0))
    try:
        if declared_size <= MAX_BODY_BYTES:
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    break
    except ClientDisconnect:
        raise ApiError(400, ErrorCode.INVALID_REQUEST, "The body is incomplete.") from None
    if max(declared_size, len(body)) > MAX_BODY_BYTES:
        message = f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB."
        raise ApiError(413, "request_too_large", message)
    return await asyncio.to_thread(protocol.parse_request, bytes(body))


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
