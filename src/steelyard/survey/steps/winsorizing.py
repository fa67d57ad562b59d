"""The treatment of influential units: new values for a few respondents, with the weights as they were.

`numerics/weighting/influential.py` has the automatic rule. With a cut-off K, a value beyond it becomes K + (y - K) / w,
as in Kokic and Bell (1994). A unit that represents only itself gets (y + (w - 1) prediction) / w.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.errors import Message, Option, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, compact, divide
from steelyard.numerics.estimands.known import are_expansion_weights
from steelyard.numerics.weighting import influential
from steelyard.numerics.weighting.huber import Fit, huber
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import FlagColumn, IdColumns, LevelColumns, NumericColumns
from steelyard.survey.data.frame import names, rows_of
from steelyard.survey.data.levels import combine
from steelyard.survey.data.status import flags
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.prediction import Terms
from steelyard.survey.steps.treated import Treated, WinsorizingStep

UNIT_ERROR = 300  # times its prediction, from which a value was more likely given in units than in thousands
_ROUNDING = 1e-9  # of a value: a residual that small is none
_FAR_BELOW = 0.25  # of the threshold. A fit that leaves every unit below it is not refined


def winsorize(
    pipeline: Pipeline,
    y: NumericColumns,
    *,
    by: LevelColumns | None = None,
    using: NumericColumns | None = None,
    cutoff: Mapping[str, float] | float | None = None,
    lower_cutoff: Mapping[str, float] | float | None = None,
    self_representing: FlagColumn | None = None,
    automatic: bool = True,
    id: IdColumns | None = None,
) -> Pipeline:
    """Treat the few values that would sway a total. Estimates of these columns then use the treated values.

    y: The columns in which to treat influential values.
    by: The columns of domains whose totals to protect too.
    using: Further predictors of the values, such as last period's.
    cutoff: A column's upper cut-off, such as sales=500, in place of the automatic rule.
    lower_cutoff: A column's lower cut-off.
    self_representing: A 1/0 or true/false column that marks units which stand for no others.
    automatic: Find influential units in the columns that have no cut-off.
    id: The columns that name a unit in the list of those treated.
    """
    columns, frame = list(dict.fromkeys(names(y))), pipeline.frame
    if not columns:
        raise SteelyardError("There is nothing to winsorize: name a column.")
    limits = _cutoffs("lower_cutoff", lower_cutoff, columns), _cutoffs("cutoff", cutoff, columns)
    _check(pipeline, columns, names(using), *limits)
    if not (automatic or self_representing or all(name in limits[0] | limits[1] for name in columns)):
        raise SteelyardError(
            "Without the automatic rule, give cut-offs for every column, or `self_representing`."
        )
    rows = pipeline.weights != 0
    domain = combine([frame.coded(name) for name in names(by)]) if names(by) else None
    respondents = _Respondents(
        pipeline,
        rows,
        names(using),
        None if domain is None else compact(domain.codes[rows], len(domain.levels))[1],
        None if self_representing is None else _marked(pipeline, self_representing, rows),
    )
    treated = [
        respondents.treated(name, limits[0].get(name), limits[1].get(name), automatic) for name in columns
    ]
    notes = [note for each in treated for note in _notes(each, len(frame))]
    labels = {name: frame.coded(name) for name in [*names(id), *names(by)]}
    step = WinsorizingStep.of(pipeline, treated, labels)
    return pipeline.then(replace(step, notes=tuple(notes), options={"y": columns}))


@dataclass(frozen=True)
class _Respondents:
    """Those with a weight. The arrays, but for `rows`, are theirs alone."""

    pipeline: Pipeline
    rows: Mask
    using: list[str]
    domain: Ints | None
    marked: Mask | None

    @cached_property
    def weights(self) -> Floats:
        return self.pipeline.weights[self.rows]

    @cached_property
    def others(self) -> Floats:
        """w - 1, or w where the weights do not count units."""
        units = self.pipeline.units_per_weight or float(are_expansion_weights(self.weights))
        others = np.maximum(self.weights - (1 / units if units else 0), 0)
        return others * (others > _ROUNDING * self.weights) * ~self.pipeline.data.enumerated[self.rows]

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.pipeline, self.rows, self.using)

    def treated(self, name: str, lower: float | None, upper: float | None, automatic: bool) -> Treated:
        frame, given = self.pipeline.frame, self.pipeline.data.frame
        present = ~np.isnan(frame.values(name))
        y, present = np.nan_to_num(frame.numbers(name, present & self.rows)[self.rows]), present[self.rows]
        if not present.any():
            raise SteelyardError(t"The column {name:column} is blank for every respondent.")
        # An imputed value tells nothing of the line.
        reported = present & ~np.isnan(given.values(name)[self.rows]) if name in given.columns else present
        others = self.others * present
        free = others if self.marked is None else others * ~self.marked

        def is_quiet(fit: Fit) -> bool:
            """Whether only the whole sample's threshold counts, and no unit comes near it."""
            threshold = influential.THRESHOLD * np.linalg.norm(others * fit.deviation)
            alone = self.domain is None and self.marked is None
            return alone and bool(np.abs(others * (y - fit.fitted)).max() < _FAR_BELOW * threshold)

        fit = huber(self.terms.matrix, y, reported, self.terms.size, is_quiet, disjoint=self.terms.disjoint)
        residuals = (y - fit.fitted) * present
        residuals[np.abs(residuals) <= _ROUNDING * (np.abs(y) + np.abs(y).mean())] = 0
        cut, reason = np.zeros(len(y)), "influential"
        if lower is not None or upper is not None:
            cut, reason = others * (y - np.clip(y, lower, upper)), "beyond the cut-off"
        elif automatic:
            bias = free * residuals
            cut = influential.excess(bias, influential.overall_threshold(bias, free * fit.deviation))
            if self.domain is not None:
                cut = influential.with_domains(residuals, free, fit.deviation, self.domain, cut, present)
        if self.marked is not None:
            cut = np.where(self.marked, others * residuals, cut)
        suspect = reported & self._in_wrong_units(y, reported, fit)
        listed = np.flatnonzero((cut != 0) | suspect)
        own = np.zeros(len(listed), bool) if self.marked is None else self.marked[listed]
        reasons = np.where(own, "represents only itself", reason)
        return Treated(
            name,
            np.flatnonzero(self.rows)[listed],
            fit.fitted[listed],
            divide(cut[listed], self.weights[listed]),
            suspect[listed],
            reasons.tolist(),
        )

    def _in_wrong_units(self, y: Floats, reported: Mask, fit: Fit) -> Mask:
        """Far above what each predictor alone would give, since a large unit can pull the line to itself."""
        y = np.abs(y)
        if not (usable := reported & (y > 0)).any():
            return usable
        expected = np.abs(fit.fitted) if not self.terms.columns else np.zeros(len(y))
        for column in map(np.abs, self.terms.columns):
            if (both := usable & (column > 0)).any():
                by_ratio = column * np.median(y[both] / column[both])
                expected = np.maximum(expected, np.where(column > 0, by_ratio, np.median(y[usable])))
        return (expected > 0) & (y > UNIT_ERROR * expected)


