"""CSV and its relatives. Every cell is read as text, so that it can be written back as it came."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from steelyard.errors import SteelyardError
from steelyard.io import encodings, headers, layout, numbers
from steelyard.io.codebook import Codebook
from steelyard.io.contents import DataFile
from steelyard.io.formats import check_size
from steelyard.io.stored import Dialect

SEPARATORS = ",;\t|"
HEAD_BYTES = 2_000_000  # enough for the titles and header of the widest file
BATCH_CELLS = 1_000_000  # some tens of megabytes of text
_QUOTED = r'"(?:[^"]|"")*"'


def usual_separator(path: Path) -> str:
    """The separator that a file's extension suggests."""
    return "," if path.suffix.lower() == ".csv" else "\t"


def read_delimited(
    path: Path, columns: Sequence[str], *, encoding: str | None, header_rows: int | None, hand_typed: bool
) -> DataFile:
    """Read a text file, whose separator and header are those that fit `columns` best."""
    content, encoding, byte_order_mark = encodings.decode(path, encoding)
    if content.find(b"\n", 0, HEAD_BYTES) < 0:
        content = content.replace(b"\r", b"\n")
    content = content.rstrip(b"\r\n\x1a")
    head = io.StringIO(content[:HEAD_BYTES].decode(errors="ignore"), newline="").readlines()
    candidates = dict.fromkeys(usual_separator(path) + SEPARATORS)
    splits = (_split(head, candidate, columns) for candidate in candidates)
    _, separator, header, first_line, last_line = max(splits, key=lambda split: split.merit)
    if not header:
        return DataFile(path=path, data=pl.DataFrame(), header=[])
    body = _unpad(content[len("".join(head[:last_line]).encode()) :], separator)
    del content
    line_count = body.count(b"\n") + 1
    check_size(path, rows=line_count, columns=len(header))

    cells = _read_regular(body, separator, len(header), line_count)
    if cells is None:
        body, starts, widths = _regularised(body, separator, len(header), path, last_line)
        cells = _read_cells(body, separator, len(header), truncate_ragged_lines=True).head(len(starts))
    else:
        starts, widths = pl.int_range(cells.height, eager=True), None
    lines = starts + last_line + 1
    further, header, labels = headers.whole_header(
        cells, header, lines, path, unit="line", header_rows=header_rows
    )
    rows, left_out = layout.table_rows(
        cells[further:], lines[further:], path, unit="line", hand_typed=hand_typed
    )
    rows += further
    if len(rows) < cells.height:
        cells, lines = cells[rows], lines.gather(rows)
    kept = layout.table_columns(cells, header)
    if widths is not None and kept and not hand_typed:
        for row in (widths.gather(rows) <= kept[-1]).arg_true().head(1):
            raise _ragged(path, lines[row], widths[rows[row]], kept[-1] + 1, separator)
    header = [re.sub(f"^'(?={numbers.FORMULA})", "", header[place]) for place in kept]
    cells = cells[:, kept]
    cells.columns = layout.unique_names(header)
    newline = "\r\n" if head and head[last_line - 1].endswith("\r\n") else "\n"
    dialect = Dialect(
        separator=separator, encoding=encoding, byte_order_mark=byte_order_mark, newline=newline
    )
    codebook = Codebook(
        column_labels={name: labels[place] for name, place in zip(cells.columns, kept) if place in labels}
    )
    whole_file = not (further or left_out) and not "".join(head[:first_line]).strip()
    return DataFile(
        path=path,
        data=cells,
        header=header,
        lines=lines,
        dialect=dialect,
        codebook=codebook,
        whole_file=whole_file,
    )


class _Split(NamedTuple):
    """A file's first lines under one separator."""

    merit: tuple[int, bool, int]  # the wanted columns found, whether it gives names, the rows of their width
    separator: str
    header: list[str]
    lines_before_header: int
    lines_through_header: int


