"""Widgets take state and post messages."""
