"""Puts a code block of a reply into a file, and restores the file."""
