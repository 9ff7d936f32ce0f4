import re
from html import unescape
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mlxchat.markup.block_parser import extract_code_blocks
from mlxchat.markup.github_renderer import render_github_markdown
from mlxchat.markup.html_renderer import render_markdown_html, render_plain_html
from mlxchat.markup.stream_renderer import MathStreamRenderer

GITHUB = MarkdownIt("commonmark").enable("table")


def strip_tags(html):
    return unescape(re.sub("<[^>]*>", "", html))


def render_stream(chunks):
    renderer = MathStreamRenderer()
    return "".join([*map(renderer.feed, chunks), renderer.flush()])


@pytest.mark.parametrize(
    "text",
    [
        r"C:\Users\me\.ssh, \\host\_a and C:\logs\*.txt",
        r"\d+\.\d+ and the regex \[a-z\] or \(.*\)",
        r"handlers[i](x), a_b_, ~/x ~/y and \(\nosuch\)",
    ],
)
def test_backslashes_survive_every_renderer(text):
    assert strip_tags(render_markdown_html(text)).strip() == text
    assert strip_tags(render_plain_html(text)) == text
    assert render_stream(text) == text
    github_text = strip_tags(GITHUB.render(render_github_markdown(text))).strip()
    assert github_text == text.replace(r"\(\nosuch\)", r"$\nosuch$")


@pytest.mark.parametrize(
    "text",
    [
        "1. Run:\n   ```\n   a\nb\n   ```\nProse.",
        "```markdown\n# T\n```python\na\n```\n```\nProse.",
        "> - x\n>   ~~~\n>   a\n>\n>   b\n>   ~~~\n\nProse.\n\n    c",
    ],
)
def test_exports_have_the_code_blocks_of_the_transcript(text):
    expected = [block.code + "\n" for block in extract_code_blocks(text)]
    for html in (render_markdown_html(text), GITHUB.render(render_github_markdown(text))):
        blocks = re.findall(r"(?s)<pre>.*?</pre>", html)
        assert [strip_tags(block) for block in blocks] == expected
        assert "Prose." in html


def test_html_lists_keep_their_numbers_and_nesting():
    html = render_markdown_html("7. a\n   - b\n\n9. c\n+ d")
    assert html.replace("\n", "") == (
        '<ol><li value="7"><p>a</p><ul><li><p>b</p></li></ul></li><li value="9"><p>c</p></li></ol>'
        '<ul><li class="plus"><p>d</p></li></ul>'
    )


def test_github_table_keeps_surplus_cells_and_line_breaks():
    assert render_github_markdown("a|b\n-|-:\n1<br>2|\\(|x|\\)|3").split("\n") == [
        "| a | b |  |",
        "| --- | --: | --- |",
        r"| 1<br>2 | $`\|x\|`$ | 3 |",
    ]


def test_github_table_keeps_double_bars_in_formulas():
    assert r"$`\Vert x\Vert`$" in render_github_markdown("a|b\n-|-\n1|\\(\\|x\\|\\)")


STREAM_CASES = [
    (r"\$x$ \\(y\\)", r"\$x$ \\(y\\)"),
    (r"So \(x^2 = 9\), $y_1$ and \boxed{4}.", "So x² = 9, y₁ and ⟦4⟧."),
    ("**So**:\n\\[\n\\frac{a}{b}\n\\]\nDone.", "**So**:\n     a\n    ───\n     b\nDone."),
    (r"Then \[x^2\] follows.", "Then \n    x²\nfollows."),
    (
        "`\\(x^2\\)` and\n```tex\n\\(x^2\\)\n```\n\\(x^2\\)",
        "`\\(x^2\\)` and\n```tex\n\\(x^2\\)\n```\nx²",
    ),
    ("$5 and $10\n\\(\\nosuch\\) \\(x", "$5 and $10\n\\(\\nosuch\\) \\(x"),
]


@pytest.mark.parametrize(("text", "expected"), STREAM_CASES)
def test_stream_renders_formulas_outside_code(text, expected):
    assert render_stream([text]) == expected
    assert render_stream(text) == expected


@given(st.sampled_from(STREAM_CASES), st.lists(st.integers(0, 50)))
def test_stream_output_is_independent_of_chunking(case, offsets):
    text, expected = case
    offsets = [0, *sorted(offsets), len(text)]
    assert render_stream(text[start:end] for start, end in pairwise(offsets)) == expected


def test_stream_does_not_delay_text_outside_formulas():
    renderer = MathStreamRenderer()
    assert renderer.feed("It is \\(x") == "It is "
    assert renderer.feed("^2\\) or ") == "x² or "
    assert renderer.feed("so") == "so"
