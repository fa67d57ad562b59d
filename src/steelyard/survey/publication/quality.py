"""Flags for estimates that are too imprecise to take at face value, or to show at all.

The National Center for Health Statistics' standard for proportions (Parker and others, 2017, Vital and Health
Statistics 2(175)) is taken in the form that its R package surveytable gives it. With m the effective sample size,
capped at the number of respondents, and W the width of Korn and Graubard's 95% interval:

    m < 30                          not shown
    W <= 0.05                       shown
    W >= 0.30, or W > 1.3 p         not shown
    otherwise                       shown, with a footnote if W > 1.3 (1 - p), since its complement would not be

One that is shown is marked for review if it is 0 or 1, or has fewer than 8 degrees of freedom.
"""

import math
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.intervals import binomial_limits
from steelyard.numerics.estimands.named_limits import allowed_for_df, effective_size
from steelyard.numerics.estimands.proportion import is_extreme
from steelyard.survey.estimates.change import Change
from steelyard.survey.estimates.estimates import Estimates

CAUTION, UNRELIABLE, COMPLEMENT, REVIEW = "*", "u", "†", "‡"
_LEAST_SIZE, _LEAST_DF, _CONFIDENCE = 30, 8, 0.95
_NARROW, _WIDE, _WIDEST_RELATIVE = 0.05, 0.30, 1.30
_STANDARD = "the National Center for Health Statistics' standard for proportions"


@dataclass(frozen=True)
class Limits:
    """An estimate fails with a CV over `cv`, or with fewer respondents than `n`."""

    cv: float = math.inf
    n: int = 0

    def failed(self, cv: Floats, n: Floats) -> np.ndarray:
        return (cv > self.cv) | (n < self.n)

    def __str__(self) -> str:
        by_cv = [f"its coefficient of variation is over {100 * self.cv:g}%"] * math.isfinite(self.cv)
        return ", or ".join([*by_cv, *[f"it rests on fewer than {self.n:,} respondents"] * bool(self.n)])


@dataclass(frozen=True)
class Quality:
    caution: Limits
    unreliable: Limits
    nchs: bool

    def flags(self, table: Estimates) -> list[dict[str, str]]:
        """For each row, its marks with their meanings."""
        is_level = table.basis.coefficients is None and not isinstance(table, Change)
        is_level = is_level and "p_value" not in table.columns
        exact = (table["lower"] == table["upper"]) & (table["se"] == 0)  # as in a census
        # A difference, a change or a coefficient may well be near 0, so its CV says nothing.
        cv, n = table["cv"] * is_level, np.where(exact, np.inf, table["n"])
        found = {
            (UNRELIABLE, f"Too unreliable to show: {self.unreliable}."): self.unreliable.failed(cv, n),
            (CAUTION, f"Use with caution: {self.caution}."): self.caution.failed(cv, n),
        }
        if self.nchs and is_level:
            estimands = [item.estimand for item in table.basis.items]
            counts = [estimand.domains.count for estimand in estimands]
            is_share = np.repeat([estimand.is_share for estimand in estimands], counts)
            df = np.concatenate([table.basis.assessment.degrees_of_freedom(e.domains)[1] for e in estimands])
            found = {key: rows & ~is_share for key, rows in found.items()}
            if (rows := np.flatnonzero(is_share & ~exact)).size:
                for key, marked in nchs(
                    *(each[rows] for each in (table["estimate"], table["se"], n, df))
                ).items():
                    found[key] = np.isin(np.arange(len(table)), rows[marked])
        marks = [dict(key for key, rows in found.items() if rows[row]) for row in range(len(table))]
        return [{UNRELIABLE: each[UNRELIABLE]} if UNRELIABLE in each else each for each in marks]


def nchs(share: Floats, se: Floats, n: Floats, df: Floats) -> dict[tuple[str, str], np.ndarray]:
    """The proportions that get each mark. One without a standard error cannot meet the standard."""
    extreme = is_extreme(share)
    with np.errstate(all="ignore"):
        size = effective_size(share, se, n)
        lower, upper = binomial_limits(
            share, np.fmin(allowed_for_df(size, n, df, _CONFIDENCE), n), _CONFIDENCE
        )
    width = np.where(extreme, 0, upper - lower)
    middling = (width > _NARROW) & (width < _WIDE) & (width <= _WIDEST_RELATIVE * share)
    shown = (np.minimum(size, n) >= _LEAST_SIZE) & ((width <= _NARROW) | middling)
    return {
        (UNRELIABLE, f"Not shown: it does not meet {_STANDARD}."): ~shown & ~np.isnan(share),
        (COMPLEMENT, f"Its complement does not meet {_STANDARD}."): (
            shown & middling & (width > _WIDEST_RELATIVE * (1 - share))
        ),
        (
            REVIEW,
            f"It is 0 or 100%, or has fewer than {_LEAST_DF} degrees of freedom, so {_STANDARD} asks for a review.",
        ): (shown & (extreme | (df < _LEAST_DF))),
    }
