"""Reads mcp.json, in the forms that other clients write it."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from mlxchat.core.config import MAX_CONFIG_BYTES
from mlxchat.core.errors import UserError
from mlxchat.utils.files import read_text

# VS Code and Cursor allow comments and trailing commas. Strings are matched in order to skip them.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^${}]*))?\}|\$\{input:")
_OWN_SECRET_VARIABLES = ("MLXCHAT_API_KEY", "MLXCHAT_SERVE_API_KEY")

_Scalar = str | bool | int | float
_MISSING_ADDRESS = 'it needs a "command", or a "url" that starts with http:// or https://'
_REQUIREMENTS_BY_KEY = {
    "args": "must be a list of strings",
    "env": "must be an object of names and values",
    "headers": "must be an object of names and values",
}


class _ServerEntry(msgspec.Struct):
    """Unknown keys are ignored, so another client's list of approved tools allows nothing here."""

    command: str = ""
    args: list[_Scalar] = []
    env: dict[str, _Scalar | None] = {}
    cwd: str = ""
    url: str = ""
    server_url: str = msgspec.field(default="", name="serverurl")
    http_url: str = msgspec.field(default="", name="httpurl")
    headers: dict[str, _Scalar | None] = {}
    type: Any = None
    transport: Any = None


@dataclass(frozen=True)
class ServerConfig:
    transport: Literal["stdio", "http", "sse"]
    command: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    variable_values: list[str] = field(default_factory=list, repr=False, compare=False)

    def redact_secrets(self, text: str) -> str:
        """Servers and libraries quote their settings in errors, which go to the model."""
        values = [self.url, *self.env.values(), *self.headers.values(), *self.variable_values]
        arguments = [*self.command[1:], urlsplit(self.url).query]
        # Of the arguments, paths and names help to find the fault; a token mixes in digits.
        values += re.findall(r"[^\s=:@/&]*\d[^\s=:@/&]*", " ".join(arguments))
        for word in sorted(" ".join(values).split(), key=len, reverse=True):
            if len(word) >= 8:
                text = text.replace(word, "…")
        return text


def read_server_entries(path: Path) -> dict[str, Any]:
    """Each enabled server's entry by name, not validated, so that an invalid one fails alone."""
    if not path.exists():
        return {}
    text = read_text(path, MAX_CONFIG_BYTES)
    for pattern in (_COMMENT, _TRAILING_COMMA):
        # Replaced by spaces, so that an error's line and column stay correct.
        text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    try:
        document = json.loads(text if text.strip() else "{}", object_pairs_hook=_reject_duplicates)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    table = _normalize_keys(document)
    entries = table.get("mcpservers", table.get("servers", {} if document == {} else None))
    if not isinstance(entries, dict):
        raise UserError(f'{path} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
    return {name: entry for name, entry in entries.items() if not _is_disabled(entry)}


def parse_server_config(raw_entry: Any) -> ServerConfig:
    try:
        entry = msgspec.convert(_normalize_keys(raw_entry), _ServerEntry)
    except msgspec.ValidationError as error:
        key = re.findall(r"`\$\.(\w+)", str(error))[-1]
        requirement = _REQUIREMENTS_BY_KEY.get(key, "takes text in quotes")
        raise UserError(f'"{key}" {requirement}') from error
    expander = _VariableExpander()
    if entry.command:
        command = [expander.expand_path(word) for word in (entry.command.strip(), *entry.args)]
        env, cwd = expander.expand_table(entry.env), expander.expand_path(entry.cwd) or None
        return ServerConfig("stdio", command, env, cwd, variable_values=expander.values)
    url = expander.expand_text(entry.url or entry.server_url or entry.http_url).strip()
    if not url.lower().startswith(("http://", "https://")):
        raise UserError(_MISSING_ADDRESS)
    headers = {name: value.strip() for name, value in expander.expand_table(entry.headers).items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UserError(f'the header "{name}" holds a character that is not plain ASCII')
    transport = entry.type or entry.transport or urlsplit(url).path.rpartition("/")[2]
    return ServerConfig(
        "sse" if str(transport).lower() == "sse" else "http",
        url=url,
        headers=headers,
        variable_values=expander.values,
    )


class _VariableExpander:
    def __init__(self) -> None:
        self.values: list[str] = []  # those that came from the environment

    def expand_text(self, value: _Scalar) -> str:
        if isinstance(value, str):
            return _VARIABLE.sub(self._resolve_variable, value)
        return json.dumps(value)

    def expand_path(self, value: _Scalar) -> str:
        text = self.expand_text(value)
        return str(Path.home()) + text[1:] if text == "~" or text.startswith("~/") else text

    def expand_table(self, table: dict[str, _Scalar | None]) -> dict[str, str]:
        return {name: self.expand_text(value) for name, value in table.items() if value is not None}

    def _resolve_variable(self, match: re.Match[str]) -> str:
        name = match["name"]
        if not name:
            raise UserError("${input:...} is not supported, so write the value or ${VARIABLE}")
        if name in _OWN_SECRET_VARIABLES:
            raise UserError(f"{name} is never given to a server")
        editor_variables = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(Path.cwd())),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": Path.cwd().name,
            "userHome": str(Path.home()),
        }
        if name in editor_variables:
            return editor_variables[name]
        value = os.environ.get(name) or match["default"]
        if value is None:
            raise UserError(f"the variable {name} is not set")
        self.values.append(value)
        return value


def _reject_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f'"{key}" is there twice')
        table[key] = value
    return table


def _normalize_keys(value: Any) -> dict[str, Any]:
    items = value.items() if isinstance(value, dict) else ()
    return {key.lower().replace("_", ""): item for key, item in items if item is not None}


def _is_disabled(entry: Any) -> bool:
    table = _normalize_keys(entry)
    disabled, enabled = (str(table.get(key)).lower() for key in ("disabled", "enabled"))
    return disabled == "true" or enabled == "false"
