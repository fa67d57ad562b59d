"""A quantile: the first value whose cumulative weight reaches a share.

Its interval is Woodruff's (1952): the quantiles at the limits of the share that lies at or below the estimate. Its
standard error is the length of that interval over 2 t, or under the robust method that of the share over the density.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.special import betainc

from steelyard.numerics.core.arrays import Floats, Mask, divide, sums
from steelyard.numerics.estimands.estimand import Estimand, Evidence, Limits
from steelyard.numerics.estimands.intervals import (
    NEGLIGIBLE,
    Spread,
    binomial_limits,
    binomial_sizes,
    student,
)
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.estimands.ranking import LEAST_SHARE, Ranking

_WINDOW = 2  # binomial standard errors each way over which the density is taken: about Woodruff's interval
_SETTLED = 25  # where gap^2 n exceeds this, Hoeffding's bound puts a beta's tail under exp(-50)
_TINY = 1e-300


@dataclass(frozen=True)
class Quantile(Estimand):
    share: float

    title = "quantile"
    is_an_answer = True
    falls_with_proxy = True

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.domains, self.y)

    def at(self, share: float) -> Quantile:
        """Another quantile of the same values, which need not be sorted again."""
        other = replace(self, share=share)
        vars(other)["ranking"] = self.ranking
        return other

    def value(self, weights: Floats) -> Floats:
        return self.ranking.quantile(weights, self.share)

    def proxy(self, value: Floats) -> ShareBelow:
        return ShareBelow(self.domains, self.y, self, value, sources=self.sources)

    def window(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The values a little below and above the quantile, and the share between them."""
        span = _WINDOW * np.sqrt(self.share * (1 - self.share) / np.maximum(self.domains.respondents, 1))
        low, high = np.maximum(self.share - span, 0), np.minimum(self.share + span, 1)
        return self.ranking.quantile(weights, low), self.ranking.quantile(weights, high), high - low

    def influence(self, weights: Floats, value: Floats) -> Floats:
        """That of the share below, over the density."""
        below = self.proxy(value)
        return -below.influence(weights, below.value(weights)) * self.domains.by_row(self._sparsity(weights))

    def _sparsity(self, weights: Floats) -> Floats:
        low, high, between = self.window(weights)
        return np.nan_to_num(divide(high - low, between))

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        """It moves with the mean of the values around it."""
        low, high, _ = map(self.domains.by_row, self.window(weights))
        near = weights * self.domains.ones * (low <= self.y) * (self.y <= high)
        return near * self.domains.by_row(divide(1.0, self.domains.sum(near)))

    def limits(self, evidence: Evidence) -> Limits:
        if evidence.method == "posterior":
            return super().limits(evidence)
        spread, below = evidence.spread, evidence.centre
        low, high = (
            self._binomial(evidence)
            if evidence.method == "robust"
            else (below + spread.below, below + spread.above)
        )
        # Where calibration fixes the share at or below the estimate, the quantile lies before the next value.
        high = np.where((spread.se == 0) & ~evidence.census, below + LEAST_SHARE, high)
        lower = np.minimum(self.ranking.quantile(evidence.weights, low), evidence.value)
        upper = np.maximum(self.ranking.quantile(evidence.weights, high), evidence.value)
        se = (upper - lower) / (2 * student(spread.df, evidence.confidence))
        if evidence.method == "robust":  # its limits are cautious, and its standard error is not
            linearised = spread.se * self._sparsity(evidence.weights)
            se = np.where(linearised > 0, linearised, se)
        return se, lower, upper

    def _binomial(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """The shares whose quantiles are the limits: centred on the share asked for, which ties do not move."""
        spread, below, confidence = evidence.spread, evidence.centre, evidence.confidence
        some_above = below < 1 - NEGLIGIBLE
        kish = self.domains.effective_size(evidence.weights)
        size = np.where(some_above & (spread.se > 0), binomial_sizes(below, spread, confidence), kish)
        # If the true share below the estimate is greater, the true quantile is less. So the two sides change places.
        low, high = binomial_limits(np.full(len(kish), self.share), size[::-1], confidence)
        known = evidence.census | ((spread.se == 0) & some_above)
        return np.where(known, self.share, low), np.where(known, self.share, high)

    def unsupported(self, evidence: Evidence) -> tuple[Mask, str] | None:
        """Not even the extreme respondent is a limit if all are too likely to lie on one side of the quantile."""
        if evidence.method != "robust":
            return None
        one_sided = max(self.share, 1 - self.share) ** self.domains.respondents > 1 - evidence.confidence
        return one_sided & ~evidence.census, "No interval: too few respondents for a quantile this far out."

    def limits_described(self, method: str) -> str:
        return "Intervals for quantiles were found by inverting those for shares, as Woodruff does."

    def posterior(self, weights: Floats, value: Floats, confidence: float) -> Spread:
        """The quantile is at most y when the share at or below y, which is a beta variable, reaches q."""
        ranking, count = self.ranking, self.domains.count
        running = ranking.running(weights[ranking.order] * (np.count_nonzero(weights) / weights.sum()))
        below = np.maximum(running[1:] - ranking.by_row(running[ranking.starts]), _TINY)
        above = np.maximum(ranking.by_row(running[ranking.ends]) - running[1:], _TINY)
        gap = below / (below + above) - self.share
        reached, near = (gap >= 0) * 1.0, gap * gap * (below + above) < _SETTLED
        reached[near] = betainc(above[near], below[near], np.clip(1 - self.share, _TINY, np.nextafter(1, 0)))
        domain = ranking.by_row(np.arange(count))
        reached[np.diff(domain, append=count) > 0] = 1
        chance = np.where(
            np.diff(domain, prepend=-1) > 0, reached, np.maximum(np.diff(reached, prepend=0), 0)
        )
        deviation = ranking.y - value[domain]
        mean, square = (sums(domain, chance * deviation**power, count) for power in (1, 2))
        chances = np.zeros(len(weights))
        chances[ranking.order] = chance
        low, high = (ranking.quantile(chances, (1 + side * confidence) / 2) - value for side in (-1, 1))
        return Spread(np.sqrt(np.maximum(square - mean**2, 0)), np.full(count, np.inf), low, high)


@dataclass(frozen=True)
class ShareBelow(Estimand):
    """The share of y at or below a quantile's estimate `cut`, which stays fixed."""

    quantile: Quantile
    cut: Floats

    is_share = True

    @cached_property
    def _share(self) -> Proportion:
        return Proportion(self.domains, self.domains.ones * (self.y <= self.domains.by_row(self.cut)))

    def value(self, weights: Floats) -> Floats:
        return self._share.value(weights)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self._share.influence(weights, value)

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        low, high, between = self.quantile.window(weights)
        density = np.nan_to_num(divide(between, high - low))
        return -self.quantile.value_influence(name, weights, self.cut) * self.domains.by_row(density)

    def leverage(self, weights: Floats) -> Floats | None:
        return self._share.leverage(weights)
