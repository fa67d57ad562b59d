"""The record beside a weighted file of how its weights were made.

Final weights alone cannot give a right standard error. With this record, a run that names them replays the
steps on the weighted file itself, or uses its replicate weights with their scales.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steelyard.errors import SteelyardError
from steelyard.io.layout import name_key
from steelyard.recipes import documents, migrations
from steelyard.recipes.reading import Reading
from steelyard.recipes.recipe import Recipe
from steelyard.recipes.sections import WEIGHT_COLUMN, Calibration, Design, Nonresponse, Variance
from steelyard.recipes.targets_file import from_text, to_text
from steelyard.recipes.weighting import SOURCE, Weighting

_HEADING = "How steelyard made the weights in the file of this name. Keep the two together."


def companion_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.steelyard.toml")


@dataclass(frozen=True, kw_only=True)
class Companion:
    """`targets` has the text of a targets file for each calibration, so that no other file is needed.

    `supplied` declares replicate weights that came with the sample, and `exported` those that were written.
    `weighted_rows` and `weight_sum` show whether the file still has all its rows.
    """

    column: str = WEIGHT_COLUMN
    weighted_rows: int | None = None
    weight_sum: float | None = None
    targets: list[str] = field(default_factory=list)
    reading: Reading = field(default_factory=Reading)
    design: Design = field(default_factory=Design)
    nonresponse: Nonresponse = field(default_factory=Nonresponse)
    calibration: list[Calibration] = field(default_factory=list)
    supplied: Variance = field(default_factory=Variance)
    exported: Variance = field(default_factory=Variance)

    @classmethod
    def of(cls, weighting: Weighting, **others: Any) -> Companion:
        blank: dict[str, Any] = dict.fromkeys(SOURCE)
        return cls(
            nonresponse=weighting.nonresponse,
            calibration=[replace(step, **blank) for step, _ in weighting.steps],
            targets=[
                to_text(targets.replace(size=targets.size)) if targets else ""
                for _, targets in weighting.steps
            ],
            **others,
        )

    def save(self, beside: Path) -> None:
        documents.save(self, companion_of(beside), _HEADING)

    def weighting(self, beside: Path) -> Weighting:
        path = companion_of(beside)
        if len(self.targets) != len(self.calibration):
            raise SteelyardError(f"{path} has lost some of its targets. Weight the sample again.")
        targets = [from_text(text, path) if text else None for text in self.targets]
        return Weighting(self.nonresponse, list(zip(self.calibration, targets)))


def find_record(recipe: Recipe, sample: Path) -> Companion | None:
    """The record of the weights that a recipe starts from, if they are weights that a run wrote."""
    design, path = recipe.design, companion_of(sample)
    if design.fixed_weights or not path.is_file():
        return None
    companion = documents.load(Companion, path, migrations.RECORD)
    if design.weight is not None:
        return companion if name_key(design.weight) == name_key(companion.column) else None
    starts_afresh = design.given("fpc", "respondent") or recipe.nonresponse.given() or recipe.calibration
    return None if starts_afresh else companion
