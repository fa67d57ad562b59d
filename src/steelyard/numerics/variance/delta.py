"""Smooth functions of estimates: their derivatives, standard errors and limits.

With derivatives g and covariance V, the variance is g' V g. Limits that are not symmetric are carried over too. Write
each estimate's interval as a half-width h and a shift s of its middle. The half-widths combine like standard errors,
as in Zou and Donner's (2008) recovery of variances from limits. The shifts combine like third cumulants: each counts
by g r^2, where r is that estimate's correlation with the function. That is the plain sum for estimates that move
together, and shrinks as independent ones average out. The limits that go in are those of sampling error,
before any known bound cuts them short.
"""

from collections.abc import Callable

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.intervals import Spread, student
from steelyard.numerics.variance.covariance import Covariance

# A central difference takes this share of the estimate's own uncertainty, within which the function is near linear,
_STEP = 1e-4
_LEAST_STEP = 1e-7  # but at least this share of the estimate, so that rounding leaves nine digits
_CANCELLED = 1e-13  # a variance this small beside what its terms could add up to is 0


def jacobian(function: Callable[[Floats], Floats], point: Floats, uncertainty: Floats) -> Floats:
    """The derivatives, with one row for each value of the function."""
    steps = np.fmax(_STEP * uncertainty, _LEAST_STEP * np.abs(point))
    steps = np.where(steps > 0, steps, _LEAST_STEP)
    moved, columns = point.copy(), []
    shown = moved.view()
    shown.flags.writeable = False
    for index, (value, step) in enumerate(zip(point.tolist(), steps.tolist())):
        moved[index] = above = value + step
        high = function(shown)
        moved[index] = below = value - step
        columns.append((high - function(shown)) / (above - below if above > below else 1))
        moved[index] = value
    return np.column_stack(columns)


def variances(covariance: Covariance, derivatives: Floats, se: Floats) -> tuple[Floats, Floats]:
    """Each function's variance, and its covariance with each estimate, one row a function."""
    with_each = covariance.times(derivatives.T).T
    variance = (derivatives * with_each).sum(axis=1)
    most = np.vecdot(np.abs(derivatives), np.nan_to_num(se)) ** 2
    return np.where(variance > _CANCELLED * most, variance, 0), with_each


def combined_spread(
    covariance: Covariance, derivatives: Floats, parts: Spread, df: Floats, confidence: float
) -> Spread:
    """The spread of functions of estimates whose own limits are `parts`. `df` is the design's for each function.

    If each function has estimates of its own, `parts` has a row for each.
    """
    se, below, above = map(np.nan_to_num, (parts.se, parts.below, parts.above))
    variance, with_each = variances(covariance, derivatives, se)
    # Each estimate's interval on the scale of a standard error.
    t = student(parts.df, confidence)
    half, shift = (above - below) / (2 * t), (above + below) / (2 * t)
    widened = variances(covariance, derivatives * divide(half, se), se)[0]
    # An estimate with limits but no standard error, such as a share of 0, counts as independent of the others.
    alone = (derivatives * half * (se == 0)) ** 2
    total = widened + alone.sum(axis=1)
    explained = divide(with_each**2, se**2 * variance[:, None]) * divide(widened, total)[:, None]
    explained += divide(alone, total[:, None])

    shares = (derivatives * half) ** 2
    satterthwaite = divide(shares.sum(axis=1) ** 2, (shares**2 / np.clip(parts.df, 1, None)).sum(axis=1))
    most = np.maximum(df, np.where(derivatives != 0, parts.df, 0).max(axis=1))
    df = np.minimum(most, np.where(satterthwaite > 0, satterthwaite, np.inf))
    width = np.sqrt(total)
    middle, t = np.clip(np.vecdot(derivatives * explained, shift), -width, width), student(df, confidence)
    return Spread(np.sqrt(variance), df, t * (middle - width), t * (middle + width))
