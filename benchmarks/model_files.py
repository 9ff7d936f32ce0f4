"""The models that benchmarks run: downloaded ones, and random ones of a given shape."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
from mlx_lm.utils import quantize_model, save_model

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def get_model_directory(name):
    """Downloads the model if it is not on disk."""
    command = [sys.executable, "-m", "mlxchat", "models", "pull", name]
    return Path(subprocess.check_output(command, text=True).strip())


def create_random_model(config, dtype=mx.float32, bits=16):
    """Its weights are not evaluated yet."""
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(json.loads(json.dumps(config))))
    model.set_dtype(dtype)
    model.eval()  # as after loading; in training mode, a recurrent layer avoids its Metal kernel
    return quantize_model(model, config, group_size=64, bits=bits)[0] if bits < 16 else model


def write_random_model(directory, config, tokenizer_directory, bits=16):
    """The end-of-turn token is as improbable as any other, so replies reach their limit."""
    model = create_random_model(config, mx.bfloat16)
    if bits < 16:
        model, config = quantize_model(model, config, group_size=64, bits=bits)
    save_model(directory, model, donate_model=True)
    (directory / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_directory / name, directory / name)
    return directory
