import pytest

from mlxchat.tools.registry import ToolRegistry
from tests.support.mcp_server import write_mcp_json


@pytest.fixture
async def open_registry(home, tmp_path, monkeypatch):
    # A busy machine starts servers slowly.
    monkeypatch.setattr("mlxchat.tools.registry.STARTUP_WAIT_SECONDS", 120)
    registry = ToolRegistry(tmp_path)

    async def start_servers(**entries):
        write_mcp_json(home, **entries)
        registry.start()
        await registry.get_specs()
        return registry

    yield start_servers
    await registry.close()
