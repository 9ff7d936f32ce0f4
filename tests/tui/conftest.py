import os

import pytest

from tests.support.app import open_window
from tests.support.server import MockServer


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """It is also $HOME, so exports are written here and no LM Studio model is found."""
    (directory := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(autouse=True)
def clipboard_file(tmp_path, monkeypatch):
    """The file that a fake pbcopy writes."""
    (bin_directory := tmp_path / "bin").mkdir()
    (bin_directory / "pbcopy").write_text(f"#!/bin/sh\ncat > '{tmp_path}/clipboard'\n")
    (bin_directory / "pbcopy").chmod(0o755)
    monkeypatch.setenv("PATH", str(bin_directory), prepend=os.pathsep)
    monkeypatch.delenv("SSH_TTY", raising=False)
    return tmp_path / "clipboard"


@pytest.fixture
def server():
    with MockServer(models=["tutor"], context=4096) as server:
        yield server


@pytest.fixture
def open_remote_window(server):
    return lambda **options: open_window(**{"server": server.url} | options)
