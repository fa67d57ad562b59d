"""A publication's tables laid out for readers, once for both the workbook and the page.

Each variable gets a table of its own. Its levels run across, or else those of the last of several classifications.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from operator import itemgetter
from typing import Any

from steelyard.io.atomic import FilePath
from steelyard.report import methods, workbook
from steelyard.report.workbook import Block, Cell, Row, Sheet
from steelyard.survey.data.margins import Margin
from steelyard.survey.data.wording import columns, label, named, opening
from steelyard.survey.publication.publication import Publication
from steelyard.survey.publication.published import CONFIDENTIAL, OWN_DECIMALS, WITHHELD, Published
from steelyard.survey.publication.quality import UNRELIABLE
from steelyard.survey.steps import diagnostics

_MOST_ACROSS = 24  # more levels than this run down the page
_WIDEST = 14  # columns of figures that fit across a sheet of paper
_ACROSS = ("level", "share", "part")  # the labels that run across before any classification does
_EMPTY = "–"
_LONGEST_NOTE = 2000
_HEADINGS = {
    "estimate": "Estimate",
    "se": "SE",
    "cv": "CV",
    "lower": "Lower",
    "upper": "Upper",
    "p_value": "p",
    "n": "n",
}


@dataclass(frozen=True, slots=True)
class Figure(Cell):
    """A number, with the text and the mark that its format gives."""

    text: str = ""
    mark: str = ""


def save(publication: Publication, path: FilePath) -> None:
    estimates = publication._estimates
    pipeline = estimates[0].basis.request.pipeline
    final = list(diagnostics.weight_summary(pipeline).rows())[-1]
    described = methods.paragraph(pipeline, estimates, final, publication.labels)
    tables = blocks(publication, _WIDEST)
    sheets = [Sheet(f"Table {number}", table) for number, table in enumerate(tables, 1)]
    workbook.write(
        path, sheets, title=label(publication.title, 300), notes=[described, *publication.footnotes]
    )


def blocks(publication: Publication, widest: int) -> Iterator[list[Block]]:
    """Each table's. One with more than `widest` columns of figures is continued in further blocks."""
    number = 0
    for table in publication.tables:
        rows = [row | {None: place} for place, row in enumerate(table.rows())]
        for variable, own in groupby(rows, itemgetter("variable")) if table.by else [(None, iter(rows))]:
            yield list(_Layout(publication, table, list(own), variable).blocks(number := number + 1, widest))


