"""Recipes and records of earlier formats, brought up to date as they open.

Where a default has changed, the old choice is written out as an option, so that the file gives what it gave before.
"""

import csv
from dataclasses import replace
from typing import Any

from steelyard.errors import Message, Option
from steelyard.io.formats import FORMATS
from steelyard.recipes.sections import CalibrationSection, NonresponseSection, ReadingSection, VarianceSection
from steelyard.recipes.specification import Specification

# Labelled codes were numbers, None was a blank, 1.10 was 1.1, the header had one row, and text was Western.
_READING = ReadingSection(
    labelled_codes=["values"],
    missing_numbers=["None"],
    numeric_levels=True,
    header_rows=1,
    encoding="western",
)


def _recipe_1_to_2(recipe: Any) -> Any:
    calibrated = any(step.targets or step.population for step in recipe.calibration)
    upgraded = replace(
        recipe,
        reading=_READING.under(recipe.reading),
        nonresponse=_unadjusted(recipe.nonresponse, calibrated, recipe.design.respondent),
        calibration=[_calibration(step) for step in recipe.calibration],
        # A total left out the blanks.
        estimates=[
            asked.changed(missing=asked.missing or "skip") if asked.total else asked
            for asked in recipe.estimates
        ],
        variance=_unchecked(recipe.variance),
    )
    # Every old recipe gets the choices of [reading], and few files are read differently for them.
    added = [
        choice for choice in upgraded.choices if choice not in recipe.choices and choice.section != "reading"
    ]
    return replace(upgraded, old_choices=tuple(added))


def notes(recipe: Specification) -> list[str]:
    """One note on the old choices that a recipe was opened with, unless flags have replaced them all."""
    in_force = dict.fromkeys(
        Option(choice.key, None if choice.value is True else choice.value)
        for choice in recipe.old_choices
        if choice in recipe.choices
    )
    if not in_force:
        return []
    listed = Message(*[part for option in in_force for part in (", ", option)][1:])
    return [Message(t"The recipe has format 1. To give what it gave then, it was opened with {listed}.")]


def _record_1_to_2(record: Any) -> Any:
    return replace(
        record,
        reading=_READING.under(record.reading),
        nonresponse=_unadjusted(record.nonresponse, any(record.targets), record.design.respondent),
        calibration=[
            _tight(_unscaled(step), ",shape" in text) if text else step
            for step, text in zip(record.calibration, record.targets)
        ],
        supplied=_unchecked(record.supplied),
        weight_sum=record.weight_sum or _last_size(record),
    )


def _unadjusted(
    nonresponse: NonresponseSection, calibrated: bool, respondent: str | None
) -> NonresponseSection:
    """With no adjustment named, nonresponse was left to the calibration, or else adjusted in one class."""
    if nonresponse.given():
        return nonresponse
    return NonresponseSection(one_step=calibrated, one_class=not calibrated and respondent is not None)


def _calibration(step: CalibrationSection) -> CalibrationSection:
    """A population file included any ineligible units, and margins that summed to 100 were counts.

    A workbook's totals were the numbers that it stores, however it shows them.
    """
    if step.population:
        step = step.changed(covers=step.covers or "frame")
        return _tight(_unscaled(step), False) if step.shape or step.household else step
    if not step.targets:
        return step
    is_workbook = FORMATS.get(step.targets.suffix.lower()) == "Excel"
    return _tight(_unscaled(step), True).changed(as_counts=True, stored_totals=is_workbook)


def _tight(step: CalibrationSection, targets_may_have_shapes: bool) -> CalibrationSection:
    """Shapes were balanced more tightly, and a population's were not in size bands."""
    return step.changed(tight_shape=bool(step.shape) or (targets_may_have_shapes and not step.no_shape))


def _unscaled(step: CalibrationSection) -> CalibrationSection:
    """The incoming weights were not scaled first, which told on soft targets, and on the Dirichlet's households."""
    return step.changed(keep_scale=step.method not in (None, "dirichlet") or bool(step.household))


def _unchecked(variance: VarianceSection) -> VarianceSection:
    """Replicates were full weights, whatever their sums."""
    return (
        variance.changed(replicate_kind=variance.replicate_kind or "weights")
        if variance.replicates
        else variance
    )


def _last_size(record: Any) -> float | None:
    """The sum of the weights, where the targets tell it. Ineligible units may have taken a part."""
    texts = [text for text in record.targets if text]
    if not texts or any(code.endswith("ineligible") for code in record.design.status or []):
        return None
    rows = csv.DictReader(texts[-1].splitlines())
    return next((float(row["total"]) for row in rows if not row["variable"] and row["total"]), None)


RECIPE = {1: _recipe_1_to_2}
RECORD = {1: _record_1_to_2}
