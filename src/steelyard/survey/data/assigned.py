"""Columns that were added to a sample's frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import polars as pl

from steelyard.errors import SteelyardError, Text
from steelyard.numerics.core.arrays import Floats
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.levels import Coded

VALUE = "value"  # the name of the one column in such a frame


def one_column(values: Any, frame: Frame, what: Text) -> Frame:
    """An array, a list, a series or one number, as a frame with the rows of another."""
    if isinstance(values, nw.Series):
        values = values.to_native()
    if nw.dependencies.is_pandas_series(values):
        table = _aligned(values, frame, what).to_frame(VALUE)
    elif isinstance(values, pl.Series):
        table = values.to_frame(VALUE)
    else:
        table = _from_array(values, len(frame), what).to_frame(VALUE)
    if len(table) != len(frame):
        raise SteelyardError(t"{what} has {len(table):,} values, and the sample {len(frame):,} rows.")
    return Frame.of(table, copy=True)


def _aligned(series: Any, frame: Frame, what: Text) -> Any:
    """By its index, as pandas would, but never leaving a row blank. A frame without one counts its rows from 0."""
    index = getattr(getattr(frame.given, "df", None), "index", None)
    if index is None:
        if series.index.tolist() == list(range(len(series))):
            return series
    elif series.index.equals(index):
        return series
    elif series.index.is_unique and index.is_unique and index.isin(series.index).all():
        return series.reindex(index)
    raise SteelyardError(
        t"{what} is a series whose index is not that of the sample's rows. If it is in their order, give its "
        t".to_numpy()."
    )


def _from_array(values: Any, rows: int, what: Text) -> pl.Series:
    if isinstance(values, int | float | np.number | np.bool_):
        values = np.full(rows, values)
    if not isinstance(values, list | tuple | range) and not hasattr(values, "__array__"):
        raise SteelyardError(t"{what} must be an array, a series or SQL text, not {type(values).__name__}.")
    array = np.asanyarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    if array.ndim != 1 or array.dtype.kind in "cV":
        raise SteelyardError(t"{what} must hold one number or text for each row.")
    if array.dtype.kind != "O" and not np.ma.is_masked(array):
        return pl.Series(np.asarray(array))
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in array.tolist()]
    cells = [None if _is_blank(cell) else cell for cell in cells]
    kinds = {type(cell) for cell in cells if cell is not None}
    if len(kinds) > 1 and not kinds <= {int, float, bool}:
        raise SteelyardError(t"{what} mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}.")
    return pl.Series(cells, dtype=pl.Float64 if len(kinds) != 1 else None, strict=False)


def _is_blank(cell: Any) -> bool:
    return (isinstance(cell, float) and np.isnan(cell)) or type(cell).__name__ in ("NAType", "NaTType")


def as_array(column: Frame) -> np.ndarray:
    """For a frame that is written out."""
    if column.is_numeric(VALUE):
        values = column.values(VALUE)
        if not (values == np.rint(values)).all():
            return values
    coded = column.coded(VALUE)
    levels = np.array(coded.levels) if column.is_numeric(VALUE) else np.fromiter(coded.levels, object)
    return levels.take(coded.codes)


class Extended(Frame):
    """A frame with one more column."""

    def __init__(self, original: Frame, name: str, column: Frame) -> None:
        super().__init__([*original.columns, name], len(original))
        self.original, self.name, self.column = original, name, column

    @property
    def given(self) -> Frame:
        return self.original.given

    def is_numeric(self, name: str) -> bool:
        return (
            self.column.is_numeric(VALUE)
            if name == self.name
            else self.original.is_numeric(self._known(name))
        )

    def _read_numbers(self, name: str) -> Floats:
        return self.column.values(VALUE) if name == self.name else self.original.values(name)

    def _read_labels(self, name: str) -> Coded:
        return self.column.coded(VALUE) if name == self.name else self.original.coded(name)

    def with_columns(self, columns: Mapping[str, Any]) -> Any:
        return self.original.with_columns({self.name: as_array(self.column), **columns})
