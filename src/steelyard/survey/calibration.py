"""The calibration and trimming steps."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, SteelyardWarning, listing
from steelyard.numerics.arrays import Mask
from steelyard.numerics.calibration import FREE, Calibration
from steelyard.numerics.problem import Calibrated, Unreachable
from steelyard.numerics.resampling import SAMPLE
from steelyard.numerics.weighted_dirichlet import CAP, Dirichlet
from steelyard.survey import options
from steelyard.survey.conflicts import explain
from steelyard.survey.frame import names, rows_of, show
from steelyard.survey.matching import Row, centred_targets, constraints, uncentred
from steelyard.survey.state import CalibrationStep, State
from steelyard.survey.targets import Targets

METHODS = ("dirichlet", "linear", "raking", "logit")
SAME_LIST = (
    0.01  # a list whose size is this close to the sum of the design weights is the one that was sampled
)
FAR_MORE = 2  # weights that sum to this many times 100 are not those of a population of 100
WORTH_TELLING = 0.01  # the numerical error of a Dirichlet mean above which a note gives it


def calibrate(state: State, targets: Targets, given: dict[str, Any]) -> CalibrationStep:
    """`given` holds the options of `Sample.calibrate`."""
    if not isinstance(targets, Targets):
        raise SteelyardError(f"`targets` must be a steelyard.Targets, not {type(targets).__name__}.")
    frame, method = state.origin.frame, options.choice("method", given["method"], METHODS)
    ratio_bounds, weight_bounds = (options.pair(name, given[name]) for name in ("bounds", "weight_bounds"))
    _refuse_unusable(
        targets, given, np.fmax(ratio_bounds[0], weight_bounds[0]), min(ratio_bounds[1], weight_bounds[1])
    )
    if state.current.min() < 0:
        raise SteelyardError(
            f"The incoming weights are negative in {rows_of(state.current < 0)}. Bound the earlier calibration."
        )
    _refuse_percentages(targets, state)
    counted = _counted(state, targets)
    shape = list(targets.shape) if given["shape"] is None else names(given["shape"] or None)
    if shape and targets.size is None:
        raise SteelyardError("`shape` needs the population size. Give the targets a `size`.")
    sampled = state.origin.weights * (counted | state.origin.status.lost)
    matrix, rows = constraints(frame, targets, counted, shape, sampled)

    penalty = None
    if given["penalty"] is not None:
        penalty = np.where(counted, frame.numbers(given["penalty"], counted), 1.0)
        if penalty.min() <= 0:
            raise SteelyardError(
                f"The penalty {given['penalty']!r} must be above 0, but is not in {rows_of(penalty <= 0)}."
            )
    distance: str | Dirichlet = method
    if method == "dirichlet":
        margins = np.array([row.kind in ("size", "count") for row in rows])
        distance = Dirichlet(given["cap"], given["variant"] == "paper", margins, given["keep_scale"])
    household = given["household"]
    operation = replace(
        _operation(state, matrix, rows, counted, distance),
        design=sampled,
        ratio_bounds=ratio_bounds,
        weight_bounds=weight_bounds,
        penalty=penalty,
        keep_scale=given["keep_scale"],
        households=None if household is None else frame.crossed(names(household), counted).codes,
    )
    if method == "dirichlet" and given["variant"] is None and operation.burdened_by_certainty(state.current):
        operation = replace(operation, certain=operation.settled)
        result = replace(_solve(state, operation, rows), released=True)
    else:
        result = _solve(state, operation, rows)
    notes = _notes(result)
    if (negative := result.weights < 0).any():
        if np.isinf([ratio_bounds[0], weight_bounds[0]]).all():
            _refuse_extrapolation(operation, rows)
        notes.append(
            f"{int(negative.sum()):,} of the weights are negative, down to {result.weights.min():.4g}. To prevent it, "
            'give `bounds` or `weight_bounds`, or use the default method="dirichlet".'
        )
        warnings.warn(notes[-1], SteelyardWarning, stacklevel=3)
    operation = operation.with_range_errors(result)
    recorded = given | {"targets": targets, "shape": shape}
    return CalibrationStep("calibration", recorded, tuple(notes), result.weights, operation, result, rows)


def trim(state: State, lower: float | None, upper: float | None) -> CalibrationStep:
    """Rake within the bounds to the totals that the weights now give: the calibrated ones, or else their sum."""
    bounds = options.pair("(lower, upper)", (lower, upper))
    if bounds == FREE:
        raise SteelyardError("Trimming needs `lower`, `upper` or both.")
    if state.calibrations:
        last = state.calibrations[-1]
        keep = np.array([row.kind != "shape" for row in last.rows])
        rows = [row for row in last.rows if row.kind != "shape"]
        matrix = last.operation.matrix.rows(keep)
        counted = last.operation.counted
        households = last.operation.households
        before = state.calibrations[-2].weights if len(state.calibrations) > 1 else state.adjusted
        floor, ceiling = (
            FREE[i] if end is None else end for i, end in enumerate(last.operation.bounds(before, SAMPLE))
        )
        ceiling = ceiling if last.result.cap is None else np.minimum(ceiling, last.result.cap)
        held = last.operation.certain if last.operation.trims else last.result.slopes == 0
    else:
        counted, households, (floor, ceiling) = state.origin.status.respondent, None, FREE
        matrix, rows = constraints(state.origin.frame, Targets(size=1), counted, [], state.current)
        held = state.origin.certain[1]
    counted = counted & (state.current != 0)
    totals = uncentred(rows, matrix.dot(state.current * counted)).tolist()
    rows = [replace(row, low=total, high=total, variance=0.0) for row, total in zip(rows, totals)]
    operation = _operation(state, matrix, rows, counted, "raking")
    operation = replace(
        operation,
        weight_bounds=bounds,
        households=households,
        trims=True,
        limits=(floor, ceiling),
        certain=held,
    )
    result = _solve(state, operation, rows)
    outside = int((counted & ((state.current < bounds[0]) | (state.current > bounds[1]))).sum())
    notes = (f"{outside:,} of the weights lay outside the bounds and were trimmed.",) * (outside > 0)
    return CalibrationStep(
        "trimming", {"lower": lower, "upper": upper}, notes, result.weights, operation, result, rows
    )


def _refuse_unusable(targets: Targets, given: dict[str, Any], lower: float, upper: float) -> None:
    method = given["method"]
    if given["variant"] is not None:
        options.choice("variant", given["variant"], ["paper"])
    for name, owner in (("cap", "dirichlet"), ("variant", "dirichlet"), ("penalty", "linear")):
        if given[name] is not None and method != owner:
            raise SteelyardError(
                f'`{name}` belongs to method="{owner}", and method="{method}" cannot honour it.'
            )
    if given["cap"] is not None and not np.array_equal(given["cap"], np.inf):
        options.between("cap", given["cap"], 1, np.inf)
    if method == "dirichlet" and targets.size is None:
        raise SteelyardError("The Dirichlet method needs the population size. Give the targets a `size`.")
    if method != "dirichlet" and targets.ranges:
        raise SteelyardError(
            f'The total of {listing(targets.ranges)} is a range, which method="{method}" cannot honour. '
            'Use method="dirichlet", or give a total.'
        )
    if method == "logit" and not np.isfinite([lower, upper]).all():
        raise SteelyardError(
            'method="logit" needs a lower and an upper bound. Give `bounds` or `weight_bounds`.'
        )


def _refuse_extrapolation(operation: Calibration, rows: list[Row]) -> None:
    """Negative weights can give a mean beyond every respondent's value, but such a target is nearly always a slip."""
    for row, column in zip(rows[operation.matrix.split :], operation.matrix.dense):
        if not (operation.sized and row.kind == "total"):
            continue
        values, mean = column[operation.counted] + row.centre, row.low / rows[0].low
        rounding = 1e-9 * abs(mean - row.centre) + 1e-15 * abs(mean)
        if not values.min() - rounding <= mean <= values.max() + rounding:
            raise SteelyardError(
                f"The targets cannot be reached (infeasible) without negative weights: with {row}, the mean "
                f"would be {mean:.6g}, but can only lie between {values.min():.6g} and "
                f"{values.max():.6g}. Check its units, or allow negative weights with a lower bound below 0."
            )


