"""Decodes a request's JSON body, and decides what happens to each of its top-level fields."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.core.chat import Notice
from mlxchat.core.config import SAMPLING_FIELDS, SettingsLayer, validate_setting
from mlxchat.core.json_schema import find_depth_error

MAX_CHOICES = 16
MAX_STOP_STRINGS = 16

JsonObject = dict[str, Any]
TokenLimit = Annotated[int, Meta(ge=1)]
TokenBudget = Annotated[int, Meta(ge=0)]
ChoiceCount = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]
_StopString = Annotated[str, Meta(max_length=1000)]
StopStrings = _StopString | Annotated[list[_StopString], Meta(max_length=MAX_STOP_STRINGS)]

_Value = TypeVar("_Value")
_Body = TypeVar("_Body", bound=Struct)

# These fields concern accounts, storage, routing and caching, or are only hints.
_IGNORED_FIELDS = frozenset(
    {
        *("user", "metadata", "client_metadata", "safety_identifier", "store", "diagnostics"),
        *("service_tier", "speed", "inference_geo", "keep_alive", "stream_options", "betas"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_prompt"),
        *("cache_control", "context_management", "prediction", "verbosity", "max_tool_calls"),
        *("include_reasoning", "preserve_thinking", "usage"),
    }
)
# These would change the result, so each is accepted only with a value that has no effect.
_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "logit_bias": ({}, []),
    "best_of": (1,),
    "modalities": (["text"],),
    **dict.fromkeys(("typical_p", "tfs_z"), (1,)),
    **dict.fromkeys(("logprobs", "top_logprobs"), (0,)),  # in a protocol that has none
    **dict.fromkeys(("mirostat", "top_a", "min_tokens", "xtc_probability", "dry_multiplier"), (0,)),
    **dict.fromkeys(("echo", "ignore_eos", "use_beam_search", "background"), (False,)),
    **dict.fromkeys(("suffix", "grammar", "guided_regex", "guided_grammar"), ("",)),
    **dict.fromkeys(("functions", "mcp_servers", "bad_words", "stop_token_ids"), ([],)),
    **dict.fromkeys(("audio", "json_schema", "guided_json", "guided_choice", "chat_template"), ()),
    **dict.fromkeys(("structured_outputs", "prompt", "thread"), ()),
}
_ERROR_PATH = re.compile(r" - at `\$([^`]+)`$")
_MISSING_FIELD = re.compile(r"missing required field `(\w+)`")


def decode_body(
    raw_body: bytes, body_type: type[_Body]
) -> tuple[_Body, SettingsLayer, list[Notice]]:
    """The protocol's own fields, the sampling settings, and a notice of the unknown fields.

    Raises ApiError with status 400, naming the field at fault.
    """
    try:
        fields = msgspec.json.decode(raw_body, type=JsonObject)
    except (ValueError, RecursionError) as error:
        raise create_request_error(None, f"The body is not a JSON object: {error}") from None
    fields = {name: value for name, value in fields.items() if value is not None}
    for name, value in fields.items():
        if cause := find_depth_error(value):
            raise create_request_error(name, f"Invalid '{name}': {cause}.")
    if "repeat_penalty" in fields:  # llama-server's name
        fields.setdefault("repetition_penalty", fields.pop("repeat_penalty"))
    settings = {
        key: _convert_sampling_value(key, name, fields.pop(name))
        for key, name in SAMPLING_FIELDS.items()
        if name in fields
    }
    unknown_names = []
    for name, value in fields.items():
        if name in body_type.__struct_fields__ or name in _IGNORED_FIELDS:
            continue
        if name not in _NEUTRAL_VALUES:
            unknown_names.append(name)
        elif value not in _NEUTRAL_VALUES[name]:
            raise create_unsupported_error(name, f"'{name}' is not supported. Remove it.")
    # Agents add fields with each release, so refusing an unknown one would break them.
    notices = create_list_notices("fields_ignored", "Unknown fields were ignored", unknown_names)
    return convert_value(fields, body_type, ""), settings, notices


def convert_value(value: Any, value_type: type[_Value], param: str) -> _Value:
    """Validates the part of the body at the path `param`."""
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        description, *path = _ERROR_PATH.split(str(error))
        param += path[0] if path else ""
        if missing_field := _MISSING_FIELD.search(description):
            param += f".{missing_field[1]}"
        param = param.removeprefix(".")
        raise create_request_error(param, f"Invalid '{param}': {description}.") from None


def create_list_notices(kind: str, heading: str, names: list[str]) -> list[Notice]:
    """One notice that lists `names`, or none if there are none."""
    return [Notice(kind, f"{heading}: {', '.join(dict.fromkeys(names))[:500]}.")] if names else []


def _convert_sampling_value(key: str, name: str, value: Any) -> Any:
    if key == "seed" and type(value) is int:
        value %= 2**63
    elif key == "top_k" and value == -1:  # vLLM's way to disable it
        value = 0
    try:
        return validate_setting(key, value)
    except ValueError as error:
        raise create_request_error(name, f"'{name}' {error}.") from None
