"""The few things that narwhals cannot do for a pandas or polars frame, each with the reason.

Everything else about the caller's frame goes through narwhals, in `frame.py`.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import polars as pl

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Ints, per
from steelyard.survey.data.levels import Coded, float_levels, label_numbers, occurring

_SMALL_FRAME = 50_000  # cells, which are copied faster than their columns are picked out
_SHORT_TEXT = 2_000  # rows, which Python codes before polars has planned its three queries


def without_repeated_names(df: Any) -> Any:
    """Narwhals refuses a pandas frame with two columns of one name, though neither may ever be used."""
    if nw.dependencies.is_pandas_dataframe(df) and df.columns.has_duplicates:
        return df.loc[:, ~df.columns.duplicated(keep=False)]
    return df


def extended_pandas(df: Any, rows: Ints | None, columns: Mapping[str, Any]) -> Any:
    """Some rows of a pandas frame, with more columns.

    Narwhals would lose the columns with repeated names, and leave a wide frame so fragmented that pandas warns.
    """
    df = df if rows is None else df.iloc[rows]
    return pd.concat([df, pd.DataFrame(dict(columns), index=df.index)], axis=1)


def extended_polars(df: pl.DataFrame, rows: Ints | None, columns: Mapping[str, Any]) -> pl.DataFrame:
    """The same for polars, in half the time that narwhals takes."""
    return (df if rows is None else df[rows]).hstack(
        [pl.Series(name, values, nan_to_null=True) for name, values in columns.items()]
    )


def deep_copy(df: Any) -> Any:
    """A frame that shares no memory with a NumPy array. Narwhals' `clone` does that only for pandas."""
    if nw.dependencies.is_pandas_dataframe(df):
        return df.copy()
    if nw.dependencies.is_polars_dataframe(df):
        if df.height * df.width <= _SMALL_FRAME:
            with suppress(pl.exceptions.InvalidOperationError):  # a column of objects cannot be extended
                return _rebuilt(df)
        # Only these types can lie over a NumPy array.
        exposed = df.select_seq(_numbers_and_times())
        copy = df.clone()
        for column in _rebuilt(exposed).get_columns():
            copy.replace_column(df.get_column_index(column.name), column)
        return copy
    table = nw.from_native(df, pass_through=True)
    return table[np.arange(len(table))].to_native() if isinstance(table, nw.DataFrame) else df


def _rebuilt(df: pl.DataFrame) -> pl.DataFrame:
    """Polars has no deep copy, but extending one row by all of them writes them anew."""
    return df.slice(0, 1).extend(df).slice(1)


@cache
def _numbers_and_times() -> pl.Expr:
    return pl.selectors.numeric() | pl.selectors.temporal()


def plain_numbers(df: Any, name: str) -> np.ndarray | None:
    """A column that NumPy can hold as it is, or None.

    Narwhals takes 25 microseconds more for each, which made small jobs a third slower, and replicate weights 70%.
    """
    if nw.dependencies.is_polars_dataframe(df):
        column = df.get_column(name)
        kind = type(column.dtype)
        is_plain = kind is pl.Float64 or (kind in _whole_types() and not column.has_nulls())
        return column.to_numpy() if is_plain else None
    if nw.dependencies.is_pandas_dataframe(df):
        column = df[name]
        return (
            column.to_numpy() if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf" else None
        )
    return None


@cache
def _whole_types() -> set[type]:
    return {pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}


def enum_codes(df: pl.DataFrame) -> pl.DataFrame:
    """The codes of every Enum column, not copied. A query for each column would take a fifth of a small raking."""
    return df.select_seq(_stored_enums())


@cache
def _stored_enums() -> pl.Expr:
    return pl.selectors.enum().to_physical()


def coded(df: Any, name: str, enums: Callable[[], pl.DataFrame]) -> Coded | None:
    """The levels of a column of categories or text, or None for a column that narwhals reads as well.

    Narwhals cannot give the codes that a categorical column already holds. Recoding a million rows through it takes
    10 to 20 ms a column, as long as half a raking, and loses the order of pandas' unordered categories. It takes
    three times as long over polars' text, and knows nothing of pandas' mixed objects, periods and intervals.
    """
    if nw.dependencies.is_polars_dataframe(df):
        return _coded_polars(df.get_column(name), enums)
    if nw.dependencies.is_pandas_dataframe(df) and (column := df[name]).dtype.kind not in "biuf":
        return _coded_pandas(column, name)
    return None


def _coded_polars(column: pl.Series, enums: Callable[[], pl.DataFrame]) -> Coded | None:
    dtype, name = column.dtype, column.name
    column = column.alias("")  # polars would take a name such as ^a$ for a pattern
    if isinstance(dtype, pl.String) and len(column) <= _SHORT_TEXT:
        return _coded_text(column.to_list())
    if isinstance(dtype, pl.String | pl.Null):
        column = column.cast(pl.Categorical(pl.Categories.random()))
    elif not isinstance(dtype, pl.Enum | pl.Categorical):
        return None
    gaps = column.has_nulls()
    if isinstance(dtype, pl.Enum):
        stored, levels = enums().get_column(name).alias(""), dtype.categories.to_list() + [None] * gaps
        return occurring((stored.cast(int).fill_null(len(levels) - 1) if gaps else stored).to_numpy(), levels)
    # These codes follow the order in which polars met the levels, with any missing value first.
    stored = column.to_physical()
    codes = label_numbers((stored.cast(int).fill_null(-1) if gaps else stored).to_numpy()).codes
    levels = column[per(codes, np.arange(len(codes)))].to_list()
    order = sorted(range(gaps, len(levels)), key=levels.__getitem__) + [0] * gaps
    return Coded(np.argsort(order).take(codes), [levels[index] for index in order])


def _coded_text(cells: list[Any]) -> Coded:
    found = set(cells)
    levels = sorted(found - {None}) + [None] * (None in found)
    places = {level: place for place, level in enumerate(levels)}
    return Coded(np.fromiter(map(places.__getitem__, cells), np.intp, len(cells)), levels)


def _coded_pandas(column: Any, name: str) -> Coded:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.array.codes, column.dtype.categories
    else:
        try:
            codes, distinct = column.factorize(sort=True)
        except TypeError:
            raise SteelyardError(t"The column {name:column} mixes values that cannot be levels.") from None
    levels = float_levels(distinct.to_numpy()) if distinct.dtype.kind == "f" else distinct.tolist()
    if codes.min() < 0:
        codes, levels = np.where(codes < 0, len(levels), codes.astype(np.intp)), [*levels, None]
    return occurring(codes, levels)
