"""Where the table lies in a page of cells: under titles, between blank rows, above notes and totals."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from steelyard.errors import Message, SteelyardError, SteelyardWarning, listing
from steelyard.io import numbers

SEARCHED_ROWS = 200  # titles and notes are never longer
_SUM_TOLERANCE = 1e-3  # a row of totals is often rounded
_MOST_SPACES_IN_A_LEVEL = 3  # a last cell with more is a sentence
Row = Sequence[str | None]

_FIGURE = re.compile(r"[-+−($€£ ]*[.,]?\d[\d\s.,'’:/eE+-]*[%)€]?")  # a number, date or time
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|insgesamt|totaal|totale)\s*:?", re.IGNORECASE)
_UNIT = re.compile(r"\(.*\)|\[.*\]|-+")
_NOTE = re.compile(r"[#*©]|(sources?|notes?)\b", re.IGNORECASE)


def name_key(name: str) -> str:
    """A name without its letter case and stray spaces."""
    visible = unicodedata.normalize("NFC", name).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(visible.split()).casefold()


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date, and so more like data than like a name or a note."""
    return _FIGURE.fullmatch(cell.strip()) is not None


def filled(row: Row) -> dict[int, str]:
    return {place: cell.strip() for place, cell in enumerate(row) if cell and cell.strip()}


def find_header(rows: Sequence[Row], columns: Iterable[str]) -> tuple[int, int]:
    """The place of the header among a file's first rows, and how many of `columns` it has."""
    texts = [filled(row) for row in rows]
    wanted = set(map(name_key, columns))
    found = [len(wanted.intersection(map(name_key, row.values()))) for row in texts]
    if not any(texts):
        return 0, 0
    likeliest = _header_by_shape(texts)
    best = max(found)
    return likeliest if found[likeliest] == best else found.index(best), best


