"""HTML as Markdown, without URLs, which cost tokens."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import chain, count, groupby

from lxml import etree

from mlxchat.documents.converters.limits import check_text_length
from mlxchat.documents.converters.markdown import (
    format_list_item,
    format_list_label,
    format_table,
    repeat_merged_cell,
)
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import Element
from mlxchat.documents.converters.text_style import TextStyle, resolve_markers, wrap_text

_Row = tuple[Element, dict[Element, str]]  # its row group, and the text of each cell

_PARSER = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
# Unlike a browser, the parser drops what follows </html>, and ends <s> at the next <p>.
_DOCUMENT_END_TAG = re.compile(r"</(body|html)\s*>", re.IGNORECASE)
_STRIKE_TAG = re.compile(r"<(/?)(?:s|strike)(?=[\s>])", re.IGNORECASE)
_BLOCK_BOUNDARY = "\ufdd6"  # a noncharacter, which the enclosing block replaces
_WHITESPACE = re.compile(r"[ \t\r\n]{2,}|[\t\r]")
_NON_TEXT_TAGS = frozenset(
    ("title", "script", "style", "noscript", "template", "svg", "canvas", "iframe", "rp")
)
_BLOCK_TAGS = frozenset(
    "address article aside blockquote caption center dd details div dl dt fieldset figcaption "  # noqa: SIM905
    "figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol p pre section summary "
    "table td th ul".split()
)
_CODE_TAGS = frozenset(("pre", "code", "kbd", "samp"))
_INLINE_TEMPLATES = {
    **dict.fromkeys(("b", "strong"), "**%s**"),
    **dict.fromkeys(("i", "em"), "*%s*"),
    **dict.fromkeys(("code", "kbd", "samp"), "`%s`"),
    "q": '"%s"',
    "rt": "(%s)",
}
_DECLARATIONS_BY_TAG = {
    "sup": "vertical-align:super",
    "sub": "vertical-align:sub",
    "del": "text-decoration:line-through",
}
_DECLARATION = re.compile(
    r"vertical-align\s*:\s*(?P<script>super|sub)|(?P<strike>line-through)"
    r"|font-family\s*:\s*(?P<font>[^;,]+)",
    re.IGNORECASE,
)
_CLASS_SELECTOR = re.compile(r"\w*\.([\w-]+)")
_LIST_MARKERS = {"a": "lower_alpha", "A": "upper_alpha", "i": "lower_roman", "I": "upper_roman"}
_MATHML_TEMPLATES = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(("msup", "mover"), "{0}^{{{1}}}"),
    **dict.fromkeys(("msub", "munder"), "{0}_{{{1}}}"),
    **dict.fromkeys(("msubsup", "munderover"), "{0}_{{{1}}}^{{{2}}}"),
}
_MAX_COLUMN_SPAN = 1000
_MAX_DATA_CELL_LENGTH = 1000


def parse_html(html: str) -> Element:
    """The root element, with each formula written as LaTeX."""
    html = _STRIKE_TAG.sub(r"<\1del", _DOCUMENT_END_TAG.sub("", html))
    root = etree.fromstring(html.encode(), _PARSER)
    if root is None:  # for a page with no content
        return etree.Element("html")
    for formula in list(root.iter("math", "script")):
        if latex := _get_latex(formula):
            # Wikipedia and KaTeX wrap the source together with an image or a second rendering.
            wrapper = next(filter(_is_formula_wrapper, formula.iterancestors()), formula)
            wrapper.clear(keep_tail=True)
            wrapper.tag, wrapper.text = "span", f"${latex.strip()}$"
    return root


def convert_to_markdown(element: Element, omissions: Omissions, stylesheet: str = "") -> str:
    """`stylesheet` applies in addition to the page's own."""
    stylesheet += "".join(style.text or "" for style in element.getroottree().iter("style"))
    writer = _MarkdownWriter(omissions, _index_declarations_by_class(stylesheet))
    text = _join_blocks(writer.format_element(element, TextStyle()))
    return re.sub(r"\n{3,}", "\n\n", resolve_markers(text)).strip()


