import re
import sys
from collections import Counter
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.markup import block_events as events
from mlxchat.markup.block_parser import CodeBlock, extract_code_blocks, parse_blocks
from mlxchat.markup.html_renderer import render_markdown_html
from mlxchat.markup.inline_parser import parse_inline
from mlxchat.markup.math_delimiters import MAX_NESTING, find_formulas
from mlxchat.markup.table_syntax import MAX_COLUMNS


def parse_tokens(text):
    paragraphs = [
        event.text for event in parse_blocks(text) if isinstance(event, events.InlineText)
    ]
    return [token for paragraph in paragraphs for token in parse_inline(paragraph)]


def get_visible_text(text):
    return "\n".join(
        "".join(
            "\n" if token.type == "softbreak" else token.content
            for token in parse_inline(event.text)
        )
        for event in parse_blocks(text)
        if isinstance(event, events.InlineText)
    )


def get_cells(text):
    rows = [event for event in parse_blocks(text) if isinstance(event, events.TableRow)]
    return [cell for row in rows for cell in row.cells]


@pytest.mark.parametrize(
    "text",
    [
        "vector<int> and <b>bold</b>",
        "<div>\n<!-- count_call -->",
        "<std::string> &lt; &#27;",
        "[1]: https://example.com",
        "handlers[i](x) and calls[0]() and [a](javascript:alert(1))",
        "2*3*4 and 2**3 + 2**4 and (a+b)*c*(d)",
        "__init__ and snake_case_name",
        r"C:\Users\me\.ssh and \\server\share\_private",
        r"\d+\.\d+ and the regex \[a-z\] and \(.*\)",
        r"C:\logs\*.txt, C:\data\*.csv and C:\$Recycle.Bin",
        r"a\*b, a\_b, a\|b, \$HOME, \$\d+, \{1\} and 20\%",
        "make \\\nall",
        "src/**/*.py and lib/**/*.js, java.util.*; and java.io.*",
        "COUNT(*) and SUM(*)",
    ],
)
def test_non_markup_is_shown_as_written(text):
    assert get_visible_text(text) == text


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**注意：**这里", "<strong>注意：</strong>这里"),
        ("这是**“重点”**内容", "这是<strong>“重点”</strong>内容"),
        ("**注意：**Python", "<strong>注意：</strong>Python"),
        ("**甲**，**乙**。", "<strong>甲</strong>，<strong>乙</strong>。"),
        (r"是**\(\x\)**的", r'是<strong><code class="latex">\(\x\)</code></strong>的'),
        (r"\*not italic\* and \_\_init\_\_ \_\_\_", "*not italic* and __init__ ___"),
        (r"costs \$5, or **\$6**", "costs $5, or <strong>$6</strong>"),
        (r"\# 1", "# 1"),
        (r"1984\. A year", "1984. A year"),
        (r"**C:\Temp\** a<br>b", r"<strong>C:\Temp\</strong> a&lt;br&gt;b"),
        ("~~旧的。~~新的", "<s>旧的。</s>新的"),
        ("**2*3** and *a* _b_", "<strong>2*3</strong> and <em>a</em> <em>b</em>"),
        ("[a [1]](https://example.com)", '<a href="https://example.com">a [1]</a>'),
        ("<https://example.com>", '<a href="https://example.com">https://example.com</a>'),
    ],
)
def test_inline_markup(text, html):
    assert render_markdown_html(text) == f"<p>{html}</p>\n"


def test_math_tokens():
    text = "a \\(x\\) b $$y$$ \\boxed{1}\n\\[\nz\n\\]\nc"
    math_tokens = [token for token in parse_tokens(text) if token.tag == "math"]
    assert [(token.type, token.content, token.markup) for token in math_tokens] == [
        ("math_inline", "x", "\\(x\\)"),
        ("math_display", "y", "$$y$$"),
        ("math_inline", "\\boxed{1}", "\\boxed{1}"),
        ("math_display", "z", "\\[\nz\n\\]"),
    ]
    assert events.InlineText("\\[\nz\n\\]") in parse_blocks(text)


FORMULA_BODY = "a\n=\nb\n- x\n+ y\n# z\n---\n1. w"