class _Layout:
    """`rows` are those of one variable, or of all if there are no domains. Under None each has its place."""

    def __init__(self, publication: Publication, table: Published, rows: list[dict], variable: Any) -> None:
        self.publication, self.table, self.rows, self.variable = publication, table, rows, variable
        self.by = dict(zip(table.keys[len(table.keys) - len(table.by) :], table.by))
        self.down = [key for key in table.keys if key != "variable" or variable is None]
        self.orders = {key: self._order(key) for key in self.down}
        self.fixed = [
            key for key in self.down if table.by and key not in self.by and len(self.orders[key]) == 1
        ]
        self.down = [key for key in self.down if key not in self.fixed]
        choices = [key for key in self.down if table.by and key in _ACROSS]
        choices += list(self.by)[::-1] if len(self.down) > 1 else []
        self.across = next((key for key in choices if len(self.orders[key]) <= _MOST_ACROSS), None)
        self.down = [key for key in self.down if key != self.across]
        self.figures = [name for name in table.columns if name in _HEADINGS]
        self.legend: dict[tuple[str, str], None] = {}
        self.remarks: dict[str, int] = {}

    def _order(self, key: str) -> dict[Any, int]:
        """Each level's place: as the data have them, and the margin last."""
        levels = list(dict.fromkeys(row[key] for row in self.rows))
        if key in self.by:
            places = {level: place for place, level in enumerate(self.table.orders[list(self.by).index(key)])}
            levels.sort(key=lambda level: (isinstance(level, Margin), places.get(level, len(places))))
        return {level: place for place, level in enumerate(levels)}

    def _name(self, key: str) -> str:
        if key in self.by:
            return named(self.by[key], self.publication.labels)
        return (
            named(self.variable, self.publication.labels)
            if key == "level" and self.variable
            else opening(key.replace("_", " "))
        )

    def _word(self, key: str, level: Any) -> str:
        if isinstance(level, Margin):
            return str(level) if "All" in self.orders[key] else "All"
        return named(level, self.publication.labels) if key in ("variable", "predictor") else label(level)

    def blocks(self, number: int, widest: int) -> Iterator[Block]:
        lines: dict[tuple, dict[Any, dict]] = {}
        for row in self.rows:
            lines.setdefault(tuple(row[key] for key in self.down), {})[self.across and row[self.across]] = row
        order = list(lines)
        if self.by:
            order.sort(key=lambda line: [self.orders[key][level] for key, level in zip(self.down, line)])
        levels = list(self.orders[self.across]) if self.across else [None]
        count = math.ceil(len(levels) / max(widest // len(self.figures), 1))
        title = f"Table {number}. {self._title()}{label(self.table.condition, 300)}"
        for across in batched(levels, math.ceil(len(levels) / count), strict=False):
            body = [
                self._line(line, before, lines[line], across) for line, before in zip(order, [None, *order])
            ]
            notes = self._notes() if across[-1] is levels[-1] else []
            yield Block(title, self._header(across), body, len(self.down), notes, self._subtitle())
            title = f"Table {number}. Continued"

    def _title(self) -> str:
        labels, title = self.publication.labels, opening(self.table.title)
        if self.variable is None:
            return f"{title}: {columns((row['variable'] for row in self.rows), labels)}"
        fixed = [key for key in self.fixed if key != "measure"]  # which the title names already
        which = "; ".join(f"{key.replace('_', ' ')}: {label(self.rows[0][key])}" for key in fixed)
        which = which and f" ({which})"
        if which == " (share: 0.5)" and title == "Quantile":
            title, which = "Median", ""
        return f"{title}: {named(self.variable, labels)}{which}, by {columns(self.table.by, labels)}"

    def _subtitle(self) -> str:
        return "In percentage points" * (self.table.unit == " points")

    def _header(self, across: Sequence[Any]) -> list[Row]:
        stubs, figures = [self._name(key) for key in self.down], [_HEADINGS[name] for name in self.figures]
        if self.across is None:
            return [[*stubs, *figures]]
        levels, blanks = (
            [self._word(self.across, level) for level in across],
            [""] * len(stubs),
        )
        top: Row = [*blanks, Cell(self._name(self.across), span=len(levels) * len(figures), align="center")]
        if len(figures) == 1:
            return [top, [*stubs, *levels]]
        return [
            top,
            [*blanks, *(Cell(level, span=len(figures)) for level in levels)],
            stubs + figures * len(levels),
        ]

    def _line(self, line: tuple, before: tuple | None, found: dict[Any, dict], across: Sequence[Any]) -> Row:
        """An outer label stands once, at the head of its rows."""
        same = 0 if before is None else next(i for i, (a, b) in enumerate(zip(line, before)) if a != b)
        is_margin = any(isinstance(level, Margin) for level in line)
        looks: dict[str, Any] = {"bold": is_margin, "ruled": before is not None and same < len(line) - 1}
        cells = [
            Cell(self._word(key, level) if place >= same else "", **looks)
            for place, (key, level) in enumerate(zip(self.down, line))
        ]
        for level in across:
            bold = is_margin or isinstance(level, Margin)
            for name in self.figures:
                main = name == "estimate"
                cells.append(
                    self._cell(found.get(level), name, looks | {"bold": bold and main, "soft": not main})
                )
        return cells

    def _cell(self, row: dict | None, name: str, looks: dict[str, Any]) -> Cell:
        if row is None:
            self.legend[_EMPTY, "No respondents."] = None
            return Cell(_EMPTY * (name == "estimate"), **looks)
        table, value = self.table, row[name]
        marks, remark, suffix = table.marks[row[None]], table.remarks[row[None]], ""
        if table.without_error[row[None]]:
            remark = None
            if math.isnan(value):
                self.legend[CONFIDENTIAL, WITHHELD] = None
                return Cell(CONFIDENTIAL, **looks)
        if name == "estimate":
            self.legend |= dict.fromkeys(marks.items())
            suffix = "".join(marks)
            if remark:
                suffix += f" [{self.remarks.setdefault(remark, len(self.remarks) + 1)}]"
        if not math.isfinite(value):
            return Cell(suffix.strip() or _EMPTY * (name == "estimate"), **looks)
        places, unit = int(table.decimals[row[None]]), table.unit
        places, unit = (max(places, 0), unit) if name not in OWN_DECIMALS else (OWN_DECIMALS[name], "")
        if name == "cv":
            places, unit = places - 2, "%"
        if name == "p_value" and value == 0:
            return Cell(f"< {10**-places}", **looks)
        digits, sign = f"#,##0{'.' * bool(places)}{'0' * places}", "%" * (unit == "%")
        text = f"{value * (100 if unit else 1):z,.{places}f}{sign}"
        value = round(100 * value, places) if unit == " points" else value
        # The mark is part of the format, so that the cell stays a number. Without one, its width is left blank.
        return Figure(
            value, digits + sign + (f'"{suffix}"' if suffix else "_*"), text=text, mark=suffix, **looks
        )

    def _notes(self) -> list[str]:
        table, publication = self.table, self.publication
        order = [CONFIDENTIAL, UNRELIABLE]
        legend = sorted(self.legend, key=lambda pair: (order.index(pair[0]) if pair[0] in order else 2, pair))
        notes = [f"{mark}  {meaning}" for mark, meaning in legend]
        notes += [f"[{number}] {label(remark, _LONGEST_NOTE)}" for remark, number in self.remarks.items()]
        meanings = {
            "se": "SE is the standard error" + ", in percentage points" * (table.unit == "%") + ".",
            "cv": "CV is the coefficient of variation.",
            "interval": f"Lower and Upper are the limits of the {100 * table.confidence:g}% interval.",
            "p": "p is the p-value of the test of no effect or difference.",
            "n": "n is the number of respondents.",
        }
        notes += [" ".join(meanings[name] for name in table.show)] * bool(table.show)
        used = _used([*table.by, *(row["variable"] for row in self.rows)])
        notes += [
            f"{named(name, publication.labels)}: {note}"
            for name, note in publication.column_notes.items()
            if name in used
        ]
        return [*notes, *publication.footnotes]


def _used(subjects: Sequence[Any]) -> set[Any]:
    """The columns, with both of a ratio's."""
    return {*subjects, *(side for subject in subjects for side in str(subject).split(" / "))}
