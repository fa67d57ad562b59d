"""The rows of each domain in order of y, for estimands that rest on its distribution."""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints
from steelyard.numerics.estimands.domains import Domains

LEAST_SHARE = 1e-9  # stands for the share 0, so that a row with no weight is never a quantile
# A cumulative weight reaches a share in spite of rounding: in its own domain's sum, and in the sum over all domains.
_ROUNDING, _RUNNING_ROUNDING = 1e-12, 4e-16


@dataclass(frozen=True)
class Ranking:
    """The rows that count, sorted by domain and then by y, and where each domain starts and ends among them."""

    order: Ints
    y: Floats
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, domains: Domains, y: Floats) -> Ranking:
        order = np.flatnonzero(domains.inside)
        order = order[np.argsort(y[order])]
        if domains.codes is not None:
            order = order[
                np.argsort(domains.codes[order].astype(np.min_scalar_type(domains.count)), kind="stable")
            ]
        counts = domains.respondents.astype(np.intp)
        ends = np.cumsum(counts)
        return cls(order, y[order], ends - counts, ends)

    def running(self, values: Floats) -> Floats:
        """The sums of the first 0, 1, 2, ... sorted values."""
        out = np.zeros(len(values) + 1)
        np.cumsum(values, out=out[1:])
        return out

    def by_row(self, values: Floats) -> Floats:
        return values.repeat(self.ends - self.starts)

    def quantile(self, weights: Floats, share: Floats | float) -> Floats:
        """The first value whose cumulative weight reaches the share."""
        if not len(self.order):
            return np.full(len(self.ends), np.nan)
        in_order = weights.take(self.order)
        running = self.running(in_order)
        base, total = running[self.starts], running[self.ends] - running[self.starts]
        wanted = base + np.clip(np.nan_to_num(share), LEAST_SHARE, 1) * total
        wanted -= _ROUNDING * np.abs(total) + _RUNNING_ROUNDING * running[-1]
        if in_order.min() >= 0:
            first = np.searchsorted(running, wanted) - 1
        else:
            reached = np.append(np.flatnonzero(running[1:] >= self.by_row(wanted)), len(in_order))
            first = reached[np.searchsorted(reached, self.starts)]
        found = self.y[np.clip(np.clip(first, self.starts, self.ends - 1), 0, len(in_order) - 1)]
        return np.where((total > 0) & ~np.isnan(share), found, np.nan)
