"""The tool syntax of each model family."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlxchat.chat_formats.calls.gemma_calls import parse_gemma_call
from mlxchat.chat_formats.calls.json_calls import parse_envelopes, parse_json_call
from mlxchat.chat_formats.calls.syntax import ParsedCalls, ToolSyntax
from mlxchat.chat_formats.calls.tagged_calls import UNPADDED_XML_GRAMMAR, parse_tool_call_tag
from mlxchat.chat_formats.reasoning_markers import HARMONY_CALL_START
from mlxchat.core.request import ToolSpec

_TAGGED_CALLS = ToolSyntax("<tool_call>", "</tool_call>", parse_tool_call_tag)
GLM_CALLS = replace(
    _TAGGED_CALLS, inner_markers=("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
)
JSON_CALLS = replace(_TAGGED_CALLS, name_prefix='\n{"name": "', name_suffix='", "arguments":')
XML_CALLS = replace(_TAGGED_CALLS, name_prefix="\n<function=", name_suffix=">\n")
SEED_CALLS = replace(
    XML_CALLS, start="<seed:tool_call>", end="</seed:tool_call>", parse=UNPADDED_XML_GRAMMAR.parse
)
GEMMA_CALLS = ToolSyntax(
    "<|tool_call>", "<tool_call|>", parse_gemma_call, "call:", "{", inner_markers=('<|"|>',)
)
MISTRAL_CALLS = ToolSyntax(
    "[TOOL_CALLS]", "", parse_json_call, inner_markers=("[ARGS]", "[CALL_ID]")
)
HARMONY_CALLS = ToolSyntax(
    HARMONY_CALL_START,
    "<|call|>",
    parse_json_call,
    name_suffix=" <|constrain|>json<|message|>",
    inner_markers=("<|constrain|>",),
)

_SYNTAXES_BY_MLX_LM_MODULE = {
    "gemma4": GEMMA_CALLS,
    "glm47": GLM_CALLS,
    "json_tools": JSON_CALLS,
    "mistral": MISTRAL_CALLS,
    "qwen3_coder": XML_CALLS,
}


def adapt_mlx_lm_parser(start: str, end: str, parse_tool_call: Callable[..., Any]) -> ToolSyntax:
    """The syntax for a parser of `mlx_lm.tool_parsers`. Ours replaces it if there is one."""

    def parse(body: str, tools: Sequence[ToolSpec], is_lenient: bool) -> ParsedCalls | None:
        try:
            parsed = parse_tool_call(body, [tool.to_openai() for tool in tools])
            calls = parse_envelopes(json.dumps(parsed, ensure_ascii=False))
        except Exception:  # the parsers raise different exception types
            return None
        return ParsedCalls(calls) if calls else None

    module_name = parse_tool_call.__module__.rpartition(".")[2]
    return _SYNTAXES_BY_MLX_LM_MODULE.get(module_name) or ToolSyntax(start, end, parse)
