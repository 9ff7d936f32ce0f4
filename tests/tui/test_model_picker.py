import pytest

from mlxchat.models import draft_models, hub_cache
from mlxchat.tui.dialogs import models as model_dialogs
from tests.models.fakes import add_cached_repo, add_cached_tier, create_mac
from tests.support.app import open_window
from tests.support.hub import MockHub
from tests.support.models import create_scripted_model

GPT_OSS, DFLASH = "mlx-community/gpt-oss-20b-MXFP4-Q8", "z-lab/gpt-oss-20b-DFlash"


@pytest.fixture
def set_memory(monkeypatch):
    def set_gigabytes(gigabytes):
        machine = create_mac(gigabytes)
        monkeypatch.setattr(model_dialogs, "detect_machine", lambda: machine)
        monkeypatch.setattr("mlxchat.models.hardware.detect_machine", lambda *_, **__: machine)

    return set_gigabytes


def assert_displayed_in_order(window, *texts):
    indices = [window.screen_text.index(text) for text in texts]
    assert indices == sorted(indices)


@pytest.mark.parametrize("title", ["Welcome", "Models"])
async def test_search_covers_the_catalog_and_the_disk(set_memory, title):
    set_memory(16)
    add_cached_repo("owner/Qwen3-8B-4bit", 4.6e9, bits=4)
    async with open_window() as window:
        await window.wait_for_dialog("Welcome")
        if title == "Welcome":
            await window.wait_for_text("▸ Too large for this 16 GB Mac (12)")
            assert_displayed_in_order(
                window, "R1 1.5B", "R1 14B", "Qwen3.5-9B", "Qwen3-8B · 4-bit downloaded"
            )
        else:
            window.press_keys("escape")
            await window.wait_for_dialog(None)
            window.press_keys("ctrl+l")
            await window.wait_for_dialog(title)
        window.press_keys(*"QWEN")
        await window.wait_for_text(
            "Qwen3-8B · 4-bit downloaded",
            "Qwen3.5-9B · 4-bit 6.2 GB with drafter 7.2 GB memory tools",
            "Qwen3.5-4B",
            "▸ Too large for this 16 GB Mac (1)",
        )
        assert "27B" not in window.screen_text
        assert "R1 1.5B" not in window.screen_text
        window.press_keys("up", "enter")
        await window.wait_for_text("▾ Too large", "Qwen3.8-27B")


async def test_a_model_that_is_too_large_is_found_and_refused(set_memory):
    set_memory(8)
    async with open_window() as window:
        await window.wait_for_dialog("Welcome")
        window.press_keys(*"deepseek 70b")
        await window.wait_for_text("Too large for this 8 GB Mac R1 70B · 4-bit")
        window.press_keys("enter")
        await window.wait_for_text("R1 70B · 4-bit is too large")


async def test_a_typed_directory_can_be_chosen(tmp_path):
    directory = create_scripted_model(tmp_path / "mine", "Hm.</think>Yes.")
    async with open_window() as window:
        await window.wait_for_dialog("Welcome")
        window.submit_line(str(directory))
        await window.wait_for_model()
        assert window.session.settings.model == str(directory)


async def test_a_large_drafter_is_offered_with_the_recommended_model(
    set_memory, tmp_path, monkeypatch
):
    set_memory(24)
    monkeypatch.setattr("mlxchat.models.hardware.get_memory_usage", lambda: (2**36, 2**36))
    directory = create_scripted_model(tmp_path / "model", "Hm.</think>Yes.", bits=4)
    with MockHub({GPT_OSS: directory, DFLASH: directory}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        async with open_window(context=512) as window:
            await window.wait_for_text("+ draft model DFlash 13.7 GB for both")
            window.submit_line("dflash")
            await window.wait_for_model()
    assert set(hub_cache.list_cached_repos()) == {GPT_OSS, DFLASH}
    assert window.session.settings.model == GPT_OSS


async def test_the_first_launch_asks_nothing_if_a_size_is_downloaded(set_memory):
    set_memory(16)
    assert await model_dialogs.create_first_run_picker(None, draft_models.AUTO)
    add_cached_tier("7b", 4)
    assert await model_dialogs.create_first_run_picker(None, draft_models.AUTO) is None