@pytest.mark.parametrize(
    ("first", "margin", "item_count"),
    [
        ("", "", 0),
        ("So:\n", "", 0),
        ("So: ", "", 0),
        ("1. Step\n   ", "   ", 1),
        ("- Step: ", "  ", 1),
        ("- Step: ", "", 1),
        ("> ", "> ", 0),
    ],
)
def test_formula_lines_start_no_blocks(first, margin, item_count):
    text = first + f"\\[\n{FORMULA_BODY}\n\\]".replace("\n", "\n" + margin)
    formulas = [token for token in parse_tokens(text) if token.tag == "math"]
    assert [(token.type, token.content) for token in formulas] == [("math_display", FORMULA_BODY)]
    starts = [event for event in parse_blocks(text) if isinstance(event, events.ContainerStart)]
    assert sum(not start.container.is_quote for start in starts) == item_count


@pytest.mark.parametrize(
    "formula",
    [
        r"\(a_1 * b_2 * \{c\} \\ \, d\)",
        "\\[\na\n=\n\\{b\\}\n- c\n\\]",
        "$$\na\n=\n\\{b\\}\n- c\n$$",
        r"$\frac{1}{2} \, \{b\}$",
        r"\boxed{\{a\} \, b}",
        "\\begin{aligned}\na \\\\\n- b\n\\end{aligned}",
    ],
)
def test_unclosed_formula_is_shown_as_source(formula):
    for length in range(1, len(formula)):
        assert get_visible_text(formula[:length]) == formula[:length].rstrip()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (r"| \(|x|\) | $\|y\|$ |", [r"\(|x|\)", r"$\|y\|$"]),
        (r"| `a|b` | `c\|d` |", ["`a|b`", r"`c\|d`"]),
        ("| $5 | $10 |\n|$|$|", ["$5", "$10", "$", "$"]),
        ("| $5 | 5$ |", ["$5", "5$"]),
        ("| 1 | 2 | 3 |", ["1", "2", "3"]),
        ("| \\[ | open |\n| \\] | close |", ["\\[", "open", "\\]", "close"]),
    ],
)
def test_table_cells(rows, expected):
    assert get_cells("| a | b |\n|---|---|\n" + rows) == ["a", "b", *expected]


def test_table_over_the_column_limit_is_text():
    def create_table(columns):
        return "|a" * columns + "|\n" + "|-" * columns + "|"

    assert get_cells(create_table(MAX_COLUMNS)) == ["a"] * MAX_COLUMNS
    assert get_visible_text(create_table(MAX_COLUMNS + 1)) == create_table(MAX_COLUMNS + 1)


@pytest.mark.parametrize(
    "text",
    [
        "> " * 500 + "deep",
        "- " * 500 + "deep",
        "".join("  " * level + "- a\n" for level in range(60)) + "  " * 60 + "- deep",
        "*a " * 500 + "deep" + " a*" * 500,
        "[" * 500 + "deep" + "](https://example.com)" * 500,
    ],
    ids=["quotes", "lists", "indented lists", "emphasis", "links"],
)
def test_nesting_over_the_limit_loses_no_text(text):
    assert "deep" in get_visible_text(text + "\n\nafter")
    assert get_visible_text(text + "\n\nafter").endswith("after")
    depths = {events.ContainerStart: 1, events.ContainerEnd: -1}
    assert (
        max(accumulate(depths.get(type(event), 0) for event in parse_blocks(text))) <= MAX_NESTING
    )
    assert max(accumulate(token.nesting for token in parse_tokens(text))) <= MAX_NESTING + 2


def count_calls(text):
    count = 0

    def count_call(*_):
        nonlocal count
        count += 1

    parse_tokens(text)
    sys.setprofile(count_call)
    try:
        parse_tokens(text)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "unit",
    [
        *[
            r"\(",
            r"\[",
            r"$$x",
            r"$a",
            r"\boxed{",
            r"\begin{cases}",
            r"[",
            r"![",
            r"*a_",
            r"`",
            r"**注",
            r"[a](http://x",
        ],
        *["\\[\n", "\\[x\\]\n", "$$\n", "> # a\nb\n", "|a|\n|-|\n", "- a\n"],
    ],
)
def test_parsing_cost_is_linear(unit):
    # Both sizes span several chunks. Quadratic cost would give a ratio of 9.
    repeat_count = 1500 // len(unit)
    assert count_calls(unit * 3 * repeat_count) < 4 * count_calls(unit * repeat_count)


