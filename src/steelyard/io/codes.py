"""Labelled codes in a column that is used as numbers: which may be no amounts, and what the user said of them.

Many files label -9 "Refused" without declaring it missing. Others label 97 "97 or older", which is an amount.
The file does not say which is which, so such a code is neither averaged nor dropped unasked.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from steelyard.errors import SteelyardError

Choices = str | Iterable[str] | Mapping[Any, str] | None
_RULINGS = {"missing": "missing", "values": "values", "value": "values"}

_NO_ANSWER = re.compile(
    r"refus|declin(?:ed|e to)|\b(?:do|does|did)(?: no|n.?)t (?:know|apply|answer|remember)|prefer not|rather not"
    r"|\bno (?:answer|response|opinion|reply|data)|non.?response|can(?:no|.?)t (?:say|choose|remember)"
    r"|\bnot (?:appl|asked|answered|ascertained|available|stated|known|reported|sure|in univ)|inapp|unsure"
    r"|unknown|missing|skip|\b(?:dk|na|n/a|nap|iap|niu|nsp|ns/nc)\b"
    r"|wei(?:ß|ss) nicht|keine angabe|verweigert|ne sai[st] pas|sans réponse|n(?:o|ão) (?:sabe|contesta|respond)"
    r"|non (?:so|sa|risponde)\b|weet niet|vet (?:ikke|ej|inte)",
    re.IGNORECASE,
)
_ZERO = re.compile(r"(?:none|zero|never|nothing|nil|no|0)\b", re.IGNORECASE)
# The codes that questionnaires set aside, beyond the end of a scale: 7 to 9, 77, 88, 90 to 99, 997 and so on.
_SET_ASIDE = re.compile(r"[7-9]|([5-8])\1+|9+\d")
# A rating scale that labels only its ends has at most 11 points, or else runs from 0 to 100.
_LONGEST_SCALE = 10
_THERMOMETER = (0, 100)
_SCALE_ENDS = ({1, 7}, {1, 4, 7}, {1, 9}, {1, 5, 9})  # here 7 and 9 are not set aside


def doubtful(labels: Mapping[float, str], seen: Collection[float]) -> list[float]:
    """The labelled codes among the values `seen` that may not be amounts."""
    unlabelled = [value for value in seen if value not in labels]
    worded = {code for code, label in labels.items() if _NO_ANSWER.search(label)}
    scale = _without_outliers(labels.keys() - worded, {*labels, *seen} - worded)
    low, high = min(scale, default=0), max(scale, default=0)
    is_short = high - low <= _LONGEST_SCALE or (low, high) == _THERMOMETER
    is_scale = bool(scale) and all(is_short and low < value < high for value in unlabelled)

    def is_amount(code: float) -> bool:
        label = labels[code]
        if code in worded:  # "Not sure" can be the middle of a scale
            return is_scale and low < code < high
        says_its_number = label == f"{code:g}" or (code == 0 and _ZERO.match(label) is not None)
        return says_its_number or (is_scale and code in scale)

    return sorted(code for code in seen if code in labels and not is_amount(code))


def _without_outliers(codes: set[float], known: set[float]) -> set[float]:
    """Drop the set-aside codes that follow a gap, and negative ones unless the scale is like -2 to 2."""
    if codes in _SCALE_ENDS:
        return codes
    apart: set[float] = set()
    for code in sorted(codes):
        after_gap = code - 1 not in known or code - 1 in apart
        if after_gap and code > min(known) and _SET_ASIDE.fullmatch(f"{code:.15g}"):
            apart.add(code)
    codes = codes - apart
    top = max(codes, default=0)
    lowest = -top if -top in codes and top > 0 else 0
    return {code for code in codes if code >= lowest}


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
