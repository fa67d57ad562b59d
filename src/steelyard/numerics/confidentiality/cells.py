"""All the published sums of one quantity, from however many tables, as one problem of suppression.

Rows that no table tells apart form a part, and each cell is a sum of parts. Cells with the same rows are one cell.
What is left of a cell when another table's cells within it are subtracted is a cell too, though nobody prints it: the
units outside a subpopulation, say, or those between the limits of two sets of age bands.

Variances add up over strata as totals do, so the standard errors of a margin and its published cells could give a
suppressed cell's, and with its weight its value. They are protected as a second table, of the sums of (1 - f)(w y)^2.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy import sparse

from steelyard.numerics.confidentiality.sensitivity import Rules, concentration_ranges
from steelyard.numerics.confidentiality.suppression import NOBODY, Problem
from steelyard.numerics.core.arrays import Floats, Ints, Mask, cross, divide, per, sums
from steelyard.numerics.estimands.domains import Domains


@dataclass(frozen=True)
class Layer:
    """Cells that share no row. Those of the layers of one `family` share none either.

    `estimates` numbers the estimate that each cell is withheld with. Unless the layer `reveals` its sums, it is only
    withheld along with them. A layer with no estimates is known from elsewhere. Only layers of one `subject` are
    subtracted from each other. A cell that is not `whole` holds just the respondents who gave one answer.
    """

    domains: Domains
    estimates: Ints | None
    subject: Hashable = None
    family: Hashable = None
    reveals: bool = True
    whole: bool = True


@dataclass(frozen=True)
class Quantity:
    """By row. Without `values` it is a count. `answered` is False where the value was imputed."""

    weights: Floats
    values: Floats | None
    answered: Mask
    contributor: Ints
    fraction: Floats | float  # the sampling fraction


def fingerprints(domains: Domains, keys: Ints) -> Ints:
    """A number for each domain's set of rows, from a random 64-bit key for each row."""
    found, inside = np.zeros(domains.count, np.uint64), domains.inside
    np.add.at(found, _codes(domains)[inside], keys[inside])
    return found


def row_keys(rows: int) -> Ints:
    return np.random.default_rng(0).integers(1 << 64, size=rows, dtype=np.uint64)


def _codes(domains: Domains) -> Ints:
    """Each row's domain, or their number for a row outside them all."""
    return np.where(domains.inside, 0 if domains.codes is None else domains.codes, domains.count)


