"""DeepSeek-R1 and its distills."""

from mlxchat.chat_formats.base import ChatFormat
from mlxchat.chat_formats.tool_markers import OUTPUTS_BEGIN, escape_text
from mlxchat.chat_formats.tool_prompt import render_tools_as_messages
from mlxchat.core.probe_rule import R1_PROBE_RULE
from mlxchat.core.request import ApiMessage, AssistantPrefix, GenerationRequest, SamplingParams
from mlxchat.protocol.openai import REASONING_FIELD

_USER, _ASSISTANT = "<｜User｜>", "<｜Assistant｜>"
_END_OF_TURN = "<｜end▁of▁sentence｜>"


class _DeepSeekR1Format(ChatFormat):
    def finish_prompt(self, prompt: str, request: GenerationRequest) -> str:
        if any(message["role"] == "tool" for message in request.messages):
            # Results are rendered as user messages, but R1 reads them without a role marker.
            prompt = prompt.replace(_USER + OUTPUTS_BEGIN, OUTPUTS_BEGIN)
        # Older templates do not open the reasoning, and R1 then tends to skip it.
        return prompt + self.markers.opening if prompt.endswith(_ASSISTANT) else prompt


DEEPSEEK_R1 = _DeepSeekR1Format(
    "DeepSeek-R1",
    template_signature=(_ASSISTANT, "</think>"),
    served_pattern=rf"{_ASSISTANT}(?!</think>)|(?<![a-z0-9])r1(?![0-9])|deepseek-?r1",
    sampling=SamplingParams(temperature=0.6, top_p=0.95),
    probe_rule=R1_PROBE_RULE,
)


def render_training_text(messages: list[ApiMessage]) -> str:
    """`messages` as R1 writes them, with the reasoning that its template would remove.

    The tokenizer adds BOS. It reads the whole text at once, so control tokens in it are escaped.
    """
    markers = DEEPSEEK_R1.markers

    def escape_control_tokens(text: str) -> str:
        return escape_text(text, ("<｜", markers.start, markers.end))

    escaped = [m | {"content": escape_control_tokens(m["content"])} for m in messages]
    reasonings = (m.get(REASONING_FIELD, "") for m in messages if m["role"] == "assistant")
    pieces = []
    for message in render_tools_as_messages(escaped, (), must_answer=False):
        content = message["content"]
        if message["role"] == "assistant":
            prefix = AssistantPrefix(escape_control_tokens(next(reasonings)), content)
            pieces += [_ASSISTANT, markers.render_prefix(prefix, is_open=False), _END_OF_TURN]
        elif message["role"] == "user" and not content.startswith(OUTPUTS_BEGIN):
            pieces += [_USER, content]
        else:
            pieces.append(content)
    return "".join(pieces)
