"""Recipes and records of earlier formats, brought up to date as they open.

Where a default has changed, the old choice is written out as an option, so that the file gives what it gave before.
"""

import csv
from dataclasses import replace
from typing import Any

from steelyard.recipes.reading import Reading
from steelyard.recipes.sections import Calibration, Nonresponse, Variance

# Labelled codes were numbers, None was a blank, 1.10 was 1.1, the header had one row, and text was Western.
_READING = Reading(
    labelled_codes=["values"],
    missing_numbers=["None"],
    numeric_levels=True,
    header_rows=1,
    encoding="western",
)


def _recipe_1_to_2(recipe: Any) -> Any:
    calibrated = any(step.targets or step.population for step in recipe.calibration)
    return replace(
        recipe,
        reading=_READING.under(recipe.reading),
        nonresponse=_unadjusted(recipe.nonresponse, calibrated, recipe.design.respondent),
        calibration=[_calibration(step) for step in recipe.calibration],
        # A total left out the blanks.
        estimates=[
            replace(asked, missing=asked.missing or "skip") if asked.total else asked
            for asked in recipe.estimates
        ],
        variance=_unchecked(recipe.variance),
    )


def _record_1_to_2(record: Any) -> Any:
    return replace(
        record,
        reading=_READING.under(record.reading),
        nonresponse=_unadjusted(record.nonresponse, any(record.targets), record.design.respondent),
        calibration=[
            _unscaled(step) if text else step for step, text in zip(record.calibration, record.targets)
        ],
        supplied=_unchecked(record.supplied),
        weight_sum=record.weight_sum or _last_size(record),
    )


def _unadjusted(nonresponse: Nonresponse, calibrated: bool, respondent: str | None) -> Nonresponse:
    """With no adjustment named, nonresponse was left to the calibration, or else adjusted in one class."""
    if nonresponse.given():
        return nonresponse
    return Nonresponse(one_step=calibrated, one_class=not calibrated and respondent is not None)


def _calibration(step: Calibration) -> Calibration:
    """A population file included any ineligible units, and margins that summed to 100 were counts."""
    if step.population:
        step = replace(step, covers=step.covers or "frame")
        return _unscaled(step) if step.shape or step.household else step
    return replace(_unscaled(step), as_counts=True) if step.targets else step


def _unscaled(step: Calibration) -> Calibration:
    """The incoming weights were not scaled first, which told on soft targets, and on the Dirichlet's households."""
    return replace(step, keep_scale=step.method not in (None, "dirichlet") or bool(step.household))


def _unchecked(variance: Variance) -> Variance:
    """Replicates were full weights, whatever their sums."""
    return (
        replace(variance, replicate_kind=variance.replicate_kind or "weights")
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
