"""Two waves' estimates end to end: their covariance, and the spread of a change between them.

A change is c1 + c2, where c is a wave's estimate times the change's derivative in it. Let P1, P2 and P be the plain
variances of c1, c2 and their sum. The share of P1 + P2 that the overlap leaves, P / (P1 + P2), multiplies the sum of
the waves' own variances, whatever method gave them. So a correction that differs a little between the waves is not
taken for change, as it would be if each wave's scores were scaled by their own.

Limits that are not symmetric are carried over as in `delta.py`. The squared half-widths add up, times that same share.
A wave's shift counts by the cube of its correlation with the change, as a third cumulant does, so the caution that
the levels need for a unit that both waves missed cancels with that unit.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.intervals import Spread, student
from steelyard.numerics.variance.covariance import Covariance, Linearised
from steelyard.numerics.variance.overlap import Overlap

_CANCELLED = 1e-11  # a variance this small beside the waves' own is 0


@dataclass(frozen=True)
class Independent(Covariance):
    """`split` is the number of the earlier wave's estimates."""

    waves: tuple[Covariance, Covariance]
    split: int

    def times(self, combinations: Floats) -> Floats:
        parts = np.split(combinations, [self.split])
        return np.vstack([wave.times(part) for wave, part in zip(self.waves, parts)])


@dataclass(frozen=True)
class Overlapping(Independent):
    waves: tuple[Linearised, Linearised]
    overlap: Overlap

    def across(self, wave: int, combinations: Floats) -> Floats:
        """The covariances of the other wave's estimates with combinations of this one's."""
        return self.waves[wave].across(
            self.waves[1 - wave], partial(self.overlap.covariation, wave), combinations
        )

    def times(self, combinations: Floats) -> Floats:
        earlier, later = np.split(combinations, [self.split])
        return super().times(combinations) + np.vstack([self.across(1, later), self.across(0, earlier)])


@dataclass(frozen=True)
class Moments:
    """For each change: P1 and P2 as two rows, and the covariance of c1 with c2."""

    variances: Floats
    covariance: Floats

    @property
    def variance(self) -> Floats:
        """P."""
        apart = self.variances.sum(axis=0)
        together = apart + 2 * self.covariance
        return np.where(together > _CANCELLED * apart, together, 0)

    @property
    def share(self) -> Floats:
        apart = self.variances.sum(axis=0)
        return np.where(apart > 0, divide(self.variance, apart), 1)


def change_spread(
    parts: Spread, slopes: Floats, moments: Moments, confidence: float, *, symmetric: bool
) -> Spread:
    """`parts` has a row for each wave, and so has `slopes`, which holds the derivatives.

    The degrees of freedom are Welch's over 1 + r^2, where r is the waves' correlation: one wave's if r is 1.
    """
    se, below, above = map(np.nan_to_num, (parts.se, parts.below, parts.above))
    own, share, dfs = (slopes * se) ** 2, moments.share, np.clip(parts.df, 1, None)
    variance = share * own.sum(axis=0)
    weights = np.where(own.any(axis=0), own, 1)
    with np.errstate(divide="ignore"):
        welch = weights.sum(axis=0) ** 2 / (weights**2 / dfs).sum(axis=0)
    df = np.maximum(
        welch / (1 + divide(moments.covariance**2, moments.variances.prod(axis=0))), dfs.min(axis=0)
    )
    if symmetric:
        return Spread.symmetric(variance, df, confidence)
    t = student(dfs, confidence)
    half, shift = np.abs(slopes) * (above - below) / (2 * t), slopes * (above + below) / (2 * t)
    width = np.sqrt(share * (half**2).sum(axis=0))
    with_change = divide(
        moments.variances + moments.covariance, np.sqrt(moments.variances * moments.variance)
    )
    # An estimate with limits but no variance, such as a share of 0, is independent of the other.
    with_change = np.where(moments.variances > 0, with_change, divide(half, width))
    middle = np.clip((with_change**3 * divide(shift, half)).sum(axis=0), -1, 1) * width
    t = student(df, confidence)
    return Spread(np.sqrt(variance), df, t * (middle - width), t * (middle + width))
