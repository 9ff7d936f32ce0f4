import pytest

from tests.support.hub import MockHub


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    """Hide the LM Studio models and the Hub token of the user who runs the tests."""
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for variable in ("HF_TOKEN", "HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path / "user"


@pytest.fixture
def hub(monkeypatch):
    with MockHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub
