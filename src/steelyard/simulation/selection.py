"""Selecting units without replacement."""

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints


def inclusion_probabilities(sizes: Floats, count: int) -> Floats:
    """Probabilities that sum to `count`, in proportion to size except where that would exceed 1."""
    certain = np.zeros(len(sizes), bool)
    while not certain.all():
        probability = sizes * (count - certain.sum()) / sizes[~certain].sum()
        if not (more := ~certain & (probability > 1 - 1e-12)).any():
            return np.where(certain, 1.0, probability)
        certain |= more
    return np.ones(len(sizes))


def allocate(count: int, available: Floats, sizes: Floats) -> Ints:
    """Share a sample among strata in proportion to their sizes, with at least two units in each that has two."""
    least, low, high = np.minimum(available, 2), 0.0, float((available / sizes).max())
    for _ in range(80):
        rate = (low + high) / 2
        low, high = (rate, high) if np.clip(rate * sizes, least, available).sum() < count else (low, rate)
    exact = np.clip(high * sizes, least, available)
    drawn = np.floor(exact + 1e-9).astype(int)
    drawn[np.argsort(drawn - exact, kind="stable")[: count - drawn.sum()]] += 1
    return drawn


def select(probability: Floats, rng: np.random.Generator) -> Ints:
    """A sample with these inclusion probabilities: simple random, or systematic from a shuffled list."""
    count = round(float(probability.sum()))
    if probability.min() == probability.max():
        return rng.choice(len(probability), count, replace=False)
    order = rng.permutation(len(probability))
    return order[
        np.searchsorted(np.cumsum(probability[order])[:-1], rng.random() + np.arange(count), side="right")
    ]
