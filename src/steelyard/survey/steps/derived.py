"""`assign`: new columns, which keep the errors of any imputed or winsorized columns that they come from.

A column f(y) of a winsorized y has f(y as reported) - f(y) as the part that was removed. For an imputed y:

- If f is linear in y, with a slope that may differ by row, f moves by that slope with each imputed value.
- If y came from donors and f reads no other column, each recipient has its donor's f(y). So f was itself imputed.
- Otherwise f is refused. A curved function of a prediction is biased: no prediction lies in the tails.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import Replicate, Values
from steelyard.survey.data import checks
from steelyard.survey.data.assigned import VALUE, Extended, one_column
from steelyard.survey.data.expressions import Expression
from steelyard.survey.data.frame import Frame, Revised
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.wording import Labels
from steelyard.survey.steps.imputation import ImputationStep
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.step import Step, StepTable

_STRAIGHT = 1e-9  # a function is linear if it leaves its tangent by less than this share of its moves
_PROBES = (-1.3, 0.37, -0.011)  # the moves that test it, as multiples of a column's greatest value


def assign(pipeline: Pipeline, name: str, values: Any) -> Pipeline:
    if name in pipeline.frame.columns:
        raise SteelyardError(t"The sample already has a column {name:column}. Give the new one another name.")
    if not isinstance(values, str):
        column = one_column(values, pipeline.data.frame, t"The new column {name:column}")
        _warn_of_unknown_origin(pipeline, name, column)
        return _with_column(pipeline, name, column)
    expression = Expression(values)
    column = _evaluated(expression, pipeline.frame, warn=True)
    imputed = [
        each for each in expression.columns if each in pipeline.imputed and pipeline.imputed[each].any()
    ]
    treated = [each for each in expression.columns if each in pipeline.removed]
    if not (imputed or (treated and column.is_numeric(VALUE))):
        return _with_column(pipeline, name, column)
    if len(expression.columns) == 1 and not treated:
        for step in pipeline.of_kind(ImputationStep):
            if step.by_donor and imputed[0] in step.columns:
                return _recoded(pipeline, step, imputed[0], name, column)
    slopes = _slopes(pipeline, expression, column, imputed)
    if slopes is None:
        raise SteelyardError(
            t"{name:column} is not linear in the imputed {listing(map(repr, imputed))}, so its estimates and their "
            t"standard errors would be wrong. Derive it before imputing and impute it too, or derive it from one "
            t'column alone that was imputed with `impute.method="nearest"` or `impute.method="donor"`.'
        )
    now, removed = column.values(VALUE), {}
    if treated:
        before = _evaluated(expression, Revised(pipeline.data.frame, pipeline.untreated, pipeline.levels))
        removed[name] = np.nan_to_num(before.values(VALUE) - now, posinf=0, neginf=0)
    return pipeline.then(
        DerivedStep(
            weights=pipeline.data.weights if pipeline.awaits_adjustment else pipeline.current,
            values={name: now},
            removed=removed,
            imputed={name: np.any([pipeline.imputed[each] & (slopes[each] != 0) for each in imputed], axis=0)}
            if imputed
            else {},
            slopes=slopes,
            inputs={each: pipeline.values[each] for each in imputed},
        )
    )


def _evaluated(expression: Expression, frame: Frame, *, warn: bool = False) -> Frame:
    return one_column(expression.evaluate(frame, warn=warn), frame, "The expression")


def _with_column(pipeline: Pipeline, name: str, column: Frame) -> Pipeline:
    frame = Extended(pipeline.data.frame, name, column)
    return pipeline.with_same_steps(data=replace(pipeline.data, frame=frame))


def _warn_of_unknown_origin(pipeline: Pipeline, name: str, column: Frame) -> None:
    """An array does not say where it came from. One that is blank wherever values were imputed cannot hold them."""
    if not pipeline.values:
        return
    given = ~column.blank(VALUE)
    filled = [each for each, rows in pipeline.imputed.items() if (rows & given).any()]
    if changed := dict.fromkeys([*filled, *pipeline.removed]):
        checks.warn(
            t"{name:column} is taken as observed. If it was worked out from the changed values of "
            t"{listing(map(repr, changed))}, its standard errors would miss that: give it as SQL text. If not, assign "
            t"it before that step."
        )


def _slopes(pipeline: Pipeline, expression: Expression, column: Frame, imputed: list[str]) -> Values | None:
    """By row, the slope in each imputed column, or None if the expression is not linear in them."""
    if not column.is_numeric(VALUE) or pipeline.levels.keys() & imputed:
        return None
    now = column.values(VALUE)
    used = pipeline.data.status.respondent & np.isfinite(now)
    units = {name: np.nanmax(np.abs(pipeline.values[name])) or 1.0 for name in imputed}

    def change(moves: Mapping[str, float]) -> Floats:
        moved = {name: pipeline.values[name] + move for name, move in moves.items()}
        values = _evaluated(expression, Revised(pipeline.frame, moved, {})).values(VALUE)
        return np.where(used, values - now, 0)

    with np.errstate(all="ignore"):
        slopes = {name: change({name: unit}) / unit for name, unit in units.items()}
        for probe in _PROBES if imputed else ():
            moves = {name: probe * unit / place for place, (name, unit) in enumerate(units.items(), 1)}
            terms = np.array([slopes[name] * move for name, move in moves.items()])
            scale = np.abs(terms).sum(axis=0) + np.abs(now)
            if not (np.abs(change(moves) - terms.sum(axis=0)) <= _STRAIGHT * scale)[used].all():
                return None
    return slopes


@dataclass(frozen=True, kw_only=True)
class DerivedStep(Step):
    """One column, with its `slopes` in the imputed columns whose values were `inputs`."""

    name = "derived column"
    listed = False
    may_come_first = True
    slopes: Values = field(repr=False)
    inputs: Values = field(repr=False)

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        move = sum(
            slope * np.nan_to_num(values[name] - self.inputs[name]) for name, slope in self.slopes.items()
        )
        return weights, {name: own + move for name, own in self.values.items()}

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        if not self.slopes:
            return []
        (name,) = self.values
        return [replace(Derivative.of_scaling(np.ones(len(incoming))), column=name, passed=self.slopes)]

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        return iter(())

    def exported(self) -> Values:
        return self.values


@dataclass(frozen=True, kw_only=True)
class RecodedStep(ImputationStep):
    """A function of a column with donors' values. It stands straight after that imputation, to have its weights."""

    listed = False

    def tables(self) -> list[StepTable]:
        return []

    def exported(self) -> dict[str, np.ndarray]:
        return {name: super(RecodedStep, self).exported()[f"{name}_imputed"] for name in self.values}


def _recoded(pipeline: Pipeline, step: ImputationStep, source: str, name: str, column: Frame) -> Pipeline:
    is_numeric = column.is_numeric(VALUE)
    values = column.values(VALUE) if is_numeric else column.coded(VALUE).codes.astype(float)
    recoded = RecodedStep(
        weights=step.weights,
        values={name: values},
        imputed={name: step.imputed[source]},
        levels={} if is_numeric else {name: column.coded(VALUE).levels},
        options=step.options,
        columns={name: step.columns[source].of(np.nan_to_num(values, posinf=0, neginf=0), step.weights)},
        earlier=step.earlier,
        accounts=[],
        is_first=step.is_first,
    )
    after = next(place for place, each in enumerate(pipeline.named, 1) if each is step)
    return replace(pipeline, named=(*pipeline.named[:after], recoded, *pipeline.named[after:]))
