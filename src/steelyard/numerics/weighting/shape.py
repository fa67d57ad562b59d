"""The distribution of a skewed column, as soft constraints.

Calibrating to the total of x removes the part of y that is linear in x. To remove a curved part too, the weights
are also balanced on hinges max(x - knot, 0), with knots at quantiles and with their linear part taken out.

Meeting those totals exactly would put great weight on the few largest respondents, whose y is the noisiest. So
each is a target with an error, as in ridge calibration. For a hinge g of variance 1, the target's variance is

    SOFTNESS (N / n)^2 E[g^2 s^2] / P^2,    s^2 = (1 + u^2) / 2.

The first factors are what SOFTNESS of the n respondents add to the hinge's total, under noise s that grows with u,
the distance of x from the short end over its mean. P is the share of the population beyond the knot, so a bend in the
tail is balanced only once the sample is large. The knots, SOFTNESS and the power of P were chosen by simulation, on
the populations of benchmarks/shape.py.

The *tight* balance is that of format 1. It has more knots, a softness of 4 at all of them, and a finer summary.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, sums

SOFTNESS = 2.0
# Shares of the population. Lower knots cost accuracy where small units have large weights.
_KNOTS = np.array([0.25, 0.375, 0.5, 0.75, 0.9])
_ROUNDING = 1e-9  # of a running sum of shares
_TIGHT_SOFTNESS = 4.0
_TIGHT_KNOTS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
_BINS = 100


def summarise(values: Floats) -> tuple[Floats, Floats]:
    """For the tight balance, a distribution as the mean and the count of each of at most a few hundred bins.

    The bins hold equal counts in the middle and shrink to single units in both tails.
    """
    values, total = np.sort(values), len(values)
    if np.count_nonzero(values[1:] > values[:-1]) < 2 * _BINS:
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts.astype(float)
    tail = np.geomspace(1, max(total / 20, 2), _BINS // 2)
    edges = np.concatenate([tail, np.linspace(0, total, _BINS + 1), total - tail]).round().astype(int)
    # Tied values stay together, in the bin of the first of them.
    ends = np.unique(np.searchsorted(values, values[edges[edges > 0] - 1], side="right"))
    sizes = np.diff(ends, prepend=0).astype(float)
    # These running sums round as format 1's did, so its weights come back to the last digit.
    tallies = (np.unique(part, return_counts=True) for part in np.split(values, ends[:-1]))
    return [(distinct * counts).cumsum()[-1] for distinct, counts in tallies] / sizes, sizes


@dataclass(frozen=True)
class Balance:
    """Standardised functions of the column whose population totals are 0, and the variance allowed to each.

    The first is the column itself, with NaN for its knot.
    """

    rows: Floats
    knots: Floats
    variance: Floats


def balance_rows(
    values: Floats, points: Floats, counts: Floats, size: float, respondents: int, *, tight: bool
) -> Balance:
    """The functions at `values`, for a population of `size` units that lie at `points` in proportion to `counts`."""
    order = np.argsort(points)
    points, shares = points[order], counts[order] / counts.sum()
    if points[0] == points[-1]:
        return Balance(np.zeros((0, len(values))), np.zeros(0), np.zeros(0))
    mean = shares @ points
    centred = points - mean
    short_end = min(points[0], points[-1], key=lambda end: abs(end - mean))
    if tight:
        knots = np.unique(points[np.searchsorted(np.cumsum(shares), _TIGHT_KNOTS)])
        knots = np.append(np.nan, knots[(knots > points[0]) & (knots < points[-1])])
        softness = np.full(len(knots), _TIGHT_SOFTNESS)
    else:
        towards_tail = 1 if short_end == points[0] else -1
        knots, beyond = _knots(towards_tail * points, shares)
        knots, softness = np.append(np.nan, towards_tail * knots), SOFTNESS / np.append(1, beyond) ** 2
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
    return Balance(rows, knots, softness * variance * (size / respondents) ** 2)


def _knots(points: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """The knots, and the share above each.

    A point may be the mean of a band. A knot lies just past it, so that the hinge is straight within each band.
    """
    points, places = np.unique(points, return_inverse=True)
    shares = sums(places, shares, len(points))
    points, below = points[shares > 0], np.cumsum(shares[shares > 0])
    at = np.unique(np.searchsorted(below, _KNOTS - _ROUNDING))
    at = at[(at > 0) & (at < len(points) - 1)]
    gaps = np.diff(points)
    return points[at] + np.minimum(gaps[at - 1], gaps[at]) / 2, 1 - below[at]
