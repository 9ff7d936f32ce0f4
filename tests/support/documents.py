"""Builds small documents and project trees."""

import io
import zipfile

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE_RELATIONSHIPS = "http://schemas.openxmlformats.org/package/2006/relationships"


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def create_pdf(*page_texts, **passwords):
    """Each text is inside a `(...) Tj` operator, so it may close it and add others."""
    writer = PdfWriter()
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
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


def create_ods(cells_xml):
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="Sheet1"><table:table-row>{cells_xml}</table:table-row>'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    return create_archive(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": content,
        }
    )


def create_xlsx(**rows_by_sheet):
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
    root = f'<Relationship Id="w" Type="{RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>'
    for name, content in (("_rels/.rels", root), ("xl/_rels/workbook.xml.rels", targets)):
        files[name] = f'<Relationships xmlns="{PACKAGE_RELATIONSHIPS}">{content}</Relationships>'
    files["xl/workbook.xml"] = (
        f'<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{sheets}</sheets></workbook>'
    )
    return create_archive(files)
