"""Predicts where later prompts will diverge from one, before any of them has arrived."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from mlxchat.core.errors import UserError
from mlxchat.core.request import ApiMessage, GenerationRequest
from mlxchat.engine.prompt_encoder import EncodedPrompt
from mlxchat.engine.tokens import count_common_prefix

_OTHER_TEXT = "…"


def predict_shared_lengths(
    encode_prompt: Callable[[GenerationRequest], EncodedPrompt],
    request: GenerationRequest,
    tokens: list[int],
) -> list[int]:
    """How many of `tokens` a prompt would share that extends the system prompt, or replaces it.

    Another question diverges only a few tokens after the first of these.
    """
    variants: list[list[ApiMessage]] = [[]] if request.tools else []
    if request.messages and (first := request.messages[0])["role"] == "system":
        texts = [f"{first['content']} {_OTHER_TEXT}", *[_OTHER_TEXT] * bool(request.tools)]
        variants = [[{"role": "system", "content": text}] for text in texts]
    lengths = []
    for messages in variants:
        other = replace(request, messages=[*messages, {"role": "user", "content": _OTHER_TEXT}])
        with contextlib.suppress(UserError):
            lengths.append(count_common_prefix(tokens, encode_prompt(other).tokens))
    return lengths
