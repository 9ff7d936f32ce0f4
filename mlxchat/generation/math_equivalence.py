"""Decides whether two short answers are surely equal. In doubt, they differ.

Both must have the same words, units and structure. The values between those are compared exactly
where they are rational, and else by relative error.
"""

import re
import unicodedata
from collections.abc import Callable

Tokens = list[str]


def _remove_commas(match: re.Match[str]) -> str:
    return match[0].replace(",", "")


_MAX_EVALUATED_TOKENS = 120  # bounds the recursion and the time
_NOTATION_REPLACEMENTS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\(?:text(?:bf|rm|it)?|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}", r" \1"),
    (r"\\(?:left|right|displaystyle)(?![a-z])|(?<!\\)\\!", ""),
    (r"(?<=\d)(?:\\,|\{,\})(?=\d{3})", ","),
    (r"(?<!\\)\\(?:[,;: ]|q?quad)|~", " "),
    (r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])(?=[^])]*$)", _remove_commas),
    (r"\^\s*\\circ|\^\s*\{\\circ\}|\\degree|\bdegrees?\b", "°"),
    (r"\bpercent\b", "%"),
    (r"\\(begin|end)\{[pb]matrix\}", r"\\\1matrix "),
    (r"\\([%$])", r"\1"),
    (r"\\(?:times|cdot)(?![a-z])|[×·]", "*"),
    (r"\\div|÷", "/"),
    ("[⁰¹²³⁴-⁹⁻]+", lambda match: f"^{{{unicodedata.normalize('NFKC', match[0])}}}"),
    ("−", "-"),
    ("，", ","),
    ("π", r"\\pi "),
    ("√", r"\\sqrt "),
    (r"\\leq?(?![a-z])", "≤"),
    (r"\\geq?(?![a-z])", "≥"),
    (r"(?<![\\a-zA-Z])(sqrt|pi|ln|sin|cos|tan)\b", r"\\\1"),
    (r"_\s*\{\s*(\w+)\s*\}", r"_\1 "),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\frac\s*(\d)", r"\\frac{\1}"),
    (r"(\\frac\{\d+\})\s*(\d)", r"\1{\2}"),
    (r"(?<![\w.^/])(\d+)\s*\\frac\{(\d+)\}\{(\d+)\}", r"{\1+\2/\3}"),  # a mixed number
    (r"(?<![\w.^/])(\d+) (\d+)/(\d+)", r"{\1+\2/\3}"),
    (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)(?![\w.])", r"{\1*10^{\2}}"),
    (r"(?<![\w.])\.(?=\d)", "0."),
]
_TOKEN = re.compile(
    r"\d+(?:-\d+)+$|\d+(?:/\d+){2,}"  # a range or a date, and not arithmetic
    r"|\d+(?:\.\d+)?|(?:\\[a-zA-Z]+|[a-zA-Z])_\w+|_\w+|\\[a-zA-Z]+|\\."
    r"|[a-zA-Z]+(?: [a-zA-Z]+)*|\S",
    re.ASCII,
)
# As a value, the dimensions 3 × 4 would equal 4 × 3, and the range 1.5-2.5 would equal 2.5-3.5.
_DIMENSIONS_OR_RANGE = re.compile(r"(?:\d+|[a-zA-Z])(?: \* (?:\d+|[a-zA-Z]))+|[\d.]+ - [\d.]+")
_RELATIONS = ("=", "<", ">", "≤", "≥", ":", r"\cup", r"\in", r"\pm")
_SEPARATORS = frozenset([*_RELATIONS, "&", r"\\", r"\beginmatrix", r"\endmatrix"])
_OPENING_BRACKETS, _CLOSING_BRACKETS = ("(", "[", "{", r"\{"), (")", "]", "}", r"\}")


def are_answers_equivalent(first: str, second: str) -> bool:
    """`first` and `second` are LaTeX or plain text."""
    first_tokens, second_tokens = _tokenize_answer(first), _tokenize_answer(second)
    if first_tokens == second_tokens:
        return True
    if max(len(first_tokens), len(second_tokens)) > _MAX_EVALUATED_TOKENS:
        return False
    phrases = "".join(first_tokens), "".join(second_tokens)
    if all(len(phrase) > 2 and phrase.replace(" ", "").isalpha() for phrase in phrases):
        return phrases[0].lower() == phrases[1].lower() and all(map(_has_plain_case, phrases))
    if ("=" in first_tokens) != ("=" in second_tokens):
        first_tokens, second_tokens = map(_remove_assignment, (first_tokens, second_tokens))
    return _are_lists_equal(first_tokens, second_tokens, is_ordered=False)


def _has_plain_case(phrase: str) -> bool:
    """False where the case carries meaning, as in MPa."""
    return all(word[1:] == word[1:].lower() or word.isupper() for word in phrase.split())


