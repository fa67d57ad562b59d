"""steelyard banner"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.cli import options, printing
from steelyard.cli.flags import NO_FLAGS, flags_of
from steelyard.recipes.recipe import Recipe
from steelyard.recipes.sections import BannerSection

_Flags: Any = flags_of(
    {"Tables": BannerSection}
    | options.DESIGN
    | options.STEPS
    | options.VARIANCE
    | {"Recipes": options.RecipeFilesSection}
    | options.READING
    | options.PARALLEL
)
_OF_OTHER_COMMANDS = ("estimates", "change", "output", "report")


def banner(
    file: Path | None = None, /, *, flags: _Flags = NO_FLAGS, format: printing.FormatFlag | None = None
) -> None:
    r"""Write a topline of every question, and banner tables with significance letters.

    Labels and their order come from an SPSS or Stata file. Without -o, the tables are printed.

    For example:

      steelyard banner poll.sav --weight weight --by sex age party -o tables.xlsx
      steelyard banner poll.csv --targets census.csv --method raking --by region \
          --nets 'q3*:Agree=1,2' --sets 'news=q5_*' --codebook labels.csv -o tables.xlsx
      steelyard banner run.toml --questions q1 q2 --format csv

    Parameters
    ----------
    file:
        The sample (CSV, TSV, Excel, Parquet, SPSS, Stata or SAS), or a .toml recipe.
    """
    typed, empty = flags.section(BannerSection), Recipe()
    others = (
        replace(flags, **dict.fromkeys(typed.given())) if typed.given() else flags
    )  # other sections have `by` too
    recipe = options.recipe_of(file, others)
    section = recipe.banner.under(typed)
    recipe = replace(
        recipe,
        banner=section if section.given() else BannerSection(questions=["*"]),
        **{name: getattr(empty, name) for name in _OF_OTHER_COMMANDS},
    )
    with options.running(recipe, flags, overwrite=False) as run:
        tables = run.banner
    printing.notes(run.notes)
    if section.output:
        printing.say("Wrote", f"{section.output}, with {len(tables.crosstabs):,} of the questions.")
    if format in ("csv", "json"):
        printing.show([("banner", tables)], format, None)
    elif format or not section.output:
        print(tables.to_text())
