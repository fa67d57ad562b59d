"""Workbooks that are laid out for readers: sheets of titled grids with footnotes, behind a sheet of contents.

It knows nothing of surveys. Text is always stored as text, never as a formula or a link, and the file holds nothing
but what it shows: no hidden cells, no comments, and no name of an author.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

lazy import xlsxwriter

from steelyard.io.atomic import FilePath, atomic_write
from steelyard.io.workbooks import (
    MAX_CELL_CHARACTERS,
    MAX_SHEET_NAME,
    check_sheet_size,
    check_workbook_path,
    close_book,
    sheet_name,
    write_text,
)

CONTENTS = "Contents"
_INK, _SOFT, _ACCENT, _RULE, _SHADE = "#1D2733", "#56616D", "#17629B", "#C5CDD5", "#EAF0F6"  # as on the page
# Widths are in characters, and heights in points.
_LABEL_WIDTHS, _FIGURE_WIDTHS, _TEXT_WIDTH = (12, 48), (9, 24), 72
_PORTRAIT_WIDTH, _LANDSCAPE_WIDTH = 95, 190  # what a page holds, the latter when shrunk by a quarter
_DENSE_WIDTHS, _DENSE_PAGE_WIDTH = (7, 24), 280  # at which a page shrinks to about a half
_PORTRAIT_HEIGHT, _LANDSCAPE_HEIGHT, _LANDSCAPE_UNSHRUNK = 690, 490, 145  # what both A4 and Letter hold
_LINE, _TALLEST_ROW = 13.5, 409
_MOST_FROZEN = 200  # a taller heading would leave a small screen no room to scroll
_MOST_BREAKS = 1023  # Excel's limit


@dataclass(frozen=True, slots=True)
class Cell:
    """A value with its looks. `format` is Excel's, such as "0.0%". It takes up `span` columns."""

    value: str | float | None = None
    format: str = "General"
    bold: bool = False
    italic: bool = False
    soft: bool = False  # in grey
    accent: bool = False  # in colour
    shaded: bool = False
    ruled: bool = False  # with a line above it
    indent: int = 0
    align: Literal["left", "center", "right"] | None = None  # by default, labels left and the rest right
    span: int = 1


type Row = Sequence[Cell | str | float | None]


@dataclass(frozen=True)
class Block:
    """One grid. Its first `labels` columns are words. A row of one cell heads those below it, and NaN is a blank."""

    title: str
    header: Sequence[Row]
    rows: Sequence[Row]
    labels: int = 1
    notes: Sequence[str] = ()
    subtitle: str = ""


@dataclass(frozen=True)
class Sheet:
    """Grids below one another, which share their columns' widths. `paged` prints each on a page of its own.

    A `dense` sheet has many short figures: its columns are narrow, and it shrinks further to fit a page's width.
    """

    name: str
    blocks: Sequence[Block]
    paged: bool = False
    dense: bool = False


def write(path: FilePath, sheets: Sequence[Sheet], *, title: str, notes: Sequence[str] = ()) -> None:
    """Write the sheets, after one of contents that has the title, a link to each titled grid, and the notes."""
    check_workbook_path(path)
    for sheet in sheets:
        height = sum(len(each.header) + len(each.rows) + len(each.notes) + 4 for each in sheet.blocks)
        check_sheet_size(Path(path), height, max(map(_breadth, sheet.blocks), default=0))
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"in_memory": True, "use_zip64": True})
        book.set_properties({"title": title[:255]})
        styles = _Styles(book)
        contents, links = _Page(book.add_worksheet(CONTENTS), styles, [16, _TEXT_WIDTH + 6]), []
        for sheet, name in zip(sheets, _names(sheets)):
            page = _Page(book.add_worksheet(name), styles, _widths(sheet), dense=sheet.dense)
            starts = page.fill(sheet)
            links += [(name, row, block.title) for row, block in zip(starts, sheet.blocks) if block.title]
        contents.list_contents(title, links, notes)
        close_book(book)


def _names(sheets: Sequence[Sheet]) -> Iterator[str]:
    """Names that Excel allows, which differ in more than case. It keeps "History" for itself."""
    taken = {CONTENTS.casefold(), "history"}
    for sheet in sheets:
        name = stem = sheet_name("".join(filter(str.isprintable, sheet.name))) or "Sheet"
        number = 1
        while name.casefold() in taken:
            suffix = f" ({(number := number + 1)})"
            name = stem[: MAX_SHEET_NAME - len(suffix)] + suffix
        taken.add(name.casefold())
        yield name


