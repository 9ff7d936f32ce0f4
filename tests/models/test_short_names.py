import pytest

from mlxchat.cli.commands.completion import complete_model
from mlxchat.core.errors import UserError
from mlxchat.models.resolver import resolve_model_name
from tests.models.fakes import add_cached_repo, create_fake_model
from tests.support.command import run_mlxchat

QWEN = "mlx-community/Qwen3.5-9B-4bit"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3.5-9b-4bit", QWEN),
        (" QWEN3.5-9B ", QWEN),
        ("gpt-oss-20b", "mlx-community/gpt-oss-20b-MXFP4-Q8"),
        ("smollm3-3b", "owner/SmolLM3-3B"),
        ("smollm3-3b-4BIT", "other/SmolLM3-3B-4bit"),
        ("deepseek-r1-distill-qwen-7b", "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B"),
        ("7B", "7b"),
    ],
)
def test_a_unique_short_name_resolves(name, expected):
    for repo in ("owner/SmolLM3-3B", "other/SmolLM3-3B-4bit", "owner/7B", QWEN):
        add_cached_repo(repo)
    assert resolve_model_name(name) == expected


def test_a_directory_takes_precedence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = create_fake_model(tmp_path / "Qwen3.5-9B-4bit")
    assert resolve_model_name("Qwen3.5-9B-4bit") == directory.resolve()


def test_an_ambiguous_name_lists_its_matches(user_directory):
    directory = create_fake_model(user_directory / ".lmstudio/models/pub/Chat").resolve()
    assert resolve_model_name("chat") == directory
    add_cached_repo("owner/chat")
    with pytest.raises(UserError, match="matches 2 models") as error:
        resolve_model_name("chat")
    assert f"owner/chat, {directory}" in str(error.value)


def test_a_repo_without_weights_causes_no_ambiguity():
    (add_cached_repo("other/Qwen3.5-9B-4bit") / "model.safetensors").unlink()
    assert resolve_model_name("qwen3.5-9b-4bit") == QWEN


def test_a_prefix_is_refused_with_similar_names():
    with pytest.raises(UserError, match=f"Unknown model 'qwen'. Similar names: .*{QWEN}"):
        resolve_model_name("qwen")


def test_rm_and_completion_take_short_names():
    directory = add_cached_repo("owner/Chat-4bit")
    assert [item.value for item in complete_model(None, None, "chat")] == ["Chat-4bit"]
    assert run_mlxchat("models", "rm", "chat-4bit").stdout.startswith("Deleted owner/Chat-4bit")
    assert not directory.exists()
