"""PDF pages and form values."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from mlxchat.documents.converters import limits
from mlxchat.documents.converters.limits import ConversionError
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.pdf_page import PageContent
from mlxchat.documents.converters.pdf_text import extract_page_text

_BUTTON_TYPES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_ANNOTATION_LABELS = {
    pdfium.FPDF_ANNOT_FREETEXT: "Text box",
    pdfium.FPDF_ANNOT_TEXT: "Comment",
    pdfium.FPDF_ANNOT_HIGHLIGHT: "Comment",
    pdfium.FPDF_ANNOT_CARET: "Inserted text",
}


def convert(
    data: bytes, omissions: Omissions, first_page: int = 1, last_page: int | None = None
) -> str:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pdfium.FPDF_ERR_PASSWORD:
            raise ConversionError(limits.PASSWORD_MESSAGE) from error
        raise
    with document:
        document.init_forms()
        if first_page > len(document):
            raise ConversionError(f"ends at page {len(document):,}.")
        page_indices = range(len(document))[first_page - 1 : last_page]
        if len(page_indices) > limits.MAX_PAGE_COUNT:
            raise ConversionError(
                f"is over the limit of {limits.MAX_PAGE_COUNT:,} pages. Add a range, as in :1-50."
            )
        sections, character_count = [], 0
        for index in page_indices:
            page = document[index]
            content = PageContent(page)
            text = "\n".join([extract_page_text(content), *_read_annotations(page)]).strip()
            character_count += len(text)
            limits.check_text_length(character_count)
            if text:
                omissions.add("image", content.image_count)
                text = f"[Page {index + 1}]\n{text}" if len(document) > 1 else text
            elif content.image_count:
                omissions.add("scanned page")
                text = f"[Page {index + 1} is an image with no text.]"
            sections.append(text)
            page.close()
    if not character_count:
        raise ConversionError("holds no text; it may be a scan. Run it through OCR first.")
    return "\n\n".join(filter(None, sections))


def _read_annotations(page: pypdfium2.PdfPage) -> Iterator[str]:
    """Form values, typed text boxes and comments, which are not part of the page's content."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        subtype = pdfium.FPDFAnnot_GetSubtype(annotation)
        if not pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN:
            if subtype == pdfium.FPDF_ANNOT_WIDGET and page.formenv:
                yield from _read_form_field(page.formenv, annotation)
            elif subtype in _ANNOTATION_LABELS and (
                text := _read_string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
            ):
                yield f"[{_ANNOTATION_LABELS[subtype]}] {text}"
        pdfium.FPDFPage_CloseAnnot(annotation)


def _read_form_field(form: Any, annotation: Any) -> Iterator[str]:
    name = _read_string(pdfium.FPDFAnnot_GetFormFieldName, form, annotation)
    value = _read_string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)
    if pdfium.FPDFAnnot_GetFormFieldType(form, annotation) in _BUTTON_TYPES:
        option = _read_string(pdfium.FPDFAnnot_GetFormFieldExportValue, form, annotation)
        value = f"[{'x' if pdfium.FPDFAnnot_IsChecked(form, annotation) else ' '}] {option}"
    elif pdfium.FPDFAnnot_GetFormFieldFlags(form, annotation) & pdfium.FPDF_FORMFLAG_TEXT_PASSWORD:
        return
    yield f"[Form field] {name}: {value}".rstrip()


def _read_string(function: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium getter once for the size, and again for the UTF-16 text."""
    byte_count = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (byte_count // 2))()
    function(*arguments, buffer, byte_count)
    return "\n".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").splitlines())
