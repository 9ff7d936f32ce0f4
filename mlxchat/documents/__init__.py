"""Reads files and converts them to text."""
