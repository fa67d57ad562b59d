"""The rows that an estimate rests on, by domain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums


@dataclass(frozen=True)
class Domains:
    """The rows that count, and the domain of each. With no domains, `codes` is None and `count` is 1.

    The other rows, such as nonrespondents and blanks, have y = 0 and count in no sum.
    """

    inside: Mask
    codes: Ints | None
    count: int

    def sum(self, values: Floats) -> Floats:
        return values.sum(keepdims=True) if self.codes is None else sums(self.codes, values, self.count)

    def dot(self, weights: Floats, values: Floats) -> Floats:
        return np.array([weights @ values]) if self.codes is None else self.sum(weights * values)

    def least(self, values: Floats) -> Floats:
        if self.codes is None:
            return values.min(keepdims=True)
        least = np.full(self.count, np.inf)
        np.minimum.at(least, self.codes, values)
        return least

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values if self.codes is None else values.take(self.codes)

    def rows(self, where: Mask | bool = True) -> list[Ints]:
        """Those of each domain."""
        rows = np.flatnonzero(self.inside & where)
        if self.codes is None:
            return [rows]
        rows = rows[np.argsort(self.codes[rows], kind="stable")]
        return np.split(rows, np.searchsorted(self.codes[rows], np.arange(1, self.count)))

    def size(self, weights: Floats) -> Floats:
        """The sum of the weights."""
        return self.dot(weights, self.ones)

    def effective_size(self, weights: Floats) -> Floats:
        """Kish's: (sum of w)^2 / sum of w^2."""
        return divide(self.size(weights) ** 2, self.size(weights**2))

    @cached_property
    def ones(self) -> Floats:
        return self.inside.astype(float)

    @cached_property
    def respondents(self) -> Floats:
        return self.sum(self.ones)
