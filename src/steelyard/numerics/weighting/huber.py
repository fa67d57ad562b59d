"""Huber's (1964) regression, by iteratively reweighted least squares.

Errors have the standard deviation sigma s, where s is a size to a power. A residual beyond 2 sigma s counts as if it
lay there, so that the units that matter most do not hide themselves by pulling the line. Sigma is 1.4826 times the
median absolute residual among the values that are not 0, since a column that is mostly 0 would otherwise have none.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening

HUBER = 2.0
POWER = 0.6  # of size, in the standard deviation. Business data lie between 0.5 and 1
_OFFSET = 0.1  # so that a unit whose size is 0 still has noise
NORMAL_MAD = 1.4826  # a normal variable's standard deviation over its median absolute value
_MOST_ROUNDS = 30
_SETTLED = 0.02  # standard deviations that no fitted value moves any more


@dataclass(frozen=True)
class Fit:
    fitted: Floats
    deviation: Floats  # sigma s


def relative(values: Floats, weights: Floats) -> Floats:
    """Absolute values over their mean, with an offset."""
    values = np.abs(values)
    return divide(values, values @ weights / weights.sum()) + _OFFSET


def huber(
    matrix: ConstraintMatrix,
    y: Floats,
    rows: Mask,
    size: Floats | None,
    enough: Callable[[Fit], bool],
    *,
    disjoint: bool,
) -> Fit:
    """The fit on `rows`. Without a `size`, the fitted values are the size. `enough` may stop it early."""
    measured = rows & (y != 0)
    scale = np.ones(len(y)) if size is None else size**POWER
    trust, fitted = 1.0 * rows, np.full(len(y), np.inf)
    for _ in range(_MOST_ROUNDS):
        precision, last = trust / (scale * scale), fitted
        right = matrix.dot(precision * y)
        if disjoint:
            fitted = matrix.tilt(divide(right, matrix.dot(precision)))
        else:
            basis = whitening(matrix.gram(precision))
            fitted = matrix.tilt(basis @ (basis.T @ right))
        if size is None:
            scale = relative(fitted, 1.0 * rows) ** POWER
        misses = np.abs(y - fitted) / scale
        sigma = NORMAL_MAD * np.median(misses[measured]) if measured.any() else 0.0
        fit = Fit(fitted, sigma * scale)
        if not sigma or enough(fit) or (np.abs(fitted - last) <= _SETTLED * fit.deviation)[rows].all():
            break
        trust = rows * (HUBER * sigma / np.maximum(misses, HUBER * sigma))
    return fit
