import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from mlxchat.markup.latex import symbols
from mlxchat.markup.latex.block_layout import MAX_WIDTH
from mlxchat.markup.latex.mathml import render_mathml
from mlxchat.markup.latex.parser import MAX_LENGTH, MAX_ROWS
from mlxchat.markup.latex.unicode import MIN_STACKED_WIDTH, TextRun, render_unicode
from mlxchat.markup.math_delimiters import MAX_NESTING, find_formulas
from tests.support.recorded import needs_r1, read_traces


def render_text(latex, is_display=False, max_width=None):
    lines = render_unicode(latex, is_display, max_width)
    return lines and "\n".join("".join(run.text for run in line) for line in lines)


INLINE_CASES = r"""
x^2 = 9                              ::  x² = 9
\frac{a+b}{2}                        ::  (a + b)/2
\frac{1}{2}x                         ::  (1/2)x
2\frac{1}{2}                         ::  2½
3\frac{5}{12}                        ::  3⁵⁄₁₂
2\frac{x}{3}                         ::  2(x/3)
\frac{a}{bc}                         ::  a/(bc)
\frac{a}{b}^2                        ::  (a/b)²
a \div \frac{b}{c}                   ::  a ÷ (b/c)
3 - \frac{-1}{2}                     ::  3 - (-1/2)
\frac{\frac12}{\frac34}              ::  (1/2)/(3/4)
\frac{\sin x}{x}                     ::  (sin x)/x
\frac{d^2y}{dx^2}                    ::  d²y/dx²
{a+b \over 2}                        ::  (a + b)/2
x^{a+b}                              ::  xᵃ⁺ᵇ
e^{\pi i}                            ::  e^(πi)
e^\pi i                              ::  e^(π)i
\boxed{e^\pi} i                      ::  (e^π)i
2^{2^n}                              ::  2^(2ⁿ)
{x^2}^3                              ::  (x²)³
a_{n+1} + v_{\text{total}} t         ::  aₙ₊₁ + v_total t
\log_28                              ::  log₂ 8
\sqrt{2}x                            ::  (√2)x
\sqrt{x}\ln x                        ::  (√x) ln x
\sqrt{2x}                            ::  √(2x)
\sqrt{a}\sqrt{b}c                    ::  (√a)(√b)c
\sqrt[3]{x} + 2\sqrt[n]{x}           ::  ∛x + 2(ⁿ√x)
\sin\frac{x}{2}\cos\frac{x}{2}       ::  sin(x/2) cos(x/2)
\sin\frac{1}{2}x                     ::  sin (1/2)x
\sum_{i=1}^n i                       ::  ∑ᵢ₌₁ⁿ i
\int_0^1 \frac{1}{x}\,dx             ::  ∫₀¹ (1/x) dx
\left.\frac{x^2}{2}\right|_0^1 - 3   ::  (x²/2)|₀¹ - 3
\lim_{x \to 0} f(x)                  ::  lim_(x→0) f(x)
\binom{n}{k}                         ::  C(n, k)
|x| - |-y|                           ::  |x| - |-y|
a \equiv b \pmod{n}                  ::  a ≡ b (mod n)
x \not\in \mathbb{R}                 ::  x ∉ ℝ
\angle ABC = 90^\circ                ::  ∠ABC = 90°
\overline{AB} \neq \overline{A}\overline{B}  ::  bar(AB) ≠ A̅ B̅
\mathbf{v} + \mathbf{42} + \mathbf{0}  ::  𝐯 + 𝟒𝟐 + 𝟎
\mathbf{2\frac{1}{2}} = \mathbf{2.5}  ::  𝟐½ = 𝟐.𝟓
\textbf{Set} \ne \text{Set}          ::  𝐒𝐞𝐭 ≠ Set
\int f\,\mathrm{d}x = 5\,\mathrm{m}  ::  ∫ f dx = 5 m
\frac{\mathrm{d}d}{\mathrm{d}t}      ::  d𝑑/dt
h = 2\,\text{h}                      ::  ℎ = 2 h
mg > 5\,\mathrm{mg}                  ::  𝑚𝑔 > 5 mg
g = 5\,\mathrm{kg} \text{ or } r     ::  g = 5 kg or r
f(i) = 1 \text{ if } i > 0           ::  f(i) = 1 if i > 0
A^\mathsf{T} + \cos² x               ::  Aᵀ + cos² x
X ~ N(0, 1), 5~\text{m}              ::  X ~ N(0, 1), 5 m
a \xrightarrow[g]{f} b               ::  a ─[f]_[g]→ b
x - \underbrace{a + b}_{c}           ::  x - brace(a + b ← c)
\ce{2H2 + O2 -> 2H2O}                ::  2H₂ + O₂ → 2H₂O
\ce{N2 + 3H2 <=> 2NH3(g)}            ::  N₂ + 3H₂ ⇌ 2NH₃(g)
\ce{Fe3+ + SO4^2- + NH4+ + Cl-(aq)}  ::  Fe³⁺ + SO₄²⁻ + NH₄⁺ + Cl⁻(aq)
\ce{CuSO4*5H2O ->[\Delta] Ca(OH)2 v}  ::  CuSO₄·5H₂O ─[Δ]→ Ca(OH)₂ ↓
\ce{^{14}C + 1/2O2 + CH2=CH2}        ::  ¹⁴C + (1/2)O₂ + CH₂=CH₂
0.\overline{3}                       ::  0.3̅
\overline{z^2}                       ::  bar(z²)
\$1{,}000 \times 5\%                 ::  $1,000 × 5%
\frac{\text{距离}}{\text{时间}}      ::  距离/时间
\text{if $x > 0$ then}               ::  if x > 0 then
\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}          ::  (1, 2; 3, 4)
\begin{cases} 1, & x > 0 \\ 0 & x \le 0 \end{cases}   ::  {1, x > 0; 0, x ≤ 0}
\begin{aligned} a &= b \\ &\quad - c \\ &= d \\ e &= f \end{aligned}  ::  a = b - c = d; e = f
"""


