"""Two-dimensional forms of LaTeX constructs, for display math."""

from mlxchat.markup.latex.atoms import Atom, create_atom, parenthesize
from mlxchat.markup.latex.block_layout import Block, concatenate_blocks, stack_blocks
from mlxchat.markup.latex.symbols import SymbolKind


def stack_fraction(numerator: Block, denominator: Block) -> Atom:
    # The overhang makes the main bar longer than the bar of any nested fraction.
    bar = Block("─" * (max(numerator.width, denominator.width) + 2))
    return create_atom(stack_blocks([numerator, bar, denominator], 1), SymbolKind.STACKED)


def stack_binomial(upper: Block, lower: Block) -> Atom:
    return create_atom(parenthesize(stack_blocks([upper, Block(""), lower], 1)), SymbolKind.GROUP)


def stack_limits(base: Atom, above: str, below: str) -> Atom:
    blocks = [Block(above)] * bool(above) + [base.block] + [Block(below)] * bool(below)
    # A function with limits is no longer adjacent to its argument's parenthesis.
    kind = SymbolKind.LARGE_OPERATOR if base.kind is SymbolKind.FUNCTION else base.kind
    return create_atom(stack_blocks(blocks, int(bool(above))), kind)


def stack_root(radical_sign: str, index: str, radicand: Block) -> Atom:
    if not radicand.is_multiline and radical_sign:
        overlined = stack_blocks([Block("_" * radicand.width), radicand], 1)
        return create_atom(concatenate_blocks([radical_sign, overlined]), SymbolKind.STACKED)
    stem = ["┌", *"│" * radicand.height]
    hook = [*[""] * (radicand.height - 1), index, "╲"]
    columns = [
        stack_blocks([Block(line) for line in hook], 0, "r").text,
        "\n".join(stem),
        stack_blocks([Block("─" * (radicand.width + 1)), radicand], 0, "r").text,
    ]
    block = concatenate_blocks([Block(column, radicand.baseline + 1) for column in columns])
    return create_atom(block, SymbolKind.STACKED)


def stack_rule(body: Block, is_above: bool) -> Atom:
    """An overline or underline."""
    blocks = [Block("_" * body.width), body] if is_above else [body, Block("‾" * body.width)]
    block = stack_blocks(blocks, int(is_above))
    return create_atom(block, SymbolKind.IDENTIFIER)._replace(has_rule=True)


def stack_brace(body: Block, label: str, is_above: bool) -> Atom:
    left, tip, right = list("╭┴╮" if is_above else "╰┬╯")
    brace = Block(left + tip.center(max(1, body.width - 2), "─") + right)
    blocks = [body, brace] + [Block(label)] * bool(label)
    block = stack_blocks(blocks[::-1], len(blocks) - 1) if is_above else stack_blocks(blocks, 0)
    return create_atom(block, SymbolKind.STACKED)
