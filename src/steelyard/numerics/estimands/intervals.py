"""From a standard error to an interval."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import betaincinv, stdtrit

from steelyard.numerics.core.arrays import Floats, divide

NEGLIGIBLE = 1e-12  # a share, or a share's standard error, that is 0 but for rounding
_NORMAL = 1e10  # degrees of freedom at which t is the normal


@dataclass(frozen=True)
class Spread:
    """By domain: the standard error, its degrees of freedom, and the interval's ends less the estimate."""

    se: Floats
    df: Floats
    below: Floats
    above: Floats

    @classmethod
    def symmetric(cls, variance: Floats, df: Floats, confidence: float) -> Spread:
        se = np.sqrt(variance)
        half = student(df, confidence) * se
        return cls(se, df, -half, half)

    @classmethod
    def normal(cls, variance: Floats, confidence: float) -> Spread:
        return cls.symmetric(variance, np.full(len(variance), np.inf), confidence)


def student(df: Floats | float, confidence: float) -> Floats:
    """The multiplier of a two-sided t interval. Fewer than one degree of freedom count as one."""
    return stdtrit(np.clip(df, 1, _NORMAL), (1 + confidence) / 2)


def logit_limits(share: Floats, spread: Spread) -> tuple[Floats, Floats]:
    """The interval carried to the logit scale and back, so that it stays inside (0, 1)."""
    with np.errstate(all="ignore"):
        odds = (1 - share) / share
        low, high = (
            1 / (1 + odds * np.exp(-end / (share * (1 - share)))) for end in (spread.below, spread.above)
        )
    return low, high


def binomial_sizes(share: Floats, spread: Spread, confidence: float) -> Floats:
    """For each limit, the size of a binomial sample whose normal interval reaches as far.

    With limits t se away, that is Korn and Graubard's effective size, less their allowance for the degrees of freedom.
    """
    reach = np.array([spread.below, spread.above]) / student(np.inf, confidence)
    return divide(np.abs(share * (1 - share)), reach**2)


def binomial_limits(share: Floats, size: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Clopper and Pearson's limits for a share of an effective sample size, or of one for each limit."""
    share, tail = np.clip(share, 0, 1), (1 - confidence) / 2
    hits, misses = (np.broadcast_to(part * size, (2, *share.shape)) for part in (share, 1 - share))
    low = np.where(share > 0, betaincinv(np.maximum(hits[0], NEGLIGIBLE), misses[0] + 1, tail), 0.0)
    return low, np.where(share < 1, betaincinv(hits[1] + 1, np.maximum(misses[1], NEGLIGIBLE), 1 - tail), 1.0)
