"""Decides which files are sent only when the user names them: secret, hidden and ignored ones."""

import enum
import fnmatch
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlxchat.core.errors import UserError
from mlxchat.core.paths import expand_user
from mlxchat.utils.files import read_text

_MAX_IGNORE_FILE_BYTES = 2**20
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


class _IgnoreRule(NamedTuple):
    regex: re.Pattern[str]
    is_ignored: bool  # False for a pattern that starts with "!"
    is_directory_only: bool
    is_name_only: bool  # the pattern has no slash, so the entry's name decides


class _IgnoreFile:
    """The patterns of one .gitignore, which apply to the paths under `directory`.

    pathspec lets a pattern match everything under a directory. Git matches each entry on its own,
    which differs after a "!" pattern, so only pathspec's translation to a regex is used.
    """

    def __init__(self, path: Path, directory: Path) -> None:
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        self._prefix_length = len(str(directory).rstrip("/")) + 1
        self._rules: list[_IgnoreRule] = []
        for line in reversed(read_text(path, _MAX_IGNORE_FILE_BYTES).split("\n")):
            is_directory_only = line.rstrip().endswith("/")
            pattern = line.rstrip()[:-1] if is_directory_only else line
            pattern += "/*" * pattern.endswith("/**")  # what is inside, not the directory itself
            with suppress(ValueError, re.error):  # git also skips an invalid pattern
                source, is_ignored = GitIgnoreSpecPattern.pattern_to_regex(pattern)
                if source and is_ignored is not None:
                    # pathspec gives "." for `*`. Git ignores case on macOS.
                    if is_name_only := "/" not in pattern:
                        source = source.removeprefix("^(?:.+/)?")
                    regex = re.compile(".+" if source == "." else source, re.IGNORECASE)
                    self._rules.append(
                        _IgnoreRule(regex, is_ignored, is_directory_only, is_name_only)
                    )
        # Most entries match no rule, which one regex tells faster than a loop over all of them.
        self._any_name = _combine_regexes(rule.regex for rule in self._rules if rule.is_name_only)
        self._any_path = _combine_regexes(r.regex for r in self._rules if not r.is_name_only)

    def match_entry(self, directory: str, name: str, is_directory: bool) -> bool | None:
        """Whether the entry is ignored, or None if no pattern matches it."""
        relative_path = f"{directory.rstrip('/')}/{name}"[self._prefix_length :]
        if not self._any_name.fullmatch(name) and not self._any_path.fullmatch(relative_path):
            return None
        for regex, is_ignored, is_directory_only, is_name_only in self._rules:
            if (is_directory or not is_directory_only) and regex.fullmatch(
                name if is_name_only else relative_path
            ):
                return is_ignored
        return None


def _combine_regexes(regexes: Iterable[re.Pattern[str]]) -> re.Pattern[str]:
    source = "|".join(regex.pattern for regex in regexes)
    return re.compile(re.sub(r"\(\?P<\w+>", "(?:", source), re.IGNORECASE)


class ExclusionRules:
    """The exclusions for paths under `root`, which must be a resolved directory."""

    def __init__(self, root: Path) -> None:
        self.root = root
        repository, working_directory = find_repository_root(root), Path.cwd()
        self._top = repository or (working_directory if working_directory in root.parents else root)
        self._ignore_files: dict[str, list[_IgnoreFile]] = {}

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

    def _get_ignore_files(self, directory_name: str) -> list[_IgnoreFile]:
        """The ignore files that apply in a directory, highest precedence first."""
        if directory_name not in self._ignore_files:
            directory = Path(directory_name)
            paths, inherited = [directory / ".gitignore"], []
            if directory == self._top:
                paths += [directory / ".git/info/exclude", *_find_global_ignore_files()]
            else:
                inherited = self._get_ignore_files(str(directory.parent))
            local_files = [_IgnoreFile(path, directory) for path in paths if _is_file(path)]
            self._ignore_files[directory_name] = local_files + inherited
        return self._ignore_files[directory_name]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a permission error)


def _find_global_ignore_files() -> list[Path]:
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for config_path in (Path.home() / ".gitconfig", config_home / "git/config"):
        with suppress(UserError):
            config = read_text(config_path, _MAX_IGNORE_FILE_BYTES)
            if match := re.search(r'(?im)^\s*excludesfile\s*=\s*"?([^"\n]+)', config):
                return [expand_user(match[1].strip())]
    return [config_home / "git/ignore"]
