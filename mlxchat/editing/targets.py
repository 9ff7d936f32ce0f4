"""Finds the file that a code block is about, and what the model saw of it."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from mlxchat.core.chat import Message
from mlxchat.core.errors import UserError
from mlxchat.core.paths import expand_user
from mlxchat.documents.path_arguments import parse_path_argument
from mlxchat.documents.reader import IndexRange
from mlxchat.editing.change import UnrelatedBlockError, format_names
from mlxchat.markup.block_parser import CodeBlock
from mlxchat.markup.lexers import find_lexer, is_file_language

# With one of these notices on the reply, earlier messages may not have been in its prompt.
_OMITTED_TURN_NOTICES = "turns_dropped", "compacted"
_NEW_FILE_WORD = re.compile(r"\b(?:create|new file)\b|创建|新建|新文件", re.IGNORECASE)
_RANGE_SUFFIX = re.compile(r"(?P<name>.+):(?P<first>\d+)(?P<dash>-(?P<last>\d+)?)?")
_PATH = r"(?:~?/)?(?:[\w.@+-]+/)*(?:[\w.@+-]*\.[A-Za-z]\w*|Makefile|Dockerfile)"
_PATH_MENTION = re.compile(rf"(?<![\w./@+-]){_PATH}(?![\w/(])", re.ASCII)
PATH_COMMENT = re.compile(
    rf"\s*(?:#|//|/\*|<!--|--|;|%)\s*(?:(?i:file(?:name|path)?|path):\s*)?(?P<path>{_PATH})"
    r"\s*(?:\*/|-->)?\s*"
)
_PAGE_NOTICE = re.compile(r"\[Lines? \d+ (to \d+ of \d+\. .*|is cut here\.)\]\s*\Z")
_ENCODING_NOTE = re.compile(r"\A\[Note: .*\]\n")  # `read_file` adds it if a file is not UTF-8
_IDENTIFIER = re.compile(r"\w{3,}")


class View(NamedTuple):
    """A file's text, as it was attached or read."""

    text: str
    span: IndexRange | None
    was_sent: bool  # False if the prompt may have held only excerpts of it, or nothing


@dataclass
class Target:
    path: Path
    name: str
    views: list[View] = field(default_factory=list)  # from the last message that has any
    is_user_named: bool = True
    span: IndexRange | None = None  # the lines that the user named for this command


class TargetFinder:
    def __init__(self, messages: Sequence[Message], attached_paths: Sequence[str] = ()) -> None:
        """`messages` end with the reply. `attached_paths` locate files outside the directory."""
        self._attached_paths = [
            path for path in map(expand_user, attached_paths) if path.is_absolute()
        ]
        self._targets: dict[str, Target] = {}
        notice_kinds = {notice.kind for notice in messages[-1].notices}
        has_all_turns = notice_kinds.isdisjoint(_OMITTED_TURN_NOTICES)
        is_prompt_cut = "prompt_cut" in notice_kinds  # by a server, perhaps in the newest message
        for message in messages:
            targets: dict[str, Target] = {}
            for name, view, is_user_named in _iterate_views(message):
                if is_prompt_cut or not (has_all_turns or message in messages[-2:]):
                    view = view._replace(was_sent=False)
                target = Target(self._locate_file(name), name, [], is_user_named)
                targets.setdefault(name, target).views.append(view)
            self._targets |= targets

    def resolve_argument(self, argument: str) -> Target:
        """`argument` is FILE or FILE:FIRST-LAST, as the user typed it."""
        path, span, _ = parse_path_argument(argument)
        if not span and (match := _RANGE_SUFFIX.fullmatch(argument)) and not path.exists():
            raise UserError(f"There is no file {match['name']}, so it has no such lines.")
        if not (span or os.path.lexists(path)):  # it may have glob characters
            path = expand_user(argument)
        real_path, absolute_path = os.path.realpath(path), path.absolute()
        known = [t for t in self._targets.values() if os.path.realpath(t.path) == real_path] or [
            target  # attached from outside the directory, before a restart
            for target in self._targets.values()
            if _has_suffix(str(absolute_path), target.name) and not target.path.exists()
        ]
        return Target(path, str(path), known[-1].views if known else [], span=span)

    def resolve_name(self, name: str, is_new_file: bool = False) -> Target:
        """`name` comes from the model, which may invent directories before a file's name."""
        name = os.path.normpath(name)
        is_own_path = not Path(name).is_absolute() and (
            is_new_file or os.path.isdir(Path(name).parent)  # noqa: PTH112 (Path.is_dir may raise)
        )
        known = [
            target
            for target in self._targets.values()
            if _has_suffix(target.name, name)
            or (_has_suffix(name, target.name) and not (is_own_path or os.path.lexists(name)))
        ]
        target = self._targets.get(name) or (known[0] if len(known) == 1 else None)
        if not target and known:
            raise _create_choice_error(known)
        return _check_target(target or Target(Path(name), name, is_user_named=False))

    def find_target(self, block: CodeBlock) -> Target:
        if name := self._find_named_path(block):
            return self.resolve_name(name, bool(_NEW_FILE_WORD.search(block.introduction)))
        targets = list(self._targets.values())
        if not targets:
            raise UnrelatedBlockError("No file is attached. Name one, as in /apply FILE.")
        targets = [
            target for target in targets if is_file_language(block.language, target.path.name)
        ] or targets
        if len(targets) > 1:
            (second, _), (best, index) = sorted(
                (_score_target(target, block), index) for index, target in enumerate(targets)
            )[-2:]
            if best <= second * 1.5:
                raise _create_choice_error(targets)
            targets = [targets[index]]
        return _check_target(targets[0])

    def _find_named_path(self, block: CodeBlock) -> str | None:
        """From the fence's line, a comment on the first line, or the sentence before the block."""
        comment = PATH_COMMENT.fullmatch(block.code.partition("\n")[0][:300])
        views = (view for target in self._targets.values() for view in target.views)
        if comment and any(view.text.startswith(comment[0]) for view in views):
            comment = None  # it is a line of the file, and may be an outdated name
        if names := _PATH_MENTION.findall(block.info[:300]) or (comment and [comment["path"]]):
            return str(names[0])
        mentions = dict.fromkeys(_PATH_MENTION.findall(block.introduction[-1000:]))
        is_patch = not find_lexer(block.language) or block.language in ("diff", "patch")
        names = [
            name
            for name in mentions
            if (is_patch and any(_has_suffix(known, name) for known in self._targets))
            or (is_file_language(block.language, PurePath(name).name) and name != "Node.js")
        ]
        return str(names[0]) if len(names) == 1 else None

    def _locate_file(self, name: str) -> Path:
        """A file from outside the working directory is named by the end of its path."""
        for attached in reversed(self._attached_paths):
            match = _RANGE_SUFFIX.fullmatch(str(attached))
            attached = Path(match["name"]) if match else attached
            for base in () if attached.is_relative_to(Path.cwd()) else attached.parents:
                if (base / name).is_relative_to(attached) and os.path.lexists(base / name):
                    return base / name
        return Path(name)


