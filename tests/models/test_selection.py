import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.errors import UserError
from mlxchat.models.catalog import FOOTPRINTS_BY_REPO, SIZES, VARIANTS
from mlxchat.models.hardware import GIB, Machine, simulate_idle_mac
from mlxchat.models.hub_cache import get_hub_cache_directory
from mlxchat.models.listing import list_models, list_suggested_tiers
from mlxchat.models.memory_estimate import derive_footprint
from mlxchat.models.selection import select_model
from tests.models.fakes import (
    SHARD_1,
    SHARD_2,
    add_cached_repo,
    add_cached_tier,
    add_catalog_repo,
    create_fake_model,
    create_mac,
)
from tests.support.recorded import R1, needs_r1


@pytest.mark.parametrize(
    ("memory_gb", "size", "bits"),
    [
        *[(8, "1.5b", 4), (15.9, "1.5b", 4), (16, "1.5B", 8), (48, "7b", 8), (64, "7B", 16)],
        *[(16, "14b", 4), (64, "32b", 8), (64, "70b", 4), (192, "70b", 16)],
    ],
)
def test_default_tier_depends_on_total_memory(memory_gb, size, bits):
    selection = select_model(size, None, None, create_mac(memory_gb))
    assert (selection.size, selection.bits, selection.directory) == (size.lower(), bits, None)
    assert selection.label == f"R1 {size.upper()} · {bits}-bit"


def test_context_shrinks_before_the_tier_drops():
    selection = select_model("8b", None, None, create_mac(16))
    assert (selection.bits, selection.context, selection.is_context_capped) == (8, 15104, False)
    assert "to fit in memory" in selection.reason
    assert "up to 14B" in selection.reason
    assert "8-bit would not fit" in select_model("14b", None, None, create_mac(16)).reason


def test_metal_working_set_limits_the_tier():
    assert select_model("14b", None, None, create_mac(24)).bits == 4
    assert (
        select_model("14b", None, None, replace(create_mac(24), working_set_bytes=21 * GIB)).bits
        == 8
    )


def test_requested_context_is_capped_by_memory(tmp_path):
    selection = select_model(
        str(create_fake_model(tmp_path / "m", 9e9)), None, 100_000, create_mac(16)
    )
    assert (selection.context, selection.is_context_capped) == (11264, True)
    assert "capped at 11,264 tokens" in selection.reason
    assert 9e9 + selection.context * 128 * 1024 < 12 * GIB


@pytest.mark.parametrize("max_positions", [512, 512.0, "512"])
def test_context_is_capped_at_the_model_maximum(tmp_path, max_positions):
    directory = str(create_fake_model(tmp_path / "m", max_position_embeddings=max_positions))
    selections = [
        select_model(directory, None, requested, create_mac(8)) for requested in (None, 300, 9000)
    ]
    assert [(selection.context, selection.is_context_capped) for selection in selections] == [
        (512, False),
        (300, False),
        (512, True),
    ]


@pytest.mark.parametrize("memory_gb", [8, 16, 18, 24, 36, 64, 96, 128, 512])
def test_every_recommended_model_fits_once_downloaded(memory_gb):
    machine = create_mac(memory_gb)
    recommendations = [select_model(None, None, None, machine), *list_suggested_tiers(machine)]
    recommendations += [entry for entry in list_models(machine) if entry.fits]
    for recommendation in recommendations:
        add_catalog_repo(recommendation.name)
        loaded = select_model(recommendation.name, None, None, machine)
        assert (loaded.label, bool(loaded.directory)) == (recommendation.label, True)
        footprint = FOOTPRINTS_BY_REPO[recommendation.name]
        assert loaded.context >= 8192
        assert (
            footprint.weight_bytes + loaded.context * footprint.cache_layout.bytes_per_token
            < machine.working_set_bytes
        )


def test_no_model_is_recommended_when_none_fits():
    assert list_suggested_tiers(create_mac(3)) == []
    with pytest.raises(UserError, match=r"needs 1\.8 GB .* can give a model 1\.1 GB\. Use --serv"):
        select_model(None, None, None, create_mac(3))


@given(st.integers(4, 256), st.sampled_from(SIZES), st.sampled_from([None, 4, 8, 16]))
def test_every_option_in_a_refusal_is_accepted(memory_gb, size, bits):
    try:
        select_model(size, bits, None, create_mac(memory_gb))
    except UserError as error:
        *options, server = str(error).split(". Use ")[1].split(" or ")
        assert options
        assert server == "--server URL."
        for option in options:
            words = option.split()
            arguments = dict(zip(words[::2], words[1::2], strict=True))
            if "--context" in arguments:
                assert (
                    select_model(
                        size, bits, int(arguments["--context"]), create_mac(memory_gb)
                    ).size
                    == size
                )
            elif "--kv-bits" in arguments:
                assert select_model(size, bits, None, create_mac(memory_gb), kv_bits=8).size == size
            else:
                tier = int(arguments["--bits"]) if "--bits" in arguments else bits
                assert (
                    select_model(arguments["--model"], tier, None, create_mac(memory_gb)).size
                    == arguments["--model"]
                )


