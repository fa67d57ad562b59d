"""The caller's frame, of any library that narwhals knows, read one column at a time as checked arrays."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import narwhals as nw

from steelyard.errors import Rows, SteelyardError, unknown
from steelyard.numerics.core.arrays import Floats, Ints, Mask
from steelyard.survey.data import native
from steelyard.survey.data.levels import Coded, combine, label_numbers, occurring, spelling


def names(columns: Any) -> list[Any]:
    """One column, several or none, as a list."""
    if columns is None:
        return []
    return [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)


def show(number: float) -> str:
    """A number as it is written in a message."""
    return f"{number:,.0f}" if 1e9 <= abs(number) < 1e18 else f"{number:,.10g}"


def rows_of(mask: Mask) -> Rows:
    """The marked rows, for a message."""
    return Rows(np.flatnonzero(mask))


class Frame:
    """Columns by name, each read once: as numbers, or as codes of its levels. Subclasses say where they come from."""

    def __init__(self, columns: Iterable[Any], rows: int) -> None:
        self.columns, self.rows = list(columns), rows
        self._numbers: dict[str, Floats] = {}
        self._labels: dict[str, Coded] = {}

    @staticmethod
    def of(df: Any, what: str = "The sample", *, copy: bool = False) -> Frame:
        """With `copy`, later edits change nothing here, even edits of an array whose memory the frame shares."""
        frame = df if isinstance(df, Frame) else _Given(df, what, copy)
        if not len(frame):
            raise SteelyardError(t"{what} has no rows.")
        return frame

    def __len__(self) -> int:
        return self.rows

    @property
    def given(self) -> Frame:
        """The frame before any column was assigned."""
        return self

    def is_numeric(self, name: str) -> bool:
        raise NotImplementedError

    def _read_numbers(self, name: str) -> Floats:
        raise NotImplementedError

    def _read_labels(self, name: str) -> Coded:
        raise NotImplementedError

    def with_columns(self, columns: Mapping[str, Any]) -> Any:
        """The caller's kind of frame, with more columns."""
        raise NotImplementedError

    def _known(self, name: Any) -> Any:
        if not isinstance(name, Hashable):
            raise SteelyardError(t"A column is given by its name, not as {type(name).__name__}.")
        if name not in self.columns:
            raise unknown("column", name, self.columns)
        if self.columns.count(name) > 1:
            raise SteelyardError(t"There are several columns named {name:column}. Rename all but one.")
        return name

    def values(self, name: str) -> Floats:
        """A numeric column, with NaN where it is missing."""
        if self._known(name) not in self._numbers:
            self._numbers[name] = self._read_numbers(name) if self.is_numeric(name) else self._parse(name)
        return self._numbers[name]

    def _parse(self, name: str) -> Floats:
        """The numbers in a column of another type, such as categories. Text is refused, even if it spells them."""
        labels = self.coded(name)
        parsed = [math.nan if level is None else spelling(level) for level in labels.levels]
        for index, value in enumerate(parsed):
            if not isinstance(value, int | float):
                raise SteelyardError(
                    t"The column {name:column} must hold numbers, but has {labels.levels[index]!r} in "
                    t"{rows_of(labels.codes == index)}."
                )
        if any(isinstance(level, str) for level in labels.levels):
            raise SteelyardError(
                t"The column {name:column} holds numbers as text. Convert it to a numeric type."
            )
        return np.array(parsed, dtype=float)[labels.codes]

    def numbers(self, name: str, needed: Mask | None = None) -> Floats:
        """A numeric column that is finite in the rows needed. Gaps in other rows become 0."""
        values = self.values(name)
        finite = np.isfinite(values)
        if finite.all():
            return values
        bad = ~finite if needed is None else ~finite & needed
        if bad.any():
            gaps = bad & np.isnan(values)
            kind, rows = ("missing", gaps) if gaps.any() else ("infinite", bad)
            raise SteelyardError(
                t"The column {name:column} is {kind} in {rows_of(rows)}. Fill in or correct it."
            )
        return np.where(finite, values, 0.0)

    def coded(self, name: str) -> Coded:
        if self._known(name) not in self._labels:
            self._labels[name] = self._read_labels(name)
        return self._labels[name]

    def blank(self, name: str) -> Mask:
        labels = self.coded(name)
        return labels.codes == (len(labels.levels) - 1 if labels.levels[-1] is None else -1)

    def complete(self, name: str, needed: Mask | None = None) -> Coded:
        """A column's labels, none of them missing in the rows needed."""
        labels = self.coded(name)
        if labels.levels[-1] is None:
            bad = self.blank(name)
            if (bad := bad if needed is None else bad & needed).any():
                raise SteelyardError(
                    t"The column {name:column} is missing in {rows_of(bad)}. Fill it in, or give those rows a level."
                )
        return labels

    def crossed(self, columns: Sequence[str], needed: Mask | None = None) -> Coded:
        """The combinations of several complete columns, with tuples for levels."""
        return combine([self.complete(name, needed) for name in columns])


