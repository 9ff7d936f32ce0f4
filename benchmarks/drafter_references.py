"""The reference implementations of the trained drafters: the `dflash` and `mlx-vlm` packages.

They are too heavy to depend on, so install them in a directory of their own:

uv pip install --target references --no-deps dflash==0.1.0 mlx-vlm==0.8.6
uv pip install --target references pillow requests
PYTHONPATH=references python -m ...
"""

from unittest.mock import patch

import mlx.core as mx
import mlx_lm


class DFlashReference:
    package = "dflash"

    def __init__(self, target_directory, draft_directory):
        from dflash import model_mlx

        self.library = model_mlx
        self.target, self.tokenizer = mlx_lm.load(str(target_directory))
        with patch.object(model_mlx, "snapshot_download", return_value=draft_directory):
            self.drafter = model_mlx.load_draft(str(draft_directory))

    def generate_tokens(self, prompt, max_tokens, block_size, temperature=0.0):
        responses = self.library.stream_generate(
            self.target, self.drafter, self.tokenizer, prompt, block_size, max_tokens, temperature
        )
        for response in responses:
            yield from response.tokens


class VlmReference:
    package = "mlx_vlm"

    def __init__(self, target_directory, draft_directory):
        from mlx_vlm.speculative.drafters import load_drafter
        from mlx_vlm.utils import load_model

        self.target = load_model(target_directory, strict=False)  # it has no vision weights
        self.drafter, self._kind = load_drafter(str(draft_directory))

    def generate_tokens(self, prompt, max_tokens, block_size, temperature=0.0, **options):
        from mlx_vlm.generate.ar import generate_step

        options |= {"draft_model": self.drafter, "draft_kind": self._kind}
        options |= {"draft_block_size": block_size, "temperature": temperature}
        steps = generate_step(
            mx.array([prompt]), self.target, None, None, max_tokens=max_tokens, **options
        )
        for token, _ in steps:
            yield int(token)
