"""Reads a document with anydoc, and writes its model as Markdown.

anydoc resolves lists, table grids, notes, charts and equations, but drops the formats of
`text_style`, so each converter first writes those into the text. Its own Markdown is not used,
since that escapes characters and omits images without a trace. `to_document` has no OCR, and
never uses the network.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import anydoc

from mlxchat.documents.converters.limits import ConversionError, check_text_length
from mlxchat.documents.converters.markdown import (
    format_list_item,
    format_list_label,
    format_table,
    repeat_merged_cell,
)
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.text_style import TextStyle, resolve_markers, wrap_text


def convert_to_markdown(data: bytes, document_format: anydoc.Format, omissions: Omissions) -> str:
    try:
        document = anydoc.to_document(data, document_format)
    except anydoc.ResourceLimitError as error:
        raise ConversionError(f"is over the limit {error.limit}. Attach a part of it.") from error
    # In slides, only speaker notes are quoted.
    quote_prefix = "[Speaker notes] " if document_format in ("pptx", "odp") else "> "
    return resolve_markers(_MarkdownWriter(document, omissions, quote_prefix).format_document())


class _MarkdownWriter:
    def __init__(self, document: anydoc.Document, omissions: Omissions, quote_prefix: str) -> None:
        self._document, self._omissions, self._quote_prefix = document, omissions, quote_prefix
        self._note_numbers: dict[str | None, int] = {}

    def format_document(self) -> str:
        sections = [self._format_blocks(self._document.blocks)]
        for note in self._document.notes:
            sections.append(
                f"{self._format_note_reference(note.id)}: {self._format_blocks(note.blocks)}"
            )
        return "\n\n".join(sections)

    def _format_note_reference(self, note_id: str | None) -> str:
        return f"[^{self._note_numbers.setdefault(note_id, len(self._note_numbers) + 1)}]"

    def _format_blocks(self, blocks: Sequence[anydoc.Block], separator: str = "\n\n") -> str:
        return separator.join(filter(None, map(self._format_block, blocks)))

    def _format_block(self, block: anydoc.Block) -> str:
        if content := block.content:
            text = self._format_inlines(content).strip()
            return f"{'#' * block.level} {text}" if block.level and text else text
        if item_list := block.list:
            return "\n".join(self._format_items(item_list))
        if table := block.table:
            return self._format_table(table)
        if blocks := block.blocks:
            lines = self._format_blocks(blocks).split("\n")
            return "\n".join(self._quote_prefix + line for line in lines if line)
        if block.kind == "code_block":
            return f"```{block.lang or ''}\n{block.text}\n```"
        return f"$${block.text}$$" if block.kind == "math" else ""

    def _format_items(self, item_list: anydoc.List) -> Iterator[str]:
        for number, item in enumerate(item_list.items, item_list.start):
            label = item.marker_label or format_list_label(item_list.marker, number)
            text = self._format_blocks(item.blocks, "\n")
            if text or label != "-":
                yield format_list_item(label, text)

    def _format_table(self, table: anydoc.Table) -> str:
        rows: list[list[str]] = []
        character_count = 0
        for slots in table.grid:
            rows.append(row := [])
            for index, slot in enumerate(slots):
                if cell := slot.cell:
                    row.append(self._format_blocks(cell.blocks))
                elif slot.origin_col == index and slot.origin_row is not None:
                    row.append(repeat_merged_cell(rows[slot.origin_row][index]))
                else:
                    row.append("")
            character_count += sum(map(len, row))
            check_text_length(character_count)
        if table.kind == "layout":
            return "\n\n".join(text for row in rows for text in row if text)
        return format_table(rows)

    def _format_inlines(self, inlines: Sequence[anydoc.Inline]) -> str:
        return "".join(
            wrap_text("".join(map(self._format_inline, group)), template)
            for template, group in groupby(inlines, _get_emphasis_template)
        )

    def _format_inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text" if inline.style and inline.style.strike:
                return TextStyle(is_struck=True).mark_text(inline.text or "")
            case "link":
                text, target = self._format_inlines(inline.content or ()), inline.target
                has_url = target and target.kind == "external" and target.value != text
                return f"[{text}]({target.value})" if target and has_url else text
            case "image":
                return self._omissions.add_image(inline.alt or "")
            case "note_ref":
                return self._format_note_reference(inline.note_id)
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "☒ " if inline.checked else "☐ "
        return inline.text or ""


def _get_emphasis_template(inline: anydoc.Inline) -> str:
    style = inline.style
    delimiter = "**" * style.bold + "*" * style.italic if style else ""
    return f"{delimiter}%s{delimiter}"
