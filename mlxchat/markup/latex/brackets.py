"""Bracket matching: each pair of brackets and its contents become one node."""

from mlxchat.markup.latex.nodes import Fenced, Node, Nodes, Symbol, get_kind, get_symbol_text
from mlxchat.markup.latex.symbols import OPERAND_END_KINDS, SymbolKind

BARS = ("|", "‖")


class SequenceBuilder:
    def __init__(self) -> None:
        self.nodes: Nodes = []
        self.open_indices: list[int] = []  # of the unclosed brackets in `nodes`

    def append_node(self, node: Node) -> None:
        if isinstance(node, Symbol) and node.kind is SymbolKind.BAR:
            is_closing = (
                self._get_open_bracket() == node.text
                and get_kind(self.nodes[-1]) in OPERAND_END_KINDS
            )
            node = Symbol(node.text, SymbolKind.CLOSE if is_closing else SymbolKind.OPEN)
        if isinstance(node, Symbol) and node.kind is SymbolKind.OPEN:
            self.open_indices.append(len(self.nodes))
        elif isinstance(node, Symbol) and node.kind is SymbolKind.CLOSE:
            node = self._close_bracket(node)
        self.nodes.append(node)

    def pop_node(self) -> Node:
        if self.open_indices and self.open_indices[-1] == len(self.nodes) - 1:
            self.open_indices.pop()
        return self.nodes.pop()

    def _get_open_bracket(self) -> str:
        return get_symbol_text(self.nodes[self.open_indices[-1]]) if self.open_indices else ""

    def _close_bracket(self, right: Symbol) -> Node:
        while self._get_open_bracket() in BARS and right.text not in (*BARS, ""):
            self.open_indices.pop()  # an unpaired bar, as in P(A|B)
        left = self._get_open_bracket()
        if not left or (right.text in BARS and left not in (*BARS, "⟨")):
            return right
        start = self.open_indices.pop()
        body = self.nodes[start + 1 :]
        del self.nodes[start:]
        return Fenced(left, body, right.text)
