"""The JSON documents in an import source: a file, a zip archive or a directory."""

import codecs
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO

from mlxchat.core.errors import UserError
from mlxchat.utils.files import decode_text

MAX_BUFFERED_BYTES = 64 * 2**20  # a larger document is streamed, and must be UTF-8
MAX_SOURCE_BYTES = 4 * 2**30  # of JSON, after decompression
MAX_DIRECTORY_ENTRIES = 200_000
_CHUNK_SIZE = 2**18
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
# zipfile raises the last two for an encrypted member and for an unsupported compression method.
_READ_ERRORS = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
    NotImplementedError,
)


@dataclass
class Document:
    name: str
    size: int
    open_stream: Callable[[], AbstractContextManager[IO[bytes]]]
    is_member: bool  # of an archive or a directory, which also holds other JSON files

    @cached_property
    def text(self) -> str:
        if self.size > MAX_BUFFERED_BYTES:
            raise UserError(
                f"{self.name} is over the limit of {MAX_BUFFERED_BYTES >> 20} MB. Split it."
            )
        with _translate_read_errors(self.name), self.open_stream() as stream:
            return decode_text(stream.read(MAX_BUFFERED_BYTES), self.name)

    def iterate_chunks(self) -> Iterator[str]:
        if self.size <= MAX_BUFFERED_BYTES:
            for start in range(0, len(self.text), _CHUNK_SIZE):
                yield self.text[start : start + _CHUNK_SIZE]
            return
        with _translate_read_errors(self.name), self.open_stream() as stream:
            blocks = iter(partial(stream.read, _CHUNK_SIZE), b"")
            yield from codecs.iterdecode(blocks, "utf-8", errors="replace")


@contextmanager
def open_path(path: Path) -> Iterator[list[Document]]:
    with _translate_read_errors(str(path)):
        if path.is_dir():
            documents, stream = _list_directory(path), None
        elif path.exists() and not path.is_file():  # opening a pipe can block indefinitely
            raise UserError(f"{path} is a pipe, socket or device. Name an ordinary file.")
        else:
            stream = path.open("rb")
    if stream is None:
        yield _check_total_size(documents, str(path))
        return
    with stream:
        yield list_documents(stream, str(path))


def list_documents(stream: IO[bytes], name: str) -> list[Document]:
    """`stream` is seekable, and stays open while the documents are read."""

    def rewind_stream() -> AbstractContextManager[IO[bytes]]:
        stream.seek(0)
        return nullcontext(stream)

    with _translate_read_errors(name):
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        if stream.read(4) not in _ZIP_SIGNATURES:
            return _check_total_size([Document(name, size, rewind_stream, False)], name)
        archive = zipfile.ZipFile(stream)
    documents = [
        Document(f"{name}/{info.filename}", info.file_size, partial(archive.open, info), True)
        for info in archive.infolist()
        if _is_json_name(PurePosixPath(info.filename).name)
    ]
    return _check_total_size(documents, name)


def _list_directory(directory: Path) -> list[Document]:
    documents, entry_count = [], 0
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        if (entry_count := entry_count + len(subdirectories) + len(names)) > MAX_DIRECTORY_ENTRIES:
            raise UserError(
                f"{directory} has over {MAX_DIRECTORY_ENTRIES:,} files. Name the export itself."
            )
        for path in (Path(parent, name) for name in sorted(names) if _is_json_name(name)):
            if path.is_file():
                open_stream = partial(_open_binary, path)
                documents.append(Document(str(path), path.stat().st_size, open_stream, True))
    return documents


def _open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _is_json_name(name: str) -> bool:
    """macOS adds a hidden metadata file, "._NAME", for each file that it archives."""
    return name.lower().endswith(".json") and not name.startswith(".")


def _check_total_size(documents: list[Document], name: str) -> list[Document]:
    if sum(document.size for document in documents) > MAX_SOURCE_BYTES:
        raise UserError(f"{name} is over the limit of {MAX_SOURCE_BYTES >> 30} GB of JSON.")
    return documents


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {name}: {error.strerror}.") from error
        raise UserError(
            f"Cannot read {name}: the zip file is incomplete, damaged or encrypted. "
            "Download it again, or unpack it first."
        ) from error
