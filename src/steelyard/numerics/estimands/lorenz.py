"""The share of a total that the lowest or highest part of the population holds, and the ratio of two such shares.

With the quantile q at the part p, the lowest part holds B = p N q + sum of w min(y - q, 0). That takes just as much of
the weight at q as makes up the part p. Eurostat's rule takes all of it. Either way, a row's influence on B is
p q + min(y - q, 0), which needs no density (Langel and Tillé, 2011).

Eurostat's rule reproduces official figures. But with few respondents or many ties, it takes quite another part
than p. So by default it holds only where it misses p by little beside the sampling error.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.estimands.ranking import Ranking
from steelyard.numerics.estimands.tangent import Tangent

type Ties = Literal["auto", "split", "below"]
type Part = tuple[float, float]  # of the population in order of y, from one share to another

_NEAR = 0.1  # binomial standard errors of p. A bias of this size takes 0.001 from the coverage of an interval


@dataclass(frozen=True)
class Held(Estimand):
    """The total of the `part` over that of the part `of`. `weights` are the sample's."""

    part: Part
    of: Part
    ties: Ties
    weights: Floats

    undefined = "the total that it divides by is not positive"

    @property
    def title(self) -> str:  # type: ignore[override]
        return "share of the total" if self.of == (0, 1) else "quintile ratio"

    @property
    def possible(self) -> tuple[float, float]:  # type: ignore[override]
        """The top holds at least its own number's share, and the bottom at most."""
        (start, end), is_exact, is_signed = self.part, self.ties != "below", self.y.min() < 0
        if self.of != (0, 1):
            return 1.0 * is_exact, np.inf
        if start == 0:
            return -np.inf if is_signed else 0, end if is_exact else np.inf if is_signed else 1
        return (1 - start) * is_exact, np.inf if is_signed else 1

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking.of(self.domains, self.y)

    def _quantile(self, weights: Floats, share: float) -> Floats:
        return self.domains.by_row(np.nan_to_num(self._ranking.quantile(weights, share)))

    def _lowest(self, weights: Floats, share: float) -> Floats:
        """How much of each row belongs to the lowest part."""
        domains = self.domains
        if share in (0, 1):
            return share * domains.ones
        cut = self._quantile(weights, share)
        below, at = domains.ones * (self.y < cut), domains.ones * (self.y == cut)
        size, tied = domains.size(weights), domains.dot(weights, at)
        lacking = share * size - domains.dot(weights, below)
        error = size * np.sqrt(share * (1 - share) / np.maximum(domains.respondents, 1))
        whole = np.abs(tied - lacking) <= _NEAR * error if self.ties == "auto" else self.ties == "below"
        return below + at * domains.by_row(np.where(whole, 1, divide(lacking, tied)))

    def _members(self, weights: Floats, part: Part) -> Floats:
        return self._lowest(weights, part[1]) - self._lowest(weights, part[0])

    def _total(self, weights: Floats, part: Part) -> Floats:
        return self.domains.dot(weights, self.y * self._members(weights, part))

    def _on_lowest(self, weights: Floats, share: float) -> Floats:
        """Each row's influence on B."""
        if share in (0, 1):
            return share * self.y
        cut = self._quantile(weights, share)
        return self.domains.ones * (share * cut + np.minimum(self.y - cut, 0))

    def value(self, weights: Floats) -> Floats:
        denominator = self._total(weights, self.of)
        return self._total(weights, self.part) / np.where(denominator > 0, denominator, np.nan)

    def _of_ratio(self, weights: Floats, value: Floats, top: Floats, bottom: Floats) -> Floats:
        """From the derivatives of the two totals."""
        by_row = self.domains.by_row
        return (top - by_row(np.nan_to_num(value)) * bottom) * by_row(
            divide(1.0, self._total(weights, self.of))
        )

    def influence(self, weights: Floats, value: Floats) -> Floats:
        top, bottom = (
            self._on_lowest(weights, end) - self._on_lowest(weights, start)
            for start, end in (self.part, self.of)
        )
        return self._of_ratio(weights, value, top, bottom)

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        top, bottom = (self._members(weights, part) for part in (self.part, self.of))
        return weights * self._of_ratio(weights, value, top, bottom)

    def in_terms_of_total(self, weights: Floats, value: Floats) -> Floats:
        """For an addition that goes to the top."""
        gain = (self.part[1] == 1) - np.nan_to_num(value) * (self.of[1] == 1)
        return divide(np.where(gain != 0, gain, 1), self._total(weights, self.of))

    def proxy(self, value: Floats) -> Estimand:
        return self if self.ties == "split" else Tangent.of(self, self.weights, value)
