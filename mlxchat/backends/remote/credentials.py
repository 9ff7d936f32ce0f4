"""The API key, and the origins that the user has paired it with.

A pairing is stored as an empty file whose name is a salted scrypt digest of the key and the
origin. It reveals neither, and concurrent processes cannot overwrite one another's pairings.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from mlxchat.core import paths
from mlxchat.core.errors import UserError
from mlxchat.utils.files import write_atomically
from mlxchat.utils.http import get_origin

API_KEY_VARIABLE = "MLXCHAT_API_KEY"

PairingPrompt = Callable[[str], Awaitable[bool]]  # takes the server's URL


class Credentials:
    """`named_url` is the server that the command line or config.toml names for this launch.

    Without `persist`, a new pairing lasts until the process exits.
    """

    def __init__(self, named_url: str | None = None, *, persist: bool = True) -> None:
        self.api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        self.confirm_pairing: PairingPrompt | None = None  # set by a client that can ask the user
        self._approved_origins = {get_origin(named_url)} if named_url else set()
        self._paired_origins: set[str] = set()
        self._persist = persist

    async def get_key_for_url(self, url: str) -> str | None:
        """The key, or None if none is set or it is not paired with the origin of `url`."""
        origin = get_origin(url)
        if self.api_key and origin not in self._paired_origins:
            await asyncio.to_thread(self._load_pairing, origin)
        if origin not in self._paired_origins:
            return None
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise UserError(f"{API_KEY_VARIABLE} contains a character that is invalid in a header.")
        return self.api_key

    async def request_pairing(self, url: str) -> bool:
        """Ask the user whether the origin of `url` may receive the key."""
        if not (self.confirm_pairing and await self.confirm_pairing(url)):
            return False
        self._approved_origins.add(get_origin(url))
        return True

    def _load_pairing(self, origin: str) -> None:
        is_paired = origin in self._approved_origins
        # An unusable data directory means only that no pairing is remembered.
        with contextlib.suppress(OSError):
            if not is_paired:
                is_paired = self._get_pairing_path(origin).exists()
            elif self._persist:
                _create_salt()
                self._get_pairing_path(origin).touch(mode=0o600)
        if is_paired:
            self._paired_origins.add(origin)

    def _get_pairing_path(self, origin: str) -> Path:
        salt_path = _get_salt_path()
        salt = salt_path.read_bytes() + origin.encode()
        digest = hashlib.scrypt(os.fsencode(self.api_key), salt=salt, n=2**14, r=8, p=1, dklen=16)
        return salt_path.with_name(digest.hex())


def _get_salt_path() -> Path:
    return paths.get_data_directory() / "key-pairings" / "salt"


def _create_salt() -> None:
    path = _get_salt_path()
    if not path.exists():
        paths.create_private_directory(path.parent)
        with contextlib.suppress(UserError):  # usually, another process created it first
            write_atomically(path, os.urandom(16), overwrite=False)
