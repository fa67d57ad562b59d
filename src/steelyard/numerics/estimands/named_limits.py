"""A proportion with limits of a kind that a standard prescribes, from the textbook's standard error.

With the effective sample size m = p (1 - p) / se^2, and t for the design's degrees of freedom:

korn-graubard   Clopper and Pearson's limits for a sample of m (t_{n-1} / t)^2, as in Korn and Graubard (1998) and R's
                svyciprop(method = "beta").
nchs            The same, with that size capped at the number of respondents n, as in the program with which the
                National Center for Health Statistics applies its standard (Parker and others, 2017) to NHANES.
wilson          The p0 for which |p - p0| = t sqrt(p0 (1 - p0) / m).
logit           logit(p) +- t se / (p (1 - p)), carried back.
wald            p +- t se, cut off at 0 and 1.

A proportion of 0 or 1 has no standard error. Its m is n, with no allowance for degrees of freedom, as at the NCHS.
The logit and Wald limits do not exist there, and give way to Clopper and Pearson's.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Evidence, Limits
from steelyard.numerics.estimands.intervals import NEGLIGIBLE, binomial_limits, logit_limits, student
from steelyard.numerics.estimands.proportion import Proportion, is_extreme

type Kind = Literal["korn-graubard", "nchs", "wilson", "logit", "wald"]

_DESCRIBED = {
    "korn-graubard": "Korn and Graubard's, with the design's degrees of freedom",
    "nchs": "Korn and Graubard's, with the design's degrees of freedom and an effective sample size of at most the "
    "number of respondents, as the National Center for Health Statistics prescribes",
    "wilson": "Wilson's, on the effective sample size",
    "logit": "formed on the logit scale, or at 0 and 1 from the binomial distribution",
    "wald": "Wald's, or at 0 and 1 from the binomial distribution",
}


def effective_size(share: Floats, se: Floats, respondents: Floats) -> Floats:
    """m, before any cap or allowance. Where there is no standard error, it is the number of respondents."""
    return np.where(is_extreme(share) | (se < NEGLIGIBLE), respondents, divide(share * (1 - share), se**2))


def allowed_for_df(size: Floats, rows: Floats | int, df: Floats, confidence: float) -> Floats:
    """m (t_{n-1} / t)^2."""
    return size * (student(np.subtract(rows, 1), confidence) / student(df, confidence)) ** 2


@dataclass(frozen=True)
class NamedLimits(Proportion):
    """`calibrated_rows` counts the whole sample if it was calibrated.

    R keeps all those rows in a domain of a calibrated design, and so takes them for the n of t_{n-1}.
    """

    kind: Kind
    calibrated_rows: int | None = None

    needs_textbook_variance = True

    def limits(self, evidence: Evidence) -> Limits:
        share, spread, confidence = evidence.value, evidence.spread, evidence.confidence
        respondents, extreme = self.domains.respondents, is_extreme(share)
        size, t = effective_size(share, spread.se, respondents), student(spread.df, confidence)
        at_extremes = binomial_limits(share, respondents, confidence)
        match self.kind:
            case "korn-graubard" | "nchs":
                usual = binomial_limits(share, self._allowed_for_df(size, evidence), confidence)
            case "wilson":
                usual = at_extremes = _wilson(share.clip(0, 1), size, t)
            case "logit":
                usual = logit_limits(share, spread)
            case "wald":
                usual = share + spread.below, share + spread.above
        fixed = spread.se < NEGLIGIBLE
        lower, upper = np.where(extreme & ~evidence.census, at_extremes, np.where(fixed, share, usual))
        return spread.se.copy(), lower, upper

    def _allowed_for_df(self, size: Floats, evidence: Evidence) -> Floats:
        respondents = self.domains.respondents
        as_in_r = self.kind == "korn-graubard" and evidence.method == "linearization"
        rows = self.calibrated_rows if as_in_r and self.calibrated_rows else respondents
        size = allowed_for_df(size, rows, evidence.spread.df, evidence.confidence)
        return np.minimum(size, respondents) if self.kind == "nchs" else size

    def limits_described(self, method: str) -> str:
        return f"Intervals for proportions were {_DESCRIBED[self.kind]}."


def _wilson(share: Floats, size: Floats, t: Floats) -> tuple[Floats, Floats]:
    middle = (size * share + t**2 / 2) / (size + t**2)
    half = t * np.sqrt(size * share * (1 - share) + t**2 / 4) / (size + t**2)
    return np.minimum(middle - half, share), np.maximum(middle + half, share)
