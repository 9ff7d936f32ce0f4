"""Merges a block into a JSON, YAML, TOML or INI file key by key, so that no other key is lost.

Entries are found by their indentation, so comments and formatting stay as they are.
"""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath

from mlxchat.editing.change import EditPlan, format_names
from mlxchat.editing.indentation import get_indent, shift_lines
from mlxchat.editing.text_file import LineEdit

_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonc", ".json5"), "JSON"),
    **dict.fromkeys((".yaml", ".yml"), "YAML"),
    **dict.fromkeys((".ini", ".cfg", ".env", ".properties"), "INI"),
    ".toml": "TOML",
}
_PARSERS: dict[str, Callable[[str], object]] = {"JSON": json.loads, "TOML": tomllib.loads}
_MAX_DEPTH = 30
_NAME = r"""("[^"\n]*"|'[^'\n]*'|[\w.$@<][\w.$@</-]*)[ \t]*[:=]"""
_KEY = re.compile(rf"\s*(?:export )?{_NAME}")
_NESTED_KEY = re.compile(rf"(?:^[ \t]*(?:- )?|[{{,][ \t]*){_NAME}(?!//)", re.MULTILINE)
_SECTION = re.compile(r"(\[.+?\]+)\s*(?:[#;].*)?$")
_OPENS_CHILDREN = re.compile(r"(?:[:{\[]|: &\S+)\s*(?:(?:#|//).*)?$")
_EMPTY_MAPPING = re.compile(r"^\[[^][]+\]\s*$|:\s*(?:\{\},?\s*)?$")
_IGNORED_LINE = re.compile(r"\s*(?:$|[#;]|//|/\*.*\*/\s*$|---\s*$)")
_JSON_CODE = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^"/])*')  # a line up to its comment


@dataclass(eq=False)
class _Entry:
    """A key with its value, a section, or an item of a list. The numbers are line indices."""

    lines: Sequence[str]
    key: str  # "" for an item; a repeated key is numbered, as in "spec (2)"
    start: int  # of the comments directly above it
    header: int
    end: int
    children: list["_Entry"] = field(default_factory=list)

    @property
    def mapping(self) -> dict[str, "_Entry"]:
        """The children by key. Empty unless each child has a key and a line of its own."""
        keys = [child.key for child in self.children]
        return dict(zip(keys, self.children, strict=True)) if all(keys) else {}

    @property
    def is_empty(self) -> bool:
        """Whether it is a section or a mapping without keys."""
        return self.end == self.header + 1 and bool(_EMPTY_MAPPING.search(self.text))

    @property
    def text(self) -> str:
        return "\n".join(self.lines[self.header : self.end])

    def iterate_mappings(self) -> Iterator["_Entry"]:
        if self.mapping:
            yield self
            for child in self.children:
                yield from child.iterate_mappings()


def find_data_format(name: str) -> str | None:
    path = PurePath(name.lower())
    return _FORMATS_BY_SUFFIX.get(".env" if path.name.startswith(".env") else path.suffix)


def is_valid_syntax(lines: Sequence[str], data_format: str) -> bool:
    """True also if the standard library has no parser for `data_format`."""
    with suppress(ValueError, RecursionError):
        _PARSERS.get(data_format, str)("\n".join(lines))
        return True
    return False


def find_missing_keys(old: Sequence[str], new: Sequence[str], data_format: str) -> list[str]:
    """The paths of the keys that `old` has, and that `new` neither has nor renames."""
    return list(_iterate_missing_keys(_parse_root(old, data_format), _parse_root(new, data_format)))


def has_all_keys(lines: Sequence[str], block: Sequence[str], data_format: str) -> bool:
    """Whether `block` is a new version of all `lines`. False if they have no keys."""
    old_keys, new_keys = (set(_NESTED_KEY.findall("\n".join(side))) for side in (lines, block))
    return bool(old_keys & new_keys) and not find_missing_keys(lines, block, data_format)


