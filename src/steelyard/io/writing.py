"""Write a table back, to any format, with new columns; or write a frame of results."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
lazy import numpy as np

from steelyard.errors import SteelyardError
from steelyard.io import delimited, labelled, numbers, workbooks
from steelyard.io.atomic import FilePath, atomic_write, check_destination, same_file
from steelyard.io.codebook import Codebook
from steelyard.io.contents import TEXT_TYPES, DataFile
from steelyard.io.formats import LABELLED, columns_named, first_line, format_of
from steelyard.io.stored import Dialect


def check_output(
    table: DataFile,
    path: FilePath,
    new_columns: Iterable[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[FilePath] = (),
) -> None:
    """Raise now, before any long work, what `write_table` would raise about this path and these names."""
    path, new_columns = Path(path), list(new_columns)
    format_of(path, writing=True)
    check_destination(path, inputs=[table.path, *inputs], overwrite=overwrite)
    if same_file(path, table.path) and not table.whole_file:
        raise SteelyardError(
            t"Replacing {path} would lose what it holds besides the table's values, such as titles, notes, "
            t"formulas or other sheets. Choose another name."
        )
    taken = [table.find(name) for name in new_columns if table.matches(name)]
    if taken and not overwrite:
        raise SteelyardError(
            t"{table.path} already has the column {columns_named(taken)}. "
            t"Choose another name for the new one, or use `overwrite` to replace it."
        )
    _check_fit(path, len(table), [*table.columns, *(name for name in new_columns if not table.matches(name))])


def _check_fit(path: Path, rows: int, names: list[str]) -> None:
    kind = format_of(path, writing=True)
    if kind == "Excel":
        workbooks.check_sheet_size(path, rows, len(names))
    elif kind in LABELLED:
        labelled.check_names(path, names)


def write_table(
    table: DataFile,
    path: FilePath,
    new_columns: Mapping[str, np.ndarray],
    *,
    overwrite: bool = False,
    inputs: Iterable[FilePath] = (),
) -> None:
    """Write a table as it came, with new columns after its own.

    Without `overwrite`, no column is replaced, and neither is the table's file or any of `inputs`.
    """
    path = Path(path)
    check_output(table, path, new_columns, overwrite=overwrite, inputs=inputs)
    new = {}
    for name, values in new_columns.items():
        if len(values) != len(table):
            raise SteelyardError(
                t"{name:column} has {len(values):,} values, but {table.path} has {len(table):,} rows."
            )
        cells = pl.Series(values, nan_to_null=True)
        if cells.dtype in TEXT_TYPES and format_of(path) == "text":
            cells = delimited.inert(cells.cast(pl.String))
        new[table.find(name) if table.matches(name) else name] = cells
    kept = [name for name in table.columns if name not in new]
    carried, codebook = _carry(table, kept, path)
    frame = pl.DataFrame(dict.fromkeys(table.columns) | carried | new)
    header = [*table.header, *frame.columns[len(table.header) :]]
    number_cells = {name: cells for name, cells in table.number_cells.items() if name not in new}
    other_cells = {name: cells for name, cells in table.other_cells.items() if name not in new}
    source = replace(table, codebook=codebook, number_cells=number_cells, other_cells=other_cells)
    _write(frame, header, path, source=source)


def write_frame(
    frame: pl.DataFrame, path: FilePath, *, overwrite: bool = False, inputs: Iterable[FilePath] = ()
) -> None:
    """Write a frame of results. Without `overwrite`, none of `inputs` is replaced."""
    path = Path(path)
    _check_fit(path, frame.height, frame.columns)
    check_destination(path, inputs=inputs, overwrite=overwrite)
    _write(frame, frame.columns, path, source=DataFile(path=path, data=frame, header=frame.columns))


def _carry(table: DataFile, names: list[str], path: Path) -> tuple[dict[str, pl.Series], Codebook]:
    """The named columns and their codebook, in the form that the format of `path` can hold."""
    book = table.codebook
    if format_of(path) == format_of(table.path):
        columns = {name: book.raw.get(name, table.data[name]) for name in names}
        by_column = {key: entries for key, entries in vars(book).items() if isinstance(entries, dict)}
        kept: dict[str, Any] = {
            key: {name: entries[name] for name in names if name in entries}
            for key, entries in by_column.items()
        }
        return columns, replace(book, **kept)
    columns, value_labels = {}, {}
    for name in names:
        cells = _typed(table, name) if table.dialect else table.valid(name)
        labels = book.value_labels.get(name, {})
        if labels and not cells.dtype.is_temporal() and labelled.keeps_codes(path, cells, labels):
            is_text = cells.dtype == pl.String
            value_labels[name] = {c: text for c, text in labels.items() if isinstance(c, str) == is_text}
        elif table.labels(name):
            cells = _without_labels(table, name, cells)
        if format_of(path) == "text" and cells.dtype in TEXT_TYPES:
            cells = delimited.inert(cells.cast(pl.String))
        columns[name] = cells
    column_labels = {name: book.column_labels[name] for name in names if name in book.column_labels}
    return columns, Codebook(
        file_label=book.file_label, column_labels=column_labels, value_labels=value_labels
    )


def _typed(table: DataFile, column: str) -> pl.Series:
    """A text file's column for a format that has types. It becomes numbers only if that loses nothing."""
    cells, role, reader = table.data[column], table.roles.get(column), table.number_reader
    with suppress(SteelyardError):  # an unsettled decimal mark leaves the text as it is
        if role == "number":
            values = reader.numbers_if_any(column)
            return table.floats(column) if values is None else values
        values, text = table.values(column), reader.figures(column, cells)
        if role == "id":
            return values if values.dtype.is_integer() and values.cast(pl.String).equals(text) else cells
        if values.dtype != pl.String and (role or values.dtype == pl.Boolean or numbers.are_bare(text)):
            return values
    return cells


