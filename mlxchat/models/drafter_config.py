"""Recognizes a trained drafter, which reads a target's hidden states, by its config.json."""

import re
from typing import Any

from mlxchat.models.cache_layout import CacheLayout, derive_cache_layout, get_positive_int

QWEN_MTP = "qwen3_5_mtp"
# Qwen publishes these models with the MTP head's tensors among their own.
MODEL_TYPES_WITH_MTP_HEAD = ("qwen3_5", "qwen3_5_moe", "qwen3_5_text", "qwen3_5_moe_text")
MTP_TENSOR_PREFIX = re.compile(r"^(?:language_model\.)?mtp\.")


def get_drafter_type(config: dict[str, Any]) -> str | None:
    """Return None for a language model."""
    if "dflash_config" in config:
        return "dflash2" if "DFlash2DraftModel" in str(config.get("architectures")) else "dflash"
    model_type = str(config.get("model_type"))
    if re.fullmatch(r"\w+_(mtp|assistant)", model_type):
        return model_type.replace("_unified", "")
    return None


def derive_drafter_cache_layout(config: dict[str, Any], drafter_type: str) -> CacheLayout:
    """Each layer keeps every position, even with a sliding window, so that it can be truncated."""
    if drafter_type.endswith("_assistant"):  # it reads the target's cache
        return CacheLayout(0)
    if isinstance(config.get("text_config"), dict):
        config = config["text_config"]
    if drafter_type.endswith("_mtp"):
        layer_count = get_positive_int(config, "mtp_num_hidden_layers") or 1
        config = config | {"num_hidden_layers": layer_count}
    return derive_cache_layout(config | {"model_type": "qwen3"})
