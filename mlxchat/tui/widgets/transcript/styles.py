"""The theme's colors for each named style."""

from rich.style import Style
from textual.color import Color


class StyleMap(dict[str, Style]):
    """Maps a span's style, such as "bold link", to a Rich style."""

    def __init__(self, theme: dict[str, str], background: Color) -> None:
        super().__init__()
        foreground = Color.parse(theme["foreground"])
        # ANSI colors cannot be blended, so text attributes replace the blends.
        is_ansi = foreground.ansi is not None or background.ansi is not None

        def get_theme_style(name: str) -> Style:
            return Style(color=Color.parse(theme[name]).rich_color)

        def blend_foreground(opacity: float) -> Style:
            color = background.blend(foreground, opacity).rich_color
            return Style(dim=True) if is_ansi else Style(color=color)

        def blend_background(color: Color, opacity: float, ansi_style: str = "none") -> Style:
            blended_color = background.blend(color, opacity).rich_color
            return Style.parse(ansi_style) if is_ansi else Style(bgcolor=blended_color)

        match_color = Color.parse(theme["text-warning"])
        bold, italic = Style(bold=True), Style(italic=True)
        self._base_style = Style(color=foreground.rich_color, bgcolor=background.rich_color)
        self._named_styles = {
            "bold": bold,
            "italic": italic,
            "strike": Style(strike=True),
            "underline": Style(underline=True),
            "muted": blend_foreground(0.66),
            "faint": blend_foreground(0.3),
            "panel": blend_background(foreground, 0.06),
            "accent": get_theme_style("text-primary"),
            "heading": get_theme_style("text-primary") + bold,
            "link": get_theme_style("text-primary") + Style(underline=True),
            "code": get_theme_style("text-accent") + blend_background(foreground, 0.06),
            "boxed": get_theme_style("text-success") + bold + Style(reverse=True),
            "warning": get_theme_style("text-warning"),
            "error": get_theme_style("text-error"),
            "success": get_theme_style("text-success"),
            "keyword": get_theme_style("text-error"),
            "name": get_theme_style("text-primary"),
            "string": get_theme_style("text-success"),
            "number": get_theme_style("text-warning"),
            "comment": blend_foreground(0.58) + italic,
            "selected": blend_background(Color.parse(theme["text-primary"]), 0.35, "reverse"),
            "match": blend_background(match_color, 0.3, "underline")
            + Style(color=foreground.rich_color, reverse=False),
            "current_match": get_theme_style("text-warning")
            + Style(bgcolor=background.rich_color, bold=True, reverse=True),
            "added": get_theme_style("text-success")
            + blend_background(Color.parse(theme["text-success"]), 0.12),
            "removed": get_theme_style("text-error")
            + blend_background(Color.parse(theme["text-error"]), 0.12),
            "provisional": get_theme_style("text-warning") + bold,
        }

    def __missing__(self, names: str) -> Style:
        self[names] = Style.chain(
            self._base_style, *(self._named_styles[name] for name in names.split())
        )
        return self[names]
