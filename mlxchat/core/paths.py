"""The application's directories and files."""

import os
from pathlib import Path

from platformdirs import PlatformDirs

_PLATFORM_DIRECTORIES = PlatformDirs("mlxchat", appauthor=False)


def expand_user(path: str) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, this accepts `~name` of an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _get_home_override() -> Path | None:
    home = os.environ.get("MLXCHAT_HOME")
    return expand_user(home).absolute() if home else None


def get_config_directory() -> Path:
    return _get_home_override() or _PLATFORM_DIRECTORIES.user_config_path


def get_data_directory() -> Path:
    return _get_home_override() or _PLATFORM_DIRECTORIES.user_data_path


def get_cache_directory() -> Path:
    home = _get_home_override()
    return home / "cache" if home else _PLATFORM_DIRECTORIES.user_cache_path


def get_config_path() -> Path:
    return get_config_directory() / "config.toml"


def get_mcp_config_path() -> Path:
    return get_config_directory() / "mcp.json"


def get_database_path() -> Path:
    return get_data_directory() / "chats.db"


def get_chat_cache_directory(chat_id: str) -> Path:
    """The directory of one chat's KV cache, which is deleted with the chat."""
    return get_cache_directory() / "kv" / chat_id


def get_chat_backup_directory(chat_id: str) -> Path:
    """The files as they were before that chat changed them. It is deleted with the chat."""
    return get_data_directory() / "backups" / chat_id


def create_private_directory(directory: Path) -> Path:
    """Create `directory`, and any missing parent, accessible to the owner only."""
    if not directory.parent.exists():
        create_private_directory(directory.parent)
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory
