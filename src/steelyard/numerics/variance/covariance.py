"""The covariance matrix of a table of estimates, as something to multiply by, so that it need never be held.

A variance method gives the estimates' correlations. Their standard errors may differ from the plain ones behind
those, as for a quantile or the robust method, so the covariance is se_i se_j times the correlation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand, Influence
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.variance.posterior import posterior_response


class Covariance:
    def times(self, combinations: Floats) -> Floats:
        """The matrix times some columns of coefficients, each with one entry for each estimate."""
        raise NotImplementedError

    def contributions(self, combinations: Floats) -> Floats | None:
        """For a linearised method: each sampled row's score in each combination."""
        return None

    def deviations(self, combinations: Floats) -> Floats | None:
        """For a replication method: each replicate's deviation in each combination."""
        return None


@dataclass(frozen=True)
class Replicated(Covariance):
    """The sum over replicates of a scale times the products of deviations from the centre."""

    from_estimate: Floats  # one row a replicate
    centre: Floats  # less the estimate
    scales: Floats

    @cached_property
    def variance(self) -> Floats:
        return self.scales @ (self.from_estimate - self.centre) ** 2

    def times(self, combinations: Floats) -> Floats:
        centred = np.nan_to_num(self.from_estimate - self.centre)
        return centred.T @ (self.scales[:, None] * (centred @ combinations))

    def deviations(self, combinations: Floats) -> Floats:
        return np.nan_to_num(self.from_estimate) @ combinations


@dataclass(frozen=True)
class _FromInfluence(Covariance):
    """For methods under which a combination of estimates has that combination of their influence values."""

    estimands: Sequence[Estimand]
    weights: Floats

    def _influences(self) -> list[tuple[Domains, Influence]]:
        return [
            (each.domains, each.linearised(self.weights, each.value(self.weights))) for each in self.estimands
        ]

    def _covariation(self, influence: Influence) -> Influence:
        raise NotImplementedError

    def times(self, combinations: Floats) -> Floats:
        return self.across(self, self._covariation, combinations)

    def across(
        self, other: _FromInfluence, covariation: Callable[[Influence], Influence], combinations: Floats
    ) -> Floats:
        """The covariances of another table's estimates with combinations of these, given those of its weights."""
        influences, columns = self._influences(), []
        others = influences if other is self else other._influences()
        for combined in _combined(influences, combinations):
            moves = covariation(combined)
            columns.append(np.concatenate([_products(*each, moves) for each in others]))
        return np.column_stack(columns)


@dataclass(frozen=True)
class Linearised(_FromInfluence):
    linearization: Linearization

    def _covariation(self, influence: Influence) -> Influence:
        return self.linearization.covariation(influence)

    def contributions(self, combinations: Floats) -> Floats:
        combined = _combined(self._influences(), combinations)
        return np.column_stack([self.linearization.whole(influence).sampling for influence in combined])


@dataclass(frozen=True)
class WithItemErrors(_FromInfluence):
    """Replicates carry the finite population correction, so the second term of an imputation is added to theirs."""

    linearization: Linearization
    replicated: Replicated

    def _covariation(self, influence: Influence) -> Influence:
        return self.linearization.item_covariation(influence)

    def times(self, combinations: Floats) -> Floats:
        return self.replicated.times(combinations) + super().times(combinations)

    def deviations(self, combinations: Floats) -> Floats:
        return self.replicated.deviations(combinations)


class Posterior(_FromInfluence):
    """Exact for totals, and to first order for the rest."""

    def _covariation(self, influence: Influence) -> Influence:
        return Influence(posterior_response(self.weights, influence.weight))

    def variance(self) -> Floats:
        weights, size, parts = self.weights, self.weights.sum(), []
        for domains, influence in self._influences():
            weighted = weights * influence.weight
            parts.append(domains.dot(weighted, influence.weight) - domains.sum(weighted) ** 2 / size)
        return np.maximum(np.concatenate(parts), 0) * size / (np.count_nonzero(weights) + 1)


def _combined(influences: list[tuple[Domains, Influence]], combinations: Floats) -> Iterator[Influence]:
    ends = np.cumsum([domains.count for domains, _ in influences])
    for combination in combinations.T:
        weight, values = np.zeros(len(influences[0][1].weight)), dict[str, Floats]()
        for (domains, influence), coefficients in zip(influences, np.split(combination, ends[:-1])):
            if coefficients.any():
                part = influence.times(domains.by_row(coefficients))
                weight += part.weight
                values |= {name: values.get(name, 0) + column for name, column in part.values.items()}
        yield Influence(weight, values)


def _products(domains: Domains, influence: Influence, moves: Influence) -> Floats:
    through_values = (
        domains.dot(influence.values[name], moves.values[name])
        for name in influence.values.keys() & moves.values
    )
    return sum(through_values, domains.dot(influence.weight, moves.weight))


@dataclass(frozen=True)
class Rescaled(Covariance):
    """The correlations of `inner`, whose variances are `plain`, with the standard errors `se`.

    `signs` is -1 for an estimate that falls as its entry in `inner` rises, as a quantile does with the share below it.
    """

    inner: Covariance
    plain: Floats
    se: Floats
    signs: Floats

    @cached_property
    def _factors(self) -> Floats:
        return np.nan_to_num(self.signs * divide(self.se, np.sqrt(self.plain)))[:, None]

    def times(self, combinations: Floats) -> Floats:
        # An estimate with a standard error but no plain variance is taken as independent of the others.
        alone = np.nan_to_num(self.se**2 * (self.plain == 0))[:, None]
        return self._factors * self.inner.times(self._factors * combinations) + alone * combinations

    def contributions(self, combinations: Floats) -> Floats | None:
        return self.inner.contributions(self._factors * combinations)

    def deviations(self, combinations: Floats) -> Floats | None:
        return self.inner.deviations(self._factors * combinations)


@dataclass(frozen=True)
class Combined(Covariance):
    """J V J', for functions of estimates whose derivatives are the rows of J: the delta method."""

    inner: Covariance
    jacobian: Floats

    def times(self, combinations: Floats) -> Floats:
        return self.jacobian @ self.inner.times(self.jacobian.T @ combinations)

    def contributions(self, combinations: Floats) -> Floats | None:
        return self.inner.contributions(self.jacobian.T @ combinations)

    def deviations(self, combinations: Floats) -> Floats | None:
        return self.inner.deviations(self.jacobian.T @ combinations)
