"""Text layout, without an app."""

import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from mlxchat.markup import incremental_parser
from mlxchat.markup.block_parser import extract_code_blocks
from mlxchat.tui.widgets.transcript import wrapping
from mlxchat.tui.widgets.transcript.markdown_layout import MarkdownRowBuilder
from mlxchat.tui.widgets.transcript.plain_layout import PlainRowBuilder
from mlxchat.tui.widgets.transcript.text_layout import IncrementalLayout
from mlxchat.tui.widgets.transcript.wrapping import SourceText, Span, wrap_spans
from tests.support.recorded import needs_r1, read_traces

SYNTAX_FRAGMENTS = [
    *("\n", "\n", "\n", "\n\n", "\r\n", " ", "  ", "    ", "\t", "- ", "> ", "# ", "---", "***"),
    *("```\n", "~~~\n", "`", "**", "*", "_", "|", " | ", "\n|-|-|\n", "[", "]", "<", ">", "\\"),
    *("\\(", "\\)", "\\[", "\\]", "$", "$$", "\x1b", "，", "👩‍🔬", "é"),
]
WORDS = ["Q", "ZZ ", "汉", "字字字", "WWWWWWWWWWWWWWWWWWWWWWWWW"]
OTHER_FRAGMENTS = [
    "1. ",
    "```c\n",
    "/*",
    "x^2",
    "```md\n",
    "\\[\\frac{a}{b}\\]",
    "\\boxed{",
    "}",
    "[a][b]",
    "\n[b]: http://b.example\n",
]
texts = st.lists(st.sampled_from(SYNTAX_FRAGMENTS + WORDS * 3 + OTHER_FRAGMENTS), max_size=70).map(
    "".join
)
builder_types = st.sampled_from(
    [
        MarkdownRowBuilder,
        MarkdownRowBuilder,
        PlainRowBuilder,
        partial(PlainRowBuilder, is_user_text=True),
    ]
)


def lay_out_text(text, width=40, builder_type=MarkdownRowBuilder):
    return IncrementalLayout(partial(builder_type, width)).update_text(text)


def render_lines(*arguments, **options):
    return [row.text.rstrip() for row in lay_out_text(*arguments, **options)]


def get_style_names(word, text):
    spans = [span for row in lay_out_text(text) for span in row.spans]
    return next(span.style.split() for span in spans if word in span.text)


def get_source_text(rows):
    """The text of the rows, with each formula as its source."""
    spans = [span for row in rows for span in row.spans]
    sources = {
        id(span.copy_text): span.copy_text
        for span in spans
        if isinstance(span.copy_text, SourceText)
    }
    plain = [span.text for span in spans if not isinstance(span.copy_text, SourceText)]
    return "".join([*plain, *sources.values()])


@pytest.fixture(params=[8, incremental_parser.CHUNK_LENGTH], ids=["short chunks", "default chunks"])
def chunk_length(request, monkeypatch):
    monkeypatch.setattr(incremental_parser, "CHUNK_LENGTH", request.param)


@given(texts, st.lists(st.integers(0, 400)), st.integers(16, 90), builder_types)
def test_rows_are_independent_of_chunking(chunk_length, text, offsets, width, builder_type):
    layout = IncrementalLayout(partial(builder_type, width))
    for offset in sorted(offsets):
        layout.update_text(text[:offset], is_streaming=True)
    assert layout.update_text(text) == lay_out_text(text, width, builder_type)


@given(texts, st.integers(24, 90), builder_types)
def test_no_letter_is_lost_and_no_row_overflows(chunk_length, text, width, builder_type):
    rows = lay_out_text(text, width, builder_type)
    for letter in "QZW汉字␛":
        assert get_source_text(rows).count(letter) == text.replace("\x1b", "␛").count(letter)
    assert all(cell_len(row.text.rstrip(" ")) <= width for row in rows)


@given(st.text(st.sampled_from("ab  汉，（é\u0301👩\u200d🔬"), max_size=200), st.integers(2, 30))
def test_wrapping_keeps_every_character_in_order(text, width):
    assert "".join(row.text for row in wrap_spans([Span(text[:7]), Span(text[7:])], width)) == text


