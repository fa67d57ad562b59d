"""What SPSS, Stata and SAS store beside the data: labels, missing-value codes and formats."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from steelyard.io import numbers
from steelyard.io.layout import name_key


@dataclass(frozen=True, kw_only=True)
class Codebook:
    """The mappings are keyed by column."""

    file_label: str = ""
    notes: list[str] = field(default_factory=list)
    column_labels: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    missing_ranges: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    missing_tags: dict[str, list[str]] = field(default_factory=dict)
    display_formats: dict[str, str] = field(default_factory=dict)
    display_widths: dict[str, int] = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)
    response_sets: dict[str, Any] = field(
        default_factory=dict
    )  # SPSS's multiple-response sets, by their names
    # The names of counts that stand for months, quarters and the like. They serve as value labels.
    periods: dict[str, dict[float, str]] = field(default_factory=dict)
    # Columns as the program stores them, where ours differ: dates as counts, and tags among the numbers.
    raw: dict[str, pl.Series] = field(default_factory=dict)

    def level_names(self, cells: pl.Series) -> dict[str, str]:
        """The name of each code of a column, such as {"1": "Male"}. Codes that share a label stay apart."""
        labels = {} if cells.dtype.is_temporal() else self.value_labels.get(cells.name, {})
        labels = self.periods.get(cells.name, {}) | labels
        if cells.dtype == pl.String:
            named = {str(code).strip(): label.strip() for code, label in labels.items()}
        else:
            by_number = {float(code): label for code, label in labels.items() if not isinstance(code, str)}
            spelled_codes = numbers.as_text(pl.Series(list(by_number), dtype=pl.Float64))
            named = dict(zip(spelled_codes, map(str.strip, by_number.values())))
        uses = Counter(map(name_key, named.values()))
        return {
            code: label if uses[name_key(label)] == 1 else f"{label} ({code})"
            for code, label in named.items()
            if label
        }

    def labelled_numbers(self, column: str) -> dict[float, str]:
        """The value labels whose codes are numbers."""
        labels = {}
        for code, label in self.value_labels.get(column, {}).items():
            with suppress(ValueError):  # a tag such as .a, or a code of letters
                labels[float(code)] = label.strip()
        return labels

    def without_user_missing(self, cells: pl.Series) -> pl.Series:
        """A column with null for the codes that the file declares missing."""
        stored = self.raw.get(cells.name, cells)
        for span in self.missing_ranges.get(cells.name, []):
            is_missing = stored.is_between(pl.lit(span["lo"]), pl.lit(span["hi"]))
            cells = pl.select(pl.when(~is_missing).then(cells)).to_series()
        return cells