class _MarkdownWriter:
    def __init__(self, omissions: Omissions, declarations_by_class: dict[str, str]) -> None:
        self._omissions, self._declarations_by_class = omissions, declarations_by_class
        self._open_tables: list[list[_Row]] = []
        self._next_numbers: dict[Element, int] = {}  # by list

    def format_element(self, element: Element, style: TextStyle, code_tag: str = "") -> str:
        """`code_tag` is that of the code element around `element`, if there is one."""
        tag, attributes = str(element.tag), dict(element.items())
        if tag in _NON_TEXT_TAGS or (attributes and _is_hidden(tag, attributes)):
            return ""
        if attributes or tag in _DECLARATIONS_BY_TAG:
            style = self._apply_declarations(style, tag, attributes)
        cells = None
        if tag == "table":
            self._open_tables.append([(element, {})])
        elif tag in ("td", "th") and self._open_tables:
            # Added now, since a cell with no end tag may contain the cells that follow it.
            cells = self._open_tables[-1][-1][1]
            cells[element] = ""
        elif tag == "tr" and self._open_tables:
            group = next(element.iterancestors("thead", "tbody", "tfoot", "table"))
            self._open_tables[-1].append((group, {}))
        inner_tag = tag if tag in _CODE_TAGS and code_tag != "pre" else code_tag
        pieces = [_format_text(element.text, style, inner_tag)]
        for child in element:
            tail = child.tail
            if tail and child.tag == "br" and inner_tag != "pre":
                tail = tail.lstrip(" \t\r\n")
            pieces += (
                self.format_element(child, style, inner_tag),
                _format_text(tail, style, inner_tag),
            )
        text = "".join(pieces)
        if cells is not None:
            cells[element] = _join_blocks(text)
            return ""
        if tag not in _BLOCK_TAGS:
            return self._format_inline(element, tag, text, code_tag)
        if code_tag == "pre" and tag in ("div", "p", "li"):  # a line of highlighted code
            return text.removesuffix("\n") + "\n"
        return f"{_BLOCK_BOUNDARY}{self._format_block(element, tag, text)}{_BLOCK_BOUNDARY}"

    def _apply_declarations(
        self, style: TextStyle, tag: str, attributes: dict[str, str]
    ) -> TextStyle:
        declarations = [
            _DECLARATIONS_BY_TAG.get(tag),
            attributes.get("face") and f"font-family:{attributes['face']}",
            *map(self._declarations_by_class.get, attributes.get("class", "").split()),
            attributes.get("style"),
        ]
        for match in _DECLARATION.finditer(";".join(filter(None, declarations))):
            if match["font"]:
                style = style._replace(font_name=match["font"])
            elif match["strike"]:
                style = style._replace(is_struck=True)
            elif tag not in ("td", "th"):
                style = style._replace(
                    script="sub" if match["script"].lower() == "sub" else "super"
                )
        return style

    def _format_inline(self, element: Element, tag: str, text: str, code_tag: str) -> str:
        match tag:
            case "br":
                return f"\n{text}"
            case "img" if description := element.get("alt", "").strip():
                return self._omissions.add_image(description)
            case "input":
                return _format_input(element)
            case "select":
                return ", ".join(element.xpath(".//option[@selected]/text()"))
        if code_tag or not (template := _INLINE_TEMPLATES.get(tag)):
            return text
        return _BLOCK_BOUNDARY.join(
            wrap_text(part, template) for part in text.split(_BLOCK_BOUNDARY)
        )

    def _format_block(self, element: Element, tag: str, text: str) -> str:
        if tag == "pre":
            code = text.replace(_BLOCK_BOUNDARY, "\n").lstrip("\n").rstrip()
            return code and f"```\n{code}\n```"
        text = _join_blocks(text, "\n" if tag in ("ul", "ol", "li") else "\n\n")
        match tag:
            case "h1" | "h2" | "h3" | "h4" | "h5" | "h6" if text:
                return f"{'#' * int(tag[1])} {' '.join(text.split())}"
            case "li":
                label = self._get_next_label(element)
                return text and format_list_item(label, text)
            case "dd" if text:
                return format_list_item(":", text)
            case "blockquote" if text:
                return "> " + text.replace("\n", "\n> ")
            case "hr":
                return "---"
            case "table":
                return f"{text}\n\n{_format_rows(element, self._open_tables.pop())}"
        return text

    def _get_next_label(self, item: Element) -> str:
        parent = next(item.iterancestors("ol", "ul"), None)
        if parent is None or parent.tag == "ul":
            return "-"
        step = 1 if parent.get("reversed") is None else -1
        if parent not in self._next_numbers:
            default = 1 if step > 0 else len(parent.findall("li"))
            self._next_numbers[parent] = _parse_number(parent, "start", default)
        number = _parse_number(item, "value", self._next_numbers[parent])
        self._next_numbers[parent] = number + step
        return format_list_label(_LIST_MARKERS.get(parent.get("type", ""), ""), number)


