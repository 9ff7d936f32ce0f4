"""Resolves a model name to a size, a Hub repo or a directory."""

import re
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.models.catalog import DRAFT_MODELS, FOOTPRINTS_BY_REPO, SIZES, VARIANTS_BY_REPO
from mlxchat.models.hub_cache import find_complete_snapshot, list_cached_repos
from mlxchat.models.lm_studio import find_lm_studio_models
from mlxchat.utils.sanitize import sanitize_line

# The Hub's naming rule, which also prevents path traversal out of the cache.
_REPO_SEGMENT = r"\w(?:[\w.-]{0,94}\w)?"
_REPO_PATTERN = re.compile(rf"(?!.*(?:--|\.\.)){_REPO_SEGMENT}/{_REPO_SEGMENT}", re.ASCII)
_QUANTIZATION_SUFFIX = re.compile(r"(-(mlx|\d+-?bit|bf16|fp16|[mn][xv]fp\d|q\d|dwq))+$")
_MAX_LISTED_MATCHES = 8


def resolve_model_name(model: str) -> str | Path:
    """Return a lowercase size, a repo in its canonical case, or an absolute directory."""
    name = model.strip()
    if catalog_name := _match_ignoring_case(name, *SIZES, *FOOTPRINTS_BY_REPO):
        return catalog_name
    try:
        path = Path(model).expanduser()
        if name and path.is_dir():
            return path.resolve()
        if path.is_file():
            raise UserError(f"{path} is a file. Name the directory of an MLX or safetensors model.")
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot open the model directory {name[:200]}. Check its path.") from error
    if _REPO_PATTERN.fullmatch(name):
        return _match_ignoring_case(name, *list_cached_repos()) or name
    if name.startswith(("/", ".", "~")):
        raise UserError(f"There is no model directory at {path}. Check its path.")
    return _resolve_short_name(name)


def get_base_name(name: str | Path) -> str:
    """Return the last part of `name` in lowercase, without a quantization suffix."""
    return _QUANTIZATION_SUFFIX.sub("", Path(name).name.lower())


def format_model_label(name: str | Path, bits: int | None = None) -> str:
    if variant := VARIANTS_BY_REPO.get(str(name)):
        return variant.label
    base_name = sanitize_line(Path(name).name)
    if bits is None:
        return base_name
    stem = re.sub(rf"(?i)(?<=.)-(mlx-)?{bits}-?bit$", "", base_name)
    return f"{stem} · {bits}-bit"


def _resolve_short_name(name: str) -> str | Path:
    """Match the last part of a known model's name: exactly, or else without its quantization."""
    key, known_models = name.lower(), _list_known_models()
    matches = [model for model in known_models if Path(model).name.lower() == key]
    matches = matches or [model for model in known_models if get_base_name(model) == key]
    matches = [model for model in matches if _is_listed_or_complete(model)] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UserError(
            f"'{name}' matches {len(matches)} models. Name one in full: {_format_names(matches)}."
        )
    chat_models = [model for model in known_models if model not in DRAFT_MODELS]
    similar = [model for model in chat_models if key and get_base_name(model).startswith(key)]
    advice = (
        f"Similar names: {_format_names(similar)}."
        if similar
        else f"Use a size ({', '.join(SIZES)}), a name from 'mlxchat models', "
        "a Hub repo such as owner/name, or a directory."
    )
    raise UserError(f"Unknown model '{name[:200]}'. {advice}")


def _list_known_models() -> list[str | Path]:
    """List the catalog's repos, the Hub cache's and LM Studio's directories, complete or not."""
    repos = {repo.lower(): repo for repo in [*list_cached_repos(), *FOOTPRINTS_BY_REPO]}
    return [*repos.values(), *dict.fromkeys(find_lm_studio_models())]


def _is_listed_or_complete(model: str | Path) -> bool:
    """Other programs leave repos in the Hub cache that hold only a tokenizer or a GGUF file."""
    if isinstance(model, Path) or model in FOOTPRINTS_BY_REPO:
        return True
    try:
        return find_complete_snapshot(model) is not None
    except UserError:
        return False


def _format_names(models: list[str | Path]) -> str:
    text = ", ".join(map(str, models[:_MAX_LISTED_MATCHES]))
    omitted_count = len(models) - _MAX_LISTED_MATCHES
    return sanitize_line(f"{text} and {omitted_count} more" if omitted_count > 0 else text)


def _match_ignoring_case(name: str, *known_names: str) -> str | None:
    return next(
        (known_name for known_name in known_names if known_name.lower() == name.lower()), None
    )