class _Given(Frame):
    """The frame that the caller gave, as `df`, and narwhals' view of it, as `table`."""

    def __init__(self, df: Any, what: str, copy: bool) -> None:
        if isinstance(df, nw.DataFrame):
            df = df.to_native()
        self.is_pandas = nw.dependencies.is_pandas_dataframe(df)
        self.is_polars = nw.dependencies.is_polars_dataframe(df)
        columns = (
            df.columns.tolist()
            if self.is_pandas
            else df.columns
            if self.is_polars
            else _checked(df, what).columns
        )
        self.df = native.deep_copy(df) if copy else df
        self._plain_columns: dict[str, np.ndarray | None] = {}
        super().__init__(columns, len(df))

    @cached_property
    def table(self) -> nw.DataFrame:
        return nw.from_native(native.without_repeated_names(self.df), eager_only=True)

    @cached_property
    def _enum_codes(self) -> Any:
        return native.enum_codes(self.df)

    def _plain(self, name: str) -> np.ndarray | None:
        if name not in self._plain_columns:
            self._plain_columns[name] = native.plain_numbers(self.df, name)
        return self._plain_columns[name]

    def is_numeric(self, name: str) -> bool:
        return self._plain(self._known(name)) is not None or _holds_numbers(self.table.get_column(name))

    def _read_numbers(self, name: str) -> Floats:
        if (plain := self._plain(name)) is not None:
            return plain.astype(float, copy=False)
        return self.table.get_column(name).cast(nw.Float64).to_numpy()

    def _read_labels(self, name: str) -> Coded:
        if coded := native.coded(self.df, name, lambda: self._enum_codes):
            return coded
        plain = self._plain(name)
        return _coded(self.table.get_column(name), name) if plain is None else label_numbers(plain)

    def with_columns(self, columns: Mapping[str, Any], rows: Ints | None = None) -> Any:
        if self.is_pandas:
            return native.extended_pandas(self.df, rows, columns)
        if self.is_polars:
            return native.extended_polars(self.df, rows, columns)
        table = self.table if rows is None else self.table[rows]
        added = [
            nw.new_series(name, values, backend=table.implementation) for name, values in columns.items()
        ]
        return table.with_columns(added).to_native()


