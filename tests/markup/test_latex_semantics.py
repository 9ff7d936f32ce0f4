"""A random expression, written as LaTeX and rendered, has the same value when parsed again."""

import cmath
import re
from typing import NamedTuple

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mlxchat.markup.latex.unicode import render_unicode

VALUES = {"a": 1.3, "b": 0.7, "q": 1.9, "π": cmath.pi, "2": 2, "3": 3}
SUM, PRODUCT, FACTORS, POWER, PRIMARY = range(5)


class Expression(NamedTuple):
    latex: str
    value: complex
    precedence: int

    def parenthesize(self, precedence):
        """With brackets only where a typeset formula would need them."""
        return self.latex if self.precedence >= precedence else rf"\left({self.latex}\right)"


def compute_power(base, exponent):
    # Away from the branch cut, where rounding picks the side.
    assume(base.real > 1e-3 and abs(exponent) < 8 and abs(base) < 1e4)
    return base**exponent


def compute_quotient(numerator, denominator):
    assume(abs(denominator) > 1e-3)
    return numerator / denominator


def juxtapose(x, y):
    left, right = x.parenthesize(FACTORS), y.parenthesize(FACTORS)
    # In LaTeX too, these would be one number or a mixed one.
    assume(not (left[-1].isdigit() and re.match(r"\d|\\frac\{\d\}\{\d\}", right)))
    return Expression(f"{left} {right}", x.value * y.value, FACTORS)


def enclose_in_box(x, _):
    assume(not x.latex.isdigit() and x.latex[1:2] != "^")  # only colour would separate two digits
    return Expression(rf"\boxed{{{x.latex}}}", x.value, PRIMARY)


def create_operation(template, value, precedence, left=SUM, right=SUM):
    return lambda x, y: Expression(
        template.replace("X", x.parenthesize(left)).replace("Y", y.parenthesize(right)),
        value(x.value, y.value),
        precedence,
    )


OPERATIONS = [
    juxtapose,
    juxtapose,
    create_operation("X + Y", lambda x, y: x + y, SUM, right=PRODUCT),
    create_operation("X - Y", lambda x, y: x - y, SUM, right=PRODUCT),
    create_operation("-X", lambda x, _: -x, SUM, left=PRODUCT),
    create_operation(r"X \cdot Y", lambda x, y: x * y, PRODUCT, PRODUCT, FACTORS),
    create_operation(r"X \div Y", compute_quotient, PRODUCT, PRODUCT, POWER),
    create_operation(r"\frac{X}{Y}", compute_quotient, PRIMARY),
    create_operation(r"\frac{X}{Y}", compute_quotient, PRIMARY),
    create_operation("X^{Y}", compute_power, POWER, left=PRIMARY),
    create_operation(r"\sqrt{X}", lambda x, _: compute_power(x, 0.5), PRIMARY),
    create_operation(r"\sqrt[3]{X}", lambda x, _: compute_power(x, 1 / 3), PRIMARY),
    enclose_in_box,
]
expressions = st.recursive(
    st.sampled_from([Expression(n.replace("π", r"\pi"), v, PRIMARY) for n, v in VALUES.items()]),
    lambda inner: st.builds(lambda f, x, y: f(x, y), st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=10,
)

SUPERSCRIPTS = dict(zip("²³ᵃᵇ⁺⁻⁽⁾", "23ab+-()", strict=True))


class Evaluator:
    """Ordinary precedence. `is_greedy` selects between the readings of `1/2x` and `√2x`."""

    def __init__(self, text, is_greedy):
        text = re.sub(
            f"[{''.join(SUPERSCRIPTS)}]+",
            lambda m: f"^({''.join(map(SUPERSCRIPTS.get, m[0]))})",
            text,
        )
        self.tokens = [*re.findall(r"\d+|\S", text), "end"]
        self.is_greedy = is_greedy

    def accept_token(self, *choices):
        return self.tokens.pop(0) if self.tokens[0] in choices else None

    def parse_sum(self):
        value = -self.parse_product() if self.accept_token("-") else self.parse_product()
        while sign := self.accept_token("+", "-"):
            value += self.parse_product() * (1 if sign == "+" else -1)
        return value

    def parse_product(self):
        value = self.parse_factors()
        while True:
            if self.accept_token("/", "÷"):
                value /= self.parse_factors() if self.is_greedy else self.parse_power()
            elif self.accept_token("·") or self.is_at_factor():
                value *= -self.parse_factors() if self.accept_token("-") else self.parse_factors()
            else:
                return value

    def is_at_factor(self):
        return self.tokens[0] in (*VALUES, *"(√∛")

    def parse_factors(self):
        value = self.parse_power()
        while self.is_at_factor():
            value *= self.parse_power()
        return value

    def parse_power(self):
        if sign := self.accept_token("√", "∛"):
            is_enclosed = self.tokens[0] == "("
            value = self.parse_primary()
            assert self.tokens[0] != "^", "is the power inside the root?"
            while self.is_greedy and not is_enclosed and self.tokens[0] in (*VALUES, "("):
                value *= self.parse_power()
            return value ** (1 / 2 if sign == "√" else 1 / 3)
        value = self.parse_primary()
        if self.accept_token("^"):
            value **= (
                self.parse_factors()
                if self.is_greedy and self.tokens[0] != "("
                else self.parse_primary()
            )
        return value

    def parse_primary(self):
        if not self.accept_token("("):
            return VALUES[self.tokens.pop(0)]
        value = self.parse_sum()
        assert self.accept_token(")")
        return value


@settings(max_examples=400)
@given(expressions, st.booleans())
def test_rendered_text_evaluates_to_the_formula_value(expression, is_greedy):
    (line,) = render_unicode(expression.latex, False)
    text = "".join(run.text for run in line)
    evaluator = Evaluator(text, is_greedy)
    assert evaluator.parse_sum() == pytest.approx(expression.value, rel=1e-6, abs=1e-6), text
    assert evaluator.tokens == ["end"], text
