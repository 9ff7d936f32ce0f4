"""The events that the incremental parsers emit."""

from dataclasses import dataclass, field
from typing import Literal

Alignment = Literal["left", "center", "right"]


@dataclass(frozen=True, slots=True)
class Container:
    """A block quote or a list item."""

    marker: str  # ">", a bullet character, or the number to display with its "." or ")"
    min_indent: int = 0  # of a line that continues the item
    content_indent: int = 0
    source_number: int | None = None

    @property
    def is_quote(self) -> bool:
        return self.marker == ">"

    @property
    def number(self) -> int | None:
        return None if self.source_number is None else int(self.marker[:-1])


@dataclass(frozen=True, slots=True)
class ContainerStart:
    container: Container


@dataclass(frozen=True, slots=True)
class ContainerEnd:
    container: Container


@dataclass(frozen=True, slots=True)
class InlineText:
    """Text that can be parsed on its own: no formula or emphasis continues past its end."""

    text: str
    is_partial: bool = False  # the next InlineText continues the same line
    heading_level: int = 0


@dataclass(frozen=True, slots=True)
class ParagraphEnd:
    pass


@dataclass(frozen=True, slots=True)
class BlankLine:
    pass


@dataclass(frozen=True, slots=True)
class ThematicBreak:
    source: str


@dataclass(frozen=True, slots=True)
class CodeStart:
    info: str

    @property
    def language(self) -> str:
        return self.info.partition(" ")[0].lower()


@dataclass(frozen=True, slots=True)
class CodeLine:
    text: str
    is_partial: bool = False  # the next CodeLine continues the same line


@dataclass(frozen=True, slots=True)
class CodeEnd:
    is_closed: bool = field(default=True, compare=False)  # False if the text ends inside it


@dataclass(frozen=True, slots=True)
class TableStart:
    """The first TableRow after it is the header."""

    alignments: tuple[Alignment, ...]


@dataclass(frozen=True, slots=True)
class TableRow:
    cells: tuple[str, ...]  # there may be more or fewer than the table has alignments


@dataclass(frozen=True, slots=True)
class TableEnd:
    pass


BlockEvent = (
    ContainerStart
    | ContainerEnd
    | InlineText
    | ParagraphEnd
    | BlankLine
    | ThematicBreak
    | CodeStart
    | CodeLine
    | CodeEnd
    | TableStart
    | TableRow
    | TableEnd
)
