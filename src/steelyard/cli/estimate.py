"""steelyard estimate"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.cli import options, printing
from steelyard.cli.flags import NO_FLAGS, flags_of
from steelyard.io.atomic import check_destination
from steelyard.io.formats import format_of
from steelyard.recipes.sections import BannerSection, PublicationSection, ReportSection
lazy from steelyard.recipes.changes import earlier_recipe
lazy from steelyard.recipes.estimating import nothing_to_estimate
lazy from steelyard.recipes.publishing import check_apart

_Flags: Any = flags_of(
    options.ESTIMATES
    | options.CHANGE
    | options.PUBLICATION
    | options.DESIGN
    | options.STEPS
    | options.VARIANCE
    | options.FILES
    | options.READING
    | options.PARALLEL
)


def estimate(
    file: Path | None = None,
    /,
    *,
    flags: _Flags = NO_FLAGS,
    format: printing.FormatFlag = "text",
    output: Path | None = None,
) -> None:
    r"""Estimate, with standard errors that reflect the weighting.

    Give the flags or the recipe that weight the sample, or a file that `steelyard weight` wrote.

    For example:

      steelyard estimate out.csv --weight final_weight --mean income --by region
      steelyard estimate sample.csv --weight w --strata h --cluster psu \
          --targets targets.csv --total sales
      steelyard estimate run.toml --quantile income --q 0.1 0.5 0.9 \
          --variance bootstrap --format csv
      steelyard estimate run.toml --proportion smoker --by sex --difference F M
      steelyard estimate may.toml --total sales --since april.toml --id firm
      steelyard estimate run.toml --total sales --by industry region --margins \
          --tables tables.xlsx
      steelyard estimate public.dta --weight pw --replicates repw --variance fay \
          --fay 0.5 --mean bmi

    Parameters
    ----------
    file:
        The sample (CSV, TSV, Excel, Parquet, SPSS, Stata or SAS), or a .toml recipe.
    output:
        Also write the estimates to this file (also -o). The extension tells the format.
    """
    recipe = options.recipe_of(file, flags)
    if recipe.sample and not recipe.estimates:
        raise nothing_to_estimate()
    recipe = replace(recipe, banner=BannerSection())
    spared = [*recipe.inputs, *filter(None, [recipe.output.output])]
    if recipe.output.output:  # the files of a weighting run are left as they are
        publication = recipe.publication
        if publication.tables:  # but its rules still hold
            publication = publication.changed(publish=True, tables=flags.section(PublicationSection).tables)
        recipe = replace(
            recipe,
            output=recipe.output.changed(output=None),
            report=flags.section(ReportSection),
            publication=publication,
        )
    if output:
        format_of(output, writing=True)
        check_apart(recipe.publication.tables, output)
        if recipe.sample and (earlier := earlier_recipe(recipe)):
            spared += earlier.inputs
        check_destination(output, inputs=spared, offer_overwrite=False)
    with options.running(recipe, flags, overwrite=False) as run:
        tables = printing.of_estimates(run)
        if output:
            printing.write(tables, output, "estimand")
    printing.notes(run.notes)
    # Programs that read the output get the estimates alone.
    printing.show([*printing.of_steps(run), *tables] if format == "text" else tables, format, "estimand")
