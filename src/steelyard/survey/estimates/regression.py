"""The table of a regression's coefficients, with its tests, odds ratios and adjusted means."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from steelyard.errors import Message, Option, SteelyardError, unknown
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.coefficient import AdjustedMean, OfModel
from steelyard.numerics.estimands.glm import BINOMIAL, POISSON, Family
from steelyard.numerics.estimands.model import Model
from steelyard.numerics.variance.significance import FTest, joint_df, wald
from steelyard.survey.data.frame import names
from steelyard.survey.data.levels import float_levels, match
from steelyard.survey.estimates import terms
from steelyard.survey.estimates.answered import note_of_imputation
from steelyard.survey.estimates.estimates import Basis, Estimates
from steelyard.survey.estimates.hypotheses import Hypotheses, Outcome
from steelyard.survey.estimates.model_faults import fault
from steelyard.survey.estimates.request import Item


class FromModel(Estimates):
    """Estimates that rest on a regression. Each function of them gets degrees of freedom of its own."""

    @property
    def model(self) -> Model:
        return self._estimands[0].model

    @property
    def _estimands(self) -> Sequence[OfModel]:
        return self.basis.assessment.estimands  # type: ignore[return-value]

    @classmethod
    def _explain(cls, basis: Basis) -> None:
        """Say why a model gives no estimate, and which rows it left out."""
        figures, estimands = basis.assessment.figures, list[Any](basis.assessment.estimands)
        note, faults = note_of_imputation(basis.request, list(estimands[0].model.values)), dict[tuple, Any]()
        for row, (place, domain) in enumerate(zip(*basis.assessment.locate(np.arange(len(figures.se))))):
            if np.isnan(figures.estimate[row]):
                if (key := (estimands[place].model, int(domain))) not in faults:
                    faults[key] = Message(t"No estimate: {fault(*key)}")
                figures.notes[row], figures.df[row] = faults[key], np.nan
            else:
                figures.notes[row] = figures.notes[row] or note

    def _by_fit(self, combinations: Floats) -> Iterator[tuple[Model, int, Floats]]:
        """Each fit that some combinations of the estimands use, with their gradients in its coefficients."""
        used, gradients = np.flatnonzero(combinations.any(axis=0)), dict[tuple[Model, int], Floats]()
        for row, place, domain in zip(used, *(each.tolist() for each in self.basis.assessment.locate(used))):
            if domain in (estimand := self._estimands[place]).gradients:
                part = np.outer(combinations[:, row], estimand.gradients[domain])
                gradients[estimand.model, domain] = gradients.get((estimand.model, domain), 0) + part
        return ((*key, gradient) for key, gradient in gradients.items())

    def _degrees_of_freedom(self, combinations: Floats, of_design: float) -> float:
        """Those of some combinations together. Over several domains, they are Welch's."""
        fits = list(self._by_fit(combinations))
        if self.model.correct is None or not fits:
            return max(
                of_design
                - max((model.solved[domain].basis.shape[1] - 1 for model, domain, _ in fits), default=0),
                1,
            )
        df = np.array(
            [model.corrections[domain].degrees_of_freedom(gradient) for model, domain, gradient in fits]
        )
        variances = np.ones(1)
        if fits[1:]:
            variances = np.array([self._size(*each) for each in fits])
        with np.errstate(all="ignore"):
            return max(float(np.fmin(variances.sum() ** 2 / (variances**2 / df).sum(), of_design)), 1)

    @staticmethod
    def _size(model: Model, domain: int, gradient: Floats) -> float:
        """The variance of a fit's part, as if its rows were independent."""
        fit = model.solved[domain]
        return float(((model.loadings(domain, gradient) * fit.residuals * fit.weights) ** 2).sum())

    def _own_df(self, coefficients: Floats, of_design: Floats) -> Floats:
        return np.array([self._degrees_of_freedom(row[None], df) for row, df in zip(coefficients, of_design)])

    @property
    def _derived(self) -> type[Estimates]:
        return FromModel


class AdjustedMeans(FromModel):
    def difference(self, first: Any, second: Any) -> Estimates:
        """With `by`, one domain's less another's. Without it, the mean at one level less that at another."""
        if self.by:
            return super().difference(first, second)
        levels = [subject["at"] for subject in self.subjects]
        found = match([first, second], levels, "the adjusted means").tolist()
        if -1 in found:
            raise unknown("level", (first, second)[found.index(-1)], levels)
        signs = np.subtract(*np.eye(len(self))[found])
        labels = {name: [value] for name, value in self.subjects[0].items() if name != "at"}
        labels["difference"] = [" - ".join(str(levels[place]) for place in found)]
        values = np.subtract(*self["estimate"][found, None])
        return self._combined(f"difference in {self.kind}", labels, values, signs[None])


class Ratios(FromModel):
    """The exponentials of some coefficients, with those of their limits."""

    @property
    def by(self) -> list[str]:
        return self.basis.request.by_columns


