"""Parsers and renderers for Markdown and LaTeX as models write them. No I/O."""
