"""The syntaxes in which models write a tool call, and a parser for each."""
