"""What a regression estimates: its coefficients, and adjusted means.

An adjusted mean, or predictive margin, is the weighted mean of the fitted values when every row is given one level of a
predictor. Its influence is that of this mean with the coefficients held, plus that through the coefficients (Graubard
and Korn, 1999).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.estimands.estimand import Estimand, Evidence, Limits
from steelyard.numerics.estimands.glm import GAUSSIAN, Fit
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.model import Model
from steelyard.numerics.weighting.replicate import Values

_MOST_UNSEEN = 0.1  # of a variance. Leaving out more would shorten the interval by over 5%


@dataclass(frozen=True)
class OfModel(Estimand):
    """A smooth function of a model's coefficients. Its `sources` are keyed by the columns' own names."""

    model: Model

    corrects_itself = True

    def _value(self, domain: int, fit: Fit) -> float:
        raise NotImplementedError

    def _gradient(self, domain: int, fit: Fit) -> Floats:
        raise NotImplementedError

    @cached_property
    def gradients(self) -> dict[int, Floats]:
        """In the centred coefficients, for the domains that have an estimate."""
        found = {domain: self._gradient(domain, fit) for domain, fit in self.model.solved.items()}
        return {
            domain: each
            for domain, each in found.items()
            if self.model.solved[domain].is_estimable(each[None])[0]
        }

    def value(self, weights: Floats) -> Floats:
        values = np.full(self.domains.count, np.nan)
        for domain, fit in self.model.under(weights).items():
            values[domain] = self._value(domain, fit)
        return values

    def influence(self, weights: Floats, value: Floats) -> Floats:
        model, influence = self.model, np.zeros(len(weights))
        for domain, gradient in self.gradients.items():
            own = model.loadings(domain, gradient) * model.solved[domain].residuals
            if len(own) == len(weights):
                return own
            influence[model.rows[domain]] = own
        return influence

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        model, influence = self.model, np.zeros(len(weights))
        for domain, gradient in self.gradients.items():
            fit, change = model.solved[domain], model.loadings(domain, gradient)
            if name != model.outcome:
                values = model.values_in(domain)
                of_loading, of_eta = (
                    model.slopes(name, values, each) for each in (gradient @ fit.inverse, fit.centred)
                )
                change = of_loading * fit.residuals - change * fit.variance * of_eta
            influence[model.rows[domain]] = fit.weights * change
        return influence

    def given(self, values: Values) -> Self:
        return replace(self, model=self.model.given(values, list(self.sources))) if self.sources else self

    def degrees_of_freedom(self, of_design: Floats) -> Floats:
        """Without the correction, the design's less one for each coefficient but the intercept, as in R."""
        model, df = self.model, of_design.copy()
        for domain, gradient in self.gradients.items():
            if model.correct is None:
                df[domain] -= model.solved[domain].basis.shape[1] - 1
            else:
                df[domain] = min(df[domain], model.corrections[domain].degrees_of_freedom(gradient[None]))
        return np.maximum(df, 1)

    def unsupported(self, evidence: Evidence) -> tuple[Mask, str] | None:
        unseen = np.zeros(self.domains.count, bool)
        for domain, gradient in self.gradients.items() if self.model.correct else ():
            unseen[domain] = self.model.corrections[domain].share_unseen(gradient) > _MOST_UNSEEN
        return (
            unseen,
            "No interval: it rests on a single cluster or respondent, whose error no residual shows.",
        )

    def posterior(self, weights: Floats, value: Floats, confidence: float) -> Spread:
        """To first order."""
        squares = self.domains.dot(weights, self.influence(weights, value) ** 2)
        return Spread.normal(squares * weights.sum() / (np.count_nonzero(weights) + 1), confidence)

    def limits_described(self, method: str) -> str:
        fitted = "Regressions were fitted by pseudo-likelihood"
        if method == "robust":
            return f"{fitted}, with Bell and McCaffrey's correction and Satterthwaite's degrees of freedom."
        return (
            f"{fitted}, and each coefficient but the intercept took one of the design's degrees of freedom."
        )

    def _having(self, levels: Any) -> Floats:
        """The respondents at some levels."""
        inside = self.domains.ones
        for name, code in levels:
            inside = inside * (self.model.values[name] == code)
        return self.domains.sum(inside)

    def fewest(self, answers: Floats) -> Floats:
        """The coefficients use up as many answers as they number."""
        return answers - (len(self.model.regressors) - 1)


@dataclass(frozen=True)
class Coefficient(OfModel):
    place: int

    title = "coefficient"

    def _value(self, domain: int, fit: Fit) -> float:
        return float(fit.coefficients[self.place])

    def _gradient(self, domain: int, fit: Fit) -> Floats:
        return fit.problem.uncentring[self.place]

    def fewest(self, answers: Floats) -> Floats:
        """It compares its own levels with the bases, and the intercept is the value at all of those."""
        own = self.model.regressors[self.place].levels
        names = [name for name, _ in own] if self.place else self.model.levels
        counts = [self._having(own), *(self._having([(name, 0)]) for name in names)]
        return np.min([super().fewest(answers), *counts], axis=0)


@dataclass(frozen=True)
class AdjustedMean(OfModel):
    """`at` is the predictor's number, or its level's code."""

    predictor: str
    at: float

    title = "adjusted mean"

    def _values(self, domain: int) -> Values:
        values = self.model.values_in(domain)
        return {**values, self.predictor: np.full(len(values[self.predictor]), self.at)}

    def _predictions(self, domain: int, fit: Fit) -> tuple[Floats, Floats]:
        """Each row's mean at the level, and the gradient of their weighted mean."""
        x = self.model.matrix(self._values(domain))
        x -= fit.problem.centres[:, None]
        means = self.model.family.mean(fit.centred @ x)
        return means, x @ (fit.weights * self.model.family.variance(means)) / fit.weights.sum()

    def _value(self, domain: int, fit: Fit) -> float:
        means, gradient = self._predictions(domain, fit)
        return (
            float(fit.weights @ means / fit.weights.sum()) if fit.is_estimable(gradient[None])[0] else np.nan
        )

    def _gradient(self, domain: int, fit: Fit) -> Floats:
        return self._predictions(domain, fit)[1]

    def influence(self, weights: Floats, value: Floats) -> Floats:
        influence = super().influence(weights, value)
        for domain in self.gradients:
            fit = self.model.solved[domain]
            influence[self.model.rows[domain]] += (
                self._predictions(domain, fit)[0] - value[domain]
            ) / fit.weights.sum()
        return influence

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        model, influence = self.model, super().value_influence(name, weights, value)
        for domain in self.gradients if name not in (model.outcome, self.predictor) else ():
            fit = model.solved[domain]
            slopes = model.family.variance(self._predictions(domain, fit)[0]) * model.slopes(
                name, self._values(domain), fit.centred
            )
            influence[model.rows[domain]] += fit.weights * slopes / fit.weights.sum()
        return influence

    def limits(self, evidence: Evidence) -> Limits:
        """On the scale of the link, so that they stay within the range of y."""
        family, value, spread = self.model.family, evidence.value, evidence.spread
        if family is GAUSSIAN:
            return super().limits(evidence)
        with np.errstate(all="ignore"):
            lower, upper = (
                family.mean(family.link(value) + end / family.variance(value))
                for end in (spread.below, spread.above)
            )
        return spread.se.copy(), lower, upper

    def fewest(self, answers: Floats) -> Floats:
        at_level = self._having([(self.predictor, self.at)] * (self.predictor in self.model.levels))
        return np.minimum(super().fewest(answers), at_level)