def _is_hidden(tag: str, attributes: dict[str, str]) -> bool:
    return (
        attributes.get("hidden") not in (None, "until-found")
        or (attributes.get("aria-hidden") == "true" and tag not in ("td", "th"))
        # Such as a sort key before a number. A block that is not displayed is often a closed tab.
        or (tag == "span" and "display:none" in attributes.get("style", "").replace(" ", ""))
    )


def _format_text(text: str | None, style: TextStyle, code_tag: str) -> str:
    if not text:
        return ""
    if code_tag != "pre":
        text = _WHITESPACE.sub(lambda match: "\n" if "\n" in match[0] else " ", text)
    return text if style.is_plain or text.isspace() else style.mark_text(text)


def _join_blocks(text: str, separator: str = "\n\n") -> str:
    return separator.join(filter(None, map(str.strip, text.split(_BLOCK_BOUNDARY))))


def _format_input(element: Element) -> str:
    input_type = element.get("type", "text").lower()
    if input_type in ("checkbox", "radio"):
        return "☐ " if element.get("checked") is None else "☒ "
    return element.get("value", "") if input_type in ("text", "number", "date") else ""


def _format_rows(table: Element, rows: list[_Row]) -> str:
    grid = _create_grid(rows)
    has_long_cell = any(len(text) > _MAX_DATA_CELL_LENGTH for text in chain(*grid))
    is_layout = table.get("role") == "presentation" or (
        table.find(".//th") is None and (has_long_cell or all(len(row) < 2 for row in grid))
    )
    return "\n\n".join(chain(*grid)) if is_layout else format_table(grid)


def _create_grid(table_rows: list[_Row]) -> list[list[str]]:
    grid, cell_count = [], 0
    # A cell spans rows only within its `thead` or `tbody`.
    for _, group in groupby(table_rows, key=lambda row: row[0]):
        cells_by_row = [cells for _, cells in group]
        rows: list[dict[int, str]] = [{} for _ in cells_by_row]
        for row_index, cells in enumerate(cells_by_row):
            free_indices = (index for index in count() if index not in rows[row_index])
            for cell, text in cells.items():
                first_index = next(free_indices)
                width = min(_parse_number(cell, "colspan") or 1, _MAX_COLUMN_SPAN)
                height = _parse_number(cell, "rowspan") or len(rows)
                for offset, row in enumerate(rows[row_index : row_index + height]):
                    row.update(dict.fromkeys(range(first_index, first_index + width), ""))
                    row[first_index] = repeat_merged_cell(text) if offset else text
                    cell_count += width
                    check_text_length(cell_count)
        grid += [[row.get(i, "") for i in range(max(row, default=-1) + 1)] for row in rows]
    return grid


def _parse_number(element: Element, attribute: str, default: int = 1) -> int:
    match = re.match(r"\s*(\d{1,6})", element.get(attribute, ""))
    return int(match[1]) if match else default


@lru_cache(maxsize=1)  # the chapters of a book share a stylesheet
def _index_declarations_by_class(stylesheet: str) -> dict[str, str]:
    """Only rules whose selector is one class, which is what word processors export."""
    declarations: defaultdict[str, str] = defaultdict(str)
    for rule in stylesheet.split("}"):
        head, _, body = rule.rpartition("{")
        if _DECLARATION.search(body):
            for selector in re.split(r"\*/|[{;]", head)[-1].split(","):
                if match := _CLASS_SELECTOR.fullmatch(selector.strip()):
                    declarations[match[1]] += f"{body};"
    return declarations


def _is_formula_wrapper(element: Element) -> bool:
    return not {"mwe-math-element", "katex"}.isdisjoint(element.get("class", "").split())


def _get_latex(formula: Element) -> str:
    if formula.tag == "script":
        return formula.text or "" if formula.get("type", "").startswith("math/tex") else ""
    annotation = formula.findtext(".//annotation[@encoding='application/x-tex']")
    return annotation or formula.get("alttext") or _convert_mathml(formula)


def _convert_mathml(element: Element) -> str:
    tag = str(element.tag)
    operands = [_convert_mathml(child) for child in element if "annotation" not in str(child.tag)]
    if template := _MATHML_TEMPLATES.get(tag):
        return template.format(*operands, "", "", "")
    separator = {"mtr": " & ", "mtable": r" \\ ", "mfenced": ", "}.get(tag, "")
    latex = separator.join(operands) if len(element) else (element.text or "").strip()
    if tag == "mfenced":
        return f"{element.get('open', '(')}{latex}{element.get('close', ')')}"
    return rf"\sqrt{{{latex}}}" if tag == "msqrt" else latex
