"""Reads one file as text, for attachments and for the `read_file` tool."""

from pathlib import Path
from typing import NamedTuple

from mlxchat.core.errors import UserError
from mlxchat.documents import file_types
from mlxchat.documents.converters import limits
from mlxchat.utils.files import NotTextError, decode_with_encoding, read_bytes, read_header


class IndexRange(NamedTuple):
    """Lines, or pages of a PDF, counted from 1. `last` is inclusive, and None is the end."""

    first: int
    last: int | None


class FileText(NamedTuple):
    text: str
    note: str | None = None  # a detected encoding or format, or what `text` omits


def read_file_text(
    path: Path, name: str, span: IndexRange | None = None, max_text_bytes: int | None = None
) -> FileText:
    """`name` stands for the file in messages. Raises NotTextError for an unsupported type."""
    max_text_bytes = max_text_bytes or limits.MAX_TEXT_BYTES
    header = read_header(path, file_types.HEADER_BYTES)
    document_format = file_types.detect_document_format(path, header)
    is_html = (
        document_format == file_types.WEB_PAGE and path.suffix.lower() in file_types.HTML_SUFFIXES
    )
    if document_format is None or (span and is_html):
        max_file_bytes = limits.MAX_DOCUMENT_BYTES if span else max_text_bytes
        text, note = _read_plain_text(path, name, header, max_file_bytes)
    else:
        from mlxchat.documents.conversion import convert_document

        page_range = tuple(filter(None, span)) if span and document_format == file_types.PDF else ()
        with path.open("rb") as document:
            text, note = convert_document(document, document_format, name, page_range)
        note = ", ".join(filter(None, ["text of a saved page" * is_html, note])) or None
        span = None if page_range else span
    if span:
        text = _select_lines(text, span, name)
    check_text_size(text, name, max_text_bytes)
    return FileText(text, note)


def check_text_size(text: str, name: str, max_bytes: int = limits.MAX_TEXT_BYTES) -> None:
    if len(text) > max_bytes:
        raise UserError(
            f"{name} is over the limit of {max_bytes >> 20} MB of text. Attach a part of it."
        )


def _read_plain_text(path: Path, name: str, header: bytes, max_bytes: int) -> FileText:
    try:
        if file_types.is_binary(header):  # before the size limit, which would hide the cause
            raise NotTextError(name)
        return FileText(*decode_with_encoding(read_bytes(path, max_bytes), name))
    except NotTextError as error:
        description = file_types.describe_unsupported_type(path, header)
        raise NotTextError(f"{name} is {description}.") from error


def _select_lines(text: str, span: IndexRange, name: str) -> str:
    lines = text.removesuffix("\n").split("\n")
    if span.first > len(lines):
        raise UserError(f"{name} ends at line {len(lines):,}.")
    return "\n".join(lines[span.first - 1 : span.last])
