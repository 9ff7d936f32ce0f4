"""Saved chats, and the files that go in and out of them."""
