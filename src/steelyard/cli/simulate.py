"""steelyard simulate"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.cli import options, printing
from steelyard.cli.flags import flags_of
from steelyard.errors import Message, SteelyardError
from steelyard.io.atomic import check_destination
from steelyard.recipes import migrations
from steelyard.recipes.keys import Section, key
from steelyard.recipes.recipe import Recipe
from steelyard.recipes.sections import (
    FROM_POPULATION,
    FURTHER_STEPS,
    CalibrationSection,
    EstimatesSection,
    ReadingSection,
    VarianceSection,
)
from steelyard.recipes.text_forms import assignments, number
lazy from steelyard.io.contents import DataFile
lazy from steelyard.io.tables import read_table
lazy from steelyard.io.writing import write_table
lazy from steelyard.recipes import estimating, variances
lazy from steelyard.recipes.columns import Roles, as_read
lazy from steelyard.recipes.weighting import Weighting
lazy from steelyard.recipes.wording import located
lazy from steelyard.simulation import trials
lazy from steelyard.simulation.plan import ADDED, Plan
lazy from steelyard.survey.data.table import Table

_SIZES = Message("`n` 150, or `n` North=40 South=60")
_CHANCES = Message("`response` 0.8 0.2")
_BLANKS = Message("`blanks` sales=0.3")
_STEP_SECTIONS = ("nonresponse", "calibration", *FURTHER_STEPS)


def _chance(text: str) -> float | str:
    """A number, or else a column's name."""
    try:
        return float(text)
    except ValueError:
        return text


class PlanSection(Section):
    n = key(list[str], "The number of units or clusters to draw, or STRATUM=NUMBER for each stratum.")
    strata = key(str, "The column of strata.", "level")
    cluster = key(str, "The column of clusters, which are taken whole.", "id")
    proportional_to = key(str, "A size column. Units too large for that are taken with certainty.", "number")
    poisson = key(bool, "Draw each unit by itself, so that `n` is only the expected number.")
    random_numbers = key(str, "A column of permanent random numbers, for one Poisson sample.", "number")
    start = key(
        float, "Where among those numbers the sample starts. Move it to rotate the sample. Default: 0."
    )
    response = key(
        list[str],
        "The chance of responding: a number, a column of chances, or two numbers for `response_along`. Default: 1.",
    )
    response_along = key(
        str,
        "The chance runs from the first number at this column's least value to the second at its greatest.",
        "number",
    )
    blanks = key(
        list[str],
        "The chance that a respondent leaves a column blank, as in sales=0.3, or a column of chances.",
    )

    @property
    def blank_chances(self) -> dict[str, float | str]:
        return {name: _chance(text) for name, text in assignments(self.blanks or [], _BLANKS).items()}

    @property
    def chance(self) -> Any:
        given = self.response or ["1"]
        if len(given) > 1:
            return tuple(number(end, float, _CHANCES) for end in given)
        return _chance(given[0])

    def roles(self) -> Roles:
        roles = Roles()
        roles.add_keys(self)
        roles.add(
            "number", [each for each in (self.chance, *self.blank_chances.values()) if isinstance(each, str)]
        )
        roles.add("predictor", self.blank_chances)
        return roles

    def plan(self, table: DataFile, frame: Any) -> Plan:
        if len(self.n) == 1 and "=" not in self.n[0]:
            n = number(self.n[0], int, _SIZES)
        else:
            typed = assignments(self.n, _SIZES)
            strata = as_read(table, frame, self.strata, typed) if self.strata else typed
            n = {stratum: number(count, int, _SIZES) for stratum, count in zip(strata, typed.values())}
        worked_out: dict[str, Any] = {"n": n, "response": self.chance, "blanks": self.blank_chances}
        return Plan(**self.given() | worked_out)


_Flags: Any = flags_of(
    {"Design and response": PlanSection}
    | options.STEPS
    | options.ESTIMATES
    | options.VARIANCE
    | options.READING
    | options.PARALLEL,
    required=["n"],
)


def simulate(
    file: Path,
    /,
    *,
    flags: _Flags,
    recipes: list[Path] | None = None,
    samples: int | None = None,
    draw: Path | None = None,
    format: printing.FormatFlag = "text",
) -> None:
    r"""Measure weighting recipes on a known population, or draw one sample.

    Without --recipes, the weighting flags are the recipe. With them, the flags apply to each.
    --counts, --totals and --shape refer to this population unless another source is named.

    For example:

      steelyard simulate population.csv --n 150 --response 0.8 0.2 \
          --response-along x --adjust-by x --classes 5 --shape x --total y
      steelyard simulate population.csv --n 150 --proportional-to x \
          --response 0.5 --recipes dirichlet.toml linear.toml --total y \
          --samples 2000
      steelyard simulate population.csv --n North=40 South=60 --strata region \
          --response 0.6 --rng 7 --draw sample.csv

    Parameters
    ----------
    file:
        A file with one row for each unit of the population.
    recipes:
        Recipes whose weighting steps to compare.
    samples:
        How many samples to draw. Default: 1000.
    draw:
        Write one sample here instead, with the columns weight, fpc, certainty and responded. A Poisson
        sample has no fpc.
    """
    drawing, reading = flags.section(PlanSection), flags.section(ReadingSection)
    variance = flags.section(VarianceSection)
    seed, variance = variance.rng or 0, variance.changed(rng=None)
    if draw:
        others = flags.given().keys() - {*PlanSection.entries, *ReadingSection.entries, "rng"}
        if recipes or samples is not None or others:
            raise SteelyardError(
                "--draw writes one sample, and takes only the design, the response and `rng`."
            )
        _draw(file, draw, drawing, reading, seed)
        return
    typed = Recipe(**options.steps_and_estimates(flags))
    weightings = _weightings(recipes or [], typed, file, reading)
    with flags.section(options.ParallelSection).place() as place:
        settings = place | {"rng": seed} | ({} if samples is None else {"samples": samples})
        table = _simulate(file, drawing, reading, weightings, typed.estimates, variance, settings)
    printing.show(_for_people(table) if format == "text" else [("", table)], format, None)


