"""OpenAI's Completions API: a prompt with no chat template, and a reply that is not parsed."""

from typing import Annotated

from msgspec import Meta, Struct

from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.api.fields import (
    MAX_CHOICES,
    ChoiceCount,
    JsonObject,
    StopStrings,
    TokenLimit,
    decode_body,
)
from mlxchat.api.logprobs import AlternativeCount
from mlxchat.api.protocols.chat_request import StreamOptions
from mlxchat.api.protocols.chat_response import ChatBuilder
from mlxchat.api.request_builder import ApiRequest, convert_limits
from mlxchat.api.response_builder import Choice, TextBlock
from mlxchat.core.events import TokenLogprob
from mlxchat.protocol.openai import convert_usage


class _Body(Struct):
    prompt: str | Annotated[list[str], Meta(min_length=1)]
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: ChoiceCount = 1
    max_tokens: TokenLimit | None = None
    stop: StopStrings = ""
    logprobs: AlternativeCount | bool = False
    echo: bool = False


def parse_completion_request(raw_body: bytes) -> ApiRequest:
    body, sampling, notices = decode_body(raw_body, _Body)
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    if len(prompts) * body.n > MAX_CHOICES:
        message = f"The length of 'prompt' times 'n' is over the limit of {MAX_CHOICES}."
        raise create_request_error("prompt", message)
    alternative_count = None if body.logprobs is False else int(body.logprobs)
    if body.echo and alternative_count is not None:
        message = "'echo' is not supported with 'logprobs': the prompt's tokens are not scored."
        raise create_unsupported_error("echo", message)
    return ApiRequest(
        body,
        [],
        sampling | convert_limits(body.max_tokens, body.stop),
        notices,
        choice_count=len(prompts) * body.n,
        top_logprobs=alternative_count,
        raw_prompts=[prompt for prompt in prompts for _ in range(body.n)],
    )


class CompletionBuilder(ChatBuilder):
    id_prefix, object_type, chunk_type = "cmpl-", "text_completion", "text_completion"

    def __init__(self, request: ApiRequest, model_id: str) -> None:
        super().__init__(request, model_id)
        self._text_offsets = [0] * request.choice_count

    def describe_reply(self, choice: Choice) -> JsonObject:
        logprobs = self._describe_logprobs(choice.logprobs, 0)
        return {"text": self._get_echo(choice) + choice.join_text("answer"), "logprobs": logprobs}

    def describe_usage(self) -> JsonObject:
        usages = [choice.usage for choice in self.choices]
        usage = convert_usage(usages)
        other_prompt_tokens = sum(u.prompt_tokens for u in usages[:: self.request.body.n][1:])
        totals = {k: usage[k] + other_prompt_tokens for k in ("prompt_tokens", "total_tokens")}
        return {"usage": usage | totals}

    def encode_start(self) -> bytes:
        return b"".join(self._encode_text(c, self._get_echo(c)) for c in self.choices)

    def encode_text(
        self, choice: Choice, block: TextBlock, text: str, logprobs: list[TokenLogprob]
    ) -> bytes:
        offset = self._text_offsets[choice.index]
        self._text_offsets[choice.index] += len(text)
        return self._encode_text(choice, text, self._describe_logprobs(logprobs, offset))

    def encode_choice_end(self, choice: Choice) -> bytes:
        return self._encode_text(choice, "")

    def _encode_text(self, choice: Choice, text: str, logprobs: JsonObject | None = None) -> bytes:
        return self.encode_chunk(choice, {"text": text, "logprobs": logprobs})

    def _get_echo(self, choice: Choice) -> str:
        return self.request.raw_prompts[choice.index] if self.request.body.echo else ""

    def _describe_logprobs(self, tokens: list[TokenLogprob], offset: int) -> JsonObject | None:
        if self.request.top_logprobs is None:
            return None
        offsets = []
        for token in tokens:
            offsets.append(offset)
            offset += sum(byte & 0xC0 != 0x80 for byte in token.token)  # UTF-8 characters
        return {
            "tokens": [token.token.decode(errors="replace") for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [
                {text.decode(errors="replace"): value for text, value in reversed(t.alternatives)}
                for t in tokens
            ],
            "text_offset": offsets,
        }
