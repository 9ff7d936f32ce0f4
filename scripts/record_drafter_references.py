"""Record the draft logits of `dflash` and `mlx-vlm`, for tests/engine/test_trained_drafters.py.

PYTHONPATH=references python -m scripts.record_drafter_references [PAIR ...]

benchmarks/drafter_references.py says how to install them. For each position of each greedy reply,
the reference's own loop reads the whole sequence and drafts once, so no cached state is involved.
"""

import argparse
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import benchmarks  # noqa: F401  # isort: skip  (selects the BLAS before MLX loads)

import mlx.core as mx
import numpy as np
from mlx_lm.utils import load_tokenizer

from benchmarks.drafter_references import DFlashReference, VlmReference
from tests.support.trained_drafters import (
    DRAFT_LENGTH,
    PAIRS,
    REFERENCE_PATH,
    REPLY_LENGTH,
    TURNS,
    summarize_logits,
)

BLOCK_SIZE = DRAFT_LENGTH + 1


class RoundRecorded(Exception):
    pass


def record_round(reference, tokens):
    """Return the target's greedy token after `tokens`, and the logits of the draft behind it."""
    rows = []

    def select_greedily(logits):
        rows.extend(logits.reshape(-1, logits.shape[-1]))
        if len(rows) >= BLOCK_SIZE:
            raise RoundRecorded
        return mx.argmax(logits, axis=-1)

    with suppress(RoundRecorded):
        if isinstance(reference, VlmReference):
            # A prefill in chunks would leave the prompt out of the MTP head's cache.
            options = {"sampler": select_greedily, "prefill_step_size": None}
            list(reference.generate_tokens(tokens, 99, BLOCK_SIZE, 1.0, **options))
        else:
            with sample_dflash_with(reference, select_greedily):
                list(reference.generate_tokens(tokens, 99, BLOCK_SIZE, 1.0))
    return rows[0].argmax().item(), mx.stack(rows[1:])


@contextmanager
def sample_dflash_with(reference, select_token):
    """`dflash` samples from probabilities, and DFlash 2 from those of its candidates alone."""
    library, candidates, vocabulary_size = (
        reference.library,
        [],
        reference.drafter.config.vocab_size,
    )

    def sample(probabilities):
        logits = mx.log(probabilities)
        if logits.shape[-1] == vocabulary_size:
            return select_token(logits)
        row = mx.full((vocabulary_size,), -mx.inf)
        row[candidates[-1][0]] = logits[0]
        select_token(row)
        return mx.argmax(logits, axis=-1)

    with ExitStack() as stack:
        stack.enter_context(patch.object(library, "_sample_probs", sample))
        if selector := getattr(reference.drafter, "candidate_selector", None):
            codebook = selector.successor_codebook
            selector.successor_codebook = lambda ids: candidates.append(ids) or codebook(ids)
            stack.callback(setattr, selector, "successor_codebook", codebook)
        yield


def record_pair(name, directory):
    target_directory, draft_directory = PAIRS[name](directory)
    reference_class = DFlashReference if name.startswith("dflash") else VlmReference
    reference = reference_class(target_directory, draft_directory)
    tokenizer, replies, summaries = load_tokenizer(target_directory), [], []
    for messages in TURNS:
        tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        for _ in range(REPLY_LENGTH):
            token, logits = record_round(reference, tokens)
            tokens.append(token)
            summaries.append(summarize_logits(logits))
        replies.append(tokens[-REPLY_LENGTH:])
    shape = (len(TURNS), REPLY_LENGTH, DRAFT_LENGTH, -1)
    draft_tokens, logits = (np.reshape(part, shape) for part in zip(*summaries, strict=True))
    return {
        f"{name}.replies": np.array(replies, np.int16),
        f"{name}.draft_tokens": draft_tokens.astype(np.int16),
        f"{name}.draft_logits": logits.astype(np.float16),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PAIR", default=list(PAIRS))
    mx.set_default_device(mx.cpu)
    arrays = dict(np.load(REFERENCE_PATH)) if REFERENCE_PATH.exists() else {}
    for name in parser.parse_args().names:
        with tempfile.TemporaryDirectory() as directory:
            arrays |= record_pair(name, Path(directory))
        np.savez_compressed(REFERENCE_PATH, **arrays)
        print(f"Recorded {name}.", flush=True)


if __name__ == "__main__":
    main()
