"""No model is downloaded unless the user asks for it."""

import asyncio

from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.storage.chat_store import ChatStore
from tests.support.app import open_window
from tests.support.chats import create_chat, save_chat
from tests.support.hub import MockHub
from tests.support.models import create_scripted_model
from tests.support.server import MockServer, Reply


async def test_a_saved_chat_downloads_its_model_only_for_a_message(tmp_path, monkeypatch):
    chat = create_chat("Question", "Answer")
    chat.settings["model"] = "owner/deleted"
    save_chat(ChatStore(), chat)
    with MockHub(
        {"owner/deleted": create_scripted_model(tmp_path / "m", "Hm.</think>Yes.")}
    ) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        async with open_window(resume=chat.id) as window:
            controller = window.app.workspace.active.model
            await window.wait_until(lambda: controller._load_task and controller._load_task.done())
            await window.wait_for_text("Answer", "No model is loaded")
            assert not hub.requests
            assert (await window.send_message("Sure?")).text == "Yes."


async def test_a_closing_chat_does_not_load_the_model_of_the_next(open_remote_window, monkeypatch):
    save_chat(ChatStore(), chat := create_chat("Question", "Answer"))
    original_close = RemoteBackend.close

    async def close_during_load(backend, **options):
        previous_model.start_loading()
        await asyncio.sleep(0)
        await original_close(backend, **options)

    async with open_remote_window() as window:
        await window.wait_for_model()
        previous_model = window.app.workspace.active.model
        monkeypatch.setattr(RemoteBackend, "close", close_during_load)
        await window.app.workspace.open_chat(chat.id)
        assert not window.session.backend_manager.is_loading
        await window.wait_for_text("Answer", "No model is loaded")


async def test_a_name_that_the_server_lists_stays_on_the_server():
    with MockServer(Reply("Yes."), models=["owner/a", "owner/b"]) as server:
        async with open_window(server=server.url, model="owner/a") as window:
            await window.wait_for_model()
            window.submit_line("/model owner/b")
            assert (await window.send_message("Sure?")).text == "Yes."
        assert server.requests[-1]["model"] == "owner/b"
