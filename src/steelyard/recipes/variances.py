"""From a recipe's [variance] to the variance method or the replicate weights that it stands for, and back."""

from typing import Any

import polars as pl

from steelyard.errors import Message, Option, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.recipes.sections import VarianceSection
from steelyard.survey.data.replicate_weights import NAMED_METHODS, ReplicateWeights
from steelyard.survey.estimates.replication import METHODS, Replication

# These keys of `Replication` also describe replicate weights that came with the file.
_EITHER_KIND = ("fay", "centre")


def method_of(section: VarianceSection, method: str | None, **place: Any) -> str | Replication:
    """A method with the section's settings. `place` says where its replicates run."""
    if section.replicates or method not in METHODS:
        return method or "robust"
    return Replication(str(method), **section.arguments_for("Replication"), **place)


def keys_for_making(section: VarianceSection) -> list[str]:
    """The keys that are set and only concern replicates that are made here."""
    supplying = [*_EITHER_KIND, *section.given_for("from_frame")]
    return [key for key in section.given_for("Replication") if key not in supplying]


def refuse_idle(section: VarianceSection, exported: str | None = None) -> None:
    """Refuse settings for replicates that the run does not have. `exported` is the method of any it writes."""
    making, supplying = section.given_for("Replication"), section.given_for("from_frame")
    if section.replicates:
        idle, purpose = keys_for_making(section), "replicates made here, not for those of `replicates`"
    elif section.variance in METHODS or exported in METHODS:
        idle = [key for key in supplying if key not in making]
        purpose = "the weights of `replicates`, which was not given"
    else:
        idle = [*making, *supplying]
        purpose = "replicates. Choose a replication method with `variance`, or leave it out"
    if idle:
        raise SteelyardError(t"{Option(idle[0])} is for {Message(purpose)}.")


def replicate_columns(section: VarianceSection, table: DataFile, weight: str | None) -> list[str]:
    """The columns of the replicate weights that came with the file."""
    if not section.replicates or len(section.replicates) > 1:
        return section.replicates or []
    prefix = section.replicates[0].casefold()
    ends = {name: name[len(prefix) :] for name in table.columns if name.casefold().startswith(prefix)}
    numbered = [
        name for name, end in ends.items() if end.isdecimal() and name not in table.matches(weight or "")
    ]
    columns = sorted(numbered, key=lambda name: int(ends[name]))
    if len(columns) < 2:
        raise SteelyardError(
            t"{table.path} has no columns {prefix}1, {prefix}2 and so on. Give `replicates` the start of their names."
        )
    return columns


def supplied(section: VarianceSection, columns: list[str], frame: pl.DataFrame) -> ReplicateWeights:
    method = section.variance if section.variance in NAMED_METHODS else None
    if not (method or section.scales):
        raise SteelyardError(
            "Say which method made the replicate weights with `variance`, or give their `scales`."
        )
    if (section.fay is not None) != (method == "fay" and not section.scales):
        raise SteelyardError('Give `fay` with `variance="fay"`, and only then and without `scales`.')
    arguments = section.arguments_for("from_frame") | section.given(*_EITHER_KIND)
    if section.scales and len(section.scales) == 1:
        arguments["scales"] = section.scales[0]
    return ReplicateWeights.from_frame(frame, columns, method=method, **arguments)


def section_of(replicates: ReplicateWeights | None) -> VarianceSection:
    """The section that reads these replicate weights back."""
    if replicates is None:
        return VarianceSection()
    scales = replicates.scales.tolist()
    return VarianceSection(
        variance=replicates.method,
        centre=replicates.centre,
        replicates=list(replicates.columns),
        replicate_kind=replicates.kind,
        scales=scales[:1] if len(set(scales)) == 1 else scales,
        degrees=int(replicates.df),
    )
