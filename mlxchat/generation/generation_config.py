"""A local model's own generation_config.json. Each setting in it is followed or reported."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from mlxchat.core.chat import Notice
from mlxchat.core.errors import UserError
from mlxchat.core.request import SamplingParams

FALLBACK_SAMPLING = SamplingParams(temperature=0.6, top_p=0.95)

# Metadata, ids that the tokenizer reads, and options that cannot change a reply. transformers
# writes the context length, or its own default, as `max_length`.
_IRRELEVANT_KEY = re.compile(
    r"_.*|(?!forced_).*_token_id|transformers_version|max_length|use_cache|cache_.*|compile_config"
    r"|disable_compile|output_.*|return_.*|trust_remote_code|chat_format|.*assistant.*"
    r"|.*_lookbehind|prefill_chunk_size|low_memory"
)
# These are off at 1; any other setting is off when it is null, false, zero or empty.
_KEYS_OFF_AT_ONE = (
    *("num_beams", "num_beam_groups", "num_return_sequences", "length_penalty", "typical_p"),
    *("encoder_repetition_penalty", "guidance_scale"),
)


class _FollowedSettings(msgspec.Struct):
    do_sample: bool | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None  # -1 and 0 both disable it
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    presence_penalty: Annotated[float, Meta(ge=-100, le=100)] | None = None
    frequency_penalty: Annotated[float, Meta(ge=-100, le=100)] | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=100)] | None = None
    suppress_tokens: list[Annotated[int, Meta(ge=0, le=2**31)]] | None = None


@dataclass(frozen=True)
class GenerationConfig:
    sampling: SamplingParams
    suppressed_tokens: tuple[int, ...]
    unsupported_keys: tuple[str, ...]

    @property
    def notices(self) -> list[Notice]:
        names = ", ".join(self.unsupported_keys)
        text = f"This model's generation_config.json sets {names}, which mlxchat does not apply."
        return [Notice("model_setting_ignored", text)] if names else []


def read_generation_config(
    model_directory: Path, family_sampling: SamplingParams | None = None
) -> GenerationConfig:
    """`family_sampling` fills in what the file does not state."""
    path = model_directory / "generation_config.json"
    try:
        values = json.loads(path.read_bytes()) if path.exists() else {}
        settings = msgspec.convert(values, _FollowedSettings, strict=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. Correct it, or download it again."
        ) from error
    sampling = SamplingParams(
        0.0 if settings.do_sample is False else settings.temperature,
        settings.top_p,
        top_k=settings.top_k and max(settings.top_k, 0),
        min_p=settings.min_p,
    )
    if sampling == SamplingParams():
        sampling = family_sampling or FALLBACK_SAMPLING
    sampling = replace(
        sampling.with_defaults(family_sampling),
        presence_penalty=settings.presence_penalty,
        frequency_penalty=settings.frequency_penalty,
        repetition_penalty=settings.repetition_penalty,
    )
    unsupported_keys = tuple(key for key, value in values.items() if _is_unsupported(key, value))
    return GenerationConfig(sampling, tuple(settings.suppress_tokens or ()), unsupported_keys)


def _is_unsupported(key: str, value: Any) -> bool:
    if key in _FollowedSettings.__struct_fields__ or _IRRELEVANT_KEY.fullmatch(key):
        return False
    return bool(value) and not (key in _KEYS_OFF_AT_ONE and value == 1)
