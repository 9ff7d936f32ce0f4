"""One module for each kind of drafter, with `matches_config` and `load_drafter`.

A module whose name starts with an underscore holds shared code.
"""

import importlib
import json
import pkgutil
from pathlib import Path
from typing import Any

from mlxchat.core.errors import UserError
from mlxchat.engine.model_loader import describe_load_error
from mlxchat.engine.speculative.drafter import Drafter
from mlxchat.engine.speculative.target import Target

_FALLBACK_MODULE = "small_model"


def load_drafter(directory: Path, target: Target) -> Drafter[Any]:
    """Raises UserError if the drafter in `directory` is damaged or does not match `target`."""
    names = [info.name for info in pkgutil.iter_modules(__path__) if info.name[0] != "_"]
    names.sort(key=lambda name: name == _FALLBACK_MODULE)
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    try:
        config = json.loads((directory / "config.json").read_bytes())
        module = next(module for module in modules if module.matches_config(config))
        drafter: Drafter[Any] = module.load_drafter(directory, config, target)
    except UserError:
        raise
    except Exception as error:
        raise UserError(describe_load_error(directory, error)) from error
    return drafter
