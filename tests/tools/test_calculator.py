import math
import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.tools.base import ToolError
from mlxchat.tools.calculator.arithmetic import Arithmetic
from mlxchat.tools.calculator.evaluator import evaluate_expression

FUNCTIONS = Arithmetic(15, is_final=False).functions
ASSUMPTION = " (a difference below 1e-2100 was taken as 0)"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2^100", "1267650600228229401496703205376"),
        ("1 + 2*3^2 =", "19"),
        ("-2^2", "-4"),
        ("0.1 + 0.2", "3/10 = 0.3"),
        ("1/3 + 1/3", "2/3 ≈ 0.66666666666666666667"),
        ("（7 − 1）× 2 ÷\n4", "3"),
        ("π - pi + 0.5", "≈ 0.5"),
        ("1e30 + 1", "1000000000000000000000000000001"),
        ("17 // 5 + 17 % 5", "5"),
        ("20! / factorial(18)", "380"),
        ("sqrt(9/4)", "3/2 = 1.5"),
        ("math.sqrt(2)", "≈ 1.4142135623731"),
        ("floor(sqrt(2))", "1"),
        ("floor(log(1000,10))", "3"),
        ("ceil(log2(2^500)) + log(8, 4) + log10(1e-3999)", "-6995/2 = -3497.5"),
        ("floor(log10(10^300 - 1))", "299"),
        ("floor(sqrt(10^60 - 1))", "9" * 30),
        ("floor(sqrt(2) * 10^30)", str(math.isqrt(2 * 10**60))),
        ("sqrt(10^400 + 1) - 10^200", "≈ 5e-201"),
        ("ln(1 + 1e-3000)", "≈ 1e-3000"),
        ("sin(10^22)", "≈ -0.852200849767189"),
        ("exp(700) * exp(700)", "≈ 1.02866666085199e+608"),
        ("exp(-1000)", "≈ 5.07595889754946e-435"),
        ("sqrt(2 * 10^1000)", "≈ 1.4142135623731e+500"),
        (
            "round(pi, 25)",
            "15707963267948966192313217/5000000000000000000000000 = 3.1415926535897932384626434",
        ),
        ("10^20 % pi", "≈ 2.44024049587445"),
        ("sin(pi)", "≈ 0" + ASSUMPTION),
        ("floor(sqrt(2)^2)", "≈ 2" + ASSUMPTION),
        ("gcd(12,180) + gcd(120, 180, 240) + pow(2,100) - 2^100", "72"),
        ("(-8)^(2/3) + cbrt(-27)", "1"),
        ("2^-2", "1/4 = 0.25"),
        ("0^0 + 1^(10^100) + (-1)^(10^100 + 1)", "1"),
        ("pow(7, 10^20, 13)", str(pow(7, 10**20, 13))),
        ("comb(52, 5) + perm(5, 2) + comb(2, 5) + perm(2, 5)", "2598980"),
        ("gcd(12, 18) * lcm(4, 6)", "72"),
        ("round(2.5) - round(-0.125, 2)", "313/100 = 3.13"),
        ("log(8, 2) + ln(e) + sin(radians(90))", "≈ 5"),
        ("1000! % 1009", str(math.factorial(1000) % 1009)),
    ],
)
def test_expression_gives_result(expression, expected):
    assert evaluate_expression(expression) == expected


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1/0", "zero"),
        ("0^-1", "zero"),
        ("sqrt(-1)", "not a real number"),
        ("factorial(1/2)", "whole numbers"),
        ("2 +", "Cannot read"),
        ("1,000 + 1", "without commas"),
        ("x + 1", "Cannot calculate x"),
        ("__import__('os').getcwd()", "Cannot calculate"),
        ("'a' * 3", "Cannot calculate"),
        ("9^9^9^9", "too large"),
        ("10^3999 * 10", "too large"),
        ("1e999999999", "too large"),
        ("1e-999999999", "too large"),
        ("exp(exp(700))", "too large"),
        ("sin(exp(10^9))", "too large"),
        ("exp(10^5) - exp(10^5)", "Cannot determine"),
        ("tan(pi/2)", "zero"),
        ("asin(2)", "not a real number"),
        ("gcd(1,000,250)", "commas are ambiguous"),
        ("max(1,500, 2,300)", "commas are ambiguous"),
        ("log(10,500)", "commas are ambiguous"),
        ("50% + 10", "percentage"),
        ("factorial(10^9)", "too large"),
        ("comb(10^12, 10^11)", "too large"),
        ("round(1/3, 10^12)", "too large"),
        ("pow(3, 10^3000, 10^3000 + 1)", "300 digits"),
        ("-" * 4000 + "1", "nested"),
        ("1+" * 3000 + "1", "limit of 5,000"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_expression_is_refused(expression, cause):
    with pytest.raises(ToolError, match=cause):
        evaluate_expression(expression)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.fractions(0, 10**40, max_denominator=10**9), st.integers(2, 40))
def test_rational_root_is_exact(root, degree):
    assert Fraction(evaluate_expression(f"({root**degree})^(1/{degree})").split()[0]) == root


EXPRESSIONS = st.recursive(
    st.sampled_from(["0", "1", "(-1)", "2", "0.5", "pi", "1e300", "(10^3999)", "99999"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/%^", "//"]), inner)
        | st.builds(
            "{}({})".format,
            st.sampled_from(sorted(FUNCTIONS)),
            st.lists(inner, max_size=3).map(",".join),
        )
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(EXPRESSIONS | st.text())
def test_any_input_gives_number_or_tool_error(expression):
    try:
        result = evaluate_expression(expression)
    except ToolError:
        return
    assert re.match(r"(≈ )?-?\d+(/\d+|\.\d+)?(e[-+]\d+)?( |$)", result)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if hasattr(math, name)])
def test_functions_agree_with_math_module(name):
    for arguments in ([0.3], [-0.7], [2.5], [1], [0], [-1], [7, 2], [0.5, -3], [0, -1]):
        try:
            expected = getattr(math, name)(*arguments)
        except (ValueError, TypeError, ZeroDivisionError):
            continue
        result = evaluate_expression(f"{name}({', '.join(map(str, arguments))})")
        actual = Fraction(result.removeprefix("≈ ").split()[0])
        assert actual == pytest.approx(expected, rel=1e-13), arguments
