"""Constrains an answer to a JSON Schema, with llguidance. The reasoning stays free."""

from collections.abc import Callable

import mlx.core as mx
import numpy as np
from llguidance import LLMatcher, LLTokenizer

from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.prompt_encoder import PromptEncoder

# With no limit on whitespace, a model that dislikes the schema writes it until it is cut off.
_WHITESPACE_PATTERN = r"[ ]|\n[ \t]{0,32}"
_MAX_LEADING_WHITESPACE_TOKENS = 3


class GrammarCompiler:
    def __init__(self, encoder: PromptEncoder) -> None:
        self._encoder = encoder
        self._tokenizer = LLTokenizer(
            encoder.tokenizer.backend_tokenizer.to_str(), eos_token=sorted(encoder.eos_tokens)
        )

    def decode_token(self, token: int) -> bytes:
        """The exact bytes, which may be part of a character. The logits may have padding rows."""
        return self._tokenizer.decode_bytes([token]) if token < self._tokenizer.vocab_size else b""

    def compile_schema(
        self, request: GenerationRequest, is_active: Callable[[], bool]
    ) -> "GrammarProcessor":
        try:
            grammar = LLMatcher.grammar_from_json_schema(
                request.response_schema or {}, defaults={"whitespace_pattern": _WHITESPACE_PATTERN}
            )
        except ValueError as error:  # of all JSON values, it rejects only a wide integer
            value = str(error).rpartition(" ")[2]
            raise _create_schema_error(f"an integer does not fit in 64 bits: {value}") from error
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise _create_schema_error(matcher.get_error())
        answer = request.assistant_prefix.answer.lstrip() if request.assistant_prefix else ""
        answer_tokens = self._tokenizer.tokenize_str(answer)
        if matcher.try_consume_tokens(answer_tokens) < len(answer_tokens):
            raise UserError(
                "The answer so far does not match the JSON Schema, so it cannot be continued.",
                ErrorCode.INVALID_REQUEST,
            )
        call_tokens = []
        if request.tools and request.tool_choice == "auto":
            call_prefix = self._encoder.chat_format.render_call_prefix(request.tools)
            call_tokens = self._encoder.encode(call_prefix)
        return GrammarProcessor(matcher, self._tokenizer, is_active, bool(answer), call_tokens)


def _create_schema_error(cause: str) -> UserError:
    # A regex error has a heading, the pattern, a marker and then its cause.
    first_line, *other_lines = cause.strip().splitlines()
    details = [line.removeprefix("error: ") for line in other_lines if line.startswith("error: ")]
    cause = " ".join([first_line, *details[:1]])[:300]
    return UserError(f"The JSON Schema cannot be enforced: {cause}", ErrorCode.INVALID_REQUEST)


class GrammarProcessor:
    """A `LogitsProcessor`. Once `is_active`, it allows matching JSON, or else a tool call."""

    def __init__(
        self,
        matcher: LLMatcher,
        tokenizer: LLTokenizer,
        is_active: Callable[[], bool],
        has_started: bool,
        call_tokens: list[int],
    ) -> None:
        self._matcher, self._tokenizer, self._is_active = matcher, tokenizer, is_active
        self._has_started, self._whitespace_count = has_started, 0
        self._call_tokens, self._is_call = call_tokens, False

    def try_token(self, token: int) -> bool:
        if not self._is_active():
            return True
        if self._is_call:
            return not self._call_tokens or self._try_call_token(token)
        if token >= self._tokenizer.vocab_size:
            return False
        if token in self._tokenizer.eos_tokens:
            return self._matcher.is_accepting()
        if self._matcher.try_consume_tokens([token]):
            self._has_started = True
            return True
        return not self._has_started and (
            self._try_whitespace(token) or self._try_call_token(token)
        )

    def process_logits(self, logits: mx.array) -> mx.array:
        if self._is_call:
            return mx.where(mx.arange(logits.shape[-1]) == self._call_tokens[0], logits, -mx.inf)
        # llguidance's own kernel for MLX runs on Metal only.
        bitmask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise UserError("The JSON Schema is too complex to enforce.", ErrorCode.INVALID_REQUEST)
        is_allowed = np.unpackbits(bitmask, count=logits.shape[-1], bitorder="little")
        return mx.where(mx.array(is_allowed), logits, -mx.inf)

    def _try_whitespace(self, token: int) -> bool:
        """Models write a blank line after their reasoning, which the parser drops."""
        is_whitespace = self._tokenizer.decode_bytes([token]).isspace()
        self._whitespace_count += is_whitespace
        return is_whitespace and self._whitespace_count <= _MAX_LEADING_WHITESPACE_TOKENS

    def _try_call_token(self, token: int) -> bool:
        if self._call_tokens[:1] != [token]:
            return False
        self._call_tokens, self._is_call = self._call_tokens[1:], True
        return True
