"""OpenDocument text and slides. What anydoc would drop is first rewritten as plain text."""

import re
from functools import cache

from mlxchat.documents.converters.document_model import convert_to_markdown
from mlxchat.documents.converters.limits import PASSWORD_MESSAGE, ConversionError
from mlxchat.documents.converters.markdown import format_margin_lines
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import (
    Element,
    Package,
    get_attribute,
    get_local_name,
    parse_xml,
    replace_with_text,
)
from mlxchat.documents.converters.symbol_fonts import CHECKBOXES, decode_symbols
from mlxchat.documents.converters.text_style import TextStyle, get_script

# A page of its own, since anydoc puts a page's title first.
_SLIDE_MARKER_PAGE = (
    '<page xmlns="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"><frame><text-box><p '
    'xmlns="urn:oasis:names:tc:opendocument:xmlns:text:1.0">[Slide {}]</p></text-box></frame>'
    "</page>"
)
_INLINE_TAGS = ("p", "h", "span", "a")
_MAX_STYLE_DEPTH = 20


def convert(data: bytes, omissions: Omissions) -> str:
    package = Package(data)
    content = rewrite_content(package, omissions)
    if content.find("{*}body/{*}presentation") is not None:
        return convert_to_markdown(package.repack(), "odp", omissions)
    header, footer = (
        format_margin_lines(kind, _read_margin_text(package, kind)) for kind in ("header", "footer")
    )
    body = convert_to_markdown(package.repack(), "odt", omissions)
    return "\n\n".join(filter(None, [header, body, footer]))


def rewrite_content(package: Package, omissions: Omissions) -> Element:
    if b"encryption-data" in package.read_part("META-INF/manifest.xml"):
        raise ConversionError(PASSWORD_MESSAGE)
    content = package.parse_part("content.xml")
    styles = _StyleSheet(package.parse_part("styles.xml"), content)
    is_workbook = content.find("{*}body/{*}spreadsheet") is not None
    omissions.add("tracked deletion", len(content.findall(".//{*}deletion")))
    for annotation in content.findall(".//{*}annotation[{*}p]"):
        parent = annotation.getparent()
        if parent is not None and get_local_name(parent) in _INLINE_TAGS:
            text = " ".join(map(_read_paragraph, annotation.iter("{*}p")))
            author = annotation.findtext("{*}creator", "")
            replace_with_text(annotation, f" [Comment by {author}: {text}] ")
        else:
            omissions.add("comment")
            replace_with_text(annotation)
    for reading in content.iter("{*}ruby-text"):
        reading.text = f"({reading.text})"
    _rewrite_form_fields(content, omissions)
    for number, slide in enumerate(content.findall("{*}body/{*}presentation/{*}page"), start=1):
        if styles.get_properties(slide).get("visibility") == "hidden":
            omissions.add("hidden slide")
            replace_with_text(slide)
        else:
            slide.addprevious(parse_xml(_SLIDE_MARKER_PAGE.format(number)))
    for placeholder in content.findall(".//{*}notes//{*}page-number"):
        replace_with_text(placeholder)
    for embedded in content.iter("{*}object", "{*}object-ole"):
        name = get_attribute(embedded, "href").removeprefix("./")
        if b"<math" not in package.read_part(f"{name}/content.xml")[:1000]:
            omissions.add("embedded object")
    for body in content.iterchildren("{*}body"):
        _mark_text(body, {}, styles, omissions, is_workbook)
    for item_list in content.iter("{*}list"):
        if checkbox := styles.find_checkbox_bullet(item_list):
            for paragraph in item_list.iterfind("{*}list-item/{*}p[1]"):
                paragraph.text = f"{checkbox} {paragraph.text or ''}"
    return content


