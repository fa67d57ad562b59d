"""A file's columns in the form that their roles in a run call for, and its levels as people type them."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from steelyard.errors import Message, SteelyardWarning, listing
from steelyard.io import numbers
from steelyard.io.contents import DataFile
from steelyard.io.layout import name_key
from steelyard.recipes.keys import Section
from steelyard.survey.data.frame import names
from steelyard.survey.data.levels import spelling

# A column with several roles is read for the first of them.
_ROLES = ("number", "id", "flag", "predictor", "level")
# As levels, these are spelled as in a written text file, so that the same targets fit both.
_CLOCKS = (pl.Duration, pl.Time)
# Text of whose distinct values more than this share are numbers is a numeric column with slips, not levels.
_MOSTLY_NUMBERS = 0.8


@dataclass
class Roles:
    """The columns of a run. A predictor holds numbers or levels, and a flag says yes or no."""

    by_name: dict[str, set[str]] = field(default_factory=dict)

    def add(self, role: str, *columns: Any) -> None:
        """Give a role to columns, each of them a name, several names or None."""
        for name in (name for group in columns for name in names(group)):
            self.by_name.setdefault(name, set()).add(role)

    def add_keys(self, *sections: Section) -> None:
        """Give the columns that keys name the roles that their options declare."""
        for section in sections:
            for role, columns in section.columns_by_role():
                self.add(role, columns)

    def frame(self, table: DataFile) -> pl.DataFrame:
        readers: dict[str, Any] = dict(zip(_ROLES, (DataFile.floats, _ids, _flags, _predictor, _levels)))
        chosen = {name: min(roles, key=_ROLES.index) for name, roles in self.by_name.items()}
        for name, role in chosen.items():
            table.use(name, role)
        columns = {name: readers[role](table, name) for name, role in chosen.items()}
        return pl.DataFrame(columns or {"row": pl.int_range(len(table), eager=True)})


def _ids(table: DataFile, name: str) -> pl.Series:
    """Ids keep their letter case, and 1.1 is not 1.10."""
    cells = table.data[table.find(name)]
    text = cells.bin.encode("hex") if cells.dtype == pl.Binary else table.text(name)
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).equals(text) else text


def _flags(table: DataFile, name: str) -> pl.Series:
    """The codes of a labelled column, unless its labels themselves say yes and no."""
    levels = _levels(table, name, as_spelled=False)
    if table.labels(name) and not set(map(spelling, levels.drop_nulls().unique())) <= {"yes", "no"}:
        return _ids(table, name)
    return levels


def _predictor(table: DataFile, name: str) -> pl.Series:
    """A column of numbers with a mistyped cell is an error, and never a column of many levels."""
    levels = _levels(table, name, as_spelled=False)
    if table.find(name) in table.codebook.periods or (levels.dtype.is_numeric() and table.labels(name)):
        table.use(name, "number")
        return table.floats(name)
    if levels.dtype == pl.Enum and table.levels(name) is None:
        text = numbers.figures(levels.dtype.categories).drop_nulls()  # type: ignore[attr-defined]
        figures = max(numbers.parse(text, mark).count() for mark in numbers.MARKS)
        if figures > _MOSTLY_NUMBERS * len(text) and not numbers.holds_codes(text):
            return table.floats(name)
    return levels


def _levels(table: DataFile, name: str, *, as_spelled: bool = True) -> pl.Series:
    """Text that differs only in letter case or spaces is one level, under its commonest spelling."""
    cells = table.values(name, as_spelled=as_spelled)
    if cells.dtype in _CLOCKS:
        return numbers.as_text(cells).cast(pl.Enum(numbers.as_text(cells.drop_nulls().unique().sort())))
    if cells.dtype == pl.Binary:
        cells = table.text(name)
    if cells.dtype != pl.String:
        return cells
    counted = (
        cells.drop_nulls().alias("level").value_counts().sort(["count", "level"], descending=[True, False])
    )
    usual: dict[str, str] = {}
    merged = {level: usual.setdefault(name_key(level), level) for level in counted["level"]}
    if changed := [f"{level!r} as {chosen!r}" for level, chosen in merged.items() if level != chosen]:
        warnings.warn(
            Message(t"{table.path}, column {name:column}: read {listing(changed, 4)}."),
            SteelyardWarning,
            stacklevel=2,
        )
        cells = cells.replace(merged)
    # Labelled levels keep the order of their codes, which decides what a thin class merges with.
    codes = {name_key(label): spelling(code) for code, label in table.labels(name).items()}

    def rank(key: str) -> tuple[bool, Any]:
        code = codes.get(key, spelling(key)) if codes else key
        return isinstance(code, str), code

    return cells.cast(pl.Enum([usual[key] for key in sorted(usual, key=rank)]))


def as_read(table: DataFile, frame: pl.DataFrame, name: str, typed: Iterable[Any]) -> list[Any]:
    """Levels that were typed as value labels or as codes, in the form that the frame's column has."""
    if name not in frame.columns:  # it is yet to be assigned
        return list(typed)
    typed, labels = list(typed), table.labels(name)
    if (cells := table.data[table.find(name)]).dtype in _CLOCKS:  # also as "1 day, 6:00:00"
        distinct = cells.drop_nulls().unique()
        clock = dict(zip(map(spelling, distinct), numbers.as_text(distinct)))
        return [clock.get(spelling(level), level) for level in typed]
    label_of = {spelling(code): label for code, label in labels.items()}
    code_of = {spelling(label): code for code, label in labels.items()}
    keys = [spelling(level) for level in typed]
    # Labels can be numbers themselves, so the levels are taken together: as labels, unless only codes fit.
    are_codes = all(key in label_of for key in keys) and not all(key in code_of for key in keys)
    labelled = frame[name].dtype == pl.Enum and table.levels(name) is not None
    return [
        (label_of.get(key, level) if labelled else level)
        if are_codes or key not in code_of
        else (level if labelled else code_of[key])
        for key, level in zip(keys, typed)
    ]
