"""The distribution of a skewed column, as soft constraints."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Balance:
    """Functions of the column at each row, with their knots, population totals and the variance of each total."""

    rows: Floats
    knots: Floats
    totals: Floats
    variance: Floats


def balance_rows(values: Floats, points: Floats, sizes: Floats, respondents: int) -> Balance:
    size = sizes.sum()
    order = np.argsort(points)
    points, shares = points[order], sizes[order] / size
    levels = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
    knots = np.unique(points[np.minimum(np.searchsorted(np.cumsum(shares), levels), len(points) - 1)])
    knots = knots[(knots > points[0]) & (knots < points[-1])]
    hinges = np.maximum(points - knots[:, None], 0)
    centred = points - shares @ points
    level, slope = hinges @ shares, hinges @ (shares * centred) / max(shares @ centred**2, 1e-300)
    spread = np.sqrt((hinges - level[:, None] - slope[:, None] * centred) ** 2 @ shares)
    rows = (
        np.maximum(values - knots[:, None], 0) - level[:, None] - slope[:, None] * (values - shares @ points)
    )
    return Balance(rows / spread[:, None], knots, 0 * knots, np.full(len(knots), size**2 / respondents))
