"""Finds Pygments' lexer for a code block's language, or for a file name."""

import fnmatch
from functools import lru_cache

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

# Of the lexers that claim one suffix, such as .h or .pl, these are the likeliest.
_COMMON_LANGUAGES = "cpp", "python", "javascript", "perl", "html", "sql", "splus", "xml", "text"


@lru_cache(64)
def find_lexer(language: str) -> Lexer | None:
    # Pygments searches every installed package for a name that it does not have.
    is_builtin = any(language in aliases for _, aliases, _, _ in get_all_lexers(plugins=False))
    if not is_builtin or language == "raw":  # that lexer reads its input as tokens
        return None
    return get_lexer_by_name(language, stripnl=False, startinline=True)  # PHP without `<?php`


@lru_cache(256)
def find_file_language(file_name: str) -> str:
    """The language of files with that name, or "" if it is unknown."""
    languages = [
        aliases[0]
        for _, aliases, patterns, _ in get_all_lexers(plugins=False)
        if aliases and _matches_any(file_name, patterns)
    ]
    return min(languages, key=lambda language: language not in _COMMON_LANGUAGES, default="")


def is_file_language(language: str, file_name: str) -> bool:
    lexer = find_lexer(language)
    return lexer is not None and _matches_any(file_name, tuple(lexer.filenames))


def suggest_file_name(language: str) -> str:
    patterns = lexer.filenames if (lexer := find_lexer(language)) else []
    return next((p.replace("*", "code") for p in patterns if "[" not in p), "code.txt")


def _matches_any(file_name: str, patterns: tuple[str, ...]) -> bool:
    names = file_name, file_name.lower()
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in names)
