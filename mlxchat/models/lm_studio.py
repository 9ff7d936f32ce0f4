"""Finds the models that LM Studio has downloaded."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.models.validation import read_json_object
from mlxchat.utils.files import read_text


def find_lm_studio_models() -> Iterator[Path]:
    """Search LM Studio's default and configured locations for publisher/model directories."""
    app_directories = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    with suppress(UserError):
        pointer = read_text(Path.home() / ".lmstudio-home-pointer", 2**16)
        app_directories.append(Path(pointer.strip()))
    roots = [directory / "models" for directory in app_directories]
    for directory in app_directories:
        with suppress(UserError):
            configured_root = read_json_object(directory / "settings.json").get("downloadsFolder")
            if isinstance(configured_root, str):
                roots.append(Path(configured_root))
    for root in dict.fromkeys(root.resolve() for root in roots if root.is_absolute()):
        yield from sorted(path.parent.resolve() for path in root.glob("*/*/config.json"))
