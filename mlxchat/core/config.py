"""The settings schema, config.toml, and the merging of setting layers."""

# ruff: noqa: RUF009  (`declare` returns a dataclass field)

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, inspect

from mlxchat.core import paths
from mlxchat.core.declaration import Scope, declare, get_declarations
from mlxchat.core.errors import UserError
from mlxchat.core.json_schema import is_inline_schema
from mlxchat.core.request import SamplingParams, StoppingParams
from mlxchat.utils.files import read_text
from mlxchat.utils.sanitize import replace_surrogates

MAX_CONFIG_BYTES = 2**20
TEMPLATE_PLACEHOLDER = "{input}"

SettingsLayer = dict[str, Any]  # validated values by key
# The description completes the error message "must ...".
_ModelName = Annotated[str, Meta(pattern=r"\S", description="name a model")]
_NonEmptyText = Annotated[str, Meta(min_length=1, description="not be empty")]


@dataclass(frozen=True)
class Settings:
    """Each field is a key of config.toml. msgspec enforces the limits in its annotation.

    Its option, its /set entry, its entry in a saved chat and its API field derive from `declare`.
    """

    preset: _NonEmptyText | None = declare(
        None,
        "NAME",
        "Use the settings under [presets.NAME] in config.toml.",
        is_off_when_unset=True,
    )
    model: _ModelName | None = declare(
        None,
        "NAME",
        "1.5b, 7b, 8b, 14b, 32b or 70b; a Hub repo or its last part; a directory or served name.",
        Scope.CHAT,
        short_flag="-m",
    )
    bits: Literal[4, 8, 16] | None = declare(
        None,
        "4|8|16",
        "The quantization of a size.  [default: by memory]",
        Scope.CHAT | Scope.SERVE,
    )
    draft_model: _ModelName = declare(
        "auto",
        "NAME|auto|off",
        "A small model that proposes tokens.  [default: auto]",
        Scope.WINDOW | Scope.SERVE,
    )
    kv_bits: Literal[4, 8] | None = declare(
        None,
        "4|8",
        "Quantize the KV cache.  [default: off]",
        Scope.WINDOW | Scope.SERVE,
        is_off_when_unset=True,
    )
    server: str | None = declare(
        None, "URL", "An OpenAI-compatible server. The key comes from MLXCHAT_API_KEY.", Scope.CHAT
    )

    temp: Annotated[float, Meta(ge=0, le=100)] | None = declare(
        None,
        "X",
        "Temperature.  [default: the model's; 0.6 for R1]",
        Scope.SAMPLING,
        request_field="temperature",
    )
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = declare(
        None, "X", "Share of probability to sample from.  [default: the model's]", Scope.SAMPLING
    )
    top_k: Annotated[int, Meta(ge=0, le=10**6)] | None = declare(
        None, "N", "Sample from the N likeliest tokens; 0 for all.", Scope.SAMPLING, neutral_value=0
    )
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = declare(
        None,
        "X",
        "Drop tokens below X times the highest probability.",
        Scope.SAMPLING,
        neutral_value=0.0,
    )
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = declare(
        None,
        "X",
        "Subtract X from the logit of each token that the reply already has.",
        Scope.SAMPLING,
        neutral_value=0.0,
    )
    frequency_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = declare(
        None,
        "X",
        "Subtract X for each time that the reply has the token.",
        Scope.SAMPLING,
        neutral_value=0.0,
    )
    repetition_penalty: Annotated[float, Meta(ge=0.1, le=10)] | None = declare(
        None,
        "X",
        "Scale down by X the logit of each token that the reply already has; 1 for none.",
        Scope.SAMPLING,
        neutral_value=1.0,
    )
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = declare(
        None, "N", "Makes a reply repeatable.  [default: random]", Scope.SAMPLING
    )
    samples: Annotated[int, Meta(ge=1, le=16)] = declare(
        1, "N", "Write N replies and show the majority answer.", Scope.WINDOW
    )

    max_tokens: Annotated[int, Meta(ge=1, le=10**8)] = declare(
        32768, "N", "Longest reply, thinking included.  [default: 32768]", Scope.WINDOW
    )
    think_budget: Annotated[int, Meta(ge=0, le=10**8)] | None = declare(
        None,
        "N",
        "Most thinking tokens; 0 answers without thinking.",
        Scope.WINDOW | Scope.CHAT,
        is_off_when_unset=True,
    )
    reasoning_effort: _NonEmptyText | None = declare(
        None,
        "LEVEL",
        "For models that take one, such as low or high.",
        Scope.WINDOW | Scope.CHAT,
        has_off_value=True,
    )
    context: Annotated[int, Meta(ge=256, le=10**8)] | None = declare(
        None,
        "N",
        "Most tokens in prompt and reply.  [default: what fits]",
        Scope.WINDOW | Scope.SERVE,
    )
    compact: bool = declare(
        True, help="Summarize the turns that leave the context.  [default: on]", scope=Scope.WINDOW
    )
    long_input: Literal["refuse", "search", "scan"] = declare(
        "refuse",
        "refuse|search|scan",
        "For files that do not fit: send matching passages, or read all in parts.",
        Scope.WINDOW,
    )
    stop: tuple[_NonEmptyText, ...] = declare(
        (), "TEXT", "End the answer at this text. Repeats.", Scope.WINDOW, is_off_when_unset=True
    )
    schema: _NonEmptyText | None = declare(
        None,
        "FILE|JSON",
        "Answer with JSON that fits this JSON Schema.",
        Scope.WINDOW,
        is_off_when_unset=True,
    )
    system: str | None = declare(
        None, "TEXT", "System prompt.", Scope.WINDOW | Scope.CHAT, is_off_when_unset=True
    )
    template: str | None = None

    early_exit: bool = declare(
        False, help="Stop thinking once the answer is sure.  [default: off]", scope=Scope.WINDOW
    )
    answer_preview: bool | None = declare(
        None,
        help="Show a math question's provisional answer.",
        scope=Scope.WINDOW,
        has_off_value=True,
    )
    loop_guard: bool = declare(
        True, help="End a reply's loops.  [default: on]", scope=Scope.WINDOW | Scope.SERVE
    )
    save: bool = declare(True, help="Keep the chat on disk.  [default: on]")

    tools: bool = declare(False, help="Offer tools to the model.  [default: off]")
    enable_tool: tuple[str, ...] = declare(
        (), "NAME", "With --tools, also offer fetch_url or web_search. Repeats."
    )
    allow_tool: tuple[str, ...] = declare((), "NAME", "Run this tool without asking. Repeats.")
    tool_rounds: Annotated[int, Meta(ge=1, le=100)] = 8

    allow_origin: tuple[_NonEmptyText, ...] = declare(
        (), "ORIGIN", "Let pages of this origin call the server. Repeats.", Scope.SERVE_ONLY
    )
    model_alias: tuple[_NonEmptyText, ...] = declare(
        (),
        "PATTERN[=MODEL]",
        "Answer a name such as 'claude-*' with MODEL, or the default model. Repeats.",
        Scope.SERVE_ONLY,
    )

    idle_minutes: Annotated[float, Meta(ge=0, le=10**6)] = 15
    keep_alive_minutes: Annotated[float, Meta(ge=0, le=10**6)] = 5
    wire_memory: bool = True
    compile_passes: bool = True
    cache_gb: Annotated[float, Meta(ge=0, le=10**4)] = 8

    @property
    def sampling(self) -> SamplingParams:
        return SamplingParams(**{name: getattr(self, key) for key, name in SAMPLING_FIELDS.items()})

    @property
    def stopping(self) -> StoppingParams:
        return StoppingParams(
            self.max_tokens, self.think_budget, self.loop_guard, self.stop, self.early_exit
        )

    def apply_template(self, text: str) -> str:
        """Insert `text` at the template's placeholder, or append it if there is none."""
        if not self.template:
            return text
        if TEMPLATE_PLACEHOLDER in self.template:
            return self.template.replace(TEMPLATE_PLACEHOLDER, text).strip("\n")
        return f"{self.template.rstrip()}\n\n{text}".strip("\n")


