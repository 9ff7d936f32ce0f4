"""What a backend is asked to generate. A request holds values only, never a path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

ApiMessage = dict[str, Any]  # in the schema of OpenAI's chat API, which chat templates also take
ToolChoice = Literal["auto", "none", "required"]


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema

    def to_openai(self) -> dict[str, Any]:
        return {"type": "function", "function": vars(self)}


@dataclass(frozen=True)
class AssistantPrefix:
    """The start of a reply, which the model continues."""

    reasoning: str = ""
    answer: str = ""  # if not empty, the reasoning is closed


@dataclass(frozen=True)
class SamplingParams:
    """None selects the model's default, and disables the parameter if the model has none."""

    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None  # None selects a random seed
    top_k: int | None = None  # 0 disables it
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None  # 1 disables it

    def with_defaults(self, defaults: "SamplingParams | None") -> "SamplingParams":
        values = {name: value for name, value in vars(self).items() if value is not None}
        return replace(defaults or self, **values)


@dataclass(frozen=True)
class StoppingParams:
    max_tokens: int = 32768
    reasoning_budget: int | None = None
    detect_repetition: bool = True
    stop: tuple[str, ...] = ()  # strings that end the answer; the reasoning may contain them
    early_exit: bool = False  # close the reasoning once a probe is confident of the answer


@dataclass(frozen=True)
class GenerationRequest:
    messages: list[ApiMessage]  # the system message, if any, is first
    sampling: SamplingParams = SamplingParams()
    stopping: StoppingParams = StoppingParams()
    assistant_prefix: AssistantPrefix | None = None
    tools: Sequence[ToolSpec] = ()
    tool_choice: ToolChoice = "auto"
    context_length: int | None = None  # None selects the backend's limit
    cache_key: str | None = None  # the id of the chat that owns the KV cache
    reasoning_effort: str | None = None
    response_schema: dict[str, Any] | None = None  # a JSON Schema that the answer must fit
    truncate_history: bool = True  # False refuses a prompt that does not fit the context
    answer_preview: bool | None = False  # None enables it for the models that it suits
    # The rest is for the HTTP API, and only the local backend supports it.
    reports_acceptance: bool = False
    top_logprobs: int | None = None  # how many alternatives each `TokenLogprob` lists
    raw_prompt: str | None = None  # replaces `messages`; no template or reply parser applies


def derive_sample_seed(seed: int, sample_index: int) -> int:
    return (seed + sample_index) % 2**63
