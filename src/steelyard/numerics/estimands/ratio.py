"""The ratio R = Y / X of two totals, whose influence is (y - R x) / X, and the mean, for which x is 1."""

from dataclasses import dataclass, field

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.estimands.intervals import Spread

_ROUNDING = 1e-13  # a residual this small beside y is none, so that a constant has no variance at all


@dataclass(frozen=True)
class Ratio(Estimand):
    x: Floats

    title = "ratio"
    adds_up = True

    @property
    def is_nonnegative(self) -> bool:
        return bool(self.y.min() >= 0 and self.x.min() >= 0)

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

    def leverage(self, weights: Floats) -> Floats:
        part = np.abs(weights * self.x)
        return part * self.domains.by_row(divide(1.0, self.domains.sum(part)))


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
