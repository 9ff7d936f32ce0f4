"""Turns files, directories, globs, ranges and URLs into the attachments of a message."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NoReturn

from mlxchat.core.chat import Attachment
from mlxchat.core.errors import UserError
from mlxchat.documents import file_types
from mlxchat.documents.converters import limits
from mlxchat.documents.exclusions import Exclusion, ExclusionRules, contains_private_key
from mlxchat.documents.path_arguments import is_url, parse_path_argument
from mlxchat.documents.reader import FileText, IndexRange, read_file_text
from mlxchat.documents.walker import MAX_WALK_ENTRIES, walk_directory
from mlxchat.utils.files import FileTooLargeError, NotTextError, read_header
from mlxchat.utils.formatting import format_bytes
from mlxchat.utils.sanitize import replace_surrogates

MAX_FILE_COUNT = 5000
_MAX_LISTED_NAMES = 5


@dataclass
class LoadResult:
    attachments: list[Attachment] = field(default_factory=list)
    skipped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def skipped_summary(self) -> str:
        """For example, "Left out: prod.env (likely secret); a.png, b.png (binary)."."""
        groups = []
        for reason, names in self.skipped.items():
            extra_count = len(names) - _MAX_LISTED_NAMES
            suffix = f" and {extra_count:,} more" if extra_count > 0 else ""
            groups.append(f"{', '.join(names[:_MAX_LISTED_NAMES])}{suffix} ({reason})")
        return f"Left out: {'; '.join(groups)}." if groups else ""


@dataclass
class _Source:
    path: Path
    # The name is relative to this directory, so a model is not told where the user's home is.
    base: Path
    is_explicit: bool = False  # the user named this very file, so no exclusion applies
    span: IndexRange | None = None
    url: str | None = None

    @property
    def name(self) -> str:
        if self.url:
            return " ".join(replace_surrogates(self.url).split())
        name = " ".join(os.path.relpath(self.path, self.base).splitlines())
        if self.span:
            first, last = self.span
            name += f":{first}" if first == last else f":{first}-{last or ''}"
        # Finder spells é as e and an accent, which a model reads as other tokens.
        return unicodedata.normalize("NFC", replace_surrogates(name))


def load_attachments(
    arguments: Sequence[str],
    attached: Sequence[Attachment] = (),
    glob_matches: Collection[str] = (),
) -> LoadResult:
    """Read what `arguments` name. A result replaces the one of `attached` with the same name.

    `glob_matches` are the arguments that a shell's glob produced, to which the exclusions apply.
    """
    result = LoadResult()
    sources: dict[tuple[str, IndexRange | None], _Source] = {}
    for source in _find_sources(arguments, glob_matches, result):
        key = os.path.abspath(source.path), source.span  # noqa: PTH100 (links keep their names)
        if source.is_explicit or key not in sources:
            sources[key] = source
    contents, character_count = [], 0
    for source in sources.values():
        try:
            content = _read_source(source, result)
        except FileTooLargeError:
            if source.is_explicit:
                raise
            _raise_size_limit_error(sources.values())
        if content:
            contents.append((source, content))
            character_count += len(content.text)
        if character_count > limits.MAX_TEXT_BYTES or len(contents) > MAX_FILE_COUNT:
            _raise_size_limit_error(sources.values())
    if arguments and not contents:
        raise UserError(f"There is no file to attach. {result.skipped_summary}".strip())
    _make_names_unique(contents, attached)
    result.attachments = [Attachment(source.name, *content) for source, content in contents]
    return result


def _find_sources(
    arguments: Sequence[str], glob_matches: Collection[str], result: LoadResult
) -> Iterator[_Source]:
    working_directory = Path.cwd()
    if glob_matches:
        parents = [Path(text).parent.absolute() for text in glob_matches]
        glob_root = Path(os.path.commonpath(parents))
        glob_rules = ExclusionRules(glob_root.resolve())
    for text in arguments:
        if is_url(text):
            yield _Source(Path(text), working_directory, is_explicit=True, url=text)
            continue
        path, span, glob_components = parse_path_argument(text)
        is_local = not path.is_absolute() or path.is_relative_to(working_directory)
        base = working_directory if is_local else path.parent
        if text in glob_matches and (
            reason := glob_rules.check_path(
                glob_rules.root / path.absolute().relative_to(glob_root)
            )
        ):
            result.skipped[reason].append(_Source(path, base).name)
        elif glob_components or os.path.isdir(path):  # noqa: PTH112 (Path.is_dir may raise)
            entries = sorted(islice(walk_directory(path, glob_components), MAX_WALK_ENTRIES + 1))
            if len(entries) > MAX_WALK_ENTRIES:
                raise UserError(f"{text} holds over {MAX_WALK_ENTRIES:,} files. Attach a part.")
            if glob_components and all(entry.relative_path.endswith("/") for entry in entries):
                raise UserError(f"No file matches {text}.")
            for relative_path, skip_reason in entries:
                source = _Source(path / relative_path, base)
                if skip_reason:
                    suffix = "/" * relative_path.endswith("/")
                    result.skipped[skip_reason].append(source.name + suffix)
                else:
                    yield source
        else:
            yield _Source(path, base, text not in glob_matches, span)


def _read_source(source: _Source, result: LoadResult) -> FileText | None:
    """An explicit file that cannot be attached is an error; any other is listed as skipped."""
    if source.url:
        from mlxchat.documents.web import read_named_url

        return read_named_url(source.url)
    reason: str
    try:
        content = read_file_text(source.path, str(source.path), source.span)
        if not content.text.strip():
            if source.is_explicit:
                raise UserError(f"{source.path} is empty. Attach a file that holds text.")
            reason = Exclusion.EMPTY
        elif not source.is_explicit and contains_private_key(content.text):
            reason = Exclusion.SECRET
        else:
            return content._replace(text=content.text.rstrip())
    except UserError as error:
        if source.is_explicit or isinstance(error, FileTooLargeError):
            raise
        reason = str(error).replace(str(source.path), "it").partition(". ")[0].rstrip(".")
        reason = Exclusion.BINARY if isinstance(error, NotTextError) else reason
    result.skipped[reason].append(source.name)
    return None


def _raise_size_limit_error(sources: Collection[_Source]) -> NoReturn:
    sizes = []
    for source in sources:
        with suppress(OSError):
            sizes.append((source.path.stat().st_size, source))
    sizes.sort(key=lambda pair: -pair[0])
    readable = (pair for pair in sizes if _is_readable(pair[1].path))
    largest = ", ".join(
        f"{source.name} ({format_bytes(size)})"
        for size, source in islice(readable, _MAX_LISTED_NAMES)
    )
    raise UserError(
        f"The files are over the limit of {limits.MAX_TEXT_BYTES >> 20} MB of text or "
        f"{MAX_FILE_COUNT:,} files. The largest: {largest}. Attach fewer files, or line ranges."
    )


def _is_readable(path: Path) -> bool:
    with suppress(UserError):
        header = read_header(path, file_types.HEADER_BYTES)
        document_format = file_types.detect_document_format(path, header)
        return bool(document_format) or not file_types.is_binary(header)
    return False


def _make_names_unique(
    contents: list[tuple[_Source, FileText]], attached: Sequence[Attachment]
) -> None:
    """Add parent directories to the names of outside files until no two different files match."""
    working_directory = Path.cwd()
    attached_texts = {attachment.name: attachment.text for attachment in attached}
    external_files = [
        (source, text) for source, (text, _) in contents if source.base != working_directory
    ]
    while external_files:
        name_counts = Counter(source.name for source, _ in contents)
        external_files = [
            (source, text)
            for source, text in external_files
            if source.base != source.base.parent
            and (name_counts[source.name] > 1 or attached_texts.get(source.name, text) != text)
        ]
        for source, _ in external_files:
            source.base = source.base.parent
