"""Checks on the options that users pass."""

import math
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.errors import Message, Option, SteelyardError, SteelyardWarning, Text, unknown
from steelyard.numerics.core.inputs import seed, whole

__all__ = ["PACKAGE", "between", "choice", "is_pair", "pair", "seed", "whole"]

PACKAGE = str(Path(__file__).parents[2])  # a warning points at the first line outside it


def _option(name: Text) -> Option | Text:
    return Option(name) if isinstance(name, str) else name


def choice(name: str, value: Any, known: Sequence[str], title: str | None = None) -> str:
    """`title` is what the message calls the option, if not by its name."""
    if not isinstance(value, str) or value not in known:
        raise unknown(title or t"value of {Option(name)}:", value, known)
    return value


def between(name: str, value: Any, low: float, high: float, *, closed: bool = False) -> float:
    """A number strictly between two others, or also at either if `closed`."""
    if not isinstance(value, Real) or not (
        low <= float(value) <= high if closed else low < float(value) < high
    ):
        raise SteelyardError(
            t"{_option(name)} is {value!r}. It must be a number between {low:g} and {high:g}."
        )
    return float(value)


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == 2


def pair(name: Text, value: Any) -> tuple[float, float]:
    """Bounds (low, high), of which either or both may be None."""
    ends: Any = (None, None) if value is None else value
    if not is_pair(ends) or not all(end is None or isinstance(end, Real) for end in ends):
        raise SteelyardError(
            t"{_option(name)} is {value!r}. It must be a pair (low, high); None leaves a side open."
        )
    low, high = (float(side if end is None else end) for end, side in zip(ends, (-math.inf, math.inf)))
    if not (low < high and high > 0):
        raise SteelyardError(
            t"{_option(name)} is {value!r}. The upper bound must be above the lower one, and above 0."
        )
    return low, high


def warn(text: Text) -> None:
    """From the caller's own line."""
    warnings.warn(SteelyardWarning(Message(text)), skip_file_prefixes=(PACKAGE,))