@needs_r1
def test_recorded_answers_have_the_same_letters_as_commonmark():
    def extract_letters(text):
        return sorted(re.findall(r"[^\W\d_]", text))

    answers = [trace["output"].split("</think>")[1] for trace in read_traces() if trace["closed"]]
    for answer in answers:
        layout = IncrementalLayout(partial(MarkdownRowBuilder, 61))
        for offset in range(0, len(answer), 97):
            layout.update_text(answer[:offset], is_streaming=True)
        assert layout.update_text(answer) == lay_out_text(answer, 61)
        expected = [
            token.info * token.block + token.content + token.attrs.get("href", "")
            for block in MarkdownIt("commonmark", {"html": False}).parse(answer)
            for token in block.children or [block]
        ]
        assert extract_letters(get_source_text(layout.rows)) == extract_letters("".join(expected))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Plan ##\nfirst\nsecond\n\n\n\nthird", ["Plan", "first", "second", "", "third"]),
        ("- a\n  - b\n\n    c\n- d", ["• a", "  ◦ b", "", "    c", "• d"]),
        ("1. a\n  - b\n1. c\n\n1. d", ["1. a", "   • b", "2. c", "", "3. d"]),
        ("7. a\n\ntext\n\n8. b\n10. c", ["7. a", "", "text", "", "8. b", "10. c"]),
        ("> a\nlazy\n>\n> - b\n\nc", ["▎ a", "▎ lazy", "▎", "▎ • b", "", "c"]),
        ("1. a\n   ```\nx\n   ```\n2. b", ["1. a", "", "     x", "", "2. b"]),
        ("````\n```\n# x\n```\n````", ["", "  ```", "  # x", "  ```", ""]),
        ("a\n\n    x\n\n    y\n\nb", ["a", "", "", "  x", "", "  y", "", "", "b"]),
        ("a | b\nno table", ["a | b", "no table"]),
        ("**bold\nstill** and 2*3*4", ["bold", "still and 2*3*4"]),
        ("vector<int> <b>x</b> [red]y[/] &lt;", ["vector<int> <b>x</b> [red]y[/] &lt;"]),
        ("\x1b[2J\x9b\u202e", ["␛[2J\\x9b\\u202e"]),
        ("[a](http://a.example/中) <http://b.c>", ["a (http://a.example/中) http://b.c"]),
        ("[a][1] m[i][1]\n\n[1]: http://a.b", ["a (http://a.b) m[i][1]", "", "[1]: http://a.b"]),
        ("costs $5 and $6, `\\(x^2\\)`", ["costs $5 and $6, \\(x^2\\)"]),
        ("\\(\\nosuch{x}\\) and \\(y^", ["\\(\\nosuch{x}\\) and \\(y^"]),
        ("- so\n\\[\nx^2\n- 1\n\\]\n- b", ["• so", "      x² - 1", "• b"]),
    ],
)
def test_markdown_blocks(text, expected):
    assert render_lines(text) == expected


def test_formulas_render_and_boxes_are_styled():
    text = r"So \(x^2 = 9\) and \[\boxed{\frac{3}{4}}\]"
    assert render_lines(text) == ["So x² = 9 and", "     3/4"]
    assert get_style_names("3/4", text) == ["boxed"]


def test_plain_text_renders_math_but_not_markdown_or_code():
    text = "\n\n# **a** \\(x^2\\)\n\n\n```\n\\(x^2\\)\n```\n"
    assert render_lines(text, builder_type=PlainRowBuilder) == [
        "# **a** x²",
        "",
        "```",
        "\\(x^2\\)",
        "```",
    ]


def test_chinese_wraps_between_characters_but_not_before_punctuation():
    assert render_lines("我们先算一下，再看（结果）对不对", 12) == [
        "我们先算一",
        "下，再看（结",
        "果）对不对",
    ]


def test_table_aligns_wide_characters_and_keeps_bars_in_code_and_math():
    assert render_lines("| 名称 | n |\n|---|--:|\n| \\(|x|\\) | 3 |\n| `a|b` | 120 | more |") == [
        "名称 │   n │",
        "━━━━━┿━━━━━┿━━━━━",
        "|x|  │   3 │",
        "a|b  │ 120 │ more",
    ]


def test_wide_table_wraps_long_cells():
    assert render_lines("a|b\n-|-\n1|one two three four\n2|five", 15) == [
        "a │ b",
        "━━┿━━━━━━━━━━━━",
        "1 │ one two",
        "  │ three four",
        "──┼────────────",
        "2 │ five",
    ]


@pytest.mark.parametrize(
    ("code", "style"),
    [
        ('python\n"""a\nfor WORD\n"""\nreturn', "string"),
        ("js\n/* a\nfor WORD\n*/\nreturn", "comment"),
    ],
)
def test_multiline_strings_and_comments_are_highlighted(code, style):
    assert style in get_style_names("WORD", f"```{code}\n```")
    assert "keyword" in get_style_names("return", f"```{code}\n```")


def test_unclosed_bold_is_styled_while_streaming():
    (row,) = IncrementalLayout(partial(MarkdownRowBuilder, 40)).update_text(
        "a **bold wo", is_streaming=True
    )
    assert [(span.text, span.style.split()) for span in row.spans][-1] == ("bold wo", ["bold"])


