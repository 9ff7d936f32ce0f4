"""Symbol tables: the Unicode text and the syntactic class of each LaTeX command."""

import re
import unicodedata
from contextlib import suppress
from enum import Enum, auto


class SymbolKind(Enum):
    NUMBER = auto()
    IDENTIFIER = auto()  # a letter, or any other indivisible operand
    GROUP = auto()  # in brackets
    ROOT = auto()
    FRACTION = auto()
    COMPOUND = auto()  # several terms without enclosing brackets
    STACKED = auto()  # a two-dimensional construct that needs no brackets
    TEXT = auto()
    FUNCTION = auto()
    LARGE_OPERATOR = auto()  # a sum, integral or limit
    OPERATOR = auto()
    RELATION = auto()
    OPEN = auto()
    CLOSE = auto()
    BAR = auto()  # opens or closes
    POSTFIX = auto()
    PUNCTUATION = auto()
    SPACE = auto()


OPERAND_KINDS = {
    SymbolKind.NUMBER,
    SymbolKind.IDENTIFIER,
    SymbolKind.GROUP,
    SymbolKind.ROOT,
    SymbolKind.FRACTION,
    SymbolKind.COMPOUND,
    SymbolKind.STACKED,
    SymbolKind.TEXT,
}
PREFIX_KINDS = {SymbolKind.FUNCTION, SymbolKind.LARGE_OPERATOR}
OPERAND_START_KINDS = {*OPERAND_KINDS, *PREFIX_KINDS, SymbolKind.OPEN}
OPERAND_END_KINDS = {*OPERAND_KINDS, SymbolKind.CLOSE, SymbolKind.POSTFIX}


def _parse_pairs(table: str) -> dict[str, str]:
    words = table.split()
    return dict(zip(words[::2], words[1::2], strict=True))


