"""The syntax tree of a formula."""

from dataclasses import dataclass

from mlxchat.markup.latex.symbols import SymbolKind


class UnsupportedLatexError(Exception):
    """The formula cannot be rendered without changing its meaning. Callers show its source."""


@dataclass(frozen=True, slots=True)
class Symbol:
    text: str
    kind: SymbolKind
    is_upright: bool = False  # a letter that would be italic by default


@dataclass(frozen=True, slots=True)
class TextMode:
    segments: list["str | Nodes"]  # literal text, or an embedded formula


@dataclass(frozen=True, slots=True)
class Fenced:
    left: str
    body: "Nodes"
    right: str


@dataclass(frozen=True, slots=True)
class Fraction:
    numerator: "Nodes"
    denominator: "Nodes"


@dataclass(frozen=True, slots=True)
class Binomial:
    upper: "Nodes"
    lower: "Nodes"


@dataclass(frozen=True, slots=True)
class Root:
    index: "Nodes"
    radicand: "Nodes"


@dataclass(frozen=True, slots=True)
class Scripts:
    base: "Node"
    subscript: "Nodes"
    superscript: "Nodes"


@dataclass(frozen=True, slots=True)
class Boxed:
    body: "Nodes"


@dataclass(frozen=True, slots=True)
class Accent:
    command: str  # a key of ACCENTS
    body: "Nodes"


@dataclass(frozen=True, slots=True)
class Phantom:
    """Blank space as wide as `body`."""

    body: "Nodes"


@dataclass(frozen=True, slots=True)
class OperatorName:
    body: "Nodes"


@dataclass(frozen=True, slots=True)
class Parenthetical:
    """`\\pmod` or `\\tag`: `prefix`, which holds the opening parenthesis, then `body`."""

    prefix: str
    body: "Nodes"


@dataclass(frozen=True, slots=True)
class LabeledRelation:
    relation: str
    above: "Nodes"
    below: "Nodes"


@dataclass(frozen=True, slots=True)
class HorizontalBrace:
    body: "Nodes"
    label: "Nodes"
    is_above: bool


@dataclass(frozen=True, slots=True)
class Environment:
    name: str
    column_spec: str  # of an array, such as "cc|c"
    rows: list[list["Nodes"]]  # a row without cells is a horizontal rule


Node = (
    Symbol
    | TextMode
    | Fenced
    | Fraction
    | Binomial
    | Root
    | Scripts
    | Boxed
    | Accent
    | Phantom
    | OperatorName
    | Parenthetical
    | LabeledRelation
    | HorizontalBrace
    | Environment
)
Nodes = list[Node]

MATRIX_BRACKETS = {
    "matrix": ("", ""),
    "smallmatrix": ("", ""),
    "array": ("", ""),
    "pmatrix": ("(", ")"),
    "bmatrix": ("[", "]"),
    "Bmatrix": ("{", "}"),
    "vmatrix": ("|", "|"),
    "Vmatrix": ("‖", "‖"),
}
CASES_ENVIRONMENTS = {"cases", "dcases"}
CENTERED_ENVIRONMENTS = {"gathered", "gather", "equation", "multline"}
ALIGNED_ENVIRONMENTS = {"aligned", "align", "alignat", "alignedat", "eqnarray", "split"}
EQUATION_ENVIRONMENTS = CENTERED_ENVIRONMENTS | ALIGNED_ENVIRONMENTS

_KINDS_BY_TYPE: dict[type, SymbolKind] = {
    Phantom: SymbolKind.SPACE,
    OperatorName: SymbolKind.FUNCTION,
    Parenthetical: SymbolKind.PUNCTUATION,
    LabeledRelation: SymbolKind.RELATION,
}


def get_kind(node: Node) -> SymbolKind:
    """The syntactic class of `node`. Every composite operand counts as a group."""
    if isinstance(node, Symbol):
        return node.kind
    if isinstance(node, Scripts):
        return get_kind(node.base)
    return _KINDS_BY_TYPE.get(type(node), SymbolKind.GROUP)


def get_symbol_text(node: Node) -> str:
    return node.text if isinstance(node, Symbol) else ""
