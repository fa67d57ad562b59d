"""A regression in every domain, fitted once for all the estimands that rest on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.glm import Family, Fit, Problem
from steelyard.numerics.weighting.replicate import Values


@dataclass(frozen=True)
class Regressor:
    """A product of numeric columns and of indicators of levels. The intercept has neither.

    `term` holds the columns of the term to which it belongs.
    """

    label: str
    term: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    levels: tuple[tuple[str, int], ...] = ()

    def fill(self, out: Floats, values: Values) -> None:
        factors = [
            *(values[name] for name in self.numeric),
            *(values[name] == code for name, code in self.levels),
        ]
        out[:] = factors[0] if factors else 1
        for factor in factors[1:]:
            out *= factor

    def slope(self, name: str, values: Values) -> Floats | float:
        """Its derivative in a numeric column."""
        if name not in self.numeric:
            return 0.0
        others, out = list(self.numeric), np.empty(len(values[name]))
        others.remove(name)
        replace(self, numeric=tuple(others)).fill(out, values)
        return self.numeric.count(name) * out


class Correction(Protocol):
    """See `variance/small_sample.py`."""

    def loadings(self, combinations: Floats) -> Floats: ...

    def share_unseen(self, combination: Floats) -> float: ...

    def degrees_of_freedom(self, combinations: Floats) -> float: ...


@dataclass(frozen=True, eq=False)
class Model:
    """`values` hold the outcome and the predictors: numbers, or codes into the `levels`. `weights` are the sample's."""

    family: Family
    outcome: str
    regressors: Sequence[Regressor]
    values: Values
    levels: Mapping[str, list[Any]]
    domains: Domains
    rows: Sequence[Ints]  # of each domain
    weights: Floats
    correct: Callable[[Fit, Ints], Correction] | None = None
    _last: dict[str, tuple[Any, Any]] = field(default_factory=dict, init=False)

    def values_in(self, domain: int) -> Values:
        if len(rows := self.rows[domain]) == len(self.weights):
            return self.values
        return {name: column.take(rows) for name, column in self.values.items()}

    def matrix(self, values: Values) -> Floats:
        """One row a regressor."""
        x = np.empty((len(self.regressors), len(values[self.outcome])))
        for regressor, row in zip(self.regressors, x):
            regressor.fill(row, values)
        return x

    def slopes(self, name: str, values: Values, combination: Floats) -> Floats:
        """The derivative of a combination of the regressors in a numeric column."""
        parts = (
            each * regressor.slope(name, values) for each, regressor in zip(combination, self.regressors)
        )
        return sum(parts, np.zeros(len(values[name])))

    @cached_property
    def problems(self) -> dict[int, Problem]:
        """For the domains that have rows."""
        found = {}
        for domain in np.flatnonzero(self.domains.respondents).tolist():
            values = self.values_in(domain)
            found[domain] = Problem.of(self.family, values[self.outcome], self.matrix(values))
        return found

    @cached_property
    def fits(self) -> dict[int, Fit]:
        return {
            domain: each.fit(self.weights.take(self.rows[domain])) for domain, each in self.problems.items()
        }

    @cached_property
    def solved(self) -> dict[int, Fit]:
        return {domain: fit for domain, fit in self.fits.items() if fit.diverging is None}

    @cached_property
    def corrections(self) -> dict[int, Correction]:
        correct = self.correct
        return (
            {}
            if correct is None
            else {domain: correct(fit, self.rows[domain]) for domain, fit in self.solved.items()}
        )

    def _remembered[Kind](self, what: str, argument: Any, compute: Callable[[], Kind]) -> Kind:
        """The estimands ask in turn with the same argument, so the last answer is kept."""
        last = self._last.get(what)
        if last is None or last[0] is not argument:
            last = self._last[what] = argument, compute()
        found: Kind = last[1]
        return found

    def under(self, weights: Floats) -> dict[int, Fit]:
        """The fits that have a solution under some weights, such as a replicate's."""

        def refitted() -> dict[int, Fit]:
            if np.array_equal(weights, self.weights):
                return self.solved
            fits = {
                domain: fit.problem.fit(weights.take(self.rows[domain]), fit.centred)
                for domain, fit in self.solved.items()
            }
            return {domain: fit for domain, fit in fits.items() if fit.diverging is None}

        return self.solved if weights is self.weights else self._remembered("fits", weights, refitted)

    def given(self, values: Values, names: Sequence[str]) -> Model:
        """The model on a replicate's changed columns."""
        changed = {name: values[name] for name in names}
        return self._remembered("model", values, lambda: replace(self, values={**self.values, **changed}))

    def loadings(self, domain: int, combination: Floats) -> Floats:
        """What multiplies each row's residual in its influence on a combination of the centred coefficients."""
        if self.correct is not None:
            return self.corrections[domain].loadings(combination)
        fit = self.solved[domain]
        return combination @ fit.inverse @ fit.problem.x
