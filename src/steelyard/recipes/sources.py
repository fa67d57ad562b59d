"""The targets of a calibration, from a targets file or from a file with a row for each unit of the population."""

from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import Message, Option, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.io.formats import format_of
from steelyard.io.tables import read_table
from steelyard.recipes.columns import Roles, as_read
from steelyard.recipes.sections import (
    FROM_POPULATION,
    MEANINGS,
    CalibrationSection,
    FiguresSection,
    ReadingSection,
)
from steelyard.recipes.targets_file import CROSS, read_targets
from steelyard.recipes.text_forms import assignments, number, parts
from steelyard.recipes.wording import TARGETS_READING, about_targets_file, located
from steelyard.survey.data.frame import names
from steelyard.survey.data.targets import Columns, Targets

# The keys that say where the targets come from. A record holds the targets themselves instead.
SOURCE_KEYS = (
    "targets",
    "population",
    "size",
    "as_counts",
    "stored_totals",
    *FROM_POPULATION,
    *(f"targets_{name}" for name in TARGETS_READING),
)
_TOTALS_BY_FORM = Message('`totals_by="income:region"`')
_QUANTILES_FORM = Message('`quantiles="income=0.25,0.5"`')


def margins(figures: FiguresSection) -> list[Columns]:
    """The columns to count: a name, or a tuple of names for a crossed margin."""
    split = [parts(name, CROSS) for name in figures.counts or []]
    return [columns if len(columns) > 1 else "".join(columns) for columns in split]


def population_targets(path: Path, figures: FiguresSection, reading: ReadingSection) -> Targets:
    """The figures of a file with one row for each unit of the population."""
    counts = margins(figures)
    totals_by: Any = [parts(item, ":", count=2, form=_TOTALS_BY_FORM) for item in figures.totals_by or []]
    quantiles = {
        name: [number(share, float, _QUANTILES_FORM) for share in shares.split(",")]
        for name, shares in assignments(figures.quantiles or [], _QUANTILES_FORM).items()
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


def targets_of(step: CalibrationSection, reading: ReadingSection) -> Targets | None:
    """None for a section that only trims."""
    _refuse_stray_keys(step)
    if (path := step.targets or step.population) is None:
        return None
    encoding = step.targets_encoding or (reading.encoding if format_of(path) == "text" else None)
    file_reading = ReadingSection(sheet=step.targets_sheet, decimal=step.targets_decimal, encoding=encoding)
    with about_targets_file():
        if step.targets:
            targets = read_targets(
                path, rescale=step.rescale, **step.given("size", "stored_totals"), **file_reading.given()
            )
        else:
            figures = FiguresSection(**step.given(*FiguresSection.entries))
            targets = population_targets(path, figures, file_reading.changed(**reading.given(*MEANINGS)))
    return targets.replace(**step.given("covers"), **({"size": targets.size} if step.as_counts else {}))


def _refuse_stray_keys(step: CalibrationSection) -> None:
    if step.targets and step.population:
        raise SteelyardError("Give `targets` or `population`, not both.")
    if not step.population and (figures := list(step.given(*FROM_POPULATION))):
        hint = Message(" To estimate a total, use `total`." if "totals" in figures else "")
        raise SteelyardError(
            t"{Option(figures[0])} names columns of `population`, which was not given.{hint}"
        )
    if step.population and step.size is not None:
        raise SteelyardError("`population` has a size of its own. Leave out `size`.")
    calibrating = [name for name in step.given() if name not in step.given_for("trim")]
    if calibrating and not (step.targets or step.population):
        raise SteelyardError(
            t"{Option(calibrating[0])} belongs to a calibration. Give `targets` or `population`."
        )


def add_roles(targets: Targets, roles: Roles, *, with_shapes: bool) -> None:
    roles.add("level", *targets.counts, [group for _, group in targets.totals_by])
    roles.add("number", targets.totals, targets.ranges, targets.quantiles)
    roles.add("number", [name for name, _ in targets.totals_by], targets.shape if with_shapes else None)


def matched(targets: Targets, table: DataFile, frame: pl.DataFrame) -> Targets:
    """With the levels as the frame has them, whether they were typed as labels or as codes."""

    def relabelled(columns: Any, figures: Any) -> dict[Any, float]:
        crossed = not isinstance(columns, str)
        typed = zip(*figures) if crossed else [figures]
        read = [as_read(table, frame, name, levels) for name, levels in zip(names(columns), typed)]
        by_level = dict(zip(zip(*read) if crossed else read[0], figures.values()))
        if len(by_level) < len(figures):
            raise SteelyardError(
                t"The targets give a level of {columns:column} by its code and by its label. Keep one."
            )
        return by_level

    counts = {columns: relabelled(columns, margin) for columns, margin in targets.counts.items()}
    totals_by = {key: relabelled(key[1], totals) for key, totals in targets.totals_by.items()}
    return targets.replace(counts=counts, totals_by=totals_by)
