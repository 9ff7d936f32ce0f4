"""Advice that follows an error or a notice. Each interface names the settings in its own syntax."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

SettingValue = str | int | bool | None


@dataclass(frozen=True)
class Remedy:
    """One alternative. `Remedy("raise", {"context": None})` reads "raise --context"."""

    action: str
    settings: dict[str, SettingValue] = field(default_factory=dict)  # None suggests no value
    command: str = ""  # the window's command for an action that changes no setting


def format_with_options(remedy: Remedy) -> str:
    options = [format_option(key, value) for key, value in remedy.settings.items()]
    return " ".join(filter(None, [remedy.action, *options]))


def format_option(key: str, value: SettingValue) -> str:
    name = key.replace("_", "-")
    if value is False:
        return f"--no-{name}"
    return f"--{name}" if value is None or value is True else f"--{name} {value}"


def append_remedies(
    cause: str,
    remedies: Sequence[Remedy],
    format_remedy: Callable[[Remedy], str] = format_with_options,
) -> str:
    """`cause`, and one sentence that lists the alternatives."""
    if not remedies:
        return cause
    clauses = [format_remedy(remedies[0])]
    for previous, remedy in pairwise(remedies):
        if remedy.action == previous.action:  # "use A or B"
            clauses[-1] += f" or {format_remedy(replace(remedy, action=''))}"
        else:
            clauses.append(format_remedy(remedy))
    sentence = ", or ".join(clauses)
    return f"{cause} {sentence[0].upper()}{sentence[1:]}."


def extract_cause(text: str, remedies: Sequence[Remedy]) -> str:
    """The inverse of `append_remedies` with its default format."""
    return text.removesuffix(append_remedies("", remedies))
