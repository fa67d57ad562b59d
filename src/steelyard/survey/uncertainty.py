"""Standard errors and intervals by each variance method, or the reason why there are none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.arrays import Floats, Mask, divide
from steelyard.numerics.estimands import Difference, Estimand, Quantile
from steelyard.numerics.intervals import Spread
from steelyard.numerics.limits import limits
from steelyard.numerics.posterior import posterior_spread
from steelyard.survey import options
from steelyard.survey.replicate_weights import NAMED_METHODS
from steelyard.survey.replication import NoReplicates, Replication, Replicator
from steelyard.survey.state import State

VARIANCES = ("robust", "linearization", "posterior", *NAMED_METHODS, "replicates")


@dataclass
class Assessment:
    """One estimand's figures by domain."""

    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    df: Floats
    notes: list[str | None]
    deff: Floats

    def withhold(self, where: Mask, reason: str, *, keep_se: bool = False) -> None:
        for index in np.flatnonzero(where):
            self.lower[index] = self.upper[index] = np.nan
            self.notes[index] = reason
            if not keep_se:
                self.se[index] = self.deff[index] = np.nan


def replicator(state: State, variance: Any) -> Replicator | None:
    """The replicates that a variance method stands for, if any. Those that came with the data are the default."""
    supplied = state.origin.replicates
    if not isinstance(variance, Replication):
        options.choice("variance method", variance, VARIANCES)
    if supplied is None:
        if variance in ("replicates", "sdr", "jk2"):
            raise SteelyardError(f'variance="{variance}" is for a sample that was given `replicates`.')
        if variance in ("robust", "linearization", "posterior"):
            return None
        return Replicator(state, variance if isinstance(variance, Replication) else Replication(variance))
    if variance == "posterior":
        return None
    if variance not in ("robust", "replicates", supplied.method):
        raise SteelyardError(
            "This sample's design is known only through its replicate weights, so leave `variance` at its default."
        )
    return Replicator(state, None)


def assess(
    state: State, estimands: Sequence[Estimand], variance: Any, confidence: float
) -> tuple[str, list[Assessment]]:
    """The name of the variance method, and each estimand's figures."""
    weights, replicates = state.weights, replicator(state, variance)
    method = variance if replicates is None else replicates.method
    values = [estimand.value(weights) for estimand in estimands]
    smooth = [e if method == "posterior" else e.smooth(weights, value) for e, value in zip(estimands, values)]

    reason, note = state.origin.lone_reason, None
    variances: list[Floats] = []
    if method == "posterior":
        reason = "No posterior: some weights are negative." if weights.min() < 0 else None
    if replicates is not None and reason is None:
        try:
            variances, note = replicates.variance(smooth)
        except NoReplicates as failure:
            reason = str(failure)

    results = []
    for index, (estimand, value, target) in enumerate(zip(estimands, values, smooth)):
        scope = estimand.scope
        centre = value if target is estimand else target.value(weights)
        influence = target.influence(weights, centre)
        clusters, df = state.origin.design.support(scope)
        if state.origin.replicates is not None:
            df = np.full(scope.count, float(state.origin.replicates.df))
        elif replicates is not None:
            df = np.minimum(df, replicates.most_df)
        if reason is not None:
            spread = Spread.symmetric(np.full(scope.count, np.nan), df, confidence)
        elif method == "posterior":
            spread = posterior_spread(target, weights, centre, confidence)
        elif replicates is not None:
            spread = Spread.symmetric(variances[index], df, confidence)
        elif method == "robust":
            spread = state.robust.spread(target, centre, influence, df, confidence)
        else:
            scores = state.linearization.scores(influence, scope.domain, scope.count)
            spread = Spread.symmetric(scores.variance, df, confidence)

        exact = ~np.isnan(value) & _is_census(state, estimand)
        se, lower, upper = limits(estimand, value, centre, spread, weights, method, confidence, exact)
        deff = _design_effect(target, influence, spread.se**2, state)
        result = Assessment(value, se, lower, upper, spread.df, [note] * scope.count, deff)
        if reason is not None:
            result.withhold(np.ones(scope.count, bool), reason)
        else:
            _withhold_unsupported(result, estimand, influence, clusters, exact, state, method, confidence)
        results.append(result)
    return method, results


def _is_census(state: State, estimand: Estimand) -> Mask:
    """The domains that were observed whole."""
    scope, settled = estimand.scope, state.origin.certain[1]
    return scope.sum(scope.ones * ~settled) == 0 if settled.any() else np.zeros(scope.count, bool)


def _withhold_unsupported(
    result: Assessment,
    estimand: Estimand,
    influence: Floats,
    clusters: Floats,
    exact: Mask,
    state: State,
    method: str,
    confidence: float,
) -> None:
    scope = estimand.scope
    if (result.lower == result.upper).any():
        # No spread at all is believable only when calibration or a census removed it.
        idle = scope.sum(np.abs(influence)) == 0
        same = (result.lower == result.upper) & idle & ~exact
        result.withhold(
            same, "No interval: the respondents' values do not vary enough to give one.", keep_se=True
        )
    if isinstance(estimand, Quantile) and method == "robust":
        # Not even the extreme respondent is a limit if all are too likely to lie on one side of the quantile.
        beyond = (max(estimand.share, 1 - estimand.share) ** scope.rows > 1 - confidence) & ~exact
        result.withhold(beyond, "No interval: too few respondents for a quantile this far out.")
    single = (clusters == 1) & ~exact
    if isinstance(estimand, Difference):
        inner = state.origin.design.support(estimand.estimand.scope)[0]
        single = single | ((inner == 1) & ~_is_census(state, estimand.estimand))[estimand.signs != 0].any()
    unit = "is one respondent" if state.origin.design.stages[0].unit is None else "lies inside one cluster"
    if method != "posterior" or state.origin.design.stages[0].unit is None:
        result.withhold(single, f"No interval: the domain {unit}.")
    result.withhold(np.isnan(result.estimate), "No estimate: its denominator is 0.")
    result.estimate = np.where(scope.rows == 0, np.nan, result.estimate)
    result.withhold(scope.rows == 0, "No estimate: no respondent has a value.")


def _design_effect(estimand: Estimand, influence: Floats, variance: Floats, state: State) -> Floats:
    """The variance over that of a simple random sample of as many respondents from the domain.

    That sample has a finite population correction only if the design has one.
    """
    scope, weights = estimand.scope, state.weights
    rows, size = scope.rows, scope.dot(weights, scope.ones)
    weighted = weights * influence
    squares = scope.dot(weighted, influence) - divide(scope.sum(weighted) ** 2, size)
    population = size * state.units_per_weight
    remaining = np.where(population > rows * 1.001, 1 - divide(rows, population), 1)
    simple = remaining * size * divide(squares, rows - 1)
    return variance / np.where(simple > 1e-12 * divide(scope.sum(weighted) ** 2, rows), simple, np.nan)
