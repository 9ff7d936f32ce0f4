"""Numbers, units, columns and struck text, in each format that can hold them."""

import plistlib
import random
from datetime import datetime, timedelta

import pytest

from mlxchat.documents.converters.limits import ConversionError
from mlxchat.documents.converters.spreadsheet import _restore_duration
from mlxchat.documents.converters.symbol_fonts import decode_symbols
from tests.support.documents import (
    convert,
    convert_with_note,
    create_docx,
    create_epub,
    create_ods,
    create_opendocument,
    create_pdf,
    create_pptx,
    create_xlsx,
)
from tests.support.recorded import DOCUMENTS_DIRECTORY, needs_documents

SENTENCE = "10^{12} H_{2}O 5 μg ~~not~~ due"
TABLE = "| Region | Units | Price |\n| --- | --- | --- |\n| North | 5 | 10 |\n| North | 7 | 20 |"
HTML_SENTENCE = (
    '10<sup>1</sup><span class="up">2</span> H<span style="vertical-align: sub">2</span>O 5 '
    '<font face="Symbol">m</font>g <span class="gone">not </span>due'
)
STYLESHEET = "/* a */ p, span.up {vertical-align: super} .gone {text-decoration: line-through}"


def create_sentence(create_run, superscript, subscript, symbol, strike):
    """The runs of SENTENCE. The exponent is two runs, as an edited one is."""
    texts = ["10", "1", "2", " H", "2", "O 5 ", "m", "g ", "not ", "due"]
    formats = ["", superscript, superscript, "", subscript, "", symbol, "", strike, ""]
    return "".join(map(create_run, texts, formats))


def create_word_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def create_word_field(instruction):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"/></w:r><w:r><w:instrText>{instruction}'
        '</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def create_word_paragraphs(*paragraphs, **parts):
    return create_docx("</w:p><w:p>".join(paragraphs), **parts)


def create_list_item(list_id, text, properties=""):
    numbering = f'<w:numPr><w:ilvl w:val="0"/><w:numId w:val="{list_id}"/></w:numPr>'
    return f"<w:pPr>{properties}{numbering}</w:pPr>{create_word_run(text)}"


def create_numbering(*levels):
    return "".join(
        f'<w:abstractNum w:abstractNumId="{number}"><w:lvl w:ilvl="0"><w:start w:val="{start}"/>'
        f'<w:numFmt w:val="{kind}"/><w:lvlText w:val="{text}"/><w:rPr><w:rFonts w:ascii="{font}"/>'
        f'</w:rPr></w:lvl></w:abstractNum><w:num w:numId="{number}">'
        f'<w:abstractNumId w:val="{number}"/></w:num>'
        for number, (start, kind, text, font) in enumerate(levels, start=1)
    )


def create_positioned_pdf(cells, prefix="", suffix=""):
    """Each cell is x, y and text, in the order of writing."""
    operators = "".join(f"BT /F 12 Tf {x} {y} Td ({text}) Tj ET " for x, y, text in cells)
    return create_pdf(f") Tj ET {prefix} {operators} {suffix} BT (")


