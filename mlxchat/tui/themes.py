"""The two built-in themes. Their greys and accents stay distinct in 256 colours."""

from textual.theme import Theme

DARK_THEME = Theme(
    name="dark",
    primary="#5fafff",
    secondary="#87afd7",
    accent="#ffaf5f",
    foreground="#dadada",
    background="#1c1c1c",
    surface="#262626",
    panel="#303030",
    success="#87d787",
    warning="#ffd75f",
    error="#ff8787",
)
LIGHT_THEME = Theme(
    name="light",
    primary="#005fd7",
    secondary="#005f87",
    accent="#af5f00",
    foreground="#262626",
    background="#ffffff",
    surface="#eeeeee",
    panel="#e4e4e4",
    success="#008700",
    warning="#af5f00",
    error="#d70000",
    dark=False,
)
