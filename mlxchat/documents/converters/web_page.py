"""Web pages: HTML, MHTML and Safari's web archives."""

import re

from mlxchat.documents.charsets import transcode_to_utf8
from mlxchat.documents.converters.html_text import convert_to_markdown, parse_html
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import Element
from mlxchat.utils.files import decode_text

_NAVIGATION_TAGS = frozenset(("nav", "button", "dialog", "footer"))
_HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6", "dt", "th")
_NAVIGATION_ROLES = frozenset(("navigation", "banner", "contentinfo", "search", "dialog"))
_NAVIGATION_NAME = re.compile(
    r"((site|page|main|top|left|right)[-_]?)?(nav|navbar|navigation|sidebar|footer)"
    r"|breadcrumbs?|cookie[-_]?(banner|bar|consent|notice)|ads?|advert(isement)?|newsletter"
    r"|(social|share)[-_](buttons|links|share)|related[-_](articles|posts)"
)
_META_CHARSET = re.compile(rb"<meta\s[^<>]*?charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
# An element with more of the page's text is content, whatever its class says.
_MAX_NAVIGATION_FRACTION = 0.4
_MIN_MAIN_FRACTION = 0.25


def convert(data: bytes, omissions: Omissions) -> str:
    page = parse_html(_read_html(data))
    title = " ".join(page.xpath("string(//title[not(ancestor::svg)])").split())
    text = convert_to_markdown(_extract_main_content(page), omissions)
    return text if not text or title in text[:1000] else f"# {title}\n\n{text}"


def _extract_main_content(page: Element) -> Element:
    for element in list(filter(_is_navigation, page.iter())):
        element.clear(keep_tail=True)
    page_length = _get_text_length(page)
    # Only containers, since a cell or a heading may well be named "navigation".
    for element in list(filter(_has_navigation_name, page.iter("div", "aside", "ul"))):
        if _get_text_length(element) < _MAX_NAVIGATION_FRACTION * page_length:
            element.clear(keep_tail=True)
    mains: list[Element] = page.xpath("//main[not(@hidden)]") or page.xpath("//*[@role='main']")
    if mains and _get_text_length(mains[0]) >= _MIN_MAIN_FRACTION * _get_text_length(page):
        return mains[0]
    return page


def _is_navigation(element: Element) -> bool:
    if element.tag == "footer" and _has_ancestor(element, "article", "main", "blockquote"):
        return False
    if element.tag == "button":  # one that is a whole heading opens a section, or sorts a column
        for heading in element.iterancestors(*_HEADING_TAGS):
            return _get_text_length(element) < _get_text_length(heading)
    return element.tag in _NAVIGATION_TAGS or element.get("role") in _NAVIGATION_ROLES


def _has_navigation_name(element: Element) -> bool:
    names = f"{element.get('id', '')} {element.get('class', '')}".lower().split()
    return (
        any(map(_NAVIGATION_NAME.fullmatch, names))
        and not _has_ancestor(element, "table", "pre")
        and element.find(".//table") is None
    )


def _has_ancestor(element: Element, *tags: str) -> bool:
    return next(element.iterancestors(*tags), None) is not None


def _get_text_length(element: Element) -> int:
    texts = element.xpath(".//text()[not(parent::script or parent::style)]", smart_strings=False)
    return sum(map(len, map(str.strip, texts)))


def _read_html(data: bytes) -> str:
    charset = None
    if data.startswith(b"bplist"):
        import plistlib

        resource = plistlib.loads(data)["WebMainResource"]
        data, charset = resource["WebResourceData"], resource.get("WebResourceTextEncodingName")
    elif re.match(rb"[\w-]+: ", data):  # a MIME header
        import email

        # A trailing space would hide the name of a transfer encoding.
        parts = email.message_from_bytes(re.sub(rb"(?<![ \t])[ \t]++(?=\r?\n)", b"", data)).walk()
        part = next(part for part in parts if part.get_content_type() == "text/html")
        data, charset = bytes(part.get_payload(decode=True)), part.get_content_charset()
    if not charset and (match := _META_CHARSET.search(data)):
        charset = match[1].decode()
    if charset and not charset.lower().startswith("utf"):  # an editor may have saved it otherwise
        data = transcode_to_utf8(data, charset)
    return decode_text(data, "The page")
