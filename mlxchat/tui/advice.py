"""Rewrites advice that names a command-line option, so that it can be followed in the window."""

import re

_SETTING = r"--(max-tokens|context|think-budget|temp|top-p)\b"
_DETACH_ADVICE = "Remove some with /files or /detach, or attach a range"
_REWRITES = [
    (r"--no-loop-guard\b", "/set loop_guard off"),
    (r"--model (\S+) --bits \d+", r"/model \1"),
    (r"--model (\d[\d.]*b)\b", r"/model \1"),
    (r"--server URL\b", "/server URL"),
    (r"Give --server the new address", "Give /server the new address"),
    (r"Check --model\b", "Check the model's name (/server URL MODEL)"),
    (r"lower --context or --bits\b", "pick a smaller model (Ctrl+L) or lower --context"),
]


def adapt_advice(text: str) -> str:
    """`text` is an error or notice of this app, such as "Raise --max-tokens."."""
    text = text.replace("Attach fewer files, or a range", _DETACH_ADVICE)
    if "--" not in text:
        return text
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return re.sub(rf"{_SETTING}( \d[\d.]*\b)?", _format_set_command, text)


def _format_set_command(match: re.Match[str]) -> str:
    key = match[1].replace("-", "_")
    return f"/set {key}{match[2]}" if match[2] else f"{key} with /set {key} N"
