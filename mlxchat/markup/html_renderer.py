"""Renders Markdown and plain text as HTML, with formulas as MathML."""

from html import escape

import pygments
from markdown_it.token import Token
from pygments.formatters import HtmlFormatter

from mlxchat.markup import block_events as events
from mlxchat.markup.block_events import BlockEvent, Container
from mlxchat.markup.block_parser import parse_blocks
from mlxchat.markup.inline_parser import parse_inline
from mlxchat.markup.latex.mathml import render_mathml
from mlxchat.markup.lexers import find_lexer
from mlxchat.markup.math_delimiters import find_formulas
from mlxchat.markup.plain_parser import PlainTextParser

_MAX_HIGHLIGHTED_LENGTH = 100_000


def render_markdown_html(text: str) -> str:
    writer = _HtmlWriter()
    for event in parse_blocks(text):
        writer.write_event(event)
    writer.close_list()
    return "".join(writer.fragments)


def render_plain_html(text: str) -> str:
    """`text` as typed, except for its formulas, for an element that preserves whitespace."""
    fragments = []
    for event in PlainTextParser().parse_document(text):
        line = event.text if isinstance(event, events.InlineText | events.CodeLine) else ""
        position, is_block_last = 0, False
        for formula in find_formulas(line) if isinstance(event, events.InlineText) else ():
            source = line[formula.start : formula.end]
            rendered = _render_formula(formula.latex, formula.is_display, source)
            fragments += [escape(line[position : formula.start]), rendered]
            position = formula.end
            is_block_last = rendered.startswith('<math display="block"') and position == len(line)
        fragments.append(escape(line[position:]) + ("" if is_block_last else "\n"))
    return "".join(fragments).removesuffix("\n")


def render_code_html(code: str, language: str = "") -> str:
    if len(code) <= _MAX_HIGHLIGHTED_LENGTH and (lexer := find_lexer(language)):
        body = pygments.highlight(code, lexer, HtmlFormatter(nowrap=True))
    else:
        body = escape(code)
    return f"<pre><code>{body}</code></pre>"


def _render_formula(latex: str, is_display: bool, source: str) -> str:
    return render_mathml(latex, is_display) or f'<code class="latex">{escape(source)}</code>'


def _render_inline(text: str, is_table_cell: bool = False) -> str:
    return "".join(map(_render_token, parse_inline(text, is_table_cell)))


def _render_token(token: Token) -> str:
    if token.nesting > 0:
        attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in token.attrItems())
        return f"<{token.tag}{attributes}>"
    if token.nesting < 0:
        return f"</{token.tag}>"
    match token.type:
        case "softbreak" | "hardbreak":
            return "<br>\n"
        case "code_inline":
            return f"<code>{escape(token.content)}</code>"
        case "image":  # an exported page makes no request
            return escape(f"![{token.content}]({token.attrs['src']})")
        case "math_inline" | "math_display":
            return _render_formula(token.content, token.type == "math_display", token.markup)
    return escape(token.content)


def _get_list_tag(container: Container) -> str:
    return "" if container.is_quote else "ul" if container.number is None else "ol"


class _HtmlWriter:
    def __init__(self) -> None:
        self.fragments: list[str] = []
        self._list_tag = ""  # of the list whose last item just ended, and that may continue
        self._paragraph_tag = ""
        self._code_language = ""
        self._code_lines: list[str] = []
        self._alignments: tuple[events.Alignment, ...] = ()
        self._cell_tag = "th"

    def close_list(self) -> None:
        if self._list_tag:
            self.fragments.append(f"</{self._list_tag}>\n")
        self._list_tag = ""

    def write_event(self, event: BlockEvent) -> None:
        if not isinstance(event, events.BlankLine | events.ContainerStart):
            self.close_list()
        match event:
            case events.ContainerStart(container):
                self._open_container(container)
            case events.ContainerEnd(container):
                self.fragments.append("</blockquote>\n" if container.is_quote else "</li>\n")
                self._list_tag = _get_list_tag(container)
            case events.InlineText(text, _, heading_level):
                tag = f"h{heading_level}" if heading_level else "p"
                self.fragments += [
                    "<br>\n" if self._paragraph_tag else f"<{tag}>",
                    _render_inline(text),
                ]
                self._paragraph_tag = tag
            case events.ParagraphEnd() if self._paragraph_tag:
                self.fragments.append(f"</{self._paragraph_tag}>\n")
                self._paragraph_tag = ""
            case events.ThematicBreak():
                self.fragments.append("<hr>\n")
            case events.CodeStart():
                self._code_language, self._code_lines = event.language, []
            case events.CodeLine(text):
                self._code_lines.append(text + "\n")
            case events.CodeEnd():
                self.fragments.append(
                    render_code_html("".join(self._code_lines), self._code_language)
                )
            case events.TableStart(alignments):
                self._alignments, self._cell_tag = alignments, "th"
                self.fragments.append("<table>\n")
            case events.TableRow(cells):
                self._write_table_row(cells)
            case events.TableEnd():
                self.fragments.append("</table>\n")

    def _open_container(self, container: Container) -> None:
        tag = _get_list_tag(container)
        if not tag or tag != self._list_tag:
            self.close_list()
            self.fragments.append(f"<{tag or 'blockquote'}>\n")
        self._list_tag = ""
        if tag == "ol":
            self.fragments.append(f'<li value="{container.number}">')
        elif tag:
            self.fragments.append('<li class="plus">' if container.marker == "+" else "<li>")

    def _write_table_row(self, cells: tuple[str, ...]) -> None:
        tag, self._cell_tag = self._cell_tag, "td"
        self.fragments.append("<tr>")
        for index in range(max(len(cells), len(self._alignments))):
            alignment = self._alignments[index] if index < len(self._alignments) else "left"
            content = _render_inline(cells[index], is_table_cell=True) if index < len(cells) else ""
            self.fragments.append(f'<{tag} style="text-align:{alignment}">{content}</{tag}>')
        self.fragments.append("</tr>\n")