def _split(head: list[str], separator: str, columns: Sequence[str]) -> _Split:
    # Titles and headers have rows of any width, which polars cannot give.
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, ends = [], [0]
    with suppress(csv.Error):  # a runaway quote, which is reported when the rows are read
        for row in islice(reader, layout.SEARCHED_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    if not rows:
        return _Split((0, False, 0), separator, [], 0, 0)
    place, found = layout.find_header(rows, columns)
    header = rows[place]
    gives_names = len(header) > 1 and not all(map(layout.is_figure, header))
    agreeing = sum(len(row) == len(header) for row in rows[place:])
    return _Split((found, gives_names, agreeing), separator, header, ends[place], ends[place + 1])


def _unpad(body: bytes, separator: str) -> bytes:
    """Remove the spaces that someone typed around quoted cells."""
    if b'"' not in body or (b' "' not in body and b'" ' not in body):
        return body
    cell = rf"(?m)(^|[{separator}]) *({_QUOTED}) *"
    return pl.Series([body]).cast(pl.String).str.replace_all(cell, "${1}${2}").cast(pl.Binary).item()


def _read_cells(body: bytes, separator: str, width: int, **options: Any) -> pl.DataFrame:
    # A header of our own sets the width, and keeps polars from taking a first cell such as x^2 for zlib.
    names = separator.join(map(str, range(width))).encode()
    return pl.read_csv(b"%b\n%b\n" % (names, body), separator=separator, infer_schema=False, **options)


def _read_regular(body: bytes, separator: str, width: int, line_count: int) -> pl.DataFrame | None:
    """The cells, if each line is one row of the full width."""
    try:
        cells = _read_cells(body, separator, width)
    except pl.exceptions.PolarsError:
        return None
    if cells.height != line_count:
        return None
    if not cells[:, -1].has_nulls():  # so no row is short
        return cells
    separators = body.count(separator.encode())
    if b'"' in body:
        separators -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in cells)
    return cells if separators == (width - 1) * line_count else None


def _regularised(
    body: bytes, separator: str, width: int, path: Path, offset: int
) -> tuple[bytes, pl.Series, pl.Series]:
    """The rows as polars can read them, the line on which each starts (from 0), and its number of cells.

    polars fills a short row without a word, names no line in its errors, and rejects a cell such as 5" nail.
    """
    bare = rf'[^"{separator}\r\n][^{separator}\r\n]*'
    cell, end = f"(?:{_QUOTED}|{bare})?", r"(?:\r\n|\n|\r)"
    row = f"(?:{cell}[{separator}])*{cell}{end}"
    text = pl.Series([body + b"\n"]).cast(pl.String)
    rows = text.str.extract_all(rf"{row}|[^\n]*\n").explode()
    heights = rows.str.count_matches(end).cast(pl.Int64)
    starts = heights.cum_sum() - heights
    for index in (~rows.str.contains(f"^{row}$")).arg_true().head(1):
        raise SteelyardError(
            t"{path}, line {offset + starts[index] + 1}: a quotation mark is not closed where its cell ends. "
            t'Close it, and write a quotation mark inside a quoted cell as "".'
        )
    rows = rows.str.strip_chars_end("\r\n")
    outline = rows.str.replace_all(f'(^|[{separator}])"(?:[^"]|"")+"', "${1}x")
    outline = outline.str.replace_all(f'(^|[{separator}])""', "${1}")
    widths = outline.str.count_matches(separator, literal=True) + 1
    used = outline.str.strip_chars_end(f"{separator} \t").str.count_matches(separator, literal=True) + 1
    for index in (used > width).arg_true().head(1):
        raise _ragged(path, offset + starts[index] + 1, widths[index], width, separator)
    if len(stray := outline.str.contains('"', literal=True).arg_true()):
        cells = re.compile(f"{_QUOTED}|({bare})")
        rows = rows.scatter(stray, [cells.sub(_quoted, line) for line in rows.gather(stray)])
    return rows.str.join("\n").cast(pl.Binary).item(), starts, widths


def _quoted(cell: re.Match[str]) -> str:
    return '"{}"'.format(cell[1].replace('"', '""')) if cell[1] else cell[0]


def _ragged(path: Path, line: int, count: int, width: int, separator: str) -> SteelyardError:
    advice = (
        t"Put quotes around any value that holds {separator!r}, and give every column a name."
        if count > width
        else t"Add a {separator!r} for each empty cell, or delete the line if it is not data."
    )
    return SteelyardError(
        t"{path}, line {line}: the header has {width} cells, but this row has {count}. {advice}"
    )


def inert(text: pl.Series) -> pl.Series:
    """Text that a spreadsheet will not run as a formula."""
    return text.str.replace(rf"^\s*(?:{numbers.FORMULA})", "'${0}")


def write_delimited(
    frame: pl.DataFrame, header: Sequence[str], path: Path, dialect: Dialect, *, decimal_comma: bool
) -> None:
    """Write a frame under `header`, a batch at a time so that a wide one needs little memory."""
    encoder = codecs.getincrementalencoder(dialect.encoding)()
    # The UTF-16 and UTF-32 encoders write a mark of their own.
    start = "\ufeff" if dialect.byte_order_mark and not encoder.encode("\0")[:-1] else ""
    encoder.reset()
    names = io.StringIO()
    csv.writer(names, delimiter=dialect.separator, lineterminator=dialect.newline).writerow(
        inert(pl.Series(header, dtype=pl.String))
    )
    with path.open("wb") as file:
        file.write(encoder.encode(start + names.getvalue()))
        for batch in frame.iter_slices(max(1, BATCH_CELLS // frame.width)):
            text = batch.write_csv(
                include_header=False,
                separator=dialect.separator,
                line_terminator=dialect.newline,
                decimal_comma=decimal_comma,
            )
            file.write(encoder.encode(text))
