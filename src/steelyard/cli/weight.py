"""steelyard weight"""

from pathlib import Path
from typing import Any

from steelyard.cli import options, printing
from steelyard.cli.flags import NO_FLAGS, flags_of
from steelyard.errors import SteelyardError
from steelyard.recipes.sections import OutputSection

_Flags: Any = flags_of(
    {"Output": OutputSection}
    | options.DESIGN
    | options.STEPS
    | options.ESTIMATES
    | options.CHANGE
    | options.PUBLICATION
    | options.VARIANCE
    | options.FILES
    | options.READING
    | options.PARALLEL
)


def weight(
    file: Path | None = None,
    /,
    *,
    flags: _Flags = NO_FLAGS,
    format: printing.FormatFlag = "text",
    overwrite: bool = False,
) -> None:
    r"""Write a sample's file with its final weights.

    A small file beside the output records the steps, so that estimates from it reflect them.

    For example:

      steelyard weight sample.csv --weight w --respondent responded \
          --targets targets.csv -o out.csv
      steelyard weight sample.sav --weight w --respondent outcome \
          --status 1=respondent 2=nonrespondent --adjust-by age --classes 5 \
          -o out.sav
      steelyard weight sample.xlsx --weight w --population frame.csv \
          --counts region --shape sales -o out.xlsx --report report.html \
          --save-recipe run.toml
      steelyard weight run.toml --replicate-weights bootstrap

    Parameters
    ----------
    file:
        The sample (CSV, TSV, Excel, Parquet, SPSS, Stata or SAS), or a .toml recipe.
    overwrite:
        Allow the output to replace an input or an existing column.
    """
    recipe = options.recipe_of(file, flags)
    if recipe.sample and not recipe.output.output and (recipe.output.given() or not recipe.report.report):
        raise SteelyardError("Say where the weighted file goes, as in -o out.csv.")
    with options.running(recipe, flags, overwrite) as run:
        tables = [("weights", run.fit.weight_summary())]
        if not run.publication and any(step.name == "calibration" for step in run.fit.steps):
            tables.append(("targets", run.fit.balance()))
        tables += printing.of_steps(run)
    saved = flags.section(options.RecipeFilesSection).save_recipe
    written = [
        path
        for path in (
            recipe.output.output,
            recipe.banner.output,
            recipe.report.report,
            recipe.publication.tables,
            saved,
        )
        if path
    ]
    printing.notes(run.notes)
    printing.say("Wrote", ", ".join(map(str, written)))
    printing.show([*tables, *printing.of_estimates(run)], format)
