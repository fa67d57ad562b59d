"""A small table of results that prints well and converts to a frame."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from steelyard.errors import unknown

_MOST_ROWS = 60  # that are printed: about a screenful


def figure(value: Any) -> str:
    """A value for people to read: about five significant digits, and nothing where it is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"


class Table:
    """Named columns of equal length. A numeric column is a NumPy array, with NaN where it has no value."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = dict(columns)

    @staticmethod
    def of_rows(rows: Sequence[Mapping[str, Any]]) -> Table:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        numeric = {
            name for name, values in columns.items() if all(isinstance(v, int | float) for v in values)
        }
        return Table(
            {name: np.array(values) if name in numeric else values for name, values in columns.items()}
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Any:
        if name not in self.columns:
            raise unknown("column", name, self.columns)
        return self.columns[name]

    def __getattr__(self, name: str) -> Any:
        """A column of figures."""
        column = vars(self).get("columns", {}).get(name)
        if not isinstance(column, np.ndarray):
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self
            )
        return column

    def __dir__(self) -> list[str]:
        figures = [name for name, column in self.columns.items() if isinstance(column, np.ndarray)]
        return [*super().__dir__(), *figures]

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows as dicts of plain Python values."""
        plain = [
            column.tolist() if isinstance(column, np.ndarray) else column for column in self.columns.values()
        ]
        return (dict(zip(self.columns, row)) for row in zip(*plain))

    def to_polars(self) -> Any:
        """A polars frame, with null where there is no value."""

        def series(name: str, column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return pl.Series(name, column, nan_to_null=True)
            kinds = {type(value) for value in column} - {type(None)}
            if len(kinds) == 1 or kinds == {int, float}:
                return pl.Series(name, column, strict=False)
            return pl.Series(
                name, [None if value is None else str(value) for value in column], dtype=pl.String
            )

        return pl.DataFrame([series(name, column) for name, column in self.columns.items()])

    def to_pandas(self) -> Any:
        return pd.DataFrame(self.columns)

    def display(self, most: int | None = None) -> tuple[list[str], list[bool], list[list[str]], list[str]]:
        """For people: the headings, which columns are numeric, the cells as text, and footnotes.

        Notes become numbered footnotes, and rows past `most` are counted in a last one.
        """
        names = [name for name in self.columns if name != "note"]
        numeric = [isinstance(self.columns[name], np.ndarray) for name in names]
        notes: dict[str, int] = {}
        cells = []
        for row, _ in zip(self.rows(), range(most or len(self))):
            texts = [
                figure(row[name]) if number else "" if row[name] is None else str(row[name])
                for name, number in zip(names, numeric)
            ]
            note = row.get("note")
            cells.append([*texts, f"[{notes.setdefault(note, len(notes) + 1)}]" if note else ""])
        footnotes = [f"[{number}] {note}" for note, number in notes.items()]
        if len(cells) < len(self):
            footnotes.append(f"{len(self) - len(cells):,} more rows: see to_polars().")
        if notes:
            return [*names, "note"], [*numeric, False], cells, footnotes
        return names, numeric, [row[:-1] for row in cells], footnotes

    def to_text(self, most: int | None = None) -> str:
        names, numeric, cells, footnotes = self.display(most)
        widths = [max(map(len, column)) for column in zip(names, *cells)]
        lines = [
            "  ".join(
                text.rjust(w) if right else text.ljust(w) for text, w, right in zip(row, widths, numeric)
            ).rstrip()
            for row in [names, ["-" * width for width in widths], *cells]
        ]
        return "\n".join([*lines, *footnotes])

    def __repr__(self) -> str:
        return self.to_text(_MOST_ROWS)

    def _repr_html_(self) -> str:
        names, numeric, cells, footnotes = self.display(_MOST_ROWS)

        def line(tag: str, row: list[str]) -> str:
            sides = ("right" if right else "left" for right in numeric)
            return "".join(
                f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>' for text, side in zip(row, sides)
            )

        body = "".join(f"<tr>{line('td', row)}</tr>" for row in cells)
        notes = "".join(f"<p>{escape(note)}</p>" for note in footnotes)
        return f"<table><thead><tr>{line('th', names)}</tr></thead><tbody>{body}</tbody></table>{notes}"
