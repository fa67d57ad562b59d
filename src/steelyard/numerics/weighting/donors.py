"""Choosing donors: at random in proportion to their weights, or among the nearest.

Draws are dealt to rows in an order that the caller takes from their contents, so the order of a file does not matter.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.spatial import KDTree

from steelyard.numerics.core.arrays import Floats, Ints, compact, divide, sums
from steelyard.numerics.weighting.imputation import Pool

_DONORS_A_BAND, _MOST_BANDS = (
    30,
    10,
)  # enough for a steady line in each, and for lines to follow any usual curve
_NUDGE = 1e-9  # standard deviations, by which a recipient halfway between two donors goes to either


def at_random(pool: Pool, weights: Floats, rng: np.random.Generator) -> Ints:
    """Each recipient's donor, drawn from its class with replacement."""
    classes = pool.classes[pool.giving]
    order = np.argsort(classes, kind="stable")
    return _drawn(pool.donors[order], classes[order], pool.classes[pool.taking], weights, rng)


def nearest(pool: Pool, weights: Floats, rng: np.random.Generator) -> Ints:
    """By Euclidean distance, with each predictor in the donors' standard deviations. Ties are drawn at random."""
    x = pool.x - pool.x[:, pool.giving].mean(axis=1, keepdims=True)
    x = divide(x, x[:, pool.giving].std(axis=1, keepdims=True))
    # Classes lie further apart than any two units do.
    points = np.vstack([x, pool.classes * (np.ptp(x, axis=1).sum() + 1)])
    order = np.lexsort(points[:, pool.giving])
    held = points[:, order]
    is_new = np.append(True, np.diff(held).any(axis=0))
    wanted = points[:, pool.taking].T
    wanted = wanted + _NUDGE * rng.uniform(-1, 1, wanted.shape)
    place = KDTree(held[:, is_new].T, balanced_tree=False, compact_nodes=False).query(wanted)[1]
    return _drawn(pool.donors[order], is_new.cumsum() - 1, place, weights, rng)


def in_bands(pool: Pool, donor: Ints) -> Pool:
    """With large classes cut along the first predictor, so that a curve does not pass for the donors' own noise.

    `donor` has each row's donor, whose band a recipient shares. Donors that tie stay together.
    """
    classes, x = pool.classes[pool.giving], pool.x[0, pool.giving]
    order, counts = np.lexsort([x, classes]), np.bincount(classes)
    classes, x = classes[order], x[order]
    is_new = np.append(True, (np.diff(x) != 0) | (np.diff(classes) != 0))
    rank = np.maximum.accumulate(np.arange(len(x)) * is_new) - (counts.cumsum() - counts)[classes]
    bands = np.clip(counts // _DONORS_A_BAND, 1, _MOST_BANDS)
    band = np.zeros(len(donor), np.intp)
    band[pool.donors[order]] = classes * _MOST_BANDS + rank * bands[classes] // counts[classes]
    present, codes = compact(band[np.append(pool.donors, donor[pool.recipients])], pool.count * _MOST_BANDS)
    return replace(pool, classes=codes, count=len(present))


def _drawn(donors: Ints, groups: Ints, wanted: Ints, weights: Floats, rng: np.random.Generator) -> Ints:
    """One donor from each of the groups wanted. The donors are in the order of their groups."""
    w = weights.take(donors)
    running = np.cumsum(w / sums(groups, w, 0).take(groups))  # which reaches g + 1 at the end of group g
    counts = np.bincount(groups)
    ends = counts.cumsum()
    found = np.searchsorted(running, wanted + rng.random(len(wanted)))
    return donors.take(found.clip((ends - counts).take(wanted), ends.take(wanted) - 1))
