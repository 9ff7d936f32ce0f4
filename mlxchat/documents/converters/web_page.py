"""Saved web pages: HTML, MHTML and Safari's web archives."""

import re
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import ATX, MarkdownConverter

from mlxchat.utils.files import decode_text

_NON_CONTENT = (
    "title, script, style, noscript, template, svg, canvas, iframe, nav, button, select, dialog, "
    "[role=navigation], [aria-hidden=true], [hidden]:not([hidden=until-found]), body > footer"
)
_MATH = "math, script[type^='math/tex']"


class _TextConverter(MarkdownConverter):
    """Markdown without URLs, which cost tokens, and with exponents marked."""

    def convert_img(self, element: Tag, *_arguments: Any, **_options: Any) -> str:
        description = " ".join(str(element.get("alt", "")).split())
        return f"[image: {description}]" if description else ""

    def convert_sup(self, element: Tag, text: str, *_arguments: Any, **_options: Any) -> str:
        return f"^{{{text}}}" if text.strip() else ""

    def convert_sub(self, element: Tag, text: str, *_arguments: Any, **_options: Any) -> str:
        return f"_{{{text}}}" if text.strip() else ""


def convert(data: bytes) -> str:
    page = BeautifulSoup(_read_html(data), "html.parser")
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for formula in page.select(_MATH):
        if latex := _get_latex(formula):
            # Wikipedia and KaTeX wrap the source together with an image or a second rendering.
            wrapper = formula.find_parent(class_=["mwe-math-element", "katex"])
            (wrapper or formula).replace_with(f"${latex.strip()}$")
    for element in page.select(_NON_CONTENT):
        element.extract()
    text = convert_to_markdown(page, strip=["a"])
    return text if title in text[:1000] else f"# {title}\n\n{text}"


def convert_to_markdown(page: BeautifulSoup, **options: Any) -> str:
    converter = _TextConverter(
        heading_style=ATX,
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        **options,
    )
    return re.sub(r"\n{3,}", "\n\n", converter.convert_soup(page)).strip()


def _read_html(data: bytes) -> str:
    if data.startswith(b"bplist"):
        import plistlib

        data = plistlib.loads(data)["WebMainResource"]["WebResourceData"]
    elif re.match(rb"[\w-]+: ", data):  # a MIME header
        import email

        parts = email.message_from_bytes(data).walk()
        part = next(part for part in parts if part.get_content_type() == "text/html")
        data = bytes(part.get_payload(decode=True))
    return decode_text(data, "The page")


def _get_latex(formula: Tag) -> str:
    if formula.name == "script":
        return formula.string or ""
    annotation = formula.find("annotation", encoding="application/x-tex")
    return annotation.get_text() if annotation else str(formula.get("alttext", ""))
