"""Excel and OpenDocument workbooks."""

import datetime as dt
import math
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
lazy import fastexcel
lazy import xlsxwriter
lazy from xlsxwriter.utility import xl_rowcol_to_cell

from steelyard.errors import Message, SteelyardError, unknown
from steelyard.io import headers, layout, numbers, sheet_cells
from steelyard.io.atomic import FilePath, check_destination
from steelyard.io.codebook import Codebook
from steelyard.io.contents import DataFile
from steelyard.io.formats import check_size, unreadable

MAX_SHEET_ROWS = 1_048_575  # under the header
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
MAX_SHEET_NAME = 31
_DATE_WIDTH, _LEAST_WIDTH = 19, 10  # characters; a narrower column shows ####
_DAY_ZERO = dt.date(1899, 12, 31)  # the date of a cell that holds only a time
_MOMENT = "%Y-%m-%d %H:%M:%S%.f"  # a date cell as fastexcel spells it
_FIRST_SAFE_YEAR = 1901  # Excel has no dates before 1900, and takes 1900 for a leap year


def read_workbook(
    path: Path, columns: Sequence[str], *, sheet: str | int | None, header_rows: int | None, hand_typed: bool
) -> DataFile:
    """Read the named sheet, or else the first that has the most of `columns`."""
    source: Path | bytes = path
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(path, size=sum(part.file_size for part in archive.infolist()))
            source = sheet_cells.with_broken_cells_marked(path)
        book = fastexcel.read_excel(source)
        name, text, place = _choose_sheet(book, path, columns, sheet)
        # As text, numbers lose digits; as floats, text such as 007 becomes a number; as booleans,
        # just the numbers and booleans are filled. Together the three give each cell as it is stored.
        as_floats = _load(book, name, "float")
        floats, flags = as_floats.to_polars(), _load(book, name, "boolean").to_polars()
        places = [column.absolute_index for column in as_floats.selected_columns]
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise unreadable(path, error) from error

    titles: layout.Row = text.row(place) if text.height else ()
    below = text.slice(place + 1)
    lines = pl.int_range(place + 2, place + 2 + below.height, eager=True)
    further, titles, labels = headers.whole_header(
        below, titles, lines, path, unit="row", header_rows=header_rows
    )
    rows, _ = layout.table_rows(below[further:], lines[further:], path, unit="row", hand_typed=hand_typed)
    rows += further
    text, floats, flags = (cells[rows + place + 1] for cells in (text, floats, flags))
    kept = layout.table_columns(text, titles)
    header = [(titles[index] or "").removeprefix(sheet_cells.BROKEN) for index in kept]
    indices = dict(zip(layout.unique_names(header), kept))
    data, number_cells, other_cells, broken = {}, {}, {}, {}
    for column, index in indices.items():
        cells, flag = text.to_series(index), flags.to_series(index)
        for row in cells.str.starts_with(sheet_cells.BROKEN).arg_true().head(1):
            cells = cells.str.strip_prefix(sheet_cells.BROKEN)
            cell = xl_rowcol_to_cell(lines[rows[row]] - 1, places[index])
            broken[column] = Message(
                t"{path}, sheet {name!r}, cell {cell} of column {column:column} {_fault(cells[row])}"
            )
        is_truth = flag.is_not_null() & cells.is_in(["true", "false"])
        values = floats.to_series(index).set(flag.is_null() | is_truth, None)
        if values.count() == cells.count():
            data[column] = numbers.narrowed(values)
        elif is_truth.sum() == cells.count():
            data[column] = flag
        elif values.count():
            data[column], number_cells[column] = numbers.as_text(values).fill_null(cells), values
        else:
            data[column] = _dates_or_text(cells)
            if _are_long_durations(data[column]):
                data[column] = (
                    _load(book, name, "duration").to_polars().to_series(index).gather(rows + place + 1)
                )
        if data[column].dtype in (pl.String, pl.Datetime) and (others := _dates_and_truths(cells, is_truth)):
            other_cells[column] = pl.Series([others.get(row) for row in range(len(cells))], dtype=pl.Object)
    return DataFile(
        path=path,
        data=pl.DataFrame(data),
        header=header,
        lines=lines.gather(rows),
        sheet=name,
        codebook=Codebook(
            column_labels={column: labels[index] for column, index in indices.items() if index in labels}
        ),
        number_cells=number_cells,
        other_cells=other_cells,
        sheet_columns={column: places[index] for column, index in indices.items()},
        broken=broken,
        whole_file=False,
    )


def _fault(cell: str) -> str:
    if cell.startswith("="):
        return "is a formula with no saved value. Open the workbook in a spreadsheet program and save it."
    return f"has the error {cell}. Correct its formula, or clear the cell if the value is missing."


def _dates_and_truths(cells: pl.Series, is_truth: pl.Series) -> dict[int, Any]:
    """The booleans, dates and times of a mixed column, by row. Empty for a column of moments alone."""
    moments = cells.str.to_datetime(_MOMENT, time_unit="us", strict=False)
    if (moments.dt.year() >= _FIRST_SAFE_YEAR).sum() == cells.count():
        return {}
    found: dict[int, Any] = {row: cells[row] == "true" for row in is_truth.arg_true()}
    for row, moment in zip(moments.is_not_null().arg_true(), moments.drop_nulls()):
        if moment.date() == _DAY_ZERO:
            found[row] = moment.time()
        elif moment.year == _FIRST_SAFE_YEAR - 1:  # a duration, which counts Excel's 29 February 1900
            found[row] = moment - dt.datetime.combine(_DAY_ZERO, dt.time()) + dt.timedelta(moment.month > 2)
        else:
            found[row] = moment.date() if moment.time() == dt.time() else moment
    return found


