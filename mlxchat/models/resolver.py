"""Resolves a model name to a size, a Hub repo or a directory."""

import re
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.models.catalog import FOOTPRINTS_BY_REPO, SIZES, VARIANTS_BY_REPO
from mlxchat.models.hub_cache import list_cached_repos
from mlxchat.utils.sanitize import sanitize_line

# The Hub's naming rule, which also prevents path traversal out of the cache.
_REPO_SEGMENT = r"\w(?:[\w.-]{0,94}\w)?"
_REPO_PATTERN = re.compile(rf"(?!.*(?:--|\.\.)){_REPO_SEGMENT}/{_REPO_SEGMENT}", re.ASCII)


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
    raise UserError(
        f"Unknown model '{name[:200]}'. "
        f"Use a size ({', '.join(SIZES)}), a Hub repo such as owner/name, or a directory."
    )


def format_model_label(name: str | Path, bits: int | None = None) -> str:
    if variant := VARIANTS_BY_REPO.get(str(name)):
        return variant.label
    base_name = sanitize_line(Path(name).name)
    if bits is None:
        return base_name
    stem = re.sub(rf"(?i)(?<=.)-(mlx-)?{bits}-?bit$", "", base_name)
    return f"{stem} · {bits}-bit"


def _match_ignoring_case(name: str, *known_names: str) -> str | None:
    return next(
        (known_name for known_name in known_names if known_name.lower() == name.lower()), None
    )
