"""A server's model: its immutable profile, and the behavior observed in its responses."""

import asyncio
import enum

from mlxchat.backends.remote.capabilities import ServerProfile
from mlxchat.backends.remote.http_client import HttpClient


class PrefillMode(enum.Enum):
    """How a server can be made to continue a reply."""

    RAW_PROMPT = enum.auto()  # its rendered prompt and the reply go to /completions
    INLINE = enum.auto()  # a final assistant message, with the reasoning between markers
    FIELD = enum.auto()  # a final assistant message, with the reasoning in its own field
    ANSWER_ONLY = enum.auto()  # a final assistant message, whose reasoning the server drops
    UNSUPPORTED = enum.auto()


class ReasoningHistory(enum.Enum):
    """The tool rounds whose reasoning is sent back to a server."""

    CURRENT_TURN = enum.auto()
    ALL_TURNS = enum.auto()
    NONE = enum.auto()


class RemoteModel:
    def __init__(self, client: HttpClient, profile: ServerProfile) -> None:
        self.client, self.profile = client, profile
        self.markers = profile.chat_format.markers
        self.is_reasoning_model = profile.is_reasoning_model
        self.reasoning_field = ""  # the key that has carried reasoning in a response
        self.reasoning_history = ReasoningHistory.CURRENT_TURN
        self.prefill_mode: PrefillMode | None = None  # None until it is probed
        self.prefill_probe_lock = asyncio.Lock()
        if profile.renders_prompts:
            self.prefill_mode = PrefillMode.RAW_PROMPT
        elif profile.server_type == "mlxchat":
            self.prefill_mode, self.reasoning_field = PrefillMode.FIELD, "reasoning_content"

    @property
    def may_omit_reasoning_start_tag(self) -> bool:
        """Whether the first `content` of a reply may turn out to be reasoning."""
        if self.reasoning_field:
            return False
        return self.is_reasoning_model or not self.profile.renders_prompts

    @property
    def can_continue_answer(self) -> bool:
        return self.prefill_mode is not PrefillMode.UNSUPPORTED

    @property
    def can_continue_reasoning(self) -> bool:
        return self.prefill_mode not in (PrefillMode.UNSUPPORTED, PrefillMode.ANSWER_ONLY)
