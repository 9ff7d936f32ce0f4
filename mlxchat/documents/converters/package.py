"""A zip archive of XML parts, as Office, OpenDocument and EPUB files are."""

import io
import posixpath
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

from mlxchat.documents.converters import limits
from mlxchat.documents.converters.limits import ConversionError

Element = etree._Element
_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, huge_tree=True)


class Package:
    def __init__(self, data: bytes) -> None:
        self._archive = ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in self._archive.infolist()) > limits.MAX_UNPACKED_BYTES:
            limit = f"{limits.MAX_UNPACKED_BYTES >> 20} MB unpacked"
            raise ConversionError(f"is over the limit of {limit}. Attach a part of it.")
        self.names = dict.fromkeys(self._archive.namelist())
        self._roots: dict[str, Element] = {}

    def read_part(self, name: str) -> bytes:
        """Empty for a missing part."""
        return self._archive.read(name) if name in self.names else b""

    def parse_part(self, name: str) -> Element:
        """An empty element for a missing part. `repack` keeps changes to the tree."""
        if name not in self._roots:
            self._roots[name] = parse_xml(self.read_part(name) or b"<missing/>")
        return self._roots[name]

    def find_related_parts(self, source: str, relationship_type: str) -> dict[str, str]:
        """The parts that `source` refers to, by relationship id. The source "" is the package."""
        directory, name = posixpath.split(source)
        return {
            relationship.get("Id", ""): resolve_part_name(source, relationship.get("Target", ""))
            for relationship in self.parse_part(posixpath.join(directory, f"_rels/{name}.rels"))
            if relationship.get("Type", "").endswith(f"/{relationship_type}")
        }

    def find_related_part(self, source: str, relationship_type: str, default: str = "") -> str:
        return next(iter(self.find_related_parts(source, relationship_type).values()), default)

    def repack(self) -> bytes:
        """The archive with its changed parts. Media stay as empty parts, since none is read."""
        output = io.BytesIO()
        with ZipFile(output, "w") as archive:
            for name in self.names:
                if name in self._roots:
                    archive.writestr(name, etree.tostring(self._roots[name], encoding="utf-8"))
                else:
                    is_text = name.lower().endswith((".xml", ".rels", "mimetype"))
                    archive.writestr(name, self.read_part(name) if is_text else b"")
        return output.getvalue()


def parse_xml(xml: bytes | str) -> Element:
    return etree.fromstring(xml, _PARSER)


def resolve_part_name(source: str, reference: str) -> str:
    path = posixpath.join("/", posixpath.dirname(source), unquote(reference))
    return posixpath.normpath(path).lstrip("/")


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def get_attribute(element: Element | None, local_name: str, default: str = "") -> str:
    """In any namespace, since strict and transitional Office files have different ones."""
    for name, value in element.items() if element is not None else ():
        if name.rpartition("}")[2] == local_name:
            return value
    return default


def get_property(element: Element, path: str) -> str | None:
    """The `val` of the element at `path`: "" if it has none, and None if there is no element."""
    child = element.find("/".join(f"{{*}}{name}" for name in path.split("/")))
    return None if child is None else get_attribute(child, "val")


def is_enabled(value: str | None) -> bool:
    """Whether the result of `get_property` turns a switch on."""
    return value not in (None, "0", "false", "off")


def get_relationship_id(element: Element) -> str:
    return next((value for name, value in element.items() if name.endswith("}id")), "")


def create_element(
    sibling: Element, local_name: str, *children: Element, text: str = ""
) -> Element:
    """A new element in the namespace of `sibling`."""
    element = sibling.makeelement(etree.QName(etree.QName(sibling).namespace, local_name))
    element.text = text
    element.extend(children)
    return element


def replace_with_text(element: Element, text: str = "") -> None:
    """Remove `element`, and keep the text that follows it."""
    parent, previous = element.getparent(), element.getprevious()
    assert parent is not None
    text += element.tail or ""
    if previous is None:
        parent.text = (parent.text or "") + text
    else:
        previous.tail = (previous.tail or "") + text
    parent.remove(element)
