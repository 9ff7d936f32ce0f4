"""Encodes a request as token ids, with the model's own chat template."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxchat.chat_formats.base import (
    EFFORT_LEVELS,
    ChatFormat,
    get_date_arguments,
    is_reasoning_disabled,
)
from mlxchat.chat_formats.calls.syntaxes import adapt_mlx_lm_parser
from mlxchat.chat_formats.history import alternate_roles
from mlxchat.chat_formats.reasoning_markers import ParserState
from mlxchat.chat_formats.reasoning_parser import ReasoningParser
from mlxchat.chat_formats.registry import select_format
from mlxchat.chat_formats.tool_call_parser import ToolCallParser
from mlxchat.core.chat import ZERO_BUDGET, Notice
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import ApiMessage, AssistantPrefix, GenerationRequest, ToolSpec
from mlxchat.engine.token_bound import estimate_oversized_tokens
from mlxchat.generation.truncation import truncate_history

# Inserted into a control token's text, so that neither template nor tokenizer recognizes it.
_ESCAPE_SENTINEL = secrets.token_hex(12)
# A character of English text takes about 10 bytes, with its share of the token ids.
MAX_CACHED_SEGMENTS, MAX_CACHED_CHARACTERS = 16_384, 8_000_000
_MAX_EXACT_TOKENS = 262_144  # where no context length is given
_EFFORT_IGNORED = Notice.with_remedies(
    "effort_ignored",
    "This model takes no reasoning effort.",
    Remedy("limit", {"think_budget": None}),
)


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: list[int]
    parser_state: ParserState  # at the end of the prompt
    is_resumed: bool  # the prompt ends with text of the reply
    notices: list[Notice]


class PromptEncoder:
    def __init__(self, tokenizer: TokenizerWrapper) -> None:
        self.tokenizer = tokenizer
        self.chat_format = _select_chat_format(tokenizer)
        self._template, markers = str(tokenizer.chat_template), self.chat_format.markers
        added_tokens = tokenizer.added_tokens_decoder
        ids_by_text = {token.content: token_id for token_id, token in added_tokens.items()}
        self.reasoning_end_token: int | None = ids_by_text.get(markers.end)
        self.eos_tokens: set[int] = tokenizer.eos_token_ids | {
            ids_by_text[text]
            for text in self.chat_format.end_of_turn_markers
            if text in ids_by_text
        }
        control_tokens = [
            token
            for token in added_tokens.values()
            if token.special
            or re.search(r"[|｜]|think|tool", token.content, re.IGNORECASE)
            or (token.content.strip() and token.content in self._template)
        ]
        texts = {token.content for token in control_tokens}
        self.control_tokens = {ids_by_text[text] for text in texts} | self.eos_tokens
        # Templates search messages for the markers, even if those are not tokens.
        texts |= {m for m in (markers.start, markers.end) if not any(t in m for t in texts)}
        self._control_pattern = re.compile("|".join(re.escape(t) for t in texts if len(t) > 1))
        starts = [r"\s*" * token.lstrip + re.escape(token.content) for token in control_tokens]
        self._segment_start = re.compile("|".join([_ESCAPE_SENTINEL, *starts]))
        # Prefetching re-renders the chat at each pause in typing, and only its last turn changes.
        self._tokens_by_segment: dict[str, list[int]] = {}

    def encode(self, text: str) -> list[int]:
        """Control tokens in `text` are recognized, so it must not come from a user."""
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tokens

    def clear_cache(self) -> None:
        """Forget the text of every chat."""
        self._tokens_by_segment.clear()

    def count_tokens(self, text: str) -> int:
        return self._count_escaped(self._escape_control_tokens(text), _MAX_EXACT_TOKENS)

    def count_prompt_tokens(
        self, request: GenerationRequest, context_length: int = _MAX_EXACT_TOKENS
    ) -> int:
        """A message that is far longer than `context_length` is only estimated."""
        return self._count_escaped(self._render_prompt(request.messages, request), context_length)

    def encode_request(self, request: GenerationRequest, context_length: int) -> EncodedPrompt:
        def count_prompt_tokens(messages: list[ApiMessage]) -> int:
            return self.count_prompt_tokens(replace(request, messages=messages), context_length)

        self._refuse_oversized_request(request, context_length)
        messages, truncation_notice = truncate_history(request, context_length, count_prompt_tokens)
        text, markers = self._render_prompt(messages, request), self.chat_format.markers
        notices = [truncation_notice] if truncation_notice else []
        is_closed = text.rstrip().endswith(markers.end)
        if is_reasoning_disabled(request):
            notices += [ZERO_BUDGET] if is_closed else []
        elif request.reasoning_effort and "reasoning_effort" not in self._template:
            notices.append(_EFFORT_IGNORED)

        prefix = request.assistant_prefix or AssistantPrefix()
        state: ParserState = "undecided"
        if prefix.answer or _forces_call(request):
            state = "answering"
        elif prefix.reasoning or markers.is_open(text):
            state = "thinking"
        elif request.response_schema is not None:
            # The grammar must know in advance at which token the answer starts.
            can_reason = markers.end in self._template and not is_closed
            state = "thinking" if can_reason else "answering"
            text += markers.opening if can_reason else ""
        is_resumed = prefix != AssistantPrefix() or _forces_call(request)
        return EncodedPrompt(self._encode_escaped(text), state, is_resumed, notices)

    def create_reasoning_parser(self, state: ParserState, resumed: bool = False) -> ReasoningParser:
        has_end_token = self.reasoning_end_token is not None
        markers = [self.chat_format.markers]
        return ReasoningParser(state, resumed, markers, has_end_token=has_end_token)

    def create_tool_call_parser(self, request: GenerationRequest) -> ToolCallParser | None:
        if not request.tools:
            return None
        parser = ToolCallParser([self.chat_format.tool_syntax], request.tools)
        if _forces_call(request):
            parser.force_call(self.chat_format.render_call_prefix(request.tools))
        return parser

    def _refuse_oversized_request(self, request: GenerationRequest, context_length: int) -> None:
        """Checks the messages that cannot be dropped, before they are rendered or tokenized."""
        messages = request.messages
        if request.truncate_history:
            messages = [message for message in messages if message["role"] == "user"][-1:]
        text = "\n".join(message["content"].strip() for message in messages)
        if token_count := estimate_oversized_tokens(text, context_length, self.encode):
            subject = "The message takes" if request.truncate_history else "The messages take"
            raise UserError(
                f"{subject} about {token_count:,} tokens and the context holds {context_length:,}.",
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
                remedies=[Remedy("shorten the text"), Remedy("raise", {"context": None})],
            )

    def _render_prompt(self, messages: list[ApiMessage], request: GenerationRequest) -> str:
        chat_format, escape = self.chat_format, self._escape_control_tokens
        # Escape before the format adds its tool markers, which may be control tokens.
        messages = escape(chat_format.prepare_messages(messages, request.tools))
        tools = [ToolSpec(**escape(vars(tool))) for tool in request.tools]
        for message in messages:
            if (pattern := chat_format.false_switch_pattern) and message["role"] == "system":
                message["content"] = re.sub(pattern, _insert_sentinel, message["content"])
        try:
            text = self._apply_template(messages, replace(request, tools=tools))
        except UserError:
            text = self._apply_template(alternate_roles(messages), replace(request, tools=tools))
        text = chat_format.finish_prompt(text, request)
        prefix = AssistantPrefix(**escape(vars(request.assistant_prefix or AssistantPrefix())))
        if _forces_call(request):
            return text + chat_format.render_forced_call(text, prefix, tools)
        return text + chat_format.markers.render_prefix(prefix, chat_format.markers.is_open(text))

    def _apply_template(self, messages: list[ApiMessage], request: GenerationRequest) -> str:
        chat_format = self.chat_format
        messages, schemas = chat_format.prepare_template_input(messages, request)
        arguments = self._escape_control_tokens(chat_format.get_template_arguments(request))
        arguments |= get_date_arguments(self._template)
        arguments[chat_format.tools_variable] = schemas or None
        return _render_template(self.tokenizer, messages, **arguments)

    def _escape_control_tokens(self, value: Any) -> Any:
        escape = self._escape_control_tokens
        if isinstance(value, str):
            return self._control_pattern.sub(_insert_sentinel, value)
        if isinstance(value, dict):
            return {escape(key): escape(item) for key, item in value.items()}
        return [escape(item) for item in value] if isinstance(value, list) else value

    def _count_escaped(self, text: str, context_length: int) -> int:
        def count_segment(segment: str) -> int:
            if segment not in self._tokens_by_segment and (
                estimate := estimate_oversized_tokens(segment, context_length, self.encode)
            ):
                return estimate
            return len(self._encode_segment(segment))

        return sum(map(count_segment, self._split_segments(text)))

    def _encode_escaped(self, text: str) -> list[int]:
        return list(chain.from_iterable(map(self._encode_segment, self._split_segments(text))))

    def _split_segments(self, text: str) -> list[str]:
        """A split before a control token changes no ids; one at a sentinel breaks it up."""
        cache = self._tokens_by_segment
        if len(cache) > MAX_CACHED_SEGMENTS or sum(map(len, cache)) > MAX_CACHED_CHARACTERS:
            self.clear_cache()
        starts = [0, *(match.start() for match in self._segment_start.finditer(text)), len(text)]
        return [text[start:end].removeprefix(_ESCAPE_SENTINEL) for start, end in pairwise(starts)]

    def _encode_segment(self, segment: str) -> list[int]:
        if segment not in self._tokens_by_segment:
            self._tokens_by_segment[segment] = self.encode(segment)
        return self._tokens_by_segment[segment]


def _insert_sentinel(match: re.Match[str]) -> str:
    return match[0][0] + _ESCAPE_SENTINEL + match[0][1:]


def _render_template(
    tokenizer: TokenizerWrapper, messages: list[ApiMessage], **arguments: Any
) -> str:
    try:
        text: str = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, **arguments
        )
    except Exception as error:
        message = f"The model's chat template refused this chat: {str(error).rstrip('.')}."
        raise UserError(message, ErrorCode.INVALID_REQUEST) from error
    return text


def _forces_call(request: GenerationRequest) -> bool:
    return request.tool_choice == "required" and bool(request.tools)


def _select_chat_format(tokenizer: TokenizerWrapper) -> ChatFormat:
    tags = (tokenizer.think_start, tokenizer.think_end) if tokenizer.has_thinking else None
    syntax = None
    if tokenizer.has_tool_calling:
        syntax = adapt_mlx_lm_parser(
            tokenizer.tool_call_start, tokenizer.tool_call_end, tokenizer.tool_parser
        )
    template = str(tokenizer.chat_template)
    chat_format = select_format(template, tags, syntax)
    if "reasoning_effort" in template and not chat_format.efforts:
        return replace(chat_format, efforts=_probe_efforts(tokenizer))
    return chat_format


def _probe_efforts(tokenizer: TokenizerWrapper) -> tuple[str, ...]:
    """The levels that the template renders. It raises for the others."""
    efforts, messages = [], [{"role": "user", "content": "Hello"}]
    for effort in EFFORT_LEVELS:
        with suppress(UserError):
            _render_template(tokenizer, messages, enable_thinking=True, reasoning_effort=effort)
            efforts.append(effort)
    return tuple(efforts)
