"""LaTeX math: one parser, with a Unicode renderer for terminals and a MathML renderer for HTML."""
