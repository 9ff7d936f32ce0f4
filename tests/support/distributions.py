"""Checks that samples follow a distribution."""

import numpy as np


def compute_reference_distribution(logits, temperature, top_p=1, top_k=0, min_p=0):
    """Temperature and the filters, by sorting."""
    logits = np.array(logits, dtype=float)
    probabilities = np.exp((logits - logits.max()) / temperature)
    probabilities /= probabilities.sum()
    order = np.argsort(-probabilities)
    probabilities[order[np.cumsum(probabilities[order]) - probabilities[order] >= top_p]] = 0
    probabilities[order[top_k or len(order) :]] = 0
    probabilities[probabilities < min_p * probabilities.max()] = 0
    return probabilities / probabilities.sum()


def assert_drawn_from(counts, probabilities):
    """A chi-squared test, at four standard deviations."""
    total = sum(counts.values())
    assert all(probabilities[outcome] > 0 for outcome in counts)
    common = [outcome for outcome, p in probabilities.items() if p * total >= 5]
    observed = np.array([counts[outcome] for outcome in common])
    expected = np.array([probabilities[outcome] * total for outcome in common])
    remainder = (expected.sum() - observed.sum()) ** 2 / max(total - expected.sum(), 5)
    chi_squared = ((observed - expected) ** 2 / expected).sum() + remainder
    assert chi_squared < len(common) + 4 * (2 * len(common)) ** 0.5