ODF_STYLES = "".join(
    f'<style:style style:name="{name}" style:family="text"><style:text-properties {properties}/>'
    "</style:style>"
    for name, properties in {
        "up": 'style:text-position="33% 58%"',
        "down": 'style:text-position="sub"',
        "greek": 'style:font-name="Symbol"',
        "gone": 'style:text-line-through-style="solid"',
    }.items()
)
ODF_PARAGRAPH = "<text:p>{}</text:p>".format(
    create_sentence(
        lambda text, name: f'<text:span text:style-name="{name}">{text}</text:span>',
        *("up", "down", "greek", "gone"),
    )
)
WORD_STYLES = (
    '<w:style w:styleId="Up"><w:rPr><w:vertAlign w:val="superscript"/></w:rPr></w:style>'
    '<w:style w:styleId="Power"><w:basedOn w:val="Up"/></w:style>'
)
SENTENCE_DOCUMENTS = {
    "word": create_docx(
        create_sentence(
            create_word_run,
            '<w:rStyle w:val="Power"/>',
            '<w:vertAlign w:val="subscript"/>',
            '<w:rFonts w:ascii="Symbol"/>',
            "<w:dstrike/>",
        ),
        styles=WORD_STYLES,
    ),
    "rtf": rb"{\rtf1{\fonttbl{\f0 Arial;}{\f1\fcharset2{\*\panose 05}Symbol;}}\f0 10{\up6 1}"
    rb"\super 2\nosupersub  H{\sub 2}O 5 {\f1 \'6d}g {\striked1 not }due}",
    "presentation": create_pptx(
        create_sentence(
            lambda text, properties: f"<r><rPr{properties or '>'}</rPr><t>{text}</t></r>",
            ' baseline="30000">',
            ' baseline="-25%">',
            '><latin typeface="Symbol"/>',
            ' strike="sngStrike">',
        )
    ),
    "opendocument": create_opendocument("text", ODF_PARAGRAPH, ODF_STYLES),
    "spreadsheet": create_xlsx(
        Sheet='<row><c t="inlineStr"><is>{}</is></c></row>'.format(
            create_sentence(
                lambda text, xml: f'<r><rPr>{xml}</rPr><t xml:space="preserve">{text}</t></r>',
                '<vertAlign val="superscript"/>',
                '<vertAlign val="subscript"/>',
                '<rFont val="Symbol"/>',
                "<strike/>",
            )
        )
    ),
    "web_page": f"<style>{STYLESHEET}</style><div>{HTML_SENTENCE}</div>".encode(),
    "epub": create_epub(HTML_SENTENCE, stylesheet=STYLESHEET),
}


@pytest.mark.parametrize("converter", SENTENCE_DOCUMENTS)
def test_exponents_symbol_fonts_and_struck_text_are_kept(converter):
    assert convert(converter, SENTENCE_DOCUMENTS[converter]).split("\n")[-1] == SENTENCE


def test_symbol_tables_are_aligned_and_unknown_symbols_are_not_letters():
    assert decode_symbols("mW\xb1\xb3\xb4\xd6\xe5\xf2\uf06d", "ABCDEF+SymbolMT") == "μΩ±≥×√∑∫μ"
    assert decode_symbols("\xfe\xa8a", "Wingdings") == "☑☐\ufffd"
    assert decode_symbols("R", "Wingdings 2") == "☑"
    assert decode_symbols("mg", "Segoe UI Symbol") == "mg"


def test_word_table_keeps_columns_of_merged_cells_and_late_rows():
    def create_row(*texts, first_cell="", row=""):
        cells = "".join(
            f"<w:tc><w:tcPr>{first_cell * (index == 0)}</w:tcPr>"
            f"<w:p>{create_word_run(text)}</w:p></w:tc>"
            for index, text in enumerate(texts)
        )
        return f"<w:tr><w:trPr>{row}</w:trPr>{cells}</w:tr>"

    rows = [
        create_row("Region", "Units", "Price"),
        create_row("North", "5", "10", first_cell='<w:vMerge w:val="restart"/>'),
        create_row("", "7", "20", first_cell="<w:vMerge/>"),
        create_row("Old", "0", "0", row="<w:del/>"),
        create_row("8", "30", row='<w:gridBefore w:val="1"/>'),
        create_row("a|b", "60", first_cell='<w:gridSpan w:val="2"/>'),
    ]
    text = convert("word", create_docx(f"</w:p><w:tbl>{''.join(rows)}</w:tbl><w:p>"))
    assert text == f"{TABLE}\n|  | 8 | 30 |\n| a\\|b |  | 60 |"


def test_word_lists_keep_their_numbers_and_checkboxes():
    numbering = create_numbering(
        (3, "decimal", "%1.", "Arial"),
        (4, "upperRoman", "%1.", "Arial"),
        (1, "bullet", "\uf0fe", "Wingdings"),
        (1, "bullet", "☐", "Arial"),
    )
    data = create_word_paragraphs(
        create_list_item(2, "Fees", '<w:outlineLvl w:val="0"/>'),
        create_list_item(1, "Pay"),
        create_word_run("A remark."),
        *(
            create_list_item(*item)
            for item in [(1, "Cancel"), (3, "Tea"), (4, "Coffee"), (2, "End")]
        ),
        numbering=numbering,
    )
    assert [line for line in convert("word", data).split("\n") if line] == (
        ["# IV. Fees", "3. Pay", "A remark.", "4. Cancel", "- ☑ Tea", "- ☐ Coffee", "V. End"]
    )