@dataclass(frozen=True)
class ConfigFile:
    values: SettingsLayer
    presets: dict[str, SettingsLayer]


DECLARATIONS = get_declarations(Settings)


def get_keys(scope: Scope) -> tuple[str, ...]:
    return tuple(key for key, declaration in DECLARATIONS.items() if scope in declaration.scope)


MODEL_SOURCE_KEYS = ("model", "bits", "server")
PER_CHAT_KEYS = get_keys(Scope.CHAT)
# Each key's name in SamplingParams, in the HTTP API and in a request to a remote server.
SAMPLING_FIELDS = {key: DECLARATIONS[key].request_field or key for key in get_keys(Scope.REQUEST)}

_TYPES_BY_KEY: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Settings)}
_BOOLEANS = {"on": True, "true": True, "off": False, "false": False}


def validate_setting(key: str, value: Any) -> Any:
    """Convert `value`, which may be command-line text, to the type of the setting `key`.

    Raises ValueError with a message that starts with "must".
    """
    type_info = inspect.type_info(_TYPES_BY_KEY[key])
    if isinstance(type_info, inspect.UnionType):
        type_info = type_info.types[0]  # the other member is None
    if isinstance(value, str):
        value = _parse_text(value, type_info)
    try:
        value = msgspec.convert(value, _TYPES_BY_KEY[key])
    except ValueError as error:
        raise ValueError(f"must {_describe_constraint(type_info, value)}") from error
    return _normalize_server_url(value) if key == "server" and value is not None else value


