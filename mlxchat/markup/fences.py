"""The lines that open and close fenced code blocks."""

import re

FENCE = re.compile(r" *(?P<fence>`{3,}(?!.*`)|~{3,}) *(?P<info>.*)")
# Models nest fences of the same length in blocks of these languages, which CommonMark forbids.
MARKDOWN_LANGUAGES = {"markdown", "md", "mdx", "gfm", "rmd", "commonmark"}


def is_closing_fence(line: str, fence: str) -> bool:
    marker = line.strip(" \t")
    return bool(fence) and marker.startswith(fence) and not marker.strip(fence[0])


def create_code_fence(code: str) -> str:
    """A fence that is longer than any run of backticks in `code`."""
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
