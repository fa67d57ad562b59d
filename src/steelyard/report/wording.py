"""Numbers and labels as a reader sees them."""

import math
from collections.abc import Iterable
from typing import Any

_LONGEST = 120


def label(value: Any, most: int = _LONGEST) -> str:
    """A user's name or level on one line, with the middle cut out of a very long one."""
    text = "(missing)" if value is None else str(value)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return "".join(letter if letter.isprintable() else " " for letter in text)


def series(items: Iterable[str], most: int = 12) -> str:
    """Items as in a sentence: a, b and c."""
    items = list(items)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def columns(names: Iterable[Any]) -> str:
    return series(map(label, dict.fromkeys(names)))


def quantity(kind: str) -> str:
    """The name of a kind of estimate, as in a sentence."""
    return kind.replace("gini", "Gini index")


def opening(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: Any, noun: str, plural: str | None = None) -> str:
    return f"{int(count):,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    return "" if math.isnan(share) else f"{share:z,.1%}"


def rounded(value: float, scale: float | None = None, digits: int = 3) -> str:
    """To the decimal place at which `scale`, by default the value itself, shows this many digits."""
    if math.isnan(value):
        return ""
    scale = abs(value) if scale is None else scale
    if not (1e-9 < scale < 1e15 and abs(value) < 1e15):
        return f"{value:.{digits + 1}g}"
    return f"{value:z,.{max(digits - 1 - math.floor(math.log10(scale)), 0)}f}"
