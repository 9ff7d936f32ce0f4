"""EPUB books, chapter by chapter in reading order."""

from mlxchat.documents.converters.html_text import convert_to_markdown, parse_html
from mlxchat.documents.converters.limits import ConversionError, check_text_length
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import Package, resolve_part_name
from mlxchat.utils.files import decode_text


def convert(data: bytes, omissions: Omissions) -> str:
    package = Package(data)
    container = package.parse_part("META-INF/container.xml")
    root_name = next(container.iter("{*}rootfile")).get("full-path", "")
    root = package.parse_part(root_name)
    names_by_id = {
        item.get("id"): resolve_part_name(root_name, item.get("href", ""))
        for item in root.iterfind("{*}manifest/{*}item")
    }
    chapter_names = [names_by_id.get(item.get("idref"), "") for item in root.iter("{*}itemref")]
    for reference in package.parse_part("META-INF/encryption.xml").iter("{*}CipherReference"):
        if resolve_part_name("", reference.get("URI", "")) in chapter_names:
            raise ConversionError("is protected by DRM. Use a copy without it.")
    stylesheets = (name for name in names_by_id.values() if name.lower().endswith(".css"))
    stylesheet = b"".join(map(package.read_part, stylesheets)).decode(errors="replace")
    chapters, character_count = [], 0
    for name in chapter_names:
        omissions.add("missing chapter", not (xhtml := package.read_part(name)))
        page = parse_html(decode_text(xhtml, name))
        omissions.add("image", sum(not image.get("alt") for image in page.iter("img", "svg")))
        chapters.append(convert_to_markdown(page, omissions, stylesheet))
        character_count += len(chapters[-1])
        check_text_length(character_count)
    return "\n\n".join(filter(None, chapters))
