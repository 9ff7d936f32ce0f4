"""Builds small documents and project trees."""

import importlib
import io
import zipfile

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from mlxchat.documents.converters.omissions import Omissions

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE_RELATIONSHIPS = "http://schemas.openxmlformats.org/package/2006/relationships"


def convert_with_note(module_name, data, *page_range):
    """Runs a converter in this process."""
    omissions = Omissions()
    converter = importlib.import_module(f"mlxchat.documents.converters.{module_name}")
    return converter.convert(data, omissions, *page_range), omissions.format_note()


def convert(module_name, data, *page_range):
    return convert_with_note(module_name, data, *page_range)[0]


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def create_pdf(*page_texts, to_unicode=None, **passwords):
    """Each text is inside a `(...) Tj` operator, so it may close it and add others."""
    writer = PdfWriter()
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
    if to_unicode:
        character_map = ContentStream(None, writer)
        entries = (f"<{ord(k):02x}> <{v.encode('utf-16-be').hex()}>" for k, v in to_unicode.items())
        character_map.set_data(
            f"{len(to_unicode)} beginbfchar {' '.join(entries)} endbfchar".encode()
        )
        font[NameObject("/ToUnicode")] = writer._add_object(character_map)
    for text in page_texts:
        page = writer.add_blank_page(200, 200)
        page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
        stream = ContentStream(None, writer)
        stream.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if passwords:
        writer.encrypt(**passwords, algorithm="AES-128")
    writer.write(output := io.BytesIO())
    return output.getvalue()


def create_archive(contents_by_name):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return output.getvalue()


def create_docx(paragraph_xml, **xml_by_part):
    """Each keyword names another part, such as `comments` or `header1`."""
    namespaces = (
        'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
        'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
    )
    parts = {"document": f"<w:body><w:p>{paragraph_xml}</w:p></w:body>", **xml_by_part}
    return create_archive(
        {
            f"word/{name}.xml": f"<w:{name} {namespaces}>{xml}</w:{name}>"
            for name, xml in parts.items()
        }
    )


def create_relationships(*types_and_targets):
    items = "".join(
        f'<Relationship Id="r{index}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for index, (kind, target) in enumerate(types_and_targets)
    )
    return f'<Relationships xmlns="{PACKAGE_RELATIONSHIPS}">{items}</Relationships>'


def create_pptx(*slide_paragraphs, hidden_index=None):
    namespaces = (
        'xmlns:p="http://schemas.openxmlformats.org/presentationml/2006/main" '
        f'xmlns="http://schemas.openxmlformats.org/drawingml/2006/main" xmlns:r="{RELATIONSHIPS}"'
    )
    indices = range(len(slide_paragraphs))
    references = "".join(f'<p:sldId id="{256 + index}" r:id="r{index}"/>' for index in indices)
    files = {
        f"ppt/{index}.xml": f'<p:sld {namespaces} show="{int(index != hidden_index)}"><p:cSld>'
        f"<p:spTree><p:sp><p:txBody><p>{xml}</p></p:txBody></p:sp></p:spTree></p:cSld></p:sld>"
        for index, xml in enumerate(slide_paragraphs)
    }
    return create_archive(
        {
            **files,
            "_rels/.rels": create_relationships(("officeDocument", "ppt/presentation.xml")),
            "ppt/presentation.xml": f"<p:presentation {namespaces}><p:sldIdLst>{references}"
            "</p:sldIdLst></p:presentation>",
            "ppt/_rels/presentation.xml.rels": create_relationships(
                *(("slide", f"{index}.xml") for index in indices)
            ),
        }
    )


def create_opendocument(kind, body_xml, styles_xml=""):
    """`kind` is "text", "presentation" or "spreadsheet"."""
    names = {name: name for name in ("office", "table", "text", "style")} | {"draw": "drawing"}
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for prefix, name in names.items()
    )
    content = (
        f"<office:document-content {namespaces}><office:automatic-styles>{styles_xml}"
        f"</office:automatic-styles><office:body><office:{kind}>{body_xml}</office:{kind}>"
        "</office:body></office:document-content>"
    )
    return create_archive(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": content,
        }
    )


def create_ods(cells_xml, styles_xml=""):
    row = f"<table:table-row>{cells_xml}</table:table-row>"
    table = f'<table:table table:name="Sheet1">{row}</table:table>'
    return create_opendocument("spreadsheet", table, styles_xml)


def create_epub(*chapter_bodies, stylesheet="", other_files=None):
    """The archive and the manifest hold the chapters in reverse order."""
    indices = range(len(chapter_bodies))
    items = "".join(f'<item id="c{i}" href="text/part%20{i}.xhtml"/>' for i in reversed(indices))
    spine = "".join(f'<itemref idref="c{index}"/>' for index in indices)
    return create_archive(
        {
            "META-INF/container.xml": '<container><rootfile full-path="book/a.opf"/></container>',
            "book/a.opf": f'<package><manifest>{items}<item id="s" href="a.css"/></manifest>'
            f"<spine>{spine}</spine></package>",
            "book/a.css": stylesheet,
            **{
                f"book/text/part {index}.xhtml": '<?xml version="1.0" encoding="utf-8"?>'
                f"<html><head><title/></head><body>{chapter_bodies[index]}</body></html>"
                for index in reversed(indices)
            },
            **(other_files or {}),
        }
    )


def create_xlsx(styles_xml="", **rows_by_sheet):
    """A sheet whose name starts with "hidden" is hidden."""
    files, sheets, targets = {}, "", ""
    for index, (name, rows_xml) in enumerate(rows_by_sheet.items(), start=1):
        state = "hidden" if name.startswith("hidden") else "visible"
        sheets += f'<sheet name="{name}" sheetId="{index}" state="{state}" r:id="s{index}"/>'
        targets += (
            f'<Relationship Id="s{index}" Type="{RELATIONSHIPS}/worksheet" '
            f'Target="worksheets/{index}.xml"/>'
        )
        files[f"xl/worksheets/{index}.xml"] = (
            f"<worksheet><sheetData>{rows_xml}</sheetData></worksheet>"
        )
    files["xl/styles.xml"] = f"<styleSheet>{styles_xml}</styleSheet>"
    root = f'<Relationship Id="w" Type="{RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>'
    for name, content in (("_rels/.rels", root), ("xl/_rels/workbook.xml.rels", targets)):
        files[name] = f'<Relationships xmlns="{PACKAGE_RELATIONSHIPS}">{content}</Relationships>'
    files["xl/workbook.xml"] = (
        f'<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{sheets}</sheets></workbook>'
    )
    return create_archive(files)