@pytest.mark.parametrize("case", INLINE_CASES.strip().splitlines())
def test_inline_form(case):
    latex, expected = case.split("::")
    assert render_text(latex) == expected.strip()


@pytest.mark.parametrize(
    ("latex", "rows"),
    [
        (
            r"\begin{aligned} \text{面积} &= ab \\ &\quad - c \\[2pt] x &= 1 \\ \end{aligned}",
            ["面积 = ab", "     - c", "   x = 1"],
        ),
        (
            r"f = \begin{cases} x^2 & \text{若 } x > 0 \\ 0 & x = 0 \\ -x & x < 0 \end{cases}",
            ["    ⎧ x²  若 x > 0", "f = ⎨ 0   x = 0", "    ⎩ -x  x < 0"],
        ),
        (
            r"\begin{pmatrix} 1 & -2 \\ 30 & 4 \end{pmatrix}^{-1}",
            ["⎛  1  -2 ⎞⁻¹", "⎝ 30   4 ⎠"],
        ),
        (
            r"\left[\begin{array}{c|c} 1 & 2 \\ \hline 3 & 4 \end{array}\right]",
            ["⎡ 1 │ 2 ⎤", "⎢ ──┼── ⎥", "⎣ 3 │ 4 ⎦"],
        ),
        (r"\left\{\begin{array}{l} x=1 \\ y=2 \end{array}\right.", ["⎧ x = 1", "⎩ y = 2"]),
    ],
)
def test_multiline_environments(latex, rows):
    assert render_text(latex, is_display=True).split("\n") == rows


def test_box_marks_only_its_contents():
    assert render_unicode(r"x = \boxed{\frac{3}{4}}.", True) == (
        (TextRun("x = ", False), TextRun("3/4", True), TextRun(".", False)),
    )
    assert render_unicode(r"\boxed{\begin{bmatrix} 1 \\ 2 \end{bmatrix}}", True) == (
        (TextRun("⎡ 1 ⎤", True),),
        (TextRun("⎣ 2 ⎦", True),),
    )


@pytest.mark.parametrize(
    "latex",
    [
        *[
            r"\unknown{x}",
            r"\frac{1}",
            r"{x",
            r"x}",
            r"x^",
            r"x^1^2",
            r"2^10",
            r"e^(x)",
            r"e^-x",
            r"x^2{}^3",
            r"x_1{}_2",
            r"\textcolor{red}{x}",
            r"\cfrac[l]{1}{2}",
            r"\ce{O2-}",
            r"\boxed{}",
            r"\text{a",
        ],
        r"\begin{tikzpicture}\end{tikzpicture}",
        r"\begin{cases} 1 \end{matrix}",
        "\x1b[31m",
        "",
    ],
)
def test_unsupported_input_is_not_rendered(latex):
    assert render_unicode(latex, True) is None
    assert render_mathml(latex, True) is None


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("{", "}"),
        ("(", ")"),
        (r"\sqrt ", ""),
        (r"\frac{1}{", "}"),
        ("x^{", "}"),
        (r"\begin{pmatrix}", r"\end{pmatrix}"),
    ],
)
def test_nesting_limit(left, right):
    assert render_unicode(left * MAX_NESTING + "x" + right * MAX_NESTING, True)
    for depth in (MAX_NESTING + 1, 300):
        assert render_unicode(left * depth + "x" + right * depth, True) is None


