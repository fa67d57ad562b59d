"""The error and the warning that every layer raises, and the wording that they share."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class SteelyardError(ValueError):
    """A problem that the user can fix. The message says what is wrong, where, and what to do."""


class SteelyardWarning(UserWarning):
    """A result that is what was asked for, but is unlikely to be what was wanted."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items with commas, and count the rest."""
    items = list(items)
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def unknown(kind: str, name: object, known: Iterable[object]) -> SteelyardError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    names = {str(item).casefold(): repr(item) for item in known}
    nearest = get_close_matches(str(name).casefold(), names, n=1)
    hint = f"Did you mean {names[nearest[0]]}?" if nearest else f"Choose from {listing(names.values(), 20)}."
    return SteelyardError(f"Unknown {kind} {name!r}. {hint}")
