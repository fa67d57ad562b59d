"""Standard errors and intervals by each variance method, or the reason why there are none."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from steelyard.errors import Option, SteelyardError
from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand, Evidence
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import within
from steelyard.numerics.variance.covariance import (
    Covariance,
    Linearised,
    Posterior,
    Replicated,
    Rescaled,
    WithItemErrors,
)
from steelyard.numerics.variance.posterior import posterior_spread, with_imputation
from steelyard.numerics.variance.significance import t_statistics
from steelyard.survey.data import checks
from steelyard.survey.data.replicate_weights import NAMED_METHODS
from steelyard.survey.estimates import imputed
from steelyard.survey.estimates.replication import NoReplicates, Replication, Replicator
from steelyard.survey.steps.calibration import check_posterior
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.treated import Restoring

WITHOUT_REPLICATES = ("robust", "linearization", "posterior")
VARIANCES = (*WITHOUT_REPLICATES, *NAMED_METHODS, "replicates")
DO_NOT_VARY = "No interval: the respondents' values do not vary enough to give one."
_CENSUS = (
    1.001  # a domain with no more units than this times its respondents has no sampling fraction to speak of
)
_CANCELLED = 1e-12


@dataclass
class Figures:
    """The figures of some estimates, and why any are absent.

    `below` and `above` are the limits less the estimate, before the bounds `least` and `most` cut them short.
    A bound on one estimate does not narrow the error of a function of several, so functions start from those.
    """

    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    df: Floats
    deff: Floats
    notes: Any  # an array of texts, with None where there is nothing to say
    below: Floats
    above: Floats
    least: Floats
    most: Floats

    @classmethod
    def joined(cls, parts: Sequence[Figures]) -> Figures:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def allow_for_treatment(self, untreated: Figures) -> None:
        """Winsorized values hide the bias of the treatment, and the original ones overstate what is left of the error.

        So the variance is the mean of the two. On the side that was cut, the limit stays where it was untreated.
        The other lies midway.
        """
        cut, usable = untreated.estimate - self.estimate, ~np.isnan(self.lower + untreated.lower)
        se = np.sqrt((self.se**2 + np.fmax(untreated.se, self.se) ** 2) / 2)
        self.deff, self.se = self.deff * np.where(self.se > 0, divide(se, self.se), 1) ** 2, se
        for side, own, theirs in ((-1, self.below, untreated.below), (1, self.above, untreated.above)):
            now, before = side * own, side * (theirs + cut)
            reach = np.where(side * cut > 0, np.maximum(now, before), np.maximum((now + before) / 2, now / 2))
            own[usable] = side * reach[usable]
        limits = within(
            (self.least, self.most), self.estimate, self.estimate + self.below, self.estimate + self.above
        )
        self.lower[usable], self.upper[usable] = (limit[usable] for limit in limits)

    def t_statistics(self, null: Floats | float, confidence: float) -> Floats:
        """|t| for the null value, on the scale of the limit towards it. NaN where the interval is absent or a point.

        A bound that cut the limit short counts only if it alone rules the null value out.
        """
        distance = self.estimate - null
        reach = np.where(distance > 0, -self.below, self.above)
        cut = np.where(distance > 0, self.estimate - self.lower, self.upper - self.estimate)
        reach = np.where((cut < np.abs(distance)) == (reach < np.abs(distance)), reach, cut)
        return t_statistics(distance, np.where(self.lower < self.upper, reach, np.nan), self.df, confidence)

    def withhold(self, where: Mask, reason: str, *, keep_se: bool = False) -> None:
        if where.any():
            self.lower[where] = self.upper[where] = self.below[where] = self.above[where] = np.nan
            self.notes[where] = [reason]
            if not keep_se:
                self.se[where] = self.deff[where] = np.nan


def replicator(pipeline: Pipeline, variance: Any) -> Replicator | None:
    """The replicates that a variance method stands for, if any. Those that came with the data are the default."""
    supplied = pipeline.data.replicates
    if not isinstance(variance, Replication):
        checks.choice("variance", variance, VARIANCES, "variance method")
    if supplied is None:
        if variance in ("replicates", "sdr", "jk2"):
            raise SteelyardError(
                t"{Option('variance', variance)} is for a sample that was given `replicates`."
            )
        if variance == "posterior":
            check_posterior(pipeline)
        if variance in WITHOUT_REPLICATES:
            return None
        return Replicator(pipeline, variance if isinstance(variance, Replication) else Replication(variance))
    if variance == "posterior":
        return None
    if variance not in ("robust", "replicates", supplied.method):
        raise SteelyardError(
            "This sample's design is known only through its replicate weights, so leave `variance` at its default."
        )
    return Replicator(pipeline, None)


def method_df(pipeline: Pipeline, method: str, replicates: Replicator | None, df: Floats) -> Floats:
    """The degrees of freedom that a variance method has where the design has `df`."""
    if method == "posterior":
        return np.full(len(df), np.inf)
    if (supplied := pipeline.data.replicates) is not None:
        return np.full(len(df), float(supplied.df))
    return df if replicates is None else np.minimum(df, replicates.most_df)


class Assessment:
    """Some estimands of one sample under one variance method: their `figures`, end to end, and their covariance."""

    def __init__(
        self,
        pipeline: Pipeline,
        estimands: Sequence[Estimand],
        variance: Any,
        confidence: float,
        *,
        treated: bool = True,
    ) -> None:
        self.estimands, self.confidence = estimands, confidence
        self._starts = np.cumsum([0, *(estimand.domains.count for estimand in estimands)])
        replicates = replicator(pipeline, variance)
        self.method: str = variance if replicates is None else replicates.method
        if self.method == "robust" and any(estimand.needs_textbook_variance for estimand in estimands):
            self.method = "linearization"
        values = [estimand.value(pipeline.weights) for estimand in estimands]
        self._proxies = [
            estimand if self.method == "posterior" else estimand.proxy(value)
            for estimand, value in zip(estimands, values)
        ]
        self.pipeline, self._followed = imputed.following_donors(pipeline, estimands, self._proxies)
        self._replicator = replicates and replace(replicates, pipeline=self.pipeline)
        self._reason: str | None = pipeline.data.lone_reason
        self._replicated: Replicated | None = None
        self._note: str | None = None
        if self.method == "posterior":
            self._reason = "No posterior: some weights are negative." if pipeline.weights.min() < 0 else None
        elif self._replicator is not None and self._reason is None:
            try:
                self._replicated, self._note = self._replicator.replicated(self._followed)
            except NoReplicates as failure:
                self._reason = failure.message
        self._plain: list[Floats] = []  # each proxy's variance before any correction
        self.figures = Figures.joined([self._assess(*each) for each in zip(estimands, values, self._proxies)])
        self.untreated: Assessment | None = None  # that of the same estimands before any winsorizing
        if treated and any(name in pipeline.removed for each in estimands for name in each.sources.values()):
            twins = [each.given(pipeline.untreated) for each in estimands]
            if self._replicator is not None:  # which would treat them again
                pipeline = pipeline.then(Restoring.of(pipeline))
            self.untreated = Assessment(pipeline, twins, variance, confidence, treated=False)
            self.figures.allow_for_treatment(self.untreated.figures)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """A value for each estimate, as an array for each estimand. With margins, their lengths differ."""
        return np.split(values, self._starts[1:-1])

    def locate(self, rows: Ints) -> tuple[Ints, Ints]:
        """The estimand of each estimate, and its domain there. The row -1 has the estimand -1."""
        estimand = np.searchsorted(self._starts, rows, side="right") - 1
        return estimand, rows - self._starts[estimand]

    @property
    def replicate_count(self) -> int:
        return 0 if self._replicated is None else len(self._replicated.scales)

    @property
    def is_cut_short(self) -> bool:
        """Whether a bound took the place of one of the robust method's limits."""
        figures = self.figures
        moved = (figures.lower - figures.estimate > figures.below) | (
            figures.upper - figures.estimate < figures.above
        )
        return self.method == "robust" and bool(moved.any())

    @property
    def proxies(self) -> Sequence[Estimand]:
        """The smooth estimands whose variances give the intervals."""
        return self._followed

    @property
    def replicated(self) -> Replicated | None:
        return self._replicated

    @property
    def signs(self) -> Floats:
        """-1 for each estimate that falls as its proxy rises, and else 1."""
        signs = [
            -1 if own.falls_with_proxy and proxy is not own else 1
            for proxy, own in zip(self._proxies, self.estimands)
        ]
        return np.repeat(signs, np.diff(self._starts))

    def linearised_variance(self) -> Floats:
        """Each proxy's, whatever the method."""
        if self.method in ("robust", "linearization"):
            return np.concatenate(self._plain)
        weights, scores = self.pipeline.weights, self.pipeline.linearization.scores
        return np.concatenate(
            [
                scores(each.linearised(weights, each.value(weights)), each.domains).variance
                for each in self._followed
            ]
        )

    def covariance(self) -> Covariance:
        weights, plain = self.pipeline.weights, np.concatenate(self._plain)
        inner: Covariance
        if self.method == "posterior":
            inner = Posterior(self._proxies, weights)
            plain = inner.variance()
        elif self._replicated and self.pipeline.imputed:
            inner = WithItemErrors(self._followed, weights, self.pipeline.linearization, self._replicated)
        else:
            inner = self._replicated or Linearised(self._followed, weights, self.pipeline.linearization)
        return Rescaled(inner, plain, self.figures.se, self.signs)

    def degrees_of_freedom(self, domains: Domains) -> tuple[Floats, Floats]:
        """The clusters that hold each domain's rows, and the degrees of freedom that this method has there."""
        clusters, df = self.pipeline.data.design.support(domains)
        return clusters, method_df(self.pipeline, self.method, self._replicator, df)

    def _assess(self, estimand: Estimand, value: Floats, proxy: Estimand) -> Figures:
        pipeline, domains, confidence = self.pipeline, estimand.domains, self.confidence
        weights, start = pipeline.weights, self._starts[len(self._plain)]
        centre = value if proxy is estimand else proxy.value(weights)
        influence = self._followed[len(self._plain)].linearised(weights, centre)
        clusters, df = self.degrees_of_freedom(domains)
        df = estimand.degrees_of_freedom(df)
        plain = np.full(domains.count, np.nan)
        if self._reason is not None:
            spread = Spread.symmetric(plain, df, confidence)
        elif self.method == "posterior":
            spread = posterior_spread(proxy, weights, centre, confidence)
            if pipeline.imputed:
                spread = with_imputation(spread, pipeline.linearization, influence, domains)
        elif self._replicated is not None:
            plain = self._replicated.variance[start : start + domains.count]
            if pipeline.imputed and pipeline.linearization.has_item_errors:
                plain = plain + pipeline.linearization.scores(influence, domains).of_items
            spread = Spread.symmetric(plain, df, confidence)
        else:
            scores = pipeline.linearization.scores(influence, domains)
            plain = scores.variance
            if self.method == "robust" and not estimand.corrects_itself:
                spread = pipeline.robust.spread(proxy, centre, influence, scores, df, confidence)
            else:
                spread = Spread.symmetric(plain, df, confidence)
        self._plain.append(plain)

        evidence = Evidence(
            weights, value, centre, spread, self.method, confidence, self._census(estimand, value)
        )
        deff = self.design_effect(domains, influence.weight, spread.se**2)
        figures = self._figures(estimand, evidence, deff)
        if self._reason is not None:
            figures.withhold(np.ones(domains.count, bool), self._reason)
        else:
            self._withhold_unsupported(figures, estimand, evidence, influence.weight, clusters)
        return figures

    def _figures(self, estimand: Estimand, evidence: Evidence, deff: Floats) -> Figures:
        value, (se, lower, upper) = evidence.value, estimand.limits(evidence)
        below, above, notes = lower - value, upper - value, np.full(len(value), None)
        notes[:] = [self._note]
        if self.method == "robust":
            least, most = (bound.clip(*estimand.possible) for bound in estimand.bounds(evidence))
            lower, upper = within((least, most), value, lower, upper)
        else:
            least, most = (np.full(len(value), end, float) for end in estimand.possible)
            lower, upper = lower.clip(least, most), upper.clip(least, most)
        return Figures(value, se, lower, upper, evidence.spread.df, deff, notes, below, above, least, most)

    def _census(self, estimand: Estimand, value: Floats) -> Mask:
        """The domains that were observed whole."""
        domains, enumerated = estimand.domains, self.pipeline.data.enumerated
        if not enumerated.any():
            return np.zeros(domains.count, bool)
        enumerated = enumerated & ~imputed.rows(self.pipeline, estimand)
        return ~np.isnan(value) & (domains.sum(domains.ones * ~enumerated) == 0)

    def _withhold_unsupported(
        self, figures: Figures, estimand: Estimand, evidence: Evidence, influence: Floats, clusters: Floats
    ) -> None:
        domains, sampled = estimand.domains, ~evidence.census
        if (no_width := figures.lower == figures.upper).any():
            # No spread at all is believable only when calibration or a census removed it.
            figures.withhold(
                no_width & sampled & (domains.sum(np.abs(influence)) == 0), DO_NOT_VARY, keep_se=True
            )
        if unsupported := estimand.unsupported(evidence):
            figures.withhold(*unsupported)
        clustered = self.pipeline.data.design.stages[0].unit is not None
        if not (clustered and self.method == "posterior"):
            lone = "lies inside one cluster" if clustered else "is one respondent"
            figures.withhold((clusters == 1) & sampled, f"No interval: the domain {lone}.")
        figures.withhold(np.isnan(figures.estimate), f"No estimate: {estimand.undefined}.")
        figures.estimate = np.where(domains.respondents == 0, np.nan, figures.estimate)
        figures.withhold(domains.respondents == 0, "No estimate: no respondent has a value.")

    def design_effect(self, domains: Domains, influence: Floats, variance: Floats) -> Floats:
        """The variance over that of a simple random sample of as many respondents from the domain (Kish, 1965).

        That sample has a finite population correction only if the design has one.
        """
        weights, count = self.pipeline.weights, domains.respondents
        size, weighted = domains.size(weights), weights * influence
        squares = domains.dot(weighted, influence) - divide(domains.sum(weighted) ** 2, size)
        population = size * self.pipeline.units_per_weight
        correction = np.where(population > count * _CENSUS, 1 - divide(count, population), 1)
        simple = correction * size * divide(squares, count - 1)
        return variance / np.where(
            simple > _CANCELLED * divide(domains.sum(weighted) ** 2, count), simple, np.nan
        )
