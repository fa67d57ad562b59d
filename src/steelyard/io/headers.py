"""Headers of several rows, as survey platforms export them: names, then question texts or sub-labels."""

import re
import warnings
from pathlib import Path

import polars as pl

from steelyard.errors import Message, SteelyardError, SteelyardWarning, listing
from steelyard.io import numbers
from steelyard.io.layout import SEARCHED_ROWS, Row, filled, is_figure, is_units, name_key

_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")  # the last row of a Qualtrics header
_SUB_LABELS = {"response", "open-ended response"}  # SurveyMonkey's, under a question with one column
# One or two words among numbers can be answers such as "refused". This many different ones are labels.
_SURE_WORDS = 3


def whole_header(
    cells: pl.DataFrame, header: Row, lines: pl.Series, path: Path, *, unit: str, header_rows: int | None
) -> tuple[int, list[str], dict[int, str]]:
    """How many rows of `cells` continue the header, its names, and its variable labels by their places.

    A column without a name takes its sub-label.
    """
    names = [name or "" for name in header]
    if not cells.height:
        return 0, names, {}
    count = header_rows - 1 if header_rows else _further_rows(cells, header, f"{path}, {unit} {lines[0]}")
    if not count:
        return 0, names, {}
    if not header_rows:
        remark = Message(
            t"{path}: left out {unit} {listing(lines[:count])}, as part of the header. "
            t"If that is data, set `header_rows` to 1."
        )
        warnings.warn(SteelyardWarning(remark), stacklevel=2)
    labels = {
        place: cell
        for place, cell in filled(cells.row(0)).items()
        if not _IMPORT_ID.match(cell) and name_key(cell) not in _SUB_LABELS
    }
    return (
        count,
        [name if name.strip() else labels.get(place, "") for place, name in enumerate(names)],
        labels,
    )


def _further_rows(cells: pl.DataFrame, header: Row, where: str) -> int:
    """How many of the first rows of `cells` belong to the header. `where` is the place of the first."""
    cells = cells.head(SEARCHED_ROWS)
    for index, row in enumerate(cells.head(2).rows()):
        if any(_IMPORT_ID.match(cell) for cell in filled(row).values()):
            return index + 1
    if cells.height < 2 or is_units(cells.row(0)):
        return 0
    first, names = filled(cells.row(0)), filled(header)
    below = [numbers.figures(column).drop_nulls() for column in cells.slice(1)]
    of_figures = [place for place, column in enumerate(below) if len(column) and all(map(is_figure, column))]
    # Ids and dates have no sub-label, though every row of data has them.
    lacks_an_id = any(place not in first and len(below[place]) == cells.height - 1 for place in of_figures)
    spans_columns = any(place not in names and place > min(names, default=0) for place in first)
    has_sub_label = not _SUB_LABELS.isdisjoint(map(name_key, first.values()))
    if lacks_an_id and (spans_columns or has_sub_label):
        return 1
    if any(is_figure(cell) or (below[place] == cell).any() for place, cell in first.items()):
        return 0
    words = {name_key(first[place]) for place in of_figures if place in first} - {*numbers.NO_NUMBER, "none"}
    repeats_a_name = any(
        _letters(cell) == _letters(names.get(place, "")) != "" for place, cell in first.items()
    )
    is_question = [cell.endswith("?") and " " in cell for cell in first.values()]
    is_labelled = repeats_a_name or any(is_question) or has_sub_label
    all_questions = len(is_question) > 1 and all(is_question)
    if len(words) >= _SURE_WORDS or (is_labelled and (words or lacks_an_id)) or all_questions:
        return 1
    if len(words) > 1 or (cells.width > 1 and any(" " in word for word in words)):
        raise SteelyardError(
            t"{where} has words, such as {min(words)!r}, where the rows below have numbers. Set "
            t"`header_rows` to 2 if it is part of the header, or to 1 if it is data."
        )
    return 0


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
