"""Encodes a prompt that its client has formatted, so its control tokens are recognized."""

from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.engine.prompt_encoder import EncodedPrompt, PromptEncoder
from mlxchat.engine.token_bound import estimate_oversized_tokens


def encode_raw_prompt(encoder: PromptEncoder, text: str, context_length: int) -> EncodedPrompt:
    if estimate := estimate_oversized_tokens(text, context_length, encoder.encode):
        raise _create_length_error(f"about {estimate:,}", context_length)
    tokenizer = encoder.tokenizer
    has_bos = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
    tokens = tokenizer.encode(text, add_special_tokens=not has_bos, verbose=False)
    if len(tokens) >= context_length:
        raise _create_length_error(f"{len(tokens):,}", context_length)
    if not tokens:
        raise UserError("'prompt' is empty.", ErrorCode.INVALID_REQUEST)
    return EncodedPrompt(tokens, "answering", is_resumed=True, notices=[])


def _create_length_error(token_count: str, context_length: int) -> UserError:
    message = f"The prompt takes {token_count} tokens and the context holds {context_length:,}."
    return UserError(message, ErrorCode.CONTEXT_LENGTH_EXCEEDED)
