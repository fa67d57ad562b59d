"""The targets file: one figure a row, under `variable,level,total` and the optional `group` and `kind`.

People keep these files, so a spelling that is accepted here must keep its meaning.
"""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from steelyard.errors import SteelyardError, unknown
from steelyard.io import numbers
from steelyard.io.atomic import FilePath
from steelyard.io.contents import DataFile
from steelyard.io.delimited import inert
from steelyard.io.formats import first_line, format_of
from steelyard.io.layout import TOTAL, name_key
from steelyard.io.sheet_cells import percentage_rows
from steelyard.io.tables import read_table
from steelyard.io.writing import write_frame
from steelyard.recipes.sections import parts
from steelyard.survey.data.levels import spelling
from steelyard.survey.data.targets import COVERS, Columns, Targets

CROSS = "*"
# The cells that each kind of row fills. The first four kinds need not be named, as their cells tell them apart.
_CELLS = {
    "size": ("total",),
    "count": ("variable", "level", "total"),
    "total": ("variable", "total"),
    "group total": ("variable", "level", "total", "group"),
    "minimum": ("variable", "total"),
    "maximum": ("variable", "total"),
    "se": ("variable", "total"),
    "quantile": ("variable", "level", "total"),
    "shape": ("variable", "level", "total"),
    "covers": ("level",),
    "rescale": ("level",),
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "covers": {name: name for name in COVERS},
    "rescale": {"yes": True, "no": False, "true": True, "false": False},
}
_AMOUNTS = ("total", "group total", "minimum", "maximum", "se")
# Where a workbook's formats cannot be read, a population total under this may be a percentage (10,000%).
_LEAST_SURE_AMOUNT = 100
_SUM = re.compile(
    rf"{TOTAL.pattern}|(total|all)[ ,]+(population|persons|people|adults|households|ages)\s*:?", re.IGNORECASE
)


class _Row(NamedTuple):
    variable: Any = None
    level: Any = None
    total: Any = None
    group: Any = None
    kind: Any = None


def read_targets(
    path: FilePath,
    *,
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    rescale: bool = False,
    size: float | None = None,
) -> Targets:
    """Read a targets file in any format. `encoding`, `sheet` and `decimal` are as for `read`.

    `rescale` is that of `Targets`, and `size` is the population size of a file that does not state it.
    """
    table = read_table(
        path,
        columns=_Row._fields[:3],
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
        labelled_codes="values",
        missing_numbers="None",
        hand_typed=True,
    )
    return _targets_in(table, rescale, size)


def from_text(text: str, source: Path) -> Targets:
    """The targets that `to_text` wrote, and that are kept in the file `source`."""
    try:
        data = pl.read_csv(text.encode(), infer_schema=False)
    except pl.exceptions.PolarsError as error:
        raise SteelyardError(f"The targets in {source} are damaged: {first_line(error)}") from error
    return _targets_in(DataFile(path=source, data=data, header=data.columns, decimal="."), False)


def to_text(targets: Targets) -> str:
    """The text of a targets file."""
    return _sheet(_rows_of(targets), Path("targets.csv")).write_csv()


def _targets_in(table: DataFile, rescale: bool, size: float | None = None) -> Targets:
    rows = _read_rows(table)
    shares = _percentages(table, rows)
    seen: dict[tuple, int] = {}
    margins: dict[Any, bool] = {}
    for place, row in enumerate(rows):
        level = None if row.kind in _SETTINGS else _level_key(row.level)
        first = seen.setdefault((row.kind, row.variable, row.group, level), place)
        if first != place:
            raise SteelyardError(f"{table.where(place)} repeats the target of {table.line(first)}. Keep one.")
        if shares[place] and row.kind in ("size", "group total"):
            raise SteelyardError(
                f"{table.where(place)}: a {row.kind} cannot be a percentage. Give the amount."
            )
        if (
            row.kind == "count"
            and margins.setdefault(row.variable, shares[place]) != shares[place]
            and row.total
        ):
            raise SteelyardError(
                f"{table.where(place)}: {row.variable!r} mixes percentages and counts. Use one or the other."
            )
    kept = [place for place in range(len(rows)) if not _is_sum(rows, place)]
    asked = [_Row(level="yes", kind="rescale")] * rescale
    if size is not None:
        if (stated := seen.get(("size", None, None, ""))) is not None and rows[stated].total != size:
            raise SteelyardError(f"{table.where(stated)} gives another population size. Leave out `size`.")
        asked.append(_Row(total=size, kind="size"))
    try:
        return _assemble(
            _shares_as_totals(
                [rows[i] for i in kept] + asked, [shares[i] for i in kept] + [False] * len(asked)
            )
        )
    except SteelyardError as error:
        raise SteelyardError(f"{table.path}: {error}") from error