def _refuse_percentages(targets: Targets, state: State) -> None:
    if targets.may_be_percentages and (total := state.current.sum()) > FAR_MORE * 100:
        raise SteelyardError(
            f"Every margin sums to {show(targets.size or 0)}, but the weights sum to {total:,.0f}, so the figures "
            "could be percentages or counts. Give the population `size`."
        )


def _counted(state: State, targets: Targets) -> Mask:
    """The rows that stand for the population of the targets."""
    origin, status = state.origin, state.origin.status
    # A row whose weight is 0 may have one in the replicates that came with the data.
    weighted = (state.current > 0) | ((origin.weights == 0) & (status.respondent | status.ineligible))
    covers, sizes = targets.covers, ""
    if covers == "auto":
        total, size = origin.weights.sum(), targets.size or 0
        covers = "frame" if abs(size - total) <= SAME_LIST * total else None
        sizes = f" The list has {show(size)} units, and the design weights sum to {total:,.0f}."
    if covers == "frame" or not status.ineligible.any():
        return weighted
    if covers is None:
        raise SteelyardError(
            f"The sample has ineligible units ({rows_of(status.ineligible)}), so say which population the targets "
            f'describe: covers="frame" if they include such units, or covers="eligible" if not.{sizes}'
        )
    return weighted & status.respondent


def _operation(
    state: State, matrix: Any, rows: list[Row], counted: Mask, method: str | Dirichlet
) -> Calibration:
    (low, high), variance = centred_targets(rows), np.array([row.variance for row in rows])
    certain, settled = state.origin.certain
    return Calibration(
        matrix=matrix,
        low=low,
        high=high,
        variance=variance,
        sized=rows[0].kind == "size",
        counted=counted,
        method=method,
        design=state.origin.weights,
        certain=certain,
        settled=settled,
        uncertainty=variance * [row.kind == "estimate" for row in rows],
        estimated=np.isnan(low),
        numeric=np.array([row.kind in ("total", "estimate", "range", "shape") for row in rows]),
    )


def _solve(state: State, operation: Calibration, rows: list[Row]) -> Calibrated:
    try:
        return operation.solve(state.current, SAMPLE)
    except Unreachable as failure:
        raise SteelyardError(explain(failure, operation, state.current, rows)) from None


def _notes(result: Calibrated) -> list[str]:
    notes = []
    if result.widened > 1:
        notes.append(
            f"The default cap of {show(CAP)} was too tight, and was widened to {CAP * result.widened:.3g}."
        )
    if result.released:
        notes.append(
            "Certainty units in strata with nonresponse were calibrated too: the others could not make up for them."
        )
    if result.error is not None and result.error > WORTH_TELLING:
        figure = f"{result.error:.0%}" if result.error < 1 else "100% or more"
        notes.append(
            f"The weights meet the targets, but each may differ from the exact Dirichlet mean by about {figure}."
        )
    return notes
