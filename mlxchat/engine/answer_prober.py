"""Asks a reasoning model for the answer that it would give now, then rolls its cache back."""

import time

import mlx.core as mx

from mlxchat.core.request import GenerationRequest
from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.prompt_encoder import PromptEncoder
from mlxchat.generation.early_exit import (
    PROBE_SUFFIX,
    ProbePolicy,
    create_probe_result,
    format_accepted_answer,
    is_probe_finished,
)
from mlxchat.generation.math_question import is_math_question

# The evidence is from the 7B and larger distills. The 1.5B is 1,536 wide, and the 7B 3,584.
_MIN_DEFAULT_HIDDEN_SIZE = 3000


def create_prober(
    request: GenerationRequest, runner: ModelRunner, encoder: PromptEncoder
) -> "AnswerProber | None":
    """A probe forces a short answer onto anything, so only math questions get one."""
    is_enabled = request.answer_preview
    if is_enabled is None:
        hidden_size = getattr(getattr(runner.model, "args", None), "hidden_size", 0)
        is_enabled = hidden_size >= _MIN_DEFAULT_HIDDEN_SIZE
    if not (is_enabled or request.stopping.early_exit):
        return None
    if not encoder.chat_format.probe_triggers:
        return None
    prompts = [message["content"] for message in request.messages if message["role"] == "user"]
    if not prompts or not is_math_question(prompts[-1]):
        return None
    return AnswerProber(runner, encoder, request.stopping.early_exit)


class AnswerProber:
    """The probing state of one reply."""

    def __init__(self, runner: ModelRunner, encoder: PromptEncoder, early_exit: bool) -> None:
        self._runner, self._tokenizer = runner, encoder.tokenizer
        self._chat_format = encoder.chat_format
        self.policy = ProbePolicy(early_exit)
        self._probe_seconds = 0.0

    def should_probe(self, token: int, position: int, elapsed_seconds: float) -> bool:
        """Whether to probe in place of `token`, the reply's token at `position`."""
        is_trigger = self._chat_format.is_probe_trigger(self._tokenizer.decode([token]))
        return is_trigger and self.policy.should_probe(
            position, elapsed_seconds - self._probe_seconds
        )

    def encode_preview(self) -> list[int]:
        """The tokens that state the provisional answer; empty if there is none."""
        text = format_accepted_answer(self.policy.preview) if self.policy.preview else ""
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def probe(self, cache: PromptCache, tokens: list[int]) -> None:
        """Decode greedily after `tokens` and the suffix. The caller truncates `cache` again."""
        start_time = time.perf_counter()
        suffix = self._tokenizer.encode(PROBE_SUFFIX, add_special_tokens=False)
        inputs = (tokens + suffix)[len(cache.tokens) :]
        answer_tokens: list[int] = []
        text, probabilities = "", []
        while not is_probe_finished(text, len(answer_tokens)):
            logits = self._runner.forward(cache, inputs)[-1].astype(mx.float32)
            token, probability = logits.argmax(), mx.softmax(logits).max()
            mx.eval(token, probability)
            inputs = [int(token)]
            answer_tokens += inputs
            probabilities.append(float(probability))
            text = self._tokenizer.decode(answer_tokens)
        seconds = time.perf_counter() - start_time
        self._probe_seconds += seconds
        self.policy.record_probe(create_probe_result(text, probabilities), seconds)
