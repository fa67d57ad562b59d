"""A recipe: a whole run, from the sample's file to the weights, estimates and report."""

from pathlib import Path
from typing import Any

from steelyard.errors import SteelyardError
from steelyard.io.atomic import FilePath, check_destination
from steelyard.recipes import documents, migrations
from steelyard.recipes.specification import Specification
lazy from steelyard.recipes.runs import Run, run


class Recipe(Specification):
    """The options of `steelyard weight` and `steelyard estimate`, which a TOML file holds by section.

    Calibrations are made in their order.
    """

    @classmethod
    def load(cls, path: FilePath) -> Recipe:
        """Read a recipe. Its paths are relative to its own folder."""
        return documents.load(cls, Path(path).expanduser(), migrations.RECIPE)

    def save(self, path: FilePath) -> None:
        """Write the recipe, with paths that are relative to where it goes."""
        path = Path(path).expanduser()
        check_recipe_path(path)
        documents.save(self, path, "A steelyard recipe. Paths are relative to this file.")

    def run(self, *, workers: int | None = None, executor: Any = None, overwrite: bool = False) -> Run:
        """Weight, estimate, and write the files that the recipe names: all of them, or none.

        workers, executor: where replicates run.
        overwrite: allow the output to replace an input or an existing column.
        """
        return run(self, workers=workers, executor=executor, overwrite=overwrite)


def check_recipe_path(path: Path) -> None:
    """Refuse a place where a recipe cannot be saved. The extension keeps it from replacing data."""
    if path.suffix.lower() != ".toml":
        raise SteelyardError(t"Cannot write {path}: a recipe's name must end in .toml.")
    check_destination(path)
