import json

import pytest
from click.testing import CliRunner

from mlxchat.cli.commands import models as models_command
from mlxchat.core.errors import UserError
from mlxchat.core.paths import get_config_path
from mlxchat.models import hardware, hub_cache
from mlxchat.models.draft_models import (
    list_catalog_draft_models,
    save_draft_pairing,
    suggest_draft_model,
)
from mlxchat.models.listing import list_draft_models, list_models
from mlxchat.models.selection import select_model
from tests.models.fakes import (
    add_cached_repo,
    add_cached_tier,
    add_catalog_repo,
    create_fake_model,
    create_mac,
)

PARD = "amd/PARD-DeepSeek-R1-Distill-Qwen-1.5B"


@pytest.fixture
def run_models_command(monkeypatch):
    monkeypatch.setattr(hardware, "detect_machine", lambda: create_mac(32))
    return lambda *arguments: CliRunner().invoke(
        models_command.command, arguments, catch_exceptions=False
    )


def select_with_draft(model, memory_gb, draft_model="auto", context=None):
    return select_model(model, None, context, create_mac(memory_gb), draft_model=draft_model)


def test_auto_uses_only_a_model_that_was_pulled_as_a_draft_model():
    add_cached_tier("1.5b", 4)
    directory = add_cached_tier("8b", 4)
    assert select_with_draft("7b", 64).draft_name is None
    selection = select_with_draft("70b", 512)
    assert selection.draft_name is None
    save_draft_pairing(selection.name, select_with_draft("8b", 8 * 2).name)
    assert select_with_draft("70b", 512).draft_directory == directory
    assert select_with_draft("70b", 512, "off").draft_name is None
    assert select_with_draft("32b", 512).draft_name is None


@pytest.mark.parametrize("memory_gb", [16, 18, 24, 32, 48, 64, 128])
@pytest.mark.parametrize("size", ["7b", "14b"])
def test_auto_never_costs_context_or_tier(size, memory_gb):
    add_catalog_repo(PARD)
    plain, selection = select_with_draft(size, memory_gb, "off"), select_with_draft(size, memory_gb)
    assert (selection.name, selection.context) == (plain.name, plain.context)
    machine = create_mac(memory_gb)
    target_bytes = selection.footprint.estimate_total_bytes(selection.context, machine)
    assert target_bytes + selection.draft_memory_bytes <= machine.spare_memory
    assert bool(selection.draft_directory) != ("No memory is spare" in selection.reason)


def test_skipped_draft_model_names_a_context_that_leaves_memory_for_it():
    directory = add_catalog_repo(PARD)
    context = int(select_with_draft("7b", 24).reason.partition("--context ")[2].split()[0])
    assert select_with_draft("7b", 24, context=context).draft_directory == directory
    assert PARD not in [entry.name for entry in list_models(create_mac(24))]


def test_named_draft_model_shortens_the_context_or_is_refused():
    selection = select_with_draft("7b", 24, PARD.upper())
    assert (selection.draft_name, selection.draft_directory) == (PARD, None)
    assert selection.context < select_with_draft("7b", 24, "off").context
    directory = add_cached_tier("1.5b", 8)
    assert select_with_draft("7b", 24, "1.5b").draft_directory == directory
    with pytest.raises(UserError, match=r"draft model .* need .*--draft-model off"):
        select_with_draft("14b", 16, PARD)


def test_damaged_draft_model_does_not_block_the_target():
    (add_catalog_repo(PARD) / "config.json").write_text("{")
    assert select_with_draft("7b", 64).draft_name is None


def test_pull_offers_the_draft_model_and_downloads_it_only_on_request(
    hub, tmp_path, run_models_command
):
    hub.repos[PARD] = create_fake_model(tmp_path / "served")
    directory = add_cached_tier("7b", 8)
    assert "PARD 1.5B, 3.6 GB download" in run_models_command("pull", "7b").stderr
    assert "3.6 GB   +2.0 GB        -                  PARD 1.5B" in run_models_command().stdout
    assert hub.requests == []
    assert run_models_command("pull", "7b", "--draft-model", "auto").stdout == f"{directory}\n"
    assert select_with_draft("7b", 32).draft_name == PARD
    assert "PARD" not in run_models_command("pull", "7b").stderr


def test_any_model_can_be_pulled_as_a_draft_model_until_it_is_removed(run_models_command):
    add_cached_repo("owner/large")
    add_cached_repo("owner/small")
    with pytest.raises(UserError, match="No draft model is known for large"):
        run_models_command("pull", "owner/large", "--draft-model", "auto")
    run_models_command("pull", "owner/large", "--draft-model", "owner/small")
    assert select_with_draft("owner/large", 64).draft_name == "owner/small"
    run_models_command("rm", "owner/small")
    assert hub_cache.list_cached_repos() == ["owner/large"]
    add_cached_repo("owner/small")
    assert select_with_draft("owner/large", 64).draft_name is None


QWEN, QWEN_HEAD = "mlx-community/Qwen3.5-4B-MLX-4bit", "mlx-community/Qwen3.5-4B-MTP-4bit"
QWEN_27B = "mlx-community/Qwen3.8-27B-4bit"
GPT_OSS = "mlx-community/gpt-oss-20b-MXFP4-Q8"
HEAD_CONFIG = {"num_hidden_layers": 32, "num_key_value_heads": 4, "head_dim": 256}


def create_fake_head(directory, weight_bytes=4096):
    create_fake_model(directory, weight_bytes, model_type="qwen3_5_mtp", text_config=HEAD_CONFIG)
    for path in directory.glob("tokenizer*"):
        path.unlink()
    return directory


