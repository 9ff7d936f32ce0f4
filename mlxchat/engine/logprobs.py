"""A token's log probability under the model, before temperature, filters and grammar."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import mlx.core as mx

from mlxchat.core.events import TokenLogprob

MIN_LOGPROB = -9999.0  # JSON has no infinity


@dataclass(frozen=True)
class LogprobReporter:
    alternative_count: int
    decode_token: Callable[[int], bytes]

    def describe_token(self, logits: mx.array, token: int) -> TokenLogprob:
        """`logits` is the row from which `token` was sampled."""
        logits = logits.astype(mx.float32)
        tokens = mx.array([token], mx.uint32)
        if count := self.alternative_count:
            tokens = mx.concatenate([tokens, mx.argpartition(-logits, count - 1)[:count]])
        logprobs = mx.maximum(logits[tokens] - mx.logsumexp(logits), MIN_LOGPROB)
        values = cast(list[float], logprobs.tolist())
        texts = map(self.decode_token, cast(list[int], tokens.tolist()))
        sampled, *alternatives = zip(texts, values, strict=True)
        return TokenLogprob(*sampled, tuple(sorted(alternatives, key=lambda pair: -pair[1])))
