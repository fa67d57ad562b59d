"""The means of many outcomes in the columns of a banner, which may overlap. A share is the mean of a 1/0 outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
lazy from scipy.sparse import csc_array, csr_array

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand


@dataclass(frozen=True)
class Columns:
    """The domains of several classifications, end to end, and the pairs of them that are to be compared."""

    groups: Sequence[Domains]
    first: Ints
    second: Ints
    _by_unit: dict[int, tuple[Ints, Any]] = field(default_factory=dict)

    @cached_property
    def places(self) -> list[slice]:
        """Where each classification's columns are."""
        ends = np.cumsum([group.count for group in self.groups]).tolist()
        return [slice(*each) for each in pairwise([0, *ends])]

    @property
    def count(self) -> int:
        return int(self.places[-1].stop)

    @cached_property
    def _entries(self) -> tuple[Ints, Ints]:
        """The column and the row of each membership."""
        rows = [np.flatnonzero(group.inside) for group in self.groups]
        columns = [
            place.start + (np.zeros_like(inside) if group.codes is None else group.codes[inside])
            for group, inside, place in zip(self.groups, rows, self.places)
        ]
        return np.concatenate(columns), np.concatenate(rows)

    @cached_property
    def members(self) -> Any:
        """1 for each row that is in a column: sparse, columns by rows."""
        columns, rows = self._entries
        return csr_array((np.ones(len(rows)), (columns, rows)), (self.count, len(self.groups[0].inside)))

    @cached_property
    def shared(self) -> Any:
        """The same for the rows that both columns of a pair have."""
        return self.members[self.first].multiply(self.members[self.second]).tocsr()

    @cached_property
    def each_row(self) -> Ints:
        """For `totals`, where the rows are the units."""
        return np.arange(self.members.shape[1])

    def totals(self, values: Floats, units: Ints, count: int) -> Floats:
        """The sums of several values a row within each unit: units by columns by values."""
        if id(units) not in self._by_unit:
            columns, rows = self._entries
            entries = np.ones(len(rows)), (units[rows] * self.count + columns, rows)
            self._by_unit[id(units)] = units, csc_array(entries, (count * self.count, len(units)))
        return (self._by_unit[id(units)][1] @ values).reshape(count, self.count, -1)

    def within(self, base: Mask) -> list[Domains]:
        """Each classification, among some rows."""
        return [replace(group, inside=group.inside & base) for group in self.groups]

    def units(self, base: Mask, units: Ints | None, count: int) -> tuple[Floats, Floats]:
        """How many units hold rows of the base in each column, and in either column of each pair."""
        if units is None:
            each, both = self.members @ base, self.shared @ base
        else:
            present = 1.0 * (self.totals(1.0 * base[:, None], units, count)[..., 0] > 0)
            each, both = present.sum(axis=0), (present.T @ present)[self.first, self.second]
        return each, each[self.first] + each[self.second] - both


@dataclass(frozen=True)
class CrossedMeans(Estimand):
    """`y` is rows by outcomes, and 0 outside each outcome's base. `bases` holds those, and `base_of` tells whose."""

    columns: Columns
    bases: Floats
    base_of: Ints

    title = "mean"

    @classmethod
    def of(cls, columns: Columns, outcomes: Sequence[Floats], bases: Sequence[Mask]) -> CrossedMeans:
        """From several arrays of outcomes, each with one base."""
        base_of = np.repeat(np.arange(len(bases)), [each.shape[1] for each in outcomes])
        y = np.ascontiguousarray(np.hstack(outcomes), float)
        return cls(columns.groups[0], y, columns, np.column_stack(bases).astype(float), base_of)

    def value(self, weights: Floats) -> Floats:
        """For each outcome in turn, its mean in every column."""
        members = self.columns.members
        weighted = csr_array((weights[members.indices], members.indices, members.indptr), members.shape)
        if self.y.shape[1] > self.columns.count:  # an array is then quicker, and smaller than y
            weighted = weighted.toarray()
        sizes = (weighted @ self.bases)[:, self.base_of]
        return np.where(sizes != 0, divide(weighted @ self.y, sizes), np.nan).T.ravel()