def _checked(df: Any, what: str) -> nw.DataFrame:
    """Narwhals' view of a frame of any other library."""
    try:
        table = nw.from_native(df, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise SteelyardError(t"{what} has several columns of one name. Rename all but one.") from None
    if isinstance(table, nw.LazyFrame):
        raise SteelyardError(t"{what} is a lazy frame. Collect its rows first.")
    if not isinstance(table, nw.DataFrame):
        raise SteelyardError(t"{what} must be a pandas or polars DataFrame, not {type(df).__name__}.")
    return table


def _holds_numbers(column: nw.Series) -> bool:
    dtype = column.dtype
    if isinstance(dtype, nw.Unknown):  # such as pandas' sparse columns
        return column.null_count() < len(column) and column.head(1).to_numpy().dtype.kind in "biuf"
    return dtype.is_numeric() or dtype.is_boolean()


def _coded(column: nw.Series, name: str) -> Coded:
    dtype = column.dtype
    if dtype.is_nested() or isinstance(dtype, nw.Object):
        raise SteelyardError(t"The column {name:column} has the type {dtype}, which cannot hold levels.")
    in_numpy = _holds_numbers(column) and not isinstance(dtype, nw.Decimal | nw.Int128 | nw.UInt128)
    if in_numpy:
        values = column.to_numpy()
        # Integers that have gaps arrive as floats, which cannot tell long identifiers apart.
        if dtype.is_float() or values.dtype.kind in "biu":
            return label_numbers(values)
    missing, present = column.is_null().to_numpy(), column.drop_nulls()
    if missing.all():
        return Coded(np.zeros(len(column), np.intp), [None])
    if in_numpy or isinstance(dtype, nw.Categorical):  # Arrow cannot rank its categories
        found = label_numbers(present.to_numpy())
    else:
        found = Coded(present.rank("dense").to_numpy() - 1, present.unique().sort().to_list())
    codes = np.full(len(column), len(found.levels))
    codes[~missing] = found.codes
    return Coded(codes, [*found.levels, None] if missing.any() else found.levels)


class Revised(Frame):
    """A frame in which some columns have new numbers. Those that have `levels` are codes into them."""

    def __init__(
        self, original: Frame, changed: Mapping[str, Floats], levels: Mapping[str, list[Any]]
    ) -> None:
        super().__init__(dict.fromkeys([*original.columns, *changed]), len(original))
        self.original, self.changed, self.levels = original, changed, levels

    def is_numeric(self, name: str) -> bool:
        return name not in self.levels and (name in self.changed or self.original.is_numeric(name))

    def _read_numbers(self, name: str) -> Floats:
        return self.changed[name] if name in self.changed else self.original.values(name)

    def _read_labels(self, name: str) -> Coded:
        if name in self.levels:
            return occurring(self.changed[name].astype(np.intp), self.levels[name])
        return label_numbers(self.changed[name]) if name in self.changed else self.original.coded(name)


class Subframe(Frame):
    """Some rows of a frame, with more numeric columns and some `blanks`. The frame's columns are decoded only once."""

    def __init__(
        self,
        whole: Frame,
        rows: Ints,
        extra: Mapping[str, np.ndarray],
        blanks: Mapping[str, Mask] | None = None,
    ) -> None:
        super().__init__([*whole.columns, *extra], len(rows))
        self.whole, self.chosen, self.extra, self.blanks = whole, rows, extra, blanks or {}

    def is_numeric(self, name: str) -> bool:
        return name in self.extra or self.whole.is_numeric(name)

    def _read_numbers(self, name: str) -> Floats:
        if name in self.extra:
            return self.extra[name].astype(float)
        values = self.whole.values(name)[self.chosen]
        return np.where(self.blanks[name], np.nan, values) if name in self.blanks else values

    def _read_labels(self, name: str) -> Coded:
        if name in self.extra:
            return label_numbers(self.extra[name])
        labels = self.whole.coded(name)
        codes, levels = labels.codes[self.chosen], labels.levels
        if name in self.blanks:
            levels = levels if levels[-1] is None else [*levels, None]
            codes = np.where(self.blanks[name], len(levels) - 1, codes)
        return occurring(codes, levels)

    def with_columns(self, columns: Mapping[str, Any]) -> Any:
        assert isinstance(self.whole, _Given)
        drawn = self.whole.with_columns({**self.extra, **columns}, self.chosen)
        if not self.blanks:
            return drawn
        table = nw.from_native(drawn, eager_only=True)
        for name, blank in self.blanks.items():
            kept = nw.new_series(name, ~blank, backend=table.implementation)
            table = table.with_columns(nw.when(kept).then(nw.col(name)).alias(name))
        return table.to_native()
