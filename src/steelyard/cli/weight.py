"""steelyard weight"""

from pathlib import Path

from steelyard.cli import options, printing
from steelyard.errors import SteelyardError


def weight(
    file: Path | None = None,
    /,
    *,
    output: options.Output = None,
    design: options.Design = None,
    nonresponse: options.Nonresponse = None,
    calibration: options.Calibration = None,
    estimates: options.Estimands = None,
    variance: options.Variance = None,
    report: options.Report = None,
    recipes: options.RecipeFiles = None,
    reading: options.Reading = None,
    place: options.Place = None,
    format: options.Form = "text",
    overwrite: options.Overwrite = False,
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
    """
    recipes = recipes or options.Recipes()
    recipe = options.recipe_of(
        file,
        recipes.recipe,
        reading=reading,
        design=design,
        nonresponse=nonresponse,
        calibration=calibration,
        estimates=estimates,
        variance=variance,
        output=output,
        report=report,
    )
    if recipe.sample and not recipe.output.output and (recipe.output.given() or not recipe.report.report):
        raise SteelyardError("Say where the weighted file goes, as in -o out.csv.")
    with options.running(recipe, recipes.save_recipe, place, overwrite) as run:
        tables = [("weights", run.fit.weight_summary())]
        if any(step.name == "calibration" for step in run.fit.steps):
            tables.append(("targets", run.fit.balance()))
    written = [path for path in (recipe.output.output, recipe.report.report, recipes.save_recipe) if path]
    printing.notes(run.notes)
    printing.say("Wrote", ", ".join(map(str, written)))
    printing.show([*tables, *printing.titled(run.estimates)], format)
