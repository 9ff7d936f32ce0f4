"""Makes a reply's tool calls obey `tool_choice` and `strict`, with further passes if need be."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import msgspec

from mlxchat.api.toolset import Toolset
from mlxchat.backends.base import Backend
from mlxchat.core.chat import FinishReason, Notice, ToolCall, Usage
from mlxchat.core.events import AnswerDelta, Event, ReasoningDelta, ReplyFinished
from mlxchat.core.json_schema import find_violation
from mlxchat.core.request import AssistantPrefix, GenerationRequest
from mlxchat.session.message_builder import sum_usage

CALL_CORRECTED = Notice(
    "tool_call_corrected", "A tool call was invalid, so it was generated again under its schema."
)


class ToolCallEnforcer:
    """Generates one choice. All of its passes share the request's token limit.

    Each family writes arguments in its own syntax, which no JSON grammar can constrain. A call is
    therefore checked when it is complete, and an invalid one is generated again as plain JSON.
    """

    def __init__(self, backend: Backend, request: GenerationRequest, toolset: Toolset) -> None:
        self._backend, self._toolset = backend, toolset
        self._is_required = request.tool_choice == "required"
        self._request = replace(request, response_schema=None) if self._is_required else request
        self._finish_reason: FinishReason = "stop"
        self._usage = Usage()
        self._stop_string: str | None = None
        self._calls: list[ToolCall] = []
        self._notices: list[Notice] = []

    async def generate_events(self) -> AsyncGenerator[Event, None]:
        request = self._request
        if self._is_required:
            # The model reasons freely, and may then make the call itself, but writes no answer.
            stopping = replace(request.stopping, stop=("",))
            request = replace(request, tool_choice="auto", stopping=stopping)
        prefix = request.assistant_prefix or AssistantPrefix()
        reasoning_parts = [prefix.reasoning]
        async with aclosing(self._run_pass(request)) as events:
            async for event in events:
                if isinstance(event, ReasoningDelta):
                    reasoning_parts.append(event.text)
                yield event
        if self._is_required and not self._calls:
            prefix = replace(prefix, reasoning="".join(reasoning_parts))
            await self._collect_answer(replace(self._request, assistant_prefix=prefix))
        max_calls = None if self._toolset.allows_parallel_calls else 1
        calls = [await self._correct_call(call) for call in self._calls[:max_calls]]
        if self._finish_reason == "stop":
            for call in calls:
                yield call
        for notice in dict.fromkeys(self._notices):
            yield notice
        yield ReplyFinished(self._finish_reason, self._usage, None if calls else self._stop_string)

    async def _run_pass(self, request: GenerationRequest) -> AsyncGenerator[Event, None]:
        """Records the calls, notices and usage, and yields the other events."""
        remaining_tokens = request.stopping.max_tokens - self._usage.completion_tokens
        if self._finish_reason == "stop" and remaining_tokens <= 0:
            self._finish_reason = "length"
        if self._finish_reason != "stop":
            return
        request = replace(request, stopping=replace(request.stopping, max_tokens=remaining_tokens))
        async with aclosing(self._backend.generate(request)) as generation:
            async for event in generation:
                match event:
                    case ToolCall():
                        self._calls.append(event)
                    case Notice():
                        self._notices.append(event)
                    case ReplyFinished(finish_reason, usage, stop_string):
                        self._finish_reason, self._stop_string = finish_reason, stop_string or None
                        self._usage = sum_usage(self._usage, usage)
                    case _:
                        yield event

    async def _collect_answer(self, request: GenerationRequest) -> str:
        """Runs a pass whose events the client does not see."""
        notice_count = len(self._notices)
        async with aclosing(self._run_pass(request)) as events:
            parts = [event.text async for event in events if isinstance(event, AnswerDelta)]
        if self._finish_reason == "stop":
            del self._notices[notice_count:]
        return "".join(parts)

    async def _correct_call(self, call: ToolCall) -> ToolCall:
        strict_names = self._toolset.strict_names
        if tool := self._toolset.find_tool(call.name):
            call = replace(call, name=tool.spec.name)
        schemas = {tool.name: tool.parameters for tool in self._request.tools}
        if call.name not in schemas and (self._is_required or strict_names):
            question = f"There is no tool '{call.name}'. Which tool did you mean?"
            answer = await self._generate_json(call, question, {"enum": list(schemas)})
            if self._finish_reason != "stop":
                return call
            call = replace(call, name=json.loads(answer))
        requires_json = self._is_required or self._toolset.requires_json_arguments
        if call.name not in strict_names and not requires_json:
            return call
        schema = schemas[call.name] if call.name in strict_names else {"type": "object"}
        if cause := await asyncio.to_thread(_find_argument_error, call.arguments, schema):
            question = f"Those arguments for '{call.name}' are invalid: {cause}. Correct them."
            call = replace(call, arguments=await self._generate_json(call, question, schema))
        return call

    async def _generate_json(self, call: ToolCall, question: str, schema: dict[str, Any]) -> str:
        request = self._request
        messages = [
            *request.messages,
            {"role": "assistant", "content": f"{call.name}({call.arguments})"},
            {"role": "user", "content": question},
        ]
        self._notices.append(CALL_CORRECTED)
        return await self._collect_answer(
            replace(
                request,
                messages=messages,
                stopping=replace(request.stopping, reasoning_budget=0),
                assistant_prefix=None,
                tools=(),
                tool_choice="none",
                response_schema=schema,
            )
        )


def _find_argument_error(arguments: str, schema: dict[str, Any]) -> str | None:
    try:
        violation = find_violation(msgspec.json.decode(arguments), schema)
    except (ValueError, RecursionError) as error:
        return str(error)
    return f"at {violation.json_path}, {violation.message}"[:300] if violation else None
