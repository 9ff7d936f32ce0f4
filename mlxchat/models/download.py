"""Downloads a model in a subprocess, since a Hub download in a thread cannot be cancelled."""

import asyncio
import dataclasses
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.core.events import Progress, Stage
from mlxchat.models import hub_cache
from mlxchat.models.hardware import Machine, detect_machine
from mlxchat.models.resolver import format_model_label
from mlxchat.models.validation import IncompleteModelError
from mlxchat.utils.power import prevent_sleep

_SHUTDOWN_TIMEOUT_SECONDS = 2


async def download_model(
    repo: str, on_progress: Callable[[Progress], None], machine: Machine | None = None
) -> Path:
    """Download the missing files, and return the directory. Cancelling keeps complete files."""
    if snapshot := hub_cache.find_complete_snapshot(repo):
        return snapshot.directory
    label = f"Downloading {format_model_label(repo)}"
    on_progress(Progress(label, stage=Stage.DOWNLOAD))
    machine = machine or await asyncio.to_thread(detect_machine)
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "mlxchat.models.download_worker"),
        *(repo, json.dumps(dataclasses.asdict(machine))),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
        start_new_session=True,  # the parent handles Ctrl+C
    )
    assert worker.stdin and worker.stdout
    try:
        with prevent_sleep():
            async for line in worker.stdout:
                message = json.loads(line)
                if "error" in message:
                    raise UserError(message["error"])
                on_progress(Progress(label, stage=Stage.DOWNLOAD, **message))
        exit_status = await worker.wait()
    finally:
        worker.stdin.close()  # the worker then deletes its partial file and exits
        try:
            await asyncio.wait_for(worker.wait(), _SHUTDOWN_TIMEOUT_SECONDS)
        except TimeoutError:
            with suppress(ProcessLookupError):  # it may have exited since the timeout
                worker.kill()
            await worker.wait()
    if exit_status != 0:
        raise UserError(
            f"The download of {repo} failed (exit status {exit_status}). Try again to resume it."
        )
    try:
        return hub_cache.get_complete_snapshot(repo).directory
    except IncompleteModelError as error:
        raise UserError(f"{repo} is not a complete model: {error.cause}. Use another.") from error
