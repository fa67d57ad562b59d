"""Tables to standard output, and everything else to standard error, in the command's own words."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
lazy import polars as pl

from steelyard.errors import Message, Option, SteelyardWarning
from steelyard.io.formats import format_of
lazy from steelyard.cli.flags import as_flag
lazy from steelyard.io.delimited import inert
lazy from steelyard.io.writing import write_frame
lazy from steelyard.recipes.runs import Run
lazy from steelyard.survey.data.table import Table
lazy from steelyard.survey.estimates.estimates import Estimates
lazy from steelyard.survey.estimates.hypotheses import Hypotheses
lazy from steelyard.survey.publication.published import Published

Format = Literal["text", "csv", "json"]
FormatFlag = Annotated[Format, Parameter(help="How tables are printed. Default: text.")]
Titled = Sequence[tuple[str, "Table"]]

_warned: set[str] = set()


def worded(message: str) -> str:
    """A message with its options spelled as flags. Plain text has none."""
    has_options = isinstance(message, Message) and message.facts(Option)
    return str(Message(message).reworded(Option, as_flag)) if has_options else message


def say(kind: str, message: str) -> None:
    print(f"{kind}: {worded(message)}", file=sys.stderr)


def warn(message: Warning | str, *_: Any, **__: Any) -> None:
    """Stands in for `warnings.showwarning`."""
    text = message.args[0] if isinstance(message, SteelyardWarning) else str(message)
    _warned.add(text)
    say("Warning", text)


def notes(messages: Iterable[str]) -> None:
    """Say each note once, and not at all if it came as a warning."""
    for message in dict.fromkeys(messages):
        if message not in _warned:
            say("Note", message)


def titled(estimates: Iterable[Estimates | Hypotheses | Published]) -> Titled:
    return [(table.kind + table.condition, table) for table in estimates]


def of_estimates(run: Run) -> Titled:
    """Under a publication, nothing but its protected tables leaves the command."""
    return titled(run.publication.tables if run.publication else [*run.estimates, *run.tests])


def of_steps(run: Run) -> Titled:
    """These list single units, so a publication goes without them."""
    return [] if run.publication else [(each.title, each.full) for each in run.fit._pipeline.tables]


def stacked(tables: Titled, heading: str | None) -> dict[str, list[Any]]:
    """Several tables as one, with their titles in the column `heading`, and None where there is no value."""
    names: list[str] = []
    rows = []
    for title, table in tables:
        place = len(names)
        for name in reversed(table.columns):
            if name in names:
                place = names.index(name)
            else:
                names.insert(place, name)
        rows += [(title, row) for row in table.rows()]
    columns = {name: [_plain(name, row.get(name)) for _, row in rows] for name in names}
    while heading in columns:
        heading = f"_{heading}"
    return ({heading: [title for title, _ in rows]} if heading else {}) | columns


def _plain(name: str, value: Any) -> Any:
    if name == "note" and value:
        return worded(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(tables: Titled, form: Format, heading: str | None = "table") -> None:
    """Print tables for people, or as one table of CSV or JSON in UTF-8 with every digit."""
    if form == "text":
        print("\n\n".join(f"{title[:1].upper()}{title[1:]}\n{_text(table)}" for title, table in tables))
        return
    columns = stacked(tables, heading)
    if form == "json":
        rows = [dict(zip(columns, row)) for row in zip(*columns.values())]
        print(json.dumps(rows, indent=1, default=str))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    columns = _inert(columns)
    csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *zip(*columns.values())])


def _inert(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """For a text file: an apostrophe before any name or level that a spreadsheet would run as a formula."""

    def safe(cells: list[Any]) -> list[Any]:
        texts = iter(inert(pl.Series([cell for cell in cells if isinstance(cell, str)], dtype=pl.String)))
        return [next(texts) if isinstance(cell, str) else cell for cell in cells]

    return dict(zip(safe(list(columns)), map(safe, columns.values())))


def _text(table: Table) -> str:
    notes = {"note": [note and worded(note) for note in table["note"]]} if "note" in table.columns else {}
    return Table(table.columns | notes).to_text()


def write(tables: Titled, path: Path, heading: str | None) -> None:
    """Write tables to a file, as one."""
    columns = stacked(tables, heading)
    write_frame(Table(_inert(columns) if format_of(path) == "text" else columns).to_polars(), path)