def _without_labels(table: DataFile, name: str, cells: pl.Series) -> pl.Series:
    """A labelled column for a format that has no labels, in which -9 "Refused" must not pass for an amount."""
    role = table.roles.get(name)
    if role == "number":
        return numbers.narrowed(table.floats(name))
    if (levels := table.levels(name)) is not None:
        return levels
    return cells if role or not cells.dtype.is_numeric() else table.with_doubts_named(name, cells)[0]


def _write(frame: pl.DataFrame, header: list[str], path: Path, *, source: DataFile) -> None:
    kind = format_of(path)
    if kind not in ("Parquet", "Excel"):
        spelled = (pl.Duration, pl.Time) if kind == "text" else (pl.Duration,)
        frame = frame.with_columns(numbers.as_text(cells) for cells in frame if cells.dtype in spelled)
    if kind != "Parquet":
        frame = frame.with_columns(pl.col(pl.Binary).bin.encode("hex"))
        if nested := [cells.name for cells in frame if cells.dtype.is_nested()]:
            raise SteelyardError(
                t"Cannot write {path}: the column {columns_named(nested)} is nested. Try a .parquet file."
            )
    with atomic_write(path) as scratch:
        try:
            if kind == "Parquet":
                frame.write_parquet(scratch)
            elif kind == "text":
                comma = source.number_reader.decimal_comma
                delimited.write_delimited(
                    frame, header, scratch, _dialect(source, path, comma), decimal_comma=comma
                )
            elif kind == "Excel":
                workbooks.write_workbook(
                    _simple_types(frame),
                    header,
                    scratch,
                    sheet=source.sheet,
                    typed_cells=[*source.number_cells.items(), *source.other_cells.items()],
                )
            else:
                labelled.write_labelled(_simple_types(frame), scratch, labelled.fitted(source.codebook, path))
        except (ValueError, pl.exceptions.PolarsError) as error:
            cause = error if isinstance(error, SteelyardError) else first_line(error)
            raise SteelyardError(t"Cannot write {path}: {cause}. Try a .parquet file.") from error


def _dialect(source: DataFile, path: Path, decimal_comma: bool) -> Dialect:
    """The source's dialect, with another separator if the new extension calls for one."""
    dialect = source.dialect or Dialect()
    if source.dialect and path.suffix.lower() in (source.path.suffix.lower(), ".txt"):
        return dialect
    separator = delimited.usual_separator(path)
    return replace(dialect, separator=";" if separator == "," and decimal_comma else separator)


def _simple_types(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn into text what a format with only floats, dates and text would spoil, such as long ids."""

    def simple(cells: pl.Series) -> pl.Series:
        kind = cells.dtype
        if kind.is_integer():
            fits = (cells.cast(pl.Float64).abs() < 10**numbers.EXACT_DIGITS).all()
        else:
            fits = kind.is_float() or kind in (pl.Boolean, pl.Date, pl.Time, pl.Duration, pl.Object)
            fits = fits or (isinstance(kind, pl.Datetime) and not kind.time_zone)
        if kind.is_decimal() and not numbers.holds_codes(cells.cast(pl.String)):
            return cells.cast(pl.Float64)
        return cells if fits else cells.cast(pl.String)

    return pl.DataFrame([simple(cells) for cells in frame])
