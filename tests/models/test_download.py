import asyncio
import signal
import subprocess
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from textual.app import App

from mlxchat.core.errors import UserError
from mlxchat.models import hub_cache
from mlxchat.models.download import download_model
from mlxchat.models.download_worker import DownloadProgress, FileProgress
from mlxchat.models.hardware import GIB, Machine
from mlxchat.models.selection import select_model
from tests.models.fakes import SHARD_1, SHARD_2, create_fake_model
from tests.support.command import build_patched_command
from tests.support.hub import MockHub
from tests.support.processes import find_child_process, start_process, wait_for_exit

REPO = "owner/chat"
MAC = Machine(16 * GIB, 16 * GIB, 11 * GIB)


@pytest.fixture
def served_directory(hub, tmp_path):
    hub.repos[REPO] = create_fake_model(tmp_path / "served", 2_000_000, shard_count=2)
    return hub.repos[REPO]


def download_repo(repo=REPO, machine=MAC):
    return download_model(repo, lambda progress: None, machine)


def list_partial_files():
    return list(hub_cache.get_repo_directory(REPO).rglob("*.incomplete"))


async def test_only_required_files_are_downloaded_and_only_once(hub, served_directory):
    expected_files = sorted(path.name for path in served_directory.iterdir())
    total = sum(path.stat().st_size for path in served_directory.iterdir())
    (served_directory / "onnx").mkdir()
    for extra in ("tokenizer.py", "README.md", "consolidated.safetensors", "onnx/config.json"):
        (served_directory / extra).write_text("unused")
    progress_events = []
    directory = await download_model(REPO, progress_events.append)
    assert sorted(hub.fetched_files) == expected_files
    assert all(
        (directory / name).read_bytes() == (served_directory / name).read_bytes()
        for name in expected_files
    )
    assert (progress_events[-1].done, progress_events[-1].total, progress_events[-1].unit) == (
        total,
        total,
        "bytes",
    )
    assert not any("agent/" in agent or "torch" in agent for agent in hub.user_agents)
    hub.requests.clear()
    assert select_model(REPO, None, None, MAC).directory == directory == await download_repo()
    assert hub.requests == []


async def test_interrupted_download_is_not_loaded_and_resumes(hub, served_directory):
    hub.truncated_files = {SHARD_2}
    with pytest.raises(UserError, match="connection to the Hub failed"):
        await download_repo()
    hub.is_offline, hub.truncated_files, hub.fetched_files = True, set(), []
    assert select_model(REPO, None, None, MAC).directory is None
    with pytest.raises(UserError, match=rf"incomplete \({SHARD_2} is missing\)"):
        await download_repo()
    hub.is_offline = False
    assert await download_repo() == select_model(REPO, None, None, MAC).directory
    assert hub.fetched_files == [SHARD_2]


async def test_cancellation_keeps_complete_files_only(hub, served_directory, monkeypatch):
    monkeypatch.setattr("mlxchat.models.download._SHUTDOWN_TIMEOUT_SECONDS", 60)
    hub.paused_files = {SHARD_2}
    initial_children, second_shard_started = set(psutil.Process().children()), asyncio.Event()

    def on_progress(progress):
        if progress.done > 1_200_000:
            second_shard_started.set()

    task = asyncio.create_task(download_model(REPO, on_progress, MAC))
    await asyncio.wait_for(second_shard_started.wait(), 60)
    assert len(list_partial_files()) == 1
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert set(psutil.Process().children()) <= initial_children
    assert list_partial_files() == []
    assert len(list(hub_cache.get_repo_directory(REPO).rglob(SHARD_1))) == 1


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_worker_exits_with_its_parent(hub, served_directory, signal_number, status):
    hub.paused_files = {SHARD_2}
    # A worker that is killed at the shutdown timeout leaves its partial file.
    command = build_patched_command("mlxchat.models.download", _SHUTDOWN_TIMEOUT_SECONDS=60)
    with start_process([*command, "models", "pull", REPO], stderr=subprocess.PIPE) as parent:
        assert hub.pause_reached.wait(100)
        child = find_child_process("mlxchat.models.download_worker", parent.pid)
        parent.send_signal(signal_number)
        assert b"Traceback" not in parent.stderr.read()
    assert parent.returncode == status
    wait_for_exit([child.pid])
    assert list_partial_files() == []


async def test_download_runs_inside_a_textual_app(served_directory):
    progress_events = []
    async with App().run_test() as pilot:  # which replaces standard error
        directory = await pilot.app.run_worker(
            download_model(REPO, progress_events.append, MAC)
        ).wait()
    assert (directory / SHARD_2).is_file()
    assert progress_events[-1].done == progress_events[-1].total > 2_000_000


