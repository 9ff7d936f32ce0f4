"""Parses LaTeX math. Unknown or ambiguous input raises UnsupportedLatexError."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from mlxchat.markup.latex import nodes, symbols
from mlxchat.markup.latex.brackets import SequenceBuilder
from mlxchat.markup.latex.chemistry import translate_chemistry
from mlxchat.markup.latex.fonts import FontStyler
from mlxchat.markup.latex.nodes import Node, Nodes, Symbol, UnsupportedLatexError, get_kind
from mlxchat.markup.latex.symbols import UPRIGHT, SymbolKind
from mlxchat.markup.math_delimiters import MAX_NESTING

MAX_LENGTH = 10_000
MAX_ROWS = 100

_TOKEN = re.compile(
    r"\s*(\\[A-Za-z]+|\\.|[0-9]+(?:(?:,|\{,\})[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?|[:=<>]=|\.\.\.|.|)",
    re.DOTALL,
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_ROW_SEPARATOR = re.compile(r"\\\\|\\hline")
_LITERAL_TEXT = re.compile(r"[^\\{}$]+")
_RAW_ARGUMENT = re.compile(r"\s*\{((?:[^{}]|\{[^{}]*\})*+)\}")
_COLUMN_SPEC = re.compile(r"[lcr|\s]*")
_LENGTH = re.compile(r"\s*(-?(?:\d+\.?\d*|\.\d+))\s*(em|ex|pt|mm|cm|in|mu)\s*")
_CELLS_PER_UNIT = {"em": 2, "ex": 0.9, "pt": 0.2, "mm": 0.57, "cm": 5.7, "in": 14.5, "mu": 0.11}
_MAX_SPACE_WIDTH = 40
_TWO_LETTERS = re.compile(r"[A-Za-z]{2}")
_UNBRACED_SCRIPT = re.compile(r"\(|-[\w\\]")
_ROW_SPACING = re.compile(r"\[-?[\d.]+ ?[a-z]{2}\]")
_SIZED_BRACKET = re.compile(r"(left|right)|[Bb]igg?([lr])")
_CELL_TERMINATORS = ("&", "\\\\", "\\end", "")
_ASCII_SYMBOLS = {"'": "′", "~": " ", "<=": "≤", ">=": "≥", "...": "…"}
_ENVIRONMENTS = {*nodes.MATRIX_BRACKETS, *nodes.CASES_ENVIRONMENTS, *nodes.EQUATION_ENVIRONMENTS}
_SPACE = Symbol(" ", SymbolKind.SPACE)
_EMPTY = Symbol("", SymbolKind.IDENTIFIER)


def parse_latex(latex: str) -> nodes.Environment:
    """The whole formula, as an environment of one or more rows."""
    if (
        len(latex) > MAX_LENGTH
        or _CONTROL_CHARACTER.search(latex)
        or len(_ROW_SEPARATOR.findall(latex)) >= MAX_ROWS
    ):
        raise UnsupportedLatexError
    styler = FontStyler()
    parser = LatexParser(latex, styler)
    rows = parser.parse_rows()
    parser.expect_token("")
    if italic_letters := styler.find_ambiguous_letters():
        rows = LatexParser(latex, FontStyler(italic_letters)).parse_rows()
    match rows:
        case [[[nodes.Environment(name) as environment]]] if name in nodes.EQUATION_ENVIRONMENTS:
            return environment
    return nodes.Environment("aligned", "", rows)


class LatexParser:
    def __init__(self, latex: str, styler: FontStyler, depth: int = 0) -> None:
        self._latex, self._styler = latex, styler
        self._position = 0
        self._depth = depth  # enclosing groups and unclosed brackets
        self._font_style = ""

    def parse_rows(self) -> list[list[Nodes]]:
        rows: list[list[Nodes]] = []
        while True:
            while self._accept_token("\\hline"):
                rows.append([])
            row = [self._parse_sequence(*_CELL_TERMINATORS)]
            while self._accept_token("&"):
                row.append(self._parse_sequence(*_CELL_TERMINATORS))
            if any(row):
                rows.append(row)
            if not self._accept_token("\\\\"):
                return rows
            if spacing := _ROW_SPACING.match(self._latex, self._position):
                self._position = spacing.end()

    def expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            raise UnsupportedLatexError

    def _peek_token(self) -> re.Match[str]:
        match = _TOKEN.match(self._latex, self._position)
        assert match
        return match

    def _accept_token(self, token: str) -> bool:
        match = self._peek_token()
        if match[1] == token:
            self._position = match.end()
        return match[1] == token

    @contextmanager
    def _enter_scope(self, font_style: str | None = None, depth: int = 1) -> Iterator[None]:
        outer_state = self._depth, self._font_style
        self._depth += depth
        if self._depth > MAX_NESTING:
            raise UnsupportedLatexError
        if font_style is not None:
            self._font_style = font_style
        yield
        self._depth, self._font_style = outer_state

    def _parse_sequence(self, *terminators: str) -> Nodes:
        builder, outer_state = SequenceBuilder(), (self._depth, self._font_style)
        while True:
            self._depth = outer_state[0] + len(builder.open_indices)
            if self._depth > MAX_NESTING:
                raise UnsupportedLatexError
            match = self._peek_token()
            token = match[1]
            if token in terminators and not (token == "]" and builder.open_indices):
                self._depth, self._font_style = outer_state
                return builder.nodes
            if token in ("^", "_"):
                builder.nodes.append(self._parse_scripts(builder))
                continue
            if match.start(1) > self._position and self._is_space_kept(builder.nodes, match):
                builder.nodes.append(_SPACE)
            self._position = match.end()
            if token in ("\\over", "\\choose"):
                node_type = nodes.Fraction if token == "\\over" else nodes.Binomial
                with self._enter_scope():
                    lower = self._parse_sequence(*terminators)
                self._depth, self._font_style = outer_state
                return [node_type(builder.nodes, lower)]
            for node in self._parse_token(token):
                builder.append_node(node)

    def _is_space_kept(self, previous: Nodes, next_token: re.Match[str]) -> bool:
        """TeX ignores spaces, but those after commas and around words such as `dx` aid reading."""
        if not previous:
            return False
        kind = get_kind(previous[-1])
        if kind is SymbolKind.PUNCTUATION:
            return True
        previous_text = "".join(nodes.get_symbol_text(node) or " " for node in previous[-2:])
        if kind not in symbols.OPERAND_END_KINDS or previous_text.endswith(("∠", "△", "¬")):
            return False
        next_text = self._latex[next_token.start(1) : next_token.start(1) + 2]
        return bool(
            _TWO_LETTERS.match(next_text)
            or (_TWO_LETTERS.fullmatch(previous_text) and next_text[:1].isalnum())
            or (previous_text[-1].isdigit() and next_text[:1].isdigit())
        )

    def _parse_until(self, terminator: str) -> Nodes:
        with self._enter_scope():
            body = self._parse_sequence(terminator)
        self.expect_token(terminator)
        return body

    def _parse_argument(self, font_style: str | None = None) -> Nodes:
        with self._enter_scope(font_style, depth=0):
            if self._accept_token("{"):
                return self._parse_until("}")
            match = self._peek_token()
            token = match[1] if match[1].startswith("\\") else match[1][:1]
            self._position = match.start(1) + len(token)
            with self._enter_scope():
                return self._parse_token(token)

    def _parse_optional_argument(self) -> Nodes:
        return self._parse_until("]") if self._accept_token("[") else []

    def _read_raw_argument(self) -> str:
        if not (match := _RAW_ARGUMENT.match(self._latex, self._position)):
            raise UnsupportedLatexError
        self._position = match.end()
        return match[1]

    def _parse_scripts(self, builder: SequenceBuilder) -> Node:
        has_base = builder.nodes and get_kind(builder.nodes[-1]) is not SymbolKind.SPACE
        base = builder.pop_node() if has_base else _EMPTY
        scripts: dict[str, Nodes] = {}
        while (operator := self._peek_token()[1]) in ("^", "_"):
            self.expect_token(operator)
            # TeX raises one character of `2^10` or `e^(x)`, which is seldom the intent.
            is_number = self._peek_token()[1][1:2].isdecimal()
            if (
                operator in scripts
                or (is_number and get_kind(base) not in symbols.PREFIX_KINDS)
                or _UNBRACED_SCRIPT.match(self._latex, self._position)
            ):
                raise UnsupportedLatexError
            scripts[operator] = self._parse_argument(UPRIGHT if self._font_style == UPRIGHT else "")
        subscript, superscript = scripts.get("_", []), scripts.get("^", [])
        previous = builder.nodes[-1] if builder.nodes else None
        if (
            base is _EMPTY
            and isinstance(previous, nodes.Scripts)
            and ((previous.subscript and subscript) or (previous.superscript and superscript))
        ):
            raise UnsupportedLatexError  # `x_1{}_2` would be indistinguishable from `x_{12}`
        if isinstance(base, Symbol) and base.kind is SymbolKind.OPEN and base.text in "|‖":
            base = Symbol(base.text, SymbolKind.CLOSE)  # an evaluation bar
        return nodes.Scripts(base, subscript, superscript)

    def _parse_token(self, token: str) -> Nodes:
        if token == "{":
            return self._parse_until("}") or [_EMPTY]
        if token in ("", "}", "&", "^", "_", "$", "\\"):
            raise UnsupportedLatexError
        if token[0] == "\\":
            return self._parse_command(token[1:])
        if token[0].isdecimal():
            return [self._create_symbol(token.replace("{,}", ","), SymbolKind.NUMBER)]
        neighbors = self._latex[max(0, self._position - 2) : self._position + 1 : 2]
        if token == ":" and neighbors.isdecimal():
            return [Symbol(token, SymbolKind.PUNCTUATION)]
        if token == "~" and (neighbors.isspace() or self._position == 1):
            return [Symbol(token, SymbolKind.RELATION)]  # meant as a tilde, as in `X ~ N(0, 1)`
        text = _ASCII_SYMBOLS.get(token, token)
        return [self._create_symbol(text, symbols.CHARACTERS.get(text[0], SymbolKind.IDENTIFIER))]

    def _create_symbol(self, text: str, kind: SymbolKind) -> Symbol:
        return self._styler.create_symbol(text, kind, self._font_style, self._position)

    def _parse_command(self, name: str) -> Nodes:
        if name in symbols.COMMANDS:
            text, kind = symbols.COMMANDS[name]
            if kind is SymbolKind.FUNCTION and self._latex.startswith(("²", "³"), self._position):
                text += self._latex[self._position]  # a typed exponent, as in `\cos² x`
                self._position += 1
            return [self._create_symbol(text, kind)]
        if name in symbols.IGNORED_COMMANDS:
            return []
        if name in symbols.IGNORED_COMMANDS_WITH_ARGUMENT:
            self._parse_argument()
            return []
        if name in symbols.FONT_STYLES:
            return self._parse_argument(symbols.FONT_STYLES[name])
        if name in symbols.FONT_SWITCHES:
            self._font_style = symbols.FONT_SWITCHES[name]
            return []
        if sized := _SIZED_BRACKET.fullmatch(name):
            return self._parse_sized_bracket(is_opening=(sized[1] or sized[2])[0] == "l")
        if name == "ce":
            latex = translate_chemistry(self._read_raw_argument())
            return LatexParser(latex, self._styler, self._depth + 1)._parse_sequence("")
        if name in symbols.TEXT_STYLES:
            return [self._parse_text_argument(symbols.TEXT_STYLES[name])]
        return [self._parse_construct(name)]

    def _parse_construct(self, name: str) -> Node:
        match name:
            case "frac" | "dfrac" | "tfrac" | "cfrac" if self._peek_token()[1] != "[":
                return nodes.Fraction(self._parse_argument(), self._parse_argument())
            case "binom" | "dbinom" | "tbinom":
                return nodes.Binomial(self._parse_argument(), self._parse_argument())
            case "sqrt":
                return nodes.Root(self._parse_optional_argument(), self._parse_argument())
            case "boxed":
                return nodes.Boxed(self._parse_argument())
            case "fbox":
                return nodes.Boxed([self._parse_text_argument(UPRIGHT)])
            case _ if name in symbols.ACCENTS:
                return nodes.Accent(name, self._parse_argument())
            case "phantom" | "hphantom":
                return nodes.Phantom(self._parse_argument())
            case "operatorname" | "mathop":
                self._accept_token("*")
                return nodes.OperatorName(
                    self._parse_argument(None if name == "mathop" else UPRIGHT)
                )
            case "pmod":
                return nodes.Parenthetical(" (mod ", self._parse_argument())
            case "tag":
                self._accept_token("*")
                return nodes.Parenthetical("   (", self._parse_argument())
            case "hspace":
                return self._parse_horizontal_space()
            case "not":
                return self._parse_negation()
            case _ if name in symbols.LABELED_ARROWS:
                below, above = self._parse_optional_argument(), self._parse_argument()
                return nodes.LabeledRelation(symbols.LABELED_ARROWS[name], above, below)
            case "overset" | "stackrel" | "underset":
                return self._parse_labeled_symbol(is_above=name != "underset")
            case "underbrace" | "overbrace":
                body, is_above = self._parse_argument(), name == "overbrace"
                has_label = self._accept_token("^" if is_above else "_")
                label = self._parse_argument() if has_label else []
                return nodes.HorizontalBrace(body, label, is_above)
            case "substack":
                self.expect_token("{")
                with self._enter_scope():
                    rows = [[self._parse_sequence("\\\\", "}")]]
                    while self._accept_token("\\\\"):
                        rows.append([self._parse_sequence("\\\\", "}")])
                self.expect_token("}")
                return nodes.Environment("substack", "", rows)
            case "begin":
                with self._enter_scope():
                    return self._parse_environment()
        raise UnsupportedLatexError

    def _parse_horizontal_space(self) -> Node:
        self._accept_token("*")
        if not (length := _LENGTH.fullmatch(self._read_raw_argument())):
            raise UnsupportedLatexError
        width = min(max(0, float(length[1]) * _CELLS_PER_UNIT[length[2]]), _MAX_SPACE_WIDTH)
        return nodes.Phantom([Symbol("0" * round(width), SymbolKind.NUMBER)])

    def _parse_negation(self) -> Node:
        match self._parse_argument():
            case [Symbol(text)] if text:
                negated = unicodedata.normalize("NFC", text.replace("|", "∣") + "\u0338")
                if len(negated) == 1:
                    return Symbol(negated, SymbolKind.RELATION)
        raise UnsupportedLatexError

    def _parse_labeled_symbol(self, is_above: bool) -> Node:
        label = self._parse_argument()
        above, below = (label, []) if is_above else ([], label)
        match self._parse_argument():
            case [Symbol(text, SymbolKind.RELATION)]:
                return nodes.LabeledRelation(text, above, below)
            case [base] if get_kind(base) in symbols.PREFIX_KINDS:
                return nodes.Scripts(base, below, above)
        raise UnsupportedLatexError

    def _parse_sized_bracket(self, is_opening: bool) -> Nodes:
        match self._parse_argument():
            case [Symbol(".")]:
                return [] if is_opening else [Symbol("", SymbolKind.CLOSE)]
            case [Symbol(text)] if len(text.strip()) == 1:
                bracket = {"<": "⟨", ">": "⟩"}.get(text, text)
                return [Symbol(bracket, SymbolKind.OPEN if is_opening else SymbolKind.CLOSE)]
        raise UnsupportedLatexError

    def _parse_environment(self) -> Node:
        full_name = self._read_raw_argument()
        name = full_name.removesuffix("*")
        argument = self._read_raw_argument() if name in ("array", "alignat", "alignedat") else ""
        column_spec = argument.replace("@{}", "") if name == "array" else ""
        if name not in _ENVIRONMENTS or not _COLUMN_SPEC.fullmatch(column_spec):
            raise UnsupportedLatexError
        rows = self.parse_rows()
        self.expect_token("\\end")
        if self._read_raw_argument() != full_name:
            raise UnsupportedLatexError
        return nodes.Environment(name, "".join(column_spec.split()), rows)

    def _parse_text_argument(self, font_style: str) -> Node:
        self.expect_token("{")
        segments: list[str | Nodes] = []
        with self._enter_scope(font_style=""):
            while True:
                if literal := _LITERAL_TEXT.match(self._latex, self._position):
                    text = re.sub(r"(?:\s|(?<=\S)~)+", " ", literal[0])
                    segments.append(self._styler.style_literal(text, font_style))
                    self._position = literal.end()
                if self._accept_token("}"):
                    break
                if self._peek_token()[1] == "{":
                    segments.append([self._parse_text_argument(font_style)])
                elif self._accept_token("$"):
                    segments.append(self._parse_until("$"))
                elif self._accept_token("\\("):
                    segments.append(self._parse_until("\\)"))
                else:
                    segments.append(self._parse_argument())
        return nodes.TextMode(segments)
