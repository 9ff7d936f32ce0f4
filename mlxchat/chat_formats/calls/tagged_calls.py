"""Calls in which each argument is unescaped text between tags, as in Qwen3.5 and GLM.

A value may contain those tags. A closing tag ends it only before the end of the call, or before
the opening tag of a key that has not occurred yet. A whole call inside a value is part of it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mlxchat.chat_formats.calls.arguments import ValueSchema, convert_argument, encode_object
from mlxchat.chat_formats.calls.json_calls import parse_json_call
from mlxchat.chat_formats.calls.syntax import NAME_PATTERN, ParsedCalls
from mlxchat.core.request import ToolSpec


@dataclass(frozen=True)
class TagGrammar:
    header_pattern: str  # captures `name`
    key_pattern: str  # all that precedes a value; captures `key`
    value_end: str
    footer: str
    nested_call_pattern: str  # matches a call's `start`, or its end
    padding: str = ""  # what the template writes on both sides of a value
    has_python_keywords: bool = True

    def parse(self, body: str, tools: Sequence[ToolSpec], is_lenient: bool) -> ParsedCalls | None:
        if not (header := re.match(self.header_pattern, body)):
            return None
        name, text = header["name"], body[header.end() :].strip()
        has_footer, text = text.endswith(self.footer), text.removesuffix(self.footer).rstrip()
        if has_footer and not text:
            return ParsedCalls([(name, "{}")])
        has_value_end = text.endswith(self.value_end)
        # With neither tag, the last value may be incomplete.
        is_closed = has_value_end or (has_footer and bool(self.footer))
        if not (is_closed if is_lenient else has_value_end and has_footer):
            return None
        unmasked = text.removesuffix(self.value_end)
        text = self._mask_nested_calls(unmasked, is_lenient)
        if not re.match(self.key_pattern, text):
            return None
        schema, members = ValueSchema.for_tool(tools, name), {}
        for key, start, end in self._find_values(text, schema):
            value = unmasked[start:end].removeprefix(self.padding).removesuffix(self.padding)
            members[key] = convert_argument(
                value, schema.get_property(key), has_python_keywords=self.has_python_keywords
            )
        return ParsedCalls([(name, encode_object(members))])

    def _mask_nested_calls(self, text: str, is_lenient: bool) -> str:
        """`text` with the calls inside its values blanked. Empty if one has yet to end."""
        pieces, position, starts = [], 0, []
        for match in re.finditer(self.nested_call_pattern, text):
            if match["start"]:
                starts.append(match.start())
            elif starts:
                start = starts.pop()
                if not starts:
                    pieces += [text[position:start], "." * (match.end() - start)]
                    position = match.end()
        return "" if starts and not is_lenient else "".join(pieces) + text[position:]

    def _find_values(self, text: str, schema: ValueSchema) -> Iterator[tuple[str, int, int]]:
        """Each key, and the range of its value in `text`."""
        first = re.match(self.key_pattern, text)
        assert first
        boundaries = list(re.finditer(rf"{self.value_end}\s*{self.key_pattern}", text))
        padded = [match for match in boundaries if text.endswith(self.padding, 0, match.start())]
        padded_starts, padded_keys = {m.start() for m in padded}, {m["key"] for m in padded}
        key, start, seen_keys = first["key"], first.end(), {first["key"]}
        for match in boundaries:
            is_template_layout = match.start() in padded_starts
            # Models sometimes omit the padding, which is accepted for a key that is expected.
            is_expected = match["key"] not in padded_keys and (
                match["key"] in schema.properties or not text.startswith(self.padding, start)
            )
            if match["key"] not in seen_keys and (is_template_layout or is_expected):
                yield key, start, match.start()
                key, start = match["key"], match.end()
                seen_keys.add(key)
        yield key, start, len(text)


XML_GRAMMAR = TagGrammar(
    header_pattern=rf"""\s*<function=\s*["']?(?P<name>{NAME_PATTERN})["']?\s*>""",
    key_pattern=r"""<parameter=["']?(?P<key>[^<>\n]*?)["']?>""",
    value_end="</parameter>",
    footer="</function>",
    nested_call_pattern=(
        r"(?P<start><function=[^<>\n]*>\s*<parameter=)|</parameter>\s*</function>"
    ),
    padding="\n",
)
UNPADDED_XML_GRAMMAR = replace(XML_GRAMMAR, padding="")
GLM_GRAMMAR = TagGrammar(
    header_pattern=rf"\s*(?P<name>{NAME_PATTERN})",
    key_pattern=r"<arg_key>\s*(?P<key>[^<\n]*?)\s*</arg_key>\s*<arg_value>",
    value_end="</arg_value>",
    footer="",
    nested_call_pattern=(
        rf"(?P<start><tool_call>{NAME_PATTERN}\s*<arg_key>)|</arg_value>\s*</tool_call>"
    ),
    has_python_keywords=False,
)


def parse_tool_call_tag(
    body: str, tools: Sequence[ToolSpec], is_lenient: bool
) -> ParsedCalls | None:
    """Three syntaxes share `<tool_call>`, and a model may use another than its template's."""
    return (
        XML_GRAMMAR.parse(body, tools, is_lenient)
        or GLM_GRAMMAR.parse(body, tools, is_lenient)
        or parse_json_call(body, tools, is_lenient)
    )
