"""The cells of a targets file as rows, each checked against its kind."""

from difflib import get_close_matches
from typing import Any

import polars as pl

from steelyard.errors import SteelyardError, unknown
from steelyard.io.contents import DataFile
from steelyard.io.layout import name_key
from steelyard.recipes.target_rows import CELLS, CROSS, SETTINGS, TargetRow
from steelyard.recipes.text_forms import parts
from steelyard.survey.data.levels import spelling

# A further column is ignored, unless its name is one of these, or about one letter in four away from one.
_MEANINGFUL_NAMES = ("kind", "type", "by", "group", "se", "minimum", "maximum")
_LIKENESS = 0.75


def read_rows(table: DataFile) -> list[TargetRow]:
    """The rows, each with its kind, its numbers read and its crossed names split."""
    for name in table.columns:
        meant = get_close_matches(name_key(name), _MEANINGFUL_NAMES, cutoff=_LIKENESS)
        if meant and name_key(name) not in TargetRow._fields:
            raise SteelyardError(
                t"{table.path}: the column {name:column} would be ignored. Rename it 'note' if it is one. "
                t"Targets are given under 'variable', 'level', 'total', 'group' and 'kind'."
            )
    for name in filter(table.matches, TargetRow._fields):
        table.use(name)
    cells = {
        name: table.text(name) if table.matches(name) else [None] * len(table) for name in TargetRow._fields
    }
    cells["total"] = table.floats("total")
    spelled: dict[str, str] = {}
    rows: list[TargetRow] = []
    for place, row in enumerate(map(TargetRow._make, zip(*cells.values()))):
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
    _refuse_repeats(table, rows)
    return rows


def _refuse_repeats(table: DataFile, rows: list[TargetRow]) -> None:
    first_places: dict[tuple, int] = {}
    for place, row in enumerate(rows):
        level = None if row.kind in SETTINGS else _level_key(row.level)
        first = first_places.setdefault((row.kind, row.variable, row.group, level), place)
        if first != place:
            raise SteelyardError(t"{table.where(place)} repeats the target of {table.line(first)}. Keep one.")


def _level_key(level: Any) -> Any:
    """What makes two levels the same. 1 and 1.0 are, but 1.1 and 1.10 are not."""
    if isinstance(level, tuple):
        return tuple(map(_level_key, level))
    key = spelling(level)
    return level if isinstance(key, float) and not key.is_integer() else key


def _classified(row: TargetRow, where: str) -> TargetRow:
    implied = "group total" if row.group else "count" if row.level else "total" if row.variable else "size"
    kind = name_key(row.kind or implied)
    if kind not in CELLS:
        raise SteelyardError(t"{where}: {unknown('kind', row.kind, CELLS)}")
    for name, cell in zip(TargetRow._fields[:4], row):
        if cell is None and name in CELLS[kind]:
            raise SteelyardError(t"{where}: the {name} is blank. Fill it in, or delete the row.")
        if cell is not None and name not in CELLS[kind]:
            raise SteelyardError(t"{where}: a row of the kind {kind!r} has no {name!r}. Clear that cell.")
    if kind in SETTINGS and name_key(row.level) not in SETTINGS[kind]:
        raise SteelyardError(t"{where}: {unknown(t'value of {kind}', row.level, SETTINGS[kind])}")
    return row._replace(kind=kind)


def _uncrossed(row: TargetRow, where: str) -> TargetRow:
    names = parts(row.variable, CROSS)
    levels = parts(row.level, CROSS) if len(names) > 1 else (row.level,)
    if len(levels) != len(names) or not all(names + levels):
        raise SteelyardError(
            t"{where}: {row.variable:column} needs one level for each of its columns, joined by {CROSS}, "
            t"not {row.level!r}. Put quotes around a name or level that itself holds {CROSS}."
        )
    return row._replace(variable=names, level=levels) if len(names) > 1 else row._replace(variable=names[0])