@pytest.mark.parametrize(
    ("xml", "expected_text", "expected_note"),
    [
        ('<w:r><w:sym w:font="Symbol" w:char="F0B3"/><w:t>3</w:t></w:r>', "≥3", ""),
        (
            '<w:r><w:rPr><w:rFonts w:ascii="Symbol"/></w:rPr>'
            '<w:sym w:font="Symbol" w:char="F0B8"/></w:r>',
            "÷",
            "",
        ),
        (r'<w:fldSimple w:instr="SYMBOL 109 \f Symbol"/>' + create_word_run("g"), "μg", ""),
        (create_word_field(r'SYMBOL 0xB3 \f "Symbol" \s 12') + create_word_run("3"), "≥3", ""),
        (create_word_field(r"EQ \f(1,2)") + create_word_run("g"), "g", "without 1 equation"),
        ("<w:r><w:t>3</w:t><w:noBreakHyphen/><w:t>5</w:t></w:r>", "3-5", ""),
        (create_word_run("2") + create_word_run("8", '<w:position w:val="8"/>'), "2^{8}", ""),
        (create_word_run(r"a_b [x] \ &lt;i&gt; *"), r"a_b [x] \ <i> *", ""),
        (
            "<w:r><w:fldChar><w:ffData><w:checkBox><w:default w:val='0'/><w:checked/></w:checkBox>"
            "</w:ffData></w:fldChar></w:r>" + create_word_run("Tea"),
            "☒ Tea",
            "",
        ),
        (
            f"<w:r><w:ruby><w:rt>{create_word_run('hàn')}</w:rt>"
            f"<w:rubyBase>{create_word_run('汉')}</w:rubyBase></w:ruby></w:r>",
            "汉(hàn)",
            "",
        ),
        (
            f"<w:del><w:r><w:delText>1</w:delText></w:r></w:del><w:ins>{create_word_run('2')}</w:ins>"
            + create_word_run("0", "<w:vanish/>"),
            "2",
            "without hidden text, 1 tracked deletion",
        ),
    ],
    ids=[
        "symbol",
        "symbol in symbol font",
        "simple symbol field",
        "symbol field",
        "equation field",
        "hyphen",
        "raised",
        "no escapes",
        "checkbox",
        "ruby",
        "deleted and hidden",
    ],
)
def test_word_inline_content_is_kept_or_named(xml, expected_text, expected_note):
    assert convert_with_note("word", create_docx(xml)) == (expected_text, expected_note)


@pytest.mark.parametrize(
    ("source", "expected_text", "expected_note"),
    [
        (r"a{\super\chftn{\footnote\pard Tax 10{\super 3}}}", "a[^1]\n\n[^1]: Tax 10^{3}", ""),
        (r"{\deleted 1}2{\v 3}", "2", "without tracked deletions, hidden text"),
        (
            r"{\header Draft}a{\*\annotation b}",
            "a [Comment: b]",
            "without page headers and footers",
        ),
        (r"{\super\up0 \u8722?3}质数", "^{−3}质数", ""),
        (r"10{\super\endash 3} it\rquote s{\v\emdash}", "10^{–3} it’s", "without hidden text"),
        (
            r"{\fonttbl{\f0 Arial;}{\f3\fcharset2 Symbol;}}\f0 5 "
            r'{\field{\*\fldinst SYMBOL 109 \\f "Symbol" \\s 12}{\fldrslt\f3\fs24}}g '
            r'{\f3{\field{\*\fldinst SYMBOL 184 \\f "Symbol"}{\fldrslt\f3}}}',
            "5 μg ÷",
            "",
        ),
    ],
    ids=[
        "footnote",
        "deleted and hidden",
        "comment",
        "unicode",
        "named characters",
        "symbol field",
    ],
)
def test_rtf_inline_content_is_kept_or_named(source, expected_text, expected_note):
    data = f"{{\\rtf1\\ansi {source}}}".encode()
    assert convert_with_note("rtf", data) == (expected_text, expected_note)


