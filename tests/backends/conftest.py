import pytest


@pytest.fixture
def shorten_coalesce_interval(monkeypatch):
    """For long replies: on a busy machine, the reader would pause every few chunks."""
    monkeypatch.setattr("mlxchat.backends.remote.stream.COALESCE_INTERVAL_SECONDS", 0.001)
