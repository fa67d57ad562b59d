"""Numbers and labels as a reader sees them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from steelyard.errors import Message

type Labels = Mapping[str, str]  # by column, the words that stand for it

_LONGEST = 120


def label(value: Any, most: int = _LONGEST) -> str:
    """A user's name or level on one line, with the middle cut out of a very long one."""
    text = "(missing)" if value is None else str(value)
    if len(text) > most:
        head, tail = text[: most // 2], text[-(most // 2) :]
        text = f"{re.sub(r' \S{0,9}$', ' ', head)}…{re.sub(r'^\S{0,9} ', ' ', tail)}"  # at a space if one is near
    return "".join(letter if letter.isprintable() else " " for letter in text)


def series(items: Iterable[str], most: int = 12) -> str:
    """Items as in a sentence: a, b and c."""
    items = list(items)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def display_names(names: Iterable[Any], labels: Labels) -> Labels:
    """Each column's label, or else its name. The name is added to a label that would not tell two apart."""
    shown = {name: label(" ".join((labels.get(name) or "").split()) or name) for name in names}
    uses = Counter(shown.values())
    return {
        name: text if uses[text] == 1 or text == label(name) else f"{text} ({label(name)})"
        for name, text in shown.items()
    }


def named(column: Any, labels: Labels | None = None) -> str:
    """What the page calls a column, a tuple of crossed columns, or a ratio "y / x". See `display_names`."""
    labels = labels or {}
    if column in labels:
        return labels[column]
    if isinstance(column, tuple):
        return " × ".join(named(name, labels) for name in column)
    for mark in re.finditer(" / ", text := str(column)):
        top, bottom = text[: mark.start()], text[mark.end() :]
        if top in labels and bottom in labels:
            return f"{labels[top]} / {labels[bottom]}"
    return label(column)


def columns(names: Iterable[Any], labels: Labels | None = None) -> str:
    return series(named(name, labels) for name in dict.fromkeys(names))


def for_readers(note: str) -> str:
    """A note without its advice on options, which a reader cannot set."""
    return note.without_advice if isinstance(note, Message) else note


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
