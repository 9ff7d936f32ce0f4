"""The generation loop of one reply: request, events and tool rounds."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from mlxchat.backends.base import Backend, Generation
from mlxchat.core.chat import FinishReason, Message, Notice, ToolCall, ToolResult
from mlxchat.core.events import AnswerDelta, Event, ReplyFinished
from mlxchat.core.json_schema import validate_answer
from mlxchat.core.request import AssistantPrefix, GenerationRequest
from mlxchat.protocol.openai import convert_reply
from mlxchat.session.message_builder import MessageBuilder

if TYPE_CHECKING:
    from mlxchat.tools.approval import Permissions
    from mlxchat.tools.registry import ToolRegistry

# Starts the answer of a model that still calls tools when `tool_choice` is "none".
FORCED_ANSWER_PREFIX = "From the results so far,"
EMPTY_ANSWER_NOTICE = Notice(
    "empty", "The model gave no answer. Try again, or rephrase the question."
)


@dataclasses.dataclass(frozen=True)
class ToolContext:
    registry: "ToolRegistry"
    permissions: "Permissions"
    max_rounds: int


class Turn:
    """Generates into `reply`, which may already have text. It knows neither chat nor session."""

    def __init__(self, reply: Message, tools: ToolContext | None = None) -> None:
        self.reply, self._tools = reply, tools
        self._builder = MessageBuilder(reply)
        self._generation: Generation | None = None
        self._are_tools_disabled = False
        while reply.parts and isinstance(reply.parts[-1], Notice):
            reply.parts.pop()  # it explains a finish reason that no longer applies
        self._cancel_pending_tool_calls()
        reply.finish_reason = "interrupted"

    @property
    def has_output(self) -> bool:
        return self._builder.has_output

    async def generate_events(
        self, backend: Backend, request: GenerationRequest
    ) -> AsyncGenerator[Event, None]:
        """`request` holds the messages before the reply.

        Each event is applied to the reply before it is yielded. `ReplyFinished` is withheld.
        """
        reply, finish_reason = self.reply, self.reply.finish_reason
        async with contextlib.aclosing(self._run_rounds(backend, request)) as events:
            async for event in events:
                if isinstance(event, Notice) and event in reply.notices:
                    continue  # each round repeats the notices about the prompt
                self._builder.apply_event(event)
                if isinstance(event, ReplyFinished):
                    finish_reason = event.finish_reason
                else:
                    yield event
        if finish_reason == "stop" and not reply.has_answer:
            self._builder.apply_event(EMPTY_ANSWER_NOTICE)
            yield EMPTY_ANSWER_NOTICE
        elif finish_reason == "stop" and request.response_schema is not None:
            # A server may ignore the schema, and a grammar cannot express every keyword.
            answer = self.reply.split_last_round()[1].text
            await asyncio.to_thread(validate_answer, answer, request.response_schema)
        reply.finish_reason = finish_reason

    def end_reasoning(self, accept_preview: bool = False) -> None:
        if self._generation and self.reply.finish_reason == "interrupted":
            self._generation.end_reasoning(accept_preview)

    def disable_tools(self) -> None:
        """Later rounds offer no tools."""
        self._are_tools_disabled = True

    def abort_reply(self, finish_reason: FinishReason, *notices: Notice) -> None:
        """Record why the reply ended early. A reply that has already ended is not changed."""
        if self.reply.finish_reason == "interrupted":
            self.reply.finish_reason = finish_reason
            self.reply.parts += notices

    def finalize_reply(self) -> None:
        """Make the reply consistent, however the generation ended."""
        self._builder.finish_incomplete_round()
        self._cancel_pending_tool_calls()

    async def _run_rounds(
        self, backend: Backend, base_request: GenerationRequest
    ) -> AsyncGenerator[Event, None]:
        tools = self._tools
        max_rounds = tools.max_rounds if tools else 1
        for round_index in range(max_rounds + 2):
            request = await self._build_round_request(base_request, round_index < max_rounds)
            for notice in tools.registry.drain_notices() if tools else []:
                yield notice
            calls = []
            self._generation = backend.generate(request)
            async with contextlib.aclosing(self._generation) as events:
                async for event in events:
                    if isinstance(event, ToolCall):
                        calls.append(event)
                    else:
                        yield event
            if not (calls and tools and request.tools) or round_index > max_rounds:
                return
            if request.tool_choice == "none":
                separator = " " if self.reply.has_answer else ""
                yield AnswerDelta(separator + FORCED_ANSWER_PREFIX, tokens=0)
                continue
            for call in calls:
                yield call
            for call in calls:
                yield await tools.registry.execute_call(call, tools.permissions)
            if round_index + 1 == max_rounds:
                text = f"The model was told to answer after {max_rounds} rounds."
                yield Notice("tool_rounds", text)

    async def _build_round_request(
        self, request: GenerationRequest, allow_tool_calls: bool
    ) -> GenerationRequest:
        completed_rounds, last_round = self.reply.split_last_round()
        prefix = AssistantPrefix(last_round.reasoning, last_round.text)
        tools = None if self._are_tools_disabled else self._tools
        return dataclasses.replace(
            request,
            messages=request.messages + convert_reply(completed_rounds, include_reasoning=True),
            tools=await tools.registry.get_specs() if tools else [],  # a server may start late
            assistant_prefix=prefix if prefix != AssistantPrefix() else None,
            tool_choice="auto" if allow_tool_calls else "none",
        )

    def _cancel_pending_tool_calls(self) -> None:
        for call, result in self.reply.tool_calls:
            if not result:
                self.reply.parts.append(ToolResult(call.id, "The call was cancelled.", failed=True))
