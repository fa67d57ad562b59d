"""From a recipe's sections to the steps that they stand for, in the order in which `Sample` declares them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from steelyard.errors import Message, Option, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.recipes import sources
from steelyard.recipes.columns import Roles
from steelyard.recipes.sections import (
    CalibrationSection,
    NonresponseSection,
    ReadingSection,
    StepSection,
    further_steps,
    place_of,
)
from steelyard.recipes.specification import Specification
from steelyard.recipes.text_forms import assignments, number
from steelyard.recipes.wording import about_method
from steelyard.survey.data.targets import Targets
from steelyard.survey.sample import Sample
from steelyard.survey.steps.nonresponse import unadjusted

_CLASSES_FORM = Message("`classes` 5, or `classes` age=5 income=3")


@dataclass(frozen=True)
class Weighting:
    """The steps of a recipe, with their targets read. Called on a sample, it gives the weighted sample."""

    nonresponse: NonresponseSection = field(default_factory=NonresponseSection)
    calibrations: Sequence[tuple[CalibrationSection, Targets | None]] = field(default_factory=list)
    further: Sequence[StepSection] = field(default_factory=list)

    @classmethod
    def of(cls, recipe: Specification, reading: ReadingSection) -> Weighting:
        _refuse_contradictions(recipe.nonresponse, recipe.calibration)
        further = further_steps(recipe)
        for section in further:  # so that a missing key is found before any file is read
            section.arguments_for(section.step)
        calibrations = [(section, sources.targets_of(section, reading)) for section in recipe.calibration]
        return cls(recipe.nonresponse, calibrations, further)

    @property
    def is_empty(self) -> bool:
        """Whether it names neither a nonresponse adjustment nor targets."""
        return not self.nonresponse.given() and not any(targets for _, targets in self.calibrations)

    @property
    def _classes(self) -> int | dict[str, int] | None:
        typed = self.nonresponse.classes
        if not typed:
            return None
        if len(typed) == 1 and "=" not in str(typed[0]):
            return int(number(typed[0], int, _CLASSES_FORM))
        counts = assignments(typed, _CLASSES_FORM)
        return {name: number(count, int, _CLASSES_FORM) for name, count in counts.items()}

    def add_roles(self, roles: Roles) -> None:
        nonresponse, classes = self.nonresponse, self._classes
        # Columns that are cut hold numbers, and predictors that are called categorical hold levels.
        roles.add("predictor", nonresponse.adjust_by if isinstance(classes, int) else None)
        roles.add("number", classes if isinstance(classes, dict) else None)
        codes = nonresponse.categorical or []
        uncoded = [name for name in nonresponse.propensity or [] if name not in codes]
        roles.add_keys(nonresponse.changed(propensity=uncoded))
        for section, targets in self.calibrations:
            roles.add_keys(section)
            if targets:
                sources.add_roles(targets, roles, with_shapes=not section.no_shape)
        roles.add_keys(*self.further)

    def matched(self, table: DataFile, frame: pl.DataFrame) -> Weighting:
        """With the targets' levels as the frame has them."""
        calibrations = [
            (section, targets and sources.matched(targets, table, frame))
            for section, targets in self.calibrations
        ]
        return replace(self, calibrations=calibrations)

    def __call__(self, sample: Sample) -> Sample:
        stages: list[tuple[str, Callable[[Sample], Sample]]]
        stages = [("adjust_nonresponse", self._adjusted), ("calibrate", self._calibrated)]
        stages += [(each.step, partial(_stepped, step=each.step, section=each)) for each in self.further]
        for _, stage in sorted(stages, key=lambda stage: place_of(stage[0])):
            sample = stage(sample)
        return sample

    def _adjusted(self, sample: Sample) -> Sample:
        if self.nonresponse.one_step:
            return sample._with(unadjusted(sample._pipeline))
        if self.nonresponse.given():
            return _stepped(sample, "adjust_nonresponse", self.nonresponse, classes=self._classes)
        return sample

    def _calibrated(self, sample: Sample) -> Sample:
        """A trimming goes with the calibration of its section."""
        for section, targets in self.calibrations:
            if targets:
                shape = False if section.no_shape else section.shape
                sample = _stepped(sample, "calibrate", section, targets, shape=shape)
            if section.given_for("trim"):
                sample = _stepped(sample, "trim", section)
        return sample


def _stepped(sample: Sample, step: str, section: Any, *arguments: Any, **worked_out: Any) -> Sample:
    with about_method(step):
        return getattr(sample, step)(*arguments, **(section.arguments_for(step) | worked_out))


def _refuse_contradictions(
    nonresponse: NonresponseSection, calibration: Sequence[CalibrationSection]
) -> None:
    if nonresponse.one_class and nonresponse.given("adjust_by", "propensity"):
        raise SteelyardError("`one_class` cannot go with `adjust_by` or `propensity`. Keep one.")
    if nonresponse.one_step and (others := [name for name in nonresponse.given() if name != "one_step"]):
        raise SteelyardError(
            t"`one_step` makes no adjustment, so it cannot go with {Option(others[0])}. Keep one."
        )
    if nonresponse.one_step and not any(step.targets or step.population for step in calibration):
        raise SteelyardError(
            "`one_step` leaves nonresponse to a calibration. Give `targets` or `population`."
        )
    if any(step.shape and step.no_shape for step in calibration):
        raise SteelyardError("Give `shape` or `no_shape`, not both.")
