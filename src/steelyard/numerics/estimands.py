"""What can be estimated. Each estimand is a function of the weights, by domain, and has influence values.

Rows that are out of scope (nonrespondents, missing values) have y = 0 and count in no sum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.arrays import Floats, Ints, Mask, divide, sums


@dataclass(frozen=True)
class Scope:
    """The rows that count, and the domain of each. With no domains, `domain` is None and `count` is 1."""

    inside: Mask
    domain: Ints | None
    count: int

    def sum(self, values: Floats) -> Floats:
        return values.sum(keepdims=True) if self.domain is None else sums(self.domain, values, self.count)

    def dot(self, weights: Floats, values: Floats) -> Floats:
        return np.array([weights @ values]) if self.domain is None else self.sum(weights * values)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values if self.domain is None else values.take(self.domain)

    @cached_property
    def ones(self) -> Floats:
        return self.inside.astype(float)

    @cached_property
    def rows(self) -> Floats:
        return self.sum(self.ones)


@dataclass(frozen=True)
class Estimand:
    scope: Scope
    y: Floats

    def value(self, weights: Floats) -> Floats:
        """The estimate in each domain, or NaN where there is none."""
        raise NotImplementedError

    def influence(self, weights: Floats, value: Floats) -> Floats:
        """How the estimate of each row's own domain changes with that row's weight."""
        raise NotImplementedError

    def smooth(self, weights: Floats, value: Floats) -> Estimand:
        """The estimand whose variance gives this one's interval."""
        return self


@dataclass(frozen=True)
class Total(Estimand):
    def value(self, weights: Floats) -> Floats:
        return self.scope.dot(weights, self.y)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self.y


@dataclass(frozen=True)
class Ratio(Estimand):
    x: Floats

    def value(self, weights: Floats) -> Floats:
        bottom = self.scope.dot(weights, self.x)
        return self.scope.dot(weights, self.y) / np.where(bottom != 0, bottom, np.nan)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        scope = self.scope
        residual = self.y - scope.by_row(np.nan_to_num(value)) * self.x
        residual[np.abs(residual) < 1e-13 * np.abs(self.y)] = 0  # so that a constant has no variance at all
        return residual * scope.by_row(divide(1.0, scope.dot(weights, self.x)))


class Mean(Ratio):
    @classmethod
    def of(cls, scope: Scope, y: Floats) -> Mean:
        return cls(scope, y, scope.ones)


class Proportion(Mean):
    """The mean of a variable that is 0 or 1."""


@dataclass(frozen=True)
class Ranking:
    """The rows in scope, sorted by domain and then by y."""

    order: Ints
    y: Floats
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, scope: Scope, y: Floats) -> Ranking:
        order = np.flatnonzero(scope.inside)
        order = order[np.argsort(y[order])]
        if scope.domain is not None:
            order = order[
                np.argsort(scope.domain[order].astype(np.min_scalar_type(scope.count)), kind="stable")
            ]
        ends = np.cumsum(scope.rows).astype(np.intp)
        return cls(order, y[order], ends - scope.rows.astype(np.intp), ends)

    def running(self, values: Floats) -> Floats:
        """The sums of the first 0, 1, 2, ... sorted values."""
        out = np.zeros(len(values) + 1)
        np.cumsum(values, out=out[1:])
        return out

    def by_row(self, values: Floats) -> Floats:
        return values.repeat(self.ends - self.starts)

    def quantile(self, weights: Floats, share: Floats | float) -> Floats:
        """The first value whose cumulative weight reaches the share."""
        if not len(self.order):
            return np.full(len(self.ends), np.nan)
        own = weights.take(self.order)
        running = self.running(own)
        base, total = running[self.starts], running[self.ends] - running[self.starts]
        wanted = (
            base
            + np.clip(np.nan_to_num(share), 1e-9, 1) * total
            - 1e-12 * np.abs(total)
            - 4e-16 * running[-1]
        )
        if own.min() >= 0:
            first = np.searchsorted(running, wanted) - 1
        else:
            reached = np.append(np.flatnonzero(running[1:] >= self.by_row(wanted)), len(own))
            first = reached[np.searchsorted(reached, self.starts)]
        found = self.y[np.clip(np.clip(first, self.starts, self.ends - 1), 0, len(own) - 1)]
        return np.where((total > 0) & ~np.isnan(share), found, np.nan)


