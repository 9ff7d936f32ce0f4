"""Rewrites text as GitHub Markdown that displays what the transcript displays."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from mlxchat.markup import block_events as events
from mlxchat.markup.block_events import BlockEvent
from mlxchat.markup.block_parser import parse_blocks
from mlxchat.markup.fences import create_code_fence
from mlxchat.markup.inline_parser import parse_inline
from mlxchat.markup.math_delimiters import CodeSpan, scan_paragraph

# The `syntax` group matches what GitHub would interpret although the writer meant it literally.
_URL = r"https?://[^\s<>\[\]*`\\]+"
_SYNTAX_IN_MARKDOWN = re.compile(
    rf"{_URL}|(?P<syntax>\\(?![^\W_]| )|[`~]|(?<! )\*|\*(?! )|<(?=[A-Za-z/!?])|&(?=#?\w+;)|!(?=\[)"
    r"|(?<=\])[:(]|(?<![^\W_])_|_(?![^\W_]))"
)
_SYNTAX_IN_PLAIN_TEXT = re.compile(
    rf"{_URL}|(?P<syntax>[\\`*\[\]<~|$]|&(?=#?\w+;)"
    r"|(?<![^\W_])_|_(?![^\W_])|^[#>=]|^[-+](?! \w)|#$)",
    re.MULTILINE,
)
_INDENT_OR_FENCE = re.compile(r"^([ \t]|```|~~~)", re.MULTILINE)
_DELIMITER_CELLS = {"left": "---", "center": ":-:", "right": "--:"}


def render_github_markdown(text: str) -> str:
    text = _normalize_newlines(text)
    writer = _GithubWriter()
    for event in parse_blocks(text):
        writer.write_event(event)
    return _ensure_contained("\n".join(writer.lines).strip("\n"), text)


def render_github_plain(text: str) -> str:
    """`text` as typed, except for formulas and code spans."""
    text = _normalize_newlines(text)
    if _INDENT_OR_FENCE.search(text):
        return render_github_code(text)
    output, position = "", 0
    for item in scan_paragraph(text):
        source = text[item.start : item.end]
        if isinstance(item, CodeSpan):
            output += escape_github_text(text[position : item.start]) + source
        elif item.is_closed and item.latex:
            output += escape_github_text(text[position : item.start])
            following = text[item.end : item.end + 1]
            output += _format_formula(item.latex, item.is_display, output[-1:], following)
        else:
            continue
        position = item.end
    output += escape_github_text(text[position:])
    return _ensure_contained(re.sub(r"(?<=[^\n])\n(?=[^\n])", "  \n", output), text)


def render_github_code(code: str, info: str = "text") -> str:
    fence = create_code_fence(code)
    return "\n".join([fence + info.replace("`", "'"), code.removesuffix("\n"), fence])


def escape_github_text(text: str) -> str:
    return _SYNTAX_IN_PLAIN_TEXT.sub(_escape_match, text)


def _escape_match(match: re.Match[str]) -> str:
    return f"\\{match[0]}" if match["syntax"] else match[0]


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")


@cache
def _get_github_parser() -> MarkdownIt:
    return MarkdownIt("commonmark").enable("table")


def _ensure_contained(markdown: str, source: str) -> str:
    """`markdown`, unless GitHub's grammar would let it hide text or affect what follows it."""
    references: dict[str, object] = {}
    blocks = _get_github_parser().parse(markdown + "\n\n---", references)
    has_active_content = any(
        token.type in ("html_block", "html_inline", "image") and token.content != "<br>"
        for block in blocks
        for token in [block, *(block.children or [])]
    )
    is_contained = not references and not has_active_content and blocks[-1].type == "hr"
    return markdown if is_contained else render_github_code(source)


def _format_formula(latex: str, is_display: bool, preceding: str, following: str) -> str:
    """GitHub does not support \\( or \\[, and parses Markdown inside a bare $...$."""
    if is_display and preceding in "\n" and following in "\n":
        return f"```math\n{latex}\n```"
    # The dollar signs must not touch a word, but a space after a star would cancel its emphasis.
    opener = "$`" if preceding in " \t\n(*" else " $`"
    return opener + " ".join(latex.split()) + ("`$ " if following.isalnum() else "`$")


