"""The OpenAI-compatible HTTP API of `mlxchat serve`."""
