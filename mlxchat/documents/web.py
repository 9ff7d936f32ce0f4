"""Reads a URL as text: a page's main text, or the document that it is."""

import asyncio
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx2

from mlxchat.core.errors import UserError
from mlxchat.documents import file_types
from mlxchat.documents.charsets import transcode_to_utf8
from mlxchat.documents.conversion import convert_document
from mlxchat.documents.download import Authorizer, Download, download_url, parse_url
from mlxchat.documents.path_arguments import split_page_range
from mlxchat.documents.reader import FileText, check_text_size
from mlxchat.utils.files import NotTextError, decode_with_encoding

_OFFICE = "application/vnd.openxmlformats-officedocument."
_SUFFIXES_BY_MEDIA_TYPE = {
    "application/pdf": ".pdf",
    "application/epub+zip": ".epub",
    "application/vnd.ms-excel": ".xls",
    "application/x-ipynb+json": ".ipynb",
    f"{_OFFICE}wordprocessingml.document": ".docx",
    f"{_OFFICE}presentationml.presentation": ".pptx",
    f"{_OFFICE}spreadsheetml.sheet": ".xlsx",
    "application/vnd.oasis.opendocument.text": ".odt",
    "application/vnd.oasis.opendocument.presentation": ".odp",
    "application/vnd.oasis.opendocument.spreadsheet": ".ods",
}
_HTML_START = re.compile(rb"\W*(!doctype html|html)", re.IGNORECASE)


def read_named_url(argument: str) -> FileText:
    """For a URL that the user named, which may be private. It blocks."""
    url_text, span = split_page_range(argument)
    named_url = parse_url(url_text)

    async def refuse_private_redirect(url: httpx2.URL, private_address: str | None) -> None:
        if private_address and url.netloc != named_url.netloc:
            raise UserError(
                f"{url_text} redirects to {url}, at the private address {private_address}. "
                "If you trust that URL, attach it instead."
            )

    page_range = tuple(filter(None, span or ()))
    return asyncio.run(read_url(named_url, refuse_private_redirect, page_range, is_trusted=True))


async def read_url(
    url: httpx2.URL,
    authorize: Authorizer,
    page_range: tuple[int, ...] = (),
    is_trusted: bool = False,
) -> FileText:
    download = await download_url(url, authorize, is_trusted)
    text, note = await asyncio.to_thread(_extract_text, download, str(url), page_range)
    check_text_size(text, str(url))
    if not text.strip():
        raise UserError(f"{url} holds no text. If it needs JavaScript, save it from a browser.")
    redirect_note = f"from {download.url.host}" if download.url.host != url.host else None
    return FileText(text.rstrip(), ", ".join(filter(None, [redirect_note, note])) or None)


def _extract_text(download: Download, name: str, page_range: tuple[int, ...]) -> FileText:
    body, header = download.body, download.body[: file_types.HEADER_BYTES]
    suffix = _SUFFIXES_BY_MEDIA_TYPE.get(download.media_type) or Path(download.url.path).suffix
    document_format = file_types.get_document_format(suffix.lower(), header)
    is_html = download.media_type in ("text/html", "application/xhtml+xml") or (
        not download.media_type and _HTML_START.match(header)
    )
    if is_html and not file_types.is_binary(header) and not header.startswith(b"%PDF-"):
        document_format = file_types.WEB_PAGE
    if document_format in (None, file_types.WEB_PAGE):
        body = transcode_to_utf8(body, download.charset)
    if document_format is None:
        with suppress(NotTextError):
            if not file_types.is_binary(header):
                return FileText(*decode_with_encoding(body, name))
        description = file_types.describe_unsupported_type(Path(f"download{suffix}"), header)
        raise NotTextError(f"{name} is {description}.")
    with tempfile.TemporaryFile() as document:
        document.write(body)
        document.seek(0)
        page_range = page_range if document_format == file_types.PDF else ()
        return FileText(*convert_document(document, document_format, name, page_range))
