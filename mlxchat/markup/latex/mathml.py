"""Renders LaTeX as MathML Core. The input supplies only escaped text, never a tag or attribute."""

import re
from html import escape

from mlxchat.markup.latex import nodes
from mlxchat.markup.latex.nodes import Node, Nodes, UnsupportedLatexError, get_kind
from mlxchat.markup.latex.parser import parse_latex
from mlxchat.markup.latex.symbols import ACCENTS, LIMIT_FUNCTIONS, PREFIX_KINDS, SymbolKind

_ACCENT_OPERATORS = {
    "hat": "^",
    "tilde": "~",
    "dot": "˙",
    "ddot": "¨",
    "dddot": "⋯",
    "check": "ˇ",
    "acute": "´",
    "grave": "`",
    "breve": "˘",
    "mathring": "˚",
    "vec": "→",
    "overleftarrow": "←",
    "overleftrightarrow": "↔",
}
_ALIGNMENTS = {"l": "left", "c": "center", "r": "right"}
_INFIX_KINDS = (SymbolKind.OPERATOR, SymbolKind.RELATION)
_INTEGRALS = set("∫∬∭∮∯")
_NO_BREAK_SPACE = "\u00a0"


def render_mathml(latex: str, is_display: bool) -> str | None:
    """A `math` element, or None if the formula's source should be shown instead."""
    try:
        formula = parse_latex(latex)
    except UnsupportedLatexError:
        return None
    match formula.rows:
        case [[cell]]:
            body = _render_nodes(cell)
        case _:
            body = _render_environment(formula)
    if not re.sub("<[^>]*>", "", body).strip():
        return None
    return f'<math display="{"block" if is_display else "inline"}">{body}</math>'


def _create_element(tag: str, *children: str, attributes: str = "") -> str:
    return f"<{tag}{attributes and ' ' + attributes}>{''.join(children)}</{tag}>"


def _create_token(tag: str, text: str, attributes: str = "") -> str:
    return _create_element(tag, escape(text).replace(" ", _NO_BREAK_SPACE), attributes=attributes)


def _render_nodes(sequence: Nodes, attributes: str = "") -> str:
    children = []
    for index, node in enumerate(sequence):
        is_after_operator = index and get_kind(sequence[index - 1]) in _INFIX_KINDS
        if is_after_operator and isinstance(node, nodes.Symbol) and node.text in ("-", "+", "±"):
            children.append(_render_symbol(node, 'form="prefix"'))
        else:
            children.append(_render_node(node))
    return _create_element("mrow", *children, attributes=attributes)


def _render_node(node: Node) -> str:
    match node:
        case nodes.Symbol():
            return _render_symbol(node)
        case nodes.TextMode(segments):
            children = (
                _create_token("mtext", segment)
                if isinstance(segment, str)
                else _render_nodes(segment)
                for segment in segments
            )
            return _create_element("mrow", *children)
        case nodes.Fenced(left, body, right):
            return _enclose_element(left, _render_nodes(body), right)
        case nodes.Fraction(numerator, denominator):
            return _create_element("mfrac", _render_nodes(numerator), _render_nodes(denominator))
        case nodes.Binomial(upper, lower):
            rows = _render_nodes(upper), _render_nodes(lower)
            return _enclose_element(
                "(", _create_element("mfrac", *rows, attributes='linethickness="0"'), ")"
            )
        case nodes.Root([], radicand):
            return _create_element("msqrt", _render_nodes(radicand))
        case nodes.Root(index, radicand):
            return _create_element("mroot", _render_nodes(radicand), _render_nodes(index))
        case nodes.Scripts():
            return _render_scripts(node)
        case nodes.Boxed(body):
            return _create_element("menclose", _render_nodes(body), attributes='notation="box"')
        case nodes.Accent():
            return _render_accent(node)
        case nodes.Phantom(body):
            return _create_element("mphantom", _render_nodes(body))
        case nodes.OperatorName(body):
            return _render_nodes(body, 'class="function"')
        case nodes.Parenthetical(prefix, body):
            opener = _create_token("mtext", prefix)
            return _create_element("mrow", opener, _render_nodes(body), "<mtext>)</mtext>")
        case nodes.LabeledRelation(relation, above, below):
            base = _create_token("mo", relation, 'stretchy="true"')
            return _create_element("munderover", base, _render_nodes(below), _render_nodes(above))
        case nodes.HorizontalBrace(body, label, is_above):
            tag, brace = ("mover", "⏞") if is_above else ("munder", "⏟")
            braced = _create_element(tag, _render_nodes(body), _create_token("mo", brace))
            return _create_element(tag, braced, _render_nodes(label))
        case nodes.Environment():
            return _render_environment(node)


