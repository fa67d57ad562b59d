"""The ratio R = Y / X of two totals, whose influence is (y - R x) / X, and the mean, for which x is 1.

If y and x each keep to one sign, so does R. Where X is known, or a bound on it, R lies between the bounds of Y over X.
Where it is not, a limit at a distance d towards 0 may still reach 0, which such data rule out. Past d = |R| / 2, it is
then R^2 / (4 d) from 0: the curve that leaves the straight line there smoothly and never crosses 0. Skewed data can put
R far above the truth, so this never takes the limit past the least ratio that a respondent has, other than 0.
"""

from dataclasses import dataclass, field

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Estimand, Evidence
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import Bounds, sign_of

_ROUNDING = 1e-13  # a residual this small beside y is none, so that a constant has no variance at all


@dataclass(frozen=True)
class Ratio(Estimand):
    x: Floats

    title = "ratio"
    adds_up = True
    needs_only_totals = True

    def value(self, weights: Floats) -> Floats:
        denominator = self.domains.dot(weights, self.x)
        return self.domains.dot(weights, self.y) / np.where(denominator != 0, denominator, np.nan)

    def in_terms_of_total(self, weights: Floats, value: Floats) -> Floats:
        return divide(1.0, self.domains.dot(weights, self.x))

    def influence(self, weights: Floats, value: Floats) -> Floats:
        residual = self.y - self.domains.by_row(np.nan_to_num(value)) * self.x
        residual[np.abs(residual) < _ROUNDING * np.abs(self.y)] = 0
        return residual * self.domains.by_row(self.in_terms_of_total(weights, value))

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        slope = self.in_terms_of_total(weights, value) * (1 if name == "y" else -np.nan_to_num(value))
        return weights * self.domains.by_row(slope)

    def leverage(self, weights: Floats) -> Floats | None:
        part = np.abs(weights * self.x)
        return part * self.domains.by_row(divide(1.0, self.domains.sum(part)))

    def bounds(self, evidence: Evidence) -> Bounds:
        known, (least, most) = self.known, super().bounds(evidence)
        if not (sign := known.sign(self.y) * sign_of(self.x)):
            return least, most
        least_total, most_total = known.total(self.domains, self.y)
        nearest = np.abs(least_total if np.isfinite(least_total).all() else most_total) / known.denominator
        if not known.exact:
            nearest = np.maximum(nearest, self._short_of_zero(evidence, sign))
        return (nearest, most) if sign > 0 else (least, -nearest)

    def _short_of_zero(self, evidence: Evidence, sign: int) -> Floats:
        """How far from 0 a limit stays, where it would come more than half way."""
        size = np.abs(evidence.value)
        distance = -evidence.spread.below if sign > 0 else evidence.spread.above
        if not (far := distance > size / 2).any():
            return np.zeros(len(size))
        own = np.abs(divide(self.y, self.x))
        least = self.domains.least(np.where(own > 0, own, np.inf))
        return np.where(far, np.minimum(divide(size**2, 4 * distance), least), 0)


@dataclass(frozen=True)
class Mean(Ratio):
    x: Floats = field(init=False)

    title = "mean"

    def __post_init__(self) -> None:
        object.__setattr__(self, "x", self.domains.ones)

    def posterior(self, weights: Floats, value: Floats, confidence: float) -> Spread:
        """Within a domain the shares are again Dirichlet, and their alphas sum to n times its share of N."""
        size = self.domains.size(weights)
        squares = self.domains.dot(weights, self.influence(weights, value) ** 2)
        alpha = np.count_nonzero(weights) * size / weights.sum()
        return Spread.normal(divide(size * squares, alpha + 1), confidence)
