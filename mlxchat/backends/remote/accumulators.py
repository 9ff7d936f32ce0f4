"""Accumulates the tool calls and the token usage of a streamed reply."""

import time

from mlxchat.backends.remote.chunk_parser import ToolCallFragment
from mlxchat.backends.remote.stream import ResponseStream
from mlxchat.core.chat import ToolCall, Usage, generate_id
from mlxchat.core.request import GenerationRequest
from mlxchat.protocol.openai import parse_tool_arguments


class ToolCallAccumulator:
    def __init__(self, request: GenerationRequest) -> None:
        self._is_enabled = bool(request.tools) and request.tool_choice != "none"
        self._used_ids = {message.get("tool_call_id") for message in request.messages}
        self._calls: list[list[ToolCallFragment]] = []
        self._calls_by_index: dict[int | None, list[ToolCallFragment]] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add_fragment(self, fragment: ToolCallFragment) -> None:
        if not self._is_enabled:
            return
        fragments = self._calls_by_index.get(fragment.index)
        # Some servers give every call index 0, or no index.
        if fragments is None or (fragment.name and fragment.id not in ("", fragments[0].id)):
            fragments = self._calls_by_index[fragment.index] = []
            self._calls.append(fragments)
        fragments.append(fragment)

    def build_calls(self, content_calls: list[ToolCall]) -> list[ToolCall]:
        """`content_calls` were parsed from the text, where a server may repeat its own."""
        calls = []
        for fragments in self._calls:
            call_id = fragments[0].id
            # Results are matched to calls by id, and some servers reuse ids in every round.
            if not call_id or call_id in self._used_ids:
                call_id = generate_id()
            self._used_ids.add(call_id)
            name = next((fragment.name for fragment in fragments if fragment.name), "")
            arguments = "".join(fragment.arguments for fragment in fragments)
            calls.append(ToolCall(call_id, name, arguments or "{}"))
        known_calls = list(map(_get_identity, calls))
        return calls + [call for call in content_calls if _get_identity(call) not in known_calls]


def _get_identity(call: ToolCall) -> tuple[str, object]:
    return call.name, parse_tool_arguments(call.arguments)


class UsageAccumulator:
    """Sums the responses of one reply. A count that the server omits is estimated."""

    def __init__(self) -> None:
        self.prompt_tokens = self.completion_tokens = 0
        self._cached_tokens = self._reasoning_tokens = 0
        self._is_estimated = False
        self._start_time = time.monotonic()
        self._first_token_time = self._decode_seconds = 0.0

    def add_response(
        self,
        stream: ResponseStream,
        piece_count: int,
        reasoning_piece_count: int,
        is_fully_read: bool,
    ) -> None:
        """The server's counts describe the reply only if the response `is_fully_read`."""
        reported = stream.usage if stream.usage and is_fully_read else Usage()
        if reported.prompt_tokens and not self.prompt_tokens:
            # A continuation's prompt includes the reasoning, which counts as completion.
            self.prompt_tokens = max(1, reported.prompt_tokens - self.completion_tokens)
            self._cached_tokens = min(reported.cached_tokens, self.prompt_tokens)
        completion_tokens = reported.completion_tokens or piece_count
        reasoning_share = reasoning_piece_count / max(1, piece_count)
        reasoning_tokens = reported.reasoning_tokens or round(completion_tokens * reasoning_share)
        self._is_estimated |= (completion_tokens, reasoning_tokens) != (
            reported.completion_tokens,
            reported.reasoning_tokens,
        )
        self.completion_tokens += completion_tokens
        self._reasoning_tokens += reasoning_tokens
        self._first_token_time = self._first_token_time or stream.first_token_time
        self._decode_seconds += stream.last_token_time - stream.first_token_time

    def build_usage(self, estimated_prompt_tokens: int) -> Usage:
        seconds = self._decode_seconds
        return Usage(
            self.prompt_tokens or estimated_prompt_tokens,
            self._cached_tokens,
            self.completion_tokens,
            self._reasoning_tokens,
            first_token_s=max(0.0, self._first_token_time - self._start_time),
            tokens_per_s=(self.completion_tokens - 1) / seconds if seconds else 0.0,
            is_estimated=self._is_estimated or not self.prompt_tokens,
        )
