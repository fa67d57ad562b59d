"""The subtotals of a table: which there are, and their label."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from steelyard.errors import SteelyardError
from steelyard.survey.data.levels import spelling

MOST_COLUMNS = 8  # each further column doubles the work, and these give 256 sets of subtotals


class Margin(str):
    """The label that stands for all the levels of a column. It is text, so that any frame or file can hold it."""

    __slots__ = ()

    @classmethod
    def unlike(cls, levels: Iterable[Any]) -> Margin:
        """(all), in as many more brackets as it takes to differ from every real level."""
        taken, text = {spelling(level) for level in levels if isinstance(level, str)}, "(all)"
        while text in taken:
            text = f"({text})"
        return cls(text)


def kept_columns(count: int) -> list[tuple[int, ...]]:
    """Every subset of so many columns, by position: all of them first, and none last."""
    if count > MOST_COLUMNS:
        raise SteelyardError(t"`margins` takes at most {MOST_COLUMNS} columns in `by`, not {count}.")
    return [kept for size in range(count, -1, -1) for kept in combinations(range(count), size)]