def _level_key(level: Any) -> Any:
    """What makes two levels the same. 1 and 1.0 are, but 1.1 and 1.10 are not."""
    if isinstance(level, tuple):
        return tuple(map(_level_key, level))
    key = spelling(level)
    return level if isinstance(key, float) and not key.is_integer() else key


def _percentages(table: DataFile, rows: list[_Row]) -> list[bool]:
    """Whether each total is typed with %, or is shown with it by a workbook, which stores 20% as 0.2."""
    shares = table.text("total").str.ends_with("%").fill_null(False).to_list()
    if table.sheet is None or table.lines is None:
        return shares
    column = table.find("total")
    stored = table.number_cells.get(column, table.data[column])
    shown = percentage_rows(table.path, table.sheet, table.sheet_columns[column])
    for place, row in enumerate(rows):
        if not isinstance(stored[place], int | float):
            continue
        if shown is not None and row.kind in (*_AMOUNTS, "size"):
            shares[place] = table.lines[place] in shown
        elif shown is None and row.kind in _AMOUNTS and 0 < abs(row.total) < _LEAST_SURE_AMOUNT:
            raise SteelyardError(
                f"{table.where(place)}: {row.total:g} could be an amount, or a cell shown as {row.total * 100:g}%. "
                "Save the workbook as .xlsx, whose formats can be read."
            )
    # Shares in a margin are known by their sum, so their format matters only beside counts.
    counted = {
        row.variable
        for row, share in zip(rows, shares)
        if row.kind == "count" and not share and row.total > 1
    }
    for place, row in enumerate(rows):
        if row.kind == "count" and row.variable in counted and table.lines[place] in (shown or ()):
            shares[place] = isinstance(stored[place], int | float) or shares[place]
    return shares


def _read_rows(table: DataFile) -> list[_Row]:
    """The rows, each with its kind, its numbers read and its crossed names split."""
    for name in table.columns:
        meant = get_close_matches(
            name_key(name), ["kind", "type", "by", "group", "se", "minimum", "maximum"], 1, 0.75
        )
        if meant and name_key(name) not in _Row._fields:
            raise SteelyardError(
                f"{table.path}: the column {name!r} would be ignored. Rename it 'note' if it is one. "
                "Targets are given under 'variable', 'level', 'total', 'group' and 'kind'."
            )
    for name in filter(table.matches, _Row._fields):
        table.use(name)
    cells = {name: table.text(name) if table.matches(name) else [None] * len(table) for name in _Row._fields}
    cells["total"] = table.floats("total")
    spelled: dict[str, str] = {}
    rows: list[_Row] = []
    for place, row in enumerate(map(_Row._make, zip(*cells.values()))):
        # A variable may be named just once, beside the first of its levels.
        if row.level and not row.variable and not row.kind and rows and rows[-1].level:
            row = row._replace(
                variable=rows[-1].variable, group=row.group or rows[-1].group, kind=rows[-1].kind
            )
        variable, group = (
            name and spelled.setdefault(name_key(name), name) for name in (row.variable, row.group)
        )
        rows.append(_classified(row._replace(variable=variable, group=group), table.where(place)))
    at_numbers = pl.Series([row.kind in ("quantile", "shape") for row in rows])
    points = table.floats("level", rows=at_numbers) if at_numbers.any() else None
    for place, row in enumerate(rows):
        if points is not None and at_numbers[place]:
            rows[place] = row._replace(level=points[place])
        elif row.kind == "count" and CROSS in row.variable:
            rows[place] = _uncrossed(row, table.where(place))
    return rows


