"""Predicts where later prompts will diverge from one, before any of them has arrived."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from mlxchat.core.errors import UserError
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.prompt_encoder import EncodedPrompt
from mlxchat.engine.tokens import count_common_prefix

_OTHER_TEXT = "…"


def predict_shared_lengths(
    encode_prompt: Callable[[GenerationRequest], EncodedPrompt],
    request: GenerationRequest,
    tokens: list[int],
) -> list[int]:
    """How many of `tokens` another question would share, and another system prompt."""
    system_messages = [message for message in request.messages[:1] if message["role"] == "system"]
    variants = [system_messages] if system_messages or request.tools else []
    if system_messages and request.tools:
        variants.append([{"role": "system", "content": _OTHER_TEXT}])
    lengths = []
    for messages in variants:
        other = replace(request, messages=[*messages, {"role": "user", "content": _OTHER_TEXT}])
        with contextlib.suppress(UserError):
            lengths.append(count_common_prefix(tokens, encode_prompt(other).tokens))
    return lengths
