"""A table as its file stores it: its cells, its columns by name, and where each row came from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from steelyard.errors import Message, SteelyardError, listing, unknown
from steelyard.io import codes
from steelyard.io.codebook import Codebook
from steelyard.io.layout import name_key


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a text file is spelled."""

    separator: str = ","
    encoding: str = "utf_8"
    byte_order_mark: bool = False
    newline: str = "\n"


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredTable:
    """The cells stay unchanged, so that they can be written back."""

    path: Path
    data: pl.DataFrame
    header: list[str]  # the names as the file spells them, which may be blank or repeated
    lines: pl.Series | None = None  # each row's line in a text file, or row in a sheet
    dialect: Dialect | None = None
    codebook: Codebook = field(default_factory=Codebook)
    whole_file: bool = True  # false if the file also has titles, notes, formulas or other sheets

    sheet: str | None = None
    sheet_columns: dict[str, int] = field(default_factory=dict)  # each column's place in its sheet, from 0
    # For a sheet's columns that mix text and numbers: the cells that are numbers.
    number_cells: dict[str, pl.Series] = field(default_factory=dict)
    # For a sheet's columns that mix dates or booleans with other cells: those dates and booleans.
    other_cells: dict[str, pl.Series] = field(default_factory=dict)
    broken: dict[str, Message] = field(
        default_factory=dict
    )  # what is wrong with a column's first broken cell

    # What the user said of the file: see `read_table`.
    decimal: str | None = None
    rulings: codes.Rulings = field(default_factory=codes.Rulings)
    missing_numbers: tuple[str, ...] = ()
    numeric_levels: bool = False
    hand_typed: bool = False
    # The role of each column in use, so that it can be written in a form that reads back the same.
    roles: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.data.height

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self.data.columns

    def matches(self, name: str) -> list[str]:
        """The columns that go by a name, ignoring letter case and stray spaces unless those decide."""
        found = self._spellings_by_key.get(name_key(name), {})
        return [column for column, spelled in found.items() if spelled == name.strip()] or list(found)

    @cached_property
    def _spellings_by_key(self) -> dict[str, dict[str, str]]:
        names: dict[str, dict[str, str]] = {}
        for column, spelled in zip(self.columns, self.header):
            spelled = spelled.strip() or column
            names.setdefault(name_key(spelled), {})[column] = spelled
        return names

    def find(self, name: str) -> str:
        """The one column that goes by a name."""
        found = self.matches(name)
        if not found:
            raise SteelyardError(t"{self.path}: {unknown('column', name, self.columns)}")
        if len(found) > 1:
            places = listing(self.columns.index(column) + 1 for column in found)
            raise SteelyardError(
                t"{self.path}: columns {places} are all named {name:column}. Rename all but one."
            )
        return found[0]

    def use(self, name: str, role: str | None = None) -> None:
        """Refuse a column that has a broken cell, and note its role."""
        column = self.find(name)
        if column in self.broken:
            raise SteelyardError(self.broken[column])
        if role and self.roles.get(column) != "number":
            self.roles[column] = role

    def valid(self, column: str) -> pl.Series:
        """A column as it came, with null for its user-missing codes."""
        return self.codebook.without_user_missing(self.data[column])

    def line(self, row: int) -> str:
        """What the file's own program calls a row that is counted from 0, such as "line 5"."""
        return f"{'line' if self.dialect else 'row'} {row + 1 if self.lines is None else self.lines[row]}"

    def where(self, row: int) -> str:
        """The file, sheet and line of a row."""
        sheet = f", sheet {self.sheet!r}" if self.sheet else ""
        return f"{self.path}{sheet}, {self.line(row)}"

    def blanked(self, column: str, rows: pl.Series) -> Self:
        """The table with a column's cells emptied in the rows that are marked."""

        def emptied(columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
            return {
                name: cells.set(rows, None) if name == column else cells for name, cells in columns.items()
            }

        return replace(
            self,
            data=self.data.with_columns(self.data[column].set(rows, None)),
            codebook=replace(self.codebook, raw=emptied(self.codebook.raw)),
            number_cells=emptied(self.number_cells),
            other_cells=emptied(self.other_cells),
        )

    def take(self, rows: pl.Series) -> Self:
        """The table with only some rows, which are counted from 0."""

        def taken(columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
            return {name: cells[rows] for name, cells in columns.items()}

        return replace(
            self,
            data=self.data[rows],
            lines=None if self.lines is None else self.lines.gather(rows),
            codebook=replace(self.codebook, raw=taken(self.codebook.raw)),
            number_cells=taken(self.number_cells),
            other_cells=taken(self.other_cells),
            whole_file=False,
        )