class Regression(FromModel):
    """One row for each coefficient and domain. `p_value` tests that the coefficient is 0."""

    _null = 0.0

    @property
    def title(self) -> str:
        return f"{self.model.family.title} regression"

    def odds_ratios(self) -> Estimates:
        """The exponentials of a logistic regression's coefficients. That of the intercept is the odds at the bases."""
        return self._exponentials("odds ratio", BINOMIAL)

    def rate_ratios(self) -> Estimates:
        """The exponentials of a Poisson regression's coefficients. That of the intercept is the mean at the bases."""
        return self._exponentials("rate ratio", POISSON)

    def _exponentials(self, kind: str, family: Family) -> Estimates:
        if self.model.family is not family:
            raise SteelyardError(
                t"{kind.capitalize()}s need {Option('family', family.name)}, and this is a {self.title}."
            )
        own = self._figures
        with np.errstate(over="ignore", invalid="ignore"):
            value, lower, upper = np.exp([own.estimate, own.lower, own.upper])
            figures = replace(own, estimate=value, se=value * own.se, lower=lower, upper=upper)
            figures.below, figures.above, figures.least = lower - value, upper - value, 0 * value
        basis = replace(self.basis, coefficients=np.diag(np.nan_to_num(value, posinf=0)))
        return Ratios(
            kind, basis, self._labels, figures, self["n"], self["missing"], statistics=self._statistics
        )

    def adjusted_means(self, predictor: str, at: Any = None) -> Estimates:
        """Predictive margins: the mean of y if every respondent had one level of a predictor, for each level.

        `at` chooses levels, or gives the values of a numeric predictor.
        """
        model, request = self.model, self.basis.request
        if not isinstance(predictor, str) or predictor == model.outcome or predictor not in model.values:
            raise unknown("predictor", predictor, [name for name in model.values if name != model.outcome])
        items = []
        for label, value in self._settings(predictor, at):
            for item in request.by_subject(self.basis.items)[0]:
                first: Any = item.estimand
                mean = AdjustedMean(
                    first.domains, first.y, first.model, predictor, value, sources=first.sources
                )
                labels = {name: text for name, text in item.labels.items() if name != "term"}
                items.append(Item(labels | {"predictor": predictor, "at": label}, mean, item.missing))
        return AdjustedMeans.of("adjusted mean", request, items)

    def _settings(self, predictor: str, at: Any) -> list[tuple[Any, float]]:
        """Each level or value, with what stands for it in the model."""
        model, wanted = self.model, names(at)
        if (levels := model.levels.get(predictor)) is not None:
            found = match(wanted, levels, t"{predictor:column}").tolist() or list(range(len(levels)))
            if -1 in found:
                raise unknown(t"level of {predictor:column}:", wanted[found.index(-1)], levels)
            return [(levels[code], code) for code in found]
        if not wanted and np.isin(model.values[predictor][model.domains.inside], (0, 1)).all():
            wanted = [0, 1]
        if not wanted or not all(isinstance(value, Real) and isfinite(value) for value in wanted):
            raise SteelyardError(
                t"{predictor:column} is numeric, so give the numbers at which to fix it with `at`."
            )
        return list(zip(float_levels(np.array(wanted, float)), map(float, wanted)))

    def test(self, *tested: Any) -> Hypotheses:
        """Wald's F test that all the coefficients of some terms are 0. With none named, each term has its own test.

        A term is named as among the predictors, and "a*b" is the interaction alone. A list names several.
        """
        regressors, request = self.model.regressors, self.basis.request
        known = {terms.key(each.term): each.term for each in regressors[1:]}
        if not known:
            raise SteelyardError("The model has no predictor to test.")
        given = [each for part in tested for each in (part if isinstance(part, list) else [part])]
        named = [terms.term_of(each, self.model.values) for each in given]
        for term in named:
            if terms.key(term) not in known:
                raise unknown("term", terms.title(term), map(terms.title, known.values()))
        groups = (
            [list(dict.fromkeys(known[terms.key(term)] for term in named))]
            if named
            else [[term] for term in known.values()]
        )
        count, outcomes = len(request.levels), []
        for group in groups:
            places = np.array([place for place, each in enumerate(regressors) if each.term in group])
            outcomes += [self._wald(places * count + domain) for domain in range(count)]
        return Hypotheses(
            "Wald test",
            request,
            [self.subjects[0] | {"term": " + ".join(map(terms.title, group))} for group in groups],
            outcomes,
            n=np.tile(self["n"][:count], len(groups)),
            missing=np.tile(self["missing"][:count], len(groups)),
            variance=self.basis.assessment.method,
            method="The terms of a regression were tested by Wald's F"
            + ", in Hotelling's form." * (self.model.correct is not None)
            + "." * (self.model.correct is None),
        )

    def _wald(self, rows: np.ndarray) -> Outcome:
        figures, assessment = self._figures, self.basis.assessment
        if (absent := np.isnan(figures.lower[rows]) | (figures.se[rows] == 0)).any():
            return FTest(), figures.notes[rows[absent.argmax()]] or "No test: there is no sampling error."
        if len(rows) == 1:  # so that it is the coefficient's own test, whatever its limits
            row = int(rows[0])
            return FTest(self._statistics[row] ** 2, 1, figures.df[row]), figures.notes[row]
        chosen = 1.0 * (rows[:, None] == np.arange(len(self)))
        place, domain = (int(each[0]) for each in assessment.locate(rows))
        clusters, of_design = (
            each[domain] for each in assessment.degrees_of_freedom(self._estimands[place].domains)
        )
        df, is_corrected = self._degrees_of_freedom(chosen, of_design), self.model.correct is not None
        if is_corrected and clusters < self["n"][rows[0]]:
            df = joint_df(df, of_design, len(rows))
        test = wald(
            figures.estimate[rows], self._covariance.times(chosen.T)[rows], df, hotelling=is_corrected
        )
        if test is None:
            return (
                FTest(),
                f"No test: the sample has too few degrees of freedom for {len(rows)} coefficients together.",
            )
        return test, figures.notes[rows[0]]
