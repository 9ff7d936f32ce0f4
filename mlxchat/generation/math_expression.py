"""Evaluates the LaTeX tokens of a short answer, and rejects any notation that is ambiguous.

General LaTeX parsers guess: they read `2(3)` as 5, `y'` as `y`, and drop units.
"""

import math
import operator
import random
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import mpmath

Value = Any  # a Fraction while it is exact, else an mpmath number

VARIABLE = re.compile(r"(?:[a-zA-Z]|\\(?:alpha|beta|gamma|theta|lambda|phi|omega))(?:_\w+)?")
SMALL_SEED_COUNT = 6  # later seeds give the variables large values
_NUMBER = re.compile(r"\d+(?:\.\d+)?", re.ASCII)
_MAX_EXACT_BITS = 100_000
_MAX_FACTORIAL = 5000
# An inexact value stays within 10^±100, so no operand can vanish in the tolerance.
_MAX_MAGNITUDE, _RELATIVE_TOLERANCE = 10**100, 1e-300
_context = mpmath.mp.clone()  # the calculator tool changes the precision of the global one
_context.dps = 400
_FUNCTIONS = {rf"\{name}": getattr(_context, name) for name in ("ln", "sin", "cos", "tan")}
_CLOSING_BRACKETS = {"(": ")", "{": "}"}
_TERM_ENDS = frozenset(["", "+", "-", "*", "/", ")", "}", "]"])


def evaluate_expression(tokens: Sequence[str], seed: int) -> Value:
    """`seed` selects the variables' values. Raises ValueError or ArithmeticError."""
    evaluator = _Evaluator(tokens, seed)
    value = evaluator.read_sum()
    evaluator.expect_token("")
    return value


def are_values_equal(first: Value, second: Value) -> bool:
    if isinstance(first, Fraction) and isinstance(second, Fraction):
        return first == second
    first, second = _convert_to_inexact(first), _convert_to_inexact(second)
    return bool(abs(first - second) <= _RELATIVE_TOLERANCE * abs(first))


def _convert_to_inexact(value: Value) -> Value:
    if isinstance(value, Fraction):
        value = _context.mpf(value.numerator) / value.denominator
    if value and not 1 / _MAX_MAGNITUDE < abs(value) < _MAX_MAGNITUDE:
        raise OverflowError("The value is outside the range that can be compared.")
    return value


def _apply_operator(operation: Callable[..., Value], left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return operation(left, right)
    return _convert_to_inexact(operation(_convert_to_inexact(left), _convert_to_inexact(right)))


def _compute_power(base: Value, exponent: Value) -> Value:
    is_exact = isinstance(base, Fraction) and isinstance(exponent, Fraction)
    base_bits = max(base.numerator.bit_length(), base.denominator.bit_length()) if is_exact else 1
    if abs(exponent) * base_bits > _MAX_EXACT_BITS:
        raise OverflowError(f"The power has more than {_MAX_EXACT_BITS} bits.")
    if is_exact and exponent.denominator == 1:
        return base**exponent
    return _apply_operator(operator.pow, _convert_to_inexact(base), exponent)


class _Evaluator:
    """A recursive-descent parser whose methods return values. The last token is empty."""

    def __init__(self, tokens: Sequence[str], seed: int) -> None:
        self._tokens, self._index, self._seed = [*tokens, ""], 0, seed

    def expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            raise ValueError(f"Expected {token!r} at token {self._index}.")

    def read_sum(self) -> Value:
        value = self._read_product()
        while self._next_token in ("+", "-"):  # the product reads the sign
            value = _apply_operator(operator.add, value, self._read_product())
        return value

    @property
    def _next_token(self) -> str:
        return self._tokens[self._index]

    def _accept_token(self, token: str) -> bool:
        is_match = self._next_token == token
        self._index += is_match and bool(token)
        return is_match

    def _read_product(self) -> Value:
        value = self._read_power()
        while True:
            if self._accept_token("/"):
                value = _apply_operator(operator.truediv, value, self._read_power())
                self._expect_term_end()  # 1/2x
            elif self._accept_token("*") or self._has_implicit_factor():
                value = _apply_operator(operator.mul, value, self._read_power())
            else:
                return value

    def _expect_term_end(self) -> None:
        if self._next_token not in _TERM_ENDS:
            raise ValueError(f"The operand before {self._next_token!r} has no clear end.")

    def _has_implicit_factor(self) -> bool:
        """Not for "5 h 3 m", nor for `f(2)`, though for `x(x + 1)`."""
        previous_token, token = self._tokens[self._index - 1 : self._index + 1]
        if token == "(" and VARIABLE.fullmatch(previous_token):
            return previous_token in self._tokens[self._index :]
        return token not in _TERM_ENDS and not _NUMBER.fullmatch(token)

    def _read_power(self) -> Value:
        if self._accept_token("-"):
            return -self._read_power()
        if self._accept_token("+"):
            return self._read_power()
        value = self._read_atom()
        if self._accept_token("!"):
            if not isinstance(value, Fraction) or value % 1 or value > _MAX_FACTORIAL:
                raise ValueError(f"A factorial needs an integer of at most {_MAX_FACTORIAL}.")
            value = Fraction(math.factorial(int(value)))
        return _compute_power(value, self._read_power()) if self._accept_token("^") else value

    def _read_atom(self) -> Value:
        token = self._next_token
        self._accept_token(token)
        if _NUMBER.fullmatch(token) and not re.match(r"0\d", token):  # 0110 is a string of digits
            return Fraction(token)
        if VARIABLE.fullmatch(token):
            generator = random.Random(f"{token}:{self._seed}")
            sign = (1, -1, generator.choice((1, -1)))[min(self._seed, 2)]
            scale = 10**9 if self._seed >= SMALL_SEED_COUNT else 1
            return Fraction(sign * scale * generator.randrange(10**9, 9 * 10**9), 10**9 + 7)
        if token in _CLOSING_BRACKETS:
            value = self.read_sum()
            self.expect_token(_CLOSING_BRACKETS[token])
            return value
        if token == r"\pi":
            return +_context.pi
        if token == r"\frac":
            return _apply_operator(operator.truediv, self._read_atom(), self._read_atom())
        if token == r"\sqrt":
            exponent = Fraction(1, 2)
            if self._accept_token("["):
                exponent = 1 / self.read_sum()
                self.expect_token("]")
            return _compute_power(self._read_atom(), exponent)
        if token in _FUNCTIONS:
            is_bracketed, argument = self._next_token in _CLOSING_BRACKETS, self._read_atom()
            if not is_bracketed and self._next_token not in ("", "+", "-", ")", "}"):
                raise ValueError(f"The argument of {token} has no clear end.")  # \sin 2x
            return _convert_to_inexact(_FUNCTIONS[token](_convert_to_inexact(argument)))
        raise ValueError(f"Unknown token {token!r}.")
