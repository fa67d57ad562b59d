"""Runs that start from final weights: they resume from the record, or say what the standard errors ignore."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from steelyard.errors import Message, SteelyardError, listing
from steelyard.io.layout import name_key
from steelyard.recipes import estimating, variances
from steelyard.recipes.columns import Roles
from steelyard.recipes.record import Record, record_path
from steelyard.recipes.sections import WEIGHT_COLUMN, StepSection, place_of
from steelyard.recipes.specification import Specification
from steelyard.recipes.weighting import Weighting
from steelyard.survey.sample import Sample

SAME_WEIGHTS = 1e-6  # the relative change that saving a file again can explain


@dataclass(frozen=True)
class Resumption:
    """A recipe with what the record adds to it.

    `replayed` are the steps that lead to the recorded weights, or None if replicate weights stand for them.
    """

    path: Path
    record: Record
    recipe: Specification
    replayed: Weighting | None
    notes: list[str]

    def followed_by(self, later: Weighting) -> Weighting:
        """The recorded steps with the recipe's own, which take their usual places among them."""
        earlier, column = self.replayed or Weighting(), self.record.column
        # These two only say what to do when no adjustment has been made.
        adjustment = later.nonresponse.changed(one_class=False, one_step=False)
        if adjustment.given() and adjustment != earlier.nonresponse:
            raise SteelyardError(
                t"{column:column} holds final weights, and nonresponse is adjusted for before any other step. "
                t"Give the design weights as `weight`."
            )
        after_calibration = [
            each.step for each in earlier.further if place_of(each.step) > place_of("calibrate")
        ]
        if later.calibrations and after_calibration:
            raise SteelyardError(
                t"{column:column} has been through {after_calibration[0]}, which comes after any calibration. "
                t"Give all the steps in one run, with the design weights as `weight`."
            )
        return Weighting(
            earlier.nonresponse,
            [*earlier.calibrations, *later.calibrations],
            [*earlier.further, *later.further],
        )

    def check_rows(self, frame: pl.DataFrame) -> None:
        """Replicate weights need no replay, but they too describe only the whole sample."""
        if self.replayed:
            return
        record, weights = self.record, frame[self.record.column].to_numpy()
        same_sum = record.weight_sum is None or np.isclose(
            weights.sum(), record.weight_sum, rtol=SAME_WEIGHTS, atol=0
        )
        if not (same_sum and record.weighted_rows in (None, np.count_nonzero(weights))):
            raise SteelyardError(
                t"{record.column:column} is not what {record_path(self.path)} recorded: the rows or the weights have "
                t"changed since. Weight the sample again, and use `by` for a part of it. To use these rows all the "
                t"same, add `fixed_weights` and declare the `replicates`."
            )

    def check_replay(self, weighting: Weighting, sample: Sample, fit: Sample, frame: pl.DataFrame) -> None:
        """The recorded part of `weighting`, which took `sample` to `fit`, must give the file's weights again."""
        if not self.replayed:
            return
        column, replayed = self.record.column, self.replayed

        def gives_the_weights(further: Sequence[StepSection]) -> bool:
            calibrations = weighting.calibrations[: len(replayed.calibrations)]
            part = replace(weighting, calibrations=calibrations, further=further)
            weights = (fit if part == weighting else part(sample)).weights
            return np.allclose(weights, frame[column].to_numpy(), rtol=SAME_WEIGHTS, atol=0)

        if not gives_the_weights(replayed.further):
            raise SteelyardError(
                t"The steps in {record_path(self.path)} no longer give {column:column}: the rows, the "
                t"weights or the design have changed since. Weight the sample again, and use `by` for a part of it. "
                t"To take these weights as design weights, add `fixed_weights`."
            )
        # A new step whose place is before a recorded one may change columns, but not what the weights were made from.
        made = [
            "calibrate" if replayed.calibrations else "adjust_nonresponse",
            *(each.step for each in replayed.further),
        ]
        last = max(map(place_of, made))
        inserted = [each for each in weighting.further[len(replayed.further) :] if place_of(each.step) < last]
        if inserted and not gives_the_weights([*replayed.further, *inserted]):
            raise SteelyardError(
                t"The step {inserted[0].step} comes before those that made {column:column}, and would change it. "
                t"Give all the steps in one run, with the design weights as `weight`."
            )