def test_downloaded_tier_is_preferred_to_a_download():
    directory = add_cached_tier("7b", 4)
    selection = select_model("7b", None, None, create_mac(32))
    assert (selection.bits, selection.directory) == (4, directory)
    assert "--bits 8" in selection.reason
    assert select_model("7b", 8, None, create_mac(32)).directory is None


def test_downloaded_tier_that_does_not_fit_is_skipped():
    add_cached_tier("7b", 16)
    assert select_model("7b", None, None, create_mac(16)).bits == 8


def test_memory_pressure_shortens_the_context_but_causes_no_download():
    busy_machine = create_mac(16, available_gigabytes=6)
    assert select_model("7b", None, None, busy_machine).bits == 8
    directory = add_cached_tier("7b", 8)
    selection = select_model("7b", None, None, busy_machine)
    assert (selection.directory, selection.context, selection.has_memory_pressure) == (
        directory,
        8192,
        True,
    )
    assert "close some" in selection.reason
    add_cached_tier("7b", 4)
    assert select_model("7b", None, None, create_mac(16, available_gigabytes=7)).bits == 4
    assert select_model("7b", None, None, create_mac(16)).bits == 8


def test_default_model_is_a_downloaded_size():
    assert [entry.label for entry in list_suggested_tiers(create_mac(64))] == [
        "R1 1.5B · 16-bit",
        "R1 32B · 8-bit",
    ]
    assert [entry.download_bytes for entry in list_suggested_tiers(create_mac(4))] == [1e9]
    add_cached_tier("8b", 4)
    add_cached_tier("7b", 4)
    add_cached_tier("70b", 4)
    assert select_model(None, None, None, create_mac(16)).size == "7b"
    assert select_model(None, None, None, simulate_idle_mac(16)).size == "1.5b"
    add_cached_tier("1.5b", 4)
    assert select_model(None, None, None, create_mac(16)).size == "1.5b"


def test_repo_names_ignore_case_and_keep_their_tier():
    selection = select_model(
        "MLX-community/deepseek-r1-distill-qwen-32b-mlx-8bit", 4, None, create_mac(128)
    )
    assert selection.name == "mlx-community/DeepSeek-R1-Distill-Qwen-32B-MLX-8Bit"
    assert selection.label == "R1 32B · 8-bit"
    assert "--bits applies only to a size" in selection.reason
    add_cached_repo("Owner/Chat-4bit", bits=4)
    assert select_model("owner/chat-4BIT", None, None, create_mac(8)).label == "Chat · 4-bit"
    original = add_cached_repo("deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B")
    assert select_model("1.5b", 16, None, create_mac(16)).directory == original


@pytest.mark.parametrize(("size", "expected_bits"), [("1.5b", 16), ("7b", 8), ("14b", 4)])
def test_default_tier_on_the_cpu_is_the_fastest_that_fits(size, expected_bits):
    machine = replace(create_mac(16), backend="CPU", working_set_bytes=None)
    assert select_model(size, None, None, machine).bits == expected_bits


def test_cpu_estimate_counts_unquantized_weights_as_float32(tmp_path):
    cpu = Machine(16 * GIB, 16 * GIB, backend="CPU")
    for bits in (8, 32):
        assert (
            select_model(
                str(create_fake_model(tmp_path / "m", 8e9, bits=bits)), None, None, cpu
            ).bits
            == bits
        )
    with pytest.raises(UserError, match=r"needs 19\.5 GB"):
        select_model(str(create_fake_model(tmp_path / "m", 8e9)), None, None, cpu)


def test_directory_names_become_absolute(user_directory, monkeypatch):
    directory = create_fake_model(user_directory / "my 模型").resolve()
    monkeypatch.chdir(user_directory)
    for name in ("~/my 模型", "my 模型", "./my 模型/"):
        selection = select_model(name, None, None, create_mac(8))
        assert (selection.name, selection.label) == (str(directory), "my 模型 · 16-bit")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *[("9b", "Use a size"), ("a/b/c", "Unknown"), ("a/..", "Unknown"), ("a--b/c", "Unknown")],
        *[("/no/such", "no model directory"), ("~nobody-here/x", "Check its path")],
        *[("x" * 5000, "Check its path"), (__file__, "is a file"), (" ", "Unknown")],
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_name_error_states_the_cause(name, message):
    with pytest.raises(UserError, match=message):
        select_model(name, None, None, create_mac(8))