def get_code_infos(text):
    return "".join(
        event.info for event in parse_blocks(text) if isinstance(event, events.CodeStart)
    )


fragments = st.sampled_from(
    [
        *[r"\(", r"\)", r"\[", r"\]", "$", "$$", r"\boxed{", "{", "}", "\\", "`", "```", "~~~"],
        *[r"\begin{cases}", r"\end{cases}", "~~", "*", "**", "_", "|"],
        *["[", "]", "(", ")", "<", ">", ": ", "&", ";", "# ", "- ", "> ", "=", "1. ", "    ", " "],
        *["\n", "\n", "\n\n", "\r\n", "\t", "\n|-|-|\n", "](https://x)", "甲", "乙", "丙", "丁"],
    ]
)


@settings(max_examples=300)
@given(st.lists(fragments, max_size=30).map("".join))
def test_no_word_is_dropped_or_repeated(text):
    html = render_markdown_html(text)
    assert Counter(re.findall("[甲乙丙丁]", html + get_code_infos(text))) == Counter(
        re.findall("[甲乙丙丁]", text)
    )
    assert "\0" not in html
    assert "\r" not in html


@given(st.lists(fragments, max_size=30).map("".join) | st.text())
def test_formulas_are_ordered_and_disjoint(text):
    previous_end = 0
    for formula in find_formulas(text):
        assert previous_end <= formula.start < formula.end <= len(text)
        assert text[formula.start] in "\\$"
        previous_end = formula.end


def test_table_cell_has_line_breaks_and_escaped_bars():
    html = render_markdown_html("|a|b|\n|-|-|\n|one<br>two<BR/>3|`c\\|d<br>` e\\|f|")
    assert ">one<br>\ntwo<br>\n3</td>" in html
    assert "><code>c|d&lt;br&gt;</code> e|f</td>" in html


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1. Run:\n   ```sh\n   a\nb\n   c\n   ```\nProse.", ["a\nb\nc"]),
        ("- Run:\n  ```\ndef f():\n    pass\n\tx\n  ```\nProse.", ["def f():\n    pass\n\tx"]),
        ("1. Run:\n   ```\n   all:\n\techo\n   \techo\n   ```\nProse.", ["all:\n\techo\n\techo"]),
        ("1. Run:\n\t```\n\ta\n\t```\nProse.", ["a"]),
        ("> ```\n> a\nProse.", ["a"]),
        ("```\r\na\r\n\r\n```\r\nProse.", ["a\n"]),
        ("    a\n\n\n\tb\n\nProse.", ["a\n\n\nb"]),
        ("```\n" + "x " * 900, ["x " * 900]),
        ("```markdown\n# T\n```python\na\n```\nb\n```\nProse.", ["# T\n```python\na\n```\nb"]),
        ("```md\nRun:\n```\na\n```\n```\n\nProse.\n```\nb\n```", ["Run:\n```\na\n```", "b"]),
        ("```md\n- x\n  ```sh\n  a\n  ```\n```\nProse.", ["- x\n  ```sh\n  a\n  ```"]),
        ("```md\n# T\n```\nProse.\n```\nb\n```", ["# T", "b"]),
        ("```md\nList:\n```\nProse.\n```sh\nb\n```", ["List:", "b"]),
        ("```md\nList:\n```\nProse.", ["List:"]),
        ('\n{"a": "x *y* z"}', ['{"a": "x *y* z"}']),
        ('[\n\t"- a"\n]\n\nProse.', ['[\n\t"- a"\n]']),
        ('Prose.\n\n{"a": 1}', []),
        ("```text\n```python\n```\nProse.", ["```python"]),
    ],
)
def test_code_blocks(text, expected):
    assert [block.code for block in extract_code_blocks(text)] == expected
    assert ("Prose." in get_visible_text(text)) == ("Prose." in text)


def test_code_block_has_its_language():
    assert extract_code_blocks("```Python title=a\nx\n```") == [CodeBlock("python", "x")]