def test_word_header_and_comment_keep_struck_text():
    paragraph = f"<w:p>{create_word_run('not', '<w:strike/>')}{create_word_run(' due')}</w:p>"
    data = create_docx(
        '<w:r><w:t>a</w:t><w:commentReference w:id="1"/></w:r>',
        comments=f'<w:comment w:id="1" w:author="A">{paragraph}</w:comment>',
        header1=paragraph,
    )
    assert convert("word", data) == "[Page header] ~~not~~ due\n\na [Comment by A: ~~not~~ due]"


def test_opendocument_comment_keeps_numbers_apart():
    comment = "<text:p>5<text:tab/>10<text:line-break/>2<text:s/>3</text:p>"
    body = f"<text:p><office:annotation>{comment}</office:annotation></text:p>"
    assert convert("opendocument", create_opendocument("text", body)).endswith(": 5 10 2 3]")


def test_workbook_keeps_every_digit_of_an_identifier():
    data = create_xlsx(S="<row><c><v>4111111111111112</v></c></row>")
    assert convert("spreadsheet", data) == "## S\n4111111111111112"


@pytest.mark.parametrize(
    ("template", "encoding"),
    [
        ('<meta charset="ISO-8859-7">\n<p>{}', "iso-8859-7"),
        ('<meta http-equiv=Content-Type content="text/html; charset=windows-1253">\n{}', "cp1253"),
        ("Content-Type: text/html; charset=iso-8859-7\n\n<p>{}", "iso-8859-7"),
        ('<meta charset="iso-8859-7">\n<p>{}', "utf-8"),
        ('<meta charset="ISO-2022-JP">\n<p>{}', "iso-2022-jp"),
        ("Content-Type: text/html; charset=iso-2022-jp\n\n<p>{}", "iso-2022-jp"),
        ('<meta charset="unknown">\n<p>{}', "utf-8"),
    ],
    ids=["charset", "http-equiv", "mhtml", "saved as UTF-8", "JIS", "JIS mhtml", "unknown charset"],
)
def test_html_is_decoded_with_its_declared_charset(template, encoding):
    assert convert("web_page", template.format("5 μg").encode(encoding)) == "5 μg"


def test_html_that_wrongly_declares_utf8_has_its_encoding_detected():
    data = '<meta charset="UTF-8">\n<p>读取配置文件'.encode("gb18030")
    assert convert("web_page", data) == "读取配置文件"


def test_iso_2022_jp_keeps_half_width_katakana_and_marks_unknown_characters():
    data = "<meta charset=iso-2022-jp><p>ｶﾅ".encode("iso2022_jp_ext") + b"\x1b$B-!\x1b(B 5"
    assert convert("web_page", data) == "ｶﾅ\ufffd 5"


def test_web_archive_is_decoded_with_its_declared_charset():
    resource = {
        "WebResourceData": "<p>日本語".encode("iso-2022-jp"),
        "WebResourceTextEncodingName": "ISO-2022-JP",
    }
    data = plistlib.dumps({"WebMainResource": resource}, fmt=plistlib.FMT_BINARY)
    assert convert("web_page", data) == "日本語"


@pytest.mark.parametrize(
    ("source", "expected_text", "expected_note"),
    [
        (r"{\object\objemb{\*\objdata 01}}", "ab", "without 1 embedded object"),
        (r"{\object{\*\objdata 01}{\result 5}}", "a5b", "without 1 embedded object"),
        (r"{\pict\dibitmap0 01}", "a[image left out]b", "without 1 image"),
        (r"{\pict\pngblip\bin3 }{x}", "a[image left out]b", "without 1 image"),
        (
            r"{\*\shppict{\pict\pngblip 89}}{\nonshppict{\pict\wmetafile8 01}}",
            "a[image left out]b",
            "without 1 image",
        ),
        (r"{\shp{\*\shpinst{\sp{\sn pib}{\sv {\pict\pngblip 89}}}}}", "ab", "without 1 image"),
        (r"{\*\do\dptxbx{\dptxbxtext 5}}", "ab", "without 1 text box"),
    ],
    ids=["object", "object with text", "bitmap", "binary", "two formats", "floating", "text box"],
)
def test_rtf_objects_and_pictures_are_named(source, expected_text, expected_note):
    data = f"{{\\rtf1\\ansi a{source}b}}".encode()
    assert convert_with_note("rtf", data) == (expected_text, expected_note)


