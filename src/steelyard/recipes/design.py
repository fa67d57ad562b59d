"""From a recipe's [design] to the sample that it stands for."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from steelyard.errors import Message, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.recipes.columns import Roles, as_read
from steelyard.recipes.sections import DesignSection
from steelyard.recipes.text_forms import assignments
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.replicate_weights import ReplicateWeights
from steelyard.survey.sample import Sample

_STATUS_FORM = Message("`status` 2=respondent 1=nonrespondent")


def add_roles(design: DesignSection, roles: Roles) -> None:
    if design.status:  # the column holds codes, not yes and no
        roles.add("level", design.respondent)
        design = design.changed(respondent=None)
    roles.add_keys(design)


def matched(design: DesignSection, table: DataFile, frame: pl.DataFrame) -> DesignSection:
    """With the status codes as the frame has them."""
    if not (design.status and design.respondent):
        return design
    typed = assignments(design.status, _STATUS_FORM)
    codes = as_read(table, frame, design.respondent, typed)
    return _with_status(design, zip(codes, typed.values()))


def recorded(design: DesignSection, table: DataFile, frame: pl.DataFrame) -> DesignSection:
    """With the meaning of a 1/0 column's labels, which replace the codes in some formats."""
    name = design.respondent
    if design.status or not name or frame[name].dtype == pl.Enum or not (labels := table.labels(name)):
        return design
    outcomes = {"1": "respondent", "0": "nonrespondent"}
    return _with_status(design, [(labels.get(code, code), outcome) for code, outcome in outcomes.items()])


def _with_status(design: DesignSection, outcomes: Iterable[tuple[Any, str]]) -> DesignSection:
    quoted = ((str(code).replace('"', '""'), outcome.lower()) for code, outcome in outcomes)
    return design.changed(status=[f'"{code}"={outcome}' for code, outcome in quoted])


def sample_of(design: DesignSection, frame: pl.DataFrame, replicates: ReplicateWeights | None) -> Sample:
    arguments = design.arguments_for("Sample")
    arguments["status"] = assignments(design.status, _STATUS_FORM) if design.status else None
    try:
        return Sample(Frame.of(frame), **arguments, replicates=replicates)
    except SteelyardError as error:
        if error.option == "status" and design.respondent:
            raise SteelyardError(t"{error} Write it as in {_STATUS_FORM}.") from error
        raise