def merge_keys(lines: Sequence[str], block: Sequence[str], data_format: str) -> EditPlan | None:
    """None unless the block is a complete mapping that matches one mapping of the file."""
    root = _parse_root(lines, data_format)
    if data_format == "JSON" and root.mapping and len(block) == 1:
        with suppress(ValueError, RecursionError):
            indent = get_indent(lines[root.children[0].header])
            block = json.dumps(json.loads(block[0]), indent=indent, ensure_ascii=False).split("\n")
    block_root, text = _parse_root(block, data_format), "\n".join(block)
    indents = {get_indent(block[child.header]) for child in block_root.children}
    is_balanced = text.count("{") + text.count("[") == text.count("}") + text.count("]")
    if not (block_root.mapping and len(indents) == 1 and is_balanced):
        return None
    if not (parent := _find_parent(root, block_root)):
        return None
    missing_keys = list(_iterate_missing_keys(parent, block_root))
    is_unwrapped = data_format == "JSON" and block_root.children[0].header == block_root.header
    if parent is root and not missing_keys and not is_unwrapped:
        return None  # a new version of the whole file
    notes = (
        [f"Keys that the block lacks are kept: {format_names(missing_keys)}"]
        if missing_keys
        else []
    )
    edit = _merge_children(parent, block_root, has_commas=data_format == "JSON")
    return EditPlan(
        [edit], "", notes, is_guess=parent.mapping.keys().isdisjoint(block_root.mapping)
    )


def _parse_root(lines: Sequence[str], data_format: str) -> _Entry:
    entries = _parse_entries(lines, 0, len(lines), data_format in ("TOML", "INI"), 0)
    if data_format == "JSON" and len(entries) == 1 and not entries[0].key:
        return entries[0]
    return _Entry(lines, "", 0, 0, len(lines), entries)


def _parse_entries(
    lines: Sequence[str], start: int, end: int, has_sections: bool, depth: int
) -> list[_Entry]:
    entries: list[_Entry] = []
    key_counts = Counter[str]()
    indent, is_section, is_in_string = 0, False, False
    for index in range(start, end):
        line, text = lines[index], lines[index].lstrip()
        if not is_in_string and _IGNORED_LINE.match(line):
            continue
        section = _SECTION.match(line) if has_sections else None
        extra_indent = len(get_indent(line)) - indent
        is_continuation = entries and (
            is_in_string
            or extra_indent > 0
            or (is_section and not section)
            or (extra_indent == 0 and text.startswith(("}", "]")))
            or (extra_indent == 0 and text.startswith("- ") and entries[-1].key)  # YAML allows it
        )
        if is_continuation:
            entries[-1].end = index + 1
        else:
            first = index
            while first > (entries[-1].end if entries else start) and lines[first - 1].strip():
                first -= 1
            match = section or _KEY.match(line)
            key = match[1].strip("\"'") if match else ""
            key_counts[key] += 1
            key += f" ({key_counts[key]})" if key and key_counts[key] > 1 else ""
            entries.append(_Entry(lines, key, first, index, index + 1))
            indent, is_section = len(get_indent(line)), bool(section)
        is_in_string ^= bool((line.count('"""') + line.count("'''")) % 2)
    for entry in entries if depth < _MAX_DEPTH else ():
        header, is_section = lines[entry.header], entry.key.startswith("[")
        if entry.end > entry.header + 1 and (is_section or _OPENS_CHILDREN.search(header)):
            has_closer = not is_section and lines[entry.end - 1].lstrip().startswith(("}", "]"))
            body = entry.header + 1, entry.end - has_closer
            entry.children = _parse_entries(lines, *body, False, depth + 1)
    return entries


def _iterate_missing_keys(old: _Entry, new: _Entry, prefix: str = "") -> Iterator[str]:
    old_mapping, new_mapping = old.mapping, new.mapping
    if old_mapping and (new_mapping or new.is_empty):
        is_substituted = _is_substituted(old, new)
        for key, child in old_mapping.items():
            if key in new_mapping:
                yield from _iterate_missing_keys(child, new_mapping[key], f"{prefix}{key}.")
            elif not is_substituted:
                yield prefix + key
    elif not new_mapping and len(old.children) > len(new.children) > 0:
        yield f"items of {prefix[:-1] or 'the list'}"
    elif old.children or "{" in old.text:  # a list of mappings, or a mapping on one line
        old_keys, new_keys = (Counter(_NESTED_KEY.findall(entry.text)) for entry in (old, new))
        has_same_count = old.children and not old_mapping and old_keys.total() <= new_keys.total()
        has_new_type = new_keys.total() <= bool(new.key)
        if not (has_same_count or has_new_type):
            yield from (prefix + key.strip("\"'") for key in old_keys - new_keys)


