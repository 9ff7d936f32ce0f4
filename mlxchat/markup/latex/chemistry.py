"""Translates the argument of mhchem's `\\ce` into ordinary LaTeX."""

import re

from mlxchat.markup.latex.nodes import UnsupportedLatexError

_ARROWS = {
    "->": "rightarrow",
    "<-": "leftarrow",
    "<->": "leftrightarrow",
    "<=>": "rightleftharpoons",
    "<-->": "rightleftarrows",
}
_SEPARATORS = {
    "+": "+",
    "=": "=",
    "v": r"\text{ ↓}",
    "^": r"\text{ ↑}",
    "*": r"\cdot",
    ".": r"\cdot",
}
_BONDS = {"-": r"\text{–}", "=": r"\text{=}", "#": r"\text{≡}"}
_ARROW = "<-->|<->|<=>|->|<-"
_TERM = re.compile(
    rf"(?P<arrow>{_ARROW})(?:\[(?P<above>[^][]*)\](?:\[(?P<below>[^][]*)\])?)?|(?:(?!{_ARROW})\S)+"
)
_COEFFICIENT = re.compile(r"(\d+)/(\d+)|\d+(?:\.\d+)?|")
_STATE = r"\((?:aq|[slg])\)"
_SPECIES_TOKEN = re.compile(
    rf"(?P<charge>\^(?:\d*[+-]|\d+)|[+-](?=$|{_STATE}))"
    r"|(?P<script>[_^]\{[\w+-]+\}|_\w)"
    r"|(?P<count>\d+)"
    r"|(?P<hydrate>(?:[*.·]|\\cdot)\d*)"
    r"|(?P<bond>[-=#](?=[A-Z(\[]))"
    r"|(?P<literal>[A-Za-z]+|[][()]|\\[A-Za-z]+)"
)
# mhchem reads `Fe3+` as three atoms with one charge, but writers mean a charge of three.
_MONATOMIC_ION = re.compile(rf"(?P<element>[A-Z][a-z]?)(?P<charge>\d[+-])(?P<state>{_STATE})?")
_POLYATOMIC_ELEMENTS = {"H", "He", "C", "N", "O", "F", "P", "S", "Cl", "Br", "I", "Hg"}


def translate_chemistry(source: str) -> str:
    return " ".join(_translate_term(term) for term in _TERM.finditer(source))


def _translate_term(term: re.Match[str]) -> str:
    if arrow := _ARROWS.get(term["arrow"]):
        above, below = (_translate_label(term[name] or "") for name in ("above", "below"))
        return rf"\x{arrow}[{below}]{{{above}}}" if above or below else f"\\{arrow}"
    return _SEPARATORS.get(term[0]) or _translate_species(term[0])


def _translate_label(label: str) -> str:
    is_species = re.fullmatch(r"[A-Z][\w()^+-]*", label)
    return label and (_translate_species(label) if is_species else rf"\text{{{label}}}")


def _translate_species(species: str) -> str:
    coefficient = _COEFFICIENT.match(species)
    assert coefficient
    species = species[coefficient.end() :]
    pieces = [
        rf"\frac{{{coefficient[1]}}}{{{coefficient[2]}}}" if coefficient[1] else coefficient[0]
    ]
    if ion := _MONATOMIC_ION.fullmatch(species):
        if ion["element"] in _POLYATOMIC_ELEMENTS:
            raise UnsupportedLatexError  # O2- is either oxide or superoxide
        species = f"{ion['element']}^{ion['charge']}{ion['state'] or ''}"
    if species.startswith(("^", "_")):
        pieces.append("{}")
    position = 0
    while position < len(species):
        if not (token := _SPECIES_TOKEN.match(species, position)):
            raise UnsupportedLatexError
        pieces.append(_translate_token(token))
        position = token.end()
    return "".join(pieces)


def _translate_token(token: re.Match[str]) -> str:
    text = token[0]
    match token.lastgroup:
        case "charge":
            return f"^{{{text.removeprefix('^')}}}"
        case "count":
            return f"_{{{text}}}"
        case "hydrate":
            return r"\text{·}" + re.sub(r"\D", "", text)
        case "bond":
            return _BONDS[text]
    return rf"\text{{{text}}}" if text.isalpha() else text