def _load(book: Any, name: str, kind: str) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


def _choose_sheet(
    book: Any, path: Path, columns: Sequence[str], sheet: str | int | None
) -> tuple[str, pl.DataFrame, int]:
    """A sheet's name, its cells as text, and the place of its header."""
    names = book.sheet_names
    if sheet is not None:
        known = {str(number): name for number, name in enumerate(names, 1)}
        known |= {layout.name_key(name): name for name in names}
        if (key := layout.name_key(str(sheet))) not in known:
            raise SteelyardError(t"{path}: {unknown('sheet', sheet, names)}")
        names = [known[key]]
    wanted = len(set(map(layout.name_key, columns)))
    candidates = []
    for name in names:
        loaded = _load(book, name, "string")
        text = loaded.to_polars()
        place, found = layout.find_header(text.head(layout.SEARCHED_ROWS).rows(), columns)
        merit = (found, loaded.visible == "visible", text.height > place + 1, text.width > 1)
        candidates.append((merit, (name, text, place)))
        if merit == (wanted, True, True, True):
            break
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _dates_or_text(cells: pl.Series) -> pl.Series:
    moments = cells.str.to_datetime(_MOMENT, time_unit="us", strict=False)
    if moments.count() < cells.count():
        return cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    if (moments.dt.date() == _DAY_ZERO).all():
        return moments.dt.time()
    return moments.dt.date() if (moments.dt.time() == dt.time()).all() else moments


def _are_long_durations(cells: pl.Series) -> bool:
    """As text, a duration of a day or more looks like a moment in 1900."""
    return cells.dtype in (pl.Date, pl.Datetime) and bool((cells.dt.year() < _FIRST_SAFE_YEAR).all())


def check_sheet_size(path: Path, rows: int, columns: int) -> None:
    """Refuse a table that no sheet can hold."""
    if rows > MAX_SHEET_ROWS or columns > MAX_SHEET_COLUMNS:
        raise SteelyardError(
            t"Cannot write {path}: the table has {rows:,} rows and {columns:,} columns, and a sheet holds "
            t"{MAX_SHEET_ROWS:,} by {MAX_SHEET_COLUMNS:,}. Write a .csv or .parquet file."
        )


def check_workbook_path(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse a place where a formatted workbook cannot go."""
    if Path(path).suffix.lower() != ".xlsx":
        raise SteelyardError(t"Cannot write {path}: a workbook's name must end in .xlsx.")
    check_destination(path, inputs=inputs, offer_overwrite=False)


class _Exact(float):
    """A float that keeps its 17th digit, which xlsxwriter's format would drop."""

    def __format__(self, spec: str) -> str:
        return repr(float(self)).removesuffix(".0")


def sheet_name(name: str) -> str | None:
    """Other programs allow names that Excel does not: long ones, some marks, and an apostrophe at an end."""
    return re.sub(r"[\[\]:*?/\\]", "_", name)[:MAX_SHEET_NAME].strip("'") or None


def write_workbook(
    frame: pl.DataFrame,
    header: Sequence[str],
    path: Path,
    *,
    sheet: str | None,
    typed_cells: Iterable[tuple[str, pl.Series]],
) -> None:
    """Write one sheet. Text is always stored as text, never as a formula or a link.

    `typed_cells` are the cells of mixed columns that are not text, by column.
    """
    for cells in frame.select(pl.col(pl.String)):
        if (cells.str.len_chars() > MAX_CELL_CHARACTERS).any():
            raise SteelyardError(
                t"column {cells.name:column} has text of over {MAX_CELL_CHARACTERS:,} characters"
            )
    mixed = {
        (row, place): value
        for place, cells in ((frame.columns.index(name), cells) for name, cells in typed_cells)
        for row, value in enumerate(cells.to_list(), 1)
        if value is not None
    }
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True, "tmpdir": folder})
        page = book.add_worksheet(sheet_name(sheet or ""))
        page.freeze_panes(1, 0)
        patterns = {
            dt.date: "yyyy-mm-dd",
            dt.datetime: "yyyy-mm-dd hh:mm:ss",
            dt.time: "hh:mm:ss",
            dt.timedelta: "[h]:mm:ss",
        }
        styles = {kind: book.add_format({"num_format": pattern}) for kind, pattern in patterns.items()}
        plain = book.add_format()

        for place, name in enumerate(header):
            width = _DATE_WIDTH if frame.dtypes[place].is_temporal() else max(_LEAST_WIDTH, len(name) + 2)
            page.set_column(place, place, width)
            write_text(page, 0, place, name, plain)
        for row, values in enumerate(frame.iter_rows(), 1):
            for place, cell in enumerate(values):
                value = mixed.get((row, place), cell) if mixed else cell
                if isinstance(value, bool):
                    page.write_boolean(row, place, value)
                elif isinstance(value, int | float) and math.isfinite(value):
                    page.write_number(row, place, _Exact(value))
                elif isinstance(value, dt.timedelta):
                    page.write_number(row, place, _Exact(value / dt.timedelta(days=1)), styles[dt.timedelta])
                elif type(value) in styles and getattr(value, "year", _FIRST_SAFE_YEAR) >= _FIRST_SAFE_YEAR:
                    page.write_datetime(row, place, value, styles[type(value)])
                elif value is not None:
                    write_text(page, row, place, str(value), plain)
        close_book(book)


def write_text(page: Any, row: int, place: int, text: str, style: Any) -> None:
    """Store text as it is, whatever it looks like."""
    if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it for markup
        page.write_rich_string(row, place, text[:1], style, text[1:], style)
    else:
        page.write_string(row, place, text, style)


def close_book(book: Any) -> None:
    """Finish the file. A failure to write it is raised as the system's own error."""
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