def test_size_limits():
    assert render_text("x" * MAX_LENGTH) == "x" * MAX_LENGTH
    assert render_unicode("x" * (MAX_LENGTH + 1), True) is None
    assert len(render_unicode(r"\\".join("x" * MAX_ROWS), True)) == MAX_ROWS
    assert render_unicode(r"\\".join("x" * (MAX_ROWS + 1)), True) is None
    assert len(render_unicode("x" * MAX_WIDTH + r"\\y", True)) == 2
    assert render_unicode("x" * (MAX_WIDTH + 1) + r"\\y", True) is None


def test_cached_result_is_immutable():
    with pytest.raises(AttributeError):
        render_unicode("x", False)[0].clear()
    assert render_text("x") == "x"


latex_tokens = st.sampled_from(
    [*"x1-+=,.|()[]!'&^_ ~面\n", r"\\ ", r"\hline ", r"\left.", r"\right.", r"\left(", r"\over "]
) | st.sampled_from([f"\\{name} " for name in symbols.COMMANDS])
TEMPLATES = r"""
    {@} \frac{@}{@} \sqrt[@]{@} {@}^{@} {@}_{@} \boxed{@} \text{@} \hat{@} \mathbb{@} \mathcal{@}
    \not{@} \overset{@}{@} \underbrace{@}_{@} \substack{@\\@} \pmod{@} \operatorname{@} \binom@@
    \begin{cases}@&@\\@\end{cases} \begin{array}{c|l}@\\@&@\end{array} \left\{@\right. \sin@
    \begin{aligned}@&@\\&@\end{aligned} \begin{pmatrix}@\\@\end{pmatrix} @@@ @=@+@ \sum_{@}^{@}
    \overline{@} \underline{@} \phantom{@} \mathbf{@} \xrightarrow[@]{@} \ce{@}
    \left.@\right|_{@}"""


def fill_template(template, parts):
    for part in parts:
        template = template.replace("@", part, 1)
    return template


latex_like_text = st.recursive(
    st.lists(latex_tokens, max_size=3).map("".join),
    lambda inner: st.builds(
        fill_template, st.sampled_from(TEMPLATES.split()), st.tuples(inner, inner, inner)
    ),
    max_leaves=12,
)


@settings(max_examples=200)
@given(latex_like_text | st.text(), st.booleans(), st.none() | st.integers(1, 60))
def test_any_input_gives_clean_output_or_none(latex, is_display, max_width):
    lines = render_unicode(latex, is_display, max_width)
    if lines is not None:
        assert is_display or len(lines) == 1
        text = "".join(run.text for line in lines for run in line)
        assert text.strip()
        assert not any(character < " " or character == "\\" for character in text)
    if mathml := render_mathml(latex, is_display):
        assert ElementTree.fromstring(mathml).tag == "math"


@needs_r1
def test_recorded_formulas_render():
    formulas = [formula for trace in read_traces() for formula in find_formulas(trace["output"])]
    rendered = [
        formula for formula in formulas if render_unicode(formula.latex, formula.is_display, 56)
    ]
    assert len(rendered) >= 0.99 * len(formulas) > 2000


@pytest.mark.parametrize(
    "formulas",
    [
        r"\overline{AB} \overline{A}\overline{B} AB \overline{A}B A\overline{B}",
        r"0.\overline{12} 0.\overline{1}\overline{2} 0.1\overline{2}",
        r"\underline{ab} \underline{a}\underline{b} ab",
        r"v \mathbf{v} \vec{v} \mathbb{v} \mathfrak{v} \mathsf{v} \mathtt{v} \underline{v}",
        r"\alpha \boldsymbol{\alpha}",
        r"ab \mathbf{ab} {\bf{a}}b",
        r"v \textbf{v} \textit{v}",
        r"AB \textbf{AB}",
        r"3\otimes8 \mathbf{3}\otimes\mathbf{8}",
        r"\mathrm{d}d d\mathrm{d} dd",
        r"\mathrm{e}^e e^\mathrm{e} e^e",
        r"E(E) \operatorname{E}(E) E(\text{E})",
        r"F \mathcal{F} \mathscr{F} \mathbb{F} \mathfrak{F}",
        r"1 \mathbb{1} \mathbf{1}",
        r"\epsilon \varepsilon",
        r"x_{12} {x_1}_2",
        r"a\overset{n}{=}b a\underset{n}{=}b a=b",
        r"a\xrightarrow{n}b a\xrightarrow[n]{}b",
        r"x-\underbrace{a+b} x-(a+b) x-a+b",
        r"\cancel{x}y xy x\cancel{y}",
        r"50%+1 50",
        r"\oplus \bigoplus",
        r"1\phantom{0}2 12",
        r"\begin{matrix}1,2&3\end{matrix} \begin{matrix}1&2,3\end{matrix}",
        r"\begin{array}{cc}1&2\\3&4\end{array} \begin{array}{c|c}1&2\\3&4\end{array}",
    ],
)
@pytest.mark.parametrize(
    "render",
    [
        render_text,
        lambda latex: render_text(latex, True, 60),
        lambda latex: render_mathml(latex, True),
    ],
    ids=["inline", "display", "mathml"],
)
def test_different_formulas_render_differently(render, formulas):
    for first, second in combinations(formulas.split(), 2):
        assert render(first) and render(second)
        assert render(first) != render(second), (first, second)


