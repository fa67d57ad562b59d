"""Running a recipe: check where things go, read, weight, estimate, and write everything or nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steelyard.errors import SteelyardError
from steelyard.io.atomic import atomic_write, check_destination, together
from steelyard.io.contents import DataFile
from steelyard.io.formats import format_of
from steelyard.io.layout import name_key
from steelyard.io.tables import read_table
from steelyard.io.writing import check_output, write_table
from steelyard.recipes import estimating
from steelyard.recipes.columns import Roles, as_read, located
from steelyard.recipes.reading import MEANINGS, Reading
from steelyard.recipes.recipe import Recipe
from steelyard.recipes.record import Companion, companion_of, find_record
from steelyard.recipes.sections import WEIGHT_COLUMN, Design, Variance, assignments
from steelyard.recipes.weighting import Weighting
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.replicate_weights import ReplicateWeights
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.sample import Sample

_STATUS = "--status 2=respondent 1=nonrespondent"
SAME_WEIGHTS = 1e-6  # the relative change that saving a file again can explain


@dataclass(frozen=True)
class Run:
    """What a recipe gave: the weighted sample, a table for each estimand, and what there is to say."""

    fit: Sample
    estimates: list[Estimates]
    notes: list[str]

    @property
    def weights(self) -> np.ndarray:
        """The final weights, in the file's row order."""
        return self.fit.weights


def run(recipe: Recipe, *, workers: int | None, executor: Any, overwrite: bool) -> Run:
    if recipe.sample is None:
        raise SteelyardError("Name the sample's file: first after the command, or as `sample` in a recipe.")
    path, notes = recipe.sample.expanduser(), list[str]()
    _check_destinations(recipe, overwrite)
    weighting = Weighting.of(recipe.nonresponse, recipe.calibration, recipe.reading)
    earlier, column = Weighting(), None
    if record := find_record(recipe, path):
        recipe, earlier, column = _resumed(recipe, record, path, notes)
        weighting = _after(earlier, weighting, record.column)
    output, variance = recipe.output, recipe.variance
    estimating.refuse_idle(variance, output.replicate_weights)
    _guard_final_weights(recipe, weighting, path, notes)

    roles = _design_roles(recipe.design)
    weighting.add_roles(roles)
    estimating.add_roles(recipe.estimates, roles)
    roles.add("number", column)
    table = read_table(path, columns=roles.by_name, **recipe.reading.given())
    name = output.name or WEIGHT_COLUMN
    if output.output:
        first = [f"{output.replicate_prefix or 'rep_'}1"] if output.replicate_weights else []
        check_output(table, output.output, [name, *first], overwrite=overwrite, inputs=recipe.inputs)
    replicates = estimating.replicate_columns(variance, table, recipe.design.weight)
    roles.add("number", replicates)
    frame = roles.frame(table)
    weighting, design = weighting.matched(table, frame), _matched(recipe.design, table, frame)
    place = {"workers": workers, "executor": executor}
    method = estimating.variance_method(variance, variance.variance, **place)
    estimators = estimating.estimators(recipe.estimates, method, table, frame)

    with located(table):
        supplied = estimating.supplied(variance, replicates, frame) if replicates else None
        sample = _sample(design, frame, supplied)
        if record and not column:
            _check_rows(record, frame[record.column], path)
        fit = weighting(sample)
        if column:
            replayed = replace(weighting, steps=weighting.steps[: len(earlier.steps)])
            _check_replay(fit if replayed == weighting else replayed(sample), frame[column], path)
        estimates = [estimator(fit) for estimator in estimators]
        exported = _exported(fit, recipe, place)

    with together():
        if output.output:
            if exported and name in exported.columns:
                raise SteelyardError(
                    f"{name!r} is also the name of a replicate weight. Choose another `name`."
                )
            new = {name: fit.weights} | (exported.columns if exported else {})
            write_table(table, output.output, new, overwrite=overwrite, inputs=recipe.inputs)
            Companion.of(
                weighting,
                column=name,
                weighted_rows=int(np.count_nonzero(fit.weights)),
                weight_sum=float(fit.weights.sum()),
                reading=_reading_of(output.output, table, recipe.reading),
                design=_recorded(design, table, frame),
                supplied=estimating.declaration(supplied) if supplied else Variance(),
                exported=estimating.declaration(exported) if exported else Variance(),
            ).save(output.output)
        if recipe.report.report:
            labels = {name: table.codebook.column_labels.get(table.find(name), "") for name in roles.by_name}
            write_report(fit, recipe.report.report, estimates, labels=labels, **recipe.report.given("title"))
    return Run(fit, estimates, [*notes, *fit.notes])


