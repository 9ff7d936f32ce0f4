"""Validates and measures a model directory without loading the model."""

import json
import re
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mlxchat.core.errors import UserError
from mlxchat.models.drafter_config import (
    MODEL_TYPES_WITH_MTP_HEAD,
    MTP_TENSOR_PREFIX,
    get_drafter_type,
)
from mlxchat.models.memory_estimate import MemoryFootprint, derive_footprint

WEIGHTS_PATTERN = "model*.safetensors"  # the files that mlx-lm loads
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
_VOCABULARY_PATTERNS = (
    *("tokenizer.json", "tokenizer.model", "vocab.json", "tiktoken.model", "*.tiktoken"),
)
# If a repo has one of these, the model fails or generates wrong text without it.
REQUIRED_PATTERNS = (
    *(WEIGHTS_PATTERN, "config.json", "generation_config.json", "tokenizer*.json"),
    *TEMPLATE_FILES,
)
DOWNLOAD_PATTERNS = (
    *REQUIRED_PATTERNS,
    *_VOCABULARY_PATTERNS,
    *("*config.json", "*tokens*.json", "merges.txt", "tekken.json"),
)
_SHARD_PATTERN = re.compile(r"model-(\d+)-of-(0*\d{1,4})\.safetensors")
_MAX_JSON_BYTES = 100 * 2**20  # the safetensors limit for a header
_REPAIR_HINT = "Copy or download the model again."


class IncompleteModelError(UserError):
    """A file is missing or truncated, which a download can fix."""

    def __init__(self, directory: Path, cause: str) -> None:
        super().__init__(f"The model in {directory} is incomplete: {cause}. {_REPAIR_HINT}")
        self.cause = cause


def matches_pattern(file_name: str, *patterns: str) -> bool:
    return "/" not in file_name and any(fnmatchcase(file_name, pattern) for pattern in patterns)


def measure_model(directory: Path) -> MemoryFootprint:
    """Return the model's footprint, or raise a UserError that names the invalid file."""
    try:
        file_names = sorted(path.name for path in directory.iterdir() if path.is_file())
        shards = [name for name in file_names if matches_pattern(name, WEIGHTS_PATTERN)]
        check_weight_format(str(directory), file_names)
        missing_files = _list_missing_files(file_names, shards)
        if missing_files == ["tokenizer.json"] and is_trained_drafter(directory):
            missing_files = []  # it uses its target's tokenizer
        if missing_files:
            raise IncompleteModelError(directory, format_missing_files(missing_files))
        bytes_by_dtype = sum(
            (_count_bytes_by_dtype(directory / name) for name in shards), Counter[str]()
        )
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or directory}: {error.strerror}.") from error
    weight_bytes = bytes_by_dtype.total()
    float_bits = 32 if bytes_by_dtype["F32"] > weight_bytes / 2 else 16
    return derive_footprint(read_model_config(directory, str(directory)), weight_bytes, float_bits)


def is_trained_drafter(directory: Path) -> bool:
    return get_drafter_type(read_json_object(directory / "config.json")) is not None


def holds_trained_drafter(directory: Path) -> bool:
    return is_trained_drafter(directory) or count_mtp_head_bytes(directory) > 0


def count_mtp_head_bytes(directory: Path) -> int:
    """The size of the MTP head among a language model's tensors; 0 if it has none."""
    if read_model_config(directory, str(directory))["model_type"] not in MODEL_TYPES_WITH_MTP_HEAD:
        return 0
    shards = directory.glob(WEIGHTS_PATTERN)
    return sum(_count_bytes_by_dtype(shard, MTP_TENSOR_PREFIX).total() for shard in shards)


def check_weight_format(model: str, file_names: list[str]) -> None:
    """Reject weights in a format that mlx-lm does not read."""
    if any(matches_pattern(name, WEIGHTS_PATTERN) for name in file_names):
        return
    for pattern, format_name in ("*.gguf", "GGUF"), ("pytorch_model*.bin", "PyTorch"):
        if any(matches_pattern(name, pattern) for name in file_names):
            raise UserError(
                f"{model} holds {format_name} weights. Use an MLX or safetensors version."
            )


def format_missing_files(file_names: list[str]) -> str:
    suffix = f" and {len(file_names) - 3} more" if len(file_names) > 3 else ""
    return f"{', '.join(file_names[:3])}{suffix} {'is' if len(file_names) == 1 else 'are'} missing"


def read_model_config(directory: Path, model: str) -> dict[str, Any]:
    config = read_json_object(directory / "config.json")
    if not isinstance(config.get("model_type"), str):
        raise UserError(
            f"The config.json of {model} is damaged: it has no model_type. {_REPAIR_HINT}"
        )
    if config.get("model_file") is not None:
        raise UserError(f"{model} needs custom code, which mlxchat never runs. Use another model.")
    return config


def read_json_object(path: Path) -> dict[str, Any]:
    """Decode strict UTF-8, as mlx-lm does."""
    try:
        with path.open(encoding="utf-8") as file:
            value = json.loads(file.read(_MAX_JSON_BYTES))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path} is damaged: not JSON in UTF-8 ({error}). {_REPAIR_HINT}"
        ) from error
    if not isinstance(value, dict):
        raise UserError(f"{path} is damaged: not a JSON object. {_REPAIR_HINT}")
    return value


def _list_missing_files(file_names: list[str], shards: list[str]) -> list[str]:
    expected_files = ["config.json", *(shards or ["model.safetensors"])]
    # Shard names give the count. The index file is often stale, and mlx-lm ignores it.
    if match := next(filter(None, map(_SHARD_PATTERN.fullmatch, shards)), None):
        width, shard_count = len(match[1]), match[2]
        first_index = 0 if int(match[1]) == 0 else 1
        expected_files += [
            f"model-{index:0{width}}-of-{shard_count}.safetensors"
            for index in range(first_index, int(shard_count) + first_index)
        ]
    if not any(matches_pattern(name, *_VOCABULARY_PATTERNS) for name in file_names):
        expected_files.append("tokenizer.json")
    return [name for name in expected_files if name not in file_names]


def _count_bytes_by_dtype(shard: Path, name_pattern: re.Pattern[str] | str = "") -> Counter[str]:
    """Read only the header: an 8-byte length, then JSON with each tensor's offsets."""
    header_error = UserError(f"{shard} is damaged: it has no safetensors header. {_REPAIR_HINT}")
    with shard.open("rb") as file:
        header_length = int.from_bytes(file.read(8), "little")
        if header_length > _MAX_JSON_BYTES:
            raise header_error
        header = file.read(header_length)
    bytes_by_dtype = Counter[str]()
    data_length = shard.stat().st_size - 8 - header_length
    if data_length >= 0:
        try:
            for name, tensor in json.loads(header).items():
                if name != "__metadata__" and re.match(name_pattern, name):
                    start, end = tensor["data_offsets"]
                    bytes_by_dtype[tensor["dtype"]] += int(end - start)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise header_error from error
    if data_length < bytes_by_dtype.total():
        raise IncompleteModelError(shard.parent, f"{shard.name} is truncated")
    return bytes_by_dtype
