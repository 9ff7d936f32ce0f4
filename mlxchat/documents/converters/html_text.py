"""HTML as Markdown, without URLs, which cost tokens."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString
from markdownify import ATX, MarkdownConverter

from mlxchat.documents.converters.limits import check_text_length
from mlxchat.documents.converters.markdown import (
    format_list_item,
    format_list_label,
    format_table,
    repeat_merged_cell,
)
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.text_style import TextStyle, resolve_markers

_NON_TEXT_TAGS = frozenset(
    ("title", "script", "style", "noscript", "template", "svg", "canvas", "iframe", "rp")
)
_DECLARATIONS_BY_TAG = {
    "sup": "vertical-align:super",
    "sub": "vertical-align:sub",
    **dict.fromkeys(("s", "strike", "del"), "text-decoration:line-through"),
}
_DECLARATION = re.compile(
    r"vertical-align\s*:\s*(?P<script>super|sub)|(?P<strike>line-through)"
    r"|font-family\s*:\s*(?P<font>[^;,]+)",
    re.IGNORECASE,
)
_CLASS_SELECTOR = re.compile(r"\w*\.([\w-]+)")
_LIST_MARKERS = {"a": "lower_alpha", "A": "upper_alpha", "i": "lower_roman", "I": "upper_roman"}
_MAX_COLUMN_SPAN = 1000
_MAX_DATA_CELL_LENGTH = 1000


def parse_html(html: str, stylesheet: str = "") -> BeautifulSoup:
    """The page with its formulas and character formats written as text."""
    page = BeautifulSoup(re.sub(r"^\s*<\?xml[^>]*>", "", html), "lxml")
    for formula in page.find_all(["math", "script"]):
        if latex := _get_latex(formula):
            # Wikipedia and KaTeX wrap the source together with an image or a second rendering.
            wrapper = formula.find_parent(class_=["mwe-math-element", "katex"])
            (wrapper or formula).replace_with(f"${latex.strip()}$")
    stylesheet += "".join(element.string or "" for element in page.find_all("style"))
    _mark_text(page, _index_declarations_by_class(stylesheet))
    return page


def convert_to_markdown(root: Tag, omissions: Omissions) -> str:
    for element in root.find_all(_is_non_text):
        element.extract()
    text = _TextConverter(omissions).process_tag(root, parent_tags=set())  # type: ignore[attr-defined]
    return re.sub(r"\n{3,}", "\n\n", resolve_markers(text)).strip()


def _is_non_text(element: Tag) -> bool:
    return (
        element.name in _NON_TEXT_TAGS
        or element.get("hidden") not in (None, "until-found")
        or (element.get("aria-hidden") == "true" and element.name not in ("td", "th"))
    )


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


def _mark_text(page: BeautifulSoup, declarations_by_class: dict[str, str]) -> None:
    stack: list[tuple[Tag, TextStyle]] = [(page, TextStyle())]
    while stack:
        element, style = stack.pop()
        css = _DECLARATIONS_BY_TAG.get(element.name, "")
        if element.attrs:
            classes = (
                declarations_by_class.get(c, "") for c in element.get_attribute_list("class")
            )
            font = f"font-family:{element['face']}" if element.get("face") else ""
            css = ";".join([css, font, *classes, str(element.get("style", ""))])
        for match in _DECLARATION.finditer(css):
            if match["font"]:
                style = style._replace(font_name=match["font"])
            elif match["strike"]:
                style = style._replace(is_struck=True)
            elif element.name not in ("td", "th"):
                style = style._replace(
                    script="sub" if match["script"].lower() == "sub" else "super"
                )
        for child in list(element.children):
            if isinstance(child, Tag):
                stack.append((child, style))
            elif not style.is_plain and type(child) is NavigableString and child.strip():
                child.replace_with(style.mark_text(child))


def _get_latex(formula: Tag) -> str:
    if formula.name == "script":
        return formula.string or "" if str(formula.get("type")).startswith("math/tex") else ""
    annotation = formula.find("annotation", encoding="application/x-tex")
    if annotation or formula.get("alttext"):
        return annotation.get_text() if annotation else str(formula["alttext"])
    return _convert_mathml(formula)


_MATHML_TEMPLATES = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(("msup", "mover"), "{0}^{{{1}}}"),
    **dict.fromkeys(("msub", "munder"), "{0}_{{{1}}}"),
    **dict.fromkeys(("msubsup", "munderover"), "{0}_{{{1}}}^{{{2}}}"),
}


def _convert_mathml(element: Tag) -> str:
    children = element.find_all(True, recursive=False)
    operands = [_convert_mathml(child) for child in children if "annotation" not in child.name]
    if template := _MATHML_TEMPLATES.get(element.name):
        return template.format(*operands, "", "", "")
    separator = {"mtr": " & ", "mtable": r" \\ ", "mfenced": ", "}.get(element.name, "")
    latex = separator.join(operands) if children else element.get_text(strip=True)
    if element.name == "mfenced":
        return f"{element.get('open', '(')}{latex}{element.get('close', ')')}"
    return rf"\sqrt{{{latex}}}" if element.name == "msqrt" else latex


class _TextConverter(MarkdownConverter):
    def __init__(self, omissions: Omissions) -> None:
        super().__init__(
            heading_style=ATX,
            escape_asterisks=False,
            escape_underscores=False,
            strip=["a", "s", "del"],
        )
        self._omissions = omissions
        self._texts_by_cell: dict[int, str] = {}  # by `id`, since tags compare by content
        self._next_numbers: dict[int, int] = {}

    def convert_img(self, element: Tag, *_arguments: Any, **_options: Any) -> str:
        description = str(element.get("alt", "")).strip()
        return self._omissions.add_image(description) if description else ""

    def convert_input(self, element: Tag, *_arguments: Any, **_options: Any) -> str:
        input_type = str(element.get("type", "text")).lower()
        if input_type in ("checkbox", "radio"):
            return "☒ " if element.has_attr("checked") else "☐ "
        return str(element.get("value", "")) if input_type in ("text", "number", "date") else ""

    def convert_select(self, element: Tag, *_arguments: Any, **_options: Any) -> str:
        return ", ".join(option.get_text() for option in element.find_all(selected=True))

    def convert_rt(self, element: Tag, text: str, *_arguments: Any, **_options: Any) -> str:
        return f"({text})"

    def convert_li(self, element: Tag, text: str, *_arguments: Any, **_options: Any) -> str:
        label = "-"
        if (parent := element.parent) and parent.name == "ol":
            number = self._next_numbers.get(id(parent), _parse_number(parent, "start"))
            number = _parse_number(element, "value", default=number)
            self._next_numbers[id(parent)] = number + 1
            label = format_list_label(_LIST_MARKERS.get(str(parent.get("type")), ""), number)
        return f"{format_list_item(label, text.strip())}\n" if text.strip() else ""

    def convert_td(self, element: Tag, text: str, *_arguments: Any, **_options: Any) -> str:
        self._texts_by_cell[id(element)] = text.strip()
        return ""

    convert_th = convert_td

    def convert_tr(self, element: Tag, text: str, *_arguments: Any, **_options: Any) -> str:
        return text

    def convert_table(self, element: Tag, caption: str, *_arguments: Any, **_options: Any) -> str:
        rows = self._create_grid(element)
        has_long_cell = any(len(text) > _MAX_DATA_CELL_LENGTH for row in rows for text in row)
        is_layout = element.get("role") == "presentation" or (
            not element.find("th") and (has_long_cell or all(len(row) < 2 for row in rows))
        )
        text = "\n\n".join(chain(*rows)) if is_layout else format_table(rows)
        return f"\n\n{caption.strip()}\n\n{text}\n\n"

    def _create_grid(self, table: Tag) -> list[list[str]]:
        grid, cell_count = [], 0
        for row_group in _iterate_row_groups(table):
            rows: list[dict[int, str]] = [{} for _ in row_group]
            for row_index, row_element in enumerate(row_group):
                free_indices = (index for index in count() if index not in rows[row_index])
                for cell in row_element.find_all(["td", "th"], recursive=False):
                    first_index, text = next(free_indices), self._texts_by_cell.get(id(cell), "")
                    width = min(_parse_number(cell, "colspan") or 1, _MAX_COLUMN_SPAN)
                    height = _parse_number(cell, "rowspan") or len(rows)
                    for offset, row in enumerate(rows[row_index : row_index + height]):
                        row.update(dict.fromkeys(range(first_index, first_index + width), ""))
                        row[first_index] = repeat_merged_cell(text) if offset else text
                        cell_count += width
                        check_text_length(cell_count)
            grid += [[row.get(i, "") for i in range(max(row, default=-1) + 1)] for row in rows]
        return grid


def _iterate_row_groups(table: Tag) -> Iterator[list[Tag]]:
    """A cell spans rows only within its `thead` or `tbody`."""
    groups = defaultdict(list)
    for row in table.find_all("tr"):
        if row.find_parent("table") is table:
            groups[id(row.parent)].append(row)
    yield from groups.values()


def _parse_number(element: Tag, attribute: str, default: int = 1) -> int:
    match = re.match(r"\s*(\d{1,6})", str(element.get(attribute, "")))
    return int(match[1]) if match else default
