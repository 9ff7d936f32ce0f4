"""Identifies a file as text, a document that we convert, or a type that we cannot read."""

import re
from dataclasses import dataclass
from pathlib import Path

from mlxchat.documents.exclusions import find_repository_root
from mlxchat.utils.files import UNICODE_BOMS

HEADER_BYTES = 2**16
HTML_SUFFIXES = (".html", ".htm", ".xhtml")


@dataclass(frozen=True)
class DocumentFormat:
    module: str  # in mlxchat.documents.converters
    description: str


PDF = DocumentFormat("pdf", "a PDF")
WORD = DocumentFormat("word", "a Word document")
SPREADSHEET = DocumentFormat("spreadsheet", "a workbook")
PRESENTATION = DocumentFormat("presentation", "a PowerPoint presentation")
OPENDOCUMENT = DocumentFormat("opendocument", "an OpenDocument file")
EPUB = DocumentFormat("epub", "an EPUB book")
RTF = DocumentFormat("rtf", "an RTF document")
NOTEBOOK = DocumentFormat("notebook", "a Jupyter notebook")
WEB_PAGE = DocumentFormat("web_page", "a saved web page")

_UNMARKED_UTF16 = re.compile(rb"\0?([^\0]\0){4}")
_ZIP_MAGIC, _OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FORMATS_BY_MAGIC = {b"%PDF-": PDF, b"{\\rtf": RTF}
_FORMATS_BY_SUFFIX = {
    ".pdf": PDF,
    ".ipynb": NOTEBOOK,
    ".epub": EPUB,
    **dict.fromkeys((".docx", ".docm", ".dotx"), WORD),
    **dict.fromkeys((".pptx", ".pptm", ".ppsx", ".potx"), PRESENTATION),
    **dict.fromkeys((".odt", ".ott", ".odp"), OPENDOCUMENT),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), SPREADSHEET),
    **dict.fromkeys((".mhtml", ".mht", ".webarchive"), WEB_PAGE),
}
# By suffixes, for files that are not text.
_UNSUPPORTED_TYPES = {
    "png jpg jpeg gif webp heic tif tiff bmp ico psd": "an image, and the model reads only text",
    "mp3 m4a wav flac aac ogg": "audio, and the model reads only text",
    "mp4 mov mkv avi webm": "a video, and the model reads only text",
    "zip tar gz tgz bz2 xz 7z rar zst": "an archive. Unpack it and attach the directory",
    "doc": "a Word 97-2003 document. Save it as .docx or PDF",
    "ppt pps": "a PowerPoint 97-2003 presentation. Save it as .pptx",
    "key": "a Keynote presentation. Export it as .pptx or PDF",
    "pages": "a Pages document. Export it as .docx or PDF",
    "numbers": "a Numbers spreadsheet. Export it as .xlsx or CSV",
    "mobi azw azw3": "a Kindle book. Convert it to EPUB",
    "db sqlite sqlite3 parquet": "a database file. Export the rows as CSV",
}

_SAVED_PAGE_MARKER = re.compile(rb"<!--\s*(saved from url=|Page saved with SingleFile)")
_PUBLISHED_PAGE_MARKER = re.compile(
    rb"""rel=["']?canonical|property=["']?og:|name=["']?generator|^[^\n]{2000}""", re.MULTILINE
)
_TEMPLATE_SYNTAX = re.compile(rb"\{%|\{\{\s*[\w.]+\s*(\}\}|\|)|<\?php|<%")


def detect_document_format(path: Path, header: bytes) -> DocumentFormat | None:
    """None for text, and for a type that `describe_unsupported_type` names."""
    suffix = path.suffix.lower()
    document_format = get_document_format(suffix, header)
    if not document_format and suffix in HTML_SUFFIXES and _is_saved_page(path, header):
        return WEB_PAGE
    return document_format


def get_document_format(suffix: str, header: bytes) -> DocumentFormat | None:
    """None for HTML too, which may be source code."""
    for magic, magic_format in _FORMATS_BY_MAGIC.items():
        if header.startswith(magic):
            return magic_format
    document_format = _FORMATS_BY_SUFFIX.get(suffix)
    if document_format in (WORD, SPREADSHEET) and not header.startswith((_ZIP_MAGIC, _OLE_MAGIC)):
        # Many sites export HTML or CSV under the name .xls.
        return WEB_PAGE if b"<table" in header.lower() else None
    return None if _is_ole_office_file(suffix, header) else document_format


def _is_ole_office_file(suffix: str, header: bytes) -> bool:
    return _FORMATS_BY_SUFFIX.get(suffix) in (WORD, PRESENTATION) and header.startswith(_OLE_MAGIC)


def is_binary(header: bytes) -> bool:
    """NUL bytes mark a binary, unless they are the high bytes of UTF-16 or UTF-32 text."""
    is_wide_text = header.startswith(UNICODE_BOMS) or _UNMARKED_UTF16.match(header)
    return b"\0" in header and not is_wide_text


def describe_unsupported_type(path: Path, header: bytes) -> str:
    """Complete the sentence "NAME is ..." for a file that is not text."""
    suffix = path.suffix.lower()
    if _is_ole_office_file(suffix, header):
        description = _FORMATS_BY_SUFFIX[suffix].description
        return f"{description} with a password, or in the 97-2003 format. Save a plain {suffix}"
    for suffixes, description in _UNSUPPORTED_TYPES.items():
        if suffix[1:] in suffixes.split():
            return f"not text: it is {description}"
    import chardet

    mime_type = chardet.detect(header)["mime_type"]
    if mime_type in (None, "text/plain", "application/octet-stream"):
        return "not text: it holds NUL or other binary bytes. If it should be, save it as UTF-8"
    return f"not text: it is a binary file ({mime_type})"


def _is_saved_page(path: Path, header: bytes) -> bool:
    """HTML is source code unless a browser saved it, or it was published and is in no project."""
    header = header.replace(b"\0", b"")  # for UTF-16
    if _SAVED_PAGE_MARKER.search(header) or path.with_name(f"{path.stem}_files").is_dir():
        return True
    return (
        bool(_PUBLISHED_PAGE_MARKER.search(header))
        and not _TEMPLATE_SYNTAX.search(header)
        and find_repository_root(path.resolve().parent) is None
    )
