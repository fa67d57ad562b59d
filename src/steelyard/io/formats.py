"""The file formats, known by their extensions, and the limits on size."""

from collections.abc import Sequence
from pathlib import Path

from steelyard.errors import Message, SteelyardError, listing

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "text"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "Excel"),
    ".parquet": "Parquet",
    ".sav": "SPSS",
    ".zsav": "SPSS",
    ".dta": "Stata",
    ".xpt": "SAS transport",
    ".sas7bdat": "SAS",
}
LABELLED = ("SPSS", "Stata", "SAS transport", "SAS")
READ_ONLY = {".xlsm", ".xlsb", ".xls", ".ods", ".sas7bdat"}

# Far beyond any survey. They turn a damaged or mistaken file into a message, before memory runs out.
MAX_BYTES = 16 * 10**9
MAX_ROWS = 100_000_000
MAX_COLUMNS = 32_767
MAX_CELLS = 2 * 10**9


def format_of(path: Path, *, writing: bool = False) -> str:
    """The format that a file's extension stands for."""
    known = [suffix for suffix in FORMATS if not (writing and suffix in READ_ONLY)]
    if path.suffix.lower() not in known:
        verb = "write" if writing else "read"
        raise SteelyardError(t"Cannot {verb} {path}: its name must end in one of {listing(known, 20)}.")
    return FORMATS[path.suffix.lower()]


def check_size(path: Path, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a file that is past a limit; `size` is in bytes."""
    for count, limit, unit in [
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise SteelyardError(
                t"{path} has {count:,} {unit}, and the limit is {limit:,}. "
                t"Save only the rows and columns that the job needs."
            )


def unreadable(path: Path, error: BaseException) -> SteelyardError:
    """The error for a file that its format's library rejects."""
    return SteelyardError(
        t"Cannot read {path} as {format_of(path)} ({first_line(error)}). "
        t"Check that it is complete, has no password and is what its extension says, or save it again."
    )


def first_line(error: BaseException) -> str:
    """A library's complaint, without its advice to programmers."""
    return str(error).strip().partition("\n")[0]


def columns_named(names: Sequence[str]) -> Message:
    """A list of columns for a message, with the first as data."""
    first, *others = names
    return Message(t"{first:column}, {listing(map(repr, others))}" if others else t"{first:column}")