def _render_inline(text: str, is_table_cell: bool = False) -> str:
    tokens = parse_inline(text, is_table_cell)
    fragments, link_suffix = [""], ""
    for index, token in enumerate(tokens):
        if token.type.startswith("math_") and token.content:
            following = tokens[index + 1] if index + 1 < len(tokens) else Token("softbreak", "", 0)
            next_text = "\n" if following.type == "softbreak" else following.content or "*"
            is_block = token.type == "math_display" and not is_table_cell
            # In a table, GitHub would read LaTeX's double bar as an escaped single one.
            latex = token.content.replace("\\|", "\\Vert ") if is_table_cell else token.content
            fragment = _format_formula(latex, is_block, fragments[-1][-1:], next_text[0])
        elif token.type == "link_open":
            fragment, link_suffix = "[", _format_link_target(token, "href")
        elif token.type == "link_close":
            fragment = link_suffix
        else:
            fragment = _render_token(token, is_table_cell)
        fragments += filter(None, [fragment])
    output = "".join(fragments)
    return re.sub(r"(?<!\\)\|", r"\\|", output) if is_table_cell else output


def _render_token(token: Token, is_table_cell: bool) -> str:
    match token.type:
        case "softbreak" | "hardbreak":
            return "<br>" if is_table_cell else "\n"
        case "code_inline":
            padding = " " * ("`" in token.content)
            return f"{token.markup}{padding}{token.content}{padding}{token.markup}"
        case "image":
            return f"\\![{escape_github_text(token.content)}{_format_link_target(token, 'src')}"
        case "text":
            return _SYNTAX_IN_MARKDOWN.sub(_escape_match, token.content)
        case "math_inline" | "math_display":
            return escape_github_text(token.markup)
    return token.markup


def _format_link_target(token: Token, attribute: str) -> str:
    title = str(token.attrs.get("title", "")).replace("\\", "\\\\").replace('"', '\\"')
    url = re.sub(r"[()]", r"\\\g<0>", str(token.attrs[attribute]))
    return f']({url} "{title}")' if title else f"]({url})"


class _GithubWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._prefixes: list[
            str
        ] = []  # one per open container; an unused list marker or its indent
        self._is_blank_line_required = False  # before any block but a list item
        self._code_info = ""
        self._code_lines: list[str] = []
        self._alignments: tuple[events.Alignment, ...] = ()
        self._table_rows: list[list[str]] = []

    def write_event(self, event: BlockEvent) -> None:
        match event:
            case events.ContainerStart(container):
                if container.number not in (None, 1):  # only 1 can interrupt a paragraph
                    self._separate_blocks()
                self._is_blank_line_required = False
                self._prefixes.append(f"{container.marker} ")
            case events.ContainerEnd(container):
                if self._prefixes[-1].strip("> "):
                    self._write_lines("")
                self._prefixes.pop()
                self._is_blank_line_required = container.is_quote
            case events.InlineText(text, _, heading_level):
                marker = "#" * heading_level + " " * bool(heading_level)
                self._write_lines(marker + _render_inline(text.lstrip(" ")))
            case events.ParagraphEnd():
                self._is_blank_line_required = True
            case events.BlankLine():
                self._write_lines("")
            case events.ThematicBreak():
                self._separate_blocks()
                self._write_lines("---" if not self._prefixes else "___")
            case events.CodeStart(info):
                self._code_info, self._code_lines = info, []
            case events.CodeLine(text):
                self._code_lines.append(text + "\n")
            case events.CodeEnd():
                self._write_lines(render_github_code("".join(self._code_lines), self._code_info))
            case events.TableStart(alignments):
                self._alignments, self._table_rows = alignments, []
            case events.TableRow(cells):
                self._table_rows.append(
                    [_render_inline(cell, is_table_cell=True) for cell in cells]
                )
            case events.TableEnd():
                self._write_table()

    def _separate_blocks(self) -> None:
        if self._is_blank_line_required:
            self._write_lines("")

    def _write_lines(self, text: str) -> None:
        for line in text.split("\n"):
            prefix = "".join(self._prefixes)
            self.lines.append(prefix + line if line else prefix.rstrip())
            self._prefixes = [
                prefix if prefix == "> " else " " * len(prefix) for prefix in self._prefixes
            ]
        self._is_blank_line_required = False

    def _write_table(self) -> None:
        # GitHub drops the cells that exceed the header's, so the header is as wide as any row.
        header, *body = self._table_rows
        column_count = max(len(self._alignments), *map(len, self._table_rows))
        delimiters = [_DELIMITER_CELLS[alignment] for alignment in self._alignments]
        header += [""] * (column_count - len(header))
        delimiters += ["---"] * (column_count - len(delimiters))
        self._separate_blocks()
        self._write_lines(
            "".join(f"| {' | '.join(row)} |\n" for row in (header, delimiters, *body))[:-1]
        )
