"""CSV and its relatives. Every cell is read as text, so that it can be written back as it came."""

import codecs
import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import polars as pl

from steelyard.errors import SteelyardError
from steelyard.files import layout
from steelyard.files.contents import Dialect, Table
from steelyard.files.formats import check_size

SEPARATORS = ",;\t|"
HEAD_BYTES = 2_000_000
BATCH_CELLS = 1_000_000


def usual_separator(path: Path) -> str:
    """The separator that a file's extension suggests."""
    return "," if path.suffix.lower() == ".csv" else "\t"


def read_delimited(path: Path, columns: Sequence[str], *, encoding: str | None, hand_typed: bool) -> Table:
    """Read a text file, whose separator and header are those that fit `columns` best."""
    content, encoding, byte_order_mark = _decode(path, encoding)
    if content.find(b"\n", 0, HEAD_BYTES) < 0:
        content = content.replace(b"\r", b"\n")
    content = content.rstrip(b"\r\n\x1a")
    head = io.StringIO(content[:HEAD_BYTES].decode(errors="ignore"), newline="").readlines()
    candidates = dict.fromkeys(usual_separator(path) + SEPARATORS)
    separator = max(candidates, key=lambda candidate: _try_separator(head, candidate, columns)[0])
    _, header, first_line, last_line = _try_separator(head, separator, columns)
    body = _unpad(content[len("".join(head[:last_line]).encode()) :], separator)
    del content
    line_count = body.count(b"\n") + 1
    check_size(path, rows=line_count, columns=len(header))

    cells = _read_regular(body, separator, len(header), line_count)
    if cells is None:
        cells, starts, widths = _read_irregular(body, separator, len(header), path, last_line)
    else:
        starts, widths = pl.int_range(cells.height, eager=True), None
    lines = starts + last_line + 1
    rows, left_out = layout.table_rows(cells, lines, path, unit="line", hand_typed=hand_typed)
    if len(rows) < cells.height:
        cells, lines = cells[rows], lines.gather(rows)
    kept = layout.table_columns(cells, header)
    if widths is not None and kept and not hand_typed:
        for row in (widths.gather(rows) <= kept[-1]).arg_true().head(1):
            raise _ragged(path, lines[row], widths[rows[row]], kept[-1] + 1, separator)
    header = [header[place] for place in kept]
    cells = cells[:, kept]
    cells.columns = layout.unique_names(header)
    newline = "\r\n" if head and head[last_line - 1].endswith("\r\n") else "\n"
    dialect = Dialect(
        separator=separator, encoding=encoding, byte_order_mark=byte_order_mark, newline=newline
    )
    whole_file = not left_out and not "".join(head[:first_line]).strip()
    return Table(path=path, data=cells, header=header, lines=lines, dialect=dialect, whole_file=whole_file)


def _decode(path: Path, encoding: str | None) -> tuple[bytes, str, bool]:
    """The file in UTF-8, its own encoding, and whether it has a byte order mark."""
    allowed = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    # Tables of symbols and codes look like noise to the library, so its scores are not used: Unicode wins.
    matches = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=allowed, threshold=100)
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        raise SteelyardError(
            f"{path} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
            "Name its encoding with --encoding, or give it the extension of its real format."
        )
    return str(match).encode(), match.encoding, match.bom


def _try_separator(
    head: list[str], separator: str, columns: Sequence[str]
) -> tuple[tuple[int, bool, int], list[str], int, int]:
    """How well a separator fits, the header that it gives, and the lines before and through that header."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, ends = [], [0]
    with suppress(csv.Error):  # a runaway quote, which is reported when the rows are read
        for row in islice(reader, layout.SEARCHED_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    if not rows:
        return (0, False, 0), [], 0, 0
    place, found = layout.find_header(rows, columns)
    header = rows[place]
    splits = len(header) > 1 and not all(map(layout.is_figure, header))
    agreeing = sum(len(row) == len(header) for row in rows[place:])
    return (found, splits, agreeing), header, ends[place], ends[place + 1]


def _unpad(body: bytes, separator: str) -> bytes:
    """Remove the spaces that someone typed around quoted cells."""
    if b' "' not in body and b'" ' not in body:
        return body
    cell = rf'(?m)(^|[{separator}]) *("(?:[^"]|"")*") *'
    return pl.Series([body]).cast(pl.String).str.replace_all(cell, "${1}${2}").cast(pl.Binary).item()


def _read_regular(body: bytes, separator: str, width: int, line_count: int) -> pl.DataFrame | None:
    """The cells, at polars' speed, if each line is one row of the full width."""
    if not body or not width:
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        cells = pl.read_csv(body, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    separators = body.count(separator.encode())
    if b'"' in body:
        separators -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in cells)
    return cells if cells.height == line_count and separators == (width - 1) * line_count else None


def _read_irregular(
    body: bytes, separator: str, width: int, path: Path, offset: int
) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
    """The cells, the line on which each row starts (from 0), and the number of cells that it had."""
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, strict=True)
    batches, starts, widths = [], [0], []
    flat: list[str] = []

    def flush() -> None:
        text = pl.Series(flat, dtype=pl.String).replace("", None)
        batches.append(pl.DataFrame({str(place): text.gather_every(width, place) for place in range(width)}))
        flat.clear()

    try:
        for row in reader:
            widths.append(len(row))
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise _ragged(path, offset + starts[-1] + 1, len(row), width, separator)
                row = row[:width] + [""] * (width - len(row))
            flat += row
            starts.append(reader.line_num)
            if len(flat) >= BATCH_CELLS:
                flush()
    except csv.Error as error:
        raise SteelyardError(
            f"{path}, line {offset + starts[-1] + 1}: a quotation mark is not closed where its cell ends "
            f'({error}). Close it, and write a quotation mark inside a quoted cell as "".'
        ) from error
    flush()
    return pl.concat(batches), pl.Series(starts[:-1], dtype=pl.Int64), pl.Series(widths, dtype=pl.Int64)


def _ragged(path: Path, line: int, count: int, width: int, separator: str) -> SteelyardError:
    advice = (
        f"Put quotes around any value that holds {separator!r}, and give every column a name."
        if count > width
        else f"Add a {separator!r} for each empty cell, or delete the line if it is not data."
    )
    return SteelyardError(
        f"{path}, line {line}: the header has {width} cells, but this row has {count}. {advice}"
    )


def write_delimited(
    frame: pl.DataFrame, header: Sequence[str], path: Path, dialect: Dialect, *, decimal_comma: bool
) -> None:
    """Write a frame under `header`, a batch at a time so that a wide one needs little memory."""
    encoder = codecs.getincrementalencoder(dialect.encoding)()
    # The UTF-16 and UTF-32 encoders write a mark of their own.
    start = "\ufeff" if dialect.byte_order_mark and not encoder.encode("\0")[:-1] else ""
    encoder.reset()
    names = io.StringIO()
    csv.writer(names, delimiter=dialect.separator, lineterminator=dialect.newline).writerow(header)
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
