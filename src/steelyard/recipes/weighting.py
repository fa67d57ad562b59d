"""From a recipe's sections to the targets and the weighting steps that they stand for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import SteelyardError
from steelyard.io.contents import DataFile
from steelyard.io.formats import format_of
from steelyard.io.tables import read_table
from steelyard.recipes.columns import Roles, as_read, located
from steelyard.recipes.reading import MEANINGS, Reading
from steelyard.recipes.sections import Calibration, Figures, Nonresponse, assignments, number, parts
from steelyard.recipes.targets_file import CROSS, read_targets
from steelyard.survey.data.frame import names
from steelyard.survey.data.targets import Columns, Targets
from steelyard.survey.sample import Sample
from steelyard.survey.steps.nonresponse import unadjusted

FROM_POPULATION = ("counts", "totals", "totals_by", "quantiles")
SOURCE = (
    "targets",
    "population",
    "size",
    "as_counts",
    *FROM_POPULATION,
    "targets_sheet",
    "targets_decimal",
    "targets_encoding",
)
_PASSED = (
    "method",
    "bounds",
    "weight_bounds",
    "cap",
    "variant",
    "penalty",
    "shape",
    "household",
    "keep_scale",
)


def margins(figures: Figures) -> list[Columns]:
    """The columns to count: a name, or a tuple of names for a crossed margin."""
    split = [parts(name, CROSS) for name in figures.counts or []]
    return [columns if len(columns) > 1 else "".join(columns) for columns in split]


def population_targets(path: Path, figures: Figures, reading: Reading) -> Targets:
    """The figures of a file with one row for each unit of the population."""
    form = "--quantiles income=0.25,0.5"
    counts = margins(figures)
    totals_by: Any = [
        parts(item, ":", count=2, form="--totals-by income:region") for item in figures.totals_by or []
    ]
    quantiles = {
        name: [number(share, float, form) for share in shares.split(",")]
        for name, shares in assignments(figures.quantiles or [], form).items()
    }
    roles = Roles()
    roles.add("level", *counts, [group for _, group in totals_by])
    roles.add("number", figures.totals, figures.shape, quantiles, [name for name, _ in totals_by])
    table = read_table(path, columns=roles.by_name, **reading.given())
    frame = roles.frame(table)
    with located(table):
        return Targets.from_frame(
            frame, counts=counts, totals_by=totals_by, quantiles=quantiles, **figures.given("totals", "shape")
        )


def _targets(step: Calibration, reading: Reading) -> Targets | None:
    path, figures = step.targets or step.population, step.given(*FROM_POPULATION)
    if step.targets and step.population:
        raise SteelyardError("Give `targets` or `population`, not both.")
    if figures and not step.population:
        hint = " To estimate a total, use `total`." if "totals" in figures else ""
        raise SteelyardError(
            f"`{next(iter(figures))}` names columns of `population`, which was not given.{hint}"
        )
    if path is None:
        if stray := [name for name in step.given() if not name.startswith("trim")]:
            raise SteelyardError(f"`{stray[0]}` belongs to a calibration. Give `targets` or `population`.")
        return None
    encoding = step.targets_encoding or (reading.encoding if format_of(path) == "text" else None)
    own = Reading(sheet=step.targets_sheet, decimal=step.targets_decimal, encoding=encoding)
    with _own_flags():
        if step.targets:
            targets = read_targets(path, rescale=step.rescale, **step.given("size"), **own.given())
        elif step.size is not None:
            raise SteelyardError("`population` has a size of its own. Leave out `size`.")
        else:
            targets = population_targets(path, step, replace(own, **reading.given(*MEANINGS)))
    return targets.replace(**step.given("covers"), **({"size": targets.size} if step.as_counts else {}))


@contextmanager
def _own_flags() -> Iterator[None]:
    """The file of targets has flags of its own for how it is read."""
    try:
        yield
    except SteelyardError as error:
        text = str(error)
        for option in ("sheet", "decimal", "encoding"):
            text = text.replace(f"--{option}", f"--targets-{option}")
        raise SteelyardError(text) from error


@dataclass(frozen=True)
class Weighting:
    """The steps of a recipe, with their targets read. Called on a sample, it gives the weighted sample."""

    nonresponse: Nonresponse = field(default_factory=Nonresponse)
    steps: Sequence[tuple[Calibration, Targets | None]] = ()

    @classmethod
    def of(cls, nonresponse: Nonresponse, calibration: Sequence[Calibration], reading: Reading) -> Weighting:
        if nonresponse.one_class and nonresponse.given("adjust_by", "propensity"):
            raise SteelyardError("`one_class` cannot go with `adjust_by` or `propensity`. Keep one.")
        if nonresponse.one_step and (others := [name for name in nonresponse.given() if name != "one_step"]):
            raise SteelyardError(
                f"`one_step` makes no adjustment, so it cannot go with `{others[0]}`. Keep one."
            )
        if nonresponse.one_step and not any(step.targets or step.population for step in calibration):
            raise SteelyardError(
                "`one_step` leaves nonresponse to a calibration. Give `targets` or `population`."
            )
        if any(step.shape and step.no_shape for step in calibration):
            raise SteelyardError("Give `shape` or `no_shape`, not both.")
        return cls(nonresponse, [(step, _targets(step, reading)) for step in calibration])

    @property
    def is_empty(self) -> bool:
        """Whether it names neither a nonresponse adjustment nor targets."""
        return not self.nonresponse.given() and not any(targets for _, targets in self.steps)

    @property
    def _classes(self) -> int | dict[str, int] | None:
        given, form = self.nonresponse.classes, "--classes 5, or --classes age=5 income=3"
        if not given:
            return None
        if len(given) == 1 and "=" not in str(given[0]):
            return int(number(given[0], int, form))
        return {name: number(count, int, form) for name, count in assignments(given, form).items()}

    def add_roles(self, roles: Roles) -> None:
        given, classes = self.nonresponse, self._classes
        roles.add("predictor" if isinstance(classes, int) else "level", given.adjust_by)
        roles.add("number", classes if isinstance(classes, dict) else None)
        for name in given.propensity or []:
            roles.add("level" if name in (given.categorical or []) else "predictor", name)
        for step, targets in self.steps:
            roles.add("number", step.penalty, step.shape)
            roles.add("id", step.household)
            if targets:
                roles.add("level", *targets.counts, [group for _, group in targets.totals_by])
                roles.add("number", targets.totals, targets.ranges, targets.quantiles)
                roles.add(
                    "number",
                    [name for name, _ in targets.totals_by],
                    None if step.no_shape else targets.shape,
                )

    def matched(self, table: DataFile, frame: pl.DataFrame) -> Weighting:
        """With the targets' levels as the frame has them, whether they were typed as labels or as codes."""

        def renamed(columns: Any, figures: Any) -> dict[Any, float]:
            crossed = not isinstance(columns, str)
            typed = zip(*figures) if crossed else [figures]
            read = [as_read(table, frame, name, levels) for name, levels in zip(names(columns), typed)]
            out = dict(zip(zip(*read) if crossed else read[0], figures.values()))
            if len(out) < len(figures):
                raise SteelyardError(
                    f"The targets give a level of {columns!r} by its code and by its label. Keep one."
                )
            return out

        def matched(targets: Targets) -> Targets:
            counts = {columns: renamed(columns, margin) for columns, margin in targets.counts.items()}
            totals_by = {key: renamed(key[1], totals) for key, totals in targets.totals_by.items()}
            return targets.replace(counts=counts, totals_by=totals_by)

        return replace(self, steps=[(step, targets and matched(targets)) for step, targets in self.steps])

    def __call__(self, sample: Sample) -> Sample:
        given = self.nonresponse
        if given.one_step:
            sample = sample._with(unadjusted(sample._pipeline))
        elif given.given():
            passed = given.given("split", "min_respondents", "propensity", "categorical")
            sample = sample.adjust_nonresponse(by=given.adjust_by, classes=self._classes, **passed)
        for step, targets in self.steps:
            if targets:
                passed = step.given(*_PASSED) | ({"shape": False} if step.no_shape else {})
                sample = sample.calibrate(targets, **passed)
            if step.given("trim_lower", "trim_upper"):
                sample = sample.trim(lower=step.trim_lower, upper=step.trim_upper)
        return sample
