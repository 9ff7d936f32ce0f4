import pytest
from click.testing import CliRunner

from mlxchat.cli.commands import models as models_command
from mlxchat.core.errors import UserError
from mlxchat.models import hardware, hub_cache
from mlxchat.models.draft_models import save_draft_pairing
from mlxchat.models.listing import list_models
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
    assert "3.6 GB   +2.0 GB        -           PARD 1.5B" in run_models_command().stdout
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