def _is_substituted(old: _Entry, new: _Entry) -> bool:
    """Whether `new` has the keys of `old` in order, except that one has another name."""
    if len(old.children) != len(new.children):
        return False
    pairs = [(a, b) for a, b in zip(old.children, new.children, strict=True) if a.key != b.key]
    if len(pairs) != 1:
        return False
    old_value, new_value = (entry.text.replace(entry.key, "", 1).split() for entry in pairs[0])
    is_scalar = pairs[0][0].end == pairs[0][0].header + 1
    return len(old.children) > 1 and (
        old_value == new_value or (is_scalar and len(old.children) > 2)
    )


def _find_parent(root: _Entry, block: _Entry) -> _Entry | None:
    """The one mapping that has the most keys of `block`. An equal value breaks a tie."""
    mapping = block.mapping
    if any(key.startswith("[") for key in mapping):
        is_excerpt = any(key[0] != "[" and key not in root.mapping for key in mapping)
        is_table_array = any(key.startswith("[[") for key in mapping)
        return root if root.mapping and not (is_excerpt or is_table_array) else None

    def compute_score(parent: _Entry) -> tuple[int, int]:
        pairs = [(child, mapping[child.key]) for child in parent.children if child.key in mapping]
        return len(pairs), sum(old.text.split() == new.text.split() for old, new in pairs)

    scores = {parent: compute_score(parent) for parent in root.iterate_mappings()}
    best_score = max(scores.values(), default=(0, 0))
    best = [parent for parent, score in scores.items() if score == best_score]
    is_unique = len(best) == 1 and best[0].mapping.keys().isdisjoint(
        f"{key} (2)" for key in mapping
    )
    return best[0] if best_score[0] and is_unique and not best[0].key.startswith("[[") else None


def _merge_children(old: _Entry, new: _Entry, has_commas: bool) -> LineEdit:
    """A new key follows the key that precedes it in the block, or else the last key."""
    lines, old_mapping, new_mapping = old.lines, old.mapping, new.mapping
    indents = [get_indent(entry.lines[entry.children[0].header]) for entry in (new, old)]
    additions: dict[str, list[list[str]]] = {}
    previous_key, previous_end = old.children[-1].key, None
    for child in new.children:
        if child.key in old_mapping:
            previous_key = child.key
        else:
            added = shift_lines(new.lines[previous_end or child.start : child.end], *indents)
            is_separated = child.key.startswith("[") and added[0].strip()
            additions.setdefault(previous_key, []).append([""] * bool(is_separated) + added)
        previous_end = child.end
    chunks, position = [], old.children[0].start
    for child in old.children:
        chunk = list(lines[position : child.end])
        if new_child := new_mapping.get(child.key):
            if child.mapping and new_child.is_empty:
                value = list(lines[child.header : child.end])
            elif (
                child.mapping and new_child.mapping and any(_iterate_missing_keys(child, new_child))
            ):
                start, end, merged = _merge_children(child, new_child, has_commas)
                value = [*lines[child.header : start], *merged, *lines[end : child.end]]
            else:
                value = shift_lines(new.lines[new_child.header : new_child.end], *indents)
            comments = shift_lines(new.lines[new_child.start : new_child.header], *indents)
            comments = comments or list(lines[child.start : child.header])
            chunk = [*lines[position : child.start], *comments, *value]
        chunks += [chunk, *additions.pop(child.key, [])]
        position = child.end
    if has_commas:
        has_trailing_comma = _set_comma(lines[position - 1], True) == lines[position - 1]
        for chunk in chunks:
            chunk[-1] = _set_comma(chunk[-1], has_trailing_comma or chunk is not chunks[-1])
    return LineEdit(old.children[0].start, position, [line for chunk in chunks for line in chunk])


def _set_comma(line: str, has_comma: bool) -> str:
    match = _JSON_CODE.match(line)
    code = match[0].rstrip() if match else line
    return code.removesuffix(",") + "," * has_comma + line[len(code) :]
