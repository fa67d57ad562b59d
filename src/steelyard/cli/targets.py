"""steelyard targets"""

from pathlib import Path
from typing import Any

from steelyard.cli import options, printing
from steelyard.cli.flags import NO_FLAGS, flags_of
from steelyard.errors import Option, SteelyardError
from steelyard.io.atomic import check_destination
from steelyard.recipes.sections import FiguresSection, ReadingSection
lazy from steelyard.io.tables import read_table
lazy from steelyard.recipes.columns import Roles
lazy from steelyard.recipes.sources import margins, population_targets
lazy from steelyard.recipes.targets_file import write_targets, write_template
lazy from steelyard.survey.data.frame import names

_Flags: Any = flags_of({"Targets": FiguresSection} | options.READING)


def targets(
    file: Path,
    /,
    *,
    output: Path,
    template: bool = False,
    flags: _Flags = NO_FLAGS,
    overwrite: bool = False,
) -> None:
    r"""Write a targets file from a population, or a template from a sample.

    For example:

      steelyard targets population.csv --counts region 'sex*age' --totals staff \
          --shape sales -o targets.csv
      steelyard targets sample.sav --template --counts region sex \
          --totals income -o targets.xlsx

    Parameters
    ----------
    file:
        A file with one row for each unit of the population; or, with --template, the sample.
    output:
        Where to write the targets (also -o). The extension tells the format.
    template:
        List the sample's levels, and leave the totals to be filled in.
    overwrite:
        Allow the output to replace the input, or a template to replace any file.
    """
    figures, reading = flags.section(FiguresSection), flags.section(ReadingSection)
    check_destination(output, inputs=[file], overwrite=overwrite)
    if template:
        _template(file, output, figures, reading, overwrite)
        printing.say("Wrote", f"{output}. Fill in its column 'total'.")
    else:
        made = population_targets(file, figures, reading)
        write_targets(made, output)
        printing.say("Wrote", f"{output}, for a population of {made.size:,.0f}.")


def _template(
    file: Path, output: Path, figures: FiguresSection, reading: ReadingSection, overwrite: bool
) -> None:
    if stray := figures.given("totals_by", "quantiles", "shape"):
        raise SteelyardError(
            t"A template has rows for `counts` and `totals` only. Leave out {Option(next(iter(stray)))}."
        )
    roles = Roles()
    roles.add("level", *margins(figures))
    roles.add("number", figures.totals)
    frame = roles.frame(read_table(file, columns=roles.by_name, **reading.given()))
    counts = {}
    for columns in margins(figures):
        levels = frame.select(list(dict.fromkeys(names(columns)))).drop_nulls().unique().sort(names(columns))
        counts[columns] = levels.to_series().to_list() if isinstance(columns, str) else levels.rows()
    write_template(output, counts=counts, totals=figures.totals or (), overwrite=overwrite)
