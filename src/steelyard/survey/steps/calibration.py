"""The calibration step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from steelyard.errors import Message, Option, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.problem import Calibrated
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.variance.sizes import SizeColumn
from steelyard.numerics.weighting.calibration import Calibration
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import Replicate, Values
from steelyard.numerics.weighting.weighted_dirichlet import CAP, Dirichlet
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Bounds, IdColumns, NumericColumn, NumericColumns
from steelyard.survey.data.frame import Frame, names, rows_of, show
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.targets import Targets
from steelyard.survey.data.wording import Labels
from steelyard.survey.steps import calibration_wording, nonresponse
from steelyard.survey.steps.calibration_ratio import ratio_notes, ratio_operation
from steelyard.survey.steps.constrained import ConstrainedStep, operation_on, solved
from steelyard.survey.steps.matching import Constraint, match_targets
from steelyard.survey.steps.pipeline import Pipeline

SAME_LIST = (
    0.01  # a list whose size is this close to the sum of the design weights is the one that was sampled
)
FAR_MORE = 2  # weights that sum to this many times 100 are not those of a population of 100
WORTH_TELLING = 0.01  # the numerical error of a Dirichlet mean above which a note gives it


def calibrate(
    pipeline: Pipeline,
    targets: Targets,
    *,
    method: Literal["dirichlet", "linear", "raking", "logit", "ratio"] = "dirichlet",
    bounds: Bounds | None = None,
    weight_bounds: Bounds | None = None,
    cap: float | None = None,
    variant: Literal["paper"] | None = None,
    penalty: NumericColumn | None = None,
    shape: NumericColumns | bool | None = None,
    household: IdColumns | None = None,
    one_step: bool = False,
    keep_certain: bool = False,
    keep_scale: bool = False,
    tight_shape: bool = False,
) -> Pipeline:
    """Move the respondents' weights so that they reproduce the targets.

    method: The weighted Dirichlet mean, a distance from the incoming weights, or the ratio estimator. That is the
        combined one for a total and the separate one for totals by group, and does not use the population size.
    bounds: The least and greatest ratio of new to incoming weight. Either may be infinite.
    weight_bounds: The least and greatest new weight.
    cap: Dirichlet's cap: the most times its weight, after raking to any margins, that a unit of average weight may
        get. A cap that is given is never relaxed. The default of 5 widens if the targets need it.
    variant: The Dirichlet method as published, without the safeguards for unequal designs.
    penalty: A column that multiplies each unit's linear distance.
    shape: Skewed columns on whose whole distribution to balance. It comes from the targets, or else from the sample
        with its nonrespondents. By default, the shapes in the targets.
    household: The columns of a group whose members share one weight.
    one_step: Make no adjustment within strata first, and let the calibration alone make up for the nonrespondents.
    keep_certain: Under the ratio estimator, leave the weights of certainty units in strata with full response as they
        are, and fit the ratio to the others.
    keep_scale: Do not scale the incoming weights to the population size first. It matters to soft targets, and to
        households under the Dirichlet method.
    tight_shape: Balance shapes as format 1 did, which is tighter in the tail and less safe. The record then shows
        the largest values of a population list.

    In Python, None leaves a side of some bounds open, and shape=False leaves out the shapes in the targets.
    """
    if not isinstance(targets, Targets):
        raise SteelyardError(t"`targets` must be a steelyard.Targets, not {type(targets).__name__}.")
    ratios, limits = checks.pair("bounds", bounds), checks.pair("weight_bounds", weight_bounds)
    _refuse_others_options(
        method, cap=cap, variant=variant, penalty=penalty, keep_certain=keep_certain or None
    )
    shaped = list(targets.shape) if shape is None else names(shape or None)
    if method == "ratio":
        _refuse_beside_ratio(
            shaped, household, bounds=np.isfinite(ratios).any(), weight_bounds=np.isfinite(limits).any()
        )
    if cap is not None and not np.array_equal(cap, np.inf):
        checks.between("cap", cap, 1, np.inf)
    _refuse_unusable(targets, method, np.fmax(ratios[0], limits[0]), min(ratios[1], limits[1]))
    pipeline = nonresponse.unadjusted(pipeline) if one_step else pipeline
    data, frame, incoming = pipeline.data, pipeline.frame, pipeline.current
    _check_incoming(incoming, targets)
    counted = _counted(data, incoming, targets)
    if method == "ratio":
        return _then(pipeline, _by_ratio(pipeline, targets, counted, keep_certain))
    targets = targets._as_balanced(tight_shape)
    if shaped and targets.size is None:
        raise SteelyardError("`shape` needs the population size. Give the targets a `size`.")
    sampled = data.weights * (counted | data.status.lost)
    matrix, constraints = match_targets(frame, targets, counted, shaped, sampled, tight=tight_shape)

    margins = np.array([each.kind in ("size", "count") for each in constraints])
    operation = operation_on(
        data,
        matrix,
        constraints,
        counted,
        method=Dirichlet(cap, variant == "paper", margins, keep_scale) if method == "dirichlet" else method,
        design=sampled,
        ratio_bounds=ratios,
        weight_bounds=limits,
        penalty=None if penalty is None else _penalty(frame, penalty, counted),
        keep_scale=keep_scale,
        households=None if household is None else frame.crossed(names(household), counted).codes,
    )
    if method == "dirichlet" and shaped and not tight_shape:
        # Respondents in a take-all stratum with nonresponse are a sample of its sizes too, and need balancing.
        operation = replace(operation, certain=operation.enumerated)
    if method == "dirichlet" and variant is None and operation.burdened_by_certainty(incoming):
        operation = replace(operation, certain=operation.enumerated)
        result = replace(solved(operation, incoming, constraints), released=True)
    else:
        result = solved(operation, incoming, constraints)
    if result.weights.min() < 0 and np.isinf([ratios[0], limits[0]]).all():
        _refuse_extrapolation(operation, constraints)
    step = CalibrationStep(
        weights=result.weights,
        sizes=_sizes(frame, targets),
        options={"shape": shaped},
        notes=tuple(_notes(result)),
        operation=operation.with_range_errors(result),
        result=result,
        constraints=constraints,
    )
    return _then(pipeline, step)


def _then(pipeline: Pipeline, step: CalibrationStep) -> Pipeline:
    totals = {
        each.variable: row
        for row, each in enumerate(step.constraints)
        if each.variable in pipeline.imputed
        and pipeline.imputed[each.variable].any()
        and each.kind in ("total", "estimate", "range")
        and each.level is None
        and row >= step.operation.matrix.split
    }
    return pipeline.then(replace(step, imputed_totals=totals, incoming_values=pipeline.values))


@dataclass(frozen=True, kw_only=True)
class CalibrationStep(ConstrainedStep):
    """`imputed_totals` gives the constraint of each imputed column whose total it meets."""

    name = "calibration"
    imputed_totals: Mapping[str, int] = field(default_factory=dict)
    incoming_values: Values = field(default_factory=dict, repr=False)

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        operation = self.operation
        if self.imputed_totals:
            matrix, dense = operation.matrix, operation.matrix.dense.copy()
            for name, row in self.imputed_totals.items():
                dense[row - matrix.split] += np.nan_to_num(values[name] - self.incoming_values[name])
            operation = replace(operation, matrix=replace(matrix, dense=dense))
        return operation.apply(weights, replicate), {}

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        return [replace(each, imputed_totals=self.imputed_totals) for each in super().derivatives(incoming)]

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        return calibration_wording.sentences(self, data, labels)


def _sizes(frame: Frame, targets: Targets) -> dict[str, SizeColumn]:
    return {
        name: SizeColumn(frame.values(name), targets.bands.get(name))
        for name in [*targets.totals, *targets.ranges, *(name for name, _ in targets.totals_by)]
    }


def _by_ratio(pipeline: Pipeline, targets: Targets, counted: Mask, keep_certain: bool) -> CalibrationStep:
    frame, incoming = pipeline.frame, pipeline.current
    operation, constraints = ratio_operation(
        pipeline.data, frame, targets, incoming, counted, keep_certain=keep_certain
    )
    result = solved(operation, incoming, constraints)
    return CalibrationStep(
        weights=result.weights,
        sizes=_sizes(frame, targets),
        options={"shape": []},
        notes=tuple(ratio_notes(operation, constraints, result.weights, targets.size, keep_certain)),
        operation=operation,
        result=result,
        constraints=constraints,
    )


def _refuse_beside_ratio(shaped: list[str], household: object, **bounded: object) -> None:
    if given := [name for name, found in bounded.items() if found]:
        raise SteelyardError(
            t"The ratio estimator multiplies a group's weights by one factor, so it cannot honour {Option(given[0])}. "
            t"Trim the weights afterwards, which keeps the totals."
        )
    if household is not None:
        raise SteelyardError("The ratio estimator cannot honour `household`. Use another method.")
    if shaped:
        raise SteelyardError(
            t"The ratio estimator cannot honour the shape of {listing(shaped)}. Leave it out, or use another method."
        )


def check_posterior(pipeline: Pipeline) -> None:
    """The posterior holds the sum of the weights fixed, which in a Poisson sample only a calibration does."""
    sized = any(step.operation.sized for step in pipeline.of_kind(CalibrationStep))
    if pipeline.data.columns.poisson and not sized:
        raise SteelyardError(
            "The posterior takes the sum of the weights as known, but with `poisson` it is random. Calibrate to the "
            "population size, or use another variance method."
        )


def _refuse_others_options(method: str, **given: object) -> None:
    for name, owner in (
        ("cap", "dirichlet"),
        ("variant", "dirichlet"),
        ("penalty", "linear"),
        ("keep_certain", "ratio"),
    ):
        if given[name] is not None and method != owner:
            raise SteelyardError(
                t"{Option(name)} belongs to {Option('method', owner)}, and {Option('method', method)} cannot honour it."
            )


def _refuse_unusable(targets: Targets, method: str, lower: float, upper: float) -> None:
    if method == "dirichlet" and targets.size is None:
        raise SteelyardError("The Dirichlet method needs the population size. Give the targets a `size`.")
    if method != "dirichlet" and targets.ranges:
        raise SteelyardError(
            t"The total of {listing(targets.ranges)} is a range, which {Option('method', method)} cannot honour. "
            t'Use `method="dirichlet"`, or give a total.'
        )
    if method == "logit" and not np.isfinite([lower, upper]).all():
        raise SteelyardError(
            '`method="logit"` needs a lower and an upper bound. Give `bounds` or `weight_bounds`.'
        )


def _check_incoming(incoming: Floats, targets: Targets) -> None:
    if incoming.min() < 0:
        raise SteelyardError(
            t"The incoming weights are negative in {rows_of(incoming < 0)}. Bound the earlier calibration."
        )
    if targets.may_be_percentages and (total := incoming.sum()) > FAR_MORE * 100:
        raise SteelyardError(
            t"Every margin sums to {show(targets.size or 0)}, but the weights sum to {total:,.0f}, so the figures "
            t"could be percentages or counts. Give the population `size`."
        )


def _counted(data: SampleData, incoming: Floats, targets: Targets) -> Mask:
    """The rows that stand for the population of the targets."""
    status, weighted = data.status, incoming > 0
    if data.replicates is not None:  # a row whose weight is 0 may have one there
        weighted |= (data.weights == 0) & (status.respondent | status.ineligible)
    if targets.covers == "frame" or not status.ineligible.any():
        return weighted
    if targets.covers == "eligible":
        return weighted & status.respondent
    sizes = ""
    if targets.covers == "auto":
        total, size = data.weights.sum(), targets.size or 0
        if abs(size - total) <= SAME_LIST * total:
            return weighted
        sizes = f" The list has {show(size)} units, and the design weights sum to {total:,.0f}."
    raise SteelyardError(
        t"The sample has ineligible units ({rows_of(status.ineligible)}), so say which population the targets "
        t'describe: `covers="frame"` if they include such units, or `covers="eligible"` if not.{sizes}'
    )


def _penalty(frame: Frame, name: str, counted: Mask) -> Floats:
    penalty = np.where(counted, frame.numbers(name, counted), 1.0)
    if penalty.min() <= 0:
        raise SteelyardError(
            t"The penalty {name:column} must be above 0, but is not in {rows_of(penalty <= 0)}."
        )
    return penalty


def _refuse_extrapolation(operation: Calibration, constraints: list[Constraint]) -> None:
    """Negative weights can give a mean beyond every respondent's value, but such a target is nearly always a slip."""
    for constraint, column in zip(constraints[operation.matrix.split :], operation.matrix.dense):
        if not (operation.sized and constraint.kind == "total"):
            continue
        values, mean = column[operation.counted] + constraint.centre, constraint.low / constraints[0].low
        rounding = 1e-9 * abs(mean - constraint.centre) + 1e-15 * abs(mean)
        if not values.min() - rounding <= mean <= values.max() + rounding:
            raise SteelyardError(
                t"The targets cannot be reached (infeasible) without negative weights: with {constraint}, the mean "
                t"would be {mean:.6g}, but can only lie between {values.min():.6g} and "
                t"{values.max():.6g}. Check its units, or allow negative weights with a lower bound below 0."
            )


def _notes(result: Calibrated) -> Iterator[str]:
    if result.widened > 1:
        yield f"The default cap of {show(CAP)} was too tight, and was widened to {CAP * result.widened:.3g}."
    if result.released:
        yield "Certainty units in strata with nonresponse were calibrated too: the others could not make up for them."
    if result.error is not None and result.error > WORTH_TELLING:
        figure = f"{result.error:.0%}" if result.error < 1 else "100% or more"
        yield f"The weights meet the targets, but each may differ from the exact Dirichlet mean by about {figure}."
    if negative := int((result.weights < 0).sum()):
        note = Message(
            t"{negative:,} of the weights are negative, down to {result.weights.min():.4g}. To prevent it, "
            t'give `bounds` or `weight_bounds`, or use the default `method="dirichlet"`.'
        )
        checks.warn(note)
        yield note