def test_progress_counts_bytes_that_xet_received_but_has_not_written():
    from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

    rates = {"total_bytes_completion_rate": 1.0, "total_transfer_bytes_completion_rate": 1.0}
    counts = {"total_bytes": 100, "total_bytes_completed": 10, "total_transfer_bytes_completed": 60}
    progress = DownloadProgress()
    progress.completed_bytes, progress.total_bytes = 50, 150
    with XetDownloadProgressReporter(
        reconstruction_desc="", total=100, log_level=0, tqdm_class=partial(FileProgress, progress)
    ) as reporter:
        reporter.update_progress(SimpleNamespace(**counts, **rates))
        assert progress.count_downloaded_bytes() == 110


async def test_truncated_shard_is_downloaded_again(hub, served_directory):
    directory = await download_repo()
    (directory / SHARD_1).write_bytes(b"short")
    hub.fetched_files.clear()
    assert await download_repo() == directory
    assert hub.fetched_files == [SHARD_1]


@pytest.mark.parametrize(
    ("machine", "message"),
    [(MAC, "too large: it needs"), (Machine(10**17, 10**17), "of disk space")],
)
async def test_oversized_model_is_rejected_before_its_weights(
    hub, served_directory, machine, message
):
    hub.size_overrides = {SHARD_1: 10**16}
    with pytest.raises(UserError, match=message):
        await download_repo(machine=machine)
    assert hub.fetched_files == ["config.json"]
    assert hub_cache.list_cached_repos() == []


async def test_unsupported_repo_is_rejected_before_its_weights(hub, tmp_path):
    hub.repos["o/code"] = create_fake_model(tmp_path / "code", model_file="model.py")
    hub.repos["o/gguf"] = tmp_path / "gguf"
    (tmp_path / "gguf").mkdir()
    (tmp_path / "gguf" / "q4.gguf").write_text("x")
    for repo, message in {"o/code": "never runs", "o/gguf": "GGUF", "o/no": "no model"}.items():
        with pytest.raises(UserError, match=message):
            await download_repo(repo)
    assert hub.fetched_files == ["config.json"]


async def test_hub_errors_state_the_cause(hub, served_directory, monkeypatch):
    hub.error_status = 503
    with pytest.raises(UserError, match="answered 503"):
        await download_repo()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UserError, match="HF_HUB_OFFLINE is set"):
        await download_repo()


async def test_http_proxy_is_used(hub, served_directory, monkeypatch):
    with MockHub() as proxied_hub:
        monkeypatch.setenv("HF_ENDPOINT", proxied_hub.url)
        monkeypatch.setenv("http_proxy", hub.url)
        monkeypatch.setenv("no_proxy", "")
        await download_repo()
    assert SHARD_2 in hub.fetched_files
    assert proxied_hub.requests == []


async def test_403_advice_mentions_a_token_only_if_one_was_sent(hub, monkeypatch):
    hub.error_status = 403
    with pytest.raises(UserError, match=r"answered 403.*firewall.*HF_ENDPOINT") as raised:
        await download_repo()
    assert "HF_TOKEN" not in str(raised.value)
    monkeypatch.setenv("HF_TOKEN", "hf_example")
    with pytest.raises(UserError, match=r"answered 403.*unset HF_TOKEN"):
        await download_repo()
    assert hub.authorization_headers == {None, "Bearer hf_example"}


async def test_saved_login_token_is_not_sent_to_a_mirror(hub, served_directory, user_directory):
    token_path = user_directory / ".cache" / "huggingface" / "token"
    token_path.parent.mkdir(parents=True)
    token_path.write_text("hf_saved")
    await download_repo()
    assert hub.authorization_headers == {None}


async def test_huge_timeouts_in_the_environment_are_capped(served_directory, monkeypatch):
    for variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setenv(variable, str(10**12))
    assert (await download_repo() / SHARD_2).is_file()


async def test_corrupted_shard_is_deleted_and_downloaded_again(hub, served_directory):
    hub.corrupted_files = {SHARD_2}
    with pytest.raises(UserError, match=f"{SHARD_2} of {REPO} arrived corrupted"):
        await download_repo()
    assert select_model(REPO, None, None, MAC).directory is None
    hub.corrupted_files = set()
    directory = await download_repo()
    assert (directory / SHARD_2).read_bytes() == (served_directory / SHARD_2).read_bytes()
