"""Word documents. What anydoc would drop is first rewritten as plain runs."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

from mlxchat.documents.converters.document_model import convert_to_markdown
from mlxchat.documents.converters.markdown import format_margin_lines
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import (
    Element,
    Package,
    create_element,
    get_attribute,
    get_local_name,
    get_property,
    is_enabled,
    replace_with_text,
)
from mlxchat.documents.converters.symbol_fonts import (
    CHECKBOXES,
    decode_symbol_field,
    decode_symbols,
)
from mlxchat.documents.converters.text_style import SCRIPTS_BY_ALIGNMENT, TextStyle, get_script

_SEPARATORS_BY_TAG = {"p": "\n", "br": " ", "tab": " ", "ptab": " "}
_TEXT_PART = re.compile(r"word/(document|footnotes|endnotes|comments|header|footer)\d*\.xml")
_RAISED_NUMBER = re.compile(r"[-+−–]?\d{1,3}|[-+−–]")
_MAX_STYLE_DEPTH = 20


def convert(data: bytes, omissions: Omissions) -> str:
    package = Package(data)
    main_name = package.find_related_part("", "officeDocument", "word/document.xml")
    rewriter = _PartRewriter(package, main_name, omissions)
    names = {main_name, *filter(_TEXT_PART.fullmatch, package.names)}
    # Comments come first, since their text is copied into the other parts.
    for name in sorted(names, key=lambda name: ("comments" not in name, name)):
        rewriter.rewrite_part(package.parse_part(name))
    header, footer = (_read_header_or_footer(package, kind) for kind in ("header", "footer"))
    body = convert_to_markdown(package.repack(), "docx", omissions)
    return "\n\n".join(filter(None, [header, body, footer]))


class _PartRewriter:
    def __init__(self, package: Package, main_name: str, omissions: Omissions) -> None:
        def index_elements(part_type: str, tag: str, key: str) -> dict[str | None, Element]:
            name = package.find_related_part(main_name, part_type, f"word/{part_type}.xml")
            elements = package.parse_part(name).iterchildren(f"{{*}}{tag}")
            return {get_attribute(element, key): element for element in elements}

        self._omissions = omissions
        self._decoded_elements: set[Element] = set()  # the run's font does not apply to these
        self._styles = index_elements("styles", "style", "styleId")
        self._comments = index_elements("comments", "comment", "id")
        self._lists = index_elements("numbering", "num", "numId")
        self._list_definitions = index_elements("numbering", "abstractNum", "abstractNumId")
        self._get_style_chain = cache(lambda style_id: list(self._iterate_styles(style_id)))
        self._get_checkbox = cache(self._find_checkbox_bullet)

    def rewrite_part(self, root: Element) -> None:
        namespace = str(root.tag).removesuffix(get_local_name(root))

        def find_all(*names: str) -> list[Element]:
            return list(root.iter(*(namespace + name for name in names)))

        for deletion in find_all("del", "moveFrom"):
            self._omissions.add("tracked deletion", bool(len(deletion)))
            row = next(deletion.iterancestors(f"{namespace}tr"), None)
            if row is not None and deletion in row.iterfind("{*}trPr/*"):
                replace_with_text(row)
            elif len(deletion):
                replace_with_text(deletion)
        self._omissions.add("embedded document", len(find_all("altChunk")))
        for element in find_all("sym", "noBreakHyphen", "ruby", "commentReference"):
            self._replace_with_run_text(element)
        for field in find_all("instrText", "fldSimple"):
            self._rewrite_field(field)
        for field in find_all("ffData"):
            run = next(field.iterancestors(f"{namespace}r"))
            if value := _read_form_field(field):
                run.addprevious(_create_run(run, value))
        for paragraph in find_all("p"):
            self._rewrite_paragraph(paragraph, namespace)

    def _rewrite_field(self, field: Element) -> None:
        """SYMBOL and EQ fields have no saved result."""
        instruction = get_attribute(field, "instr", field.text or "")
        self._omissions.add("equation", instruction.split()[:1] == ["EQ"])
        if symbol := decode_symbol_field(instruction):
            anchor = field if get_local_name(field) == "fldSimple" else _find_field_start(field)
            anchor.addprevious(_create_run(anchor, symbol))

    def _replace_with_run_text(self, element: Element) -> None:
        match get_local_name(element):
            case "sym":
                symbol = chr(int(get_attribute(element, "char"), 16))
                text = decode_symbols(symbol, get_attribute(element, "font"))
                text = re.sub("[\uf000-\uf0ff]", "\ufffd", text)
            case "ruby":
                base, reading = (_read_text(element, f"{{*}}{tag}") for tag in ("rubyBase", "rt"))
                text = f"{base}({reading})"
            case "commentReference":
                comment = self._comments.get(get_attribute(element, "id"))
                if comment is not None and (run := element.getparent()) is not None:
                    author = get_attribute(comment, "author") or get_attribute(comment, "initials")
                    text = f" [Comment by {author}: {' '.join(_read_text(comment).split())}]"
                    run.addnext(_create_run(run, text))
                return
            case _:
                text = "-"
        element.addprevious(text_element := create_element(element, "t", text=text))
        self._decoded_elements.add(text_element)
        replace_with_text(element)

    def _rewrite_paragraph(self, paragraph: Element, namespace: str) -> None:
        properties = paragraph.find(f"{namespace}pPr")
        styles = self._get_style_chain(
            None if properties is None else get_property(properties, "pStyle")
        )
        paragraph_style = _apply_run_properties(TextStyle(), reversed(styles))
        for run in paragraph.iter(f"{namespace}r"):
            if next(run.iterancestors(f"{namespace}p")) is paragraph:  # not in its text box
                self._rewrite_run(run, paragraph_style, namespace)
        if properties is not None:
            list_id, level = (
                next(filter(None, (get_property(e, path) for e in (paragraph, *styles))), "0")
                for path in ("pPr/numPr/numId", "pPr/numPr/ilvl")
            )
            if checkbox := self._get_checkbox(list_id, level):
                properties.addnext(_create_run(paragraph, f"{checkbox} "))

    def _rewrite_run(self, run: Element, style: TextStyle, namespace: str) -> None:
        text_elements = list(run.iterchildren(f"{namespace}t"))
        if text_elements and get_local_name(run[0]) == "rPr":
            styles = self._get_style_chain(get_property(run[0], "rStyle"))
            style = _apply_run_properties(style, [*reversed(styles), run])
            # Some exponents are only moved up, as are whole lines of converted documents.
            position = re.match(r"-?\d+", get_property(run[0], "position") or "")
            if position and _RAISED_NUMBER.fullmatch(text_elements[0].text or ""):
                style = style._replace(script=style.script or get_script(int(int(position[0]) / 4)))
        if not style.is_plain:
            for element in text_elements:
                if style.is_hidden and (element.text or "").strip():
                    self._omissions.add_feature("hidden text")
                font_name = "" if element in self._decoded_elements else style.font_name
                element.text = style._replace(font_name=font_name).mark_text(element.text or "")

    def _iterate_styles(self, style_id: str | None) -> Iterator[Element]:
        """The style, and then those that it is based on."""
        for _ in range(_MAX_STYLE_DEPTH):
            if (style := self._styles.get(style_id)) is None:
                return
            yield style
            style_id = get_property(style, "basedOn")

    def _find_checkbox_bullet(self, list_id: str, level_index: str) -> str | None:
        if (instance := self._lists.get(list_id)) is None:
            return None
        definition = self._list_definitions.get(get_property(instance, "abstractNumId"), instance)
        for level in (*instance.iter("{*}lvl"), *definition.iter("{*}lvl")):
            if get_attribute(level, "ilvl") == level_index:
                font_name = _apply_run_properties(TextStyle(), [level]).font_name
                bullet = decode_symbols(get_property(level, "lvlText") or "", font_name)
                return bullet if bullet in CHECKBOXES else None
        return None


def _apply_run_properties(style: TextStyle, owners: Iterable[Element]) -> TextStyle:
    """Apply the `rPr` of each of `owners` in turn."""
    for owner in owners:
        for element in owner.iterfind("{*}rPr/*"):
            match get_local_name(element):
                case "vertAlign":
                    style = style._replace(
                        script=SCRIPTS_BY_ALIGNMENT.get(get_attribute(element, "val"), "")
                    )
                case "vanish":
                    style = style._replace(is_hidden=is_enabled(get_attribute(element, "val")))
                case "rFonts":
                    style = style._replace(
                        font_name=get_attribute(element, "ascii", style.font_name)
                    )
    return style


def _create_run(sibling: Element, text: str) -> Element:
    text_element = create_element(sibling, "t", text=text)
    text_element.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    return create_element(sibling, "r", text_element)


def _find_field_start(instruction: Element) -> Element:
    """The run that opens the field. Text after that run would be part of the instruction."""
    run = next(instruction.iterancestors("{*}r"))
    runs = chain([run], run.itersiblings(preceding=True))
    return next((other for other in runs if other.find("{*}fldChar") is not None), run)


def _read_form_field(field: Element) -> str:
    """The state of a check box or a drop-down list, which is not saved as text."""
    if get_property(field, "checkBox") is not None:
        state = get_property(field, "checkBox/checked")
        state = get_property(field, "checkBox/default") if state is None else state
        return "☒ " if is_enabled(state) else "☐ "
    entries = [get_attribute(entry, "val") for entry in field.iter("{*}listEntry")]
    index = int(get_property(field, "ddList/result") or get_property(field, "ddList/default") or 0)
    return "".join(entries[index : index + 1])


def _read_text(parent: Element, path: str = ".") -> str:
    return "".join(
        _mark_struck_text(element) if tag == "t" else _SEPARATORS_BY_TAG.get(tag, "")
        for element in parent.iterfind(f"{path}//*")
        for tag in [get_local_name(element)]
    )


def _mark_struck_text(element: Element) -> str:
    run = next(element.iterancestors())
    is_struck = any(is_enabled(get_property(run, f"rPr/{tag}")) for tag in ("strike", "dstrike"))
    return TextStyle(is_struck=is_struck).mark_text(element.text or "")


def _read_header_or_footer(package: Package, kind: str) -> str:
    """The distinct lines of every header or footer, which anydoc does not read."""
    names = (name for name in package.names if re.fullmatch(rf"word/{kind}\d*\.xml", name))
    return format_margin_lines(
        kind, "".join(_read_text(package.parse_part(name)) for name in names)
    )
