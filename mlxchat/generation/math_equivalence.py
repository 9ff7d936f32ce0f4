"""Compares answers as math. Run as a module, it compares the JSON list on standard input."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from fractions import Fraction

from mlxchat.generation.final_answer import normalize_answer

_SUBPROCESS_TIMEOUT_SECONDS = 20
_SYMPY_TIMEOUT_SECONDS = 3
_DECIMAL_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_WORDS = re.compile(r"[^\W\d_]{3,}|[\u4e00-\u9fff]+")


def find_equivalent_answer(answer: str, others: Sequence[str]) -> int | None:
    """Return the index of the first of `others` that equals `answer`. This call can block.

    SymPy runs in a subprocess, since a thread that evaluates 9^{9^{9^9}} cannot be stopped.
    """
    results = [_compare_literally(answer, other) for other in others]
    if True not in results and None in results:
        try:
            output = subprocess.check_output(
                [sys.executable, "-P", "-m", __name__],
                input=json.dumps([answer, *others]).encode(),
                stderr=subprocess.DEVNULL,
                timeout=_SUBPROCESS_TIMEOUT_SECONDS,
            )
        except subprocess.SubprocessError:  # a timeout, or a signal such as Ctrl+C
            return None
        results = json.loads(output)
    return results.index(True) if True in results else None


def are_answers_equivalent(first: str, second: str) -> bool:
    """Compare in this process. Main thread only: math-verify's timeouts use SIGALRM."""
    if (result := _compare_literally(first, second)) is not None:
        return result
    import math_verify

    first_value, second_value = (
        math_verify.parse(
            f"\\boxed{{{answer}}}",
            [math_verify.LatexExtractionConfig()],
            parsing_timeout=_SYMPY_TIMEOUT_SECONDS,
        )
        for answer in (first, second)
    )
    # `verify` is asymmetric: only its second argument may be an equation for a value.
    return any(
        math_verify.verify(*pair, float_rounding=12, timeout_seconds=_SYMPY_TIMEOUT_SECONDS)
        for pair in ((first_value, second_value), (second_value, first_value))
    )


def _compare_literally(first: str, second: str) -> bool | None:
    """Return None if the comparison needs SymPy."""
    first, second = normalize_answer(first), normalize_answer(second)
    if first == second:
        return True
    if _DECIMAL_NUMBER.fullmatch(first) and _DECIMAL_NUMBER.fullmatch(second):
        return Fraction(first) == Fraction(second)
    if _WORDS.fullmatch(first) and _WORDS.fullmatch(second):
        return first.casefold() == second.casefold()  # as products, anagrams would be equal
    return None


if __name__ == "__main__":
    new_answer, *known_answers = json.load(sys.stdin)
    print(json.dumps([are_answers_equivalent(answer, new_answer) for answer in known_answers]))
