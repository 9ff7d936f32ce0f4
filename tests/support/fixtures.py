"""Fixtures for tests of the whole program. A directory's conftest.py imports them."""

import pytest

from tests.support.models import create_scripted_model
from tests.support.server import MockServer


@pytest.fixture
def server():
    with MockServer(kind="llamacpp") as server:
        yield server


@pytest.fixture(scope="session")
def short_reply_model(tmp_path_factory):
    return create_scripted_model(tmp_path_factory.mktemp("short"), "MARKER-OWL</think>Blue")


@pytest.fixture(scope="session")
def endless_reply_model(tmp_path_factory):
    """With --no-loop-guard, its answer never ends."""
    text = "Count them.</think>Let me recount the legs. "
    return create_scripted_model(tmp_path_factory.mktemp("endless"), text, loop="answer")
