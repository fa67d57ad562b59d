"""Labelled codes in a column that is used as numbers: which may be no amounts, and what the user said of them.

Many files label -9 "Refused" without declaring it missing. Others label 97 "97 or older", which is an amount.
The file does not say which is which, so such a code is neither averaged nor dropped unasked.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from steelyard.answer_codes import doubtful
from steelyard.errors import SteelyardError

Choices = str | Iterable[str] | Mapping[Any, str] | None
_RULINGS = {"missing": "missing", "values": "values", "value": "values"}


@dataclass(frozen=True)
class Rulings:
    """Whether codes are "missing" or "values": by column (None for any) and code, and for the doubtful rest."""

    by_code: dict[tuple[str | None, float], str] = field(default_factory=dict)
    rest: str | None = None

    @classmethod
    def of(cls, choices: Choices) -> Rulings:
        if isinstance(choices, Mapping):
            choices = [f"{code}={ruling}" for code, ruling in choices.items()]
        items = [choices] if isinstance(choices, str) else list(map(str, choices or []))
        rulings: dict[tuple[str | None, float] | None, str] = {}
        for item in items:
            subject, ruling = _parsed(item)
            if rulings.setdefault(subject, ruling) != ruling:
                raise SteelyardError(
                    t"`labelled_codes` makes the same codes both missing and values, at {item!r}."
                )
        return cls({subject: ruling for subject, ruling in rulings.items() if subject}, rulings.get(None))

    def sort_out(
        self, labels: Mapping[float, str], seen: Collection[float], is_this_column: Callable[[str], bool]
    ) -> tuple[list[float], list[float]]:
        """A column's codes that are ruled missing, and the doubtful ones among those `seen` with no ruling."""
        everywhere = {
            code: ruling for (name, code), ruling in self.by_code.items() if not name and code in labels
        }
        here = {
            code: ruling for (name, code), ruling in self.by_code.items() if name and is_this_column(name)
        }
        ruled = everywhere | here
        doubts = [code for code in doubtful(labels, seen) if code not in ruled]
        if self.rest:
            ruled, doubts = ruled | dict.fromkeys(doubts, self.rest), []
        return [code for code, ruling in ruled.items() if ruling == "missing"], doubts


def _parsed(item: str) -> tuple[tuple[str | None, float] | None, str]:
    """The column and code that an item such as age:97=values is about, if any, and its ruling."""
    subject, _, word = item.rpartition("=")
    column, _, code = subject.rpartition(":")
    try:
        ruling = _RULINGS[word.strip().lower()]
        return (column.strip() or None, float(code)) if subject else None, ruling
    except KeyError, ValueError:
        raise SteelyardError(
            t"Cannot read {item!r} in `labelled_codes`. Write missing or values, or name a code, as in "
            t"99=missing or age:97=values."
        ) from None