class Cells:
    """`of_layers` has the cell of each domain of each layer. `sensitive` adds cells, by their fingerprints."""

    def __init__(
        self, quantity: Quantity, layers: Sequence[Layer], rules: Rules, keys: Ints, sensitive: Ints
    ) -> None:
        self.quantity, self.layers, self.rules = quantity, layers, rules
        self._part = np.zeros(len(keys), np.intp)
        for layer in layers:
            counts = [int(self._part.max()) + 1, layer.domains.count + 1]
            self._part = cross([self._part, _codes(layer.domains)], counts)[0]
        self._parts = int(self._part.max()) + 1
        prints = [fingerprints(layer.domains, keys) for layer in layers]
        distinct, first, cell = np.unique(np.concatenate(prints), return_index=True, return_inverse=True)
        self.of_layers = np.split(cell, np.cumsum([len(each) for each in prints])[:-1])
        printed = sparse.vstack([self._matrix(layer.domains) for layer in layers], format="csr")[first]
        whole = self._tally(len(first), [layer.whole for layer in layers]) > 0
        unprinted = self._remainders(printed, whole)
        cells = sparse.vstack([printed, unprinted], format="csr")
        judged = np.append(whole | (not rules.counts_zeros), np.ones(unprinted.shape[0], bool))
        forced = np.append(np.isin(distinct, sensitive), np.zeros(unprinted.shape[0], bool))
        above, below = self._ranges(cells, judged, forced)
        kept = np.flatnonzero((np.arange(len(above)) < len(first)) | (above > 0))
        self.problem = self._problem(cells[kept], above[kept], below[kept])

    def _matrix(self, domains: Domains) -> sparse.csr_array:
        """Domains by parts."""
        domain = per(self._part, _codes(domains))
        parts = np.flatnonzero(domain < domains.count)
        return sparse.csr_array((np.ones(len(parts)), (domain[parts], parts)), (domains.count, self._parts))

    def _tally(self, count: int, chosen: Sequence[bool]) -> Floats:
        """How often each cell occurs in the chosen layers."""
        weights = np.repeat(chosen, [len(cells) for cells in self.of_layers])
        return sums(np.concatenate(self.of_layers), weights, count)

    def _remainders(self, cells: sparse.csr_array, whole: Mask) -> sparse.csr_array:
        """For each cell and family: the cell less that family's cells within it, if that leaves anything."""
        subjects: dict[Hashable, dict[Hashable, list[Ints]]] = {}
        for layer, own in zip(self.layers, self.of_layers):
            if layer.reveals:
                own = own[whole[own] | (not self.rules.counts_zeros)]
                subjects.setdefault(layer.subject, {}).setdefault(layer.family, []).append(own)
        found, size = [cells[:0]], np.diff(cells.indptr)
        for families in subjects.values():
            members = {tuple(np.unique(np.concatenate(family)).tolist()) for family in families.values()}
            outer = cells[sorted(set().union(*members))]
            for inner in (np.array(each) for each in sorted(members) if each):
                within = outer @ cells[inner].T
                within.data = 1.0 * (within.data == size[inner][within.indices])
                rest = (outer - within @ cells[inner]).tocsr()
                rest.eliminate_zeros()
                left = np.diff(rest.indptr)
                found.append(rest[np.flatnonzero((left > 0) & (left < np.diff(outer.indptr)))])
        return sparse.vstack(found, format="csr")

    def _by_contributor(self, values: Floats | Mask) -> sparse.csr_array:
        """Parts by contributors, filled where the sum is not 0."""
        rows, contributor = np.flatnonzero(values), self.quantity.contributor
        shape = self._parts, int(contributor.max()) + 1
        return sparse.csr_array((1.0 * values[rows], (self._part[rows], contributor[rows])), shape)

    @property
    def _amounts(self) -> Floats:
        values = self.quantity.values
        return np.abs(self.quantity.weights * (1 if values is None else values))

    def _ranges(self, cells: sparse.csr_array, judged: Mask, forced: Mask) -> tuple[Floats, Floats]:
        """How far above and below its value each cell must stay uncertain: 0 unless it is sensitive."""
        rules, quantity, amounts = self.rules, self.quantity, self._amounts
        total = cells @ sums(self._part, amounts, self._parts)
        rows = cells @ sums(self._part, None, self._parts)
        counted = quantity.answered & (rules.counts_zeros | (amounts > 0))
        count = np.diff((cells @ self._by_contributor(counted)).indptr)
        if not rules.counts_zeros:  # a cell of zeros has no contributors, and is judged by its respondents
            count = np.where(
                total > 0, count, np.diff((cells @ self._by_contributor(quantity.answered)).indptr)
            )
        few = judged & (rows > 0) & (count < rules.least_count)
        needed = np.zeros(len(total))
        if quantity.values is not None and rules.looks_at_sizes:
            own = np.abs(quantity.values) * np.minimum(np.abs(quantity.weights), 1)
            both = [(cells @ self._by_contributor(each)).sorted_indices() for each in (amounts, own)]
            needed = concentration_ranges(rules, *both)
        # A cell of zeros must be able to hold some of a usual contribution.
        usual = np.median(amounts[amounts > 0]) if amounts.any() else 1.0
        least = rules.protection / 100 * np.where(total > 0, total, usual)
        reach = np.where(few | forced | (needed > 0), np.maximum(needed, least), 0)
        if quantity.values is not None:
            return reach, reach
        # A small count must not be known to be small.
        return np.maximum(reach, few * (rules.least_count - count) * divide(total, rows)), reach

    def _problem(self, cells: sparse.csr_array, above: Floats, below: Floats) -> Problem:
        count, size = cells.shape[0], np.diff(cells.indptr)
        held = sums(self._part, self._amounts, self._parts)
        total, room = cells @ held, held
        if self.quantity.values is None:  # a reader knows that a withheld cell holds somebody
            is_cell = (size == 1) @ cells > 0
            room = held * (1 - is_cell / sums(self._part, None, self._parts))
        known = self._tally(count, [layer.estimates is None for layer in self.layers]) > 0
        lost = self._tally(count, [layer.estimates is not None and layer.reveals for layer in self.layers])
        # Few estimates are to be lost. Of those, cells go before margins, and small values before large ones.
        rank = np.argsort(np.argsort(total, kind="stable")) / count
        cost = lost * (1 + np.log2(np.maximum(size, 1))) * (1 + rank / 2)
        # A reader may know which parts are 0, unless that is itself the secret.
        rises = (held > 0) | (((above > 0) & (total == 0)) @ cells > 0)
        contributor = self.quantity.contributor
        owner = np.full(self._parts, NOBODY)
        contributes = (self._amounts > 0) | (held == 0)[self._part]
        owner[self._part[contributes]] = contributor[contributes]
        owner[self._part[contributes & (contributor != owner[self._part])]] = NOBODY
        return Problem(cells, above, below, cost, known, room, rises, owner)

    def of_variances(self, hidden: Mask) -> Problem:
        """The problem of the standard errors, once these cells are suppressed."""
        problem, amounts = self.problem, self._amounts
        held = sums(self._part, np.maximum(1 - self.quantity.fraction, 0) * amounts**2, self._parts)
        share = np.minimum(divide(problem.above, problem.cells @ sums(self._part, amounts, self._parts)), 1)
        if (
            self.quantity.values is None
        ):  # a count's variance gives the count, so a secondary one needs cover too
            share = np.maximum(
                share, hidden * divide(1 / 2, problem.cells @ sums(self._part, None, self._parts))
            )
        variance = problem.cells @ held
        return replace(
            problem,
            above=((1 + share) ** 2 - 1) * variance,
            below=(1 - (1 - share) ** 2) * variance,
            cost=problem.cost * ~hidden,
            known=np.zeros(len(hidden), bool),
            room=held,
            rises=held > 0,
        )
