"""Targets and trained drafters with seeded random weights, saved in their published layouts.

The drafters' tensors are listed here by hand, so that they do not depend on the modules under test.
"""

import importlib
import json
import zlib
from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from tests.support.models import write_tokenizer

WIDTH, VOCABULARY_SIZE, HEAD_SIZE = 64, 320, 32
DRAFT_LENGTH = 3
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
_SAMPLED_TOKEN_COUNT = 256  # the rest are control tokens and padding

_SHAPE = {
    "hidden_size": WIDTH,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": HEAD_SIZE,
    "vocab_size": VOCABULARY_SIZE,
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
}
QWEN = _SHAPE | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "full_attention_interval": 2,
    "linear_num_value_heads": 2,
    "linear_num_key_heads": 1,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "mrope_section": [2, 1, 1],
        "rope_theta": 1000,
        "partial_rotary_factor": 0.25,
    },
}
QWEN_MOE = QWEN | {
    "model_type": "qwen3_5_moe_text",
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}
GEMMA = _SHAPE | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 24,
    "global_head_dim": 64,
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0,
    "use_double_wide_mlp": False,
    "tie_word_embeddings": True,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "rope_parameters": {
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 1e6,
            "partial_rotary_factor": 0.25,
        },
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    },
}
GPT_OSS = _SHAPE | {
    "model_type": "gpt_oss",
    "num_hidden_layers": 4,
    "num_local_experts": 2,
    "num_experts_per_tok": 2,
    "sliding_window": 24,
}
# mlx-vlm builds a vision tower even for text.
VISION_CONFIG = {"depth": 1, "num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}


def create_weights(shapes):
    """Each tensor is seeded by its name. Vectors are near 1, since most are a norm's weights."""

    def create_tensor(name, shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
        return 1 + 0.2 * values if len(shape) == 1 else values / np.sqrt(shape[-1])

    return {
        name: mx.array(create_tensor(name, shape), mx.float32) for name, shape in shapes.items()
    }


def write_checkpoint(directory, config, weights):
    directory.mkdir(parents=True, exist_ok=True)
    mx.save_safetensors(str(directory / "model.safetensors"), weights)
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def create_target_config(text_config):
    if not (model_type := text_config["model_type"]).endswith("_text"):
        return text_config
    model_type = model_type.removesuffix("_text")
    return {
        "model_type": model_type,
        "vocab_size": text_config["vocab_size"],
        "text_config": text_config,
        "vision_config": VISION_CONFIG | {"model_type": model_type},
    }


def list_target_shapes(config):
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    model = module.Model(module.ModelArgs.from_dict(json.loads(json.dumps(config))))
    return {name: array.shape for name, array in tree_flatten(model.parameters())}


def create_target(directory, text_config, original_head=None):
    """With the tensors of `original_head`, the checkpoint has the layout of Qwen's originals."""
    config = create_target_config(text_config)
    weights = create_weights(list_target_shapes(config))
    head_name = "embed_tokens.weight" if text_config["tie_word_embeddings"] else "lm_head.weight"
    head = next(array for name, array in weights.items() if name.endswith(head_name))
    head[_SAMPLED_TOKEN_COUNT:] = 0
    head *= 0.3 if text_config["tie_word_embeddings"] else 3  # or a tied head repeats its input
    if text_config["model_type"] == "gemma4_text":
        _soften_attention(weights)
    if original_head:
        weights = dict(map(_convert_to_original, weights, weights.values())) | original_head
    write_tokenizer(directory, TEMPLATE, ["<s>", "</s>"])
    return write_checkpoint(directory, config, weights)


def _soften_attention(weights):
    """Gemma does not scale its scores, so unit weights would amplify rounding errors."""
    for name in weights:
        if name.endswith("q_norm.weight"):
            weights[name] *= 0.25


def _convert_to_original(name, array):
    if name.endswith("conv1d.weight"):
        array = array.swapaxes(1, 2)
    elif name.endswith("norm.weight") and "linear_attn" not in name:
        array = array - 1
    name = name.replace("language_model.model.", "model.language_model.")
    return name.removeprefix("language_model."), array


def _list_mlp_shapes(prefix, width, size, *expert_count):
    return {
        f"{prefix}.gate_proj.weight": (*expert_count, size, width),
        f"{prefix}.up_proj.weight": (*expert_count, size, width),
        f"{prefix}.down_proj.weight": (*expert_count, width, size),
    }


def _list_layer_shapes(prefix, config, is_gated=False):
    width, head_size = config["hidden_size"], config["head_dim"]
    query_size = config["num_attention_heads"] * head_size
    key_size = config["num_key_value_heads"] * head_size
    return {
        f"{prefix}.input_layernorm.weight": (width,),
        f"{prefix}.post_attention_layernorm.weight": (width,),
        f"{prefix}.self_attn.q_proj.weight": (query_size * (1 + is_gated), width),
        f"{prefix}.self_attn.k_proj.weight": (key_size, width),
        f"{prefix}.self_attn.v_proj.weight": (key_size, width),
        f"{prefix}.self_attn.o_proj.weight": (width, query_size),
        f"{prefix}.self_attn.q_norm.weight": (head_size,),
        f"{prefix}.self_attn.k_norm.weight": (head_size,),
    }


def list_mtp_shapes(config, expert_layout="switch_mlp"):
    width, mlp = config["hidden_size"], "layers.0.mlp"
    shapes = {
        f"{name}.weight": (width,)
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }
    shapes |= {"fc.weight": (width, 2 * width)} | _list_layer_shapes("layers.0", config, True)
    if not (expert_count := config.get("num_experts")):
        return shapes | _list_mlp_shapes(mlp, width, config["intermediate_size"])
    size = config["moe_intermediate_size"]
    shapes |= _list_mlp_shapes(f"{mlp}.shared_expert", width, size)
    shapes[f"{mlp}.gate.weight"] = (expert_count, width)
    shapes[f"{mlp}.shared_expert_gate.weight"] = (1, width)
    if expert_layout == "fused":
        shapes[f"{mlp}.experts.gate_up_proj"] = (expert_count, 2 * size, width)
        shapes[f"{mlp}.experts.down_proj"] = (expert_count, width, size)
    elif expert_layout == "separate":
        for index in range(expert_count):
            shapes |= _list_mlp_shapes(f"{mlp}.experts.{index}", width, size)
    else:
        shapes |= _list_mlp_shapes(f"{mlp}.switch_mlp", width, size, expert_count)
    return shapes


def create_mtp_pair(directory, text_config=QWEN, bits=None):
    config = {"model_type": "qwen3_5_mtp", "text_config": text_config, "block_size": 3}
    weights = create_weights(list_mtp_shapes(text_config))
    if bits:
        config["quantization"] = {"group_size": 64, "bits": bits, "mode": "affine"}
        for name in [name for name in weights if name.endswith(("_proj.weight", "fc.weight"))]:
            names = [name.replace("weight", part) for part in ("weight", "scales", "biases")]
            weights.update(zip(names, mx.quantize(weights[name], 64, bits), strict=True))
    target = create_target(directory / "target", text_config)
    return target, write_checkpoint(directory / "drafter", config, weights)


def create_original_pair(directory, text_config=QWEN, expert_layout=None):
    """The head is among the target's own tensors."""
    weights = create_weights(list_mtp_shapes(text_config, expert_layout))
    head = {f"mtp.{name}": array - ("norm" in name) for name, array in weights.items()}
    return (create_target(directory / "target", text_config, head),) * 2


def create_dflash_config(target_config, layer_count, dflash_config, **overrides):
    config = {key: target_config[key] for key in _SHAPE} | {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "num_hidden_layers": layer_count,
        "num_target_layers": target_config["num_hidden_layers"],
        "rope_theta": 1000,
        "dflash_config": dflash_config,
    }
    return config | overrides


def list_dflash_shapes(config):
    options, width = config["dflash_config"], config["hidden_size"]
    shapes = {"fc.weight": (width, len(options["target_layer_ids"]) * width)}
    shapes |= {"hidden_norm.weight": (width,), "norm.weight": (width,)}
    for layer in (f"layers.{index}" for index in range(config["num_hidden_layers"])):
        shapes |= _list_layer_shapes(layer, config)
        shapes |= _list_mlp_shapes(f"{layer}.mlp", width, config["intermediate_size"])
        if kernel_size := options.get("conv_kernel_size"):
            row_count = 2 * kernel_size * width // options["conv_group_size"]
            for name in ("attention_conv", "mlp_conv"):
                shapes[f"{layer}.{name}.base_kernel"] = (2, kernel_size, width)
                shapes[f"{layer}.{name}.kernel_projection.weight"] = (row_count, width)
    if rank := options.get("selector_rank"):
        shapes["candidate_selector.hidden_projection.weight"] = (rank, width)
        for name in ("predecessor", "successor"):
            shapes[f"candidate_selector.{name}_codebook"] = (config["vocab_size"], rank)
    return shapes


def create_dflash_pair(directory, target_config=QWEN, options=(), **overrides):
    options = {"target_layer_ids": [0, 2, 3], "mask_token_id": 300} | dict(options)
    config = create_dflash_config(
        target_config, 2, options, block_size=DRAFT_LENGTH + 1, **overrides
    )
    target = create_target(directory / "target", target_config)
    weights = create_weights(list_dflash_shapes(config))
    return target, write_checkpoint(directory / "drafter", config, weights)


def create_assistant_pair(directory, target_config=GEMMA, **overrides):
    width, layer_types = 32, ["sliding_attention"] * 3 + ["full_attention"]
    text_config = target_config | {"hidden_size": width, "layer_types": layer_types}
    text_config |= {"num_hidden_layers": 4, "num_kv_shared_layers": 4}
    config = {"model_type": "gemma4_assistant", "backbone_hidden_size": WIDTH}
    config |= {"text_config": text_config, "tie_word_embeddings": True} | overrides
    shapes = {"pre_projection.weight": (width, 2 * WIDTH), "post_projection.weight": (WIDTH, width)}
    shapes |= {"model.embed_tokens.weight": (VOCABULARY_SIZE, width), "model.norm.weight": (width,)}
    for index, layer_type in enumerate(layer_types):
        layer = f"model.layers.{index}"
        head_size = text_config["global_head_dim" if "full" in layer_type else "head_dim"]
        layer_shapes = _list_layer_shapes(layer, text_config | {"head_dim": head_size})
        shapes |= {k: v for k, v in layer_shapes.items() if ".k_" not in k and ".v_" not in k}
        shapes |= _list_mlp_shapes(f"{layer}.mlp", width, text_config["intermediate_size"])
        shapes |= {
            f"{layer}.{side}_feedforward_layernorm.weight": (width,) for side in ("pre", "post")
        }
        shapes[f"{layer}.layer_scalar"] = (1,)
    weights = create_weights(shapes)
    _soften_attention(weights)
    if cluster_count := config.get("num_centroids"):
        weights |= create_weights({"masked_embedding.centroids.weight": (cluster_count, width)})
        ordering = np.random.default_rng(0).permutation(VOCABULARY_SIZE)
        weights["masked_embedding.token_ordering"] = mx.array(ordering, mx.int64)
    target = create_target(directory / "target", target_config)
    return target, write_checkpoint(directory / "drafter", config, weights)


_DFLASH2_OPTIONS = {
    "conv_kernel_size": 2,
    "conv_group_size": 16,
    "selector_rank": 8,
    "selector_top_k": 8,
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
# Each takes a directory, and returns the directories of a target and its drafter.
PAIRS = {
    "mtp": create_mtp_pair,
    "mtp_4_bit": partial(create_mtp_pair, bits=4),
    "mtp_moe": partial(create_mtp_pair, text_config=QWEN_MOE),
    "mtp_moe_4_bit": partial(create_mtp_pair, text_config=QWEN_MOE, bits=4),
    "mtp_original": create_original_pair,
    "mtp_original_fused_experts": partial(
        create_original_pair, text_config=QWEN_MOE, expert_layout="fused"
    ),
    "mtp_original_separate_experts": partial(
        create_original_pair, text_config=QWEN_MOE, expert_layout="separate"
    ),
    "dflash": partial(
        create_dflash_pair, layer_types=["sliding_attention", "full_attention"], sliding_window=20
    ),
    "dflash_gpt_oss": partial(create_dflash_pair, target_config=GPT_OSS, rope_scaling=_YARN),
    "dflash_gemma": partial(
        create_dflash_pair,
        target_config=GEMMA,
        options={
            "final_logit_softcapping": 5.0,
            "mask_token_id": 4,
            "output_multiplier": 7.0,
            "input_embedding_scale": 0.5,
        },
    ),
    "dflash2": partial(
        create_dflash_pair,
        options=_DFLASH2_OPTIONS,
        architectures=["DFlash2DraftModel"],
        layer_types=["sliding_attention"] * 2,
        sliding_window=20,
        is_causal=False,
    ),
    "assistant": partial(create_assistant_pair, model_type="gemma4_unified_assistant"),
    "assistant_clustered": partial(
        create_assistant_pair,
        target_config=GEMMA | {"num_kv_shared_layers": 2},
        use_ordered_embeddings=True,
        num_centroids=16,
        centroid_intermediate_top_k=4,
    ),
}

REFERENCE_PATH = Path(__file__).with_name("drafter_references.npz")
REPLY_LENGTH = 16
RECORDED_LOGIT_COUNT = 4
_FIRST_MESSAGE = "The ferry left the north pier at six, in fog, with eleven passengers. " * 3
_MESSAGES = [_FIRST_MESSAGE, "It did.", "Who steered, and by what?", "The pilot.", "And then?"]
# The messages of each turn. Only the first is longer than a prefill chunk.
TURNS = [
    [
        {"role": ("user", "assistant")[index % 2], "content": text}
        for index, text in enumerate(_MESSAGES[:count])
    ]
    for count in (1, 3, 5)
]


def summarize_logits(logits):
    """The best tokens of each row, and their logits less the row's maximum."""
    logits = np.array(logits)
    tokens = np.argsort(-logits, axis=-1, kind="stable")[:, :RECORDED_LOGIT_COUNT]
    return tokens, np.take_along_axis(logits, tokens, -1) - logits.max(-1, keepdims=True)
