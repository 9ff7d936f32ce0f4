"""A chat downloads its model's small drafter with it, and runs without one that is missing."""

import pytest

from mlxchat.backends.local import LocalBackend
from mlxchat.core.config import Settings
from mlxchat.models import hub_cache
from tests.support.engine import ALWAYS_DRAFT
from tests.support.hub import MockHub
from tests.support.local_backend import generate_reply
from tests.support.trained_drafters import create_mtp_pair

MODEL, HEAD = "mlx-community/Qwen3.5-4B-MLX-4bit", "mlx-community/Qwen3.5-4B-MTP-4bit"


@pytest.mark.parametrize("is_drafter_served", [True, False])
async def test_new_download_includes_the_drafter(is_drafter_served, tmp_path, monkeypatch, daemon):
    monkeypatch.setattr("mlxchat.models.hardware.get_memory_usage", lambda: (2**36, 2**36))
    repos = dict(zip((MODEL, HEAD), create_mtp_pair(tmp_path), strict=True))
    if not is_drafter_served:
        del repos[HEAD]
    with MockHub(repos) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        backend = LocalBackend(Settings(model=MODEL, context=512))
        try:
            info = await backend.load(lambda progress: None)
            daemon.engines[0].speculator.policy.cost_model = ALWAYS_DRAFT
            _, usage = await generate_reply(backend, "Go", max_tokens=12, loop_guard=False)
        finally:
            await backend.close()
    assert hub_cache.list_cached_repos() == list(repos)
    assert usage.completion_tokens == 12
    if is_drafter_served:
        assert "Draft model: Qwen3.5-4B-MTP-4bit" in info.reason
        assert usage.rejected_prediction_tokens
    else:
        assert info.should_report_reason and "runs without the draft model" in info.reason