@pytest.mark.parametrize(
    ("format_code", "value", "expected"),
    [
        ("yyyy-mm-dd hh:mm", 1.5, "1900-01-01 12:00:00"),
        ("yyyy-mm-dd hh:mm", 100.25, "1900-04-09 06:00:00"),
        ("h:mm", 0.9999999999, "24:00:00"),
        ("h:mm", 1, "24:00:00"),
        ("h:mm", 61.5, "1476:00:00"),
        ("h:mm", 400.5, "9612:00:00"),
        ("h:mm", 45000.5, "2023-03-15 12:00:00"),
        ("d hh:mm", 1.5, "36:00:00"),
        ("[h]:mm", 45000.5, "1080012:00:00"),
    ],
)
def test_workbook_number_format_distinguishes_date_from_duration(format_code, value, expected):
    styles = (
        f'<numFmts><numFmt numFmtId="164" formatCode="{format_code}"/></numFmts>'
        '<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/></cellXfs>'
    )
    data = create_xlsx(styles, S=f'<row><c s="1"><v>{value}</v></c></row>')
    assert convert("spreadsheet", data) == f"## S\n{expected}"


def test_binary_workbook_reads_a_time_in_1900_as_a_duration():
    assert _restore_duration(datetime(1900, 1, 1, 12)) == timedelta(hours=36)
    assert _restore_duration(value := datetime(2020, 1, 1, 12)) == value


def test_opendocument_workbook_keeps_date_time_in_1900():
    cell = '<table:table-cell office:value-type="date" office:date-value="1900-03-01T12:00:00"/>'
    assert convert("spreadsheet", create_ods(cell)) == "## Sheet1\n1900-03-01 12:00:00"


def test_slides_keep_their_numbers_when_one_is_hidden():
    data = create_pptx(*(f"<r><t>{text}</t></r>" for text in "abc"), hidden_index=1)
    expected = ("[Slide 1]\n\na\n\n[Slide 3]\n\nc", "without 1 hidden slide")
    assert convert_with_note("presentation", data) == expected
    frame = f"<draw:frame><draw:text-box>{ODF_PARAGRAPH}</draw:text-box></draw:frame>"
    page = f"<draw:page>{frame}</draw:page>"
    data = create_opendocument("presentation", page * 2, ODF_STYLES)
    assert convert("opendocument", data) == f"[Slide 1]\n\n{SENTENCE}\n\n[Slide 2]\n\n{SENTENCE}"


def test_epub_is_read_in_spine_order_and_drm_is_refused():
    data = create_epub('<h1>一</h1><a id="x"/>', '<p>two</p><img src="a.png"/>')
    assert convert_with_note("epub", data) == ("# 一\n\ntwo", "without 1 image")
    encryption = '<encryption><CipherReference URI="book/text/part%200.xhtml"/></encryption>'
    with pytest.raises(ConversionError, match="DRM"):
        convert("epub", create_epub("a", other_files={"META-INF/encryption.xml": encryption}))


def test_workbook_keeps_negative_times_and_struck_cells_and_names_unsaved_formulas():
    styles = (
        '<fonts><font/><font><strike/></font></fonts><cellXfs><xf numFmtId="0"/><xf numFmtId="20"/>'
        '<xf numFmtId="14"/><xf numFmtId="46"/><xf numFmtId="0" fontId="1"/></cellXfs>'
    )
    cells = "".join(
        f'<c r="{column}3" s="{style}"><v>{value}</v></c>'
        for column, style, value in zip(
            "BCDEFG", "123141", [-0.25, -1, 1.5, 1.25, 9, 0.5], strict=True
        )
    )
    data = create_xlsx(styles, S=f'<row r="3">{cells}<c r="H3"><f>B3*2</f><v/></c></row>')
    text, note = convert_with_note("spreadsheet", data)
    assert text.rstrip(",") == "## S\n-06:00:00,-1,36:00:00,30:00:00,~~9~~,12:00:00"
    assert note == "without number formats, 1 unsaved formula result"


