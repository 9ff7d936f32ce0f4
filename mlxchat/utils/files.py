"""Bounded reads, text decoding and atomic writes."""

import codecs
import contextlib
import os
import re
import stat
import unicodedata
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mlxchat.core.errors import UserError

UNICODE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_ASCII_BYTES = bytes(range(128))
_MIN_UTF8_BYTES_PER_INVALID_BYTE = 16  # of those outside ASCII; other encodings have fewer
# So few non-ASCII bytes fit nearly any code page, so only the likeliest ones are candidates.
_SHORT_SAMPLE_BYTES = 4
_SHORT_SAMPLE_ENCODINGS = ("cp1252", "gb18030", "big5hkscs", "cp932")
# Code before a non-ASCII comment, whose last space would get Chinese detected as Korean.
_ASCII_LINE_PREFIX = re.compile(rb"(?m)^[^\n\x80-\xff]* (?=[\x80-\xff]{4})")
_ISO_2022_JP_ESCAPE = re.compile(rb"\x1b\$[@B]")  # that encoding is valid UTF-8 too


class DecodedText(NamedTuple):
    text: str
    detected_encoding: str | None  # None for UTF-8


class NotTextError(UserError):
    """The bytes are not text in any encoding that was considered."""


class FileTooLargeError(UserError):
    """The file is over the caller's size limit."""


class AlreadyExistsError(UserError):
    """Nothing was written. `overwrite` would replace the file."""


def normalize_file_name(name: str) -> str:
    """File names on macOS are case-insensitive, and may be stored in NFD."""
    return unicodedata.normalize("NFC", name).casefold()


def read_header(path: Path, byte_count: int) -> bytes:
    """Read the first `byte_count` bytes of a regular file."""
    try:
        # Opening a pipe can block indefinitely, and a device may have no end.
        if not stat.S_ISREG(mode := path.stat().st_mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "a pipe, socket or device"
            raise UserError(f"{path} is {kind}. Name an ordinary file.")
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_bytes(path: Path, max_bytes: int) -> bytes:
    data = read_header(path, max_bytes + 1)
    if len(data) > max_bytes:
        limit = f"{max_bytes / 2**20:g} MB"
        raise FileTooLargeError(f"{path} is over the limit of {limit}. Use a smaller file.")
    return data


def read_text(path: Path, max_bytes: int) -> str:
    return decode_text(read_bytes(path, max_bytes), str(path))


def decode_text(data: bytes, source_name: str) -> str:
    return decode_with_encoding(data, source_name).text


def decode_with_encoding(data: bytes, source_name: str) -> DecodedText:
    """Decode `data`, without its byte order mark and with "\\n" line ends."""
    error = NotTextError(f"{source_name} is not text. If it should be, save it as UTF-8.")
    try:
        if data.isascii() and _ISO_2022_JP_ESCAPE.search(data):
            encoding: str | None = "iso2022_jp_ext"
        else:
            encoding = None if _check_utf8(data, source_name) else _detect_encoding(data)
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as cause:
        raise error from cause
    if "\0" in text:
        raise error
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return DecodedText(text, encoding)


def _check_utf8(data: bytes, source_name: str) -> bool:
    """Raises UserError for damaged UTF-8, all of which any code page would garble."""
    if b"\0" in data:
        return False
    try:
        data.decode()
    except UnicodeDecodeError as error:
        non_ascii_count = len(data.translate(None, _ASCII_BYTES))
        invalid_count = len(data) - len(data.decode(errors="ignore").encode())
        if non_ascii_count < invalid_count * _MIN_UTF8_BYTES_PER_INVALID_BYTE:
            return False
        line_number = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{source_name} is UTF-8 with an invalid byte on line {line_number:,}. "
            "'iconv -c -f utf-8 -t utf-8' removes such bytes."
        ) from error
    return True


def _detect_encoding(data: bytes) -> str | None:
    import chardet

    candidates = None
    if b"\0" not in data and not data.startswith(UNICODE_BOMS):
        # ASCII or repeated lines would outweigh the rest, and color codes are detected as binary.
        data = b"\n".join(line for line in dict.fromkeys(data.splitlines()) if not line.isascii())
        data = re.sub(rb"\x1b\[[0-9;]*m|[\x07\x08]", b"", data)
        data = _ASCII_LINE_PREFIX.sub(b"", data)
        if len(data.translate(None, _ASCII_BYTES)) <= _SHORT_SAMPLE_BYTES:
            candidates = _SHORT_SAMPLE_ENCODINGS
    era = chardet.EncodingEra.MODERN_WEB
    result = chardet.detect(
        data, encoding_era=era, include_encodings=candidates, prefer_superset=True
    )
    return result["encoding"]


def write_atomically(
    path: Path, data: bytes, overwrite: bool = False, mode: int | None = 0o600
) -> None:
    """Write a file that appears complete or not at all. With `mode` None, the umask decides."""
    try:
        if path.is_dir():
            raise UserError(f"{path} is a directory. Name a file in it.")
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
            path.write_bytes(data)
        else:
            _write_and_rename(
                Path(os.path.realpath(path)) if overwrite else path, data, overwrite, mode
            )
    except FileExistsError as error:
        raise AlreadyExistsError(f"{path} already exists. Choose another name.") from error
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _write_and_rename(path: Path, data: bytes, overwrite: bool, mode: int | None) -> None:
    temporary_path = path.with_name(f".mlxchat-{os.urandom(4).hex()}.tmp")
    try:
        opener = partial(os.open, mode=0o666 if mode is None else mode)
        with open(temporary_path, "xb", opener=opener) as file:
            if mode is not None:
                with contextlib.suppress(OSError):  # exFAT has no modes
                    os.fchmod(file.fileno(), mode)  # the umask may have cleared bits
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            temporary_path.replace(path)
            return
        # The file system detects the collision, since macOS ignores case and normalization.
        try:
            path.hardlink_to(temporary_path)
        except OSError:  # exFAT and many network shares have no hard links
            path.touch(0o600, exist_ok=False)
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
