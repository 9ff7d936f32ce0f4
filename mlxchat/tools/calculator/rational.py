"""Exact functions of integers and fractions. Each checks the result's size before computing it."""

import math
from contextlib import suppress
from fractions import Fraction

MAX_DIGITS = 4000  # Python refuses to print much more
_MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
_OVERFLOW_THRESHOLD = 10**MAX_DIGITS


def check_limit(size: int, limit: int) -> None:
    if size > limit:
        raise OverflowError


def check_size(number: Fraction) -> Fraction:
    check_limit(_get_height(number), _OVERFLOW_THRESHOLD - 1)
    return number


def compute_power(base: Fraction, exponent: Fraction) -> Fraction | None:
    """`base` must not be negative. Returns None if the power is irrational."""
    numerator, denominator = (
        _find_integer_root(part, exponent.denominator) for part in base.as_integer_ratio()
    )
    if numerator is None or denominator is None:
        return None
    root = Fraction(numerator, denominator)
    if root in (0, 1):
        return root ** ((exponent > 0) - (exponent < 0))
    check_limit(abs(exponent.numerator) * (_get_height(root).bit_length() - 1), _MAX_BITS)
    return root**exponent.numerator


def compute_logarithm(number: Fraction, base: Fraction) -> Fraction | None:
    """Both must be positive. Returns None unless a simple fraction is exactly the logarithm."""
    with suppress(ZeroDivisionError, OverflowError):
        estimate = _estimate_logarithm(number) / _estimate_logarithm(base)
        candidate = Fraction(estimate).limit_denominator(1000)
        if compute_power(base, candidate) == number:
            return candidate
    return None


def compute_modular_power(base: int, exponent: int, modulus: int) -> int:
    if max(abs(exponent), abs(modulus)) >= 10**300:
        raise ValueError("pow takes an exponent and a modulus of up to 300 digits")
    return pow(base, exponent, modulus)


def count_permutations(n: int, k: int | None = None) -> int:
    # Each factor is at least 2, and half of them are at least n / 2.
    factor_count = n if k is None else k if k <= n else 0
    check_limit(factor_count * (n.bit_length() - 1), 2 * _MAX_BITS)
    return math.perm(n, k)


def count_combinations(n: int, k: int) -> int:
    if (factor_count := min(k, n - k)) > 0:
        check_limit(factor_count * ((n // factor_count).bit_length() - 1), _MAX_BITS)
    return math.comb(n, k)


def compute_lcm(*numbers: int) -> int:
    multiple = 1
    for number in numbers:
        multiple = math.lcm(multiple, number)
        check_limit(multiple.bit_length(), _MAX_BITS)
    return multiple


def _get_height(number: Fraction) -> int:
    return max(abs(number.numerator), number.denominator)


def _estimate_logarithm(number: Fraction) -> float:
    return math.log(number.numerator) - math.log(number.denominator)


def _find_integer_root(number: int, degree: int) -> int | None:
    if number < 2 or degree == 1:
        return number
    if degree >= number.bit_length():
        return None
    # Newton's method, from just above the root.
    bit_count = math.log2(number) / degree
    shift = max(0, int(bit_count) - 40)
    root = (int(2 ** (bit_count - shift) * (1 + 1e-9)) + 1) << shift
    while (next_root := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = next_root
    return root if root**degree == number else None
