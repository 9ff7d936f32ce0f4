"""Runs a converter in a subprocess.

Only a process can be held to a memory limit while a library unpacks a document. It also keeps a
parser's crash, and its hold on the interpreter lock, away from the window.
"""

import contextlib
import os
import signal
import subprocess
import sys
from typing import IO

import psutil

from mlxchat.core.errors import UserError
from mlxchat.documents.converters import limits
from mlxchat.documents.file_types import DocumentFormat

_POLL_INTERVAL_SECONDS = 0.02


def convert_document(
    document: IO[bytes],
    document_format: DocumentFormat,
    name: str,
    page_range: tuple[int, ...] = (),
) -> tuple[str, str | None]:
    """The text of an open file, and a note that names what the text omits."""
    command = [sys.executable, "-P", "-m", "mlxchat.documents.converters", document_format.module]
    if os.fstat(document.fileno()).st_size > limits.MAX_DOCUMENT_BYTES:
        limit = f"{limits.MAX_DOCUMENT_BYTES >> 20} MB"
        raise UserError(f"{name} is over the limit of {limit}. Use a smaller file.")
    with subprocess.Popen(
        [*command, *map(str, page_range)],
        stdin=document,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            output = _read_output(process, name)
        finally:
            process.kill()
    if process.returncode == limits.REFUSED_STATUS:
        raise UserError(f"{name} {output}")
    if process.returncode == -signal.SIGALRM:
        raise UserError(
            f"{name} is over the limit of {limits.TIMEOUT_SECONDS} s to read. Attach a part of it."
        )
    if process.returncode:
        raise UserError(
            f"{name} cannot be read as {document_format.description}. Export it again, or as text."
        )
    note, _, text = output.partition("\n")
    return text.replace("\0", ""), note or None


def _read_output(process: subprocess.Popen[bytes], name: str) -> str:
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_INTERVAL_SECONDS)[0].decode(errors="replace")
        # macOS does not enforce RLIMIT_AS, so the parent measures.
        with contextlib.suppress(psutil.Error):
            if psutil.Process(process.pid).memory_info().rss > limits.MAX_MEMORY_BYTES:
                limit = f"{limits.MAX_MEMORY_BYTES / 2**30:g} GB of memory when unpacked"
                raise UserError(f"{name} is over the limit of {limit}. Attach a part of it.")
