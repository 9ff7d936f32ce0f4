"""Probes a server once for its model, its context length and its chat format."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from mlxchat.backends.remote.errors import (
    MALFORMED_JSON_ERRORS,
    MultipleModelsError,
    ServerError,
    TransportError,
)
from mlxchat.backends.remote.http_client import HttpClient, JsonObject
from mlxchat.chat_formats.base import ChatFormat
from mlxchat.chat_formats.registry import GENERIC, select_served_format
from mlxchat.core.errors import UserError
from mlxchat.core.request import ApiMessage

PROBE_MESSAGES: list[ApiMessage] = [{"role": "user", "content": "Say 1."}]

_MAX_QUOTED_MODELS = 12
_DEFAULT_DATE_LINE = "Today Date: 26 Jul 2024"  # in the templates of Llama 3.1 and 3.3
_REASONING_MODEL_NAME = re.compile(
    r"(?<![a-z0-9])r1(?![0-9])|deepseek-?r1|reasoner|qwq|thinking", re.IGNORECASE
)


@dataclass(frozen=True)
class ServerProfile:
    base_url: str
    model_name: str
    served_models: tuple[str, ...]
    server_type: str  # the model's `owned_by`: "vllm", "llamacpp", "deepseek", "mlxchat", ...
    context_length: int | None
    chat_format: ChatFormat = GENERIC
    is_reasoning_model: bool = False  # according to its name or its template
    renders_prompts: bool = False
    prompt_opens_reasoning: bool = False  # known only with `renders_prompts`
    needs_date: bool = False  # its template states a fixed date unless it is given `date_string`


async def probe_server(client: HttpClient, model_name: str | None) -> ServerProfile:
    try:
        base_url, entries = await _discover_models(client)
    except ServerError as error:
        if model_name is None or _is_fatal(error):
            raise
        base_url, entries = client.url, {}
    if model_name is None:
        model_name = _select_default_model(client, entries)
    entry = entries.get(model_name, {})
    if [other.get("owned_by") for other in entries.values()] == ["llamacpp"]:
        [entry] = entries.values()  # llama-server accepts any model name
    profile = ServerProfile(
        base_url, model_name, tuple(entries), str(entry.get("owned_by")), _get_context_length(entry)
    )
    prompt = None
    if profile.server_type in ("vllm", "llamacpp"):
        with suppress(ServerError):  # a gateway may forward only the paths under /v1
            prompt = await render_prompt(client, profile, PROBE_MESSAGES)
    names = f"{model_name} {entry.get('id')} {entry.get('root')}"
    chat_format = select_served_format(prompt, names)
    opens_reasoning = prompt is not None and chat_format.markers.is_open(prompt)
    return replace(
        profile,
        # llama-server also answers without /v1, but its /completions is then another API.
        base_url=base_url if prompt is None else base_url.removesuffix("/v1") + "/v1",
        chat_format=chat_format,
        is_reasoning_model=opens_reasoning or bool(_REASONING_MODEL_NAME.search(names)),
        renders_prompts=prompt is not None,
        prompt_opens_reasoning=opens_reasoning,
        needs_date=_DEFAULT_DATE_LINE in (prompt or ""),
    )


async def render_prompt(
    client: HttpClient, profile: ServerProfile, messages: list[ApiMessage], **options: Any
) -> str:
    if profile.server_type != "vllm":
        body = {"messages": messages, **options}
        return str(await _call_endpoint(client, profile, "/apply-template", body, "prompt"))
    tokens = await tokenize_prompt(client, profile, messages=messages, **options)
    return str(await _call_endpoint(client, profile, "/detokenize", {"tokens": tokens}, "prompt"))


async def tokenize_prompt(client: HttpClient, profile: ServerProfile, **source: Any) -> list[int]:
    """`source` is `messages` or `prompt`, as vLLM takes them."""
    body = {"add_special_tokens": False, **source}
    return list(await _call_endpoint(client, profile, "/tokenize", body, "tokens"))


def format_model_names(client: HttpClient, names: tuple[str, ...]) -> str:
    quoted_names = [client.errors.quote(name) for name in names[:_MAX_QUOTED_MODELS]]
    omitted_count = len(names) - len(quoted_names)
    return ", ".join(quoted_names) + (f" and {omitted_count} more" if omitted_count else "")


async def _call_endpoint(
    client: HttpClient, profile: ServerProfile, path: str, body: JsonObject, result_key: str
) -> Any:
    url = profile.base_url.removesuffix("/v1") + path
    response = await client.fetch_json(url, {"model": profile.model_name, **body})
    if not isinstance(result := response.get(result_key), str | list):
        raise client.errors.create_malformed_error()
    return result


async def _discover_models(client: HttpClient) -> tuple[str, dict[str, JsonObject]]:
    """The API's base URL, with /v1 appended if a URL without a path requires it, and its models."""
    try:
        return client.url, await _list_models(client, client.url)
    except ServerError as error:
        if not _is_fatal(error) and not urlsplit(client.url).path:
            try:
                return f"{client.url}/v1", await _list_models(client, f"{client.url}/v1")
            except ServerError as retry_error:
                if _is_fatal(retry_error):
                    raise
        raise


async def _list_models(client: HttpClient, base_url: str) -> dict[str, JsonObject]:
    response = await client.fetch_json(f"{base_url}/models")
    try:
        return {str(entry["id"]): entry for entry in response["data"] or ()}
    except MALFORMED_JSON_ERRORS:
        raise client.errors.create_malformed_error() from None


def _is_fatal(error: ServerError) -> bool:
    """Whether `error` concerns the whole server, and not only its list of models."""
    return isinstance(error, TransportError) or error.status_code in (401, 503)


def _select_default_model(client: HttpClient, entries: dict[str, JsonObject]) -> str:
    if not (names := tuple(entries)):
        raise UserError(f"The server at {client.url} lists no model. Name one with --model.")
    # `mlxchat serve` lists its default model first.
    if len(names) > 1 and entries[names[0]].get("owned_by") != "mlxchat":
        raise MultipleModelsError(
            f"The server at {client.url} has several models: "
            f"{format_model_names(client, names)}. Name one with --model.",
            names,
        )
    return names[0]


def _get_context_length(entry: JsonObject) -> int | None:
    metadata = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    length = entry.get("max_model_len") or metadata.get("n_ctx") or entry.get("context_length")
    return length if isinstance(length, int) and length > 0 else None
