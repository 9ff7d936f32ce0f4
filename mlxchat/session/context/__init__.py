"""Fits a branch into the context, with a summary, excerpts and notes for what does not fit."""
