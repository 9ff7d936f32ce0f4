"""`mlxchat bench`: this engine beside plain mlx-lm, in one process with one copy of the weights."""

import mlxchat.engine  # noqa: F401 - selects the BLAS, so it must precede any import of MLX
