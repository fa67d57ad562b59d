"""The files that a run writes: where they may go, and what goes into them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.io.atomic import atomic_write, check_destination
from steelyard.io.contents import DataFile
from steelyard.io.formats import format_of
from steelyard.io.writing import check_output, write_table
from steelyard.recipes import publishing, variances
from steelyard.recipes.record import Record, record_path
from steelyard.recipes.sections import MEANINGS, REPLICATE_PREFIX, WEIGHT_COLUMN, ReadingSection
from steelyard.recipes.specification import Specification
from steelyard.survey.data.replicate_weights import ReplicateWeights
from steelyard.survey.publication.publication import Publication
from steelyard.survey.sample import Sample
from steelyard.survey.steps import export


def check_destinations(recipe: Specification, overwrite: bool, also_read: list[Path]) -> None:
    """What can be refused before anything is read."""
    if recipe.report.report:
        check_report_path(recipe.report.report)
    elif recipe.report.title and not recipe.publication.tables:
        raise SteelyardError("`title` goes with `report` or `tables`, neither of which was given.")
    publishing.check(recipe, also_read)
    if recipe.output.replicate_prefix and not recipe.output.replicate_weights:
        raise SteelyardError("`replicate_prefix` goes with `replicate_weights`, which was not given.")
    if path := recipe.output.output:
        format_of(path, writing=True)
        check_destination(path, inputs=[*recipe.inputs, *also_read], overwrite=overwrite)
        check_destination(record_path(path))


def check_new_columns(recipe: Specification, table: DataFile, overwrite: bool) -> None:
    """What can be refused before anything is computed."""
    output = recipe.output
    if output.output:
        first_replicate = [_replicate_name(recipe, 1)] if output.replicate_weights else []
        new = [output.name or WEIGHT_COLUMN, *first_replicate]
        check_output(table, output.output, new, overwrite=overwrite, inputs=recipe.inputs)


def _replicate_name(recipe: Specification, number: int) -> str:
    return f"{recipe.output.replicate_prefix or REPLICATE_PREFIX}{number}"


def exported_replicates(recipe: Specification, fit: Sample, **place: Any) -> ReplicateWeights | None:
    """Any replicate weights that are to be written, under their names in the file."""
    if not (recipe.output.output and recipe.output.replicate_weights):
        return None
    made = fit.replicate_weights(
        variances.method_of(recipe.variance, recipe.output.replicate_weights, **place)
    )
    numbered = enumerate(made.columns.values(), 1)
    return replace(made, columns={_replicate_name(recipe, number): column for number, column in numbered})


def write_weighted_file(
    recipe: Specification,
    table: DataFile,
    fit: Sample,
    exported: ReplicateWeights | None,
    record: Record,
    overwrite: bool,
) -> None:
    """The sample's file with its new columns, and beside it the record, completed by what describes them."""
    path, name = recipe.output.output, recipe.output.name or WEIGHT_COLUMN
    weights, new = fit.weights, export.new_columns(fit._pipeline, name, exported)
    write_table(table, path, new, overwrite=overwrite, inputs=recipe.inputs)
    replace(
        record,
        column=name,
        step_columns=list(export.of_steps(fit._pipeline)),
        weighted_rows=int(np.count_nonzero(weights)),
        weight_sum=float(weights.sum()),
        reading=_reading_back(path, table, recipe.reading),
        exported=variances.section_of(exported),
    ).save(path)


def _reading_back(path: Path, table: DataFile, reading: ReadingSection) -> ReadingSection:
    """What it takes to read the file that was written from a table."""
    encoding = (table.dialect.encoding if table.dialect else "utf-8") if format_of(path) == "text" else None
    return ReadingSection(header_rows=1, encoding=encoding, **reading.given("decimal", *MEANINGS))


def check_report_path(path: Path) -> None:
    """Refuse a place where a report cannot go. The extension keeps it from replacing data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SteelyardError(t"Cannot write {path}: a report's name must end in .html.")
    check_destination(path)


def write_report(fit: Sample, path: Path, estimates: list[Any] | Publication, **options: Any) -> None:
    page = fit.report(estimates=estimates, **options)
    with atomic_write(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
