"""Names for the array types, and small operations on arrays and integer codes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[np.bool_]

CHUNK = 1 << 15  # rows whose temporaries fit in a processor's cache
WIDEST_SPAN = 1 << 62  # of keys that are safe in 64-bit integers
# Sorting the keys beats a table with a place for each possible key once the table has this many places a row.
_SORT_TO_LIST, _SORT_TO_NUMBER = 64, 8
_SMALL_SPAN = 4096  # a table with this many places costs next to nothing
_GLIMPSE = 16  # rows a possible key: enough to meet them all if they are about equally common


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
    if span > _SORT_TO_LIST * len(keys) + _SMALL_SPAN:
        keys = np.sort(keys)
        return keys[np.diff(keys, prepend=-1) > 0]
    present = np.zeros(span, bool)
    # Evenly spaced rows often show every key, which saves a pass over all the rows.
    stride = len(keys) // (_GLIMPSE * span + _SMALL_SPAN)
    if stride > 2:
        present[keys[::stride]] = True
    if stride <= 2 or not present.all():
        present[keys] = True
    return np.flatnonzero(present)


def compact(keys: Ints, span: int) -> tuple[Ints, Ints]:
    """The distinct keys in order, and each row's position among them. Keys lie in [0, span)."""
    if span > _SORT_TO_NUMBER * len(keys) + _SMALL_SPAN:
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
    key, span, crossed = codes[0], counts[0], 1
    if len(codes) == 1:
        present, cell = compact(key.astype(np.intp, copy=False), span)
        return cell, [present]
    # Narrow integers make these passes several times faster.
    key = key.astype(np.uint16 if math.prod(counts) < 1 << 16 else np.int64)
    while crossed < len(codes) and span * counts[crossed] < WIDEST_SPAN:
        key *= counts[crossed]
        np.add(key, codes[crossed], out=key, casting="unsafe")
        span, crossed = span * counts[crossed], crossed + 1
    present, cell = compact(key.astype(np.intp, copy=False), span)
    parts: list[Ints] = list(np.unravel_index(present, counts[:crossed]))
    if crossed == len(codes):
        return cell, parts
    # The key would overflow, so the cells found so far are crossed with the remaining codes.
    cell, (head, *rest) = cross([cell, *codes[crossed:]], [len(present), *counts[crossed:]])
    return cell, [part[head] for part in parts] + rest
