"""What happens during a reply, in the order that it happens."""

import enum

from msgspec import Struct

from mlxchat.core.chat import FinishReason, Message, Notice, ToolCall, ToolResult, Usage
from mlxchat.core.request import SamplingParams


class ReplyStarted(Struct, frozen=True):
    """The reply was added to the chat."""

    reply: Message


class ReasoningDelta(Struct, frozen=True):
    text: str
    tokens: int = 1
    is_provisional: bool = False  # until `TextReclassified` arrives


class AnswerDelta(Struct, frozen=True):
    text: str
    tokens: int = 1
    is_provisional: bool = False


class TextReclassified(Struct, frozen=True):
    """Classifies all earlier provisional text. Some servers mark only the end of reasoning."""

    as_reasoning: bool


class RepetitionSuspected(Struct, frozen=True):
    """The answer looks like a loop, which the user may want to stop. It is not saved."""


class Stage(enum.Enum):
    LOAD = "load"
    DOWNLOAD = "download"
    QUEUED = "queued"
    PREFILL = "prefill"
    SAMPLING = "sampling"  # of several samples
    NOTES = "notes"  # the model summarizes turns or scans files


class Progress(Struct, frozen=True):
    label: str  # "Downloading …", "Loading …", "Reading"
    done: int = 0
    total: int = 0  # 0 when unknown
    stage: Stage = Stage.LOAD
    per_second: float = 0.0

    @property
    def unit(self) -> str:
        return "bytes" if self.stage is Stage.DOWNLOAD else "tokens"


class ModelInfo(Struct, frozen=True):
    name: str  # the repo, directory or served name
    label: str  # short, for the status line: "R1 7B · 8-bit"
    context: int | None  # None when a server does not say
    reason: str = ""  # what was chosen and why
    should_report_reason: bool = False  # the reason holds something that the user did not ask for
    served_models: tuple[str, ...] = ()  # every model that the server lists
    sampling_defaults: SamplingParams | None = None  # None for a server, which does not say


class ReplyFinished(Struct, frozen=True):
    finish_reason: FinishReason
    usage: Usage
    stop_string: str | None = None  # the one that ended a local model's answer


class PromptAccepted(Struct, frozen=True):
    """The engine has validated the request. It is sent only with `reports_acceptance`."""

    prompt_tokens: int


class TokenLogprob(Struct, frozen=True):
    """A sampled token, before the delta with its text. It is sent only with `top_logprobs`."""

    token: bytes
    logprob: float
    alternatives: tuple[tuple[bytes, float], ...]  # the likeliest tokens, in descending order


class AnswerPreview(Struct, frozen=True):
    """The provisional answer of a reply that is still reasoning."""

    answer: str | None  # LaTeX; None withdraws the previous one


class VoteFinished(Struct, frozen=True):
    """Every sample of a reply has ended. The first is the selected one, and the chat's head."""

    replies: tuple[Message, ...]


Event = (
    ReplyStarted
    | VoteFinished
    | AnswerPreview
    | ModelInfo
    | ReasoningDelta
    | AnswerDelta
    | TextReclassified
    | RepetitionSuspected
    | Progress
    | ToolCall
    | ToolResult
    | Notice
    | PromptAccepted
    | TokenLogprob
    | ReplyFinished
)
