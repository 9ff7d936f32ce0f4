import functools

import mlx.core as mx
import pytest

from tests.support.architectures import create_hybrid_model
from tests.support.engine import EngineHarness
from tests.support.models import create_random_model, create_scripted_model

# The CPU computes in float32 whatever the weights are. A GPU is tested in the precision it runs.
DEVICE_DTYPE = "float32" if mx.default_device() == mx.cpu else "bfloat16"


@pytest.fixture
def load_scripted_model(tmp_path):
    return lambda text, **options: EngineHarness(
        create_scripted_model(tmp_path / "m", text, **options)
    )


@pytest.fixture(scope="session")
def load_random_model(tmp_path_factory):
    """A test that compares tokens passes dtype="float32", where ties are rare."""

    @functools.cache
    def load_once(architecture, bits, dtype, kv_bits):
        directory = tmp_path_factory.mktemp(architecture)
        if architecture == "qwen2":
            create_random_model(directory, bits=bits, dtype=dtype)
        else:
            create_hybrid_model(directory, architecture, dtype)
        return EngineHarness(directory, kv_bits=kv_bits)

    def load(architecture="qwen2", bits=16, dtype=DEVICE_DTYPE, kv_bits=None):
        return load_once(architecture, bits, dtype, kv_bits).reset()

    return load
