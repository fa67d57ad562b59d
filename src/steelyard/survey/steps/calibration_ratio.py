"""The combined and the separate ratio estimator: which one the targets ask for, and whether the sample allows it."""

import math
from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from steelyard.errors import Option, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Mask, sums
from steelyard.numerics.weighting.ratio import RatioCalibration
from steelyard.survey.data.frame import Frame, rows_of, show
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.targets import Targets
from steelyard.survey.steps.constrained import operation_on
from steelyard.survey.steps.matching import Constraint, level_codes, match_targets

_AGREE = 1e-9  # sums that differ by less than this, in ratio, differ by rounding alone
_RATIO = Option("method", "ratio")


def size_and_group(targets: Targets) -> tuple[str, str | None]:
    """The column x, and for the separate estimator the column of groups."""
    others = {
        "counts": targets.counts,
        "quantiles": targets.quantiles,
        "a range": targets.ranges,
        "a standard error": any(targets.standard_errors.values()),
    }
    if unusable := [kind for kind, found in others.items() if found]:
        raise SteelyardError(
            t"{_RATIO} meets the total of one column and nothing else, but the targets also have {listing(unusable)}. "
            t"Leave those out, or use another method."
        )
    columns = list(dict.fromkeys([*targets.totals, *(name for name, _ in targets.totals_by)]))
    if len(columns) != 1 or len(targets.totals_by) > 1:
        found = [*targets.totals, *(f"{name} by {group}" for name, group in targets.totals_by)]
        raise SteelyardError(
            t"{_RATIO} needs one column's total, for the combined ratio estimator, or its totals by one column of "
            t"groups, for the separate one. The targets have {listing(found) if found else 'no total'}."
        )
    if not targets.totals_by:
        return columns[0], None
    (((name, group), parts),) = targets.totals_by.items()
    summed = math.fsum(parts.values())
    if not math.isclose(targets.totals.get(name, summed), summed, rel_tol=_AGREE):
        raise SteelyardError(
            t"The totals of {name:column} by {group:column} sum to {show(summed)}, but its total is "
            t"{show(targets.totals[name])}. Correct them, or keep one."
        )
    return name, group


def ratio_operation(
    data: SampleData, frame: Frame, targets: Targets, incoming: Floats, counted: Mask, *, keep_certain: bool
) -> tuple[RatioCalibration, list[Constraint]]:
    name, group = size_and_group(targets)
    x = np.where(counted, frame.numbers(name, counted), 0)
    if x.min() < 0:
        raise SteelyardError(
            t"The ratio estimator needs a size of 0 or more, but {name:column} is negative in {rows_of(x < 0)}. "
            t"Correct it, or use {Option('method', 'linear')}."
        )
    if group is None:
        used, groups = Targets(totals=targets.totals), np.zeros(len(x), np.intp)
    else:
        used = Targets(totals_by=targets.totals_by)
        groups = level_codes(frame, group, targets.totals_by[name, group], counted, counts=False)
    matrix, constraints = match_targets(frame, used, counted, [], data.weights)
    held = data.enumerated & counted & keep_certain
    if held.any():  # a group that is all certainty units has no others to meet its total
        held &= (sums(groups, counted & ~held, len(constraints)) > 0).take(groups)
    common = operation_on(data, matrix, constraints, counted, method="ratio")
    settings = {field.name: getattr(common, field.name) for field in fields(common)}
    operation = RatioCalibration(**settings, x=x, groups=groups, held=held)
    _refuse_unreachable(operation, constraints, incoming)
    return operation, constraints


def _refuse_unreachable(operation: RatioCalibration, constraints: list[Constraint], incoming: Floats) -> None:
    left, found = operation.sides(incoming)
    void = (operation.low == 0) & (left == 0) & (found == 0) & (operation.low != 0).any()
    if not (bad := ~void & ((left <= 0) | (found <= 0))).any():
        return
    first = bad.argmax()
    constraint, rows = constraints[first], operation.counted & (operation.groups == first)
    if constraint.low <= 0:
        raise SteelyardError(t"The ratio estimator needs a total above 0, but the target is {constraint}.")
    if left[first] <= 0:
        raise SteelyardError(
            t"The certainty units alone give {show(constraint.low - left[first])}, which leaves the others nothing of "
            t"{constraint}. Correct the target, or leave out `keep_certain`."
        )
    remedy = (
        "Merge that group with another, in the data and in the targets"
        if constraint.level
        else "Use another size"
    )
    raise SteelyardError(
        t"No ratio can reach {constraint}: {constraint.variable:column} is 0 for every respondent that could meet "
        t"it ({rows_of(rows & ~operation.held)}). {remedy}."
    )


def ratio_notes(
    operation: RatioCalibration,
    constraints: list[Constraint],
    weights: Floats,
    size: float | None,
    keep_certain: bool,
) -> Iterator[str]:
    if size is not None:
        yield (
            f"The ratio estimator does not use the population size ({show(size)}). The weights sum to "
            f"{weights.sum():,.1f}."
        )
    if keep_certain and not operation.certain.any():
        yield "The design marks no certainty units, so every weight was scaled."
    if keep_certain and (operation.counted & operation.certain & ~operation.enumerated).any():
        yield "Certainty units in strata with nonresponse stand for others too, so their weights were scaled."
    groups, count = operation.groups, len(constraints)
    moving = sums(groups, operation.counted & ~operation.held, count)
    sampled = sums(groups, operation.counted & ~operation.enumerated, count)
    void = (operation.low == 0) & (moving > 0)
    for which, remark in (
        (void, "there is no ratio, since the total is 0, and the weights were left as they were"),
        (~void & (moving == 1) & (sampled == 1), "the ratio rests on one respondent, whose residual is 0"),
    ):
        if levels := [
            constraints[place].level for place in np.flatnonzero(which) if constraints[place].level
        ]:
            yield f"Where {listing(levels)}, {remark}."
