"""Fits a chat into a server's context, using estimates since there is no tokenizer."""

import json
import re
from itertools import chain, islice

from mlxchat.core.chat import Notice
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import ApiMessage, AssistantPrefix, GenerationRequest
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.generation.truncation import (
    GAP_MESSAGE,
    MIN_REPLY_TOKENS,
    join_turns,
    split_turns,
    truncate_history,
)

_MESSAGE_OVERHEAD_TOKENS = 4
_ESTIMATE_GROWTH_FACTOR = 1.25
# Pre-tokenizers split text at about these boundaries, and no token spans one.
_PRETOKEN = re.compile(
    r"(?:[^\w\s]|_)*[^\W\d_\u2e80-\ud7ff]+|[\u2e80-\ud7ff]{1,4}|\d{1,3}|(?:[^\w\s]|_)+"
)
_STATED_CONTEXT_LENGTH = re.compile(r"context (?:length|size)\D{1,6}(\d{3,9})", re.IGNORECASE)


def _count_min_tokens(messages: list[ApiMessage], max_count: int | None = None) -> int:
    pretokens = chain.from_iterable(_PRETOKEN.finditer(m["content"]) for m in messages)
    return sum(1 for _ in islice(pretokens, max_count))


def estimate_prompt_tokens(request: GenerationRequest, messages: list[ApiMessage]) -> int:
    """The size of `request` with `messages` in place of its own."""
    prefix = request.assistant_prefix or AssistantPrefix()
    tools = [tool.to_openai() for tool in request.tools if request.tool_choice != "none"]
    fixed_tokens = estimate_tokens(prefix.reasoning + prefix.answer + json.dumps(tools))
    texts = (message["content"] + str(message.get("tool_calls", "")) for message in messages)
    return fixed_tokens + sum(_MESSAGE_OVERHEAD_TOKENS + estimate_tokens(text) for text in texts)


class PromptFitter:
    def __init__(self, request: GenerationRequest, server_context_length: int | None) -> None:
        self._request = request
        known_lengths = filter(None, (server_context_length, request.context_length))
        self._context_length = min(known_lengths, default=None)
        self._estimate_scale = 1.0
        self.messages, self.truncation_notice = self._fit_messages()

    @property
    def estimated_tokens(self) -> int:
        return self._estimate_prompt_tokens(self.messages)

    @property
    def remaining_tokens(self) -> int | None:
        """An estimate of the tokens that the context leaves for the reply."""
        if self._context_length is None:
            return None
        remaining_tokens = self._context_length - self.estimated_tokens
        if remaining_tokens >= MIN_REPLY_TOKENS:
            return remaining_tokens
        return self._context_length - _count_min_tokens(self.messages)

    def drop_more_turns(self, server_message: str) -> bool:
        """Shorten a prompt that the server rejected. False if only the newest turn is left."""
        match = _STATED_CONTEXT_LENGTH.search(server_message)
        known_lengths = filter(None, (self._context_length, match and int(match[1])))
        self._context_length = min(known_lengths, default=self.estimated_tokens + MIN_REPLY_TOKENS)
        rejected_messages = self.messages
        if rejected_messages in (self._get_newest_turn(), self._get_newest_turn(GAP_MESSAGE)):
            return False
        while self.messages == rejected_messages:
            self._estimate_scale *= _ESTIMATE_GROWTH_FACTOR
            self.messages, self.truncation_notice = self._fit_messages()
        return True

    def detect_server_truncation(self, reported_tokens: int) -> Notice | None:
        """Some servers truncate a long prompt, which only their token count reveals."""
        if not 0 < reported_tokens < self.estimated_tokens - MIN_REPLY_TOKENS:
            return None
        if reported_tokens >= (min_tokens := _count_min_tokens(self.messages)):
            return None
        return Notice.with_remedies(
            "prompt_cut",
            f"The server seems to have cut the prompt: it read {reported_tokens:,} tokens of at "
            f"least {min_tokens:,}.",
            Remedy("raise its context length"),
            Remedy("drop whole turns by setting", {"context": None}),
        )

    def _estimate_prompt_tokens(self, messages: list[ApiMessage]) -> int:
        return round(self._estimate_scale * estimate_prompt_tokens(self._request, messages))

    def _fit_messages(self) -> tuple[list[ApiMessage], Notice | None]:
        request, context_length = self._request, self._context_length
        if context_length is None:
            return join_turns(request.messages), None
        newest_turn, max_tokens = self._get_newest_turn(), context_length - MIN_REPLY_TOKENS
        excess_tokens = max(0, self._estimate_prompt_tokens(newest_turn) - max_tokens)
        min_tokens = _count_min_tokens(newest_turn, 2 * context_length) if excess_tokens else 0
        if min_tokens > max_tokens:
            raise UserError(
                f"The message takes at least {min_tokens:,} tokens and the context holds "
                f"{context_length:,}, which leaves under {MIN_REPLY_TOKENS} for the reply. "
                "Shorten it, or raise the context.",
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
            )
        # An estimate never rejects a message: one that seems too long is sent without history.
        return truncate_history(
            request,
            context_length,
            lambda messages: self._estimate_prompt_tokens(messages) - excess_tokens,
        )

    def _get_newest_turn(self, *preceding: ApiMessage) -> list[ApiMessage]:
        system_messages, turns = split_turns(self._request.messages)
        return join_turns(system_messages, preceding, *turns[-1:])
