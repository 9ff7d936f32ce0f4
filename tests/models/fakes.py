"""Fake machines, and model directories of any size: real headers in sparse files."""

import json
from dataclasses import replace

from mlxchat.models.catalog import FOOTPRINTS_BY_REPO, VARIANTS
from mlxchat.models.hardware import GIB, simulate_idle_mac
from mlxchat.models.hub_cache import get_repo_directory

SHARD_1, SHARD_2 = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def create_mac(gigabytes, available_gigabytes=None):
    available_bytes = int((available_gigabytes or gigabytes) * GIB)
    return replace(
        simulate_idle_mac(gigabytes), is_simulated=False, available_bytes=available_bytes
    )


def create_fake_model(
    directory, weight_bytes=4096, *, bits=16, shard_count=1, kv_kib=128, is_chat=True, **overrides
):
    directory.mkdir(parents=True, exist_ok=True)
    config = {"num_hidden_layers": kv_kib, "num_attention_heads": 8, "num_key_value_heads": 2}
    config |= {"model_type": "qwen2", "hidden_size": 1024, "max_position_embeddings": 131072}
    if bits < 16:
        config["quantization"] = {"bits": bits, "group_size": 64}
    (directory / "config.json").write_text(json.dumps(config | overrides))
    (directory / "tokenizer.json").write_text("{}")
    (directory / "tokenizer_config.json").write_text('{"chat_template": "x"}' if is_chat else "{}")
    dtype = {16: "BF16", 32: "F32"}.get(bits, "U32")
    for name in ["model.safetensors"] if shard_count == 1 else [SHARD_1, SHARD_2]:
        shard_bytes = int(weight_bytes) // shard_count
        header = json.dumps({name: {"dtype": dtype, "data_offsets": [0, shard_bytes]}}).encode()
        with (directory / name).open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(file.tell() + shard_bytes)
    return directory


def add_cached_repo(repo, *args, commit="a" * 40, **options):
    repo_directory = get_repo_directory(repo)
    (repo_directory / "refs").mkdir(parents=True, exist_ok=True)
    (repo_directory / "refs" / "main").write_text(commit)
    return create_fake_model(repo_directory / "snapshots" / commit, *args, **options)


def add_catalog_repo(repo):
    footprint = FOOTPRINTS_BY_REPO[repo]
    kv_kib = footprint.cache_layout.bytes_per_token // 1024
    return add_cached_repo(repo, footprint.weight_bytes, bits=footprint.bits, kv_kib=kv_kib)


def add_cached_tier(size, bits):
    return add_catalog_repo(VARIANTS[size, bits].repos[0])
