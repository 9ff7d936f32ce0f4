"""The inference engine. It knows no sockets, chats or settings."""

import contextlib
import ctypes

# MLX's Linux wheel brings reference BLAS, which is twenty times slower. Symbols that are loaded
# before MLX win. A Mac has no library of this name, and uses Metal.
with contextlib.suppress(OSError):
    ctypes.CDLL("libopenblas.so.0", ctypes.RTLD_GLOBAL)