def _parse_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_COMMANDS_BY_KIND = {
    SymbolKind.IDENTIFIER: _parse_pairs("""
        alpha α beta β gamma γ delta δ epsilon ϵ varepsilon ε zeta ζ eta η theta θ vartheta ϑ
        iota ι kappa κ lambda λ mu μ nu ν xi ξ omicron ο pi π varpi ϖ rho ρ varrho ϱ sigma σ
        varsigma ς tau τ upsilon υ phi ϕ varphi φ chi χ psi ψ omega ω
        Gamma Γ Delta Δ Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Upsilon Υ Phi Φ Psi Ψ Omega Ω
        infty ∞ partial ∂ nabla ∇ hbar ℏ ell ℓ aleph ℵ wp ℘ imath ı jmath ȷ emptyset ∅ varnothing ∅
        forall ∀ exists ∃ nexists ∄ neg ¬ lnot ¬ top ⊤ bot ⊥ angle ∠ measuredangle ∡ triangle △
        square □ Box □ blacksquare ■ diamond ⋄ checkmark ✓ dagger † ddagger ‡ complement ∁
        dots … ldots … dotsc … dotsb ⋯ cdots ⋯ vdots ⋮ ddots ⋱ backslash ∖ S § AA Å
        clubsuit ♣ diamondsuit ♢ heartsuit ♡ spadesuit ♠ bigstar ★ bigcirc ◯ Diamond ◇ lozenge ◊
        bigtriangleup △ bigtriangledown ▽ blacktriangle ▲ flat ♭ sharp ♯ natural ♮ beth ℶ
        varkappa ϰ digamma ϝ mho ℧ eth ð sphericalangle ∢ dotsm ⋯ dotso … P ¶ cent ¢ copyright ©
        $ $ # # & & _ _ pounds £ euro € yen ¥"""),
    SymbolKind.OPERATOR: _parse_pairs("""
        pm ± mp ∓ times × div ÷ cdot · cdotp · ast * star ⋆ circ ∘ bullet • oplus ⊕ ominus ⊖
        otimes ⊗ odot ⊙ cup ∪ cap ∩ sqcup ⊔ setminus ∖ smallsetminus ∖ wedge ∧ land ∧ vee ∨ lor ∨
        sqcap ⊓ uplus ⊎ oslash ⊘ boxplus ⊞ boxtimes ⊠ veebar ⊻ barwedge ⊼ wr ≀ amalg ⨿ bowtie ⋈
        rtimes ⋊ ltimes ⋉ bmod mod mod mod"""),
    SymbolKind.RELATION: _parse_pairs("""
        le ≤ leq ≤ leqslant ≤ ge ≥ geq ≥ geqslant ≥ ne ≠ neq ≠ lt < gt > ll ≪ gg ≫ nleq ≰ ngeq ≱
        lesssim ≲ gtrsim ≳ approx ≈ sim ∼ simeq ≃ cong ≅ ncong ≇ equiv ≡ propto ∝ doteq ≐ asymp ≍
        triangleq ≜ coloneqq := prec ≺ succ ≻ preceq ≼ succeq ≽ in ∈ notin ∉ ni ∋
        subset ⊂ supset ⊃ subseteq ⊆ supseteq ⊇ subsetneq ⊊ supsetneq ⊋ nsubseteq ⊈
        mid | nmid ∤ parallel ∥ nparallel ∦ perp ⊥ vdash ⊢ models ⊨ triangleleft ◁ unlhd ⊴
        to → rightarrow → longrightarrow → gets ← leftarrow ← longleftarrow ← leftrightarrow ↔
        longleftrightarrow ↔ Rightarrow ⇒ Longrightarrow ⇒ implies ⇒ Leftarrow ⇐ Longleftarrow ⇐
        impliedby ⇐ Leftrightarrow ⇔ Longleftrightarrow ⇔ iff ⇔ mapsto ↦ longmapsto ↦
        hookrightarrow ↪ uparrow ↑ downarrow ↓ nearrow ↗ searrow ↘ rightleftharpoons ⇌
        Uparrow ⇑ Downarrow ⇓ updownarrow ↕ nwarrow ↖ swarrow ↙ rightleftarrows ⇄ leadsto ⇝
        twoheadrightarrow ↠ nrightarrow ↛ nRightarrow ⇏ nLeftrightarrow ⇎ nless ≮ ngtr ≯ nsim ≁
        leqq ≦ geqq ≧ approxeq ≊ backsim ∽ nsupseteq ⊉ sqsubseteq ⊑ sqsupseteq ⊒ dashv ⊣ vDash ⊨
        nvdash ⊬ triangleright ▷ trianglelefteq ⊴ frown ⌢ smile ⌣ lessgtr ≶ gtrless ≷
        therefore ∴ because ∵"""),
    SymbolKind.FUNCTION: _parse_names("""
        sin cos tan cot sec csc arcsin arccos arctan arccot sinh cosh tanh coth exp log ln lg
        det dim ker deg gcd lcm arg hom Pr Re Im max min sup inf"""),
    SymbolKind.LARGE_OPERATOR: _parse_names("lim limsup liminf")
    | _parse_pairs("""
        sum ∑ prod ∏ coprod ∐ int ∫ iint ∬ iiint ∭ oint ∮ bigcup ⋃ bigcap ⋂ bigvee ⋁ bigwedge ⋀
        bigoplus ⨁ bigotimes ⨂ bigodot ⨀ bigsqcup ⨆ biguplus ⨄ oiint ∯"""),
    SymbolKind.OPEN: _parse_pairs(
        "{ { lbrace { lbrack [ langle ⟨ lfloor ⌊ lceil ⌈ lvert | lVert ‖"
    ),
    SymbolKind.CLOSE: _parse_pairs(
        "} } rbrace } rbrack ] rangle ⟩ rfloor ⌋ rceil ⌉ rvert | rVert ‖"
    ),
    SymbolKind.BAR: _parse_pairs("vert | Vert ‖ | ‖"),
    SymbolKind.POSTFIX: _parse_pairs("% % prime ′ degree ° textdegree °"),
    SymbolKind.PUNCTUATION: {"colon": ": ", "quad": "  ", "qquad": "    "},
    SymbolKind.SPACE: dict.fromkeys([*",:;> \n", "enspace", "thinspace", "space"], " "),
}
COMMANDS = {
    name: (text, kind) for kind, table in _COMMANDS_BY_KIND.items() for name, text in table.items()
}

_CHARACTERS_BY_KIND = {
    SymbolKind.OPERATOR: "+-−*/⊕⊗",
    SymbolKind.RELATION: "=:",
    SymbolKind.OPEN: "([（",
    SymbolKind.CLOSE: ")]）",
    SymbolKind.BAR: "|‖",
    SymbolKind.POSTFIX: "!",
    SymbolKind.PUNCTUATION: ",;.?，。；：、",
}
CHARACTERS = {text: kind for text, kind in COMMANDS.values() if len(text) == 1} | {
    character: kind for kind, characters in _CHARACTERS_BY_KIND.items() for character in characters
}

