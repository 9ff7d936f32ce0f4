"""Benchmarks that need more than `mlxchat bench`: other programs, or recorded replies."""

import mlxchat.engine  # noqa: F401 - selects the BLAS, so it must precede any import of MLX
