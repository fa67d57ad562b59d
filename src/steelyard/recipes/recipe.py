"""A recipe: a whole run, from the sample's file to the weights, estimates and report."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steelyard.errors import SteelyardError
from steelyard.io.atomic import FilePath, check_destination
from steelyard.recipes import documents, migrations
from steelyard.recipes.reading import Reading
from steelyard.recipes.sections import (
    Calibration,
    Design,
    Estimands,
    Nonresponse,
    Output,
    Report,
    Variance,
)
lazy from steelyard.recipes.runs import Run, run


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of `steelyard weight` and `steelyard estimate`, which a TOML file holds by section.

    Calibrations are made in their order.
    """

    sample: Path | None = None
    reading: Reading = field(default_factory=Reading)
    design: Design = field(default_factory=Design)
    nonresponse: Nonresponse = field(default_factory=Nonresponse)
    calibration: list[Calibration] = field(default_factory=list)
    estimates: list[Estimands] = field(default_factory=list)
    variance: Variance = field(default_factory=Variance)
    output: Output = field(default_factory=Output)
    report: Report = field(default_factory=Report)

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

    def under(self, other: Recipe) -> Recipe:
        """This recipe, with the options that are set in `other` in place of its own."""
        calibration, estimates = other.calibration or self.calibration, other.estimates or self.estimates
        if other.calibration and self.calibration:
            if len(self.calibration) > 1:
                raise SteelyardError(
                    "The recipe has several calibrations, so flags cannot change them. Edit it."
                )
            old, new = self.calibration[0], other.calibration[0]
            if new.targets:
                old = replace(old, population=None, counts=None, totals=None, totals_by=None, quantiles=None)
                old = replace(old, covers=None) if self.calibration[0].population else old
            calibration = [replace(old, targets=None if new.population else old.targets).under(new)]
        if other.estimates and self.estimates and not other.estimates[0].named:
            estimates = [old.under(other.estimates[0]) for old in self.estimates]
        sections = {
            name: getattr(self, name).under(getattr(other, name))
            for name in ("reading", "design", "nonresponse", "variance", "output", "report")
        }
        if other.nonresponse.one_step:
            sections["nonresponse"] = other.nonresponse
        elif other.nonresponse.given():
            kept = replace(self.nonresponse, one_step=False, one_class=False)
            sections["nonresponse"] = kept.under(other.nonresponse)
        return Recipe(
            sample=other.sample or self.sample, calibration=calibration, estimates=estimates, **sections
        )

    @property
    def inputs(self) -> list[Path]:
        """The files that a run reads."""
        sources = [path for step in self.calibration for path in (step.targets, step.population)]
        return [path for path in (self.sample, self.reading.catalogue, *sources) if path]


def check_recipe_path(path: Path) -> None:
    """Refuse a place where a recipe cannot be saved. The extension keeps it from replacing data."""
    if path.suffix.lower() != ".toml":
        raise SteelyardError(f"Cannot write {path}: a recipe's name must end in .toml.")
    check_destination(path)
