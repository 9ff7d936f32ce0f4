"""Finds the passages of long files and of earlier turns that match a question."""
