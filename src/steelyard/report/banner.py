"""A topline and banner tables as a workbook for a client. It holds no figure of one respondent, and no file's name."""

import math
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from steelyard.io.atomic import FilePath
from steelyard.numerics.core.arrays import Floats
from steelyard.report import workbook
from steelyard.report.workbook import Block, Cell, Row, Sheet
from steelyard.survey.banner.tables import SMALL, TOO_SMALL, BannerTables, Crosstab, Line
from steelyard.survey.data.wording import counted, display_names, for_readers, label

_PERCENT, _PERCENT_FINE, _COUNT = "0%", "0.0%", "#,##0"
_UNDER_HALF = '"<1%"'  # so that 0% means nobody
_NO_FIGURE = "–"
_METHODS = {
    "robust": "Taylor linearisation with a correction for leverage",
    "linearization": "Taylor linearisation",
    "posterior": "the weighted Dirichlet posterior, which takes no account of strata or clusters",
}
_COMPARED = {
    "within": "Columns under one heading are compared",
    "total": "Columns are compared under each heading and with the total",
    "all": "All columns are compared",
}


def write(tables: BannerTables, path: FilePath, title: str | None) -> None:
    sheets = [Sheet("Topline", [_topline(tables, table) for table in tables.crosstabs])]
    if len(tables.layout.headings) > 1:
        sheets.append(Sheet("Banner", [_banner(tables, table) for table in tables.crosstabs], dense=True))
    workbook.write(path, sheets, title=title or tables.title or "Survey results", notes=list(_method(tables)))


def _title(table: Crosstab) -> str:
    """With the column's name, by which other tables' bases refer to it, unless the words start with that."""
    name, text = (re.sub(r"[\W_]", "", str(each)).casefold() for each in (table.name, table.text))
    return table.text if text.startswith(name) else f"{table.text} [{table.name}]"


def _format(line: Line) -> str:
    """A mean shows about three digits, and at least its whole part."""
    if line.kind != "mean":
        return _PERCENT
    size = np.nan_to_num(np.abs(line.estimate)).max()
    places = min(max(2 - math.floor(math.log10(size)), 0), 10) if size else 0
    return _COUNT + f".{'0' * places}" * bool(places)


def _figures(line: Line, values: Floats, faint: Any, **looks: Any) -> Iterator[Cell]:
    form = _format(line)
    for value, soft in zip(values.tolist(), faint):
        shown = _UNDER_HALF if line.kind != "mean" and 0 < value < 0.005 else form
        yield Cell(_NO_FIGURE if math.isnan(value) else value, shown, soft=soft, italic=soft, **looks)


def _looks(line: Line) -> dict[str, bool]:
    return {"bold": line.kind in ("net", "mean"), "ruled": True}


def _name(line: Line) -> Cell:
    return Cell(line.title, italic=line.kind == "no answer", **_looks(line))  # type: ignore[arg-type]


def _bases(table: Crosstab) -> list[tuple[str, Floats]]:
    bases, last = table.bases, table.lines[-1].bases
    rows = [
        ("Unweighted base", bases.unweighted),
        ("Weighted base", bases.weighted),
        ("Effective base", bases.effective),
    ]
    return rows + [("Unweighted base of the mean", last.unweighted)] * bool(
        (last.unweighted != bases.unweighted).any()
    )


def _base_format(values: Floats) -> str:
    """Weights may sum to 1."""
    return _COUNT if values[0] >= 10 or values[0] == round(values[0]) > 1 else "0.000"


def _topline(tables: BannerTables, table: Crosstab) -> Block:
    flag = table.bases.flags(tables.rules)[0]
    rows: list[Row] = []
    for line in table.lines:
        se = Cell(
            float(line.se[0]),
            _format(line) + "0" * ("." in _format(line)) if line.kind == "mean" else _PERCENT_FINE,
            soft=True,
            ruled=True,
        )
        rows.append(
            [_name(line), *_figures(line, line.estimate[:1], [flag == TOO_SMALL], **_looks(line)), se]
        )
    for number, (name, values) in enumerate(_bases(table)):
        looks: dict[str, Any] = {"soft": True, "ruled": not number}
        rows.append(
            [Cell(name, **looks), Cell(float(values[0]), _base_format(values), **looks), Cell(**looks)]
        )
    notes = [*table.notes, *_key(tables, [flag], table.bases.unweighted[:1])]
    return Block(
        _title(table),
        [["", f"Total{flag}", "Std. error"]],
        rows,
        notes=notes,
        subtitle=f"Base: {table.base}",
    )


