"""Tables that describe the response, the targets and the weights."""

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.arrays import Floats
from steelyard.numerics.resampling import SAMPLE
from steelyard.survey.matching import uncentred
from steelyard.survey.state import State
from steelyard.survey.table import Table


def response_rates(state: State) -> Table:
    origin = state.origin
    rows = []
    for basis, weights in (("unweighted", np.ones(len(origin.weights))), ("weighted", origin.weights)):
        rows.append(
            {"basis": basis, **origin.status.rates(weights), "r_indicator": _r_indicator(state, weights)}
        )
    return Table.of_rows(rows)


def _r_indicator(state: State, weights: Floats) -> float:
    """One less twice the standard deviation of the response propensities that the adjustment fitted."""
    if state.response is None:
        return np.nan
    status, chances = state.origin.status, state.response.chances
    # A propensity model is fitted to the units of known eligibility alone.
    weights = weights * (
        status.respondent | (status.nonrespondent if state.response.options["propensity"] else status.lost)
    )
    return float(
        1 - 2 * np.sqrt(np.average((chances - np.average(chances, weights=weights)) ** 2, weights=weights))
    )


def classes(state: State) -> Table:
    if state.response is None or state.response.classes is None:
        raise SteelyardError("This sample has no weighting classes. `adjust_nonresponse` makes them.")
    return state.response.classes


def balance(state: State) -> Table:
    calibrations = [
        (index, step) for index, step in enumerate(state.calibrations) if not step.operation.trims
    ]
    if not calibrations:
        raise SteelyardError("This sample has no targets. `calibrate` sets them.")
    rows = []
    for index, step in calibrations:
        operation = step.operation
        before = state.calibrations[index - 1].weights if index else state.adjusted
        totals = [
            uncentred(step.rows, operation.matrix.dot(weights * operation.counted))
            for weights in (before, state.current)
        ]
        estimated = operation.sample_totals(SAMPLE) if operation.estimated.any() else operation.low
        for row, guess, start, end in zip(step.rows, estimated, *totals):
            low, high = (guess, guess) if np.isnan(row.low) else (row.low, row.high)
            target = float(np.clip(end, low, high)) if row.kind == "range" else low
            rows.append(
                {"kind": row.kind, "variable": row.variable, "level": row.level, "target": target}
                | (
                    {"low": low, "high": high}
                    if any((s.operation.low < s.operation.high).any() for _, s in calibrations)
                    else {}
                )
                | {"before": start, "after": end}
            )
    return Table.of_rows(rows)


def stages(state: State) -> dict[str, Floats]:
    """The respondents' weights from the design and after each step, by a name that is unique."""
    out = {"design": state.origin.weights}
    for step in state.steps:
        repeats = sum(name.startswith(step.name) for name in out)
        out[f"{step.name} {repeats + 1}" if repeats else step.name] = step.weights
    return {name: weights[state.origin.status.respondent] for name, weights in out.items()}


def weight_summary(state: State) -> Table:
    rows = []
    for name, weights in stages(state).items():
        effective = weights.sum() ** 2 / (weights @ weights)
        quantiles = dict(
            zip(("min", "q25", "median", "q75", "max"), np.quantile(weights, [0, 0.25, 0.5, 0.75, 1]))
        )
        rows.append(
            {"step": name, "n": len(weights), "sum": weights.sum(), **quantiles}
            | {"kish_effect": len(weights) / effective, "effective_n": effective}
        )
    return Table.of_rows(rows)
