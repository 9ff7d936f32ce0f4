"""The limits of a conversion, and the error that refuses a document."""

MAX_TEXT_BYTES = 4 * 2**20  # a 131,072-token context holds about half a megabyte
MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 128 * 2**20
MAX_PAGE_COUNT = 2000
MAX_MEMORY_BYTES = 2**30
TIMEOUT_SECONDS = 60
REFUSED_STATUS = 3
PASSWORD_MESSAGE = "needs a password. Save a copy without one."


class ConversionError(Exception):
    """The message continues a sentence that starts with the file's name."""


def check_text_length(character_count: int) -> None:
    if character_count > MAX_TEXT_BYTES:
        raise ConversionError(
            f"is over the limit of {MAX_TEXT_BYTES >> 20} MB of text. Attach a part of it."
        )
