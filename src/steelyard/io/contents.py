"""A table as it came from a file, and its columns as an analysis needs them."""

import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import SteelyardError, SteelyardWarning, listing, unknown
from steelyard.io import codes, numbers
from steelyard.io.formats import format_of
from steelyard.io.layout import name_key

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
    # The names of counts that stand for months, quarters and the like. They serve as value labels.
    periods: dict[str, dict[float, str]] = field(default_factory=dict)
    # Columns as the program stores them, where ours differ: dates as counts, and tags among the numbers.
    raw: dict[str, pl.Series] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class DataFile:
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
    # For a sheet's columns that mix dates or booleans with other cells: those dates and booleans.
    other_cells: dict[str, pl.Series] = field(default_factory=dict)
    sheet_columns: dict[str, int] = field(default_factory=dict)  # each column's place in its sheet, from 0
    broken: dict[str, str] = field(default_factory=dict)  # what is wrong with a column's first broken cell
    whole_file: bool = True  # false if the file also has titles, notes, formulas or other sheets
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

    def use(self, name: str, role: str | None = None) -> None:
        """Refuse a column that has a broken cell, and note its role."""
        column = self.find(name)
        if column in self.broken:
            raise SteelyardError(self.broken[column])
        if role and self.roles.get(column) != "number":
            self.roles[column] = role

    def line(self, row: int) -> str:
        """What the file's own program calls a row that is counted from 0, such as "line 5"."""
        return f"{'line' if self.dialect else 'row'} {row + 1 if self.lines is None else self.lines[row]}"

    def where(self, row: int) -> str:
        """The file, sheet and line of a row."""
        sheet = f", sheet {self.sheet!r}" if self.sheet else ""
        return f"{self.path}{sheet}, {self.line(row)}"

    def take(self, rows: pl.Series) -> DataFile:
        """The table with only some rows, which are counted from 0."""
        return replace(
            self,
            data=self.data[rows],
            lines=None if self.lines is None else self.lines.gather(rows),
            codebook=replace(
                self.codebook, raw={name: cells[rows] for name, cells in self.codebook.raw.items()}
            ),
            number_cells={name: cells[rows] for name, cells in self.number_cells.items()},
            other_cells={name: cells[rows] for name, cells in self.other_cells.items()},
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
        for name in numeric:
            self.use(name, "number")
        readers = {self.find(name): self._categories for name in categorical}
        readers |= {self.find(name): self.floats for name in numeric}
        names = dict.fromkeys(self.columns if columns is None else [*columns, *numeric, *categorical])
        return pl.DataFrame({name: readers.get(self.find(name), self._unassigned)(name) for name in names})

    def _unassigned(self, name: str) -> pl.Series:
        """A column that may be used as levels or as numbers. It is text if numbers could mislead."""
        column, cells = self.find(name), self.values(name)
        if column in self.broken:
            remark = self.broken[column]
        elif cells.dtype.is_numeric():
            cells, doubts = self.with_doubts_named(name, cells)
            remark = f"{self._doubt(column, doubts)} Until then the column is text." if doubts else ""
        elif cells.dtype == pl.String and not self.labels(name) and self._numbers(column) is not None:
            remark = (
                f"{self.path}: column {name!r} stays text, because its cells may be codes, like 1,2 or 1.10 "
                "beside 1.1. If it holds amounts, name it in `numeric`."
            )
        else:
            remark = ""
        if remark:
            warnings.warn(remark, SteelyardWarning, stacklevel=2)
        return cells

    def with_doubts_named(self, name: str, cells: pl.Series) -> tuple[pl.Series, dict[float, str]]:
        """A column of numbers without its missing codes, or as text if it has doubtful ones; and those."""
        cells, doubts = self._ruled(self.find(name), cells)
        if not doubts:
            return cells, doubts
        named = {f"{code:.15g}": f"{label} ({code:.15g})" for code, label in doubts.items()}
        return numbers.as_text(cells).replace(named), doubts

    def _ruled(self, column: str, cells: pl.Series) -> tuple[pl.Series, dict[float, str]]:
        """Numbers without the labelled codes that are ruled missing, and the doubtful codes with no ruling."""
        labels = {}
        for code, label in self.codebook.value_labels.get(column, {}).items():
            with suppress(ValueError):  # a tag such as .a, or a code of letters
                labels[float(code)] = label.strip()
        if not labels:
            return cells, {}
        values, by_code = cells.cast(pl.Float64), self.rulings.by_code
        ruled = {code: ruling for (name, code), ruling in by_code.items() if not name and code in labels}
        ruled |= {
            code: ruling for (name, code), ruling in by_code.items() if name and self.find(name) == column
        }
        doubts = [
            code
            for code in codes.doubtful(labels, values.drop_nulls().unique().to_list())
            if code not in ruled
        ]
        if self.rulings.rest:
            ruled, doubts = ruled | dict.fromkeys(doubts, self.rulings.rest), []
        if missing := [code for code, ruling in ruled.items() if ruling == "missing"]:
            cells = cells.set(values.is_in(missing), None)
        return cells, {code: labels[code] for code in doubts}

    def _doubt(self, column: str, doubts: dict[float, str]) -> str:
        shown = listing(f"{code:.15g} ({label!r})" for code, label in doubts.items())
        return (
            f"{self.path}: column {column!r} has labelled codes that may not be amounts: {shown}. Pass "
            "--labelled-codes missing to leave them out, or --labelled-codes values to count them, as for a top "
            f"code. For one code, write {column}:{next(iter(doubts)):.15g}=missing."
        )

    def _categories(self, name: str) -> pl.Series:
        return self.text(name).replace(self.labels(name))

    def labels(self, name: str) -> dict[str, str]:
        """The level name of each code, such as {"1": "Male"}; empty if the column has no value labels."""
        column = self.find(name)
        labels = {} if self.data[column].dtype.is_temporal() else self.codebook.value_labels.get(column, {})
        labels = self.codebook.periods.get(column, {}) | labels
        if self.data[column].dtype == pl.String:
            named = {str(code).strip(): label.strip() for code, label in labels.items()}
        else:
            valued = {float(code): label for code, label in labels.items() if not isinstance(code, str)}
            spelled = numbers.as_text(pl.Series(list(valued), dtype=pl.Float64))
            named = dict(zip(spelled, map(str.strip, valued.values())))
        uses = Counter(map(name_key, named.values()))
        return {
            code: label if uses[name_key(label)] == 1 else f"{label} ({code})"
            for code, label in named.items()
            if label
        }

    def valid(self, column: str) -> pl.Series:
        """A column as it came, with null for its user-missing codes."""
        cells = self.data[column]
        stored = self.codebook.raw.get(column, cells)
        for span in self.codebook.missing_ranges.get(column, []):
            missing = stored.is_between(pl.lit(span["lo"]), pl.lit(span["hi"]))
            cells = pl.select(pl.when(~missing).then(cells)).to_series()
        return cells

    def text(self, name: str) -> pl.Series:
        """A column as stripped text."""
        cells = self.valid(self.find(name))
        try:
            return numbers.stripped(numbers.as_text(cells))
        except pl.exceptions.PolarsError:
            raise SteelyardError(
                f"{self.path}: column {name!r} holds {cells.dtype} values, which cannot be ids or levels."
            ) from None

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
        values, doubts = self._ruled(column, self._without_missing(self._floats(column, rows)))
        if doubts:
            raise SteelyardError(self._doubt(column, doubts))
        return values

    def _without_missing(self, values: pl.Series) -> pl.Series:
        """Numbers without those that the user said are missing."""
        if not self.missing_numbers or not values.dtype.is_numeric():
            return values
        missing = numbers.parse(pl.Series(self.missing_numbers), ".").drop_nulls()
        return values.set(values.cast(pl.Float64).is_in(missing.implode()), None)

    def _floats(self, column: str, rows: pl.Series | None) -> pl.Series:
        cells = self.valid(column)
        if rows is not None:
            cells = cells.set(~rows, None)
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            return cells.cast(pl.Float64).fill_nan(None)
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            raise SteelyardError(f"{self.path}: column {column!r} holds {cells.dtype} values, not numbers.")
        text = self._typed_text(column, cells.cast(pl.String))
        if (values := self._parse(column, text)) is not None:
            return values.cast(pl.Float64)
        row, other_mark = numbers.first_fault(text, (self.decimal,) if self.decimal else numbers.MARKS)
        if other_mark:
            source = f"--decimal {self.decimal!r}" if self.decimal else "the rest of the column"
            fault = f"does not have the decimal mark of {source}. Use one mark throughout."
        elif self.hand_typed:
            fault = "is not a number. Correct it."
        else:
            fault = "is not a number. Correct it, or name it with --missing-numbers if the value is missing."
        raise SteelyardError(f"{self.where(row)}, column {column!r}: {text[row]!r} {fault}")

    def typed(self, column: str) -> pl.Series:
        """A text file's column for a format that has types. It becomes numbers only if that loses nothing."""
        cells, role = self.data[column], self.roles.get(column)
        with suppress(SteelyardError):
            values = self._numbers(column) if role == "number" else self.values(column)
            if values is None:
                return self.floats(column) if role == "number" else cells
            text = self._typed_text(column, cells)
            if role == "id":
                return values if values.dtype.is_integer() and values.cast(pl.String).equals(text) else cells
            if values.dtype != pl.String and (role or values.dtype == pl.Boolean or numbers.are_bare(text)):
                return values
        return cells

    def values(self, name: str, *, as_spelled: bool = True) -> pl.Series:
        """A column as levels: its labels, or numbers or booleans where it plainly has those, or else text.

        With `as_spelled`, numbers stay text where their spelling tells them apart.
        """
        if (levels := self.levels(name)) is not None:
            return levels
        column = self.find(name)
        cells = self.valid(column)
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return self._without_missing(cells.fill_nan(None) if cells.dtype.is_float() else cells)
        values = self._numbers(column)
        if values is not None and values.dtype != pl.Boolean and as_spelled and not self.numeric_levels:
            text = numbers.figures(cells.cast(pl.String))
            ticked = self._usual_mark != "," and numbers.are_ticks(text) and "," not in self._stated_marks
            if ticked or numbers.spelling_matters(text, values):
                values = None
        return self.text(name) if values is None else values

    def _typed_text(self, column: str, cells: pl.Series) -> pl.Series:
        """The cells that someone typed and that have to be read as numbers."""
        if column in self.number_cells:
            cells = cells.set(self.number_cells[column].is_not_null(), None)
        text = numbers.figures(cells)
        if self.missing_numbers:
            text = text.set(
                text.str.to_lowercase().is_in([word.lower() for word in self.missing_numbers]), None
            )
        return text

    def _numbers(self, column: str) -> pl.Series | None:
        """A column of text as numbers or booleans, unless it has words, or codes such as 007."""
        cells = self.valid(column).cast(pl.String)
        text = self._typed_text(column, cells)
        only_words = not text.count() and column not in self.number_cells and numbers.stripped(cells).count()
        if only_words or numbers.holds_codes(text) or (values := self._parse(column, text)) is None:
            return None
        if values.dtype == pl.Boolean:
            return values
        values = self._without_missing(values)
        return values if text.str.contains(r"[.,]0$").any() else numbers.narrowed(values)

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
        marks = self._evidence
        points_are_usual = self.dialect.separator == "," if self.dialect else format_of(self.path) != "Excel"
        has_commas = any(mark == "," for mark, _ in self._marks_seen.values())
        if points_are_usual and "." in text[row] and (marks or not has_commas):
            marks.add(".")
        if len(marks) == 1:
            return marks.pop()
        raise SteelyardError(
            f"{self.where(row)}, column {column!r}: {text[row]!r} could be {found['.'][row]:g} or "
            f"{found[','][row]:g}, and the rest of the file does not settle it. "
            "Pass --decimal . for the first, or --decimal , for the second."
        )

    @property
    def _usual_mark(self) -> str | None:
        """The decimal mark that goes with a text file's separator."""
        return None if self.dialect is None else "," if self.dialect.separator == ";" else "."

    @cached_property
    def _marks_seen(self) -> dict[str, tuple[str, bool]]:
        """For each column that only one decimal mark can read: that mark, and whether it is sure to be one.

        Ticked boxes (1,2) and numbers of sections (1.2) look like decimals, so short cells count only
        for the mark that the separator suggests.
        """
        seen = {}
        for cells in self.data.head(EVIDENCE_ROWS).select(pl.col(pl.String)):
            if cells.name not in self.number_cells:
                text = self._typed_text(cells.name, cells)
                if not numbers.holds_codes(text) and len(found := numbers.readings(text)) == 1:
                    (mark,) = found
                    is_usual = mark == self._usual_mark and not numbers.are_ticks(text)
                    seen[cells.name] = mark, is_usual or not numbers.may_be_codes(text)
        return seen

    @property
    def _evidence(self) -> set[str]:
        """The decimal marks that the file's columns of numbers are seen to use."""
        seen = self._marks_seen.items()
        return {mark for column, (mark, sure) in seen if sure or self.roles.get(column) == "number"}

    @property
    def _stated_marks(self) -> set[str]:
        return {self.decimal} if self.decimal else self._evidence

    @property
    def decimal_comma(self) -> bool:
        """Whether numbers added to this text file should have a decimal comma."""
        if self.dialect is None:
            return False
        marks = self._stated_marks
        return marks == {","} or (len(marks) != 1 and self.dialect.separator == ";")
