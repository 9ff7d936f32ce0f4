"""Parses an expression, and evaluates it at rising precision until its digits are certain."""

import ast
import itertools
import operator
import re
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial

from mlxchat.tools.base import ToolError
from mlxchat.tools.calculator import rational
from mlxchat.tools.calculator.arithmetic import Arithmetic, Number, PrecisionError

MAX_EXPRESSION_LENGTH = 5000
TIMEOUT_SECONDS = 10
_DIGIT_COUNTS = (40, 400, rational.MAX_DIGITS + 200)

_SYMBOLS = str.maketrans(
    {"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "（": "(", "）": ")", "，": ","}
)
_MULTI_ARGUMENT_FUNCTIONS = ("gcd", "lcm", "min", "max", "pow", "comb", "atan2")
_AMBIGUOUS_COMMAS = (
    "The commas are ambiguous. Write numbers without commas, and put a space after each comma "
    "between arguments: gcd(1000, 250)."
)


def evaluate_expression(expression: str) -> str:
    source = _normalize_expression(expression)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        tree = ast.parse(source, mode="eval").body
        for digit_count in _DIGIT_COUNTS:
            arithmetic = Arithmetic(digit_count, is_final=digit_count == _DIGIT_COUNTS[-1])
            with suppress(PrecisionError):
                evaluator = _Evaluator(source, arithmetic, deadline)
                return arithmetic.format_number(evaluator.evaluate(tree))
    except SyntaxError as error:
        raise ToolError(f"Cannot read the expression: {error.msg}. Write 2*(3+4)^2.") from error
    except (RecursionError, MemoryError) as error:
        raise ToolError("The expression is nested too deeply.") from error
    except ZeroDivisionError as error:
        raise ToolError("Division by zero.") from error
    except OverflowError as error:
        raise ToolError(
            f"A number is too large. The limit is {rational.MAX_DIGITS:,} digits, "
            "or exp(1e15) if it is not exact."
        ) from error
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ToolError(f"Cannot calculate that: {error}.") from error
    raise ToolError(f"Cannot determine the result with {_DIGIT_COUNTS[-1]:,} digits of precision.")


def _normalize_expression(expression: str) -> str:
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ToolError(
            f"The expression is over the limit of {MAX_EXPRESSION_LENGTH:,} characters."
        )
    source = " ".join(expression.translate(_SYMBOLS).split()).rstrip("= ")
    if re.search(r"\d,0\d\d", source):
        raise ToolError(_AMBIGUOUS_COMMAS)
    if re.search(r"\d%\s*[-+]", source):
        raise ToolError("% is the remainder. Write a percentage as a fraction: 50/100.")
    if "#" in source:  # Python would ignore the rest
        raise ToolError("Cannot read the expression: it holds a #.")
    return re.sub(r"(?<![\w.])(\d+)!", r"factorial(\1)", source)


class _Evaluator:
    def __init__(self, source: str, arithmetic: Arithmetic, deadline: float) -> None:
        self._source = source.encode()  # ast counts columns in bytes
        self._arithmetic, self._deadline = arithmetic, deadline
        self._operators: dict[type, Callable[..., Number]] = {
            ast.UAdd: operator.pos,
            ast.USub: operator.neg,
            ast.Add: partial(arithmetic.apply, operator.add),
            ast.Sub: partial(arithmetic.apply, operator.sub),
            ast.Mult: partial(arithmetic.apply, operator.mul),
            ast.Div: arithmetic.divide,
            ast.FloorDiv: arithmetic.floor_divide,
            ast.Mod: arithmetic.compute_remainder,
            ast.Pow: arithmetic.raise_to_power,
        }

    def evaluate(self, node: ast.expr) -> Number:
        functions = self._arithmetic.functions
        match node:
            case ast.Constant(value) if type(value) is int:
                return rational.check_size(Fraction(value))
            case ast.Constant(float()):
                # Read from the source, so that 0.1 is exactly one tenth.
                literal = Decimal(self._get_source(node))
                rational.check_limit(abs(literal.adjusted()), rational.MAX_DIGITS)
                return rational.check_size(Fraction(literal))
            case ast.Name(name) if name in self._arithmetic.constants:
                return self._arithmetic.constants[name]
            case ast.UnaryOp(symbol, operand) if type(symbol) in self._operators:
                function, operands = self._operators[type(symbol)], [operand]
            case ast.BinOp(left, symbol, right) if type(symbol) in self._operators:
                function, operands = self._operators[type(symbol)], [left, right]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), operands, []) if (
                name in functions
            ):
                self._check_commas(name, operands)
                function = functions[name]
            case _:
                raise ToolError(
                    f"Cannot calculate {self._get_source(node)}. Use numbers without commas, "
                    f"+ - * / // % ^, pi, e and {', '.join(functions)}."
                )
        values = list(map(self.evaluate, operands))
        if time.monotonic() > self._deadline:
            raise ToolError(f"The calculation is over the limit of {TIMEOUT_SECONDS} s.")
        result = function(*values)
        return rational.check_size(result) if isinstance(result, Fraction) else result

    def _check_commas(self, name: str, arguments: list[ast.expr]) -> None:
        """Refuse a call that is also valid with a comma read as a thousands separator."""
        if len(arguments) <= (2 if name in _MULTI_ARGUMENT_FUNCTIONS else 1):
            return
        for left, right in itertools.pairwise(arguments):
            before, after = self._source[: left.end_col_offset], self._source[right.col_offset :]
            if (
                right.col_offset == len(before) + 1
                and re.search(rb"(?<![\w.])\d{1,3}\Z", before[-4:])
                and re.match(rb"\d{3}(?!\d)", after)
            ):
                raise ToolError(_AMBIGUOUS_COMMAS)

    def _get_source(self, node: ast.expr) -> str:
        return self._source[node.col_offset : node.end_col_offset].decode()