def check_report_path(path: Path) -> None:
    """Refuse a place where a report cannot go. The extension keeps it from replacing data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SteelyardError(f"Cannot write {path}: a report's name must end in .html.")
    check_destination(path)


def write_report(fit: Sample, path: Path, estimates: list[Estimates], **options: Any) -> None:
    page = fit.report(estimates=estimates, **options)
    with atomic_write(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _check_destinations(recipe: Recipe, overwrite: bool) -> None:
    if recipe.report.report:
        check_report_path(recipe.report.report)
    elif recipe.report.title:
        raise SteelyardError("`title` goes with `report`, which was not given.")
    if recipe.output.replicate_prefix and not recipe.output.replicate_weights:
        raise SteelyardError("`replicate_prefix` goes with `replicate_weights`, which was not given.")
    if path := recipe.output.output:
        format_of(path, writing=True)
        check_destination(path, inputs=recipe.inputs, overwrite=overwrite)
        check_destination(companion_of(path))


def _resumed(
    recipe: Recipe, record: Companion, path: Path, notes: list[str]
) -> tuple[Recipe, Weighting, str | None]:
    """The recipe and the steps that lead to the recorded weights, and the column that they must reproduce."""
    design, variance, source = replace(recipe.design, weight=None), recipe.variance, companion_of(path).name
    recipe = replace(recipe, reading=record.reading.under(recipe.reading))
    wanted = variance.variance in (None, "replicates", record.exported.variance) and not design.given()
    if variance.replicates or (
        record.exported.replicates and wanted and not variance.given("replicate_count", "rng")
    ):
        ours = [name_key(name) for name in record.exported.replicates or []]
        theirs = [name_key(name) for name in variance.replicates or []]
        if ours and (theirs in ([], ours) or [f"{name}1" for name in theirs] == ours[:1]):
            variance = record.exported.under(replace(variance, replicates=None))
            notes.append(
                f"Standard errors come from the file's replicate weights, with the scales in {source}."
            )
        design = replace(design, weight=record.column)
        return replace(recipe, design=design, variance=variance), Weighting(), None
    if name_key(record.design.weight or "") == name_key(record.column):
        raise SteelyardError(
            f"{record.column!r} replaced the design weights in {path}, so its steps cannot be replayed. "
            "Weight the original sample under another `name`, or add `fixed_weights`."
        )
    notes.append(f"The steps that made {record.column!r} were replayed from {source}.")
    recipe = replace(recipe, design=record.design.under(design), variance=record.supplied.under(variance))
    return recipe, record.weighting(path), record.column


def _after(earlier: Weighting, later: Weighting, column: str) -> Weighting:
    # These two only say what to do when no adjustment has been made.
    named = replace(later.nonresponse, one_class=False, one_step=False)
    if named.given() and named != earlier.nonresponse:
        raise SteelyardError(
            f"{column!r} holds final weights, and nonresponse is adjusted for before any other step. "
            "Give the design weights as `weight`."
        )
    return Weighting(earlier.nonresponse, [*earlier.steps, *later.steps])


def _guard_final_weights(recipe: Recipe, weighting: Weighting, path: Path, notes: list[str]) -> None:
    """No standard error ignores, unannounced, steps that the weights may have been through."""
    design = recipe.design
    if (
        not (design.weight and (recipe.estimates or recipe.output.replicate_weights))
        or recipe.variance.replicates
    ):
        return
    if name_key(design.weight) == WEIGHT_COLUMN and not design.fixed_weights:
        raise SteelyardError(
            f"{design.weight!r} looks like final weights, but {companion_of(path)} is not there to say how they were "
            "made, and a standard error would ignore the nonresponse and the calibration. Put that file back, or give "
            "the design weights with the flags or recipe that weighted them, or give `replicates`. To take these "
            "as design weights anyway, add `fixed_weights`."
        )
    if design.fixed_weights or weighting.is_empty:
        notes.append(
            f"{design.weight!r} is taken as the design weight. If it was already adjusted or calibrated, the standard "
            "errors do not reflect that."
        )


def _check_replay(fit: Sample, stored: pl.Series, path: Path) -> None:
    if not np.allclose(fit.weights, stored.to_numpy(), rtol=SAME_WEIGHTS, atol=0):
        raise SteelyardError(
            f"The steps in {companion_of(path)} no longer give {stored.name!r}: the rows, the weights or the design "
            "have changed since. Weight the sample again, and use `by` for a part of it. To take these weights as "
            "design weights, add `fixed_weights`."
        )


def _check_rows(record: Companion, stored: pl.Series, path: Path) -> None:
    """Replicate weights need no replay, but they too describe only the whole sample."""
    weights = stored.to_numpy()
    same_sum = record.weight_sum is None or np.isclose(
        weights.sum(), record.weight_sum, rtol=SAME_WEIGHTS, atol=0
    )
    if not (same_sum and record.weighted_rows in (None, np.count_nonzero(weights))):
        raise SteelyardError(
            f"{stored.name!r} is not what {companion_of(path)} recorded: the rows or the weights have changed since. "
            "Weight the sample again, and use `by` for a part of it. To use these rows all the same, add "
            "`fixed_weights` and declare the `replicates`."
        )


def _design_roles(design: Design) -> Roles:
    roles = Roles()
    roles.add("number", design.weight, design.fpc)
    roles.add("id", design.cluster)
    roles.add("flag", design.certainty)
    roles.add("level", design.strata)
    roles.add("level" if design.status else "flag", design.respondent)
    return roles


def _matched(design: Design, table: DataFile, frame: pl.DataFrame) -> Design:
    """With the status codes as the frame has them."""
    if not (design.status and design.respondent):
        return design
    typed = assignments(design.status, _STATUS)
    codes = as_read(table, frame, design.respondent, typed)
    return _with_status(design, zip(codes, typed.values()))


def _recorded(design: Design, table: DataFile, frame: pl.DataFrame) -> Design:
    """With the meaning of a 1/0 column's labels, which replace the codes in some formats."""
    name = design.respondent
    if design.status or not name or frame[name].dtype == pl.Enum or not (labels := table.labels(name)):
        return design
    outcomes = {"1": "respondent", "0": "nonrespondent"}
    return _with_status(design, [(labels.get(code, code), outcome) for code, outcome in outcomes.items()])


