import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.generation.math_equivalence import are_answers_equivalent

EQUAL_PAIRS = r"""
\sqrt{4x} | 2\sqrt{x} ;; 2^{n+1} | 2 \cdot 2^n
\dfrac{1}{2} | 0.5 ;; 2.50 | 2.5 ;; x = 3 | 3 ;; \sqrt{8} | 2\sqrt{2} ;; 1, -2 | -2, 1
Paris | paris ;; 5 apples | 5.0 apples ;; \frac12 | .5 ;; 1 1/2 | 3/2 ;; -2\frac{1}{2} | -2.5
1,000 | 1000 ;; 10{,}000 | 10^4 ;; 1.6e-19 | 1.6 \times 10^{-19} ;; 5\text{ km} | 5.0 km
30^\circ | 30° ;; 50\% | 50.0% ;; \frac{\sqrt2}{2} | \frac{1}{\sqrt{2}} ;; 2(3) | 6 ;; 5! | 120
(x+1)^2 | x^2+2x+1 ;; x(x+1) | x^2 + x ;; 3+4i | 4i+3 ;; \frac{\pi}{2} | 0.5π ;; \text{(A)} | A
\left(\frac12, 3\right] | (0.5, 3] ;; \{1, 2\} | \{2, 1\} ;; 101_2 | 101_{2} ;; \ln 8 | 3\ln 2
y = 2x+1 | y = 1+2x ;; x \le 0.5 | x \leq \frac12 ;; \sqrt[3]{8} | 2 ;; 5\text{米} | 5.0米
x=1, y=2 | y=2, x=1 ;; 9^{9^{9^9}} | 9^{9^{9^9}} ;; sqrt(2) | \sqrt{2} ;; \$5.00 | $5
x^2y | y \cdot x^2 ;; 2^2x | 4x ;; x + y | y + x ;; 30 degrees | 30^\circ ;; 5 percent | 5\%
1.6×10⁻¹⁹ | 1.6e-19 ;; 5 cm² | 5 cm^2 ;; 3 \times 4 | 12
\begin{pmatrix} 1/5 \\ 2 \end{pmatrix} | \begin{pmatrix}0.2\\2\end{pmatrix}
"""
DIFFERENT_PAIRS = r"""
0110 | 110 ;; \sqrt{(x+10)^2} | x+10
3.2 \times 10^{-19} | 1.6 \times 10^{-19} ;; 3 million | 3 billion ;; 5 km | 5 m ;; 9 AM | 9 PM
101_2 | 101_3 ;; 50\% | 50 ;; 50% | 0.5% ;; 5\text{ km} | 5\text{ m} ;; 5 km | 5 ;; 3万 | 3亿
(1, 2) | (2, 1) ;; 1 1/2 | 11/2 ;; listen | silent ;; 0.0000001 | 0.0000002 ;; -3 | 3 ;; A | B
10^{-8} | 0.00000002 ;; 是 | 否 ;; 0 m | 0 s ;; 5 mN | 5 Nm ;; 5 MW | 5 mW ;; MPa | mPa ;; A | a
5 ft 3 in | 3 ft 5 in ;; 5h 3m | 3h 5m ;; 3:30 | 1:10 ;; 2024-01-02 | 2024-02-01 ;; 3-5 | 4-6
30^\circ | 30 ;; 0°C | 0°F ;; \$5 | 5 ;; €5 | £5 ;; 0.333333333333333333 | \frac13 ;; 3.14159 | \pi
10^{50}+\sqrt2 | 10^{50}+\sqrt3 ;; 10^{500}+\sqrt2 | 10^{500}+\sqrt3 ;; 10^{500}+1 | 10^{500}
\sqrt2+10^{-900} | \sqrt2 ;; \sqrt{x^2} | x ;; x = 3 | y = 3 ;; x < 3 | x > 3 ;; x < 3 | 3
y' | y ;; x \approx 3 | 3 ;; 2(3) | 5 ;; f(2) | 2f ;; AB | BA ;; [1, 2] | (1, 2) ;; 1, 1, 2 | 1, 2
Alice beats Bob | Bob beats Alice ;; A is B | B is A ;; Ann, Bob | Bob, Ann ;; \pm 2 | 2
a+x_1 | x+a_1 ;; 2+3\% | 3+2\% ;; 1/2x | x/2 ;; \sin 2x | x \sin 2 ;; \cot 2+1 | \cot 3
101 2 | 101_2 ;; (1,000) | (1000) ;; 9^{9^{9^9}} | 9^{9^{9^8}} ;; (10^9)! | 1 ;; 1/0 | 2/0
no table | notable ;; 5 m/s | 5 s/m ;; 2 cm^2 | 2 cm^3 ;; -2\frac{1}{2} | -1.5 ;; 2^2x | 2^{2x}
3 \times 4 | 4 \times 3 ;; m \times n | n \times m ;; 1.5-2.5 | 2.5-3.5 ;; 3 - 1 | 4 - 2
2\text{-}3 | 3\text{-}4 ;; A, B, C | C, B, A ;; 2×3² | 6² ;; 5 m² | 5 m³
\begin{pmatrix} 1 \\ 2 \end{pmatrix} | \begin{pmatrix} 1 & 2 \end{pmatrix}
"""


def parse_pairs(table):
    return [pair.split(" | ") for line in table.strip().split("\n") for pair in line.split(" ;; ")]


@pytest.mark.parametrize(("first", "second"), parse_pairs(EQUAL_PAIRS))
def test_notations_of_one_value_are_equal(first, second):
    assert are_answers_equivalent(first, second) and are_answers_equivalent(second, first)


@pytest.mark.parametrize(("first", "second"), parse_pairs(DIFFERENT_PAIRS))
def test_different_values_units_and_bases_differ(first, second):
    assert not are_answers_equivalent(first, second) and not are_answers_equivalent(second, first)


@given(
    st.lists(st.fractions(-3, 3, max_denominator=4), min_size=2, max_size=2),
    st.integers(-400, 400),
    st.lists(st.sampled_from(["", " km", " m", r"\%", " million", "米"]), min_size=2, max_size=2),
)
def test_quantities_are_equal_exactly_when_value_and_unit_are(values, exponent, units):
    first, second = values
    first_text = rf"\frac{{{first.numerator}}}{{{first.denominator}}} \times 10^{{{exponent}}}"
    second_text = rf"\frac{{{second.numerator * 2}e{exponent}}}{{{second.denominator * 2}}}"
    is_equal = are_answers_equivalent(first_text + units[0], second_text + units[1])
    assert is_equal == (first == second and units[0] == units[1])


FRAGMENTS = [
    *"0192xe.,()[]{}^_!+-*/= %米",
    *[r"\frac", r"\sqrt", r"\pi", r"\ln", r"\tan", r"\{", r"\}", r"km", r"\text{"],
]
ANSWERS = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@given(ANSWERS, ANSWERS)
def test_comparison_is_symmetric_and_never_raises(first, second):
    assert are_answers_equivalent(first, second) == are_answers_equivalent(second, first)
