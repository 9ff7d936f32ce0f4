"""Asks a reasoning model for the answer that it would give now, then rolls its cache back."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import mlx.core as mx
from mlx_lm.utils import get_total_parameters

from mlxchat.core.chat import Notice
from mlxchat.core.events import AnswerDelta, AnswerPreview, Event
from mlxchat.core.probe_rule import UNVERIFIED_PROBE_RULE, ProbeRule
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.output_processor import OutputProcessor
from mlxchat.engine.probe_record import ProbeRecord
from mlxchat.engine.prompt_encoder import PromptEncoder
from mlxchat.engine.tokens import count_common_prefix
from mlxchat.generation.early_exit import (
    MAX_PROBE_TOKENS,
    NO_PROBE_TRIGGER,
    NOT_A_MATH_QUESTION,
    PROBE_SUFFIX,
    ProbePolicy,
    ProbeResult,
    create_probe_result,
    format_accepted_answer,
    is_probe_finished,
)
from mlxchat.generation.final_answer import extract_final_answer
from mlxchat.generation.math_equivalence import are_answers_equivalent
from mlxchat.generation.math_question import is_math_question

MIN_DEFAULT_PARAMETER_COUNT = 3.6e9  # a nominal 4B
_MAX_RETOKENIZED_TOKENS = 2


class ProberFactory:
    """Decides for one model which requests are probed, and whether their previews are shown."""

    def __init__(self, runner: ModelRunner, encoder: PromptEncoder, fingerprint: str) -> None:
        self._runner, self._encoder = runner, encoder
        rule = encoder.chat_format.probe_rule
        self._is_verified = getattr(runner.model, "model_type", "") in rule.verified_model_types
        self._rule = rule if self._is_verified else UNVERIFIED_PROBE_RULE
        self._record = ProbeRecord(fingerprint)

    @cached_property
    def _parameter_count(self) -> int:
        return int(get_total_parameters(self._runner.model))

    def create_prober(
        self, request: GenerationRequest, output: OutputProcessor, record_directory: Path | None
    ) -> "AnswerProber | None":
        """With no `record_directory`, the request leaves nothing on the disk."""
        early_exit = request.stopping.early_exit
        is_requested = bool(early_exit or request.answer_preview)
        if not is_requested and (
            request.answer_preview is False or self._parameter_count < MIN_DEFAULT_PARAMETER_COUNT
        ):
            return None
        # A probe forces a short answer onto anything, so only math questions get one.
        prompts = [message["content"] for message in request.messages if message["role"] == "user"]
        if not prompts or not is_math_question(prompts[-1]):
            if early_exit and all(map(is_math_question, prompts[-2:-1])):  # not at every turn
                output.events.append(NOT_A_MATH_QUESTION)
            return None
        prober = AnswerProber(self._runner, self._encoder, self._rule, early_exit)
        if not self._is_verified:
            if record_directory:
                self._record.attach_directory(record_directory)
            if self._record.has_failed and not is_requested:
                return None
            prober.is_visible = is_requested or self._record.has_passed
            prober.on_outcome = partial(
                self._record.add_outcome, should_save=record_directory is not None
            )
        return prober


class AnswerProber:
    """The probing state of one reply."""

    def __init__(
        self, runner: ModelRunner, encoder: PromptEncoder, rule: ProbeRule, early_exit: bool
    ) -> None:
        self._runner, self._encoder, self._tokenizer = runner, encoder, encoder.tokenizer
        self._rule, self._early_exit = rule, early_exit
        self.policy = ProbePolicy(rule, early_exit)
        self.is_visible = True
        # Called with whether the first preview agreed with a reply that ended by itself.
        self.on_outcome: Callable[[bool], None] | None = None
        self._has_seen_trigger = False
        self._probe_seconds = 0.0
        self._first_preview: str | None = None
        self._answer_pieces: list[str] = []

    def should_probe(self, token: int, position: int, elapsed_seconds: float) -> bool:
        """Whether to probe in place of `token`, the reply's token at `position`."""
        if not self.is_visible and self._first_preview:
            return False
        if not self._rule.is_trigger(self._tokenizer.decode([token])):
            return False
        self._has_seen_trigger = True
        return self.policy.should_probe(position, elapsed_seconds - self._probe_seconds)

    def encode_preview(self) -> list[int]:
        """The tokens that state the provisional answer; empty if none is shown."""
        preview = self.policy.preview
        return self._encode(format_accepted_answer(preview)) if preview and self.is_visible else []

    def probe(self, cache: PromptCache, tokens: list[int], trigger_token: int) -> list[Event]:
        """Decode greedily after `tokens` and the suffix. The caller truncates `cache` again."""
        start_time, previous_preview = time.perf_counter(), self.policy.preview
        self._runner.detach(cache)  # in a batch it has no layers to truncate
        probe_tokens = self._append_suffix(cache, tokens, trigger_token)
        cache.truncate_to_prefix(probe_tokens)
        if cache.needs_checkpoints:
            cache.set_rollback_point(cache.layers)
        result = self._read_result(self._decode_greedily(cache, probe_tokens))
        seconds = time.perf_counter() - start_time
        self._probe_seconds += seconds
        self.policy.record_probe(result, seconds)
        preview = self.policy.preview
        self._first_preview = self._first_preview or preview
        return [AnswerPreview(preview)] if self.is_visible and preview != previous_preview else []

    def observe_events(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, AnswerDelta):
                self._answer_pieces.append(event.text)
            elif isinstance(event, Notice) and self._first_preview:
                self.on_outcome = None  # the reasoning or the reply did not end by itself

    def finish_reply(self) -> list[Event]:
        answer = extract_final_answer("".join(self._answer_pieces), include_unit=False)
        if self.on_outcome and self._first_preview and answer:
            self.on_outcome(are_answers_equivalent(self._first_preview, answer))
        return [NO_PROBE_TRIGGER] if self._early_exit and not self._has_seen_trigger else []

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _append_suffix(self, cache: PromptCache, tokens: list[int], trigger: int) -> list[int]:
        """Tokenize the text and the suffix together, as in the recordings behind the rules."""
        trigger_text = self._tokenizer.decode([trigger])
        suffix = trigger_text.removesuffix(trigger_text.lstrip()) + PROBE_SUFFIX
        for start in range(len(tokens) - _MAX_RETOKENIZED_TOKENS, len(tokens)):
            text = self._tokenizer.decode(tokens[start:])
            if self._encode(text) != tokens[start:]:  # such as a part of a character
                continue
            joined = tokens[:start] + self._encode(text + suffix)
            # A cache that cannot be trimmed would have to replay far more than that token.
            if cache.count_reusable(joined) >= count_common_prefix(cache.tokens, joined):
                return joined
        return tokens + self._encode(suffix)

    def _decode_greedily(
        self, cache: PromptCache, tokens: list[int]
    ) -> Iterator[tuple[str, float]]:
        """Yield the text so far, and the probability of its last token."""
        inputs = tokens[len(cache.tokens) :]
        new_tokens: list[int] = []
        while len(new_tokens) < MAX_PROBE_TOKENS:
            logits = self._runner.forward(cache, inputs)[-1].astype(mx.float32)
            token, probability = logits.argmax(), mx.softmax(logits).max()
            mx.eval(token, probability)
            inputs = [int(token)]
            new_tokens.append(inputs[0])
            yield self._tokenizer.decode(new_tokens), float(probability)

    def _read_result(self, steps: Iterator[tuple[str, float]]) -> ProbeResult:
        text, probabilities = "", []
        for text, probability in steps:
            probabilities.append(probability)
            if is_probe_finished(text, len(probabilities)):
                break
        result = create_probe_result(text, probabilities)
        if not self.policy.needs_closing_check(result):
            return result
        texts = itertools.chain([text], (text for text, _ in steps))
        for token_count, text in enumerate(texts, result.token_count):
            if self._encoder.chat_format.markers.end in text:
                return replace(result, token_count=token_count, closes_reasoning=True)
        return replace(result, token_count=MAX_PROBE_TOKENS)
