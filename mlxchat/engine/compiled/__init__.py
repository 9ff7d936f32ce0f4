"""Passes of a few rows that take less of the host's time, where that measures faster."""
