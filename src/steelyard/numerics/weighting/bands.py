"""A column's distribution in size bands, which tell of the population's tail but of no single unit.

A band has a lower edge, a count and a total. No band has fewer than five units, unless the population has. The outer
bands pass the p% rule of disclosure control: from the total and the edge, the second most extreme unit cannot work
out the first to within p%. An edge is a point of a grid, so the value on one side does not give that on the other.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, sums

LEAST_UNITS = 5
PROTECTION = 0.1  # the p of the p% rule
_BANDS_IN_BODY = 40  # of equal count. Towards each end they shrink to LEAST_UNITS,
_SHRINKING = 1.5  # by this factor a band
_ROUNDING = 1e-9  # figures that differ by less than this share are the same


@dataclass(frozen=True, eq=False)
class Bands:
    """In rising order. The first edge is -inf."""

    edges: Floats
    counts: Floats
    totals: Floats

    @classmethod
    def of(cls, values: Floats) -> Bands:
        values = np.sort(values)
        cuts = _cuts(values)
        totals = np.add.reduceat(values, cuts)
        edges = [
            -np.inf,
            *_between(values[cuts[1:] - 1], values[cuts[1:]], np.abs(totals).sum() / len(values)),
        ]
        kept = list(range(len(cuts)))
        # A band that is next to nothing but zeros holds the column's own total, which merging would not hide.
        while len(kept) > 1 and _discloses(values[cuts[kept[-1]] :], edges[kept[-1]]):
            if values[0] == values[cuts[kept[-1]] - 1] == 0:
                break
            del kept[-1]
        while len(kept) > 1 and _discloses(-values[: cuts[kept[1]]][::-1], -edges[kept[1]]):
            if values[-1] == values[cuts[kept[1]]] == 0:
                break
            del kept[1]
        counts = np.diff(cuts[kept], append=len(values)).astype(float)
        return cls(np.array(edges)[kept], counts, np.add.reduceat(totals, kept))

    @property
    def means(self) -> Floats:
        return self.totals / self.counts

    @property
    def upper_edges(self) -> Floats:
        return np.append(self.edges[1:], np.inf)

    def impossible(self) -> np.ndarray:
        """The places of the bands that no units could give."""
        with np.errstate(divide="ignore", invalid="ignore"):
            means, slack = self.means, _ROUNDING * np.abs(self.means)
            inside = (self.edges <= means + slack) & (means - slack <= self.upper_edges)
        return np.flatnonzero(~(inside & (self.counts > 0) & np.isfinite(self.counts + means)))

    def agreeing_with(self, size: float | None, total: float | None) -> Bands | None:
        """The same distribution with another size or total, or None if no stretching of the values gives that total.

        Every count grows by one factor, and every value moves by one share of its distance from 0.
        """
        bands = self
        if size is not None and abs((growth := size / self.counts.sum()) - 1) > _ROUNDING:
            bands = Bands(self.edges, self.counts * growth, self.totals * growth)
        extent = np.abs(bands.totals).sum()
        if total is None or abs(gap := total - bands.totals.sum()) <= _ROUNDING * extent:
            return bands
        if not extent:
            return None
        edges, totals = (
            np.where(part > 0, 1 + gap / extent, 1 - gap / extent) for part in (bands.edges[1:], bands.totals)
        )
        if min(edges.min(initial=1), totals[bands.totals != 0].min()) <= 0:
            return None
        return Bands(np.append(-np.inf, bands.edges[1:] * edges), bands.counts, bands.totals * totals)

    def without(self, values: Floats) -> Bands:
        """The bands of the other units, once those with these values are taken out.

        The values need not be the very ones that were summed. What is left of a band stays within its edges.
        """
        band = np.searchsorted(self.edges, values, side="right") - 1
        counts = np.maximum(self.counts - sums(band, None, len(self.edges)), 0)
        totals = self.totals - sums(band, values, len(self.edges))
        means = np.clip(totals / np.maximum(counts, 1), self.edges, self.upper_edges)
        return Bands(self.edges, counts, counts * means)


def pooled(points: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """A distribution of whole units, in which each band that holds a rare value is replaced by its mean."""
    points, counts = points[counts > 0], counts[counts > 0]
    rare = counts < LEAST_UNITS
    if not rare.any():
        return points, counts
    # To count fewer units at a common value keeps the list short, and can only make the outer bands safer.
    edges = Bands.of(np.repeat(points, np.minimum(counts, LEAST_UNITS).astype(int))).edges
    band = np.searchsorted(edges, points, side="right") - 1
    sizes, totals, rarities = (sums(band, each, len(edges)) for each in (counts, counts * points, 1.0 * rare))
    merged = rarities > 0
    kept = ~merged[band]
    return np.append(points[kept], (totals / sizes)[merged]), np.append(counts[kept], sizes[merged])


def _cuts(values: Floats) -> np.ndarray:
    """The number of the sorted values below each band."""
    size = len(values)
    width = max(size / _BANDS_IN_BODY, LEAST_UNITS)
    tail = np.cumsum(LEAST_UNITS * _SHRINKING ** np.arange(np.emath.logn(_SHRINKING, width / LEAST_UNITS)))
    inner = tail[-1] if len(tail) else 0
    body = np.linspace(inner, size - inner, max(int((size - 2 * inner) / width), 1) + 1)
    wanted = np.sort(np.concatenate([tail, body, size - tail]).round().astype(int).clip(0, size - 1))
    # Tied values stay together, and the longest runs of them are the first to be set apart.
    starts, ends = (np.searchsorted(values, values[wanted], side=side) for side in ("left", "right"))
    nearest = np.where(wanted - starts <= ends - wanted, starts, ends)
    cuts = [0, size]
    for cut in nearest[np.argsort(starts - ends, kind="stable")].tolist():
        if all(abs(cut - other) >= LEAST_UNITS for other in cuts):
            cuts.append(cut)
    return np.sort(cuts)[:-1]


def _between(below: Floats, above: Floats, unit: float) -> Floats:
    """A point in the middle half of each gap, on a grid whose step is `unit` times a power of 2."""
    unit = np.pi * (unit or 1.0)  # no gap in real data is such a step, so rounding never picks the grid
    step = unit * 2 ** np.floor(np.log2((above - below) / 2 / unit))
    return np.clip(np.round((below + above) / 2 / step) * step, np.nextafter(below, np.inf), above)


def _discloses(rising: Floats, edge: float) -> bool:
    """Whether the largest value is known too well to one who knows the second, and that the others pass the edge.

    A value that LEAST_UNITS share, such as a top code, is no single unit's.
    """
    is_own = rising[-1] > max(rising[-LEAST_UNITS], 0)
    return bool(is_own and rising[:-2].sum() - (len(rising) - 2) * edge < PROTECTION * rising[-1])
