"""A file's columns as an analysis needs them: as text, as levels or as numbers."""

from functools import cached_property

import polars as pl

from steelyard.errors import Message, SteelyardError, listing
from steelyard.io import numbers
from steelyard.io.number_reader import NumberReader
from steelyard.io.stored import StoredTable

TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


class DataFile(StoredTable):
    """A stored table, whose columns are read on demand, with null for what is missing."""

    @cached_property
    def number_reader(self) -> NumberReader:
        return NumberReader(self)

    def labels(self, name: str) -> dict[str, str]:
        """The level name of each code, such as {"1": "Male"}; empty if the column has no value labels."""
        return self.codebook.level_names(self.data[self.find(name)])

    def text(self, name: str) -> pl.Series:
        """A column as stripped text."""
        cells = self.valid(self.find(name))
        try:
            return numbers.stripped(numbers.as_text(cells))
        except pl.exceptions.PolarsError:
            raise SteelyardError(
                t"{self.path}: column {name:column} holds {cells.dtype} values, which cannot be ids or levels."
            ) from None

    def levels(self, name: str) -> pl.Series | None:
        """A column's value labels, unless most of its values have none, as with a top-coded income."""
        if labels := self.labels(name):
            text = self.text(name)
            seen = text.drop_nulls().unique()
            if len(seen) and 2 * seen.is_in(list(labels)).sum() >= len(seen):
                return text.replace(labels)
        return None

    def values(self, name: str, *, as_spelled: bool = True) -> pl.Series:
        """A column as levels: its labels, or numbers or booleans where it plainly has those, or else text.

        With `as_spelled`, numbers stay text where their spelling tells them apart.
        """
        if (levels := self.levels(name)) is not None:
            return levels
        column, reader = self.find(name), self.number_reader
        cells = self.valid(column)
        if cells.dtype not in TEXT_TYPES:
            return reader.without_missing(cells.fill_nan(None) if cells.dtype.is_float() else cells)
        values = reader.numbers_if_any(column)
        if values is None:
            return self.text(name)
        spelling_counts = as_spelled and not self.numeric_levels and values.dtype != pl.Boolean
        return self.text(name) if spelling_counts and reader.would_spoil(column, values) else values

    def floats(self, name: str, *, rows: pl.Series | None = None) -> pl.Series:
        """A column as floats, or an error that names the first cell that is no number.

        Given the boolean `rows`, the other rows are null.
        """
        column = self.find(name)
        cells = self.valid(column)
        if rows is not None:
            cells = cells.set(~rows, None)
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells.cast(pl.Float64).fill_nan(None)
        elif cells.dtype in TEXT_TYPES:
            values = self.number_reader.floats(column, cells.cast(pl.String))
        else:
            raise SteelyardError(
                t"{self.path}: column {column:column} holds {cells.dtype} values, not numbers."
            )
        values, doubts = self._ruled(column, self.number_reader.without_missing(values))
        if doubts:
            raise SteelyardError(self._question(column, doubts))
        return values

    def with_doubts_named(self, name: str, cells: pl.Series) -> tuple[pl.Series, Message | None]:
        """Numbers without their missing codes; or, if some codes are doubtful, text and what to ask the user."""
        column = self.find(name)
        cells, doubts = self._ruled(column, cells)
        if not doubts:
            return cells, None
        named = {f"{code:.15g}": f"{label} ({code:.15g})" for code, label in doubts.items()}
        return numbers.as_text(cells).replace(named), self._question(column, doubts)

    def _ruled(self, column: str, cells: pl.Series) -> tuple[pl.Series, dict[float, str]]:
        """Numbers without the labelled codes that are ruled missing, and the doubtful codes with no ruling."""
        labels = self.codebook.labelled_numbers(column)
        if not labels:
            return cells, {}
        values = cells.cast(pl.Float64)
        seen = values.drop_nulls().unique().to_list()
        missing, doubts = self.rulings.sort_out(labels, seen, lambda name: self.find(name) == column)
        if missing:
            cells = cells.set(values.is_in(missing), None)
        return cells, {code: labels[code] for code in doubts}

    def _question(self, column: str, doubts: dict[float, str]) -> Message:
        shown = listing(f"{code:.15g} ({label!r})" for code, label in doubts.items())
        return Message(
            t"{self.path}: column {column:column} has labelled codes that may not be amounts: {shown}. Use "
            t'`labelled_codes="missing"` to leave them out, or `labelled_codes="values"` to count them, as for a '
            t"top code. For one code, write {column}:{next(iter(doubts)):.15g}=missing."
        )
