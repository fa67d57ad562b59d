"""From a recipe's [change] to the run of the earlier wave, and to the changes since."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.errors import Message, Option, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.io.tables import read_table
from steelyard.recipes import documents, migrations
from steelyard.recipes.columns import Roles
from steelyard.recipes.estimating import nothing_to_estimate
from steelyard.recipes.record import record_path
from steelyard.recipes.sections import (
    BannerSection,
    ChangeSection,
    OutputSection,
    ReportSection,
    VarianceSection,
)
from steelyard.recipes.specification import Specification
from steelyard.recipes.wording import located
from steelyard.survey.data.ids import WaveError
from steelyard.survey.estimates.change import change
from steelyard.survey.estimates.estimates import Estimates


def earlier_recipe(recipe: Specification) -> Specification | None:
    """The earlier wave's own design and steps, with this recipe's estimates and variance method. It writes nothing."""
    section = recipe.change
    if section.since is None:
        if given := list(section.given()):
            raise SteelyardError(t"{Option(given[0])} goes with `since`, which was not given.")
        return None
    if not recipe.estimates:
        raise nothing_to_estimate(" `since` gives the changes in those.")
    if section.earlier_id and len(section.earlier_id) != len(section.id or []):
        raise SteelyardError("`earlier_id` needs one name for each column of `id`.")
    earlier = _as_it_was(recipe, section.since.expanduser())
    variance = earlier.variance if earlier.variance.replicates else recipe.variance
    if recipe.variance.replicates and not earlier.variance.replicates:
        variance = VarianceSection()
    return replace(
        earlier,
        estimates=recipe.estimates,
        variance=variance,
        change=ChangeSection(since=section.since, id=section.earlier_id or section.id),
        banner=BannerSection(),
        output=OutputSection(),
        report=ReportSection(),
        publication=recipe.publication,  # for the column of contributors
    )


def _as_it_was(recipe: Specification, path: Path) -> Specification:
    if path.suffix.lower() == ".toml":
        earlier = documents.load(Specification, path, migrations.RECIPE)
        if earlier.sample is None:
            raise SteelyardError(t"The recipe {path} of `since` names no `sample`.")
        return earlier
    if record_path(path).is_file():
        return Specification(sample=path)
    if not path.is_file():
        raise SteelyardError(t"Cannot read {path}, which `since` names. Check the path.")
    assert recipe.sample is not None
    if recipe.calibration or record_path(recipe.sample.expanduser()).is_file():
        raise SteelyardError(
            t"{record_path(path)} is not there to say how {path} was weighted, and this wave's weighting does not "
            t"apply to it. Give `since` that wave's recipe, or a file that `steelyard weight` wrote."
        )
    return recipe.under(Specification(sample=path))


@contextmanager
def about_earlier_wave() -> Iterator[None]:
    try:
        yield
    except SteelyardError as error:
        raise SteelyardError(t"In the earlier wave, of `since`: {error}") from error


def noted_of_earlier_wave(notes: Sequence[str], said: Sequence[str]) -> list[str]:
    return [Message(t"In the earlier wave: {note}") for note in notes if note not in said]


def changes(
    section: ChangeSection, before: Sequence[Estimates], after: Sequence[Estimates], files: Sequence[DataFile]
) -> list[Estimates]:
    """`files` are those of the two samples. A difference between domains gets no relative change."""
    columns = section.earlier_id or section.id, section.id
    options: dict[str, Any] = {"id": section.id and dict(zip(*columns))}
    if section.registers:
        options["registers"] = [_register(path, ids or []) for path, ids in zip(section.registers, columns)]
    try:
        return [
            change(*tables, relative=relative, **options)
            for tables in zip(before, after, strict=True)
            for relative in (
                (False, True) if section.relative and tables[1].basis.coefficients is None else (False,)
            )
        ]
    except WaveError as error:
        with located(files[error.wave]):
            raise


def _register(path: Path, columns: list[str]) -> Any:
    roles = Roles()
    roles.add("id", columns)
    return roles.frame(read_table(path.expanduser(), columns=roles.by_name))