def _iterate_views(message: Message) -> Iterator[tuple[str, View, bool]]:
    """The name and view of each file, and whether the user named it."""
    for attachment in message.attachments:
        name, span = attachment.name, None
        if name.startswith(("http://", "https://")):
            continue
        if (match := _RANGE_SUFFIX.fullmatch(name)) and not os.path.lexists(name):
            name, first = match["name"], int(match["first"])
            last = int(match["last"]) if match["last"] else None if match["dash"] else first
            span = IndexRange(first, last)
        yield name, View(attachment.text, span, not attachment.long_input), True
    for call, result in message.tool_calls:
        if call.name == "read_file" and result and not result.failed:
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                arguments = json.loads(call.arguments)
                name = os.path.normpath(arguments["path"])
                is_page = int(arguments.get("start_line", 1)) > 1 or _PAGE_NOTICE.search(
                    result.text
                )
                if not is_page and Path(name).is_file():
                    yield name, View(_ENCODING_NOTE.sub("", result.text), None, True), False


def _check_target(target: Target) -> Target:
    """A path from the model must be visible and inside the working directory, links included."""
    if target.is_user_named:
        return target
    hint = f"To write it, name it yourself: /apply {target.name}"
    root = Path.cwd().resolve()
    if "\0" in target.name:
        raise UserError("The block's file name holds a NUL character.")
    for path in Path(os.path.abspath(target.path)), Path(os.path.realpath(target.path)):  # noqa: PTH100
        if target.name.startswith("~") or not path.is_relative_to(root):
            raise UserError(f"{target.name} leads outside the working directory. {hint}")
        if any(part.startswith(".") for part in path.relative_to(root).parts):
            raise UserError(f"{target.name} is, or leads to, a hidden path. {hint}")
    return target


def _score_target(target: Target, block: CodeBlock) -> int:
    """A shared line counts more than a shared word."""
    text = "\n".join(view.text for view in target.views)
    lines = {line.lstrip("+-").strip() for line in block.code.split("\n")}
    shared_lines = lines.intersection(map(str.strip, text.split("\n")))
    shared_words = set(_IDENTIFIER.findall(block.code)).intersection(_IDENTIFIER.findall(text))
    return 5 * sum(bool(_IDENTIFIER.search(line)) for line in shared_lines) + len(shared_words)


def _has_suffix(path: str, suffix: str) -> bool:
    return f"/{path}".endswith(f"/{suffix}")


def _create_choice_error(targets: Sequence[Target]) -> UserError:
    names = format_names([target.name for target in targets])
    return UnrelatedBlockError(
        f"The file is ambiguous: the block could be about {names}. Name it, as in /apply FILE."
    )