def _classified(row: _Row, where: str) -> _Row:
    implied = "group total" if row.group else "count" if row.level else "total" if row.variable else "size"
    kind = name_key(row.kind or implied)
    if kind not in _CELLS:
        raise SteelyardError(f"{where}: {unknown('kind', row.kind, _CELLS)}")
    for name, cell in zip(_Row._fields[:4], row):
        if cell is None and name in _CELLS[kind]:
            raise SteelyardError(f"{where}: the {name} is blank. Fill it in, or delete the row.")
        if cell is not None and name not in _CELLS[kind]:
            raise SteelyardError(f"{where}: a row of the kind {kind!r} has no {name!r}. Clear that cell.")
    if kind in _SETTINGS and name_key(row.level) not in _SETTINGS[kind]:
        raise SteelyardError(f"{where}: {unknown(f'value of {kind}', row.level, _SETTINGS[kind])}")
    return row._replace(kind=kind)


def _uncrossed(row: _Row, where: str) -> _Row:
    names = parts(row.variable, CROSS)
    levels = parts(row.level, CROSS) if len(names) > 1 else (row.level,)
    if len(levels) != len(names) or not all(names + levels):
        raise SteelyardError(
            f"{where}: {row.variable!r} needs one level for each of its columns, joined by {CROSS}, "
            f"not {row.level!r}. Put quotes around a name or level that itself holds {CROSS}."
        )
    return row._replace(variable=names, level=levels) if len(names) > 1 else row._replace(variable=names[0])


def _is_sum(rows: list[_Row], place: int) -> bool:
    """Whether a row says Total and only adds up others: the rest of its margin, or all the rows above."""
    row = rows[place]
    if row.kind not in ("count", "total", "group total"):
        return False
    names = row.level if isinstance(row.level, tuple) else (row.level or row.variable,)
    if not any(map(_SUM.fullmatch, names)):
        return False
    others = rows[:place] + rows[place + 1 :]
    if row.level:
        margin = [other for other in others if _is_part(other, row)]
        return len(margin) > 1 and math.isclose(sum(other.total for other in margin), row.total)
    above = rows[:place]
    if not any(other.kind == "count" for other in above):  # it heads the first margin
        first = next((other.variable for other in others if other.kind == "count"), None)
        above = [other for other in others if other.kind == "count" and other.variable == first]
        above = [other for other in above if not _SUM.fullmatch(str(other.level))]
    counted = sum(other.kind == "count" for other in above) > 1
    return counted and math.isclose(sum(other.total or 0 for other in above), row.total)


def _is_part(row: _Row, whole: _Row) -> bool:
    """Whether a row is among those that `whole` adds up, as F*old is for F*Total."""
    if (row.kind, row.variable, row.group) != (whole.kind, whole.variable, whole.group):
        return False
    pairs = zip(row.level, whole.level) if isinstance(row.level, tuple) else [(row.level, whole.level)]
    return all(not _SUM.fullmatch(part) and (part == name or _SUM.fullmatch(name)) for part, name in pairs)


def _shares_as_totals(rows: list[_Row], shares: list[bool]) -> list[_Row]:
    """Multiply by the population size the percentages that `Targets` would take for amounts."""
    scaled = [share and row.kind not in ("count", "quantile") for row, share in zip(rows, shares)]
    if not any(scaled):
        return rows
    size = _assemble(rows).size
    if size is None:
        raise SteelyardError("A percentage needs the population size. Add a row with only a total.")
    return [row._replace(total=row.total * size) if scale else row for row, scale in zip(rows, scaled)]


def _assemble(rows: list[_Row]) -> Targets:
    single: dict[str, dict] = defaultdict(dict)
    by_level: dict[str, dict] = defaultdict(dict)
    settings = {}
    for row in rows:
        if row.kind in _SETTINGS:
            settings[row.kind] = _SETTINGS[row.kind][name_key(row.level)]
        elif "level" in _CELLS[row.kind]:
            key = (row.variable, row.group) if row.group else row.variable
            by_level[row.kind].setdefault(key, {})[row.level] = row.total
        else:
            single[row.kind][row.variable] = row.total
    low, high = single["minimum"], single["maximum"]
    return Targets(
        size=single["size"].get(None),
        counts=by_level["count"],
        totals=single["total"],
        totals_by=by_level["group total"],
        ranges={name: (low.get(name, -math.inf), high.get(name, math.inf)) for name in low | high},
        standard_errors=single["se"],
        quantiles=by_level["quantile"],
        shape=by_level["shape"],
        **settings,
    )


