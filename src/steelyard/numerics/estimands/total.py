"""The total, sum of w y: the estimator of Horvitz and Thompson (1952), with the final weights."""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.estimand import Estimand, Evidence
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import Bounds


@dataclass(frozen=True)
class Total(Estimand):
    title = "total"
    adds_up = True
    needs_only_totals = True

    def value(self, weights: Floats) -> Floats:
        return self.domains.dot(weights, self.y)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self.y

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        return weights

    def bounds(self, evidence: Evidence) -> Bounds:
        """On any other scale than the population's, only the sign is known."""
        least, most = self.known.total(self.domains, self.y)
        signed = np.where(least >= 0, 0, -np.inf), np.where(most <= 0, 0, np.inf)
        least, most = np.where(self.known.expands, (least, most), signed)
        return least, most

    def posterior(self, weights: Floats, value: Floats, confidence: float) -> Spread:
        """The variance is N sum w (y - mean y)^2 / (n + 1), with y = 0 outside the domain."""
        domains, size = self.domains, weights.sum()
        deviation = (self.y - domains.by_row(value / size)) * domains.ones
        outside = np.maximum(size - domains.size(weights), 0)
        squares = domains.dot(weights, deviation**2) + outside * (value / size) ** 2
        return Spread.normal(size * squares / (np.count_nonzero(weights) + 1), confidence)
