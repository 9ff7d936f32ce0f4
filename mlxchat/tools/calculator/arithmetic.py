"""The calculator's functions, on fractions where possible and otherwise on mpmath's intervals.

An interval always contains the true value, so its width tells which digits are correct.
"""

import math
import operator
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from typing import Any

from mpmath import libmp
from mpmath.ctx_iv import MPIntervalContext

from mlxchat.tools.calculator import rational

Number = Any  # a Fraction, or an mpmath interval

_DISPLAY_DIGITS = 15
_MAX_EXP_ARGUMENT = 10**15
_HALF = Fraction(1, 2)


class PrecisionError(Exception):
    """An interval is too wide to decide the result."""


class Arithmetic:
    def __init__(self, digit_count: int, is_final: bool) -> None:
        """With `is_final`, a value that cannot be told from an integer is taken to be it."""
        self._context = context = MPIntervalContext()
        context.dps = digit_count
        self._is_final = is_final
        self._tolerance_exponent = digit_count // 2
        self._has_assumption = False
        pi = +context.pi
        self.constants = {"pi": pi, "π": pi, "e": +context.e, "tau": 2 * pi}
        self.functions: dict[str, Callable[..., Number]] = {
            "sqrt": lambda x: self.raise_to_power(x, _HALF),
            "cbrt": lambda x: self.raise_to_power(x, Fraction(1, 3)),
            "pow": self.raise_to_power,
            "abs": abs,
            "min": lambda *numbers: self._select_extreme(min, numbers),
            "max": lambda *numbers: self._select_extreme(max, numbers),
            "round": self._round,
            "floor": self._floor,
            "ceil": lambda x: -self._floor(-x),
            "gcd": _require_integers(math.gcd),
            "lcm": _require_integers(rational.compute_lcm),
            "isqrt": _require_integers(math.isqrt),
            "factorial": _require_integers(lambda n: rational.count_permutations(n)),
            "comb": _require_integers(rational.count_combinations),
            "perm": _require_integers(rational.count_permutations),
            "exp": self._exp,
            "ln": lambda x: self._log(x),
            "log": self._log,
            "log2": lambda x: self._log(x, Fraction(2)),
            "log10": lambda x: self._log(x, Fraction(10)),
            "sin": self._sin,
            "cos": self._cos,
            "tan": lambda x: self.divide(self._sin(x), self._cos(x)),
            "asin": lambda x: self._atan2(x, self.raise_to_power(1 - x * x, _HALF)),
            "acos": lambda x: self._atan2(self.raise_to_power(1 - x * x, _HALF), x),
            "atan": lambda x: self._atan2(x, Fraction(1)),
            "atan2": self._atan2,
            "sinh": lambda x: (self._exp(x) - self._exp(-x)) / 2,
            "cosh": lambda x: (self._exp(x) + self._exp(-x)) / 2,
            "tanh": lambda x: 1 - 2 / (self._exp(2 * x) + 1),
            "radians": lambda x: self._to_interval(x) * pi / 180,
            "degrees": lambda x: self._to_interval(x) * 180 / pi,
        }

    def apply(self, function: Callable[[Any, Any], Number], left: Number, right: Number) -> Number:
        """Apply an operator that both types define."""
        if isinstance(left, Fraction) and isinstance(right, Fraction):
            return function(left, right)
        return function(self._to_interval(left), self._to_interval(right))

    def divide(self, dividend: Number, divisor: Number) -> Number:
        divisor = self._resolve_zero(divisor)
        if isinstance(divisor, Fraction) and not divisor:
            raise ZeroDivisionError
        return self.apply(operator.truediv, dividend, divisor)

    def floor_divide(self, dividend: Number, divisor: Number) -> Fraction:
        return self._floor(self.divide(dividend, divisor))

    def compute_remainder(self, dividend: Number, divisor: Number) -> Number:
        multiple = self.apply(operator.mul, divisor, self.floor_divide(dividend, divisor))
        return self.apply(operator.sub, dividend, multiple)

    def raise_to_power(self, base: Number, exponent: Number, modulus: Number = None) -> Number:
        if modulus is not None:
            return _require_integers(rational.compute_modular_power)(base, exponent, modulus)
        base, is_rational_exponent = self._resolve_zero(base), isinstance(exponent, Fraction)
        if base < 0:
            if not is_rational_exponent or exponent.denominator % 2 == 0:
                raise ValueError("the result is not a real number")
            return self.raise_to_power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        if isinstance(base, Fraction) and not base and not is_rational_exponent:
            exponent = self._resolve_zero(exponent)
            return base ** ((exponent > 0) - (exponent < 0))
        if isinstance(base, Fraction) and is_rational_exponent:
            power = rational.compute_power(base, exponent)
            if power is not None:
                return power
        return self._exp(self._to_interval(exponent) * self._log(base))

    def format_number(self, number: Number) -> str:
        if isinstance(number, Fraction):
            text = self._format_fraction(number)
        else:
            text = f"≈ {self._format_interval(number)}"
        if not self._has_assumption:
            return text
        note = f"a difference below 1e-{self._tolerance_exponent} was taken as 0"
        return f"≈ {text.removeprefix('≈ ')} ({note})"

    @staticmethod
    def _format_fraction(number: Fraction) -> str:
        if number.denominator == 1:
            return str(number)
        if (decimal := Context(prec=100).divide(*number.as_integer_ratio())) == number:
            return f"{number} = {decimal}"
        return f"{number} ≈ {Context(prec=20).divide(*number.as_integer_ratio())}"

    def _format_interval(self, interval: Number) -> str:
        if isinstance(self._resolve_zero(interval), Fraction):
            return "0"
        if not interval.delta < abs(interval).a / 10 ** (_DISPLAY_DIGITS + 5):
            raise PrecisionError
        text = str(libmp.to_str(interval.mid._mpi_[0], _DISPLAY_DIGITS, min_fixed=-5))
        return text.removesuffix(".0").replace(".0e", "e")

    def _to_interval(self, number: Number) -> Number:
        if isinstance(number, Fraction):
            return self._context.mpf(number.numerator) / number.denominator
        return number

    def _resolve_zero(self, number: Number) -> Number:
        """Return a number whose sign is certain."""
        if isinstance(number, Fraction) or 0 not in number:
            return number
        if number.delta != 0:
            self._assume_single_value(number)
        return Fraction(0)

    def _assume_single_value(self, interval: Number) -> None:
        if not self._is_final or not interval.delta * 10**self._tolerance_exponent < 1:
            raise PrecisionError
        self._has_assumption = True

    def _floor(self, number: Number) -> Fraction:
        if isinstance(number, Fraction):
            return Fraction(math.floor(number))
        self._check_magnitude(number)
        lower, upper = (int(libmp.to_int(bound, libmp.round_floor)) for bound in number._mpi_)
        if lower != upper:
            self._assume_single_value(number)
        return Fraction(upper)

    def _round(self, number: Number, digit_count: Number = Fraction(0)) -> Fraction:
        """Round halves away from zero, as people do, where Python rounds them to even."""
        scale = self.raise_to_power(Fraction(10), Fraction(_to_integer(digit_count)))
        sign = -1 if self._resolve_zero(number) < 0 else 1
        scaled = self.apply(operator.mul, number, sign * scale)
        return Fraction(sign * self._floor(self.apply(operator.add, scaled, _HALF)) / scale)

    def _select_extreme(self, select: Callable[..., Number], numbers: tuple[Number, ...]) -> Number:
        if all(isinstance(number, Fraction) for number in numbers):
            return select(numbers)
        intervals = [self._to_interval(number) for number in numbers]
        return self._context.mpf([select(x.a for x in intervals), select(x.b for x in intervals)])

    def _exp(self, number: Number) -> Number:
        interval = self._to_interval(number)
        if abs(interval).b > _MAX_EXP_ARGUMENT:
            raise PrecisionError if 0 in interval else OverflowError
        return self._context.exp(interval)

    def _log(self, number: Number, base: Number = None) -> Number:
        if not all(self._resolve_zero(x) > 0 for x in (number, base) if x is not None):
            raise ValueError("a logarithm takes positive numbers")
        if base is None:
            return self._context.ln(self._to_interval(number))
        if isinstance(number, Fraction) and isinstance(base, Fraction):
            logarithm = rational.compute_logarithm(number, base)
            if logarithm is not None:
                return logarithm
        return self.divide(self._log(number), self._log(base))

    def _sin(self, angle: Number) -> Number:
        return self._context.sin(self._check_magnitude(self._to_interval(angle)))

    def _cos(self, angle: Number) -> Number:
        return self._context.cos(self._check_magnitude(self._to_interval(angle)))

    def _atan2(self, y: Number, x: Number) -> Number:
        return self._context.atan2(*(self._to_interval(self._resolve_zero(n)) for n in (y, x)))

    def _check_magnitude(self, interval: Number) -> Number:
        if abs(interval).b > 10**rational.MAX_DIGITS:
            raise PrecisionError if 0 in interval else OverflowError
        return interval


def _to_integer(number: Number) -> int:
    if not isinstance(number, Fraction) or number.denominator != 1:
        raise ValueError("the function takes exact whole numbers")
    return int(number)


def _require_integers(function: Callable[..., int]) -> Callable[..., Fraction]:
    return lambda *numbers: Fraction(function(*map(_to_integer, numbers)))
