"""A column's distribution in size bands, which tell of the population's tail but of no single unit.

A band has a lower edge, a count and a total. An edge lies midway between two values. No band has fewer than five units,
and the outer bands pass the p% rule of disclosure control: from the total and the edge, the second most extreme unit
cannot work out the first to within p%.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, sums

LEAST_UNITS = 5
PROTECTION = 0.1  # the p of the p% rule
_BANDS_IN_BODY = 40  # of equal count. Towards each end they shrink to LEAST_UNITS,
_SHRINKING = 1.5  # by this factor a band


@dataclass(frozen=True)
class Bands:
    """In rising order. The first edge is -inf."""

    edges: Floats
    counts: Floats
    totals: Floats

    @classmethod
    def of(cls, values: Floats) -> Bands:
        values = np.sort(values)
        size = len(values)
        width = max(size / _BANDS_IN_BODY, LEAST_UNITS)
        tail = np.cumsum(
            LEAST_UNITS * _SHRINKING ** np.arange(np.emath.logn(_SHRINKING, width / LEAST_UNITS))
        )
        inner = tail[-1] if len(tail) else 0
        body = np.linspace(inner, size - inner, max(int((size - 2 * inner) / width), 1) + 1)
        wanted = np.concatenate([tail, body, size - tail]).round().astype(int).clip(0, size - 1)
        # A cut is the number of units below an edge. Tied values stay together.
        cuts = [0]
        for cut in np.unique(np.searchsorted(values, values[wanted])):
            if cut - cuts[-1] >= LEAST_UNITS and size - cut >= LEAST_UNITS:
                cuts.append(int(cut))

        def edge(cut: int) -> float:
            return (values[cut - 1] + values[cut]) / 2

        while len(cuts) > 1 and _discloses(values[cuts[-1] :], edge(cuts[-1])):
            del cuts[-1]
        while len(cuts) > 1 and _discloses(-values[: cuts[1]][::-1], -edge(cuts[1])):
            del cuts[1]
        edges = np.array([-np.inf, *map(edge, cuts[1:])])
        return cls(edges, np.diff([*cuts, size]).astype(float), np.add.reduceat(values, cuts))

    def without(self, values: Floats) -> Bands:
        """The bands of the other units, once those with these values are taken out."""
        band = np.searchsorted(self.edges, values, side="right") - 1
        counts = np.maximum(self.counts - sums(band, None, len(self.edges)), 0)
        totals = self.totals - sums(band, values, len(self.edges))
        return Bands(self.edges, counts, totals * (counts > 0))


def _discloses(rising: Floats, edge: float) -> bool:
    """Whether the largest value is known too well to one who knows the second, and that the others pass the edge."""
    return bool(rising[-1] > max(rising[-2], 0) and (rising[:-2] - edge).sum() < PROTECTION * rising[-1])
