"""Word documents."""

import io
import re
from xml.etree import ElementTree
from xml.sax.saxutils import escape
from zipfile import ZipFile

import mammoth
from bs4 import BeautifulSoup

from mlxchat.documents.converters.limits import open_archive
from mlxchat.documents.converters.office_math import convert_to_latex
from mlxchat.documents.converters.omissions import IMAGE_MARKER
from mlxchat.documents.converters.web_page import convert_to_markdown

_EQUATION = re.compile(rb"<m:(oMathPara|oMath)(?: [^>]*)?(?<!/)>.*?</m:\1>", re.DOTALL)
_NAMESPACE = re.compile(rb'xmlns:(\w+)="[^"]*"')
_SEPARATORS_BY_TAG = {"p": "\n", "br": " ", "tab": " ", "ptab": " "}


def convert(data: bytes) -> str:
    repacked = io.BytesIO()
    with open_archive(data) as source, ZipFile(repacked, "w") as target:
        for name in source.namelist():
            if name.endswith((".xml", ".rels")):
                target.writestr(name, _replace_equations(source.read(name)))
        header, footer = (_read_header_or_footer(source, kind) for kind in ("header", "footer"))
    result = mammoth.convert_to_html(
        repacked,
        convert_image=mammoth.images.img_element(lambda image: {}),
        include_embedded_style_map=False,
        style_map="comment-reference => span",  # comments are dropped unless they are mapped
    )
    page = BeautifulSoup(result.value, "html.parser")
    for link in page.select("a[href^='#']"):
        # A note ends with a link back to its reference.
        link.extract() if link.get_text() == "↑" else link.unwrap()
    for image in page.select("img:not([alt]), img[alt='']"):
        image.replace_with(IMAGE_MARKER)
    return "\n\n".join(filter(None, [header, convert_to_markdown(page), footer]))


def _read_header_or_footer(archive: ZipFile, kind: str) -> str:
    """The distinct lines of every header or footer, which mammoth does not read."""
    pieces = []
    for name in archive.namelist():
        if re.fullmatch(rf"word/{kind}\d*\.xml", name):
            for element in ElementTree.fromstring(archive.read(name)).iter():
                tag = element.tag.rpartition("}")[2]
                pieces.append(element.text or "" if tag == "t" else _SEPARATORS_BY_TAG.get(tag, ""))
    lines = dict.fromkeys(" ".join(line.split()) for line in "".join(pieces).split("\n"))
    # A line of digits is a page number.
    return "\n".join(f"[Page {kind}] {line}" for line in lines if line and not line.isdigit())


def _replace_equations(xml: bytes) -> bytes:
    """mammoth drops equations, so each becomes a run of LaTeX text first."""
    if b"<m:oMath" not in xml:
        return xml
    namespaces = b" ".join({match[1]: match[0] for match in _NAMESPACE.finditer(xml)}.values())

    def create_text_run(match: re.Match[bytes]) -> bytes:
        latex = convert_to_latex(ElementTree.fromstring(b"<e %b>%b</e>" % (namespaces, match[0])))
        return f"<w:r><w:t>${escape(latex.strip())}$</w:t></w:r>".encode()

    return _EQUATION.sub(create_text_run, xml)
