"""Targets given as percentages: typed with %, or shown with it by a workbook, which stores 20% as 0.2."""

from steelyard.errors import SteelyardError
from steelyard.io.contents import DataFile
from steelyard.io.sheet_cells import percentage_rows
from steelyard.recipes.target_rows import TargetRow, assemble

_AMOUNTS = ("total", "group total", "minimum", "maximum", "se")
# Where a workbook's formats cannot be read, a population total under this may be a percentage (10,000%).
_LEAST_SURE_AMOUNT = 100


def percentages(table: DataFile, rows: list[TargetRow], *, stored_totals: bool) -> list[bool]:
    """Whether each row's total is a percentage. With `stored_totals`, only one typed as text with % is."""
    is_share = table.text("total").str.ends_with("%").fill_null(False).to_list()
    if table.sheet is not None and not stored_totals:
        for place in _shown_as_percentages(table, rows, is_share):
            is_share[place] = True
    margin_is_shares: dict[object, bool] = {}
    for place, (row, share) in enumerate(zip(rows, is_share)):
        if share and row.kind in ("size", "group total"):
            raise SteelyardError(
                t"{table.where(place)}: a {row.kind} cannot be a percentage. Give the amount."
            )
        is_part = row.kind == "count" and row.total
        if is_part and margin_is_shares.setdefault(row.variable, share) != share:
            raise SteelyardError(
                t"{table.where(place)}: {row.variable:column} mixes percentages and counts. Use one or the other."
            )
    return is_share


def _shown_as_percentages(table: DataFile, rows: list[TargetRow], is_typed_share: list[bool]) -> list[int]:
    """The places of the rows whose total is a number that the workbook shows as a percentage."""
    assert table.sheet is not None and table.lines is not None
    column = table.find("total")
    stored = table.number_cells.get(column, table.data[column])
    numbered = {place: row for place, row in enumerate(rows) if isinstance(stored[place], int | float)}
    shown_lines = percentage_rows(table.path, table.sheet, table.sheet_columns[column])
    if shown_lines is None:
        for place, row in numbered.items():
            if row.kind in _AMOUNTS and 0 < abs(row.total) < _LEAST_SURE_AMOUNT:
                raise SteelyardError(
                    t"{table.where(place)}: {row.total:g} could be an amount, or a cell shown as {row.total * 100:g}%. "
                    t"Save the workbook as .xlsx, whose formats can be read, or use `stored_totals` for amounts."
                )
        return []
    # Shares in a margin are known by their sum, so their format matters only beside counts.
    counted = {
        row.variable
        for row, share in zip(rows, is_typed_share)
        if row.kind == "count" and not share and row.total > 1
    }
    return [
        place
        for place, row in numbered.items()
        if table.lines[place] in shown_lines
        and (row.kind in (*_AMOUNTS, "size") or (row.kind == "count" and row.variable in counted))
    ]


def shares_as_totals(rows: list[TargetRow], is_share: list[bool]) -> list[TargetRow]:
    """Multiply by the population size the percentages that `Targets` would take for amounts."""
    is_scaled = [share and row.kind not in ("count", "quantile") for row, share in zip(rows, is_share)]
    if not any(is_scaled):
        return rows
    size = assemble(rows).size
    if size is None:
        raise SteelyardError(
            "A percentage needs the population size. Add a row with only a total, or give `size`."
        )
    return [row._replace(total=row.total * size) if scaled else row for row, scaled in zip(rows, is_scaled)]
