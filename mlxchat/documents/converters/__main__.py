"""The conversion subprocess: `python -m mlxchat.documents.converters MODULE [FIRST LAST]`.

It reads a document from standard input. It writes one line that names the omissions and then the
text, or else the reason for refusing the document.
"""

import importlib
import signal
import sys

from mlxchat.documents.converters.limits import REFUSED_STATUS, TIMEOUT_SECONDS, ConversionError
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.utils.sanitize import replace_surrogates


def main() -> int:
    signal.alarm(TIMEOUT_SECONDS)  # also ends a process whose parent was killed
    module_name, *page_range = sys.argv[1:]
    converter = importlib.import_module(f"mlxchat.documents.converters.{module_name}")
    omissions = Omissions()
    try:
        text = converter.convert(sys.stdin.buffer.read(), omissions, *map(int, page_range))
        omissions.add("unidentified symbol", text.count("\ufffd"))
        output, status = f"{omissions.format_note()}\n{text}", 0
    except ConversionError as error:
        output, status = str(error), REFUSED_STATUS
    sys.stdout.buffer.write(replace_surrogates(output).encode())
    return status


if __name__ == "__main__":
    sys.exit(main())