SUPERSCRIPTS = dict(
    zip(
        "0123456789+-−=()abcdefghijklmnoprstuvwxyzABDEGHIJKLMNOPRTUW⊤",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵀᵁᵂᵀ",
        strict=True,
    )
) | _parse_pairs("∘ ° ° ° ′ ′ † † 𝖳 ᵀ")
SUBSCRIPTS = dict(
    zip("0123456789+-−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True)
)
# These operators take their scripts above and below in display math.
LIMIT_FUNCTIONS = {"max", "min", "sup", "inf"}
VULGAR_FRACTIONS = _parse_pairs("1/2 ½ 1/3 ⅓ 2/3 ⅔ 1/4 ¼ 3/4 ¾")

# Command to combining character and to the function name used where that cannot span the argument.
ACCENTS = {
    command: (combining_character, commands.split()[0])
    for commands, combining_character in {
        "hat widehat": "\u0302",
        "tilde widetilde": "\u0303",
        "bar overline": "\u0305",
        "underline": "\u0332",
        "dot": "\u0307",
        "ddot": "\u0308",
        "dddot": "\u20db",
        "check": "\u030c",
        "acute": "\u0301",
        "grave": "\u0300",
        "breve": "\u0306",
        "mathring": "\u030a",
        "vec overrightarrow": "\u20d7",
        "overleftarrow": "\u20d6",
        "overleftrightarrow": "\u20e1",
        "cancel bcancel xcancel": "",
    }.items()
    for command in commands.split()
}
UPRIGHT = "UPRIGHT"
# Font command to the style in the Unicode names of its letters. "" and UPRIGHT are plain.
FONT_STYLES = {
    **dict.fromkeys(("mathbf", "boldsymbol", "bm", "pmb"), "BOLD"),
    **dict.fromkeys(("mathit", "mathnormal", "mathord"), ""),
    "mathrm": UPRIGHT,
    "mathbb": "DOUBLE-STRUCK",
    "mathcal": "SCRIPT",
    "mathscr": "BOLD SCRIPT",
    "mathfrak": "FRAKTUR",
    "mathsf": "SANS-SERIF",
    "mathtt": "MONOSPACE",
}
FONT_SWITCHES = {"bf": "BOLD", "cal": "SCRIPT", "rm": UPRIGHT, "it": ""}
TEXT_STYLES = {
    **dict.fromkeys(("text", "textrm", "texttt", "textnormal", "textup", "mbox", "hbox"), UPRIGHT),
    **dict.fromkeys(("textit", "emph"), "ITALIC"),
    "textbf": "BOLD",
    "textsf": "SANS-SERIF",
}
LABELED_ARROWS = _parse_pairs(
    "xrightarrow → xleftarrow ← xleftrightarrow ↔ xRightarrow ⇒ xrightleftharpoons ⇌"
)
# Only commands that affect size, numbering or vertical spacing, and therefore not the meaning.
IGNORED_COMMANDS = _parse_names("""
    displaystyle textstyle scriptstyle limits nolimits nonumber notag ! allowbreak
    small large Large big Big bigg Bigg middle""")
IGNORED_COMMANDS_WITH_ARGUMENT = _parse_names("label vphantom vspace")


def apply_font_style(character: str, font_style: str) -> str | None:
    """The styled form of a letter or digit, or None if Unicode has no such character."""
    if (character, font_style) == ("h", "ITALIC"):
        return "\N{PLANCK CONSTANT}"
    name = re.sub("^(LATIN|GREEK) |LETTER |LUNATE ", "", unicodedata.name(character, ""))
    if character in "ϵϑϕϖϱ":
        name = name.removeprefix("SMALL ")
    # Unicode encodes the most common styled capitals in an older block, under shorter names.
    legacy_style = font_style.replace("FRAKTUR", "BLACK-LETTER")
    for styled_name in (f"MATHEMATICAL {font_style} {name}", f"{legacy_style} {name}"):
        with suppress(KeyError):
            return unicodedata.lookup(styled_name)
    return None
