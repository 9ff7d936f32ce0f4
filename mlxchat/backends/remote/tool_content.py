"""Tool calls that arrive as text: in a plain completion, or because a server missed them."""

from mlxchat.chat_formats.base import ChatFormat
from mlxchat.chat_formats.calls.syntaxes import JSON_CALLS
from mlxchat.chat_formats.tool_call_parser import ToolCallParser
from mlxchat.chat_formats.tool_markers import R1_CALL_MARKERS
from mlxchat.core.request import GenerationRequest


def create_content_parser(
    chat_format: ChatFormat, request: GenerationRequest
) -> ToolCallParser | None:
    """The family is only a guess, so `<tool_call>`, which most families write, is always read."""
    if not request.tools or request.tool_choice == "none":
        return None
    syntaxes = [chat_format.tool_syntax, JSON_CALLS]
    return ToolCallParser(syntaxes, request.tools, requires_offered_tool=True)


def list_call_markers(chat_format: ChatFormat) -> list[str]:
    """The markers that `create_content_parser` needs, any of which may be a control token."""
    syntax = chat_format.tool_syntax or JSON_CALLS
    markers = [syntax.start, syntax.end, *syntax.inner_markers]
    return [*filter(None, markers), *(() if chat_format.tool_syntax else R1_CALL_MARKERS)]
