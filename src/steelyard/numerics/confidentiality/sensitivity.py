"""The rules that make a cell sensitive, and how uncertain its value must stay.

A cell has the total X, and contributions x1 >= x2 >= ..., all taken without their signs.

least count   It has fewer contributors than this.
dominance     (n, k): x1 + ... + xn > k% of X.                 Its range is (100 / k)(x1 + ... + xn) - X.
p%            X - x1 - x2 < p% of x1, so that the second        Its range is p% of x1 - (X - x1 - x2).
              largest could tell x1 to within p%.

No range is less than a set share of X. A sampled unit with the weight w stands for w units with its value, as in
tau-Argus (Hundepool and others, 2012, Statistical Disclosure Control): a value of 100 with the weight 1.5, then one of
40, give x1 = 100 and x2 = 50 + 20. A weight under 1 shrinks the value instead. The least count is of the sample.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy import sparse

from steelyard.numerics.core.arrays import Floats, divide, sums

FEWEST = 3  # of two respondents, each could work out the other's answer
_ROUNDING = 1e-12  # a cell that is exactly at a rule's limit is safe


@dataclass(frozen=True)
class Rules:
    """The percentages are out of 100. With `counts_zeros`, a respondent whose value is 0 is a contributor too."""

    least_count: int = FEWEST
    dominance: tuple[tuple[int, float], ...] = ()
    p_percent: float = 0
    protection: float = 10
    counts_zeros: bool = False

    @property
    def looks_at_sizes(self) -> bool:
        return bool(self.dominance or self.p_percent)


def concentration_ranges(rules: Rules, weighted: sparse.csr_array, own: sparse.csr_array) -> Floats:
    """Each cell's range under the dominance and p% rules, or 0 if it passes them.

    Both matrices are cells by contributors, with the same entries filled: |w y|, and |y| min(|w|, 1).
    """
    count = weighted.shape[0]
    cell = np.repeat(np.arange(count), np.diff(weighted.indptr))
    order = np.lexsort((-own.data, cell))
    size, units = own.data[order], divide(weighted.data, own.data)[order]
    before = np.cumsum(units) - units
    before -= before[weighted.indptr[cell]]

    def largest(n: int) -> Floats:
        return sums(cell, size * np.clip(n - before, 0, units), count)

    total = weighted.sum(axis=1)
    ranges = [100 / k * largest(n) - total for n, k in rules.dominance]
    if rules.p_percent:
        ranges.append(rules.p_percent / 100 * largest(1) - (total - largest(2)))
    widest = np.max(ranges, axis=0)
    return np.where(widest > _ROUNDING * total, widest, 0)
