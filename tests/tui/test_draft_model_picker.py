import shutil

from mlxchat.models import hub_cache
from mlxchat.models.catalog import VARIANTS
from tests.support.app import open_window
from tests.support.hub import MockHub
from tests.support.models import create_scripted_model

PARD = "amd/PARD-DeepSeek-R1-Distill-Qwen-1.5B"


async def test_picker_downloads_the_draft_model_only_when_it_is_chosen(tmp_path, monkeypatch):
    directory = create_scripted_model(tmp_path / "model", "Six twos.</think>Twelve.", bits=4)
    repo = VARIANTS["7b", 4].repos[0]
    shutil.copytree(directory, hub_cache.get_repo_directory(repo) / "snapshots" / ("a" * 40))
    monkeypatch.setattr("mlxchat.models.hardware.get_memory_usage", lambda: (2**36, 2**36))
    with MockHub({PARD: directory}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.paused_files.add("model.safetensors")
        async with open_window(model=repo, context=512) as window:

            async def choose_draft_model():
                window.press_keys("ctrl+l")
                await window.wait_for_text("+ draft model PARD 1.5B 3.6 GB download")
                window.press_keys("down", "enter")

            await window.wait_for_text("Context: 512 tokens.")
            assert hub.requests == []
            await choose_draft_model()
            await window.wait_until(hub.pause_reached.is_set)
            await window.wait_for_text("Downloading PARD")
            window.press_keys("escape")
            await window.wait_for_text("Download cancelled.")
            assert hub_cache.find_complete_snapshot(PARD) is None

            hub.resume.set()
            await choose_draft_model()
            await window.wait_for_text("Draft model: PARD")
            assert (await window.send_message("Six times two?")).text == "Twelve."
