"""The mean on a polytope of low dimension, by Gauss-Jacobi cubature.

A *flag* is a chain of faces F_0 < F_1 < ... < F_d, from a vertex to the polytope. The simplices spanned by the
flags' centres c_0, ..., c_d tile the polytope. On one of them write

    z = c_0 + s_1 (c_1 - c_0 + s_2 (c_2 - c_1 + ...)),    0 <= s_j <= 1.

A unit that vanishes on F_(j-1) and not on F_j is s_1 ... s_j times a positive, smooth factor. So all the
singularities are powers of single coordinates, which Gauss-Jacobi rules integrate exactly, however small the
shapes. The rule of each simplex grows until its share of the error is small. The rules come from the
eigenvalues of the Jacobi matrix (Golub and Welsch, 1969).
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations, islice
from math import comb

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats, Ints, Mask, chunks
from steelyard.numerics.dirichlet.mean import ConditionalMean
from steelyard.numerics.dirichlet.standard import StandardForm

_DIMENSIONS = 5  # the most, since a rule has order^dimension nodes
_CORNERS = 300_000  # the most sets of bounds that are tried as vertices,
_CORNER_UNITS = 20  # or fewer in proportion, above this many units
_FLAGS = 30_000  # the most simplices
_WORK = 3e8  # units times nodes, in all: some seconds
_SIMPLEX_WORK = 2e7  # the same for one rule on one simplex, which is held in memory whole
_BATCH_WORK = 200_000  # the same for the simplices that are integrated together
_ORDERS = np.array(
    [3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 90, 128, 180, 256, 360]
)  # each about a third more
_NODES_PER_PEAK = 0.7  # times the root of the total power, since the peak's width falls as that grows
_REFINED = 30  # a simplex is refined if its error is within this factor of the worst,
_NEGLIGIBLE = 10  # unless it is this factor below its even share of the tolerance
_ERROR_FLOOR = 1e-10  # for rounding in the vertices, which no pair of rules shows
_LARGEST_LOG = 50  # keeps a coarse rule's wild mass from overflowing
_TINY = 1e-300  # keeps logs finite
_HIGHEST_POWER = 4  # that a rule's weight takes on; the rest goes into the integrand
_PARALLEL = 1e-13  # the length below which a bound's normal has no part along the polytope
_ROUNDING = 1e-12  # the relative error of a vertex, and of the determinant that gives it
_INSIDE_ROUNDING = 1e-15  # that of the interior point, from which vertices are measured


def cubature_mean(form: StandardForm, tolerance: float) -> ConditionalMean | None:
    """The mean, or None if the polytope has too many faces."""
    found = _vertices(form) if form.dimension <= _DIMENSIONS else None
    centres = None if found is None else _flags(*found, form.dimension)
    if centres is None:
        return None
    simplices = _Simplices(form, centres)
    count, size = len(centres), centres.shape[2]
    # Large shapes make a narrow peak, which a coarse rule would miss altogether.
    first = np.searchsorted(
        _ORDERS[:-2], _NODES_PER_PEAK * np.sqrt(np.maximum(form.units.shape - 1, 0).sum())
    )
    if count * size * (_ORDERS[first : first + 2].astype(float) ** form.dimension).sum() > _WORK:
        return None
    level, active = np.full(count, first), np.arange(count)
    # For each simplex, on its last two rules: the log of its mass, and its mean.
    log_mass, means = np.zeros((2, count)), np.zeros((2, count, size))
    work, best = 0.0, None
    while len(active):
        log_mass[0, active], means[0, active] = log_mass[1, active], means[1, active]
        for stage in np.unique(level[active]):
            group, nodes = active[level[active] == stage], _ORDERS[stage] ** form.dimension
            for part in chunks(len(group), max(1, _BATCH_WORK // (nodes * size))):
                log_mass[1, group[part]], means[1, group[part]] = simplices.integrate(
                    group[part], _ORDERS[stage]
                )
            work += float(nodes) * size * len(group)
        level[active] += 1
        gaps = np.ones(count)
        if level.min() > first + 1:
            mass = np.exp(np.minimum(log_mass - log_mass[1].max(), _LARGEST_LOG))[..., None]
            value = (mass[1] * means[1]).sum(axis=0) / mass[1].sum()
            contributions = mass * (means / value - 1) / mass[1].sum()
            gaps = np.abs(contributions[1] - contributions[0]).max(axis=1)
            best = ConditionalMean(value, "cubature", float(gaps.sum()) + _ERROR_FLOOR)
            if best.error < tolerance / 2:
                break
        cost = size * _ORDERS[np.minimum(level, len(_ORDERS) - 1)].astype(float) ** form.dimension
        gaps[(level == len(_ORDERS)) | (cost > _SIMPLEX_WORK)] = 0
        worth_refining = gaps > max(gaps.max() / _REFINED, tolerance / _NEGLIGIBLE / count)
        active = np.argsort(-gaps, kind="stable")[: int(worth_refining.sum())]
        active = active[work + np.cumsum(cost[active]) < _WORK]
        if best is None and len(active) < count:
            break
    return best


def _vertices(form: StandardForm) -> tuple[Floats, Mask] | None:
    """The vertices, and the bounds that each lies on: all the lower ones, then all the upper ones."""
    lower, upper, size = form.units.lower, form.units.upper, len(form.inside)
    # An upper bound that the sum implies makes no vertex of its own.
    implied = (form.matrix[0] == 1) & (upper - lower >= form.targets[0] - form.matrix[0] @ lower)
    bounds = np.flatnonzero(np.append(np.ones(size, bool), ~implied))
    if comb(len(bounds), form.dimension) * max(size / _CORNER_UNITS, 1) > _CORNERS:
        return None
    room = form.room(form.inside)
    scaled = form.matrix * room
    null_space = np.linalg.svd(scaled / np.linalg.norm(scaled, axis=1)[:, None])[2][-form.dimension :].T
    normals = np.vstack([-null_space, null_space])
    distances = np.append(form.inside - lower, upper - form.inside) / np.tile(room, 2)
    chosen = bounds[np.array(list(combinations(range(len(bounds)), form.dimension)))]
    lengths = np.linalg.norm(normals, axis=1)
    chosen = chosen[(lengths[chosen] > _PARALLEL).all(axis=1)]
    chosen = chosen[np.abs(np.linalg.det(normals[chosen])) > _ROUNDING * lengths[chosen].prod(axis=1)]
    corners = np.linalg.solve(normals[chosen], distances[chosen, None])[..., 0]
    gaps = distances - corners @ normals.T
    rounding = _ROUNDING * (distances + np.abs(corners) @ np.abs(normals).T)
    rounding += _INSIDE_ROUNDING * np.tile(form.inside / room, 2)
    feasible = (gaps > -rounding).all(axis=1)
    touches, first = np.unique((gaps < rounding)[feasible], axis=0, return_index=True)
    vertices = form.inside + (corners[feasible][first] @ null_space.T) * room
    return np.where(touches[:, :size], lower, np.where(touches[:, size:], upper, vertices)), touches


def _flags(vertices: Floats, touches: Mask, dimension: int) -> Floats | None:
    """The centres of each flag's faces, shaped (flag, face, unit). None if rounding has blurred the faces."""
    Face = frozenset[int]
    bounds = [frozenset(np.flatnonzero(bound).tolist()) for bound in touches.T]
    numbers: dict[Face, int] = {}

    @cache
    def facets(face: Face) -> list[Face]:
        cuts = {face & bound for bound in bounds} - {face, frozenset()}
        return [cut for cut in cuts if not any(cut < other for other in cuts)]

    def chains(face: Face, above: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        chain = (numbers.setdefault(face, len(numbers)), *above)
        if not facets(face):
            yield chain
        for facet in facets(face):
            yield from chains(facet, chain)

    flags = list(islice(chains(frozenset(range(len(vertices))), ()), _FLAGS))
    if len(flags) == _FLAGS or any(len(flag) != dimension + 1 for flag in flags):
        return None
    return np.array([vertices[list(face)].mean(axis=0) for face in numbers])[np.array(flags)]


class _Simplices:
    def __init__(self, form: StandardForm, centres: Floats) -> None:
        self.centres, self.powers = centres, form.units.shape - 1
        self.dimension = dimension = form.dimension
        edges = np.diff(centres, axis=1) / form.room(form.inside)
        triangle = np.asarray(np.linalg.qr(edges.transpose(0, 2, 1), mode="r"))
        self.log_volume = np.log(np.abs(triangle.diagonal(axis1=1, axis2=2)) + _TINY).sum(axis=1)
        # Coordinate j has the weight s^(shape - 1), from the vanishing units and the Jacobian.
        vanishing = centres[:, :-1] == 0
        self.shapes = vanishing @ form.units.shape + (np.arange(dimension, 0, -1) - vanishing.sum(axis=2))
        if self.shapes.min() <= 0:
            raise SteelyardError(
                "The law does not exist: the constraints tie together components whose alphas are so small that "
                "the density has an infinite integral where they vanish. Raise those alphas, or merge the components."
            )

    def integrate(self, flags: Ints, order: int) -> tuple[Floats, Floats]:
        """The log of each simplex's mass, and its mean, with `order` nodes along each coordinate."""
        centres, count = self.centres[flags], len(flags)
        distinct, which = np.unique(self.shapes[flags], return_inverse=True)
        rules = np.array([_jacobi(shape, int(order)) for shape in distinct])[which.reshape(count, -1)]
        smooth, log_mass = centres[:, -1, :, None], np.zeros((count, 1))
        for j in reversed(range(self.dimension)):
            centre = centres[:, j, :, None, None]
            smooth = np.where(centre == 0, 1, rules[:, None, j, 0, :, None]) * (smooth[:, :, None] - centre)
            smooth += centre
            smooth = smooth.reshape(count, len(self.powers), -1)
            log_mass = (rules[:, j, 1, :, None] + log_mass[:, None]).reshape(count, -1)
        log_mass += self.powers @ np.log(smooth, out=smooth)
        peak = log_mass.max(axis=1)
        mass = np.exp(log_mass - peak[:, None])
        total, mean = mass.sum(axis=1), centres[:, 0].copy()
        for j in range(self.dimension):
            mass = (rules[:, j, 0, None] @ mass.reshape(count, order, -1))[:, 0]
            mean += (mass.sum(axis=1) / total)[:, None] * (centres[:, j + 1] - centres[:, j])
        return self.log_volume[flags] + peak + np.log(total), mean


@lru_cache(maxsize=4096)
def _jacobi(shape: float, order: int) -> Floats:
    """The nodes and log weights for s^(shape - 1) on [0, 1], from the recurrence of its polynomials."""
    if whole := max(int(shape) - _HIGHEST_POWER, 0):
        # A high power would crowd the nodes at 1, though the rest of the density may pull its mass away.
        nodes, log_weights = _jacobi(shape - whole, order)
        return np.array([nodes, log_weights + whole * np.log(nodes)])
    j = np.arange(1, order)
    even = 2 * j - 1 + shape
    diagonal = np.append(shape / (shape + 1), 0.5 + (shape - 1) ** 2 / (2 * even * (even + 2)))
    off_diagonal = j * (j - 1 + shape) / (even * np.sqrt((even + 1) * (2 * j - 2 + shape)))
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(off_diagonal, -1))
    return np.array([nodes, np.log(vectors[0] ** 2 / shape + _TINY)])
