"""Encodes a request as token ids, with the model's own chat template."""

import importlib
import re
import secrets
from dataclasses import dataclass, replace
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxchat.chat_formats.base import ChatFormat, is_reasoning_disabled
from mlxchat.chat_formats.reasoning_markers import ParserState
from mlxchat.chat_formats.reasoning_parser import ReasoningParser
from mlxchat.chat_formats.registry import select_format
from mlxchat.chat_formats.tool_call_parser import ToolCallParser, ToolSyntax
from mlxchat.core.chat import Notice
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import ApiMessage, AssistantPrefix, GenerationRequest, ToolSpec
from mlxchat.generation.stopping import ZERO_BUDGET
from mlxchat.generation.truncation import truncate_history
from mlxchat.protocol.openai import merge_user_messages

# Inserted into a control token's text, so that neither template nor tokenizer recognizes it.
_ESCAPE_SENTINEL = secrets.token_hex(12)
# A character of English text takes about 10 bytes, with its share of the token ids.
MAX_CACHED_SEGMENTS, MAX_CACHED_CHARACTERS = 16_384, 8_000_000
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
        return len(self._encode_escaped(self._escape_control_tokens(text)))

    def count_prompt_tokens(self, request: GenerationRequest) -> int:
        messages = merge_user_messages(request.messages)
        return len(self._encode_escaped(self._render_prompt(messages, request)))

    def encode_request(self, request: GenerationRequest, context_length: int) -> EncodedPrompt:
        def count_prompt_tokens(messages: list[ApiMessage]) -> int:
            return self.count_prompt_tokens(replace(request, messages=messages))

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
        parser = self.chat_format.create_tool_call_parser(request.tools)
        if _forces_call(request):
            parser.feed(self.chat_format.render_call_prefix(request.tools))
        return parser

    def _render_prompt(self, messages: list[ApiMessage], request: GenerationRequest) -> str:
        chat_format, escape = self.chat_format, self._escape_control_tokens
        messages = chat_format.prepare_messages(messages, request.tools)
        # Escape before the format adds R1's tool markers, which may be control tokens.
        tools = [ToolSpec(**escape(vars(tool))) for tool in request.tools]
        messages, schemas = chat_format.prepare_template_input(
            escape(messages), replace(request, tools=tools)
        )
        arguments = escape(chat_format.get_template_arguments(request))
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages,
                tools=schemas or None,
                add_generation_prompt=True,
                tokenize=False,
                **arguments,
            )
        except Exception as error:
            message = f"The model's chat template refused this chat: {str(error).rstrip('.')}."
            raise UserError(message, ErrorCode.INVALID_REQUEST) from error
        text = chat_format.finish_prompt(text, request)
        prefix = AssistantPrefix(**escape(vars(request.assistant_prefix or AssistantPrefix())))
        if _forces_call(request):
            return text + chat_format.render_forced_call(text, prefix, tools)
        return text + chat_format.markers.render_prefix(prefix, chat_format.markers.is_open(text))

    def _escape_control_tokens(self, value: Any) -> Any:
        escape = self._escape_control_tokens
        if isinstance(value, str):
            return self._control_pattern.sub(lambda m: m[0][0] + _ESCAPE_SENTINEL + m[0][1:], value)
        if isinstance(value, dict):
            return {escape(key): escape(item) for key, item in value.items()}
        return [escape(item) for item in value] if isinstance(value, list) else value

    def _encode_escaped(self, text: str) -> list[int]:
        """A split before a control token changes no ids; one at a sentinel breaks it up."""
        starts = [0, *(match.start() for match in self._segment_start.finditer(text))]
        segments = self._tokens_by_segment
        if len(segments) > MAX_CACHED_SEGMENTS or sum(map(len, segments)) > MAX_CACHED_CHARACTERS:
            self.clear_cache()
        tokens: list[int] = []
        for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
            segment = text[start:end].removeprefix(_ESCAPE_SENTINEL)
            if segment not in segments:
                segments[segment] = self.encode(segment)
            tokens += segments[segment]
        return tokens


def _forces_call(request: GenerationRequest) -> bool:
    return request.tool_choice == "required" and bool(request.tools)


def _select_chat_format(tokenizer: TokenizerWrapper) -> ChatFormat:
    tags = (tokenizer.think_start, tokenizer.think_end) if tokenizer.has_thinking else None
    syntax = None
    if tokenizer.has_tool_calling:
        syntax = ToolSyntax(
            tokenizer.tool_call_start, tokenizer.tool_call_end, tokenizer.tool_parser
        )
    chat_format = select_format(str(tokenizer.chat_template), tags, syntax)
    if (syntax := chat_format.tool_syntax) and isinstance(syntax.parse, str):
        module = importlib.import_module(f"mlx_lm.tool_parsers.{syntax.parse}")
        return replace(chat_format, tool_syntax=replace(syntax, parse=module.parse_tool_call))
    return chat_format