def _placed(row: Row) -> Iterator[tuple[int, Cell]]:
    """Each cell with its first column."""
    column = 0
    for given in row:
        cell = given if isinstance(given, Cell) else Cell(given)
        yield column, cell
        column += cell.span


def _breadth(block: Block) -> int:
    rows = (*block.header, *block.rows)
    return max((sum(getattr(cell, "span", 1) for cell in row) for row in rows), default=1)


def _length(cell: Cell) -> int:
    """About how many characters it shows. A number in too narrow a column would show as ####."""
    if cell.value is None or isinstance(cell.value, str):
        return len(cell.value or "") + 2 * cell.indent
    size = abs(cell.value) * (100 if "%" in cell.format else 1)
    if not math.isfinite(size):
        return 0
    return len(f"{size:,.0f}") + 1 + len(cell.format.partition(";")[0].lstrip("#,0"))


def _widths(sheet: Sheet) -> list[float]:
    """Wide enough for each figure and each word of a heading. Long labels wrap."""
    blocks, figures = sheet.blocks, _DENSE_WIDTHS if sheet.dense else _FIGURE_WIDTHS
    labels = max((block.labels for block in blocks), default=1)
    needed = [0] * max(map(_breadth, blocks), default=1)
    for block in blocks:
        for column, cell in (each for row in block.rows if len(row) > 1 for each in _placed(row)):
            if cell.span == 1:
                needed[column] = max(needed[column], _length(cell))
        for column, cell in (each for row in block.header for each in _placed(row)):
            text = str(cell.value or "")
            least = max(len(text) // 3, *map(len, text.split() or [""])) // cell.span + 1
            for spanned in range(column, column + cell.span):
                needed[spanned] = max(needed[spanned], least)
    limits = [_LABEL_WIDTHS if column < labels else figures for column in range(len(needed))]
    return [min(max(width + 2, least), most) for width, (least, most) in zip(needed, limits)]


def _lines(text: str, width: float) -> int:
    """How many lines it takes when wrapped, allowing a tenth for the ragged edge."""
    return sum(1 if len(part) <= width else math.ceil(1.1 * len(part) / width) for part in text.split("\n"))


class _Styles:
    """One format for each set of looks, since a workbook can hold only so many."""

    def __init__(self, book: Any) -> None:
        self._book, self._made = book, dict[tuple, Any]()

    def __call__(self, **looks: Any) -> Any:
        if (key := tuple(looks.items())) not in self._made:
            usual = {"font_size": 10, "font_color": _INK, "valign": "top", "text_wrap": True}
            self._made[key] = self._book.add_format(usual | {name: v for name, v in looks.items() if v})
        return self._made[key]


class _Page:
    """A sheet as it is filled from the top. Excel fits no height to merged cells, so all heights are worked out."""

    def __init__(self, sheet: Any, styles: _Styles, widths: list[float], *, dense: bool = False) -> None:
        self.sheet, self.styles, self.widths, self.row, self.height = sheet, styles, widths, 0, 0.0
        while sum(widths) < _TEXT_WIDTH:  # room for the titles and notes of a narrow grid
            widths.append(_FIGURE_WIDTHS[0])
        for column, width in enumerate(widths):
            sheet.set_column(column, column, width)
        sheet.hide_gridlines(2)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.set_margins(0.5, 0.5, 0.6, 0.7)
        sheet.set_footer("&L&8&A&R&8&P / &N")
        self.across = math.ceil(sum(widths) / (_DENSE_PAGE_WIDTH if dense else _LANDSCAPE_WIDTH))
        sheet.fit_to_pages(self.across, 0)
        if sum(widths) > _PORTRAIT_WIDTH:
            sheet.set_landscape()

    def fill(self, sheet: Sheet) -> list[int]:
        """Write the grids, and give the row at which each starts."""
        starts, tops = [], []
        for block in sheet.blocks:
            starts.append(self.row)
            tops.append(self.height)
            self._paragraph(block.title, 12, bold=True, font_color=_ACCENT)
            self._paragraph(block.subtitle, 10, font_color=_SOFT)
            top = self.row
            for number, row in enumerate(block.header, 1):
                self._cells(row, block.labels, heading=True, last=number == len(block.header))
            if len(starts) == 1:
                self._keep_in_view(block, top, alone=len(sheet.blocks) == 1)
            breadth = _breadth(block)
            for number, row in enumerate(block.rows, 1):
                if len(row) == 1 and not isinstance(row[0], Cell):
                    row = [Cell(row[0], bold=True, span=breadth)]
                self._cells(row, block.labels, heading=False, last=number == len(block.rows))
            self._advance(_LINE / 3)
            for note in block.notes:
                self._paragraph(note, 9, font_color=_SOFT)
            self._advance(_LINE)
        breaks = starts[1:] if sheet.paged else list(self._breaks(starts, tops))
        self.sheet.set_h_pagebreaks(breaks[:_MOST_BREAKS])
        return starts

    def _breaks(self, starts: list[int], tops: list[float]) -> Iterator[int]:
        """The rows at which a grid starts that the end of a page would cut."""
        width, page_top = sum(self.widths) / self.across, 0.0
        room = (
            _LANDSCAPE_HEIGHT * max(width / _LANDSCAPE_UNSHRUNK, 1)
            if sum(self.widths) > _PORTRAIT_WIDTH
            else _PORTRAIT_HEIGHT
        )
        for row, top, bottom in zip(starts, tops, [*tops[1:], self.height]):
            if row and bottom - page_top > room:
                page_top = top
                yield row

    def list_contents(self, title: str, links: list[tuple[str, int, str]], notes: Sequence[str]) -> None:
        self._paragraph(title, 16, bold=True, font_color=_ACCENT)
        self._advance(_LINE / 2)
        style = self.styles(font_color=_ACCENT, underline=1)  # on the name, since a link's text may not wrap
        for name, row, text in links:
            self.sheet.write_url(self.row, 0, f"internal:'{name.replace("'", "''")}'!A{row + 1}", style, " ")
            text = text.removeprefix(f"{name}. ")
            lines = self._put(0, 1, name, style), self._put(1, 1, text, self.styles())
            self._advance(_LINE * max(lines) + 2)
        self._advance(_LINE)
        for note in notes:
            self._paragraph(note, 10)
            self._advance(_LINE / 3)

    def _keep_in_view(self, block: Block, top: int, *, alone: bool) -> None:
        """The labels stay on the screen and on each page. So does the header, if the sheet has no other."""
        if alone and block.header:
            self.sheet.repeat_rows(top, self.row - 1)
        if block.labels and self.across > 1:
            self.sheet.repeat_columns(0, block.labels - 1)
        rows = self.row if alone and self.height <= _MOST_FROZEN else 0
        columns = block.labels if sum(self.widths) > _PORTRAIT_WIDTH else 0
        if rows or columns:
            self.sheet.freeze_panes(rows, columns)

    def _paragraph(self, text: str, size: int, **looks: Any) -> None:
        """Text across as many columns as a screen shows."""
        if text:
            span = sum(
                sum(self.widths[:end]) <= _PORTRAIT_WIDTH + 25 for end in range(1, len(self.widths) + 1)
            )
            self._put(0, span, text, self.styles(font_size=size, align="left", **looks))
            self._advance(_LINE * size / 10 * _lines(text, sum(self.widths[:span]) * 12.5 / size) + 2)

    def _cells(self, row: Row, labels: int, *, heading: bool, last: bool) -> None:
        lines = 1
        for column, cell in _placed(row):
            usual = "left" if column < labels else "center" if cell.span > 1 else "right"
            style = self.styles(
                num_format=cell.format,
                align=cell.align or usual,
                indent=cell.indent,
                bold=cell.bold or heading,
                italic=cell.italic,
                font_color=_ACCENT if cell.accent else cell.soft and _SOFT,
                bg_color=(cell.shaded or heading) and _SHADE,
                valign=heading and "bottom",
                top=int(cell.ruled),
                top_color=_RULE,
                bottom=int(last or (heading and cell.span > 1 and bool(cell.value))),
                bottom_color=_INK if last else _RULE,
                left=int(heading and cell.span > 1 and column > 0),
                left_color="#FFFFFF",
            )
            lines = max(lines, self._put(column, cell.span, cell.value, style, cell.indent))
        self._advance(_LINE * lines + 1.5)

    def _put(self, column: int, span: int, value: Any, style: Any, indent: int = 0) -> int:
        """Write one cell, and give the number of lines that it takes."""
        if span > 1:
            self.sheet.merge_range(self.row, column, self.row, column + span - 1, "", style)
        if isinstance(value, str) and value:
            write_text(self.sheet, self.row, column, value[:MAX_CELL_CHARACTERS], style)
            return _lines(value, sum(self.widths[column : column + span]) - 2 * indent)
        if value is None or isinstance(value, str) or not math.isfinite(value):
            self.sheet.write_blank(self.row, column, None, style)
        else:
            self.sheet.write_number(self.row, column, value, style)
        return 1

    def _advance(self, height: float) -> None:
        self.sheet.set_row(self.row, min(height, _TALLEST_ROW))
        self.row, self.height = self.row + 1, self.height + height
