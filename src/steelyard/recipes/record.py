"""The record beside a weighted file of how its weights were made.

Final weights alone cannot give a right standard error. With this record, a run that names them replays the
steps on the weighted file itself, or uses its replicate weights with their scales.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steelyard.errors import SteelyardError
from steelyard.recipes import documents, migrations
from steelyard.recipes.sections import (
    FURTHER_STEPS,
    WEIGHT_COLUMN,
    CalibrationSection,
    DesignSection,
    NonresponseSection,
    ReadingSection,
    VarianceSection,
    further_steps,
    with_further_steps,
)
from steelyard.recipes.sources import SOURCE_KEYS
from steelyard.recipes.targets_file import from_text, to_text
from steelyard.recipes.weighting import Weighting
from steelyard.survey.data.targets import Targets

_HEADING = "How steelyard made the weights in the file of this name. Keep the two together."


def record_path(weighted_file: Path) -> Path:
    return weighted_file.with_name(f"{weighted_file.name}.steelyard.toml")


def _text(section: CalibrationSection, targets: Targets) -> str:
    used = targets._as_balanced(bool(section.tight_shape))
    return to_text(used.replace(size=used.size))


@dataclass(frozen=True, kw_only=True)
@with_further_steps
class Record:
    """`targets` has the text of a targets file for each calibration, so that no other file is needed.

    `supplied` declares replicate weights that came with the sample, and `exported` those that were written.
    `weighted_rows` and `weight_sum` show whether the file still has all its rows.
    `changed_columns` are those that steps changed, which the file holds as they were before.
    `step_columns` are those that the steps add, with the values after.
    """

    column: str = WEIGHT_COLUMN
    weighted_rows: int | None = None
    weight_sum: float | None = None
    changed_columns: list[str] = field(default_factory=list)
    step_columns: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    reading: ReadingSection = field(default_factory=ReadingSection)
    design: DesignSection = field(default_factory=DesignSection)
    nonresponse: NonresponseSection = field(default_factory=NonresponseSection)
    calibration: list[CalibrationSection] = field(default_factory=list)
    supplied: VarianceSection = field(default_factory=VarianceSection)
    exported: VarianceSection = field(default_factory=VarianceSection)

    @classmethod
    def of(cls, weighting: Weighting, **others: Any) -> Record:
        for name in FURTHER_STEPS:
            others[name] = [section for section in weighting.further if section.step == name]
        return cls(
            nonresponse=weighting.nonresponse,
            calibration=[
                section.changed(**dict.fromkeys(SOURCE_KEYS)) for section, _ in weighting.calibrations
            ],
            targets=[
                _text(section, targets) if targets else "" for section, targets in weighting.calibrations
            ],
            **others,
        )

    @classmethod
    def load(cls, beside: Path) -> Record:
        return documents.load(cls, record_path(beside), migrations.RECORD)

    def save(self, beside: Path) -> None:
        documents.save(self, record_path(beside), _HEADING)

    def weighting(self, beside: Path) -> Weighting:
        path = record_path(beside)
        if len(self.targets) != len(self.calibration):
            raise SteelyardError(t"{path} has lost some of its targets. Weight the sample again.")
        targets = [from_text(text, path) if text else None for text in self.targets]
        return Weighting(self.nonresponse, list(zip(self.calibration, targets)), further_steps(self))
