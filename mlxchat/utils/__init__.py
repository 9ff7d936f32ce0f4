"""Utilities that do not depend on chats or models."""
