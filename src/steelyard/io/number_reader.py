"""A table's columns of text as numbers, with the decimal mark that the file as a whole shows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import polars as pl

from steelyard.errors import Message, Option, SteelyardError
from steelyard.io import numbers
from steelyard.io.formats import format_of
from steelyard.io.stored import StoredTable

# A column's decimal mark shows within this many rows, and looking further would cost a pass over every column.
_EVIDENCE_ROWS = 2000


class _Sighting(NamedTuple):
    """The only decimal mark that can read a column, and whether the cells are sure to be decimals."""

    mark: str
    is_sure: bool


@dataclass(frozen=True)
class NumberReader:
    table: StoredTable
    _no_numbers: set[str] = field(default_factory=set)  # the columns that were tried in vain

    def figures(self, column: str, cells: pl.Series) -> pl.Series:
        """The cells that someone typed and that have to be read as numbers."""
        if (stored := self.table.number_cells.get(column)) is not None:
            cells = cells.set(stored.head(len(cells)).is_not_null(), None)
        text = numbers.figures(cells)
        if missing := [word.lower() for word in self.table.missing_numbers]:
            text = text.set(text.str.to_lowercase().is_in(missing), None)
        return text

    def without_missing(self, values: pl.Series) -> pl.Series:
        """Numbers without those that the user said are missing."""
        if not self.table.missing_numbers or not values.dtype.is_numeric():
            return values
        missing = numbers.parse(pl.Series(self.table.missing_numbers), ".").drop_nulls()
        return values.set(values.cast(pl.Float64).is_in(missing.implode()), None)

    def floats(self, column: str, cells: pl.Series) -> pl.Series:
        """Text as floats, or an error that names the first cell that is no number."""
        if (values := self._plain(column, cells)) is not None:
            return values.cast(pl.Float64)
        text = self.figures(column, cells)
        if (values := self._parse(column, text)) is not None:
            return values.cast(pl.Float64)
        stated = self.table.decimal
        row, has_other_mark = numbers.first_fault(text, (stated,) if stated else numbers.MARKS)
        if has_other_mark:
            source = Option("decimal", stated) if stated else "the rest of the column"
            fault = t"does not have the decimal mark of {source}. Use one mark throughout."
        elif self.table.hand_typed:
            fault = t"is not a number. Correct it."
        else:
            fault = t"is not a number. Correct it, or name it in `missing_numbers` if the value is missing."
        raise SteelyardError(t"{self._cell(column, text, row)} {fault}")

    def numbers_if_any(self, column: str) -> pl.Series | None:
        """A column of text as numbers or booleans, unless it has words, or codes such as 007."""
        if column not in self._no_numbers and (values := self._as_numbers(column)) is not None:
            return values
        self._no_numbers.add(column)
        return None

    def _as_numbers(self, column: str) -> pl.Series | None:
        text = cells = self.table.valid(column).cast(pl.String)
        if (values := self._plain(column, cells)) is None:
            first = self.figures(column, cells.head(numbers.FIRST_ROWS))
            if not numbers.readings(first) and numbers.truth(first) is None:
                return None
            text = self.figures(column, cells)
            has_numbers = text.count() or column in self.table.number_cells
            only_words = not has_numbers and numbers.stripped(cells).count()
            if only_words or numbers.holds_codes(text) or (values := self._parse(column, text)) is None:
                return None
        values = self.without_missing(values)
        if not values.dtype.is_float():
            return values
        whole = numbers.narrowed(values)
        is_written_as_decimal = whole.dtype.is_integer() and text.str.contains(r"[.,]0$").any()
        return values if is_written_as_decimal else whole

    def would_spoil(self, column: str, values: pl.Series) -> bool:
        """Whether a column's cells are codes that their `values` lose: 1.10 beside 1.1, or ticked boxes."""
        cells = self.table.valid(column).cast(pl.String)
        may_be_ticks = values.dtype.is_float() and self._usual_mark != ","
        if may_be_ticks and numbers.are_ticks(cells) and "," not in self._known_marks:
            return True
        return numbers.spelling_matters(cells, values)

    @property
    def decimal_comma(self) -> bool:
        """Whether numbers added to this text file should have a decimal comma."""
        if self.table.dialect is None:
            return False
        marks = self._known_marks
        return marks == {","} or (len(marks) != 1 and self._usual_mark == ",")

    def _plain(self, column: str, cells: pl.Series) -> pl.Series | None:
        is_mixed = column in self.table.number_cells
        return None if is_mixed or self.table.decimal == "," else numbers.plain(cells)

    def _parse(self, column: str, text: pl.Series) -> pl.Series | None:
        stored = self.table.number_cells.get(column)
        if stored is None and (truth := numbers.truth(text)) is not None:
            return truth
        by_mark = numbers.readings(text)
        if self.table.decimal:
            values = by_mark.get(self.table.decimal)
        elif len(by_mark) == len(numbers.MARKS) and (differs := by_mark["."] != by_mark[","]).any():
            values = by_mark[self._settled_mark(column, text, differs.arg_true()[0], by_mark)]
        else:
            values = next(iter(by_mark.values()), None)
        return values if values is None or stored is None else values.fill_null(stored)

    def _settled_mark(self, column: str, text: pl.Series, row: int, by_mark: dict[str, pl.Series]) -> str:
        """The decimal mark of a column whose own cells, such as 1,234, leave it open."""
        marks, dialect = self._known_marks, self.table.dialect
        points_are_usual = dialect.separator == "," if dialect else format_of(self.table.path) != "Excel"
        may_have_commas = any(sighting.mark == "," for sighting in self._sightings.values())
        if points_are_usual and "." in text[row] and (marks or not may_have_commas):
            marks.add(".")
        if len(marks) == 1:
            return marks.pop()
        raise SteelyardError(
            t"{self._cell(column, text, row)} could be {by_mark['.'][row]:g} or {by_mark[','][row]:g}, and the "
            t'rest of the file does not settle it. Use `decimal="."` for the first, or `decimal=","` for the second.'
        )

    def _cell(self, column: str, text: pl.Series, row: int) -> Message:
        return Message(t"{self.table.where(row)}, column {column:column}: {text[row]!r}")

    @property
    def _usual_mark(self) -> str | None:
        """The decimal mark that goes with a text file's separator."""
        if self.table.dialect is None:
            return None
        return "," if self.table.dialect.separator == ";" else "."

    @cached_property
    def _sightings(self) -> dict[str, _Sighting]:
        """Ticked boxes (1,2) and numbers of sections (1.2) look like decimals, so short cells are sure
        only of the mark that the separator suggests.
        """
        sightings = {}
        for cells in self.table.data.head(_EVIDENCE_ROWS).select(pl.col(pl.String)):
            if cells.name not in self.table.number_cells:
                text = self.figures(cells.name, cells)
                if not numbers.holds_codes(text) and len(by_mark := numbers.readings(text)) == 1:
                    (mark,) = by_mark
                    is_usual = mark == self._usual_mark and not numbers.are_ticks(text)
                    sightings[cells.name] = _Sighting(mark, is_usual or not numbers.may_be_codes(text))
        return sightings

    @property
    def _known_marks(self) -> set[str]:
        """The decimal mark that the user stated, or else those that the columns of numbers are seen to use."""
        if self.table.decimal:
            return {self.table.decimal}
        return {
            sighting.mark
            for column, sighting in self._sightings.items()
            if sighting.is_sure or self.table.roles.get(column) == "number"
        }
