"""Shows a download's progress, and cancels the download when it is closed."""

import asyncio
from typing import Any

from textual.app import App
from textual.widgets import Static

from mlxchat.core.events import Progress
from mlxchat.models.download import download_model
from mlxchat.tui.dialogs.base import Dialog
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.utils.formatting import format_progress


class DownloadDialog(Dialog[None]):
    def __init__(self, title: str, repo: str) -> None:
        self._repo, self._progress_label = repo, Static()
        super().__init__(title, "Esc cancel", self._progress_label)

    async def run_download(self, app: App[Any]) -> bool:
        """Return False if the user cancels. A failed download raises UserError."""
        dialog_task = asyncio.create_task(self.run_modal(app))
        download_task = asyncio.create_task(download_model(self._repo, self._show_progress))
        tasks: list[asyncio.Task[Any]] = [dialog_task, download_task]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        return not download_task.cancelled() and bool(download_task.result())

    def _show_progress(self, progress: Progress) -> None:
        self._progress_label.update(create_plain_content(format_progress(progress)))
