"""Whether attachments fit in a model's context."""

from collections.abc import Sequence

from mlxchat.core.chat import Attachment
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy

_MAX_LISTED_NAMES = 3


def check_attachments_fit(
    attachments: Sequence[Attachment], token_counts: Sequence[int], context_length: int | None
) -> None:
    """Refuse attachments that alone fill the context, which is None if a server does not say."""
    total = sum(token_counts)
    if context_length is None or total < context_length:
        return
    pairs = sorted(zip(attachments, token_counts, strict=True), key=lambda pair: -pair[1])
    largest = ", ".join(f"{file.name} ({count:,})" for file, count in pairs[:_MAX_LISTED_NAMES])
    raise UserError(
        f"The files take {total:,} tokens and the context holds {context_length:,}. "
        f"The largest: {largest}.",
        ErrorCode.CONTEXT_LENGTH_EXCEEDED,
        [Remedy("attach fewer files", command="/detach"), Remedy("a range such as FILE:1-200")],
    )
