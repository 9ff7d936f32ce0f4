import pytest

from mlxchat.markup.block_events import InlineText
from mlxchat.markup.block_parser import parse_blocks
from mlxchat.markup.inline_parser import parse_inline
from mlxchat.markup.math_delimiters import Formula, find_formulas
from mlxchat.markup.plain_parser import PlainTextParser


def get_inline_texts(events):
    return [event.text for event in events if isinstance(event, InlineText)]


def find_in_plain_text(text):
    paragraphs = get_inline_texts(PlainTextParser().parse_document(text))
    formulas = [formula for paragraph in paragraphs for formula in find_formulas(paragraph)]
    return [(formula.latex, formula.is_display) for formula in formulas]


def find_in_markdown(text):
    tokens = [
        token for line in get_inline_texts(parse_blocks(text)) for token in parse_inline(line)
    ]
    return [
        (token.content, token.type == "math_display") for token in tokens if token.tag == "math"
    ]


with_both_parsers = pytest.mark.parametrize("find", [find_in_plain_text, find_in_markdown])


@with_both_parsers
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            r"So \(x^2 = 9\) and \[\boxed{\frac{3}{4}}\]",
            [("x^2 = 9", False), (r"\boxed{\frac{3}{4}}", True)],
        ),
        ("$x$, $ a + b $ and $$c$$", [("x", False), ("a + b", False), ("c", True)]),
        ("设$x_1$为$5$。", [("x_1", False), ("5", False)]),
        ("It costs $5, so $x = 5$.", [("x = 5", False)]),
        (r"It costs $5, so \(x\) and $y$.", [("x", False), ("y", False)]),
        (r"$\$5 + x$", [(r"\$5 + x", False)]),
        ("$$\nx\n$$", [("x", True)]),
        ("$$\r\nx\r\n$$\r\n", [("x", True)]),
        (r"It is \boxed{\{1, \frac{1}{2}\}}.", [(r"\boxed{\{1, \frac{1}{2}\}}", False)]),
        (r"\begin{aligned}a\\b\end{aligned}", [(r"\begin{aligned}a\\b\end{aligned}", True)]),
        (r"\[a \\[2pt] b\]", [(r"a \\[2pt] b", True)]),
        (r"Unclosed \( a, then \(b\)", [("b", False)]),
        ("> \\[\n> a\n> \\]", [("a", True)]),
        ("\\[\na\n> b\n\\]", [("a\n> b", True)]),
        (r"Water is \ce{H2O}.", [(r"\ce{H2O}", False)]),
        (r"So \[x+1\] and \([a-b]\)", [("x+1", True), ("[a-b]", False)]),
        ("So\n\\[x\\]", [("x", True)]),
        (r"cm\(^2\), \(1+...+n\), meters/\(s\)", [("^2", False), ("1+...+n", False), ("s", False)]),
        ("A stray ` and\n\n$x$ `", [("x", False)]),
        ("```\n$a$\n```\n$b$", [("b", False)]),
    ],
)
def test_formulas_are_found(find, text, expected):
    assert find(text) == expected


@with_both_parsers
@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "$5-$10, or $5/$10",
        "US$5 or NZ$",
        "5 $ and 10 $ each",
        "苹果$5，梨$10，共$。",
        "Price ($) and cost ($)",
        "$HOME/$USER",
        "$HOME/$",
        "${x} ${y}${z} $(pwd)/$(date)",
        'echo "$1" "$@" $? $#',
        "echo $$ and kill $$",
        "rated $$$ or $$$$",
        r"\$x\$",
        r"\\(x\\)",
        r"`\(x\)` and ``a ` $y$``",
        "```tex\n\\[x\\]\n\n$y$\n```",
        "- ~~~\n  $y$\n  ~~~",
        "````\n```\n$x$\n```\n````",
        "```\nnot closed yet $x$",
        "\\(a\n\nb\\)",
        r"\[a-z\]",
        r"Match \(foo\|bar\) here",
        r"Use \[A-Za-z0-9_\]+ or \[^0-9\] or \[(.*?)\] here",
        r"See \[1\], \[INFO\] and items\[i\].",
        r"Match \(.*\), \([0-9]+\) or s/\(a\)b/\1/",
        r"\begin{document}x\end{document}",
    ],
)
def test_prices_variables_and_code_are_not_formulas(find, text):
    assert find(text) == []


def test_formula_range_includes_its_delimiters():
    assert list(find_formulas(r"a \( x \) b")) == [Formula(2, 9, "x", False)]