def _header_by_shape(rows: list[dict[int, str]]) -> int:
    """The fullest row above the figures, or the first wide row where there are none."""
    left = min(min(row) for row in rows if row)
    # Row labels often have no name, so the first column always counts as filled.
    widths = [len({left, *row}) if row else 0 for row in rows]
    # The upper quartile, as titles and sparse rows are narrow.
    typical = sorted(filter(None, widths))[sum(map(bool, widths)) * 3 // 4]
    wide = [place for place, width in enumerate(widths) if 2 * width > typical]
    for count, place in enumerate(wide):
        if widths[place] >= typical and any(map(is_figure, rows[place].values())):
            return max(wide[:count], key=widths.__getitem__, default=place)
    return wide[0]


def unique_names(header: Row) -> list[str]:
    """Names that a frame can carry: stripped, with the column's number where one is blank or repeated."""
    names: dict[str, None] = {}
    for place, cell in enumerate(header, 1):
        name = (cell or "").strip() or f"column_{place}"
        while name in names:
            name += f"_{place}"
        names[name] = None
    return list(names)


def _blank(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().fill_null("") == ""


def table_columns(cells: pl.DataFrame, header: Row) -> list[int]:
    """The places of the columns that have a name or a value."""
    named = filled(header)
    return [place for place, column in enumerate(cells) if place in named or not _blank(column).all()]


def table_rows(
    cells: pl.DataFrame, lines: pl.Series, path: Path, *, unit: str, hand_typed: bool
) -> tuple[pl.Series, bool]:
    """The places of the rows of data among the text `cells` under a header, and whether text is left out."""
    rows = blank = pl.int_range(cells.height, eager=True)
    for column in cells:
        blank = blank.filter(_blank(column if len(blank) == len(rows) else column.gather(blank)))
    if len(blank):
        rows = rows.filter(~rows.is_in(blank.implode()))
        cells = cells[rows]
    start = int(cells.height > 1 and cells.width > 1 and is_units(cells.row(0)))
    end = start + _start_of_notes(cells.slice(start), rows.slice(start), hand_typed=hand_typed)
    if not hand_typed and end > start + 2:
        end -= _ends_in_totals(cells[start:end], f"{path}, {unit} {lines[rows[end - 1]]}")
    if left_out := [*rows[:start], *rows[end:]]:
        remark = Message(t"{path}: left out the notes or totals in {unit} {listing(lines.gather(left_out))}.")
        warnings.warn(SteelyardWarning(remark), stacklevel=2)
    return rows[start:end], bool(left_out)


def is_units(row: Row) -> bool:
    """Whether a row has only dashes, and words in brackets such as (kg)."""
    return all(_UNIT.fullmatch(cell) and not is_figure(cell) for cell in filled(row).values())


def _start_of_notes(cells: pl.DataFrame, places: pl.Series, *, hand_typed: bool) -> int:
    """Notes are last, nearly empty and wordy, and something shows that they are not a nonrespondent's row."""
    start = cells.height
    while cells.width > 1 and start > max(1, cells.height - SEARCHED_ROWS):
        row = filled(cells.row(start - 1))
        if len(row) > max(1, cells.width // 3) or any(map(is_figure, row.values())):
            break
        if any((cells.to_series(place).head(start - 1) == cell).any() for place, cell in row.items()):
            break
        start -= 1
    if 2 < start < cells.height and _total_labels(cells.head(start)):
        return start
    above = cells.head(start).tail(SEARCHED_ROWS)
    for index in range(start, cells.height):
        for place, cell in filled(cells.row(index)).items():
            column = _without_gaps(above.to_series(place)).drop_nulls()
            out_of_place = len(column) and all(map(is_figure, column))
            after_gap = places[index] > places[index - 1] + 1 and not hand_typed
            set_apart = cell.count(" ") > (0 if after_gap else _MOST_SPACES_IN_A_LEVEL)
            if cell.lower() not in (*numbers.NO_NUMBER, "none") and (
                out_of_place or set_apart or _NOTE.match(cell)
            ):
                # A row right above the first sure note may be data, unless it is bare of all else too.
                while not hand_typed and index > start and _lacks_a_constant(above, cells.row(index - 1)):
                    index -= 1
                return index
    return cells.height


def _without_gaps(cells: pl.Series) -> pl.Series:
    """A column's figures. Whether None is a gap or a zero, it leaves them figures and leaves their sum."""
    text = numbers.figures(cells)
    return text.set(text.str.to_lowercase() == "none", None)


def _lacks_a_constant(above: pl.DataFrame, row: Row) -> bool:
    """Whether a row is empty in a column that every row above fills."""
    present = filled(row)
    return any(place not in present and not _blank(column).any() for place, column in enumerate(above))


def _total_labels(cells: pl.DataFrame) -> list[str]:
    """The last row's words for a total, unless its column has them as a level."""
    return [
        cell
        for place, cell in filled(cells.row(-1)).items()
        if TOTAL.fullmatch(cell) and (cells.to_series(place).str.strip_chars() == cell).sum() == 1
    ]


def _ends_in_totals(cells: pl.DataFrame, where: str) -> bool:
    above, last = cells.head(-1), cells.row(-1)
    row = filled(last)
    labels = _total_labels(cells)
    if not labels and not _lacks_a_constant(above, last):
        return False
    sums = (_ends_in_sum(cells.to_series(place)) for place, cell in row.items() if is_figure(cell))
    if not labels:
        return any(map(is_figure, row.values())) and all(sums)
    if not any(sums):
        raise SteelyardError(
            t"{where} says {labels[0]!r}, but does not hold the sums of the rows above it. "
            t"Delete it if it is a row of totals, or move it up if it is data."
        )
    return True


def _ends_in_sum(cells: pl.Series) -> bool:
    for values in numbers.readings(_without_gaps(cells)).values():
        parts, last = values.head(-1), values[-1]
        if last and (parts != 0).sum() > 1 and abs(float(parts.sum()) - last) <= _SUM_TOLERANCE * abs(last):
            return True
    return False
