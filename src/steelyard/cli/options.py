"""The flags that commands share, and the recipe that they add up to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steelyard.cli.flags import Flags
from steelyard.errors import SteelyardError
from steelyard.io.atomic import together
from steelyard.recipes import sections
from steelyard.recipes.keys import Section, key
from steelyard.recipes.recipe import Recipe, check_recipe_path

_CONNECTION_SECONDS = 10  # a scheduler that is there answers at once


class ParallelSection(Section):
    workers = key(
        int,
        "The most processes for replicates or simulated samples. Default: the local cores, if the job is large.",
    )
    scheduler = key(str, "Run those on the Dask cluster at this address instead. Needs the dask extra.")

    @contextmanager
    def place(self) -> Iterator[dict[str, Any]]:
        """The options `workers` and `executor` of the library."""
        if self.workers is not None and self.workers < 1:
            raise SteelyardError(t"`workers` is {self.workers}. It must be 1 or more.")
        if self.scheduler is None:
            yield {"workers": self.workers, "executor": None}
            return
        if self.workers is not None:
            raise SteelyardError(
                "A Dask cluster has its own workers. Give `scheduler` or `workers`, not both."
            )
        try:
            from distributed import Client
        except ImportError:
            raise SteelyardError(
                "`scheduler` needs Dask. Install it with: pip install 'steelyard[dask]'"
            ) from None
        try:
            client = Client(self.scheduler, timeout=_CONNECTION_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SteelyardError(
                t"There is no Dask scheduler at {self.scheduler!r} ({error}). Check the address, which "
                t"is like tcp://127.0.0.1:8786."
            ) from error
        with client:
            yield {"workers": None, "executor": client}


class RecipeFilesSection(Section):
    recipe = key(Path, "A recipe to run. Flags take the place of its options.")
    save_recipe = key(Path, "Save this run as a .toml recipe.")


# Sections by their headings in the help.
type Headed = dict[str, type[Section]]
DESIGN: Headed = {"Design": sections.DesignSection}
_STEPS: Headed = {
    "adjust_nonresponse": sections.NonresponseSection,
    "calibrate": sections.CalibrationSection,
    **sections.FURTHER_STEPS,
}
_HEADINGS = {"adjust_nonresponse": "Nonresponse", "calibrate": "Calibration"}
STEPS: Headed = {
    _HEADINGS.get(name, name.replace("_", " ").capitalize()): _STEPS[name]
    for name in sorted(_STEPS, key=sections.place_of)
}
CHANGE: Headed = {"Change since an earlier wave": sections.ChangeSection}
ESTIMATES: Headed = {"Estimates": sections.EstimatesSection}
PUBLICATION: Headed = {"Tables for publication": sections.PublicationSection}
VARIANCE: Headed = {"Standard errors": sections.VarianceSection}
FILES: Headed = {"Report": sections.ReportSection, "Recipes": RecipeFilesSection}
READING: Headed = {"Reading the file": sections.ReadingSection}
PARALLEL: Headed = {"Parallel work": ParallelSection}


def steps_and_estimates(flags: Flags) -> dict[str, Any]:
    """Those sections of the recipe that the flags make."""
    repeatable: Headed = {"calibration": sections.CalibrationSection, "estimates": sections.EstimatesSection}
    typed: dict[str, Any] = {"nonresponse": flags.section(sections.NonresponseSection)}
    for name, kind in (repeatable | sections.FURTHER_STEPS).items():
        section = flags.section(kind)
        typed[name] = [section] if section.given() or name in flags.given() else []
    return typed


def recipe_of(file: Path | None, flags: Flags) -> Recipe:
    """The recipe that the flags make, on top of any that is named."""
    saved = flags.section(RecipeFilesSection).recipe
    if file and file.suffix.lower() == ".toml":
        if saved:
            raise SteelyardError(t"Both {file} and {saved} are recipes. Give one.")
        file, saved = None, file
    recipe = Recipe(
        sample=file,
        reading=flags.section(sections.ReadingSection),
        design=flags.section(sections.DesignSection),
        change=flags.section(sections.ChangeSection),
        variance=flags.section(sections.VarianceSection),
        output=flags.section(sections.OutputSection),
        report=flags.section(sections.ReportSection),
        publication=flags.section(sections.PublicationSection),
        **steps_and_estimates(flags),
    )
    return Recipe.load(saved).under(recipe) if saved else recipe


@contextmanager
def running(recipe: Recipe, flags: Flags, overwrite: bool) -> Iterator[Any]:
    """Run a recipe and save it. Its files, and any written in the block, appear together at the end."""
    if save := flags.section(RecipeFilesSection).save_recipe:
        check_recipe_path(save)
    with flags.section(ParallelSection).place() as place, together():
        run = recipe.run(**place, overwrite=overwrite)
        if save:
            recipe.save(save)
        yield run
