"""Web pages: HTML, MHTML and Safari's web archives."""

import re

from bs4 import BeautifulSoup, Tag

from mlxchat.documents.converters.html_text import convert_to_markdown, parse_html
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.utils.files import decode_text

_NAVIGATION_TAGS = frozenset(("nav", "button", "dialog", "footer"))
_NAVIGATION_ROLES = frozenset(("navigation", "banner", "contentinfo", "search", "dialog"))
_NAVIGATION_NAME = re.compile(
    r"((site|page|main|top|left|right)[-_]?)?(nav|navbar|navigation|sidebar|footer)"
    r"|breadcrumbs?|cookie[-_]?(banner|bar|consent|notice)|ads?|advert(isement)?|newsletter"
    r"|(social|share)[-_](buttons|links|share)|related[-_](articles|posts)"
)
# An element with more of the page's text is content, whatever its class says.
_MAX_NAVIGATION_FRACTION = 0.4
_MIN_MAIN_FRACTION = 0.25


def convert(data: bytes, omissions: Omissions) -> str:
    page = parse_html(_read_html(data))
    title = page.title.get_text(" ", strip=True) if page.title else ""
    text = convert_to_markdown(_extract_main_content(page), omissions)
    return text if not text or title in text[:1000] else f"# {title}\n\n{text}"


def _extract_main_content(page: BeautifulSoup) -> Tag:
    for element in page.find_all(_is_navigation):
        element.extract()
    page_length = _get_text_length(page)
    for element in page.find_all(_has_navigation_name):
        if _get_text_length(element) < _MAX_NAVIGATION_FRACTION * page_length:
            element.extract()
    main = page.find("main") or page.find(role="main")
    has_main = main and _get_text_length(main) >= _MIN_MAIN_FRACTION * _get_text_length(page)
    return main if main and has_main else page


def _is_navigation(element: Tag) -> bool:
    if element.name == "footer" and element.find_parent(["article", "main", "blockquote"]):
        return False
    return element.name in _NAVIGATION_TAGS or element.get("role") in _NAVIGATION_ROLES


def _has_navigation_name(element: Tag) -> bool:
    """Only for containers, since a cell or a heading may well be named "navigation"."""
    if element.name not in ("div", "aside", "ul"):
        return False
    names = [*element.get_attribute_list("id"), *element.get_attribute_list("class")]
    return any(_NAVIGATION_NAME.fullmatch(name.lower()) for name in names) and not (
        element.find_parent(["table", "pre"]) or element.find("table")
    )


def _get_text_length(element: Tag) -> int:
    return sum(map(len, element.stripped_strings))


def _read_html(data: bytes) -> str:
    if data.startswith(b"bplist"):
        import plistlib

        data = plistlib.loads(data)["WebMainResource"]["WebResourceData"]
    elif re.match(rb"[\w-]+: ", data):  # a MIME header
        import email

        # A trailing space would hide the name of a transfer encoding.
        parts = email.message_from_bytes(re.sub(rb"(?<![ \t])[ \t]++(?=\r?\n)", b"", data)).walk()
        part = next(part for part in parts if part.get_content_type() == "text/html")
        data = bytes(part.get_payload(decode=True))
    return decode_text(data, "The page")
