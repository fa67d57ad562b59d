"""Running a recipe: check where things go, read, weight, estimate, and write everything or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.io.atomic import together
from steelyard.io.contents import DataFile
from steelyard.io.tables import read_table
from steelyard.recipes import (
    banner,
    changes,
    design,
    estimating,
    migrations,
    outputs,
    publishing,
    resuming,
    variances,
)
from steelyard.recipes.columns import Roles
from steelyard.recipes.record import Record
from steelyard.recipes.specification import Specification
from steelyard.recipes.weighting import Weighting
from steelyard.recipes.wording import located
from steelyard.survey.banner.tables import BannerTables
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.hypotheses import Hypotheses
from steelyard.survey.publication.publication import Publication
from steelyard.survey.sample import Sample


@dataclass(frozen=True)
class Run:
    """What a recipe gave: the weighted sample, a table for each estimand, what there is to say, and any tests.

    The estimates are whole. With a [publication], only `publication` has them as they may be published.
    """

    fit: Sample
    estimates: list[Estimates]
    notes: list[str]
    publication: Publication | None = field(default=None, kw_only=True)
    tests: Sequence[Hypotheses] = field(default=(), kw_only=True)
    banner: BannerTables | None = field(default=None, kw_only=True)

    @property
    def weights(self) -> np.ndarray:
        """The final weights, in the file's row order."""
        return self.fit.weights


@dataclass(frozen=True)
class _Wave(Run):
    file: DataFile
    columns: list[str]  # that were read


def run(recipe: Specification, *, workers: int | None, executor: Any, overwrite: bool) -> Run:
    if recipe.sample is None:
        raise SteelyardError("Name the sample's file: first after the command, or as `sample` in a recipe.")
    place = {"workers": workers, "executor": executor}
    earlier = changes.earlier_recipe(recipe)
    banner.check(recipe, earlier.inputs if earlier else [])
    outputs.check_destinations(recipe, overwrite, earlier.inputs if earlier else [])
    with together():
        if earlier:
            with changes.about_earlier_wave():
                before = _wave(earlier, place, overwrite)
        wave = _wave(recipe, place, overwrite)
        fit, estimates, notes = wave.fit, wave.estimates, wave.notes
        if earlier:
            files = before.file, wave.file
            estimates = [*estimates, *changes.changes(recipe.change, before.estimates, estimates, files)]
            notes = [*notes, *changes.noted_of_earlier_wave(before.notes, notes)]
        codebook = wave.file.codebook
        labels = {name: codebook.column_labels.get(wave.file.find(name), "") for name in wave.columns}
        with located(wave.file):
            publication = publishing.published(recipe, estimates, labels)
        if publication:
            notes, labels = [*notes, *publication.notes], {}
            notes += ["A publication leaves out the tests, which its rules do not protect."] * bool(
                wave.tests
            )
        if recipe.report.report:
            outputs.write_report(
                fit,
                recipe.report.report,
                publication or [*estimates, *wave.tests],
                labels=labels,
                **recipe.report.given("title"),
            )
    return Run(fit, estimates, notes, publication=publication, tests=wave.tests, banner=wave.banner)


def _wave(recipe: Specification, place: dict[str, Any], overwrite: bool) -> _Wave:
    """Read one sample, weight it, estimate from it and write its weighted file."""
    assert recipe.sample is not None
    path, notes = recipe.sample.expanduser(), migrations.notes(recipe)
    weighting = Weighting.of(recipe, recipe.reading)
    if resumed := resuming.resumption(recipe, path):
        recipe, weighting = resumed.recipe, resumed.followed_by(weighting)
        notes += resumed.notes
    variances.refuse_idle(recipe.variance, recipe.output.replicate_weights)
    notes += resuming.guard_final_weights(recipe, weighting, path)

    # Read the columns that the run names, each in the form that its role calls for.
    roles = Roles()
    design.add_roles(recipe.design, roles)
    weighting.add_roles(roles)
    estimating.add_roles(recipe.estimates, roles)
    roles.add_keys(recipe.change)
    roles.add_keys(recipe.publication)
    roles.add("number", resumed.record.column if resumed else None)
    table = read_table(path, columns=roles.by_name, **recipe.reading.given())
    estimating.add_expression_roles([*recipe.estimates, recipe.banner], roles, table)
    outputs.check_new_columns(recipe, table, overwrite)
    replicate_columns = variances.replicate_columns(recipe.variance, table, recipe.design.weight)
    roles.add("number", replicate_columns)
    frame = roles.frame(table)
    if questions := recipe.banner.given() and banner.Questions.of(table, frame, list(roles.by_name)):
        frame = questions.frame

    # Levels were typed as labels or as codes. From here on they are as the frame has them.
    weighting, matched_design = weighting.matched(table, frame), design.matched(recipe.design, table, frame)
    variance = variances.method_of(recipe.variance, recipe.variance.variance, **place)
    estimators = estimating.estimators(recipe.estimates, variance, table, frame)

    with located(table):
        supplied = (
            variances.supplied(recipe.variance, replicate_columns, frame) if replicate_columns else None
        )
        sample = design.sample_of(matched_design, frame, supplied)
        if resumed:
            resumed.check_rows(frame)
        fit = weighting(sample)
        if resumed:
            resumed.check_replay(weighting, sample, fit, frame)
        estimates, tests = estimating.results(estimators, fit)
        tables = questions.tabulated(recipe.banner, fit, variance) if questions else None
        notes += tables.notes if tables else []
        exported = outputs.exported_replicates(recipe, fit, **place)

    if recipe.output.output:
        record = Record.of(
            weighting,
            design=design.recorded(matched_design, table, frame),
            supplied=variances.section_of(supplied),
            changed_columns=list(fit._pipeline.values),
        )
        outputs.write_weighted_file(recipe, table, fit, exported, record, overwrite)
        if record.changed_columns:
            notes.append(
                f"{recipe.output.output} holds {listing(map(repr, record.changed_columns))} as reported. Estimates "
                "that steelyard makes from it replay the steps. The standard errors of other programs ignore them."
            )
    return _Wave(fit, estimates, [*notes, *fit.notes], table, list(roles.by_name), tests=tests, banner=tables)
