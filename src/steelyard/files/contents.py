"""A table as it came from a file, and its columns as an analysis needs them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import SteelyardError, listing, unknown
from steelyard.files import numbers
from steelyard.files.formats import format_of
from steelyard.files.layout import name_key

EVIDENCE_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a text file is spelled."""

    separator: str = ","
    encoding: str = "utf_8"
    byte_order_mark: bool = False
    newline: str = "\n"


@dataclass(frozen=True, kw_only=True)
class Codebook:
    """What SPSS, Stata and SAS store beside the data. The mappings are keyed by column."""

    file_label: str = ""
    notes: list[str] = field(default_factory=list)
    column_labels: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    missing_ranges: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    missing_tags: dict[str, list[str]] = field(default_factory=dict)
    display_formats: dict[str, str] = field(default_factory=dict)
    display_widths: dict[str, int] = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)
    # Columns as the program stores them, where ours differ: dates as counts, and tags among the numbers.
    raw: dict[str, pl.Series] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """A file's table, unchanged so that it can be written back. `frame` gives columns for analysis."""

    path: Path
    data: pl.DataFrame
    header: list[str]  # the names as the file spells them, which may be blank or repeated
    lines: pl.Series | None = None  # each row's line in a text file, or row in a sheet
    decimal: str | None = None  # the mark that the user stated
    dialect: Dialect | None = None
    sheet: str | None = None
    codebook: Codebook = field(default_factory=Codebook)
    # For a sheet's columns that mix text and numbers: the cells that are numbers.
    number_cells: dict[str, pl.Series] = field(default_factory=dict)
    whole_file: bool = True  # false if the file also has titles, notes, formulas or other sheets

    def __len__(self) -> int:
        return self.data.height

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self.data.columns

    def matches(self, name: str) -> list[str]:
        """The columns that go by a name, ignoring letter case and stray spaces unless those decide."""
        found = self._names.get(name_key(name), {})
        return [column for column, spelled in found.items() if spelled == name.strip()] or list(found)

    @cached_property
    def _names(self) -> dict[str, dict[str, str]]:
        names: dict[str, dict[str, str]] = {}
        for column, spelled in zip(self.columns, self.header):
            spelled = spelled.strip() or column
            names.setdefault(name_key(spelled), {})[column] = spelled
        return names

    def find(self, name: str) -> str:
        """The one column that goes by a name."""
        found = self.matches(name)
        if not found:
            raise SteelyardError(f"{self.path}: {unknown('column', name, self.columns)}")
        if len(found) > 1:
            places = listing(self.columns.index(column) + 1 for column in found)
            raise SteelyardError(f"{self.path}: columns {places} are all named {name!r}. Rename all but one.")
        return found[0]

    def line(self, row: int) -> str:
        """What the file's own program calls a row that is counted from 0, such as "line 5"."""
        return f"{'line' if self.dialect else 'row'} {row + 1 if self.lines is None else self.lines[row]}"

    def where(self, row: int) -> str:
        """The file, sheet and line of a row."""
        sheet = f", sheet {self.sheet!r}" if self.sheet else ""
        return f"{self.path}{sheet}, {self.line(row)}"

    def take(self, rows: pl.Series) -> Table:
        """The table with only some rows, which are counted from 0."""
        return replace(
            self,
            data=self.data[rows],
            lines=None if self.lines is None else self.lines.gather(rows),
            codebook=replace(
                self.codebook, raw={name: cells[rows] for name, cells in self.codebook.raw.items()}
            ),
            number_cells={name: cells[rows] for name, cells in self.number_cells.items()},
            whole_file=False,
        )

    def frame(
        self,
        columns: Iterable[str] | None = None,
        *,
        numeric: Iterable[str] = (),
        categorical: Iterable[str] = (),
    ) -> pl.DataFrame:
        """The named columns (or all), under the names given, with null for what is missing.

        Those in `numeric` are floats, and otherwise those in `categorical` are stripped text, with value
        labels in place of codes. The rest are numbers or booleans where they plainly are, and else such text.
        """
        numeric, categorical = list(numeric), list(categorical)
        readers = {self.find(name): self._categories for name in categorical}
        readers |= {self.find(name): self.floats for name in numeric}
        names = dict.fromkeys(self.columns if columns is None else [*columns, *numeric, *categorical])
        return pl.DataFrame({name: readers.get(self.find(name), self._values)(name) for name in names})

    def _categories(self, name: str) -> pl.Series:
        return self.text(name).replace(self.labels(name))

    def labels(self, name: str) -> dict[str, str]:
        """The level name of each code, such as {"1": "Male"}; empty if the column has no value labels."""
        column = self.find(name)
        labels = {} if self.data[column].dtype.is_temporal() else self.codebook.value_labels.get(column, {})
        if self.data[column].dtype == pl.String:
            named = {str(code).strip(): label.strip() for code, label in labels.items()}
        else:
            valued = {float(code): label for code, label in labels.items() if not isinstance(code, str)}
            codes = numbers.as_text(pl.Series(list(valued), dtype=pl.Float64))
            named = dict(zip(codes, map(str.strip, valued.values())))
        uses = Counter(map(name_key, named.values()))
        return {
            code: label if uses[name_key(label)] == 1 else f"{label} ({code})"
            for code, label in named.items()
            if label
        }

    def valid(self, column: str) -> pl.Series:
        """A column as it came, with null for its user-missing codes."""
        cells = self.data[column]
        codes = self.codebook.raw.get(column, cells)
        for span in self.codebook.missing_ranges.get(column, []):
            missing = codes.is_between(pl.lit(span["lo"]), pl.lit(span["hi"]))
            cells = pl.select(pl.when(~missing).then(cells)).to_series()
        return cells

    def text(self, name: str) -> pl.Series:
        """A column as stripped text."""
        return numbers.stripped(numbers.as_text(self.valid(self.find(name))))

    def levels(self, name: str) -> pl.Series | None:
        """A column's value labels, unless most of its values have none, as with a top-coded income."""
        if labels := self.labels(name):
            seen = self.text(name).drop_nulls().unique()
            if len(seen) and 2 * seen.is_in(list(labels)).sum() >= len(seen):
                return self._categories(name)
        return None

    def floats(self, name: str, *, rows: pl.Series | None = None) -> pl.Series:
        """A column as floats, or an error that names the first cell that is no number.

        Given the boolean `rows`, the other rows are null.
        """
        column = self.find(name)
        cells = self.valid(column)
        if rows is not None:
            cells = cells.set(~rows, None)
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            return cells.cast(pl.Float64).fill_nan(None)
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            raise SteelyardError(f"{self.path}: column {name!r} holds {cells.dtype} values, not numbers.")
        text = self._typed_text(column, cells.cast(pl.String))
        if (values := self._parse(column, text)) is not None:
            return values.cast(pl.Float64)
        row, other_mark = numbers.first_fault(text, (self.decimal,) if self.decimal else numbers.MARKS)
        if other_mark:
            source = f"--decimal {self.decimal!r}" if self.decimal else "the rest of the column"
            fault = f"does not have the decimal mark of {source}. Use one mark throughout."
        else:
            fault = "is not a number. Correct it, or leave the cell empty if the value is missing."
        raise SteelyardError(f"{self.where(row)}, column {column!r}: {text[row]!r} {fault}")

    def typed(self, column: str) -> pl.Series:
        """A column for a format that has types: a text file's numbers become numbers, and text is kept."""
        if self.dialect:
            with suppress(SteelyardError):
                if (values := self._plain_numbers(column, self.data[column])) is not None:
                    return values
        return self.data[column]

    def _values(self, name: str) -> pl.Series:
        if (levels := self.levels(name)) is not None:
            return levels
        column = self.find(name)
        cells = self.valid(column)
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return cells.fill_nan(None) if cells.dtype.is_float() else cells
        values = self._plain_numbers(column, cells.cast(pl.String))
        return self.text(name) if values is None else values

    def _typed_text(self, column: str, cells: pl.Series) -> pl.Series:
        """The cells that someone typed and that have to be read as numbers."""
        if column in self.number_cells:
            cells = cells.set(self.number_cells[column].is_not_null(), None)
        return numbers.figures(cells)

    def _plain_numbers(self, column: str, cells: pl.Series) -> pl.Series | None:
        text = self._typed_text(column, cells)
        only_words = not text.count() and column not in self.number_cells and numbers.stripped(cells).count()
        if only_words or numbers.holds_codes(text) or (values := self._parse(column, text)) is None:
            return None
        return (
            values
            if values.dtype == pl.Boolean or text.str.contains(r"[.,]0$").any()
            else numbers.narrowed(values)
        )

    def _parse(self, column: str, text: pl.Series) -> pl.Series | None:
        if column not in self.number_cells and (truth := numbers.truth(text)) is not None:
            return truth
        found = numbers.readings(text)
        if self.decimal:
            values = found.get(self.decimal)
        elif len(found) == 2 and (differs := found["."] != found[","]).any():
            values = found[self._settle(column, text, differs.arg_true()[0], found)]
        else:
            values = next(iter(found.values()), None)
        if values is not None and column in self.number_cells:
            values = values.fill_null(self.number_cells[column])
        return values

    def _settle(self, column: str, text: pl.Series, row: int, found: dict[str, pl.Series]) -> str:
        """The decimal mark of a column whose own cells, such as 1,234, leave it open."""
        marks = set(self._evidence)
        points_are_usual = self.dialect.separator == "," if self.dialect else format_of(self.path) != "Excel"
        if points_are_usual and "." in text[row]:
            marks.add(".")
        if len(marks) == 1:
            return marks.pop()
        raise SteelyardError(
            f"{self.where(row)}, column {column!r}: {text[row]!r} could be {found['.'][row]:g} or "
            f"{found[','][row]:g}, and the rest of the file does not settle it. "
            "Pass --decimal . for the first, or --decimal , for the second."
        )

    @cached_property
    def _evidence(self) -> set[str]:
        """The decimal marks that the file's columns of numbers are seen to use."""
        marks: set[str] = set()
        for cells in self.data.head(EVIDENCE_ROWS).select(pl.col(pl.String)):
            if cells.name not in self.number_cells:
                text = self._typed_text(cells.name, cells)
                if not numbers.holds_codes(text) and len(found := numbers.readings(text)) == 1:
                    marks.update(found)
        return marks

    @property
    def decimal_comma(self) -> bool:
        """Whether numbers added to this text file should have a decimal comma."""
        if self.dialect is None:
            return False
        marks = {self.decimal} if self.decimal else self._evidence
        return marks == {","} or (len(marks) != 1 and self.dialect.separator == ";")
