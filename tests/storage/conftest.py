from contextlib import closing

import pytest

from mlxchat.storage.chat_store import ChatStore


@pytest.fixture
def store():
    with closing(ChatStore()) as store:
        yield store


@pytest.fixture
def other_store():
    """A second client of the same database."""
    with closing(ChatStore()) as store:
        yield store
