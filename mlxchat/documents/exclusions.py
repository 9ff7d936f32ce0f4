"""Decides which files are sent only when the user names them: secret, hidden and ignored ones."""

import enum
import fnmatch
import os
import re
from contextlib import suppress
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.core.paths import expand_user
from mlxchat.documents.gitignore import MAX_IGNORE_FILE_BYTES, IgnoreFile
from mlxchat.utils.files import read_text

_SECRET_PATTERNS = (
    "*.env *.env.* *.pem *.key id_* credentials* secrets* *.p12 *.pfx *.ppk *.jks *.keystore "
    "*.tfstate *.tfstate.* *.tfvars client_secret* service?account*.json kubeconfig mcp.json"
)
_SECRET_NAME = re.compile("|".join(map(fnmatch.translate, _SECRET_PATTERNS.split())), re.IGNORECASE)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+[\w+/:-]{8}")


class Exclusion(enum.StrEnum):
    SECRET = "likely secret"
    HIDDEN = "hidden"
    IGNORED = "ignored by git"
    LINK = "link to an outside or excluded file"
    BINARY = "binary"
    EMPTY = "empty"


def contains_private_key(text: str) -> bool:
    return bool(_PRIVATE_KEY.search(text))


def find_repository_root(directory: Path) -> Path | None:
    ancestors = (directory, *directory.parents)
    return next((ancestor for ancestor in ancestors if os.path.lexists(ancestor / ".git")), None)


class ExclusionRules:
    """The exclusions for paths under `root`, which must be a resolved directory."""

    def __init__(self, root: Path) -> None:
        self.root = root
        repository, working_directory = find_repository_root(root), Path.cwd()
        self._top = repository or (working_directory if working_directory in root.parents else root)
        self._ignore_files: dict[str, list[IgnoreFile]] = {}

    def check_entry(self, directory: str, name: str, is_directory: bool) -> Exclusion | None:
        """Check one entry of a directory that is itself included."""
        if _SECRET_NAME.match(name):
            return Exclusion.SECRET
        if name.startswith("."):
            return Exclusion.HIDDEN
        for ignore_file in self._get_ignore_files(directory):
            if (is_ignored := ignore_file.match_entry(directory, name, is_directory)) is not None:
                return Exclusion.IGNORED if is_ignored else None
        return None

    def check_path(self, path: Path) -> Exclusion | None:
        """Check a path under the root, each directory above it, and its target if it is a link."""
        for entry in reversed((path, *path.parents)):
            if self.root in entry.parents and (
                exclusion := self.check_entry(str(entry.parent), entry.name, entry.is_dir())
            ):
                return exclusion
        target = Path(os.path.realpath(path))
        if target != path and (not target.is_relative_to(self.root) or self.check_path(target)):
            return Exclusion.LINK
        return None

    def _get_ignore_files(self, directory_name: str) -> list[IgnoreFile]:
        """The ignore files that apply in a directory, highest precedence first."""
        if directory_name not in self._ignore_files:
            directory = Path(directory_name)
            paths, inherited = [directory / ".gitignore"], []
            if directory == self._top:
                paths += [directory / ".git/info/exclude", *_find_global_ignore_files()]
            else:
                inherited = self._get_ignore_files(str(directory.parent))
            local_files = [IgnoreFile(path, directory) for path in paths if _is_file(path)]
            self._ignore_files[directory_name] = local_files + inherited
        return self._ignore_files[directory_name]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a permission error)


def _find_global_ignore_files() -> list[Path]:
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for config_path in (Path.home() / ".gitconfig", config_home / "git/config"):
        with suppress(UserError):
            config = read_text(config_path, MAX_IGNORE_FILE_BYTES)
            if match := re.search(r'(?im)^[ \t]*excludesfile\s*=\s*"?([^"\n]+)', config):
                return [expand_user(match[1].strip())]
    return [config_home / "git/ignore"]
