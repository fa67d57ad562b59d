"""The caller's pandas or polars frame, read one column at a time as checked arrays."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from steelyard.errors import Rows, SteelyardError, unknown
from steelyard.numerics.core.arrays import Floats, Ints, Mask, per
from steelyard.survey.data.levels import Coded, combine, float_levels, label_numbers, occurring, spelling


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
    """Columns by name. Subclasses say how one library's columns become arrays."""

    def __init__(self, columns: Iterable[Any], rows: int) -> None:
        self.columns, self.rows = list(columns), rows
        self._numbers: dict[str, Floats] = {}
        self._labels: dict[str, Coded] = {}

    @staticmethod
    def of(df: Any, what: str = "The sample", *, copy: bool = False) -> Frame:
        """With `copy`, later edits change nothing here, even edits of an array whose memory the frame shares."""
        library = type(df).__module__.partition(".")[0]
        if isinstance(df, Frame):
            frame = df
        elif library == "polars" and hasattr(df, "get_column"):
            frame = _Polars(df, copy)
        elif hasattr(df, "iloc") and hasattr(df, "columns"):
            frame = _Pandas(df, copy)
        else:
            raise SteelyardError(t"{what} must be a pandas or polars DataFrame, not {type(df).__name__}.")
        if not len(frame):
            raise SteelyardError(t"{what} has no rows.")
        return frame

    def __len__(self) -> int:
        return self.rows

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


class _Polars(Frame):
    def __init__(self, df: Any, copy: bool) -> None:
        super().__init__(df.columns, df.height)
        self.df: Any = pl.DataFrame([_own_memory(column) for column in df.get_columns()]) if copy else df

    def is_numeric(self, name: str) -> bool:
        dtype = self.df.get_column(self._known(name)).dtype
        return bool(dtype.is_numeric() or dtype.to_python() is bool)

    def _read_numbers(self, name: str) -> Floats:
        return self.df.get_column(name).cast(float).to_numpy()

    @cached_property
    def _enum_codes(self) -> Any:
        """The codes of all the Enum columns, which one query gives without copying."""
        return self.df.select_seq(pl.selectors.enum().to_physical())

    def _read_labels(self, name: str) -> Coded:
        # Most methods of a Series run a query, which is slow beside a small job, so few are used.
        column = self.df.get_column(name)
        dtype, gaps = column.dtype, column.has_nulls()
        if dtype.is_float() or (not gaps and dtype.base_type() in _plain_types()):
            return label_numbers(column.to_numpy())
        if dtype.is_nested() or dtype.is_object():
            raise SteelyardError(t"The column {name:column} has the type {dtype}, which cannot hold levels.")
        if isinstance(dtype, pl.String | pl.Null):
            column = column.cast(pl.Categorical(pl.Categories.random()))
        elif not isinstance(dtype, pl.Enum | pl.Categorical):
            distinct = column.unique().sort(nulls_last=True)
            codes = (column.rank("dense").cast(pl.Int64) - 1).fill_null(len(distinct) - 1).to_numpy()
            return Coded(codes, distinct.to_list())
        if isinstance(dtype, pl.Enum):
            keys = self._enum_codes.get_column(name)
            levels = dtype.categories.to_list() + [None] * gaps
            return occurring((keys.cast(int).fill_null(len(levels) - 1) if gaps else keys).to_numpy(), levels)
        keys = column.to_physical()
        codes = label_numbers((keys.cast(int).fill_null(-1) if gaps else keys).to_numpy()).codes
        levels = column[per(codes, np.arange(len(codes)))].to_list()
        order = sorted(range(gaps, len(levels)), key=levels.__getitem__) + [0] * gaps
        return Coded(np.argsort(order).take(codes), [levels[index] for index in order])

    def with_columns(self, columns: Mapping[str, Any]) -> Any:
        return self.df.with_columns(pl.Series(name, values) for name, values in columns.items())


def _own_memory(column: pl.Series) -> pl.Series:
    """Polars has no deep copy, but joining two chunks makes one. Only these types can lie over a NumPy array."""
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        return column
    return column.clone().append(column.slice(0, 1)).rechunk().slice(0, len(column))


def _plain_types() -> tuple:
    return pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64


class _Pandas(Frame):
    def __init__(self, df: Any, copy: bool) -> None:
        super().__init__(df.columns, len(df))
        self.df = df.copy(deep=copy)

    def is_numeric(self, name: str) -> bool:
        return self.df[self._known(name)].dtype.kind in "biuf"

    def _read_numbers(self, name: str) -> Floats:
        return self.df[name].to_numpy(dtype=float, na_value=np.nan)

    def _read_labels(self, name: str) -> Coded:
        column = self.df[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return label_numbers(column.to_numpy())
        if hasattr(column.dtype, "categories"):
            codes, distinct = column.array.codes, column.dtype.categories
        else:
            try:
                codes, distinct = column.factorize(sort=True)
            except TypeError:
                raise SteelyardError(
                    t"The column {name:column} mixes values that cannot be levels."
                ) from None
        levels = float_levels(distinct.to_numpy()) if distinct.dtype.kind == "f" else distinct.tolist()
        if codes.min() < 0:
            codes, levels = np.where(codes < 0, len(levels), codes.astype(np.intp)), [*levels, None]
        return occurring(codes, levels)

    def with_columns(self, columns: Mapping[str, Any]) -> Any:
        return pd.concat([self.df, pd.DataFrame(dict(columns), index=self.df.index)], axis=1)


class Revised(Frame):
    """A frame in which some columns have new numbers."""

    def __init__(self, original: Frame, changed: Mapping[str, Floats]) -> None:
        super().__init__(dict.fromkeys([*original.columns, *changed]), len(original))
        self.original, self.changed = original, changed

    def is_numeric(self, name: str) -> bool:
        return name in self.changed or self.original.is_numeric(name)

    def _read_numbers(self, name: str) -> Floats:
        return self.changed[name] if name in self.changed else self.original.values(name)

    def _read_labels(self, name: str) -> Coded:
        return label_numbers(self.changed[name]) if name in self.changed else self.original.coded(name)


class Subframe(Frame):
    """Some rows of a frame, with more numeric columns. Each of the frame's columns is decoded only once."""

    def __init__(self, whole: Frame, rows: Ints, extra: Mapping[str, np.ndarray]) -> None:
        super().__init__([*whole.columns, *extra], len(rows))
        self.whole, self.chosen, self.extra = whole, rows, extra

    def is_numeric(self, name: str) -> bool:
        return name in self.extra or self.whole.is_numeric(name)

    def _read_numbers(self, name: str) -> Floats:
        return self.extra[name].astype(float) if name in self.extra else self.whole.values(name)[self.chosen]

    def _read_labels(self, name: str) -> Coded:
        if name in self.extra:
            return label_numbers(self.extra[name])
        labels = self.whole.coded(name)
        return occurring(labels.codes[self.chosen], labels.levels)

    def with_columns(self, columns: Mapping[str, Any]) -> Any:
        assert isinstance(self.whole, _Polars | _Pandas)
        df = self.whole.df
        part = df[self.chosen] if isinstance(self.whole, _Polars) else df.iloc[self.chosen]
        return Frame.of(part).with_columns({**self.extra, **columns})
