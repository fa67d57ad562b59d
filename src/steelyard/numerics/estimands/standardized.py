"""A directly standardised mean: the sum over groups g of pi_g times the domain's mean in g.

The shares pi are those of a standard population, and have no error. The influence of a row in g is
pi_g (y - mean_g) / N_g, where N_g is the weight of the domain's part of g (Korn and Graubard, 1999).

A residual from a small group's own mean is too small by the row's share h in that mean. The robust method puts that
back, as 1 / (1 - h) in the variance. A group of one respondent shows no residual at all, and leaves no interval.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Evidence, Limits
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.named_limits import NamedLimits
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.estimands.ratio import Mean


@dataclass(frozen=True, kw_only=True)
class Standardized(Mean):
    """`groups` gives each row's place among the `shares`, which are positive and sum to 1."""

    groups: Ints
    shares: Floats

    title = "standardised mean"
    adds_up = False
    undefined = "a group of the standard has no respondent here. Merge it with another"

    @cached_property
    def _cells(self) -> Domains:
        domains, count = self.domains, len(self.shares)
        codes = self.groups if domains.codes is None else domains.codes * count + self.groups
        return Domains(domains.inside, codes, domains.count * count)

    @cached_property
    def _within(self) -> Mean:
        return Mean(self._cells, self.y * self.domains.ones)

    def value(self, weights: Floats) -> Floats:
        return self._within.value(weights).reshape(-1, len(self.shares)) @ self.shares

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self.shares[self.groups] * self._within.influence(weights, self._within.value(weights))

    def _slopes(self, weights: Floats) -> Floats:
        """pi_g / N_g, by row."""
        return self.domains.ones * divide(
            self.shares[self.groups], self._cells.by_row(self._cells.size(weights))
        )

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        return weights * self._slopes(weights)

    def passed_on(self, weights: Floats, value: Floats) -> list[Floats]:
        return [self.y]

    def passed_slopes(self, weights: Floats, value: Floats) -> list[Floats]:
        return [self._slopes(weights)]

    def leverage(self, weights: Floats) -> None:
        """`limits` allows for it."""

    def limits(self, evidence: Evidence) -> Limits:
        if evidence.method == "robust":
            weights, spread = evidence.weights, evidence.spread
            squares = (weights * self.influence(weights, evidence.value)) ** 2
            own = divide(np.abs(weights), self._cells.by_row(self._cells.size(np.abs(weights))))
            due = self.domains.sum(divide(squares, 1 - own))
            factor = np.sqrt(np.maximum(divide(due, self.domains.sum(squares)), 1))
            widened = Spread(factor * spread.se, spread.df, factor * spread.below, factor * spread.above)
            evidence = replace(evidence, spread=widened)
        return super().limits(evidence)

    def unsupported(self, evidence: Evidence) -> tuple[Mask, str] | None:
        if evidence.method != "robust":
            return None
        lone = (self._cells.respondents == 1).reshape(-1, len(self.shares)).any(axis=1)
        return lone & ~evidence.census, "No interval: a group of the standard has one respondent here."

    def posterior(self, weights: Floats, value: Floats, confidence: float) -> None:  # type: ignore[override]
        """It has no closed form."""


@dataclass(frozen=True, kw_only=True)
class StandardizedProportion(Standardized, Proportion):
    title = "standardised proportion"


@dataclass(frozen=True, kw_only=True)
class StandardizedWithLimits(StandardizedProportion, NamedLimits):
    pass
