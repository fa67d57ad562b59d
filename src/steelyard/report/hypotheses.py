"""The report's tables of tests."""

import math
from itertools import islice, takewhile

from steelyard.numerics.confidentiality.sensitivity import FEWEST
from steelyard.report.tables import MOST_ROWS, Grid, p_value
from steelyard.survey.data.wording import Labels, columns, for_readers, label, named, opening, rounded
from steelyard.survey.estimates.hypotheses import Hypotheses

_FEW = f"Withheld: a test on fewer than {FEWEST} respondents would reveal their answers."


def grid(table: Hypotheses, labels: Labels) -> Grid:
    names = list(takewhile(lambda name: name != "statistic", table.columns))
    rows, footnotes = [], dict[str, int]()
    for row in islice(table.rows(), MOST_ROWS):
        figures = [rounded(row["statistic"]), _df(row["df1"]), _df(row["df2"]), p_value(row["p_value"])]
        if is_few := 0 < row["n"] < FEWEST:
            figures = [""] * len(figures)
        if note := _FEW if is_few else row["note"]:
            figures[-1] += f" [{footnotes.setdefault(for_readers(note), len(footnotes) + 1)}]"
        words = [
            named(row[name], labels) if name in ("variable", "against") else label(row[name])
            for name in names
        ]
        rows.append([*words, *figures, f"{row['n']:,}"])
    notes = [f"[{number}] {label(note, 600)}" for note, number in footnotes.items()]
    if len(table) > MOST_ROWS:
        notes.append(f"The table shows the first {MOST_ROWS} of {len(table):,} tests.")
    headings = [
        *map(opening, names[: len(names) - len(table.by)]),
        *(named(name, labels) for name in table.by),
    ]
    title = opening(table.kind) + f" by {columns(table.by, labels)}" * bool(table.by)
    title += label(table.condition, 300)
    return Grid([*headings, "F", "df 1", "df 2", "p", "n"], rows, len(names), [*notes, table.method], title)


def _df(value: float) -> str:
    return "" if math.isnan(value) else "∞" if math.isinf(value) else f"{value:,.1f}".removesuffix(".0")
