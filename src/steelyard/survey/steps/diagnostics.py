"""Tables that describe the response, the targets and the weights."""

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.weighting.replicate import FULL_SAMPLE
from steelyard.survey.data.table import Table
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.matching import uncentred
from steelyard.survey.steps.nonresponse import NonresponseStep
from steelyard.survey.steps.pipeline import Pipeline


def adjustment(pipeline: Pipeline) -> NonresponseStep | None:
    return next(iter(pipeline.of_kind(NonresponseStep)), None)


def response_rates(pipeline: Pipeline) -> Table:
    data, step = pipeline.data, None if pipeline.awaits_adjustment else adjustment(pipeline)
    rows = []
    for basis, weights in (("unweighted", np.ones(len(data.weights))), ("weighted", data.weights)):
        indicator = np.nan
        if step is not None:
            # A propensity model is fitted to the units of known eligibility alone.
            others = data.status.nonrespondent if step.options["propensity"] else data.status.lost
            indicator = _r_indicator(step.chances, weights * (data.status.respondent | others))
        rows.append({"basis": basis, **data.status.rates(weights), "r_indicator": indicator})
    return Table.of_rows(rows)


def _r_indicator(chances: Floats, weights: Floats) -> float:
    """One less twice the standard deviation of the response propensities (Schouten, Cobben and Bethlehem, 2009)."""
    deviations = chances - np.average(chances, weights=weights)
    return float(1 - 2 * np.sqrt(np.average(deviations**2, weights=weights)))


def classes(pipeline: Pipeline) -> Table:
    if (step := adjustment(pipeline)) is None or step.classes is None:
        raise SteelyardError("This sample has no weighting classes. adjust_nonresponse makes them.")
    return step.classes


def balance(pipeline: Pipeline) -> Table:
    if not (steps := pipeline.of_kind(CalibrationStep)):
        raise SteelyardError("This sample has no targets. calibrate sets them.")
    rows, ranged = [], any((step.operation.low < step.operation.high).any() for step in steps)
    for step in steps:
        operation = step.operation
        before, after = (
            uncentred(step.constraints, operation.matrix.dot(weights * operation.counted))
            for weights in (pipeline.incoming(step), pipeline.current)
        )
        from_sample = operation.sample_totals(FULL_SAMPLE) if operation.estimated.any() else operation.low
        for each, estimated, start, end in zip(step.constraints, from_sample, before, after):
            low, high = (estimated, estimated) if np.isnan(each.low) else (each.low, each.high)
            target = float(np.clip(end, low, high)) if each.kind == "range" else low
            row = {"kind": each.kind, "variable": each.variable, "level": each.level, "target": target}
            rows.append(
                row | ({"low": low, "high": high} if ranged else {}) | {"before": start, "after": end}
            )
    return Table.of_rows(rows)


def stages(pipeline: Pipeline) -> dict[str, Floats]:
    """The respondents' weights from the design and after each step, by a name that is unique."""
    out = {"design": pipeline.data.weights}
    for step in (step for step in pipeline.steps if step.listed and step.moves_weights):
        repeats = sum(name.startswith(step.name) for name in out)
        out[f"{step.name} {repeats + 1}" if repeats else step.name] = step.weights
    return {name: weights[pipeline.data.status.respondent] for name, weights in out.items()}


def weight_summary(pipeline: Pipeline) -> Table:
    rows = []
    for name, weights in stages(pipeline).items():
        effective = weights.sum() ** 2 / (weights @ weights)
        quantiles = dict(
            zip(("min", "q25", "median", "q75", "max"), np.quantile(weights, [0, 0.25, 0.5, 0.75, 1]))
        )
        rows.append(
            {"step": name, "n": len(weights), "sum": weights.sum(), **quantiles}
            | {"kish_effect": len(weights) / effective, "effective_n": effective}
        )
    return Table.of_rows(rows)
