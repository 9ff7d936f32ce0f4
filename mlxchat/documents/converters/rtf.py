"""Rich Text Format."""

from striprtf.striprtf import rtf_to_text

from mlxchat.utils.files import decode_text


def convert(data: bytes) -> str:
    # Word and WordPad end the file with a NUL byte.
    source = decode_text(data.replace(b"\0", b" "), "The document")
    return str(rtf_to_text(source, errors="replace")).strip()
