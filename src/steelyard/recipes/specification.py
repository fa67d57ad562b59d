"""What a run is to do: its sections, and how those of flags go on top of those of a recipe."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from steelyard.errors import SteelyardError
from steelyard.recipes.documents import NOT_STORED
from steelyard.recipes.keys import Section
from steelyard.recipes.sections import (
    FROM_POPULATION,
    FURTHER_STEPS,
    BannerSection,
    CalibrationSection,
    ChangeSection,
    DesignSection,
    EstimatesSection,
    NonresponseSection,
    OutputSection,
    PublicationSection,
    ReadingSection,
    ReportSection,
    StepSection,
    VarianceSection,
    with_further_steps,
)


class Choice(NamedTuple):
    """The value of a key in a section."""

    section: str
    key: str
    value: Any


@dataclass(frozen=True, kw_only=True)
@with_further_steps
class Specification:
    """`old_choices` are the keys that were written out for a recipe of an earlier format."""

    sample: Path | None = None
    reading: ReadingSection = field(default_factory=ReadingSection)
    design: DesignSection = field(default_factory=DesignSection)
    nonresponse: NonresponseSection = field(default_factory=NonresponseSection)
    calibration: list[CalibrationSection] = field(default_factory=list)
    estimates: list[EstimatesSection] = field(default_factory=list)
    change: ChangeSection = field(default_factory=ChangeSection)
    banner: BannerSection = field(default_factory=BannerSection)
    variance: VarianceSection = field(default_factory=VarianceSection)
    output: OutputSection = field(default_factory=OutputSection)
    report: ReportSection = field(default_factory=ReportSection)
    publication: PublicationSection = field(default_factory=PublicationSection)
    old_choices: tuple[Choice, ...] = field(default=(), compare=False, repr=False, metadata=NOT_STORED)

    @property
    def inputs(self) -> list[Path]:
        """The files that a run reads."""
        sources = [path for step in self.calibration for path in (step.targets, step.population)]
        sources += [self.banner.codebook, self.change.since, *(self.change.registers or ())]
        return [path for path in (self.sample, self.reading.catalogue, *sources) if path]

    @property
    def choices(self) -> list[Choice]:
        """Every key that is set."""
        return [
            Choice(title, key, value)
            for title, held in vars(self).items()
            for section in (held if isinstance(held, list) else [held])
            if isinstance(section, Section)
            for key, value in section.given().items()
        ]

    def under(self, other: Specification) -> Self:
        """This recipe, with the options that are set in `other` in place of its own."""
        merged: dict[str, Any] = {
            name: getattr(self, name).under(getattr(other, name))
            for name in (
                "reading",
                "design",
                "banner",
                "change",
                "variance",
                "output",
                "report",
                "publication",
            )
        }
        for name in FURTHER_STEPS:
            merged[name] = _repeated_under(getattr(self, name), getattr(other, name))
        return replace(
            self,
            sample=other.sample or self.sample,
            nonresponse=_nonresponse_under(self.nonresponse, other.nonresponse),
            calibration=_calibration_under(self.calibration, other.calibration),
            estimates=_repeated_under(self.estimates, other.estimates),
            **merged,
        )


def _nonresponse_under(old: NonresponseSection, new: NonresponseSection) -> NonresponseSection:
    if new.one_step:
        return new
    return old.changed(one_step=False, one_class=False).under(new) if new.given() else old


def _calibration_under(
    old: list[CalibrationSection], new: list[CalibrationSection]
) -> list[CalibrationSection]:
    """A new source of targets takes the place of the old one, and of the keys that describe it."""
    if not (old and new):
        return new or old
    if len(old) > 1:
        raise SteelyardError("The recipe has several calibrations, so flags cannot change them. Edit it.")
    outdated = ["targets"] if new[0].population else []
    if new[0].targets:
        outdated += ["population", *FROM_POPULATION] + ["covers"] * bool(old[0].population)
    return [old[0].changed(**dict.fromkeys(outdated)).under(new[0])]


def _repeated_under[Kind: (EstimatesSection, StepSection)](old: list[Kind], new: list[Kind]) -> list[Kind]:
    """Flags that name what to estimate or to change replace the sections. Other flags apply to each."""
    if not (old and new):
        return new or old
    first = new[0]
    has_subject = first.named if isinstance(first, EstimatesSection) else first.subject in first.given()
    return new if has_subject else [section.under(first) for section in old]