@dataclass(frozen=True)
class Quantile(Estimand):
    """Its interval is Woodruff's, from that of the share at or below it."""

    ranking: Ranking
    share: float

    def value(self, weights: Floats) -> Floats:
        return self.ranking.quantile(weights, self.share)

    def smooth(self, weights: Floats, value: Floats) -> Mean:
        return Proportion.of(self.scope, self.scope.ones * (self.y <= self.scope.by_row(value)))

    def influence(self, weights: Floats, value: Floats) -> Floats:
        """Through the quantile function's slope over about the span of Woodruff's interval."""
        span = 2 * np.sqrt(self.share * (1 - self.share) / np.maximum(self.scope.rows, 1))
        low, high = np.maximum(self.share - span, 0), np.minimum(self.share + span, 1)
        slope = divide(self.ranking.quantile(weights, high) - self.ranking.quantile(weights, low), high - low)
        below = self.smooth(weights, value)
        return -below.influence(weights, below.value(weights)) * self.scope.by_row(np.nan_to_num(slope))


@dataclass(frozen=True)
class Gini(Estimand):
    """sum w_i w_j |y_i - y_j| / (2 N Y) over all ordered pairs, with N and Y the sums of w and of w y."""

    ranking: Ranking

    def _parts(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """For each sorted row, sum_j w_j |y_i - y_j|; and for each domain, N and Y."""
        ranking = self.ranking
        own, y = weights.take(ranking.order), ranking.y
        # The sums run across domains, so each domain's values go from 0 to 1 and none drowns the next.
        least, most = (
            ranking.by_row(y.take(end, mode="clip")) if len(y) else y
            for end in (ranking.starts, ranking.ends - 1)
        )
        unit, signed = divide(y - least, most - least), []
        for values in (own, own * unit):
            running = ranking.running(values)
            signed.append(2 * running[1:] - ranking.by_row(running[ranking.starts] + running[ranking.ends]))
        spread = np.zeros(len(weights))
        spread[ranking.order] = (unit * signed[0] - signed[1]) * (most - least)
        return spread, self.scope.dot(weights, self.scope.ones), self.scope.dot(weights, self.y)

    def value(self, weights: Floats) -> Floats:
        spread, size, total = self._parts(weights)
        return self.scope.dot(weights, spread) / np.where(size * total > 0, 2 * size * total, np.nan)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        spread, size, total = self._parts(weights)
        per_unit, per_y, gini = map(
            self.scope.by_row, (divide(1.0, size), divide(1.0, total), np.nan_to_num(value))
        )
        return spread * per_unit * per_y - gini * (self.scope.ones * per_unit + self.y * per_y)


@dataclass(frozen=True)
class Difference(Estimand):
    """One domain's value of an estimand less another's."""

    estimand: Estimand
    signs: Floats  # by domain of the estimand: 1, -1 or 0

    @classmethod
    def of(cls, estimand: Estimand, first: int, second: int) -> Difference:
        signs = np.zeros(estimand.scope.count)
        signs[first], signs[second] = 1, -1
        inside = estimand.scope.inside & (estimand.scope.by_row(signs) != 0)
        return cls(Scope(inside, None, 1), estimand.y * inside, estimand, signs)

    def value(self, weights: Floats) -> Floats:
        return (self.estimand.value(weights) * self.signs)[self.signs != 0].sum(keepdims=True)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        inner = self.estimand
        return inner.influence(weights, inner.value(weights)) * inner.scope.by_row(self.signs)

    def smooth(self, weights: Floats, value: Floats) -> Estimand:
        return (
            Total(self.scope, self.influence(weights, value)) if isinstance(self.estimand, Quantile) else self
        )