@pytest.mark.parametrize(
    ("file", "mutate", "message"),
    [
        (SHARD_2, None, f"{SHARD_2} is missing"),
        (SHARD_1, lambda data: data[:-1], f"{SHARD_1} is truncated"),
        (SHARD_2, lambda data: b"", f"{SHARD_2} is truncated"),
        (SHARD_1, lambda data: b"version git-lfs", f"{SHARD_1} is damaged"),
        ("tokenizer.json", None, "tokenizer.json is missing"),
        ("config.json", None, "config.json is missing"),
        ("config.json", lambda data: data[:20], "config.json is damaged"),
        ("config.json", lambda data: b"[]", "config.json is damaged"),
        ("config.json", lambda data: b"\xef\xbb\xbf" + data, "BOM"),
        ("config.json", lambda data: b'{"model_file": "a.py",' + data[1:], "never runs"),
    ],
)
def test_invalid_file_error_names_the_file(tmp_path, file, mutate, message):
    path = create_fake_model(tmp_path / "m", shard_count=2) / file
    path.write_bytes(mutate(path.read_bytes())) if mutate else path.unlink()
    with pytest.raises(UserError, match=message):
        select_model(str(path.parent), None, None, create_mac(8))


def test_only_a_complete_snapshot_is_used():
    older_snapshot = add_cached_repo("o/m", commit="a" * 40)
    newer_snapshot = add_cached_repo("o/m", commit="b" * 40)
    assert select_model("o/m", None, None, create_mac(8)).directory == newer_snapshot
    tree_path = newer_snapshot.parent.parent / "trees" / f"{newer_snapshot.name}.json"
    tree_path.parent.mkdir()
    tree_path.write_text(json.dumps({"files": {"chat_template.jinja": {"size": 9}}}))
    assert select_model("o/m", None, None, create_mac(8)).directory == older_snapshot
    (older_snapshot / "model.safetensors").write_bytes(b"")
    assert select_model("o/m", None, None, create_mac(8)).directory is None


_JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("bits"), inner),
    max_leaves=4,
)
_CONFIG_KEYS = [
    "num_hidden_layers",
    "num_attention_heads",
    "hidden_size",
    "head_dim",
    "layer_types",
]
_CONFIG_KEYS += ["num_key_value_heads", "max_position_embeddings", "quantization", "text_config"]


@given(st.dictionaries(st.sampled_from(_CONFIG_KEYS), _JSON_VALUES))
def test_any_config_gives_a_usable_footprint(config):
    footprint = derive_footprint(config, 1000, 16)
    tokens = footprint.find_max_context(GIB, create_mac(8))
    assert footprint.max_context > 0
    assert tokens == 0 or footprint.estimate_total_bytes(tokens, create_mac(8)) <= GIB
    is_maximal = footprint.estimate_total_bytes(tokens + 256, create_mac(8)) > GIB
    assert is_maximal or tokens == footprint.max_context


@given(st.binary(max_size=40), st.booleans())
def test_any_weights_file_is_rejected_or_measured(tmp_path, header, with_length):
    directory = create_fake_model(tmp_path / "m")
    length = len(header).to_bytes(8, "little") if with_length else b""
    (directory / "model.safetensors").write_bytes(length + header)
    try:
        assert select_model(str(directory), None, None, create_mac(8)).download_bytes <= len(header)
    except UserError as error:
        assert "model.safetensors" in str(error)


@needs_r1
def test_catalog_matches_the_real_config():
    config = json.loads((R1 / "qwen-1.5b" / "config.json").read_text())
    catalog_footprint = VARIANTS["1.5b", 16].footprint
    assert derive_footprint(config, catalog_footprint.weight_bytes, 16) == catalog_footprint


def test_listing_includes_complete_chat_models_on_disk(user_directory):
    add_cached_tier("7b", 4)
    add_cached_repo("o/chat")
    add_cached_repo("o/embedding", is_chat=False)
    (add_cached_repo("o/partial", shard_count=2) / SHARD_2).unlink()
    default_directory = create_fake_model(
        user_directory / ".lmstudio/models/pub/Small-MLX-4bit", bits=4
    )
    moved_directory = create_fake_model(user_directory / "disk/pub/Huge", 30e9)
    settings = {"downloadsFolder": str(user_directory / "disk")}
    (user_directory / ".lmstudio/settings.json").write_text(json.dumps(settings))
    (user_directory / ".lmstudio-home-pointer").write_text(f"{user_directory}/.lmstudio\n")
    entries = list_models(create_mac(16))
    assert len(entries) == 24 + 3
    assert [
        (entry.name, entry.label, entry.source, entry.fits) for entry in entries if entry.downloaded
    ] == [
        (VARIANTS["7b", 4].repos[0], "R1 7B · 4-bit", "R1", True),
        ("o/chat", "chat · 16-bit", "Hub cache", True),
        (str(default_directory.resolve()), "Small · 4-bit", "LM Studio", True),
        (str(moved_directory.resolve()), "Huge · 16-bit", "LM Studio", False),
    ]