def write_targets(
    targets: Targets, path: FilePath, *, overwrite: bool = False, inputs: Iterable[FilePath] = ()
) -> None:
    """Write targets so that `read_targets` gives them back, with their levels as text."""
    write_frame(_sheet(_rows_of(targets), Path(path)), path, overwrite=overwrite, inputs=inputs)


def write_template(
    path: FilePath,
    *,
    counts: Mapping[Columns, Iterable[Any]] | None = None,
    totals: Iterable[str] = (),
    overwrite: bool = False,
    inputs: Iterable[FilePath] = (),
) -> None:
    """Write a targets file to fill in: a row for each level in `counts` and each column in `totals`.

    A filled-in template looks like any other file, so nothing is replaced without `overwrite`.
    """
    rows = [_count_row(name, level) for name, levels in (counts or {}).items() for level in levels]
    rows += [_Row(name) for name in totals]
    if not rows:
        raise SteelyardError("The template would be empty. Name at least one column to count or to total.")
    if Path(path).exists() and not overwrite:
        raise SteelyardError(f"{path} exists. Choose another name, or pass --overwrite to replace it.")
    write_frame(_sheet(rows, Path(path)), path, overwrite=overwrite, inputs=inputs)


def _rows_of(targets: Targets) -> Iterator[_Row]:
    if targets.size is not None and not targets.may_be_percentages:
        yield _Row(total=targets.size)
    for name, margin in targets.counts.items():
        yield from (_count_row(name, level)._replace(total=count) for level, count in margin.items())
    yield from (_Row(name, total=total) for name, total in targets.totals.items())
    yield from (_Row(name, total=se, kind="se") for name, se in targets.standard_errors.items())
    for (name, group), totals in targets.totals_by.items():
        yield from (_Row(name, _level(level), total, group) for level, total in totals.items())
    for name, ends in targets.ranges.items():
        yield from (
            _Row(name, total=end, kind=kind)
            for kind, end in zip(("minimum", "maximum"), ends)
            if math.isfinite(end)
        )
    if targets.covers:
        yield _Row(level=targets.covers, kind="covers")
    if targets.rescale:
        yield _Row(level="yes", kind="rescale")
    for kind, tables in [("quantile", targets.quantiles), ("shape", targets.shape)]:
        for name, points in tables.items():
            yield from (_Row(name, _figure(point), total, kind=kind) for point, total in points.items())


def _count_row(name: Columns, level: Any) -> _Row:
    def join(parts: Iterable[str]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=CROSS).writerow(parts)
        return text.getvalue().removesuffix("\r\n")

    if isinstance(name, str):
        return _Row(join([name]) if CROSS in name else name, _level(level))
    return _Row(join(name), join(map(_level, level))) if len(name) > 1 else _count_row(name[0], level[0])


def _level(level: Any) -> str:
    text = str(level).removesuffix(".0") if isinstance(level, float) else str(level).strip()
    if level is None or text in numbers.NO_TEXT:
        raise SteelyardError(f"The level {level!r} would be read back as a blank cell. Give it another name.")
    return text


def _figure(number: float) -> str:
    """Every digit of a number, with a closing 0 where 1.234 might be read as a thousand."""
    text = repr(float(number)).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text


def _sheet(rows: Iterable[_Row], path: Path) -> pl.DataFrame:
    total_type = pl.String if format_of(path, writing=True) == "text" else pl.Float64
    if total_type == pl.String:
        rows = (row if row.total is None else row._replace(total=_figure(row.total)) for row in rows)
    schema = dict.fromkeys(_Row._fields, pl.String) | {"total": total_type}
    frame = pl.DataFrame(list(rows), schema=schema, orient="row")
    if total_type == pl.String:
        frame = frame.with_columns(inert(frame[name]) for name in ("variable", "level", "group"))
    return frame.drop(name for name in ("group", "kind") if not frame[name].count())
