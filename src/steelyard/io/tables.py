"""Read a table from any format."""

import codecs
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import Message, Option, SteelyardError, SteelyardWarning
from steelyard.io import codes, delimited, encodings, labelled, numbers, workbooks
from steelyard.io.atomic import FilePath
from steelyard.io.contents import DataFile
from steelyard.io.formats import LABELLED, check_size, format_of, unreadable


def read(
    path: FilePath,
    *,
    columns: Iterable[str] = (),
    numeric: Iterable[str] = (),
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    catalogue: FilePath | None = None,
    header_rows: int | None = None,
    labelled_codes: codes.Choices = None,
    missing_numbers: Iterable[Any] = (),
    numeric_levels: bool = False,
) -> pl.DataFrame:
    """Read all the columns of a CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file.

    Value labels replace their codes, user-missing codes are null, and ids such as 007 stay text.
    `columns` are names that the header is known to have, which help to find it under titles.
    Those in `numeric` come as floats, whatever their labels. `sheet` is a name, or a number from 1;
    `decimal` is "." or ","; `catalogue` is the file with a SAS data set's value labels.
    `header_rows` is the number of rows that the header takes. `labelled_codes` says whether codes such as
    -9 "Refused" among numbers are "missing" or "values", for all or as in {-9: "missing", "age:97": "values"}.
    `missing_numbers` are more ways to write a missing number. With `numeric_levels`, 1.1 and 1.10 are one.
    """
    columns, numeric = _names(columns), _names(numeric)
    table = read_table(
        path,
        columns=columns,
        numeric=numeric,
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
        catalogue=catalogue,
        header_rows=header_rows,
        labelled_codes=labelled_codes,
        missing_numbers=missing_numbers,
        numeric_levels=numeric_levels,
    )
    for name in numeric:
        table.use(name, "number")
    as_floats = set(map(table.find, numeric))
    frame = pl.DataFrame(
        {
            name: table.floats(name) if table.find(name) in as_floats else _without_role(table, name)
            for name in table.columns
        }
    )
    return frame.rename({table.find(name): name for name in [*columns, *numeric]})


def _without_role(table: DataFile, column: str) -> pl.Series:
    """A column that may be used as levels or as numbers. It is text, with a warning, if numbers could mislead."""
    cells, remark = table.values(column), table.broken.get(column)
    if remark is None and cells.dtype.is_numeric():
        cells, question = table.with_doubts_named(column, cells)
        remark = question and Message(t"{question} Until then the column is text.")
    elif remark is None and cells.dtype == pl.String and _could_be_numbers(table, column):
        remark = Message(
            t"{table.path}: column {column:column} stays text, because its cells may be codes, like 1,2 or "
            t"1.10 beside 1.1. If it holds amounts, name it in `numeric`."
        )
    if remark:
        warnings.warn(SteelyardWarning(remark), skip_file_prefixes=(str(Path(__file__).parent),))
    return cells


def _could_be_numbers(table: DataFile, column: str) -> bool:
    return not table.labels(column) and table.number_reader.numbers_if_any(column) is not None


def read_table(
    path: FilePath,
    *,
    columns: Iterable[str] = (),
    numeric: Iterable[str] = (),
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    catalogue: FilePath | None = None,
    header_rows: int | None = None,
    labelled_codes: codes.Choices = None,
    missing_numbers: Iterable[Any] = (),
    numeric_levels: bool = False,
    hand_typed: bool = False,
) -> DataFile:
    """Read a file that must have the `columns` and `numeric` columns. The options are those of `read`.

    In a `hand_typed` file a row may stop before its last empty cells, and one that says Total is data.
    """
    path, names = Path(path).expanduser(), [*_names(columns), *_names(numeric)]
    rulings, header_rows = codes.Rulings.of(labelled_codes), 1 if hand_typed else header_rows
    if header_rows is not None and (not isinstance(header_rows, int) or header_rows < 1):
        raise SteelyardError(t"`header_rows` is {header_rows!r}. It must be a whole number from 1.")
    try:
        if path.is_dir():
            raise SteelyardError(t"{path} is a folder. Give the name of a file.")
        check_size(path, size=path.stat().st_size)
        kind = format_of(path)
        if header_rows and header_rows > 1 and kind not in ("text", "Excel"):
            raise SteelyardError(
                t"`header_rows` does not apply to {kind} files such as {path}. Leave it out."
            )
        if encoding == encodings.WESTERN and kind != "text":  # the other formats state their own
            encoding = None
        encoding = _check_options(path, encoding=encoding, sheet=sheet, decimal=decimal, catalogue=catalogue)
        if kind == "text":
            table = delimited.read_delimited(
                path, names, encoding=encoding, header_rows=header_rows, hand_typed=hand_typed
            )
        elif kind == "Excel":
            table = workbooks.read_workbook(
                path, names, sheet=sheet, header_rows=header_rows, hand_typed=hand_typed
            )
        elif kind == "Parquet":
            table = _read_parquet(path)
        else:
            table = labelled.read_labelled(
                path, encoding=encoding, catalogue=Path(catalogue) if catalogue else None
            )
    except OSError as error:
        raise SteelyardError(t"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    if not len(table):
        raise SteelyardError(t"{path} has no rows of data under a header. Check that it is the right file.")
    for name in names:
        table.use(name)
    missing = [missing_numbers] if isinstance(missing_numbers, str | int | float) else missing_numbers
    return replace(
        table,
        decimal=decimal,
        rulings=rulings,
        missing_numbers=tuple(str(word).strip() for word in missing),
        numeric_levels=numeric_levels,
        hand_typed=hand_typed,
    )


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _check_options(path: Path, *, encoding: str | None, decimal: str | None, **others: Any) -> str | None:
    """Refuse options that cannot be honoured, and give the encoding's standard name."""
    kind = format_of(path)
    applies = {"sheet": ("Excel",), "catalogue": ("SAS", "SAS transport"), "encoding": ("text", *LABELLED)}
    for option, value in {"encoding": encoding, **others}.items():
        if value is not None and kind not in applies[option]:
            raise SteelyardError(
                t"{Option(option)} does not apply to {kind} files such as {path}. Leave it out."
            )
    if decimal not in (None, *numbers.MARKS):
        raise SteelyardError(t"`decimal` must be '.' or ',', not {decimal!r}.")
    if encoding == encodings.WESTERN:
        return encoding
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig") if encoding else None
    except LookupError:
        raise SteelyardError(
            t"Unknown `encoding` {encoding!r}. Use a name such as utf-8 or cp1250."
        ) from None


def _read_parquet(path: Path) -> DataFile:
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        check_size(path, rows=scan.select(pl.len()).collect().item(), columns=len(scan.collect_schema()))
        data = scan.collect()
    except pl.exceptions.PolarsError as error:
        raise unreadable(path, error) from error
    return DataFile(path=path, data=data, header=data.columns)