def test_replaced_text_is_laid_out_again():
    layout = IncrementalLayout(partial(MarkdownRowBuilder, 40))
    layout.update_text("one\n\ntwo\n", is_streaming=True)
    assert layout.update_text("three", is_streaming=True) == lay_out_text("three")


@pytest.mark.parametrize("mark", ["> ", "- ", "*", "[", "|", "\\(", "`"])
def test_deep_nesting_keeps_its_text(mark):
    assert "end" in get_source_text(lay_out_text(mark * 3000 + "end"))


@pytest.mark.parametrize(
    ("builder_type", "head", "unit"),
    [
        (MarkdownRowBuilder, "", "1. **item** of a list\n"),
        (MarkdownRowBuilder, "- outer\n", "  - an inner item\n"),
        (MarkdownRowBuilder, "- a\n\n  a|b\n  -|-\n", "  one cell|another\n"),
        (MarkdownRowBuilder, "a|b\n-|-\n", "1|**bold**\n"),
        (MarkdownRowBuilder, "```python\n", "total = add(3, 4)\n"),
        (MarkdownRowBuilder, "```json\n", '{"one": "line"}, '),
        (MarkdownRowBuilder, "", "one *endless* paragraph "),
        (MarkdownRowBuilder, "** $ \\( ", "marks never closed "),
        (MarkdownRowBuilder, "", "没有空格也没有标点的一段话"),
        (PlainRowBuilder, "", "Wait, \\(x^2\\) again. "),
    ],
)
def test_update_cost_is_independent_of_text_length(monkeypatch, builder_type, head, unit):
    wrapped_lengths = []
    wrap_line = wrapping._wrap_line

    def count_and_wrap(spans, width):
        wrapped_lengths.append(sum(len(span.text) for span in spans))
        return wrap_line(spans, width)

    def measure_work(repeats):
        layout, text = IncrementalLayout(partial(builder_type, 80)), head + unit * repeats
        layout.update_text(text, is_streaming=True)
        wrapped_lengths.clear()
        for offset in range(0, len(unit) * 100, 16):
            layout.update_text(text + (unit * 100)[:offset], is_streaming=True)
        return sum(wrapped_lengths)

    monkeypatch.setattr(wrapping, "_wrap_line", count_and_wrap)
    assert 0 < measure_work(1000) < 1.3 * measure_work(200)


def test_long_table_has_all_its_rows():
    rows = render_lines("| a | b |\n|-|-|\n" + "".join(f"| {n} | x |\n" for n in range(2005)))
    assert "1998 │ x" in rows and "2004 │ x" in rows


def test_two_dimensional_formula_is_separated_from_the_text_by_one_blank_row():
    text = "So:\n\\[\\frac{a}{b}\\]\n\n\\[\\frac{c}{d}\\]\nDone."
    first, second = (["     " + top, "    ───", "     " + bottom] for top, bottom in ("ab", "cd"))
    assert render_lines(text, 60) == ["So:", "", *first, "", *second, "", "Done."]
    assert render_lines(text, 30) == ["So:", "    a/b", "", "    c/d", "Done."]


def test_box_keeps_the_rows_of_a_formula_aligned():
    assert render_lines(r"\[\boxed{x} = \frac{a}{b}\]", 60) == [
        "           a",
        "     x  = ───",
        "           b",
    ]


def test_line_break_in_a_table_cell():
    assert render_lines("a|b\n-|-\n1|2\n3|x<br>y") == [
        *["a │ b", "━━┿━━", "1 │ 2", "──┼──", "3 │ x", "  │ y"]
    ]


def test_plus_bullet_is_distinguishable_from_minus():
    assert render_lines("+ 5\n- 3") == ["+ 5", "• 3"]


def test_streamed_table_restores_its_rows_after_a_provisional_resize():
    layout, text = IncrementalLayout(partial(MarkdownRowBuilder, 40)), "a|b\n-|-\n1|2\n3|"
    layout.update_text(text + r"\(\alpha", is_streaming=True)
    layout.update_text(text + "\\(\\alpha\\)\n")
    assert [row.text for row in layout.rows] == ["a │ b", "━━┿━━", "1 │ 2", "3 │ α"]


@given(texts)
def test_displayed_code_is_the_extracted_code(text):
    text = text.replace("\x1b", "").replace("\t", " ")
    code_rows = [row for row in lay_out_text(text, 500) if row.fill_style]
    displayed = [span.text for row in code_rows for span in row.spans if span.copy_text is None]
    extracted = [block.code.replace("\n", "") for block in extract_code_blocks(text)]
    assert "".join(displayed) == "".join(extracted)
