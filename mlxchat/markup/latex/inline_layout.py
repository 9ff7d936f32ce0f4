"""One-line forms of LaTeX constructs, with the parentheses that preserve their meaning."""

import re

from mlxchat.markup.latex.atoms import (
    BOUNDARY,
    LOW_PRECEDENCE_KINDS,
    SIGNS,
    Atom,
    create_atom,
    join_atoms,
    parenthesize,
)
from mlxchat.markup.latex.block_layout import FIXED_SPACE, attach_scripts, mark_box
from mlxchat.markup.latex.symbols import (
    ACCENTS,
    SUBSCRIPTS,
    SUPERSCRIPTS,
    VULGAR_FRACTIONS,
    SymbolKind,
)

_INDIVISIBLE_KINDS = {SymbolKind.NUMBER, SymbolKind.IDENTIFIER, SymbolKind.GROUP}
_RADICAL_SIGNS = {"": "√", "2": "√", "3": "∛", "4": "∜"}
_WORD = re.compile(r"[^\W\d_]{3,}")
_DIFFERENTIAL = re.compile(r"[d∂Δ]")
_SUBSCRIPT_CHARACTERS = "".join(SUBSCRIPTS.values())


def _remove_spaces(atoms: list[Atom]) -> list[Atom]:
    return [atom for atom in atoms if atom.text.strip() or atom.kind is SymbolKind.PUNCTUATION]


def _is_product(atoms: list[Atom]) -> bool:
    """Whether `atoms` are juxtaposed factors, with no operator between them."""
    return all(
        atom.kind in (*_INDIVISIBLE_KINDS, SymbolKind.ROOT, SymbolKind.POSTFIX)
        or (atom.kind is SymbolKind.TEXT and atom.text.strip().isalnum())
        or (atom.kind is SymbolKind.FUNCTION and following.kind is SymbolKind.GROUP)
        for atom, following in zip(atoms, [*atoms[1:], BOUNDARY], strict=False)
    )


def _is_single_factor(atoms: list[Atom]) -> bool:
    modifier_kinds = (SymbolKind.POSTFIX, SymbolKind.FUNCTION)
    return sum(atom.kind not in modifier_kinds for atom in atoms) == 1 and _is_product(atoms)


def _convert_script(text: str, alphabet: dict[str, str]) -> str:
    """`text` in superscript or subscript characters, or "" if Unicode lacks one of them."""
    if not alphabet.keys() >= set(text) - {FIXED_SPACE}:
        return ""
    return "".join(alphabet.get(character, character) for character in text)


def format_fraction(numerator: list[Atom], denominator: list[Atom]) -> Atom:
    numerator_text, denominator_text = join_atoms(numerator).text, join_atoms(denominator).text
    numerator, denominator = _remove_spaces(numerator), _remove_spaces(denominator)
    has_sign = len(numerator) > 1 and numerator[0].text in SIGNS
    if not _is_product(numerator[has_sign:]):
        numerator_text = f"({numerator_text})"
    is_derivative = (
        len(denominator) == 2
        and _DIFFERENTIAL.match(numerator_text)
        and denominator[0].text == numerator_text[0]
        and denominator[1].kind is SymbolKind.IDENTIFIER
    )
    if not (is_derivative or _is_single_factor(denominator)):
        denominator_text = f"({denominator_text})"
    return Atom(f"{numerator_text}/{denominator_text}", SymbolKind.FRACTION)


def format_mixed_number(integer: Atom, fraction: Atom) -> Atom | None:
    """`2\\frac{1}{2}` as 2½, or None if the two atoms are not a mixed number."""
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", fraction.text)
    is_integer = integer.kind is SymbolKind.NUMBER and integer.text.isdecimal()
    if not (match and is_integer and int(match[1]) < int(match[2])):
        return None
    upper, lower = (str(int(digits)) for digits in match.groups())  # scripts have no bold digits
    composed = f"{_convert_script(upper, SUPERSCRIPTS)}⁄{_convert_script(lower, SUBSCRIPTS)}"
    text = integer.text + VULGAR_FRACTIONS.get(f"{upper}/{lower}", composed)
    return Atom(text, SymbolKind.IDENTIFIER, has_superscript=True, has_subscript=True)


def format_binomial(upper: list[Atom], lower: list[Atom]) -> Atom:
    return Atom(f"C({join_atoms(upper).text}, {join_atoms(lower).text})", SymbolKind.IDENTIFIER)


def get_radical_sign(index: str) -> str:
    """The radical sign with its index, or "" if the index has no superscript form."""
    superscript = _convert_script(index, SUPERSCRIPTS)
    return _RADICAL_SIGNS.get(index) or (superscript and superscript + "√")


def is_simple_radicand(radicand: list[Atom]) -> bool:
    return (
        len(radicand) == 1
        and radicand[0].kind in _INDIVISIBLE_KINDS
        and not radicand[0].has_superscript
        and not radicand[0].block.is_multiline
    )


