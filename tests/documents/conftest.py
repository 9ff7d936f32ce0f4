import pytest


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory, with no global git configuration."""
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return directory
