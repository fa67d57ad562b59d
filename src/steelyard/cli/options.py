"""The flags that commands share, and the recipe that they add up to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from steelyard.cli.printing import Format
from steelyard.errors import SteelyardError
from steelyard.io.atomic import together
from steelyard.recipes import reading, sections
from steelyard.recipes.recipe import Recipe, check_recipe_path


def flags(title: str) -> Parameter:
    """Show a dataclass's fields as flags under a heading. Headings appear in the order in which they are made."""
    return Parameter(name="*", group=Group.create_ordered(title))


@dataclass(frozen=True, kw_only=True)
class Running(sections.Section):
    workers: int | None = None
    "The most processes for replicates or simulated samples. Default: the local cores, if the job is large."
    scheduler: str | None = None
    "Run those on the Dask cluster at this address instead. Needs the dask extra."

    @contextmanager
    def place(self) -> Iterator[dict[str, Any]]:
        """The options `workers` and `executor` of the library."""
        if self.workers is not None and self.workers < 1:
            raise SteelyardError(f"--workers is {self.workers}. It must be 1 or more.")
        if self.scheduler is None:
            yield {"workers": self.workers, "executor": None}
            return
        if self.workers is not None:
            raise SteelyardError(
                "A Dask cluster has its own workers. Give --scheduler or --workers, not both."
            )
        try:
            from distributed import Client
        except ImportError:
            raise SteelyardError(
                "--scheduler needs Dask. Install it with: pip install 'steelyard[dask]'"
            ) from None
        try:
            client = Client(self.scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SteelyardError(
                f"There is no Dask scheduler at {self.scheduler!r} ({error}). Check the address, which "
                "is like tcp://127.0.0.1:8786."
            ) from error
        with client:
            yield {"workers": None, "executor": client}


@dataclass(frozen=True, kw_only=True)
class Recipes(sections.Section):
    recipe: Path | None = None
    "A recipe to run. Flags take the place of its options."
    save_recipe: Path | None = None
    "Save this run as a .toml recipe."


Plan = flags("Design and response")
Output = Annotated[sections.Output | None, flags("Output")]
Design = Annotated[sections.Design | None, flags("Design")]
Nonresponse = Annotated[sections.Nonresponse | None, flags("Nonresponse")]
Calibration = Annotated[sections.Calibration | None, flags("Calibration")]
Figures = Annotated[sections.Figures | None, flags("Targets")]
Estimands = Annotated[sections.Estimands | None, flags("Estimates")]
Variance = Annotated[sections.Variance | None, flags("Standard errors")]
Report = Annotated[sections.Report | None, flags("Report")]
RecipeFiles = Annotated[Recipes | None, flags("Recipes")]
Reading = Annotated[reading.Reading | None, flags("Reading the file")]
Place = Annotated[Running | None, flags("Parallel work")]
Form = Annotated[Format, Parameter(help="How tables are printed. Default: text.")]
Overwrite = Annotated[bool, Parameter(help="Allow the output to replace an input or an existing column.")]


def recipe_of(file: Path | None, saved: Path | None, **given: Any) -> Recipe:
    """The recipe that the flags make, on top of any that is named. `given` holds the sections, or None."""
    if file and file.suffix.lower() == ".toml":
        if saved:
            raise SteelyardError(f"Both {file} and {saved} are recipes. Give one.")
        file, saved = None, file
    typed: dict[str, Any] = {
        name: [section] if name in ("calibration", "estimates") else section
        for name, section in given.items()
        if section and section.given()
    }
    recipe = Recipe(sample=file, **typed)
    return Recipe.load(saved).under(recipe) if saved else recipe


@contextmanager
def running(recipe: Recipe, save: Path | None, place: Running | None, overwrite: bool) -> Iterator[Any]:
    """Run a recipe and save it. Its files, and any written in the block, appear together at the end."""
    if save:
        check_recipe_path(save)
    with (place or Running()).place() as where, together():
        run = recipe.run(**where, overwrite=overwrite)
        if save:
            recipe.save(save)
        yield run
