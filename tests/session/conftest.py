import pytest

from mlxchat.session.manager import SessionManager
from tests.support.fixtures import endless_reply_model, server, short_reply_model  # noqa: F401


@pytest.fixture
async def create_manager():
    """Each manager stands for one window or `ask` process."""
    managers = []

    def create(**options):
        managers.append(SessionManager(options))
        return managers[-1]

    yield create
    for manager in managers:
        await manager.close()


@pytest.fixture
def manager(create_manager, server):  # noqa: F811
    return create_manager(server=server.url)


@pytest.fixture
def session(manager):
    return manager.open_initial_session()
