"""What winsorizing gave: the treated values, and the list of the units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import Replicate, Values
from steelyard.survey.data.frame import names
from steelyard.survey.data.levels import Coded
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.table import Table
from steelyard.survey.data.wording import Labels, columns
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.step import Step, StepTable

SUFFIX = "_winsorized"
_OWN_COLUMNS = ("variable", "row", "weight", "prediction", "before", "after", "effect", "reason")


@dataclass(frozen=True)
class Treated:
    """The listed rows of one column. `removed` is the value before less that after."""

    name: str
    rows: Ints
    prediction: Floats
    removed: Floats
    suspect: Mask  # of an error of units
    reasons: list[str]


@dataclass(frozen=True, kw_only=True)
class WinsorizingStep(Step):
    """Replicates and derivatives keep the treatment as it is. `Figures.allow_for_treatment` adds the rest."""

    name = "winsorizing"
    moves_weights = False
    units: Table = field(repr=False)
    summary: Table = field(repr=False)

    @classmethod
    def of(
        cls, pipeline: Pipeline, treated: Sequence[Treated], labels: Mapping[str, Coded]
    ) -> WinsorizingStep:
        weights, values, removed, parts, summary = pipeline.weights, {}, {}, [], []
        for each in treated:
            before = pipeline.frame.values(each.name)
            removed[each.name] = np.zeros(len(before))
            removed[each.name][each.rows] = each.removed
            values[each.name] = before - removed[each.name]
            parts.append(_listed(each, before[each.rows], weights[each.rows], labels))
            total = np.abs(weights @ np.where(weights != 0, np.nan_to_num(before), 0))
            summary.append(
                {
                    "variable": each.name,
                    "lowered": int((each.removed > 0).sum()),
                    "raised": int((each.removed < 0).sum()),
                    "likely_errors": int(each.suspect.sum()),
                    "change_in_total_as_share": float(divide(parts[-1]["effect"].sum(), total)),
                }
            )
        return cls(
            weights=pipeline.current,
            values=values,
            removed=removed,
            units=_joined(parts),
            summary=Table.of_rows(summary),
        )

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        return weights, {
            name: values[name] - self.removed[name] if name in values else own
            for name, own in self.values.items()
        }

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        return []

    def exported(self) -> Mapping[str, np.ndarray]:
        return {f"{name}{SUFFIX}": values for name, values in self.values.items()}

    def tables(self) -> Sequence[StepTable]:
        return [StepTable("winsorized values", self.units, self.summary)]

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        options, chosen = self.options, list(self.values)
        given = [options[name] for name in ("cutoff", "lower_cutoff") if options[name] is not None]
        limited = [
            name for name in chosen if any(not isinstance(each, Mapping) or name in each for each in given)
        ]
        if options["automatic"] and (found := [name for name in chosen if name not in limited]):
            within = (
                f", overall and by {columns(names(options['by']), labels)}" if names(options["by"]) else ""
            )
            yield (
                f"Influential values of {columns(found, labels)} were winsorized, by bounding each unit's "
                f"conditional bias from a Huber regression{within}."
            )
        if limited:
            yield f"Values of {columns(limited, labels)} beyond set cut-offs were winsorized."
        if options["self_representing"]:
            yield "Named units were taken to represent only themselves."
        yield "A treated unit still counts once with its own value. The intervals allow for the bias of treatment."


@dataclass(frozen=True, kw_only=True)
class Restoring(Step):
    """Puts back in each replicate what winsorizing took, to give the variance without the treatment."""

    name = "restoring"
    moves_weights = False
    taken: Values = field(repr=False)

    @classmethod
    def of(cls, pipeline: Pipeline) -> Restoring:
        return cls(weights=pipeline.current, values=pipeline.untreated, taken=pipeline.removed)

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        return weights, {name: values[name] + part for name, part in self.taken.items()}

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        return []


def _listed(treated: Treated, before: Floats, weights: Floats, labels: Mapping[str, Coded]) -> dict[str, Any]:
    """With the greatest effect first."""
    effect = 0.0 - weights * treated.removed
    order = np.lexsort((-np.abs(effect), ~treated.suspect))
    rows = treated.rows[order]
    figures = weights, treated.prediction, before, before - treated.removed, effect
    return {
        "variable": [treated.name] * len(rows),
        "row": rows + 1,
        **{
            f"unit_{name}" if name in _OWN_COLUMNS else name: [
                coded.levels[code] for code in coded.codes[rows]
            ]
            for name, coded in labels.items()
        },
        **{name: column[order] for name, column in zip(_OWN_COLUMNS[2:], figures)},
        "reason": ["likely error of units" if treated.suspect[at] else treated.reasons[at] for at in order],
    }


def _joined(parts: Sequence[Mapping[str, Any]]) -> Table:
    return Table(
        {
            name: np.concatenate([part[name] for part in parts])
            if isinstance(column, np.ndarray)
            else [cell for part in parts for cell in part[name]]
            for name, column in parts[0].items()
        }
    )


def treated_units(pipeline: Pipeline) -> Table:
    if not (steps := pipeline.of_kind(WinsorizingStep)):
        raise SteelyardError("No values were winsorized. Use `winsorize` first.")
    shared = [name for name in steps[0].units.columns if all(name in step.units.columns for step in steps)]
    return _joined([{name: step.units[name] for name in shared} for step in steps])