def _tokenize_answer(answer: str) -> Tokens:
    answer = unicodedata.normalize("NFC", answer)
    for pattern, replacement in _NOTATION_REPLACEMENTS:
        answer = re.sub(pattern, replacement, answer)
    tokens: Tokens = []
    for token in _TOKEN.findall(" ".join(answer.split())):
        # Letters in alphabetical order are factors. Any other order is a word, so that no two
        # anagrams are equal.
        is_product = re.fullmatch("[a-z]{2,3}", token) and list(token) == sorted(set(token))
        tokens += list(token) if is_product else [token]
    return tokens


def _remove_assignment(tokens: Tokens) -> Tokens:
    """`x = 3` answers a question as `3` does."""
    is_assignment = tokens[1:2] == ["="] and tokens[0] not in tokens[2:]
    return tokens[2:] if is_assignment and re.fullmatch(r"[a-zA-Z](_\w+)?", tokens[0]) else tokens


def _is_unit(token: str) -> bool:
    """A word, a unit's sign or a number's base."""
    return bool(re.fullmatch(r"[a-zA-Z ]{2,}|[%$]|_\w+|[^\x00-\x7f]", token))


def _split_tokens(
    tokens: Tokens, is_separator: Callable[[str], bool]
) -> tuple[list[Tokens], Tokens]:
    """Split at the separators outside brackets. Returns the segments and the separators."""
    segments: list[Tokens] = [[]]
    separators, depth = [], 0
    for token in tokens:
        depth += (token in _OPENING_BRACKETS) - (token in _CLOSING_BRACKETS)
        if depth == 0 and is_separator(token):
            segments.append([])
            separators.append(token)
        else:
            segments[-1].append(token)
    return segments, separators


def _are_lists_equal(first: Tokens, second: Tokens, is_ordered: bool) -> bool:
    first_items, second_items = (_split_tokens(t, ",".__eq__)[0] for t in (first, second))
    if len(first_items) != len(second_items):
        return False
    has_names = any(token.isalpha() and _is_unit(token) for token in first)
    has_labels = all(len(item) == 1 and item[0].isupper() for item in first_items)
    if is_ordered or has_names or has_labels:  # a ranking
        return all(map(_are_items_equal, first_items, second_items))
    for item in first_items:
        match = next((other for other in second_items if _are_items_equal(item, other)), None)
        if match is None:
            return False
        second_items.remove(match)
    return True


def _are_items_equal(first: Tokens, second: Tokens) -> bool:
    if first == second:
        return True
    for is_separator in (_SEPARATORS.__contains__, _is_unit):
        first_segments, first_separators = _split_tokens(first, is_separator)
        second_segments, second_separators = _split_tokens(second, is_separator)
        if first_separators != second_separators:
            return False
        if first_separators:
            # A unit or a sign binds to one term, so the terms beside it cannot be reordered.
            is_bound = is_separator is _is_unit or r"\pm" in first_separators
            return all(
                _are_items_equal(*pair) and not (is_bound and _is_changed_sum(*pair))
                for pair in zip(first_segments, second_segments, strict=True)
            )
    if "," in first and len(first) > 2:  # a tuple, an interval or a set
        brackets = first[0], first[-1]
        return (
            brackets[0] in _OPENING_BRACKETS
            and brackets == (*second[:1], *second[-1:])
            and _are_lists_equal(first[1:-1], second[1:-1], is_ordered=brackets[0] != r"\{")
        )
    if all(_DIMENSIONS_OR_RANGE.fullmatch(" ".join(tokens)) for tokens in (first, second)):
        return False
    return _are_expressions_equal(first, second)


def _is_changed_sum(first: Tokens, second: Tokens) -> bool:
    splits = (_split_tokens(tokens, ("+", "-").__contains__) for tokens in (first, second))
    return first != second and any(sum(map(bool, terms)) > 1 for terms, _ in splits)


def _are_expressions_equal(first: Tokens, second: Tokens) -> bool:
    from mlxchat.generation.math_expression import (
        SMALL_SEED_COUNT,
        VARIABLE,
        are_values_equal,
        evaluate_expression,
    )

    variables = set(filter(VARIABLE.fullmatch, first))
    if variables != set(filter(VARIABLE.fullmatch, second)):  # "0 m" and "0 s"
        return False
    # A root may equal another expression only near zero, as that of (x + 10)^2 does.
    seed_count = SMALL_SEED_COUNT * (3 if r"\sqrt" in first + second else 1)
    try:
        return all(
            are_values_equal(evaluate_expression(first, seed), evaluate_expression(second, seed))
            for seed in range(seed_count if variables else 1)
        )
    except (ValueError, ArithmeticError):
        return False