def _cutoffs(option: str, given: Any, columns: list[str]) -> dict[str, float]:
    if given is None:
        return {}
    given = given if isinstance(given, Mapping) else dict.fromkeys(columns, given)
    if stray := [name for name in given if name not in columns]:
        raise SteelyardError(
            t"{Option(option)} names {listing(map(repr, stray))}, which is not to be winsorized."
        )
    return {name: checks.between(option, value, -np.inf, np.inf) for name, value in given.items()}


def _check(
    pipeline: Pipeline, columns: list[str], using: list[str], lower: dict[str, float], upper: dict[str, float]
) -> None:
    targets = {name for step in pipeline.of_kind(CalibrationStep) for name in step.sizes}
    done = {name for step in pipeline.of_kind(WinsorizingStep) for name in step.values}
    for name in columns:
        if name in targets:
            raise SteelyardError(
                t"The weights were calibrated to {name:column}, so its total has no error, and treated values would "
                t"miss the target. Leave it out."
            )
        if name in done:
            raise SteelyardError(t"The column {name:column} was already winsorized.")
        if name in using:
            raise SteelyardError(t"The column {name:column} cannot predict itself. Leave it out of `using`.")
        if lower.get(name, -np.inf) > upper.get(name, np.inf):
            raise SteelyardError(t"The lower cut-off of {name:column} is above its upper one.")


def _marked(pipeline: Pipeline, name: str, rows: Mask) -> Mask:
    """A blank is no mark."""
    return flags(pipeline.frame, name, rows & ~pipeline.frame.blank(name))[rows]


def _notes(treated: Treated, length: int) -> list[str]:
    notes: list[str] = []
    if count := np.count_nonzero(treated.removed):
        notes.append(
            Message(
                t"{count:,} of the values of {treated.name:column} {'was' if count == 1 else 'were'} winsorized."
            )
        )
    if treated.suspect.any():
        rows = rows_of(np.isin(np.arange(length), treated.rows[treated.suspect]))
        note = Message(
            t"The value of {treated.name:column} is about 1,000 times its prediction, or more, in {rows}: a likely "
            t"error of units. Correct it, since winsorizing still counts such a value once in full."
        )
        checks.warn(note)
        notes.append(note)
    return notes