class _StyleSheet:
    def __init__(self, *roots: Element) -> None:
        def index_elements(tag: str) -> dict[str, Element]:
            return {get_attribute(e, "name"): e for root in roots for e in root.iter(f"{{*}}{tag}")}

        self._styles, self._list_styles = index_elements("style"), index_elements("list-style")
        self._fonts = index_elements("font-face")
        self._resolve_style = cache(self._merge_properties)

    def get_properties(self, element: Element) -> dict[str, str]:
        return self._resolve_style(get_attribute(element, "style-name"))

    def find_checkbox_bullet(self, item_list: Element) -> str | None:
        lists = [item_list, *item_list.iterancestors("{*}list")]
        name = next(filter(None, (get_attribute(element, "style-name") for element in lists)), "")
        for level in self._list_styles.get(name, ()):
            if get_attribute(level, "level") == str(len(lists)):
                font_name = self._read_properties(level).get("font-family", "")
                bullet = decode_symbols(get_attribute(level, "bullet-char"), font_name)
                return bullet if bullet in CHECKBOXES else None
        return None

    def _merge_properties(self, name: str) -> dict[str, str]:
        properties: dict[str, str] = {}
        for _ in range(_MAX_STYLE_DEPTH):
            if (style := self._styles.get(name)) is not None:
                properties = self._read_properties(style) | properties
                name = get_attribute(style, "parent-style-name")
        return properties

    def _read_properties(self, style: Element) -> dict[str, str]:
        properties = {
            name.rpartition("}")[2]: value
            for element in style.iterchildren("{*}text-properties", "{*}drawing-page-properties")
            for name, value in element.items()
        }
        if name := properties.get("font-name"):
            properties["font-family"] = get_attribute(self._fonts.get(name), "font-family", name)
        return properties


def _mark_text(
    element: Element,
    inherited: dict[str, str],
    styles: _StyleSheet,
    omissions: Omissions,
    is_workbook: bool,
) -> None:
    tag = get_local_name(element)
    properties = styles.get_properties(element)
    if tag != "note":
        properties = inherited | properties if properties else inherited
    style = _create_text_style(properties, is_workbook) if properties else TextStyle()
    if not style.is_plain:
        if style.is_hidden:
            omissions.add_feature("hidden text")
        if tag in _INLINE_TAGS:
            element.text = style.mark_text(element.text or "")
            for child in element:
                child.tail = style.mark_text(child.tail or "")
        elif tag == "table-cell" and len(element):  # so that its text is read, not its value
            for name in element.keys():  # noqa: SIM118 (an element iterates over its children)
                if re.search(r"[}-]value$", name):
                    del element.attrib[name]
                elif name.endswith("}value-type"):
                    element.set(name, "string")
    for child in element:
        _mark_text(child, properties, styles, omissions, is_workbook)


def _create_text_style(properties: dict[str, str], is_workbook: bool) -> TextStyle:
    position = properties.get("text-position", "0").split()[0].rstrip("%")
    strike = properties.get("text-line-through-style") or properties.get("text-line-through-type")
    return TextStyle(
        script=get_script(float({"super": "1", "sub": "-1"}.get(position, position))),
        # anydoc marks struck text itself, but does not read workbooks for us.
        is_struck=is_workbook and strike not in (None, "none"),
        is_hidden=properties.get("display") == "none",
        font_name=properties.get("font-family", ""),
    )


def _rewrite_form_fields(content: Element, omissions: Omissions) -> None:
    for field in content.findall(".//{*}fieldmark"):
        parameters = [(get_attribute(p, "name"), get_attribute(p, "value")) for p in field]
        entries = [value for name, value in parameters if name == "Dropdown_ListEntry"]
        index = int(dict(parameters).get("Dropdown_Selected", 0))
        text = "".join(entries[index : index + 1])
        if get_attribute(field, "type").endswith("FORMCHECKBOX"):
            text = "☒ " if ("Checkbox_Checked", "true") in parameters else "☐ "
        replace_with_text(field, text)
    controls = {
        get_attribute(control, "id"): control for control in content.iterfind(".//{*}form/*")
    }
    for shape in content.findall(".//{*}p//{*}control"):
        control = controls.get(get_attribute(shape, "control"), shape)
        if get_local_name(control) in ("checkbox", "radio"):
            states = (
                get_attribute(control, name) for name in ("current-state", "current-selected")
            )
            checkbox = "☒" if {"checked", "true"}.intersection(states) else "☐"
            replace_with_text(shape, f"{checkbox} {get_attribute(control, 'label')} ")
        elif value := get_attribute(control, "current-value"):
            replace_with_text(shape, value)
    omissions.add("form field", len(content.findall(".//{*}control")))


def _read_paragraph(paragraph: Element) -> str:
    for space in paragraph.iter("{*}s", "{*}tab", "{*}line-break"):
        space.text = " "
    return "".join(paragraph.itertext())


def _read_margin_text(package: Package, kind: str) -> str:
    return "\n".join(
        _read_paragraph(paragraph)
        for margin in package.parse_part("styles.xml").iterfind(".//{*}master-page/*")
        if get_local_name(margin).startswith(kind)
        for paragraph in margin.iter("{*}p", "{*}h")
    )
