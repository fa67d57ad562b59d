"""Two waves' estimates end to end: their covariance, and the spread of a change between them.

A change is c1 + c2, where c is a wave's estimate times the change's derivative in it. Let P1, P2 and P be the plain
variances of c1, c2 and their sum. The share of P1 + P2 that the overlap leaves, P / (P1 + P2), multiplies the sum of
the waves' own variances, whatever method gave them. So a correction that differs a little between the waves is not
taken for change, as it would be if each wave's scores were scaled by their own.

Limits that are not symmetric are carried over as in `delta.py`. The squared half-widths add up, times that same share.
A wave's shift counts by the cube of its correlation with the change, as a third cumulant does, so the caution that
the levels need for a unit that both waves missed cancels with that unit.

The robust method's figures far exceed the plain ones where a wave missed a giant. If the change has little of the
waves' variance, both missed it. So beyond a usual factor, the excess counts by the power of the squared share: in full
for independent samples, and not at all for a panel whose units hardly change. The constants are round numbers, chosen
on the populations of benchmarks/change.py.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
lazy from scipy.special import exprel

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.intervals import Spread, student
from steelyard.numerics.variance.covariance import Covariance, Linearised
from steelyard.numerics.variance.overlap import Overlap

USUAL_CORRECTION = 1.1  # of the robust standard error over the plain one, which leverage explains
USUAL_CAUTION = 1.3  # the same of the half-width, which the change's own long tail needs too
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
    parts: Spread, slopes: Floats, moments: Moments, confidence: float, *, symmetric: bool, modelled: bool
) -> Spread:
    """`parts` and `slopes`, the derivatives, have a row a wave. `modelled` tells whether the waves'
    figures allow for unseen giants.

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
    middle = np.clip((with_change**3 * divide(shift, half)).sum(axis=0), -1, 1)
    se, t = np.sqrt(variance), student(df, confidence)
    if modelled:
        se = _tempered(se, moments, USUAL_CORRECTION)
        width = np.maximum(_tempered(width, moments, USUAL_CAUTION), np.minimum(se, width))
    return Spread(se, df, t * width * (middle - 1), t * width * (middle + 1))


def _tempered(error: Floats, moments: Moments, usual: float) -> Floats:
    excess = np.maximum(divide(error, usual * np.sqrt(moments.variance)), 1)
    return error / excess ** (1 - np.minimum(moments.share, 1) ** 2)


def on_log_scale(spread: Spread, ratio: Floats) -> Spread:
    """For a positive ratio, limits as far away on the log scale. Past the factor e, the upper one grows linearly."""
    below, above = (np.where(ratio > 0, divide(end, ratio), 0) for end in (spread.below, spread.above))
    return replace(
        spread, below=spread.below * exprel(below), above=spread.above * exprel(np.minimum(above, 1))
    )
