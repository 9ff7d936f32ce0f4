"""Turns one request's tokens into events, and decides when its reasoning and its reply end."""

from dataclasses import replace

from mlxchat.chat_formats.base import is_reasoning_disabled
from mlxchat.core.chat import FinishReason, Notice
from mlxchat.core.events import (
    AnswerDelta,
    Event,
    PromptAccepted,
    ReasoningDelta,
    RepetitionSuspected,
)
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.prompt_encoder import EncodedPrompt, PromptEncoder
from mlxchat.generation.stop_strings import StopStringMatcher
from mlxchat.generation.stopping import ANSWER_NOW, ENDED_IN_REASONING, StoppingCriteria


class OutputProcessor:
    def __init__(
        self,
        request: GenerationRequest,
        prompt: EncodedPrompt,
        encoder: PromptEncoder,
        context_length: int,
    ) -> None:
        self.finish_reason: FinishReason | None = None
        self.events: list[Event] = [*prompt.notices]
        if request.reports_acceptance:
            self.events.insert(0, PromptAccepted(len(prompt.tokens)))
        self._is_raw = request.raw_prompt is not None
        self._encoder, self._has_schema = encoder, request.response_schema is not None
        params = request.stopping
        if is_reasoning_disabled(request):
            params = replace(params, reasoning_budget=0)
        self._stopping = StoppingCriteria(params, context_length - len(prompt.tokens))
        self._stop_strings = StopStringMatcher(() if self._has_schema else params.stop)
        self._parser = encoder.create_reasoning_parser(prompt.parser_state, prompt.is_resumed)
        self._tool_call_parser = encoder.create_tool_call_parser(request)
        self._may_call_tool = bool(request.tools) and request.tool_choice != "none"
        self._detokenizer = encoder.tokenizer.detokenizer
        # The detokenizer drops a leading space, which a continued reply needs.
        self._detokenize(encoder.encode("x")[0])
        self._unreported_tokens = 0

    @property
    def is_reasoning(self) -> bool:
        return self._parser.state == "thinking"

    @property
    def is_answering(self) -> bool:
        """Whether the next token is answer text, and not reasoning or part of a tool call."""
        has_call = self._tool_call_parser and self._tool_call_parser.has_call
        return self._parser.state == "answering" and not has_call

    @property
    def stop_string(self) -> str | None:
        return self._stop_strings.matched_string

    @property
    def completion_tokens(self) -> int:
        return self._stopping.completion_tokens

    @property
    def reasoning_tokens(self) -> int:
        return self._stopping.reasoning_tokens

    @property
    def remaining_tokens(self) -> int:
        return self._stopping.token_limit - self._stopping.completion_tokens

    def end_reasoning(self, notice: Notice = ANSWER_NOW) -> None:
        self._stopping.end_reasoning(notice)

    def add_token(self, token: int) -> list[int]:
        """What extends the sequence: `token` and any forced tokens, or its substitute."""
        if token in self._encoder.eos_tokens:
            if self._flush_and_check_reasoning():
                return self._close_reasoning(ENDED_IN_REASONING) + self.check_limits()
            self._finish("stop")
            return []
        was_reasoning, text = self.is_reasoning, self._detokenize(token)
        is_end_token = token == self._encoder.reasoning_end_token
        reasoning, answer = ("", text) if self._is_raw else self._parser.feed(text, is_end_token)
        is_reasoning_token = was_reasoning and (self.is_reasoning or bool(reasoning))
        # A schema may require repetition, so that answer is hidden from the detectors.
        is_exempt = self._has_schema and not is_reasoning_token
        self._stopping.add_token("" if is_exempt else text, is_reasoning_token)
        self._unreported_tokens += 1
        self._emit(reasoning, answer)
        if is_end_token and self._has_schema:
            self._emit(*self._parser.finish())  # a lookahead would be unconstrained answer text
        if self._stopping.take_repetition_hint():
            self.events.append(RepetitionSuspected())
        has_calls = self._tool_call_parser and self._tool_call_parser.complete
        if has_calls or self._stop_strings.is_matched:
            self._finish("stop")
            return [token]
        return [token, *self.check_limits()]

    def check_limits(self) -> list[int]:
        """Finish the reply or close its reasoning, if that is due. Returns the forced tokens."""
        if stop := self._stopping.get_stop_reason():
            self._finish(*stop)
            return []
        notice = self._stopping.get_close_reason() if self.is_reasoning else None
        if notice and self._flush_and_check_reasoning():
            return self._close_reasoning(notice) + self.check_limits()
        return []

    def _flush_and_check_reasoning(self) -> bool:
        """Whether the reasoning is still open; the parser's buffer may hold its end marker."""
        self._emit(*self._parser.finish())
        return self.is_reasoning

    def _close_reasoning(self, notice: Notice) -> list[int]:
        """The closing tokens count toward the limit, unless they would leave no answer."""
        markers = self._parser.markers
        text = markers.closing
        if self._may_call_tool and notice != ANSWER_NOW:
            # Once only, let the model choose between an answer's header and a tool call's.
            text, self._may_call_tool = text.removesuffix(markers.answer_opening), False
        tokens = self._encoder.encode(text)
        for token in tokens:
            self._detokenize(token)
            if self.remaining_tokens > 1:
                self._stopping.add_token("", is_reasoning=False)
        self._parser = self._encoder.create_reasoning_parser(
            "answering" if text == markers.closing else "undecided"
        )
        self._unreported_tokens = 0
        self.events.append(notice)
        return tokens

    def _finish(self, finish_reason: FinishReason, notice: Notice | None = None) -> None:
        self._emit(*self._parser.finish())
        parser = self._tool_call_parser
        text, calls = parser.finish(is_truncated=finish_reason != "stop") if parser else ("", [])
        # Calls are kept if a stop string matches only the text after them.
        was_matched = self._stop_strings.is_matched
        self._add_delta(AnswerDelta, self._stop_strings.feed(text) + self._stop_strings.finish())
        if self._stop_strings.is_matched:
            finish_reason, notice = "stop", None
        if parser and not was_matched:
            self.events += [*calls, *parser.notices]
        if notice:
            self.events.append(notice)
        self.finish_reason = finish_reason

    def _detokenize(self, token: int) -> str:
        self._detokenizer.add_token(token)
        text: str = self._detokenizer.last_segment
        return text

    def _emit(self, reasoning: str, answer: str) -> None:
        self._add_delta(ReasoningDelta, reasoning)
        if self._tool_call_parser:
            self._tool_call_parser.observe_reasoning(reasoning)
            answer = self._tool_call_parser.feed(answer)
        if answer:
            self._add_delta(AnswerDelta, self._stop_strings.feed(answer))

    def _add_delta(self, event_type: type[ReasoningDelta | AnswerDelta], text: str) -> None:
        if text:
            self.events.append(event_type(text, self._unreported_tokens))
            self._unreported_tokens = 0
