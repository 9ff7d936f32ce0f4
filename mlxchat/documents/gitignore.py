"""The patterns of a .gitignore, matched without backtracking."""

import fnmatch
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mlxchat.utils.files import read_text

MAX_IGNORE_FILE_BYTES = 2**20
_FLAGS = re.IGNORECASE | re.DOTALL  # git ignores case on macOS
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+[^\]]{0,255}+\]|.")


class _Rule(NamedTuple):
    regex: re.Pattern[str]
    is_ignored: bool  # False for a pattern that starts with "!"
    is_directory_only: bool
    is_name_only: bool  # the pattern has no slash, so the entry's name decides


class IgnoreFile:
    """The patterns at `path`, which apply to each entry under `directory` on its own."""

    def __init__(self, path: Path, directory: Path) -> None:
        self._prefix_length = len(str(directory).rstrip("/")) + 1
        self._rules: list[_Rule] = []
        for line in reversed(read_text(path, MAX_IGNORE_FILE_BYTES).split("\n")):
            if line.strip() and not line.startswith("#"):
                with suppress(re.error):  # git also skips an invalid pattern
                    self._rules.append(_parse_rule(line))
        # Most entries match no rule, which one regex tells faster than a loop over all of them.
        self._any_name = _combine_regexes(rule for rule in self._rules if rule.is_name_only)
        self._any_path = _combine_regexes(rule for rule in self._rules if not rule.is_name_only)

    def match_entry(self, directory: str, name: str, is_directory: bool) -> bool | None:
        """Whether the entry is ignored, or None if no pattern matches it."""
        # As `_translate_pattern` expects, each component ends in a slash.
        name += "/"
        relative_path = f"{directory.rstrip('/')}/{name}"[self._prefix_length :]
        if not self._any_name.fullmatch(name) and not self._any_path.fullmatch(relative_path):
            return None
        for regex, is_ignored, is_directory_only, is_name_only in self._rules:
            if (is_directory or not is_directory_only) and regex.fullmatch(
                name if is_name_only else relative_path
            ):
                return is_ignored
        return None


def _combine_regexes(rules: Iterable[_Rule]) -> re.Pattern[str]:
    return re.compile("|".join(rule.regex.pattern for rule in rules), _FLAGS)


def _parse_rule(line: str) -> _Rule:
    pattern = line.removeprefix("!").rstrip()
    if pattern.endswith("\\") and line.endswith(" "):
        pattern += " "
    is_directory_only, pattern = pattern.endswith("/"), pattern.removesuffix("/")
    regex = re.compile(_translate_pattern(pattern.removeprefix("/")), _FLAGS)
    return _Rule(regex, not line.startswith("!"), is_directory_only, "/" not in pattern)


def _translate_pattern(pattern: str) -> str:
    components = pattern.split("/")
    if components[-1] == "**":
        components.append("*")  # what is inside, not the directory itself
    return _join_at_wildcards(
        (
            None if component == "**" else _translate_component(component)
            for component in components
        ),
        wildcard_unit="(?:[^/]++/)",
    )


def _translate_component(component: str) -> str:
    regexes = map(_translate_token, _TOKEN.findall(component))
    return f"(?>{_join_at_wildcards(regexes, wildcard_unit='[^/]')}/)"


def _translate_token(token: str) -> str | None:
    if token.startswith("[") and len(token) > 1:
        character_class = fnmatch.translate(re.sub(r"^\[\^", "[!", token))[:-2]  # without \Z
        return f"(?!/){character_class}"
    return {"*": None, "?": "[^/]"}.get(token, re.escape(token[-1]))


def _join_at_wildcards(regexes: Iterable[str | None], wildcard_unit: str) -> str:
    """Concatenate `regexes`, in which None is any number of `wildcard_unit`.

    What lies between two wildcards has a fixed length, so its first match is as good as any, and
    an atomic group never tries another.
    """
    runs = [""]
    for is_wildcard, group in groupby(regexes, key=lambda regex: regex is None):
        if is_wildcard:
            runs.append("")
        else:
            runs[-1] = "".join(filter(None, group))
    if len(runs) == 1:
        return runs[0]
    middle = "".join(f"(?>{wildcard_unit}*?{run})" for run in runs[1:-1])
    return f"{runs[0]}{middle}{wildcard_unit}*{runs[-1]}"
