"""No model is downloaded unless the user asks for it."""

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


async def test_a_name_that_the_server_lists_stays_on_the_server():
    with MockServer(Reply("Yes."), models=["owner/a", "owner/b"]) as server:
        async with open_window(server=server.url, model="owner/a") as window:
            await window.wait_for_model()
            window.submit_line("/model owner/b")
            assert (await window.send_message("Sure?")).text == "Yes."
        assert server.requests[-1]["model"] == "owner/b"