def test_opendocument_workbook_keeps_negative_times_and_struck_cells():
    cells = (
        '<table:table-cell office:value-type="time" office:time-value="-PT06H00M00S"/>'
        '<table:table-cell table:style-name="gone" office:value-type="float" office:value="9">'
        "<text:p>9</text:p></table:table-cell>"
    )
    assert convert("spreadsheet", create_ods(cells, ODF_STYLES)) == "## Sheet1\n-06:00:00,~~9~~"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        (
            "<table><tr><th>Region<th>Units<th>Price<tr><td rowspan=2>North<td>5<td>10"
            "<tr><td>7<td>20</table>",
            TABLE,
        ),
        ("<ol start=3 type=a><li>x<li value=7>y<li>z</ol>", "c. x\ng. y\nh. z"),
        ("<input type=checkbox checked>Tea <input type=radio>Coffee", "☒ Tea ☐ Coffee"),
        (
            "<math><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math>",
            r"$\frac{1}{x^{2}}$",
        ),
        ("<p>Shop</p><main><p>The text.</p><div class='ad'>Buy</div></main>", "The text."),
        ("<div class='sidebar'>All of the text.</div>", "All of the text."),
        ("<ol reversed><li>x<li>y</ol>", "2. x\n1. y"),
        ("<ul><li>a<ul><li><p>b</p><p>c</p></ul><li>d</ul>", "- a\n  - b\n    c\n- d"),
        ("<header>5</header><aside>10</aside><details><summary>1</summary>2", "5\n\n10\n\n1\n\n2"),
        ("<span style='display: none'>0005</span>5 kg", "5 kg"),
        (
            "<table><tr><th>Region<th>Units<th>Price<form><tr><td rowspan=2>North<td>5<td>10</tr>"
            "</form><tr><form><td>7<td>20</td></form></table>",
            TABLE,
        ),
        (
            "<table><tr><th><font>Region<th><font>Units<th><font>Price"
            "<tr><td rowspan=2><span>North<td><span>5<td><span>10<tr><td><span>7<td>20</table>",
            TABLE,
        ),
        ("<table role=presentation><td><h2>a</h2><p>b<td>c</table>", "## a\n\nb\n\nc"),
        ("<h3><button>Why?</button></h3><h3>So<button>Copy</button></h3>", "### Why?\n\n### So"),
        ("<s><p>Not due.</p></s><p>Due.", "~~Not due.~~\n\nDue."),
        ("<pre><code>if a:\n\t<b>b</b>  *= 2\n</code></pre>", "```\nif a:\n\tb  *= 2\n```"),
        ("<pre><div>a</div><div>  b</div></pre>", "```\na\n  b\n```"),
        ("<p><b>a </b><i>b</i>  <code>c<b>d</b></code><br>\n  <q>e</q>", '**a** *b* `cd`\n"e"'),
        ("<blockquote>a<br>b</blockquote><dl><dt>c<dd>d</dl>", "> a\n> b\n\nc\n\n: d"),
        ("<select><option>a<option selected>b</select> <input value=3>", "b 3"),
        ("<svg><title>Icon</title></svg><p>a</p></body></html><p>b", "a\n\nb"),
        ("<font>a" * 500, "a" * 500),
        ("<!-- nothing -->", ""),
    ],
    ids=[
        "rowspan",
        "list",
        "checkbox",
        "mathml",
        "main",
        "misnamed content",
        "reversed list",
        "nested list",
        "adjacent blocks",
        "sort key",
        "form in table",
        "unclosed tags in cells",
        "layout table",
        "button in heading",
        "struck paragraph",
        "code",
        "code lines",
        "inline formats",
        "quote and definition",
        "form values",
        "after end tag",
        "unclosed tags",
        "empty",
    ],
)
def test_html_structure_is_kept(html, expected):
    assert convert("web_page", html.encode()) == expected


def parse_table(text):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.split("\n")]
    return [row for row in rows if row and row[0] != "---"]


