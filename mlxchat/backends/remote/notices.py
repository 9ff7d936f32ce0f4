"""Notices about what a server did or cannot do."""

from mlxchat.core.chat import FinishReason, Notice
from mlxchat.core.remedy import Remedy
from mlxchat.generation.stopping import ENDED_IN_REASONING, REASONING_LOOP

CANNOT_CONTINUE = "cannot continue a reply (vLLM and llama-server can, and so can a local model)"
REASONING_CONTINUES = Notice(
    "cannot_continue", f"Thinking was not cut short, as this server {CANNOT_CONTINUE}."
)

_STOPS_BY_NOTICE_KIND: dict[str, tuple[FinishReason, str]] = {
    REASONING_LOOP.kind: ("loop", "Thinking was stopped because the model was repeating itself"),
    ENDED_IN_REASONING.kind: ("stop", "The model ended its turn while thinking"),
}
_BUDGET_STOP: tuple[FinishReason, str] = ("length", "Thinking was stopped at its budget")


def create_no_answer_stop(close_notice: Notice) -> tuple[FinishReason, Notice]:
    """How a reply ends if its reasoning must be closed and the server cannot continue it."""
    finish_reason, cause = _STOPS_BY_NOTICE_KIND.get(close_notice.kind, _BUDGET_STOP)
    text = f"{cause}. There is no answer, as this server {CANNOT_CONTINUE}."
    return finish_reason, Notice(close_notice.kind, text)


def create_server_limit_notice(token_count: int, max_tokens: int) -> Notice:
    return Notice.with_remedies(
        "length",
        f"The server cut the reply off at its token limit, after {token_count:,} tokens "
        f"of the {max_tokens:,} allowed.",
        Remedy("raise its context length"),
        Remedy("raise", {"max_tokens": None}),
    )