@pytest.fixture
def serve_qwen(hub, tmp_path):
    hub.repos[QWEN] = create_fake_model(tmp_path / "model", kv_kib=32)
    hub.repos[QWEN_HEAD] = create_fake_head(tmp_path / "head")


@pytest.mark.parametrize(
    ("target", "expected_label"),
    [
        (QWEN, "MTP head"),
        ("Qwen/Qwen3.5-4B", "MTP head"),
        ("/models/lmstudio-community/qwen3.5-9b-MLX-8bit", "MTP head"),
        ("mlx-community/gemma-4-12B-it-4bit", "Assistant"),
        (GPT_OSS, "DFlash"),
        ("owner/Qwen3.5-4B-Medical-4bit", None),
        (QWEN_HEAD, None),
    ],
)
def test_catalog_pairs_every_quantization_of_a_model(target, expected_label):
    labels = [entry.label for entry in list_catalog_draft_models(target)]
    assert labels == ([expected_label] if expected_label else [])


@pytest.mark.usefixtures("serve_qwen")
def test_new_download_includes_a_small_drafter_and_names_it(run_models_command):
    [row] = [line for line in run_models_command().stdout.splitlines() if QWEN in line]
    assert row.split()[:2] == ["3.2", "GB"]
    assert row.endswith("with a 90 MB draft model")
    assert "(MTP head, 90 MB) comes with it" in run_models_command("pull", QWEN).stderr
    assert select_with_draft(QWEN, 32).draft_name == QWEN_HEAD
    assert "with a 90 MB" not in run_models_command().stdout
    assert QWEN_HEAD not in [entry.name for entry in list_models(create_mac(32))]


@pytest.mark.usefixtures("serve_qwen")
@pytest.mark.parametrize("is_configured", [False, True])
def test_off_downloads_no_drafter_and_a_later_pull_only_offers_it(
    run_models_command, is_configured
):
    if is_configured:
        get_config_path().parent.mkdir(parents=True, exist_ok=True)
        get_config_path().write_text('draft_model = "off"')
        assert "with a 90 MB" not in run_models_command().stdout
    run_models_command("pull", QWEN, *([] if is_configured else ["--draft-model", "off"]))
    get_config_path().unlink(missing_ok=True)
    assert f"pull {QWEN} --draft-model auto" in run_models_command("pull", QWEN).stderr
    assert hub_cache.list_cached_repos() == [QWEN]


def test_drafter_over_1_gb_is_only_offered(hub, tmp_path, run_models_command):
    hub.repos[GPT_OSS] = create_fake_model(tmp_path / "model")
    assert "DFlash, 1.6 GB download" in run_models_command("pull", GPT_OSS).stderr
    assert not any("DFlash" in path for _, path in hub.requests)


@pytest.mark.usefixtures("serve_qwen")
def test_pull_succeeds_when_the_drafter_is_missing_from_the_hub(hub, run_models_command):
    del hub.repos[QWEN_HEAD]
    assert "It runs without the draft model" in run_models_command("pull", QWEN).stderr
    assert select_with_draft(QWEN, 32).directory


def test_next_drafter_is_offered_once_the_default_is_downloaded():
    add_catalog_repo(QWEN_27B)
    suggestions = []
    while entry := suggest_draft_model(QWEN_27B, None, create_mac(64)):
        suggestions.append(entry.label)
        add_catalog_repo(entry.repo)
        assert select_with_draft(QWEN_27B, 128).draft_name == entry.repo
    assert suggestions == ["MTP head", "DFlash 2"]


def test_trained_drafter_takes_a_little_context_on_a_small_mac_and_is_counted_per_token():
    add_catalog_repo(QWEN)
    create_fake_head(add_catalog_repo(QWEN_HEAD), 90e6)
    plain, selection = select_with_draft(QWEN, 8, "off"), select_with_draft(QWEN, 8)
    assert selection.draft_name == QWEN_HEAD
    assert 0.75 * plain.context < selection.context < plain.context
    machine = create_mac(8)
    cache_bytes = [s.footprint.estimate_cache_bytes(1000, machine) for s in (plain, selection)]
    assert cache_bytes[1] - cache_bytes[0] == 1000 * 2 * 4 * 256 * 2
    assert select_with_draft(QWEN, 8, context=plain.context).draft_name is None
    assert next(e for e in list_draft_models(machine) if e.name == QWEN_HEAD).downloaded


def test_original_checkpoint_drafts_with_its_own_head():
    directory = add_cached_repo("Qwen/Qwen3.5-4B", model_type="qwen3_5")
    assert select_with_draft("Qwen/Qwen3.5-4B", 32).draft_name is None
    header = json.dumps({"mtp.fc.weight": {"dtype": "BF16", "data_offsets": [0, 64]}}).encode()
    (directory / "model-mtp.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + bytes(64)
    )
    selection = select_with_draft("Qwen/Qwen3.5-4B", 32)
    assert selection.draft_directory == directory
    assert selection.draft_memory_bytes <= 64
    assert suggest_draft_model("Qwen/Qwen3.5-4B", None, create_mac(32)) is None


def test_missing_named_drafter_is_reported_and_the_model_runs(tmp_path):
    selection = select_with_draft("7b", 64, str(tmp_path / "deleted"))
    assert (selection.draft_name, selection.has_draft_failure) == (None, True)
    assert "There is no model directory" in selection.reason


def test_drafter_is_refused_as_the_model(tmp_path):
    for name in (QWEN_HEAD, str(create_fake_head(tmp_path / "head"))):
        with pytest.raises(UserError, match="cannot run alone"):
            select_with_draft(name, 32)