def _parse_text(text: str, type_info: inspect.Type) -> Any:
    # msgspec's lax mode takes JSON numbers only, so it would refuse `--temp .5`.
    with contextlib.suppress(ValueError):
        match type_info:
            case inspect.IntType() | inspect.LiteralType(values=(int(), *_)):
                return int(text)
            case inspect.FloatType():
                return float(text)
            case inspect.BoolType():
                return _BOOLEANS.get(text.lower(), text)
            case inspect.VarTupleType():
                return (text,)
    return replace_surrogates(text)


def _describe_constraint(type_info: inspect.Type, value: Any) -> str:
    match type_info:
        case inspect.IntType(ge=minimum, le=maximum):
            return f"be a whole number from {minimum:,} to {maximum:,}"
        case inspect.FloatType(ge=minimum, le=maximum):
            return f"be a number from {minimum:,} to {maximum:,}"
        case inspect.LiteralType(values=(*others, last)):
            return f"be {', '.join(map(str, others))} or {last}"
        case inspect.BoolType():
            return "be true or false"
        case inspect.VarTupleType():
            return "be a non-empty string, or a list of them"
        case inspect.Metadata(extra_json_schema={"description": text}) if isinstance(value, str):
            return str(text)
    return "be text in quotes"


def _normalize_server_url(text: str) -> str:
    try:
        url = urlsplit(text.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("must be a URL such as http://localhost:8000/v1")
    if "@" in url.netloc or url.query:
        # The URL is saved with the chat and shown on screen.
        raise ValueError("must hold no password or query; put the key in MLXCHAT_API_KEY")
    return url.geturl().rstrip("/")


def read_config() -> ConfigFile:
    path = paths.get_config_path()
    if not path.exists():
        return ConfigFile({}, {})
    import tomllib

    try:
        table = tomllib.loads(read_text(path, MAX_CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise UserError(
            f'{path} is not valid TOML: {error}. Write each line as: model = "7b" or temp = 0.6'
        ) from error
    try:
        preset_tables = msgspec.convert(table.pop("presets", {}), dict[str, dict[str, Any]])
    except ValueError as error:
        raise UserError(f"{path}: each preset must be a table, [presets.NAME].") from error
    presets = {}
    for name, preset_table in preset_tables.items():
        presets[name] = _validate_table(preset_table, path, f"{path}, [presets.{name}]")
        if "preset" in presets[name]:
            raise UserError(f"{path}, [presets.{name}]: a preset cannot set 'preset'.")
    return ConfigFile(_validate_table(table, path, str(path)), presets)


def _validate_table(table: dict[str, Any], path: Path, location: str) -> SettingsLayer:
    values = {}
    for raw_key, value in table.items():
        key = raw_key.lower().replace("-", "_")
        if key == "preset" and isinstance(value, dict):
            raise UserError(f"{location}: each preset must be a table, [presets.NAME].")
        if key not in _TYPES_BY_KEY:
            import difflib

            [closest_key] = difflib.get_close_matches(key, _TYPES_BY_KEY, n=1, cutoff=0)
            # For 'temperature', difflib prefers 'template'.
            closest_key = "temp" if key == "temperature" else closest_key
            raise UserError(f"{location}: unknown key '{raw_key}'. Did you mean '{closest_key}'?")
        if key in values:
            raise UserError(f"{location}: '{key}' is set twice. Remove one.")
        try:
            values[key] = validate_setting(key, value)
        except ValueError as error:
            raise UserError(f"{location}: '{raw_key}' {error}.") from error
    if "schema" in values and not is_inline_schema(values["schema"]):
        values["schema"] = str(path.parent / paths.expand_user(values["schema"]))
    return values


def merge_settings(*layers: SettingsLayer) -> Settings:
    """Later layers win. A new `server` resets `model`, and a new `model` resets `bits`."""
    values: SettingsLayer = {}
    for layer in layers:
        if "server" in layer and layer["server"] != values.get("server"):
            values.update(model=None, bits=None)
        elif "model" in layer and values.get("model") not in (None, layer["model"]):
            values.update(bits=None)
        values.update(layer)
    return Settings(**values)