def _with_status(design: Design, outcomes: Iterable[tuple[Any, str]]) -> Design:
    quoted = ((str(code).replace('"', '""'), outcome.lower()) for code, outcome in outcomes)
    return replace(design, status=[f'"{code}"={outcome}' for code, outcome in quoted])


def _sample(design: Design, frame: pl.DataFrame, replicates: ReplicateWeights | None) -> Sample:
    given = design.given(
        "weight", "missing_weight", "strata", "cluster", "fpc", "certainty", "lone_cluster", "respondent"
    )
    status = assignments(design.status, _STATUS) if design.status else None
    try:
        return Sample(Frame.of(frame), **given, status=status, replicates=replicates)
    except SteelyardError as error:
        raise SteelyardError(str(error).replace("with `status`.", f"as in {_STATUS}.")) from error


def _exported(fit: Sample, recipe: Recipe, place: dict[str, Any]) -> ReplicateWeights | None:
    output = recipe.output
    if not (output.output and output.replicate_weights):
        return None
    made = fit.replicate_weights(
        estimating.variance_method(recipe.variance, output.replicate_weights, **place)
    )
    prefix = output.replicate_prefix or "rep_"
    return replace(
        made, columns={f"{prefix}{i}": column for i, column in enumerate(made.columns.values(), 1)}
    )


def _reading_of(path: Path, table: DataFile, reading: Reading) -> Reading:
    """What it takes to read back the file that was written from a table."""
    encoding = (table.dialect.encoding if table.dialect else "utf-8") if format_of(path) == "text" else None
    return Reading(header_rows=1, encoding=encoding, **reading.given("decimal", *MEANINGS))
