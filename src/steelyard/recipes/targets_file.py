"""The targets file: one figure a row, under `variable,level,total` and the optional `group` and `kind`.

People keep these files, so a spelling that is accepted here must keep its meaning.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import SteelyardError
from steelyard.io.atomic import FilePath
from steelyard.io.contents import DataFile
from steelyard.io.delimited import inert
from steelyard.io.formats import first_line, format_of
from steelyard.io.tables import read_table
from steelyard.io.writing import write_frame
from steelyard.recipes.target_cells import read_rows
from steelyard.recipes.target_rows import CROSS, TargetRow, assemble, count_row, figure, rows_of
from steelyard.recipes.target_shares import percentages, shares_as_totals
from steelyard.recipes.target_sums import is_sum
from steelyard.survey.data.targets import Columns, Targets

__all__ = ["CROSS", "from_text", "read_targets", "to_text", "write_targets", "write_template"]


def read_targets(
    path: FilePath,
    *,
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    rescale: bool = False,
    size: float | None = None,
    stored_totals: bool = False,
) -> Targets:
    """Read a targets file in any format. `encoding`, `sheet` and `decimal` are as for `read`.

    `rescale` is that of `Targets`, and `size` is the population size of a file that does not state it.
    `stored_totals` takes a workbook's numbers as it stores them, so that a cell shown as 150% is the amount 1.5.
    """
    table = read_table(
        path,
        columns=TargetRow._fields[:3],
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
        labelled_codes="values",
        missing_numbers="None",
        hand_typed=True,
    )
    return _targets_in(table, rescale=rescale, size=size, stored_totals=stored_totals)


def from_text(text: str, source: Path) -> Targets:
    """The targets that `to_text` wrote, and that are kept in the file `source`."""
    try:
        data = pl.read_csv(text.encode(), infer_schema=False)
    except pl.exceptions.PolarsError as error:
        raise SteelyardError(t"The targets in {source} are damaged: {first_line(error)}") from error
    return _targets_in(DataFile(path=source, data=data, header=data.columns, decimal="."))


def to_text(targets: Targets) -> str:
    """The text of a targets file."""
    return _sheet(rows_of(targets), Path("targets.csv")).write_csv()


def _targets_in(
    table: DataFile, *, rescale: bool = False, size: float | None = None, stored_totals: bool = False
) -> Targets:
    all_rows = read_rows(table)
    is_share = percentages(table, all_rows, stored_totals=stored_totals)
    kept = [place for place in range(len(all_rows)) if not is_sum(all_rows, place)]
    from_options = [TargetRow(level="yes", kind="rescale")] if rescale else []
    if size is not None:
        for place, row in enumerate(all_rows):
            if row.kind == "size" and row.total != size:
                raise SteelyardError(t"{table.where(place)} gives another population size. Leave out `size`.")
        from_options.append(TargetRow(total=size, kind="size"))
    rows = [all_rows[place] for place in kept] + from_options
    is_share = [is_share[place] for place in kept] + [False] * len(from_options)
    try:
        return assemble(shares_as_totals(rows, is_share))
    except SteelyardError as error:
        raise SteelyardError(t"{table.path}: {error}") from error


def write_targets(
    targets: Targets, path: FilePath, *, overwrite: bool = False, inputs: Iterable[FilePath] = ()
) -> None:
    """Write targets so that `read_targets` gives them back, with their levels as text."""
    write_frame(_sheet(rows_of(targets), Path(path)), path, overwrite=overwrite, inputs=inputs)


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
    rows = [count_row(name, level) for name, levels in (counts or {}).items() for level in levels]
    rows += [TargetRow(name) for name in totals]
    if not rows:
        raise SteelyardError("The template would be empty. Name at least one column to count or to total.")
    if Path(path).exists() and not overwrite:
        raise SteelyardError(t"{path} exists. Choose another name, or use `overwrite` to replace it.")
    write_frame(_sheet(rows, Path(path)), path, overwrite=overwrite, inputs=inputs)


def _sheet(rows: Iterable[TargetRow], path: Path) -> pl.DataFrame:
    total_type = pl.String if format_of(path, writing=True) == "text" else pl.Float64
    if total_type == pl.String:
        rows = (row if row.total is None else row._replace(total=figure(row.total)) for row in rows)
    schema = dict.fromkeys(TargetRow._fields, pl.String) | {"total": total_type}
    frame = pl.DataFrame(list(rows), schema=schema, orient="row")
    if total_type == pl.String:
        frame = frame.with_columns(inert(frame[name]) for name in ("variable", "level", "group"))
    return frame.drop(name for name in ("group", "kind") if not frame[name].count())
