"""Device information from MLX. Run as a module, it prints that information as JSON."""

import json
from typing import Any

import mlx.core as mx


def get_device_info() -> dict[str, Any]:
    """Return the device fields of `models.hardware.Machine`."""
    is_cpu = mx.default_device().type == mx.cpu
    info = mx.device_info()
    # Metal reports its share of the unified memory; CUDA has dedicated memory.
    working_set_bytes = info.get("max_recommended_working_set_size", info.get("total_memory"))
    return {
        "backend": "CPU" if is_cpu else "Metal" if mx.metal.is_available() else "CUDA",
        "chip": str(info.get("device_name", "")),
        "working_set_bytes": None if is_cpu else working_set_bytes,
    }


if __name__ == "__main__":
    print(json.dumps(get_device_info()))
