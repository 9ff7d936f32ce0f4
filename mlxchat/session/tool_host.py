"""The lifetime of the tool registry, which all sessions of a process share."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlxchat.tools.registry import ToolRegistry


class ToolHost:
    def __init__(self) -> None:
        self._registry: ToolRegistry | None = None

    def get_registry(self, enabled_names: Collection[str]) -> "ToolRegistry":
        """The first call starts the MCP servers, and turns on the web tools in `enabled_names`."""
        if not self._registry:
            from mlxchat.tools.registry import ToolRegistry

            self._registry = ToolRegistry(Path.cwd(), enabled_names)
            self._registry.start()
        return self._registry

    async def close(self) -> None:
        registry, self._registry = self._registry, None
        if registry:
            await registry.close()
