"""Makes a server continue a reply, for which the chat API has no standard request.

A server that cannot continue starts a new reply without an error, so support is verified first.
vLLM and llama-server render their prompts, which are extended and sent as a plain completion. Any
other server must show by its token counts that it leaves a final assistant message open.
"""

import re

from mlxchat.backends.remote.capabilities import PROBE_MESSAGES, render_prompt, tokenize_prompt
from mlxchat.backends.remote.errors import ServerError
from mlxchat.backends.remote.http_client import JsonObject
from mlxchat.backends.remote.model import PrefillMode, RemoteModel
from mlxchat.backends.remote.stream import ResponseStream
from mlxchat.backends.remote.tool_content import list_call_markers
from mlxchat.core.request import ApiMessage, AssistantPrefix
from mlxchat.protocol.openai import REASONING_FIELD

CHAT_PATH = "/chat/completions"

_CONTINUATION_FLAGS = {"continue_final_message": True, "add_generation_prompt": False}
_PROBE_PREFIX = AssistantPrefix(
    "One is the number that was asked for, so that is what I will say.", "1"
)
# Ending a turn and opening another takes at least two tokens, in addition to the answer's one.
_MAX_OPEN_MESSAGE_TOKENS = 2
_REJECTION_STATUS_CODES = (400, 404, 422, 500, 501)
_CONTROL_TOKEN = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")


async def probe_prefill_mode(model: RemoteModel) -> None:
    """Set `model.prefill_mode`, with up to four one-token requests the first time."""
    async with model.prefill_probe_lock:
        model.prefill_mode = model.prefill_mode or await _measure_prefill_mode(model)


async def build_continuation(
    model: RemoteModel,
    chat_body: JsonObject,
    prefix: AssistantPrefix,
    is_closed: bool,
    omits_answer_header: bool,
) -> tuple[str, JsonObject]:
    """The path and the body that continue `prefix`, in place of the request `chat_body`.

    `omits_answer_header` lets the model choose between an answer's header and a tool call's.
    """
    body = dict(chat_body)
    if prefix.answer or not is_closed:
        body.pop("response_format", None)  # the grammar would apply from the next token on
    if model.prefill_mode is not PrefillMode.RAW_PROMPT:
        message = _build_prefill_message(model, model.prefill_mode, prefix, is_closed)
        return CHAT_PATH, body | {"messages": [*body["messages"], message], **_CONTINUATION_FLAGS}

    client, profile = model.client, model.profile
    messages = body.pop("messages")
    options = {key: body.pop(key) for key in ("tools", "chat_template_kwargs") if key in body}
    if effort := body.pop("reasoning_effort", None):
        options.setdefault("chat_template_kwargs", {})["reasoning_effort"] = effort
    text = _render_prefix(model, prefix, is_closed, profile.prompt_opens_reasoning)
    if omits_answer_header:
        text = text.removesuffix(model.markers.answer_opening)
    # Both servers omit control tokens from the text by default, reasoning markers included.
    if profile.server_type == "vllm":
        body["prompt"] = await tokenize_prompt(client, profile, messages=messages, **options)
        body["prompt"] += await tokenize_prompt(client, profile, prompt=text)
        body["skip_special_tokens"] = False
        if profile.context_length:
            remaining_tokens = profile.context_length - len(body["prompt"])
            body["max_tokens"] = max(1, min(body["max_tokens"], remaining_tokens))
    else:
        body["prompt"] = await render_prompt(client, profile, messages, **options) + text
        body["preserved_tokens"] = _CONTROL_TOKEN.findall(model.markers.closing)
        if "tools" in options:
            body["preserved_tokens"] += list_call_markers(profile.chat_format)
        if response_format := body.pop("response_format", None):
            body["json_schema"] = response_format["json_schema"]["schema"]
    return "/completions", body


def _render_prefix(
    model: RemoteModel, prefix: AssistantPrefix, is_closed: bool, is_open: bool
) -> str:
    markers = model.markers
    if prefix.answer and not (prefix.reasoning or is_open or model.is_reasoning_model):
        return markers.render_prefix(prefix, is_open=False)
    # An empty reasoning block is written too, or the model would start a new one.
    opening = "" if is_open else markers.opening
    return opening + markers.render_prefix(prefix, is_open=True, close=is_closed)


def _build_prefill_message(
    model: RemoteModel, mode: PrefillMode | None, prefix: AssistantPrefix, is_closed: bool
) -> ApiMessage:
    message = {"role": "assistant", "content": prefix.answer, "prefix": True}
    if mode is PrefillMode.INLINE:
        message["content"] = _render_prefix(model, prefix, is_closed, is_open=False)
    elif mode is PrefillMode.FIELD:
        # With empty content, the reasoning would stay open.
        message |= {REASONING_FIELD: prefix.reasoning, "content": prefix.answer or "\n" * is_closed}
    return message


async def _measure_prefill_mode(model: RemoteModel) -> PrefillMode:
    base_tokens = await _count_probe_tokens(model, None)
    answer_tokens = base_tokens and await _count_probe_tokens(model, PrefillMode.ANSWER_ONLY)
    if not answer_tokens or answer_tokens - base_tokens > _MAX_OPEN_MESSAGE_TOKENS:
        return PrefillMode.UNSUPPORTED
    min_reasoning_tokens = len(_PROBE_PREFIX.reasoning.split())
    for mode in (PrefillMode.INLINE, PrefillMode.FIELD):
        if await _count_probe_tokens(model, mode) - answer_tokens >= min_reasoning_tokens:
            return mode
    return PrefillMode.ANSWER_ONLY if answer_tokens > base_tokens else PrefillMode.UNSUPPORTED


async def _count_probe_tokens(model: RemoteModel, mode: PrefillMode | None) -> int:
    """The prompt tokens that the server reports, or 0 if it rejects the request."""
    body: JsonObject = {
        "model": model.profile.model_name,
        "messages": PROBE_MESSAGES,
        "max_tokens": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if mode:
        message = _build_prefill_message(model, mode, _PROBE_PREFIX, is_closed=True)
        body |= {"messages": [*PROBE_MESSAGES, message], **_CONTINUATION_FLAGS}
    stream = ResponseStream(model.client, model.profile.base_url + CHAT_PATH, body)
    try:
        async with stream:
            while await stream.read_batch() is not None:
                pass
    except ServerError as error:
        if error.status_code not in _REJECTION_STATUS_CODES:
            raise  # any other failure is no evidence about continuation
    return stream.usage.prompt_tokens if stream.usage else 0