@pytest.mark.parametrize("seed", range(20))
def test_html_cell_stays_in_its_column_under_any_spans(seed):
    generator = random.Random(seed)
    size, covered, positions, html = 5, set(), {}, ""
    for row in range(size):
        html += "<tr>"
        for column in range(size):
            if (row, column) not in covered:
                height = generator.randint(1, min(3, size - row)) if column else 1
                is_wide = column + 1 < size and (row, column + 1) not in covered
                width = generator.randint(1, 1 + is_wide)
                covered |= {(row + y, column + x) for y in range(height) for x in range(width)}
                positions[text := str(100 + len(positions))] = row, column
                html += f"<td rowspan={height} colspan={width}>{text}"
    grid = parse_table(convert("web_page", f"<table>{html}</table>".encode()))
    found = {text: (y, x) for y, row in enumerate(grid) for x, text in enumerate(row)}
    assert {text: found[text] for text in positions} == positions


@pytest.mark.parametrize("seed", range(30))
def test_pdf_cell_stays_in_its_column_beside_blank_cells(seed):
    generator = random.Random(seed)
    expected = [["Item", "Debit", "Credit", "Fee"]]
    for name in ("Rent", "Tax refund", "Salary"):
        columns = generator.sample(range(3), generator.randint(1, 3))
        amounts = (str(generator.randint(1, 9999)) * (index in columns) for index in range(3))
        expected.append([name, *amounts])
    is_right_aligned, is_by_column, is_rotated = seed % 2, seed % 3 == 0, seed % 5 == 0
    cells = [
        (
            x * 100 + (80 - 6.67 * len(text)) * (is_right_aligned and text.isdigit()),
            150 - y * 16,
            text,
        )
        for y, row in enumerate(expected)
        for x, text in enumerate(row)
        if text
    ]
    if is_by_column:
        cells.sort(key=lambda cell: cell[0] // 100)
    cells = [(0, 180, "Statement"), *cells, (0, 70, "Thanks")]
    text = convert("pdf", create_positioned_pdf(cells, "0 1 -1 0 200 0 cm" * is_rotated))
    assert parse_table(text) == expected
    assert text.startswith("Statement\n") and text.endswith("\nThanks")


def test_pdf_wrapped_description_does_not_end_table():
    description = "and a second line that is as wide as prose"
    cells = [(0, 150, "Item"), (300, 150, "Debit"), (400, 150, "Credit"), (0, 135, "Rent")]
    cells += [(300, 135, "500"), (0, 120, description), (0, 105, "Refund"), (400, 105, "500")]
    assert parse_table(convert("pdf", create_positioned_pdf(cells)))[-1] == ["Refund", "", "500"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("30 103.5 m 47 103.5", "is ~~not~~ due"),
        ("30 98 m 47 98", "is not due"),
        ("0 103.5 m 190 103.5", "is not due"),
    ],
    ids=["strike", "underline", "border"],
)
def test_pdf_line_through_text_strikes_it(rule, expected):
    cells = [(18, 100, "is"), (30, 100, "not"), (50, 100, "due")]
    assert convert("pdf", create_positioned_pdf(cells, suffix=f"{rule} l S")) == expected


def test_pdf_right_to_left_ligature_keeps_letter_order():
    assert convert("pdf", create_pdf("abc", to_unicode={"a": "م", "b": "لا", "c": "س"})) == "سلام"


@needs_documents
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, "| 7 | 20 |") for name in ("merged_down.docx", "rowspan.html")),
        ("late_row.docx", "|  | 7 | 20 |"),
        ("blank_cells.pdf", "| Rent | 500 |  |\n| Refund |  | 500 |"),
        *((name, "☒ Tea") for name in ("checkboxes.docx", "tick_bullets.docx")),
        ("symbol_font.docx", "5 μg"),
        ("double_strike.docx", "~~not~~"),
        ("marks.rtf", "10^{3} m, and ~~not~~ due.[^1]\n\n[^1]: Before tax."),
        ("resumed_list.docx", "3. Cancel"),
        ("list_start.docx", "3. Pay"),
        ("numbered_headings.docx", "2. Fees"),
        ("smartart.docx", "Order parts"),
        ("negative_time.xlsx", "-06:00:00\n-1"),
        ("lam_alef.pdf", "سلام"),
    ],
)
def test_sample_keeps_its_meaning(name, expected):
    converters = {"docx": "word", "html": "web_page", "xlsx": "spreadsheet"}
    suffix = name.rpartition(".")[2]
    data = (DOCUMENTS_DIRECTORY / "misread" / name).read_bytes()
    assert expected in convert(converters.get(suffix, suffix), data)
