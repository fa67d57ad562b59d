"""The distribution of a skewed column, as soft constraints.

Calibrating to the total of x removes the part of y that is linear in x. To remove a curved part too, the weights
are also balanced on hinges max(x - knot, 0), with knots at quantiles and with their linear part taken out.

Meeting those totals exactly would put great weight on the few largest respondents, whose y is the noisiest. So
each is a target with an error, of the variance that SOFTNESS respondents add to the hinge's total under noise that
grows with x. Hinges in the body are then nearly met, and those in the tail only as far as the sample can bear.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, sums

SOFTNESS = 4.0
_KNOTS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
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
    """Standardised functions of the column whose population totals are 0, and the variance allowed to each.

    The first is the column itself, with NaN for its knot.
    """

    rows: Floats
    knots: Floats
    variance: Floats


def balance_rows(values: Floats, points: Floats, counts: Floats, size: float, respondents: int) -> Balance:
    """The functions at `values`, for a population of `size` units that lie at `points` in proportion to `counts`."""
    order = np.argsort(points)
    points, shares = points[order], counts[order] / counts.sum()
    if points[0] == points[-1]:
        return Balance(np.zeros((0, len(values))), np.zeros(0), np.zeros(0))
    knots = np.unique(points[np.searchsorted(np.cumsum(shares), _KNOTS)])
    knots = np.append(np.nan, knots[(knots > points[0]) & (knots < points[-1])])
    mean = shares @ points
    centred = points - mean
    short_end = min(points[0], points[-1], key=lambda end: abs(end - mean))
    noise = shares * (1 + ((points - short_end) / (mean - short_end)) ** 2) / 2

    rows, variance = np.empty((len(knots), len(values))), np.empty(len(knots))
    for index, knot in enumerate(knots):
        function, row = centred, values - mean
        if index:
            hinge = np.maximum(points - knot, 0)
            level, slope = shares @ hinge, (shares * centred) @ hinge / (shares @ centred**2)
            function, row = (
                hinge - level - slope * centred,
                np.maximum(values - knot, 0) - level - slope * row,
            )
        squares = function**2
        rows[index], variance[index] = row / np.sqrt(shares @ squares), noise @ squares / (shares @ squares)
    return Balance(rows, knots, SOFTNESS * variance * (size / respondents) ** 2)