def test_selection_imports_no_slow_library():
    add_cached_tier("1.5b", 4)
    script = """
import sys
from mlxchat.models import download, hardware, selection
assert selection.select_model(None, None, None, hardware.detect_machine()).directory
print(*{"huggingface_hub", "httpx2", "mlx", "numpy", "transformers"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize("variable", ["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "UNRELATED"])
def test_cache_directory_matches_the_hub_client(variable, monkeypatch):
    monkeypatch.delenv("HF_HUB_CACHE")
    monkeypatch.setenv(variable, "~/elsewhere")
    script = "from huggingface_hub.constants import HF_HUB_CACHE as directory; print(directory)"
    hub_client_directory = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert hub_client_directory.strip() == str(get_hub_cache_directory())


def test_loaded_tier_is_preferred_unless_bits_are_requested():
    directories = {bits: add_cached_tier("7b", bits) for bits in (4, 8)}
    for loaded_bits, machine in (4, create_mac(16)), (8, create_mac(16, available_gigabytes=7)):
        loaded_directories = [directories[loaded_bits]]
        assert select_model("7b", None, None, machine).bits != loaded_bits
        selection = select_model("7b", None, None, machine, loaded_directories=loaded_directories)
        assert selection.bits == loaded_bits
    assert select_model("7b", 4, None, machine, loaded_directories=loaded_directories).bits == 4


def test_quantized_cache_is_suggested_only_where_memory_caps_the_context():
    plain = select_model("8b", None, None, create_mac(16))
    quantized = select_model("8b", None, None, create_mac(16), kv_bits=8)
    assert 1.8 < quantized.context / plain.context < 2
    assert f"--kv-bits 8 fits {quantized.context:,}" in plain.reason
    assert "--kv-bits" not in quantized.reason
    assert "--kv-bits" not in select_model("8b", None, 9000, create_mac(16)).reason


def test_catalog_models_follow_r1_with_size_and_fit():
    entries = list_models(create_mac(16))
    assert [entry.source for entry in entries] == ["R1"] * 18 + ["Catalog"] * 6
    assert [entry.fits for entry in entries[18:]] == [True] * 4 + [False] * 2
    selection = select_model("mlx-community/qwen3.5-9b-4bit", None, None, create_mac(16))
    assert (selection.label, selection.download_bytes) == ("Qwen3.5-9B · 4-bit", 6e9)
    add_catalog_repo(selection.name)
    assert len(list_models(create_mac(16))) == 24
    assert [entry.size for entry in list_suggested_tiers(create_mac(16))] == ["1.5b", "14b"]


@pytest.mark.parametrize(
    ("memory_gb", "expected_names"),
    [
        (4, []),
        (8, ["Qwen3.5-4B-MLX-4bit"]),
        (16, ["Qwen3.5-9B-4bit"]),
        (24, ["gpt-oss-20b-MXFP4-Q8"]),
        (32, ["Qwen3.8-27B-4bit"]),
        (128, ["Qwen3.8-27B-4bit"]),
    ],
)
def test_the_best_current_model_that_fits_is_recommended(memory_gb, expected_names):
    entries = list_models(create_mac(memory_gb))
    assert [Path(entry.name).name for entry in entries if entry.recommended] == expected_names


def test_tool_calling_is_read_from_the_catalog_or_the_template():
    templates = list((Path(__file__).parents[1] / "support" / "templates").glob("*.jinja"))
    for template in templates:
        shutil.copy(template, add_cached_repo(f"o/{template.stem}") / "chat_template.jinja")
    (add_cached_repo("o/prose") / "chat_template.jinja").write_text("You have no tools. {{ x }}")
    entries = list_models(create_mac(16))
    assert len(entries) == 24 + len(templates) + 1
    assert {entry.name for entry in entries if not entry.calls_tools and not entry.size} == {
        "mlx-community/DeepSeek-R1-0528-Qwen3-8B-4bit",
        *("o/r1", "o/r1-unopened", "o/prose"),
    }
    assert not any(entry.calls_tools for entry in entries if entry.size)
