"""PowerPoint presentations. What anydoc would drop is first rewritten as plain runs."""

from mlxchat.documents.converters.document_model import convert_to_markdown
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import (
    Element,
    Package,
    create_element,
    get_attribute,
    get_relationship_id,
    is_enabled,
    parse_xml,
    replace_with_text,
)
from mlxchat.documents.converters.symbol_fonts import CHECKBOXES, decode_symbols
from mlxchat.documents.converters.text_style import TextStyle, get_script

_SLIDE_MARKER_SHAPE = (
    '<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><txBody>'
    '<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main">'
    "<r><t>[Slide {}]</t></r></p></txBody></sp>"
)


def convert(data: bytes, omissions: Omissions) -> str:
    package = Package(data)
    main_name = package.find_related_part("", "officeDocument", "ppt/presentation.xml")
    slide_names = package.find_related_parts(main_name, "slide")
    references = package.parse_part(main_name).findall("{*}sldIdLst/{*}sldId")
    for number, reference in enumerate(references, start=1):
        name = slide_names[get_relationship_id(reference)]
        slide = package.parse_part(name)
        if not is_enabled(slide.get("show", "1")):
            omissions.add("hidden slide")
            replace_with_text(reference)
            continue
        omissions.add("missing slide", not len(slide))
        for shapes in slide.iterfind("{*}cSld/{*}spTree"):
            shapes.insert(0, parse_xml(_SLIDE_MARKER_SHAPE.format(number)))
        _rewrite_runs(slide)
        for part_type in ("notesSlide", "diagramData"):
            for related_name in package.find_related_parts(name, part_type).values():
                _rewrite_runs(package.parse_part(related_name))
        for related_name in package.find_related_parts(name, "comments").values():
            omissions.add("comment", len(package.parse_part(related_name)))
    return convert_to_markdown(package.repack(), "pptx", omissions)


def _rewrite_runs(root: Element) -> None:
    for properties in root.iterfind(".//{*}r/{*}rPr"):
        if (text_element := next(properties.itersiblings("{*}t"), None)) is not None:
            text = text_element.text or ""
            if font_name := get_attribute(properties.find("{*}sym"), "typeface"):
                # That font applies only to the private use area.
                text = "".join(decode_symbols(c, font_name) if c >= "\uf000" else c for c in text)
            text_element.text = TextStyle(
                script=get_script(float(properties.get("baseline", "0").rstrip("%"))),
                font_name=get_attribute(properties.find("{*}latin"), "typeface"),
            ).mark_text(text)
    for properties in root.findall(".//{*}pPr[{*}buChar]"):
        bullet = decode_symbols(
            get_attribute(properties.find("{*}buChar"), "char"),
            get_attribute(properties.find("{*}buFont"), "typeface"),
        )
        if bullet in CHECKBOXES:
            text_element = create_element(properties, "t", text=f"{bullet} ")
            properties.addnext(create_element(properties, "r", text_element))
