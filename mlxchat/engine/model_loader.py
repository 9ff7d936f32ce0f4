"""Loads a model directory through mlx-lm."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm import utils
from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxchat.core.errors import UserError, is_out_of_memory
from mlxchat.core.remedy import Remedy
from mlxchat.engine.memory import MAX_POOLED_BYTES, count_bytes

DISABLE_DRAFTER = Remedy("use", {"draft_model": "off"})
_MIN_4_BIT_DRAFTER_BYTES = 2 * 10**9
_ROUND_TRIP_TEXT = "two red kites\n  fly"

ModuleT = TypeVar("ModuleT", bound=Module)


def load_model(model_directory: Path) -> tuple[Module, TokenizerWrapper]:
    model, tokenizer = _load_weights(model_directory)
    if not tokenizer.has_chat_template:
        raise UserError(f"{model_directory} has no chat template. Choose a chat or instruct model.")
    if (
        tokenizer.decode(tokenizer.encode(_ROUND_TRIP_TEXT, add_special_tokens=False)).strip()
        != _ROUND_TRIP_TEXT
    ):
        raise UserError(
            f"The tokenizer in {model_directory} garbles text. "
            "Choose another conversion of this model."
        )
    return model, tokenizer


def load_draft_model(model_directory: Path, target_tokenizer: TokenizerWrapper) -> Module:
    model, tokenizer = _load_weights(model_directory, quantize=True)
    if tokenizer.get_vocab() != target_tokenizer.get_vocab():
        raise UserError(
            f"The draft model {model_directory} has a different tokenizer from the model.",
            remedies=[Remedy("choose one of the same family"), DISABLE_DRAFTER],
        )
    return model


def load_drafter_module(
    directory: Path, module_class: Callable[[dict[str, Any]], ModuleT], dtype: mx.Dtype
) -> ModuleT:
    """Load the weights in `directory` into `module_class(config)`, to compute in `dtype`."""
    classes: Any = module_class, SimpleNamespace(from_dict=dict)
    module, config = utils.load_model(
        directory, lazy=True, get_model_classes=lambda config: classes
    )
    module.set_dtype(dtype)
    _set_precision(module, "quantization" not in config)
    mx.eval(module.parameters())
    return cast(ModuleT, module)


def _set_precision(model: Module, quantize: bool) -> None:
    if mx.default_device() == mx.cpu:
        model.set_dtype(mx.float32)  # BLAS has no 16-bit or quantized routines
    elif quantize:
        # 4 bits cost a small model too much accuracy.
        bits = 4 if count_bytes(model.parameters()) > _MIN_4_BIT_DRAFTER_BYTES else 8
        utils.quantize_model(model, {}, group_size=64, bits=bits)


def _load_weights(model_directory: Path, quantize: bool = False) -> tuple[Module, TokenizerWrapper]:
    try:
        model, config = utils.load_model(model_directory, lazy=True, trust_remote_code=False)
        _set_precision(model, quantize and "quantization" not in config)
        mx.set_cache_limit(0)
        with ThreadPoolExecutor(1) as executor:  # `mx.eval` releases the GIL while it reads
            tokenizer = executor.submit(
                utils.load_tokenizer,
                model_directory,
                {"trust_remote_code": False},
                config.get("eos_token_id"),
            )
            mx.eval(model.parameters())
        return model, tokenizer.result()
    except Exception as error:
        raise UserError(describe_load_error(model_directory, error)) from error
    finally:
        mx.set_cache_limit(MAX_POOLED_BYTES)  # other loaded models share the pool


def describe_load_error(model_directory: Path, error: Exception) -> str:
    if is_out_of_memory(error):
        return (
            f"Memory ran out while loading {model_directory}. "
            "Close other apps, or choose a smaller model."
        )
    if "trust_remote_code" in str(error):
        return (
            f"{model_directory} needs its own code to run, "
            "which mlxchat never allows. Choose another."
        )
    cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".:")
    return (
        f"Cannot load {model_directory}: {cause}. If its files are damaged, fetch them again "
        "('mlxchat models rm', then 'pull')."
    )