def _banner(tables: BannerTables, table: Crosstab) -> Block:
    layout, flags = tables.layout, table.bases.flags(tables.rules)
    header: list[Row] = [
        ["", *(Cell(each.text, span=len(each.labels), align="center") for each in layout.headings)],
        ["", *layout.labels],
        ["", *(letter + flag for letter, flag in zip(layout.letters, flags))],
    ]
    rows: list[Row] = [
        [Cell(name, soft=True), *(Cell(value, _base_format(values), soft=True) for value in values.tolist())]
        for name, values in _bases(table)
    ]
    for line in table.lines:
        faint = line.bases.are_under(tables.rules.least_base).tolist()
        rows.append([_name(line), *_figures(line, line.estimate, faint, **_looks(line))])
        if any(line.higher_than):
            rows.append(
                [None, *(Cell(letters or None, bold=True, accent=True) for letters in line.higher_than)]
            )
    letters = (
        f"A letter under a figure names a column whose figure is significantly lower, at the "
        f"{100 * tables.rules.confidence:g}% level. {_COMPARED[layout.compare]}."
    )
    notes = [*table.notes, " ".join([letters, *_key(tables, flags, table.bases.unweighted)])]
    return Block(_title(table), header, rows, notes=notes, subtitle=f"Base: {table.base}")


def _key(tables: BannerTables, flags: list[str], respondents: Floats) -> Iterator[str]:
    rules = tables.rules
    if SMALL in flags:
        yield f"{SMALL} Small base: the effective base is under {rules.small_base:g}."
    if TOO_SMALL in flags:
        yield f"{TOO_SMALL} Very small base: under {rules.least_base:g}, and not tested."
    if (respondents < max(rules.hide_below, 1)).any():
        yield f"{_NO_FIGURE} {f'Fewer than {rules.hide_below}' if rules.hide_below > 1 else 'No'} respondents."


def _method(tables: BannerTables) -> Iterator[str]:
    pipeline, layout = tables.pipeline, tables.layout
    data, rows = pipeline.data, layout.headings[0].parts[0]
    weights = pipeline.weights[rows.inside]
    where = f" where {pipeline.subpopulation.text}" if pipeline.subpopulation else ""
    sample = f"The tables rest on {counted(len(weights), 'respondent')}{where}."
    if weights.min() == weights.max():
        yield f"{sample} All have the same weight, so the percentages are unweighted."
    else:
        effective = rows.effective_size(pipeline.weights)[0]
        yield (
            f"{sample} Percentages and means are weighted. The effective base is the number of respondents with equal "
            f"weights that would be as precise, by Kish's formula: {effective:,.0f} in all."
        )
    texts = {table.name: table.text for table in tables.crosstabs}
    short = display_names(
        data.frame.columns, {name: text for name, text in texts.items() if text == label(text, 50)}
    )
    if steps := [sentence for step in pipeline.steps for sentence in step.describe(data, short)]:
        yield " ".join(steps)
    yield (
        "Each percentage is of its column's base: those who answered the question. Percentages may not add up to 100, "
        "because of rounding. A net counts each respondent once."
    )
    declared = {
        "strata": data.columns.strata,
        "clusters": data.columns.cluster,
        "weighting steps": pipeline.steps,
    }
    allowed = [name for name, given in declared.items() if given] if tables.method != "posterior" else []
    method = _METHODS.get(tables.method, f"replicate weights ({tables.method})")
    yield f"Standard errors come from {method}." + f" They allow for the {' and the '.join(allowed)}." * bool(
        allowed
    )
    if len(layout.headings) > 1:
        yield (
            f"A letter marks a difference between two columns whose {100 * tables.rules.confidence:g}% confidence "
            "interval excludes zero and whose t test is significant, allowing for the covariance of the two. "
            "Each test stands alone, so among many "
            "comparisons some letters appear by chance. Those with no answer to a heading's question count in the "
            "total but in none of its columns."
        )
    yield from map(for_readers, tables.caveats)
    yield f"Made with steelyard {version('steelyard')}."