def format_root(index: str, radicand: list[Atom]) -> Atom:
    sign, radicand_text = get_radical_sign(index), join_atoms(radicand).text
    if not sign:
        return Atom(f"({radicand_text})^(1/({index}))", SymbolKind.IDENTIFIER, has_superscript=True)
    if not is_simple_radicand(radicand):
        return Atom(f"{sign}({radicand_text})", SymbolKind.ROOT)
    return Atom(sign + radicand_text, SymbolKind.ROOT, delimited_text=f"({sign}{radicand_text})")


def format_scripts(base: Atom, subscript: list[Atom], superscript: list[Atom]) -> Atom:
    """`base` with its scripts, in Unicode's script characters where it has them all."""
    block, kind = base.block, base.kind
    if (
        kind in (*LOW_PRECEDENCE_KINDS, SymbolKind.ROOT, SymbolKind.STACKED)
        or (base.has_superscript and superscript)
        or (base.has_subscript and subscript)
        or (base.delimited_text and not base.delimited_text.endswith(" "))
    ):
        block, kind = parenthesize(block), SymbolKind.GROUP
    elif kind is SymbolKind.NUMBER:
        kind = SymbolKind.IDENTIFIER
    lower = upper = delimited_text = ""
    if index := join_atoms(subscript, is_compact=True).text:
        lower = "" if _WORD.fullmatch(index) else _convert_script(index, SUBSCRIPTS)
        is_word = index.isalpha() and not any(
            atom.has_superscript or atom.has_subscript for atom in subscript
        )
        if not lower and (is_word or len(index) == 1):
            lower = f"_{index}"
            delimited_text = attach_scripts(block, f"{lower} ", "").text
        lower = lower or f"_({index})"
    if exponent := join_atoms(superscript, is_compact=True).text:
        upper, delimited_text = _convert_script(exponent, SUPERSCRIPTS), ""
        is_number = len(superscript) == 1 and superscript[0].kind is SymbolKind.NUMBER
        if not upper and (is_number or len(exponent) == 1):
            upper = f"^{exponent}"
            delimited_text = attach_scripts(block, lower, f"^({exponent})").text
        upper = upper or f"^({exponent})"
    return Atom(
        attach_scripts(block, lower, upper).text,
        kind,
        block.baseline,
        delimited_text,
        has_superscript=bool(exponent) or base.has_superscript,
        has_subscript=bool(index) or base.has_subscript,
        has_rule=base.has_rule,
    )


def format_combining_accent(command: str, body: list[Atom]) -> Atom | None:
    """The accent as combining characters, or None if they cannot span `body` unambiguously."""
    combining_character, name = ACCENTS[command]
    text = join_atoms(body).text
    if name == "underline" and "\n" not in text:
        # An underline around blank space is a gap to fill in.
        underlined = "".join(character + combining_character for character in text)
        text = underlined if text.strip(FIXED_SPACE) else "_" * max(3, len(text))
        is_indivisible = len(body) == 1 and body[0].kind not in LOW_PRECEDENCE_KINDS
        return Atom(
            text, SymbolKind.IDENTIFIER if is_indivisible else SymbolKind.TEXT, has_rule=True
        )
    letters = text.rstrip(_SUBSCRIPT_CHARACTERS)
    # Terminals draw one mark per cell, so only a run of digits (a repetend) may take several.
    is_spanned = len(letters) == 1 or (name == "bar" and letters.isdecimal())
    is_narrow = letters.isalnum() and all(
        not "\u0400" <= character < "\U0001d400" for character in letters
    )
    has_superscript = any(atom.has_superscript for atom in body)
    if has_superscript or not (combining_character and is_spanned and is_narrow):
        return None
    return Atom(
        "".join(letter + combining_character for letter in letters) + text[len(letters) :],
        SymbolKind.IDENTIFIER,
        has_subscript=letters != text,
        has_rule=name == "bar",
    )


def format_named_function(name: str, argument: str) -> Atom:
    """A notation without a one-line form, such as bar(AB)."""
    return Atom(f"{name}({argument})", SymbolKind.IDENTIFIER, has_rule=True)


def format_labeled_relation(relation: str, above: str, below: str) -> Atom:
    labels = (above and f"[{above}]") + (below and f"_[{below}]")
    return Atom(f"─{labels}→" if relation == "→" else relation + labels, SymbolKind.RELATION)


def format_box(body: list[Atom]) -> Atom:
    block, body = mark_box(join_atoms(body)), _remove_spaces(body)
    if len(body) == 1 and body[0].kind in _INDIVISIBLE_KINDS and not body[0].delimited_text:
        return body[0]._replace(text=block.text, kind=SymbolKind.IDENTIFIER)
    if len(body) == 1 and body[0].kind is SymbolKind.STACKED:
        return create_atom(block, SymbolKind.STACKED)
    return create_atom(block, SymbolKind.COMPOUND)
