import json
import plistlib
import re
import unicodedata

import pytest

from mlxchat.documents.converters import limits
from mlxchat.documents.converters.limits import ConversionError
from mlxchat.documents.converters.tex_fonts import decode_glyph
from tests.support.documents import (
    convert,
    convert_with_note,
    create_docx,
    create_ods,
    create_pdf,
    create_xlsx,
)
from tests.support.recorded import DOCUMENTS_DIRECTORY, needs_documents

SAVED_PAGE = """<!DOCTYPE html><html><head><title>Primes</title><style>p {color: red}</style>
<script>track("visitor")</script></head><body><nav><a href="/">Home</a></nav>
<p>2<sup>7</sup> - 1 is <a href="/wiki/Prime">prime</a>: my_var * 2 &lt; 5, 质数和合数.</p>
<span class="katex"><math><annotation encoding="application/x-tex">\\pi(x)</annotation></math>
<span>π(x)</span></span><img src="data:image/png;base64,AAAA"><p hidden>Cookie banner</p>"""
PAGE_TEXT = "# Primes\n\n2^{7} - 1 is prime: my_var * 2 < 5, 质数和合数.\n\n$\\pi(x)$"


def read_sample(name):
    return (DOCUMENTS_DIRECTORY / name).read_bytes()


def create_math_run(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\\256nd", "find"),
        ("10) Tj /F 8 Tf 13.5 5 Td (5) Tj /F 12 Tf 8 -5 Td (m", "10^{5} m"),
        ("H) Tj /F 8 Tf 9 -3 Td (2) Tj /F 12 Tf 4.5 3 Td (O", "H_{2}O"),
        ("first) Tj /F 8 Tf 0 -12 Td (second", "first\nsecond"),
        ("all 2011) Tj 0.3 0.3 Td (all 2011", "all 2011"),
        ("a hy-) Tj 0 -14 Td (phen, Navier-) Tj 0 -14 Td (Stokes", "a hyphen, Navier-Stokes"),
    ],
    ids=["ligature", "superscript", "subscript", "small line", "overprint", "hyphen"],
)
def test_pdf_glyphs_become_clean_text(content, expected):
    assert convert("pdf", create_pdf(content)) == expected


def test_pdf_locked_only_against_changes_is_read():
    assert convert("pdf", create_pdf("one", user_password="", owner_password="x")) == "one"


def test_pdf_page_range_is_clamped_or_refused():
    data = create_pdf("one", "two", "three")
    expected = "[Page 2]\ntwo\n\n[Page 3]\nthree"
    assert convert("pdf", data, 2, 99) == convert("pdf", data, 2) == expected
    with pytest.raises(ConversionError, match="ends at page 3"):
        convert("pdf", data, 4, 5)


@pytest.mark.parametrize("limit_name", ["MAX_PAGE_COUNT", "MAX_TEXT_BYTES"])
def test_pdf_over_limit_is_refused(monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, 1)
    with pytest.raises(ConversionError, match="over the limit"):
        convert("pdf", create_pdf("one", "two"))


def test_tex_glyph_positions_map_to_symbols():
    assert [decode_glyph("ABCDEF+CMEX10", ord(code)) for code in "XPZYp["] == [*"∑∑∫∏√⋃"]
    assert [decode_glyph("CMSY10", ord(code)) for code in "0khi"] == [*"′‖⟨⟩"]
    assert (decode_glyph("MSAM10", ord("a")), decode_glyph("Times", ord("a"))) == ("\ufffd", "a")


@needs_documents
def test_math_notes_keep_symbols_and_have_no_control_characters():
    text = convert("pdf", read_sample("math-notes.pdf"), 1, 30)
    for expected in ("⊆", "∈", "x ≠ y", "x ↦ [x]", "‖x_{1} − x_{2}‖", "R^{2} überein"):
        assert expected in text
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Co", "Cn")} == {"\n"}


@needs_documents
def test_sample_pdfs_give_form_values_columns_and_single_headings():
    form = convert("pdf", read_sample("filled-form.pdf"))
    assert "First Name: Alice" in form and "Bob" in form
    columns = " ".join(convert("pdf", read_sample("two-columns.pdf")).split())
    assert "vestibulum ut, placerat ac, adipiscing vitae, felis" in columns
    assert convert("pdf", read_sample("overprinted-bold.pdf")).count("2011") == 1


@needs_documents
@pytest.mark.parametrize(
    ("converter", "name", "expected"),
    [
        ("word", "document.docx", "| 7 | 8 | 9 | 10 | 11 | 12 |"),
        ("spreadsheet", "workbook.xlsx", "## Sheet1\nAlpha,Beta,Gamma,Delta\n89,82,100,12\n"),
        ("rtf", "document.rtf", "This is a Sample RTF File"),
    ],
)
def test_sample_office_files_give_text_without_markup(converter, name, expected):
    text = convert(converter, read_sample(name))
    assert expected in text and not re.search(r"</\w|\\par|base64", text)