@pytest.mark.parametrize("shift", [r"\phantom{0}", r"\hphantom{0}", r"\hspace{0.5em}", "\\ "])
def test_long_multiplication_keeps_its_shift_and_rules(shift):
    latex = (
        rf"\begin{{array}}{{r}}123\\ \times 45\\ \hline 615\\492{shift}\\ \hline 5535\end{{array}}"
    )
    assert render_text(latex, True, 60).split("\n") == [
        " 123",
        "× 45",
        "────",
        " 615",
        "492",
        "────",
        "5535",
    ]
    assert render_text(latex) is None
    assert render_mathml(latex, True).count("rule-above") == 2


def test_aligned_keeps_its_rules_and_phantoms():
    latex = r"\begin{aligned} 615 \\ 492\phantom{0} \\ \hline 5535 \end{aligned}"
    assert render_text(latex, True, 60).split("\n") == [" 615", "492", "────", "5535"]


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (
            r"x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}",
            ["           ________", "     -b ± √b² - 4ac", "x = ────────────────", "           2a"],
        ),
        (r"\sum_{i=1}^n i", [" n", " ∑  i", "i=1"]),
        (
            r"\lim_{x \to 0} \left(1 + \frac{1}{x}\right)^x",
            ["    ⎛      1  ⎞ˣ", "lim ⎜ 1 + ─── ⎟", "x→0 ⎝      x  ⎠"],
        ),
        (r"\sqrt{\frac{a}{b}}", [" ┌────", " │  a", " │ ───", "╲│  b"]),
        (r"-\frac{a}{b}\frac{c}{d}", ["   a   c", "- ─── ───", "   b   d"]),
        (r"\frac{\frac{a}{b}}{c}", ["  a", " ───", "  b", "─────", "  c"]),
        (r"\left.\frac{x}{2}\right|_0^1", [" x  │¹", "─── │", " 2  │₀"]),
        (r"\overline{AB} \neq \overline{A}\overline{B}", ["__", "AB ≠ A̅ B̅"]),
        (r"\boxed{\frac{3}{4}}", ["3/4"]),
    ],
)
def test_two_dimensional_form(latex, expected):
    assert render_text(latex, True, 60).split("\n") == expected


def test_narrow_width_keeps_the_one_line_form():
    assert render_text(r"\frac{a+b}{c}", True, MIN_STACKED_WIDTH - 1) == "(a + b)/c"
    assert (
        render_text(r"\begin{pmatrix} 100 & 200 \\ 3 & 4 \end{pmatrix}", True, 9)
        == "(100, 200; 3, 4)"
    )


def test_lines_break_at_relations_and_align():
    latex = "f(x) = (a + b)(a + b) + c = a^2 + 2ab + b^2 + c = (a = b)"
    assert render_text(latex, True, 30).split("\n") == [
        "f(x) = (a + b)(a + b) + c",
        "     = a² + 2ab + b² + c",
        "     = (a = b)",
    ]


@given(
    st.lists(
        st.sampled_from(["(a + b = c)", r"\frac{1}{x + 1}", "12", r"\sqrt{x + y}"]),
        min_size=2,
        max_size=25,
    ),
    st.lists(st.sampled_from("=+<-"), min_size=25, max_size=25),
    st.integers(20, 70),
)
def test_line_breaks_fit_the_width_and_never_split_brackets(terms, operators, max_width):
    latex = " ".join(
        f"{operator} {term}" for operator, term in zip(operators, terms, strict=False)
    )[2:]
    text = render_text(latex, True, max_width)
    for line in text.split("\n"):
        assert cell_len(line) <= max_width
        assert line.count("(") == line.count(")")
    assert sorted(re.findall(r"[xy12=<+]", text)) == sorted(re.findall(r"[xy12=<+]", latex))


def test_mathml_marks_upright_letters():
    assert '<mi mathvariant="normal">d</mi><mi>x</mi>' in render_mathml(r"\mathrm{d}x", False)