def _draw(file: Path, path: Path, drawing: PlanSection, reading: ReadingSection, seed: int) -> None:
    check_destination(path, inputs=[file], offer_overwrite=False)
    roles = drawing.roles()
    table = read_table(file, columns=roles.by_name, **reading.given())
    if taken := [name for name in ADDED if table.matches(name)]:
        raise SteelyardError(
            t"A drawn sample gets the column {taken[0]:column}, which {file} has. Rename it there."
        )
    frame, place = roles.frame(table), "\0place"
    with located(table):
        drawn = drawing.plan(table, frame).draw(frame.with_row_index(place), rng=seed)
    new = {name: drawn[name].to_numpy() * 1 for name in ADDED if name in drawn.columns}
    chosen = table.take(drawn[place])
    for name in drawing.blank_chances:
        chosen = chosen.blanked(table.find(name), drawn[name].is_null())
    write_table(chosen, path, new)
    printing.say("Wrote", f"{path}, with {len(drawn):,} rows and {new['responded'].sum():,} respondents.")


def _weightings(
    paths: list[Path], typed: Recipe, file: Path, reading: ReadingSection
) -> dict[str, Weighting]:
    def on_population(step: CalibrationSection) -> CalibrationSection:
        if step.given("targets", "population") or not step.given(*FROM_POPULATION, "shape", "method"):
            return step
        file_reading = {f"targets_{name}": value for name, value in reading.given("sheet", "decimal").items()}
        return step.changed(population=file, **file_reading)

    distinct = len({path.stem for path in paths}) == len(paths)
    recipes = {path.stem if distinct else str(path): Recipe.load(path) for path in paths} or {
        "flags": Recipe()
    }
    weightings = {}
    for name, recipe in recipes.items():
        if recipe != Recipe(**{title: getattr(recipe, title) for title in _STEP_SECTIONS}):
            printing.say("Note", f"Of the recipe {name!r}, only the sections of its steps apply here.")
        recipe = replace(recipe, estimates=[], variance=VarianceSection()).under(typed)
        for note in migrations.notes(recipe):
            printing.say("Note", Message(t"{name}: {note}"))
        recipe = replace(recipe, calibration=list(map(on_population, recipe.calibration)))
        weightings[name] = Weighting.of(recipe, reading)
        if not recipe.nonresponse.given():
            printing.say(
                "Note", f"The recipe {name!r} names no nonresponse adjustment, so it adjusts within strata."
            )
    return weightings


def _simulate(
    file: Path,
    drawing: PlanSection,
    reading: ReadingSection,
    weightings: dict[str, Weighting],
    estimates: list[EstimatesSection],
    variance: VarianceSection,
    settings: dict[str, Any],
) -> Any:
    if variance.replicates:
        raise SteelyardError("Simulated samples come without replicate weights. Leave out `replicates`.")
    variances.refuse_idle(variance)
    roles = drawing.roles()
    estimating.add_roles(estimates or [EstimatesSection()], roles)
    for weighting in weightings.values():
        weighting.add_roles(roles)
    table = read_table(file, columns=roles.by_name, **reading.given())
    estimating.add_expression_roles(estimates, roles, table)
    frame = roles.frame(table)
    method = variances.method_of(variance, variance.variance, workers=1)
    if any(asked.independence or asked.joint_test for asked in estimates):
        raise SteelyardError("A simulation judges estimates. Leave out `independence` and `joint_test`.")
    estimators = [each for each in estimating.estimators(estimates, method, table, frame) if not each.is_test]
    matched = {name: weighting.matched(table, frame) for name, weighting in weightings.items()}
    with located(table):
        return trials.simulate(frame, drawing.plan(table, frame), matched, estimators, **settings)


def _for_people(table: Any) -> printing.Titled:
    """The wide table as two that fit a screen."""

    def part(plain: list[str], measures: list[str]) -> Table:
        names = [
            "recipe",
            "estimand",
            "of",
            *plain,
            *(name + end for name in measures for end in ("", "_se")),
        ]
        return Table({name: table[name] for name in names})

    return [
        (
            "errors (_se is the Monte Carlo error)",
            part(["truth", "failed", "note"], ["bias", "mae", "rmse", "reported"]),
        ),
        (
            "intervals",
            part(["variance", "no_interval"], ["coverage", "too_low", "too_high", "length", "score"]),
        ),
    ]
