"""Dialogs over the chat screen. Esc closes each with no result."""