def resumption(recipe: Specification, path: Path) -> Resumption | None:
    """None unless the recipe starts from weights that a run wrote."""
    if (record := _record_for(recipe, path)) is None:
        return None
    _refuse_step_columns(recipe, record)
    recipe = replace(
        recipe, reading=record.reading.under(recipe.reading), design=recipe.design.changed(weight=None)
    )
    resume = _from_replicates if _uses_replicates(recipe, record) else _from_steps
    return resume(recipe, record, path)


def _refuse_step_columns(recipe: Specification, record: Record) -> None:
    """Read from the file, changed values would pass for answers."""
    roles = Roles()
    estimating.add_roles([asked.changed(by=None, difference=None) for asked in recipe.estimates], roles)
    written = set(map(name_key, record.step_columns))
    if named := [name for name in roles.by_name if name_key(name) in written]:
        raise SteelyardError(
            t"{named[0]:column} was written by a step, which its standard error would ignore. Name the original "
            t"column ({listing(map(repr, record.changed_columns))}): the steps are replayed on it."
        )


def _record_for(recipe: Specification, path: Path) -> Record | None:
    design = recipe.design
    if design.fixed_weights or not record_path(path).is_file():
        return None
    record = Record.load(path)
    if design.weight is not None:
        return record if name_key(design.weight) == name_key(record.column) else None
    starts_afresh = design.given("fpc", "respondent") or recipe.nonresponse.given() or recipe.calibration
    return None if starts_afresh else record


def _uses_replicates(recipe: Specification, record: Record) -> bool:
    """The file's own are the default, unless a step changed a column, which only a replay does again."""
    variance = recipe.variance
    if variance.replicates:
        return True
    same_method = variance.variance in (None, "replicates", record.exported.variance)
    asks_for_new = recipe.design.given() or recipe.change.given() or variances.keys_for_making(variance)
    return bool(
        record.exported.replicates and same_method and not asks_for_new and not record.changed_columns
    )


def _from_replicates(recipe: Specification, record: Record, path: Path) -> Resumption:
    variance, source, notes = recipe.variance, record_path(path).name, []
    exported = [name_key(name) for name in record.exported.replicates or []]
    named = [name_key(name) for name in variance.replicates or []]
    is_their_prefix = [f"{name}1" for name in named] == exported[:1]
    if exported and (named in ([], exported) or is_their_prefix):
        variance = record.exported.under(variance.changed(replicates=None))
        notes.append(f"Standard errors come from the file's replicate weights, with the scales in {source}.")
    if record.changed_columns:
        changed = listing(map(repr, record.changed_columns))
        notes.append(
            Message(t"With `replicates` no step is replayed, so the changes to {changed} are left out.")
        )
    recipe = replace(recipe, design=recipe.design.changed(weight=record.column), variance=variance)
    return Resumption(path, record, recipe, None, notes)


def _from_steps(recipe: Specification, record: Record, path: Path) -> Resumption:
    if name_key(record.design.weight or "") == name_key(record.column):
        raise SteelyardError(
            t"{record.column:column} replaced the design weights in {path}, so its steps cannot be replayed. "
            t"Weight the original sample under another `name`, or add `fixed_weights`."
        )
    note = Message(t"The steps that made {record.column:column} were replayed from {record_path(path).name}.")
    recipe = replace(
        recipe, design=record.design.under(recipe.design), variance=record.supplied.under(recipe.variance)
    )
    return Resumption(path, record, recipe, record.weighting(path), [note])


def guard_final_weights(recipe: Specification, weighting: Weighting, path: Path) -> list[str]:
    """No standard error ignores, unannounced, steps that the weights may have been through. Gives any note."""
    design = recipe.design
    has_variances = recipe.estimates or recipe.banner.given() or recipe.output.replicate_weights
    if not (design.weight and has_variances) or recipe.variance.replicates:
        return []
    if name_key(design.weight) == WEIGHT_COLUMN and not design.fixed_weights:
        raise SteelyardError(
            t"{design.weight:column} looks like final weights, but {record_path(path)} is not there to say how they "
            t"were made, and a standard error would ignore the nonresponse and the calibration. Put that file back, "
            t"or give the design weights with the flags or recipe that weighted them, or give `replicates`. To take "
            t"these as design weights anyway, add `fixed_weights`."
        )
    if not (design.fixed_weights or weighting.is_empty):
        return []
    note = Message(
        t"{design.weight:column} is taken as the design weight. If it was already adjusted or calibrated, the "
        t"standard errors do not reflect that."
    )
    return [note]
