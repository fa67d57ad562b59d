"""The distribution of a skewed column, as soft constraints."""

import numpy as np

from steelyard.numerics.arrays import Floats, sums

_BINS = 100


def summarise(values: Floats) -> tuple[Floats, Floats]:
    """A distribution in at most a few hundred points: the mean and the count of each of a set of bins.

    The bins hold equal counts in the middle and shrink to single units in both tails.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2 * _BINS:
        return distinct, counts.astype(float)
    total, below = len(values), np.cumsum(counts) - counts
    tail = np.geomspace(1, max(total / 20, 2), _BINS // 2)
    edges = np.unique(np.concatenate([tail, np.linspace(0, total, _BINS + 1), total - tail]).round())
    bins = np.unique(np.searchsorted(edges, below, side="right"), return_inverse=True)[1]
    sizes = sums(bins, counts.astype(float), 0)
    return sums(bins, distinct * counts, 0) / sizes, sizes
