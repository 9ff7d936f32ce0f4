"""A 24-layer Qwen3.5 with a known reply, and drafters for it that are right 80% of the time.

The target maps each word to the next of one long cycle, so new text never repeats. Its layers have
random weights and cost what trained ones would, but add little to the residual stream.

An embedding has one slot for each row of a block. Slot 0 is the word's own code, which the output
head maps to the next word. Slot k is the code of the word k - 1 steps ahead, or, one time in five,
a wrong code. A drafter copies slot k to slot 0, and so predicts the word k steps ahead.
"""

import json
import shutil

import mlx.core as mx
import numpy as np
from transformers import AutoTokenizer

from tests.support import trained_drafters as layouts

ACCEPTANCE_RATE = 0.8
WIDTH, BLOCK_SIZE, SLOT_SIZE = 1024, 16, 60
CONSTANT_CHANNEL = WIDTH - 1
MASK_TOKEN, VOCABULARY_SIZE = 3, 8192
TEXT_CONFIG = layouts.QWEN | {
    "num_hidden_layers": 24,
    "full_attention_interval": 4,
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "vocab_size": VOCABULARY_SIZE,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "linear_num_value_heads": 4,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "rope_parameters": layouts.QWEN["rope_parameters"] | {"mrope_section": [6, 5, 5]},
}
_DFLASH_HEAD_SIZE, _DFLASH_LAYER_COUNT = 64, 2
_ATTENTION_GAIN = 60


def _get_slot(index):
    return slice(index * SLOT_SIZE, (index + 1) * SLOT_SIZE)


def _create_weights(shapes):
    weights = layouts.create_weights(shapes)
    for name in weights:
        if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
            weights[name] *= 0.01
        elif "norm" in name:
            weights[name] = mx.ones_like(weights[name])
        mx.eval(weights[name])
    return weights


def list_cycle_tokens(tokenizer):
    """Whole words, so that the text of any run of them is tokenized back into the same ids."""
    words = [
        token
        for text, token in sorted(tokenizer.get_vocab().items())
        if text[0] == "Ġ" and text[1:].isascii() and text[1:].isalpha() and len(text) > 3
    ]
    return np.random.default_rng(0).permutation(words)


def _write_tokenizer(directory, source_directory):
    """Keep a BPE tokenizer's first tokens, so that the head's share of the weights is realistic."""
    tokenizer = json.loads((source_directory / "tokenizer.json").read_text())
    model = tokenizer["model"]
    model["vocab"] = {text: id_ for text, id_ in model["vocab"].items() if id_ < VOCABULARY_SIZE}
    model["merges"] = [
        pair for pair in model["merges"] if "".join(pair).replace(" ", "") in model["vocab"]
    ]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(source_directory / "tokenizer_config.json", directory / "tokenizer_config.json")


def write_target(directory, tokenizer_directory):
    _write_tokenizer(directory, tokenizer_directory)
    cycle, rng = (
        list_cycle_tokens(AutoTokenizer.from_pretrained(directory)),
        np.random.default_rng(0),
    )
    codes = rng.choice(np.float32([-1, 1]), (len(cycle), SLOT_SIZE))
    embedding, head = np.zeros((2, VOCABULARY_SIZE, WIDTH), np.float32)
    embedding[:, CONSTANT_CHANNEL] = 1
    embedding[cycle, _get_slot(0)] = head[np.roll(cycle, -1), _get_slot(0)] = codes
    for slot in range(1, BLOCK_SIZE):
        is_right = rng.random((len(cycle), 1)) < ACCEPTANCE_RATE
        right_codes = np.roll(codes, 1 - slot, axis=0)
        embedding[cycle, _get_slot(slot)] = np.where(is_right, right_codes, rng.permutation(codes))
    config = layouts.create_target_config(TEXT_CONFIG)
    shapes = layouts.list_target_shapes(config)
    weights = _create_weights({k: v for k, v in shapes.items() if VOCABULARY_SIZE not in v})
    weights["language_model.model.embed_tokens.weight"] = mx.array(embedding)
    weights["language_model.lm_head.weight"] = mx.array(head)
    layouts.write_checkpoint(directory, config, weights)
    return config["text_config"]


def write_mtp_head(directory, text_config):
    weights = _create_weights(layouts.list_mtp_shapes(text_config))
    weights["fc.weight"] *= 0
    weights["fc.weight"][_get_slot(0), _get_slot(1)] = mx.eye(SLOT_SIZE)
    config = {"model_type": "qwen3_5_mtp", "text_config": text_config}
    layouts.write_checkpoint(directory, config, weights)


def write_dflash(directory, text_config, is_version_2=False):
    """Head k of the first layer attends k rows back, and reads slot k. Only one row has slots."""
    options = {"target_layer_ids": [1, 21], "mask_token_id": MASK_TOKEN}
    options["block_size"] = BLOCK_SIZE
    config = layouts.create_dflash_config(
        text_config, _DFLASH_LAYER_COUNT, options, head_dim=_DFLASH_HEAD_SIZE, rope_theta=10000
    )
    config["num_attention_heads"] = config["num_key_value_heads"] = BLOCK_SIZE
    config["layer_types"] = ["full_attention"] * _DFLASH_LAYER_COUNT
    if is_version_2:
        options |= {"conv_kernel_size": 2, "conv_group_size": 16}
        options |= {"selector_rank": 64, "selector_top_k": 16}
        config["architectures"] = ["DFlash2DraftModel"]
    weights = _create_weights(layouts.list_dflash_shapes(config))
    for name in weights:
        if "_conv." in name or "codebook" in name or name == "fc.weight":
            weights[name] *= 0
        if name.endswith("base_kernel"):
            weights[name][:, 0] = 1
    weights["fc.weight"][CONSTANT_CHANNEL, CONSTANT_CHANNEL] = 1
    query, key, value, output = np.zeros((4, WIDTH, WIDTH), np.float32)
    frequencies = config["rope_theta"] ** -np.linspace(0, 1, _DFLASH_HEAD_SIZE // 2, endpoint=False)
    for distance in range(1, BLOCK_SIZE):
        start, angles = distance * _DFLASH_HEAD_SIZE, distance * frequencies
        query[start : start + len(angles), CONSTANT_CHANNEL] = 1
        key[start : start + _DFLASH_HEAD_SIZE, CONSTANT_CHANNEL] = np.r_[
            np.cos(angles), np.sin(angles)
        ]
        value[start : start + SLOT_SIZE, _get_slot(distance)] = np.eye(SLOT_SIZE)
        output[_get_slot(0), start : start + SLOT_SIZE] = np.eye(SLOT_SIZE)
    for name, matrix in zip("qkvo", (query, key, value, output), strict=True):
        weights[f"layers.0.self_attn.{name}_proj.weight"] = mx.array(matrix)
    weights["layers.0.self_attn.q_norm.weight"] *= _ATTENTION_GAIN
    layouts.write_checkpoint(directory, config, weights)
