"""Values that a recipe or a flag holds as text, such as 2=respondent and profit/sales."""

import csv
from typing import Any

from steelyard.errors import SteelyardError, Text


def parts(text: str, mark: str, *, count: int | None = None, form: Text = "") -> tuple[str, ...]:
    """Split at a mark that is outside double quotes. Given a `count`, `form` is an example for the error."""
    try:
        found = tuple(map(str.strip, next(csv.reader([text], delimiter=mark, skipinitialspace=True))))
    except csv.Error:
        found = ("",)
    if count is not None and (len(found) != count or not found[-1]):
        raise SteelyardError(
            t"Cannot read {text!r}. Write it as in {form}, with double quotes around a name that holds {mark}."
        )
    return found


def assignments(items: list[Any], form: Text) -> dict[str, str]:
    """Items such as 2=respondent, by what is left of the sign."""
    pairs = [parts(str(item), "=", count=2, form=form) for item in items]
    found = {key: value for key, value in pairs}  # noqa: C416
    if len(found) < len(pairs):
        raise SteelyardError(t"{' '.join(map(str, items))} names one thing twice. Keep one.")
    return found


def number(text: Any, kind: type, form: Text) -> Any:
    """Text as an int or a float."""
    try:
        return kind(text)
    except ValueError:
        raise SteelyardError(
            t"Cannot read {text!r} as a {'whole ' * (kind is int)}number. Write it as in {form}."
        ) from None