def _render_symbol(symbol: nodes.Symbol, attributes: str = "") -> str:
    text, kind = symbol.text, symbol.kind
    if text.isspace():
        width = 0.25 if kind is SymbolKind.SPACE else len(text) / 2
        return f'<mspace width="{width}em"></mspace>'
    if kind is SymbolKind.NUMBER:
        return _create_token("mn", text)
    if kind is SymbolKind.IDENTIFIER or text == ".":
        return _create_token("mi", text, 'mathvariant="normal"' * symbol.is_upright)
    if kind in PREFIX_KINDS and text.isalpha():
        return _create_token("mi", text, 'class="function"')
    if kind in (SymbolKind.OPEN, SymbolKind.CLOSE, SymbolKind.BAR):
        attributes = 'stretchy="false"'
    return _create_token("mo", text.replace("-", "−"), attributes)


def _enclose_element(left: str, body: str, right: str) -> str:
    left_fence = _create_token("mo", left, 'form="prefix" stretchy="true"') if left else ""
    right_fence = _create_token("mo", right, 'form="postfix" stretchy="true"') if right else ""
    return _create_element("mrow", left_fence, body, right_fence)


def _render_scripts(scripts: nodes.Scripts) -> str:
    text = nodes.get_symbol_text(scripts.base)
    has_limits = text in LIMIT_FUNCTIONS or (
        get_kind(scripts.base) is SymbolKind.LARGE_OPERATOR and text not in _INTEGRALS
    )
    lower, upper = ("under", "over") if has_limits else ("sub", "sup")
    present = [(lower, scripts.subscript), (upper, scripts.superscript)]
    present = [(name, script) for name, script in present if script]
    base = _render_node(scripts.base)
    if not present:
        return base
    tag = "m" + "".join(name for name, _ in present)
    return _create_element(tag, base, *(_render_nodes(script) for _, script in present))


def _render_accent(accent: nodes.Accent) -> str:
    name = ACCENTS[accent.command][1]
    if name not in _ACCENT_OPERATORS:
        # Browsers do not stretch these lines reliably, so the stylesheet draws them.
        return _render_nodes(accent.body, f'class="{name}"')
    is_stretchy = "true" if len(accent.body) > 1 else "false"
    operator = _create_token("mo", _ACCENT_OPERATORS[name], f'stretchy="{is_stretchy}"')
    return _create_element(
        "mover", _render_nodes(accent.body), operator, attributes='accent="true"'
    )


def _render_environment(environment: nodes.Environment) -> str:
    name = environment.name
    if name in nodes.CASES_ENVIRONMENTS:
        default_spec, brackets = "l", ("{", "")
    else:
        default_spec = "rl" if name in nodes.ALIGNED_ENVIRONMENTS else "c"
        brackets = nodes.MATRIX_BRACKETS.get(name, ("", ""))
    columns = re.findall(r"([lcr])(\|?)", environment.column_spec + default_spec)
    columns = columns[: -len(default_spec)] or columns
    rows = []
    for row_index, row in enumerate(environment.rows):
        # MathML Core has no table rules, so they are classes for the stylesheet.
        rules = [
            rule
            for rule, index in (("rule-above", row_index - 1), ("rule-below", row_index + 1))
            if 0 <= index < len(environment.rows) and not environment.rows[index]
        ]
        cells = []
        for column_index, cell in enumerate(row):
            alignment, bar = columns[column_index % len(columns)]
            attributes = f'columnalign="{_ALIGNMENTS[alignment]}"'
            if classes := " ".join(rules + ["rule-right"] * bool(bar)):
                attributes += f' class="{classes}"'
            cells.append(_create_element("mtd", _render_nodes(cell), attributes=attributes))
        rows += [_create_element("mtr", *cells)] * bool(cells)
    is_display = "true" if name in nodes.EQUATION_ENVIRONMENTS else "false"
    table = _create_element("mtable", *rows, attributes=f'displaystyle="{is_display}"')
    return _enclose_element(brackets[0], table, brackets[1])