def test_word_equations_become_latex():
    x, two = create_math_run("x"), create_math_run("2")
    power = f"<m:sSup><m:e>{x}</m:e><m:sup>{two}</m:sup></m:sSup>"
    root = f"<m:rad><m:deg/><m:e>{two}</m:e></m:rad>"
    total = (
        f'<m:nary><m:naryPr><m:chr m:val="∑"/></m:naryPr><m:sub>{x}</m:sub><m:sup/>'
        f"<m:e><m:d><m:e>{x}{create_math_run('&lt;2')}</m:e></m:d></m:e></m:nary>"
    )
    equation = f"<m:oMath><m:f><m:num>{power}</m:num><m:den>{root}</m:den></m:f>{total}</m:oMath>"
    text = convert("word", create_docx(f"<w:r><w:t>a_b: </w:t></w:r>{equation}"))
    assert text == r"a_b: $\frac{x^{2}}{\sqrt{2}}\sum_{x}{\left(x<2\right)}$"


def test_word_headers_footers_and_comments_are_included():
    def create_paragraph(text):
        return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"

    data = create_docx(
        '<w:r><w:t>Pay in 30 days.</w:t><w:commentReference w:id="1"/></w:r>',
        comments=f'<w:comment w:id="1" w:initials="A">{create_paragraph("Or 60?")}</w:comment>',
        header1=create_paragraph("Draft"),
        header2=create_paragraph("Draft"),
        footer1=create_paragraph("7") + create_paragraph("Valid until May"),
    )
    assert " ".join(convert("word", data).split()) == (
        "[Page header] Draft Pay in 30 days. [Comment by A: Or 60?] [Page footer] Valid until May"
    )


def test_opendocument_workbook_gives_its_values():
    cells = (
        '<table:table-cell office:value-type="string"><text:p>增长</text:p></table:table-cell>'
        '<table:table-cell office:value-type="percentage" office:value="0.25"/>'
    )
    assert convert("spreadsheet", create_ods(cells)) == "## Sheet1\n增长,0.25"


def test_workbook_keeps_errors_and_leaves_out_hidden_sheets():
    row = (
        '<row r="1"><c r="A1"><v>0.30000000000000004</v></c><c r="B1" t="e"><v>#DIV/0!</v></c>'
        '<c r="C1" t="inlineStr"><is><t>a,b</t></is></c></row>'
    )
    text = convert("spreadsheet", create_xlsx(Budget=row, Blank="", hidden_salaries=row))
    assert text == '## Budget\n0.3,#DIV/0!,"a,b"\n\n[A hidden sheet is left out.]'


@pytest.mark.parametrize(
    "converter", ["word", "spreadsheet", "presentation", "opendocument", "epub"]
)
def test_archive_over_unpacked_limit_is_refused(monkeypatch, converter):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(ConversionError, match="over the limit of 1 MB unpacked"):
        convert(converter, create_docx(" " * 2**21))


def test_rtf_decodes_its_code_page():
    assert (
        convert("rtf", b"{\\rtf1\\ansi\\ansicpg936 \\'c4\\'e3\\'ba\\'c3 \\b b\\b0}\r\n\0")
        == "你好 **b**"
    )


def test_notebook_gives_source_and_text_outputs():
    outputs = [
        {"text": ["10%\r", "100%\n"]},
        {"data": {"image/png": "QUJD" * 500, "text/plain": ["<Figure>"], "text/html": "<b>"}},
        {"ename": "ValueError", "evalue": "x", "traceback": ["\x1b[31mValueError\x1b[0m: x"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": "![a](data:image/png;base64,QUJD)"},
        {"cell_type": "code", "source": ["x = 1\n", "plot(x)"], "outputs": outputs},
    ]
    assert convert("notebook", json.dumps({"cells": cells}).encode()) == (
        "[Cell 1: markdown]\n![a](data:…)\n\n[Cell 2: code]\nx = 1\nplot(x)\n\n"
        "[Output of cell 2]\n100%\n<Figure>\n[image left out]\nValueError: x"
    )


def test_notebook_names_an_output_that_has_no_text_form():
    cell = {"cell_type": "code", "outputs": [{"data": {"application/vnd.plotly.v1+json": {}}}]}
    _, note = convert_with_note("notebook", json.dumps({"cells": [cell]}).encode())
    assert note == "without 1 non-text output"


@pytest.mark.parametrize(
    "data",
    [
        SAVED_PAGE.encode(),
        SAVED_PAGE.encode("gb18030"),
        SAVED_PAGE.replace("</head>", "").encode(),
        plistlib.dumps(
            {"WebMainResource": {"WebResourceData": SAVED_PAGE.encode()}}, fmt=plistlib.FMT_BINARY
        ),
        b"Content-Type: multipart/related; boundary=B\n\n--B\nContent-Type: text/html\n"
        b"Content-Transfer-Encoding: 8bit\n\n" + SAVED_PAGE.encode() + b"\n--B--\n",
    ],
    ids=["html", "gb18030", "unclosed head", "webarchive", "mhtml"],
)
def test_saved_html_page_is_converted_to_text(data):
    assert convert("web_page", data) == PAGE_TEXT
