"""Names for the array types, and small operations on arrays and integer codes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[np.bool_]

CHUNK = 1 << 15


def chunks(count: int, size: int = CHUNK) -> Iterator[slice]:
    """Slices that cover `count` items, small enough for the temporaries to stay in cache."""
    return (slice(start, start + size) for start in range(0, count, size))


def sums(codes: Ints, values: Floats | Mask | None, count: int) -> Floats:
    """The sum of the values under each code, or the number of rows if there are no values."""
    return np.bincount(codes, values, count).astype(float, copy=False)


def per(codes: Ints, values: np.ndarray) -> np.ndarray:
    """One of the values under each code."""
    out = np.zeros(int(codes.max()) + 1, values.dtype)
    out[codes] = values
    return out


def divide(top: Any, bottom: Any) -> Floats:
    """The quotient, with 0 where the divisor is 0."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom != 0)


def distinct(keys: Ints, span: int) -> Ints:
    """The distinct keys in order. Keys lie in [0, span)."""
    if span > 64 * len(keys) + 4096:
        keys = np.sort(keys)
        return keys[np.diff(keys, prepend=-1) > 0]
    present = np.zeros(span, bool)
    present[keys] = True
    return np.flatnonzero(present)


def compact(keys: Ints, span: int) -> tuple[Ints, Ints]:
    """The distinct keys in order, and each row's position among them. Keys lie in [0, span)."""
    if span > 8 * len(keys) + 4096:
        return np.unique(keys, return_inverse=True)
    present = distinct(keys, span)
    if len(present) == span:
        return present, keys
    position = np.empty(span, np.intp)
    position[present] = np.arange(len(present))
    return present, position.take(keys)


def cross(codes: Sequence[Ints], counts: Sequence[int]) -> tuple[Ints, list[Ints]]:
    """Number the combinations of several codes that occur, in lexical order.

    Returns each row's cell and, for each of the codes, its value in every cell.
    """
    key, span, start = codes[0], counts[0], 1
    if len(codes) == 1:
        present, cell = compact(key.astype(np.intp, copy=False), span)
        return cell, [present]
    # Narrow integers make these passes several times faster.
    key = key.astype(np.uint16 if math.prod(counts) < 1 << 16 else np.int64)
    while start < len(codes) and span * counts[start] < 1 << 62:
        key *= counts[start]
        np.add(key, codes[start], out=key, casting="unsafe")
        span, start = span * counts[start], start + 1
    present, cell = compact(key.astype(np.intp, copy=False), span)
    parts: list[Ints] = list(np.unravel_index(present, counts[:start]))
    if start == len(codes):
        return cell, parts
    cell, (head, *rest) = cross([cell, *codes[start:]], [len(present), *counts[start:]])
    return cell, [part[head] for part in parts] + rest
