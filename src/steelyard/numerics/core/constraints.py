"""The constraint matrix A, with one row a target and one column a unit.

Units that agree in every categorical margin share a *cell*. The categorical rows are stored once a cell, in
`table`, and the numeric rows once a unit, in `dense`, so that column i of A is

    a_i = (table[:, cell[i]], dense[:, i]).

The table is an array while it is small and a sparse matrix otherwise, so no cost grows as rows times levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.linalg.lapack import dpstrf, dtrtri
lazy from scipy.sparse import csc_array, vstack

from steelyard.numerics.core.arrays import Floats, Ints, Mask, chunks, compact, cross, divide, sums

SMALL_TABLE = 1 << 18  # entries, or 2 MB: up to here an array is quicker than a sparse matrix
_PIVOT, _PIVOT_BY_ROW = 1e-12, 1e-15  # a pivot below the first, plus the second for each row, is rounding


@dataclass(frozen=True)
class Margin:
    """Rows of A that sum `values`, or count units, within each level of a code."""

    codes: Ints
    levels: int
    values: Floats | None = None


def assemble(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> Any:
    """A matrix from its entries, which add up where they repeat: an array if small, else sparse."""
    if shape[0] * shape[1] <= SMALL_TABLE:
        return sums(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)
    return _sparse((values, (rows, columns)), shape)


def _sparse(entries: Any, shape: tuple[int, int] | None = None) -> Any:
    return csc_array(entries, shape=shape)


def _scaled(table: Any, weights: Floats) -> Any:
    """The table with each column multiplied by its weight."""
    if isinstance(table, np.ndarray):
        return table * weights
    table = table.tocsc()
    return _sparse(
        (table.data * weights.repeat(np.diff(table.indptr)), table.indices, table.indptr), table.shape
    )


def full(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@dataclass(frozen=True)
class ConstraintMatrix:
    dense: Floats
    table: Any = field(default_factory=lambda: np.zeros((0, 1)))
    cell: Ints | None = None  # None: each unit is its own cell, or there is no table

    @classmethod
    def from_margins(cls, margins: Sequence[Margin], dense: Floats) -> ConstraintMatrix:
        """The margins' rows, in order, above the dense rows."""
        if not margins:
            return cls(dense)
        cell: Ints | None = None
        codes = [margin.codes for margin in margins]
        if all(margin.values is None for margin in margins):
            cell, codes = cross(codes, [margin.levels for margin in margins])
        cells = len(codes[0])
        starts = np.cumsum([0] + [margin.levels for margin in margins])
        rows = np.concatenate([start + code for start, code in zip(starts, codes)])
        values = np.concatenate([np.ones(cells) if m.values is None else m.values for m in margins])
        columns = np.tile(np.arange(cells), len(margins))
        return cls(dense, assemble(rows, columns, values, (int(starts[-1]), cells)), cell)

    @classmethod
    def of_groups(
        cls, codes: Ints, levels: int, groups: Ints, count: int, values: Floats
    ) -> ConstraintMatrix:
        """The sums of the values, with one row a level and one column a group."""
        return cls(np.zeros((0, count)), assemble(codes, groups, values, (levels, count)))

    @property
    def split(self) -> int:
        """The number of rows in the table."""
        return int(self.table.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return self.split + len(self.dense), self.dense.shape[1]

    def by_cell(self, values: Floats) -> Floats:
        """The sum of the units' values in each cell."""
        return values if self.cell is None else sums(self.cell, values, self.table.shape[1])

    def by_unit(self, values: Floats) -> Floats:
        """For each unit, the value of its cell."""
        return values if self.cell is None else values.take(self.cell, axis=0)

    def dot(self, weights: Floats) -> Floats:
        """A w."""
        if not self.split:
            return self.dense @ weights
        if not len(self.dense):
            return self.table @ self.by_cell(weights)
        return np.concatenate([self.table @ self.by_cell(weights), self.dense @ weights])

    @cached_property
    def _absolute(self) -> Any:
        return self.table if self.table.min() >= 0 else abs(self.table)

    def magnitude(self, weights: Floats) -> Floats:
        """|A| |w|: the scale against which a miss in A w is judged."""
        weights = np.abs(weights)
        dense = sum(np.abs(self.dense[:, part]) @ weights[part] for part in chunks(len(weights)))
        return np.append(self._absolute @ self.by_cell(weights) if self.split else [], dense)

    def tilt(self, multipliers: Floats) -> Floats:
        """A' l, for one vector of multipliers or a column each of several."""
        if not self.split:
            return self.dense.T @ multipliers
        out = self.by_unit(self.table.T @ multipliers[: self.split])
        for part in chunks(len(out) if len(self.dense) else 0):
            out[part] += self.dense[:, part].T @ multipliers[self.split :]
        return out

    def gram(self, weights: Floats) -> Floats:
        """A diag(v) A'."""
        out, split = np.zeros((self.shape[0],) * 2), self.split
        for part in chunks(len(weights) if len(self.dense) else 0):
            out[split:, split:] += (self.dense[:, part] * weights[part]) @ self.dense[:, part].T
        if split:
            pooled = self.by_cell(weights)
            if pooled.min(initial=0) >= 0:  # a matrix times its own transpose takes half the work
                left = right = _scaled(self.table, np.sqrt(pooled))
            else:
                left, right = _scaled(self.table, pooled), self.table
            out[:split, :split] = full(left @ right.T)
            scratch = np.empty(len(weights))
            for row, values in enumerate(self.dense, split):
                by_cell = self.by_cell(np.multiply(values, weights, out=scratch))
                out[row, :split] = out[:split, row] = self.table @ by_cell
        return out

    def norms(self, basis: Floats) -> Floats:
        """The squared length of basis' a_i for each unit: with a whitening basis, a_i' H^-1 a_i."""
        top, bottom = basis[: self.split], basis[self.split :]
        out, square = np.empty(self.shape[1]), bottom @ bottom.T
        if self.split:
            own, mixed = np.empty(self.table.shape[1]), 2 * (self.table.T @ (top @ bottom.T)).T
            for part in chunks(len(own), max(1, SMALL_TABLE // max(1, basis.shape[1]))):
                image = self.table[:, part].T @ top
                own[part] = np.einsum("ij,ij->i", image, image)
        for part in chunks(len(out)):
            cells, values = part if self.cell is None else self.cell[part], self.dense[:, part]
            left = square @ values + mixed[:, cells] if self.split else square @ values
            out[part] = np.einsum("ji,ji->i", left, values) + (own[cells] if self.split else 0)
        return np.maximum(out, 0, out=out)

    def take(self, units: Ints | Mask) -> ConstraintMatrix:
        """The columns of some units."""
        dense = np.ascontiguousarray(self.dense[:, units])
        if not self.split:
            return ConstraintMatrix(dense)
        if self.cell is None:
            return ConstraintMatrix(dense, self.table[:, units])
        present, cell = compact(self.cell[units], self.table.shape[1])
        return ConstraintMatrix(dense, self.table[:, present], cell)

    def rows(self, keep: Mask) -> ConstraintMatrix:
        """Some of the constraints."""
        return ConstraintMatrix(self.dense[keep[self.split :]], self.table[keep[: self.split]], self.cell)

    def grouped(self, groups: Ints, count: int, weights: Floats) -> ConstraintMatrix:
        """One column a group of units: the sum of its weighted columns."""
        dense = np.array([sums(groups, row * weights, count) for row in self.dense]).reshape(-1, count)
        if not self.split:
            return ConstraintMatrix(dense)
        cell = np.arange(len(groups)) if self.cell is None else self.cell
        members = assemble(cell, groups, weights, (self.table.shape[1], count))
        if self.split * count <= 8 * SMALL_TABLE and isinstance(self.table, np.ndarray):
            return ConstraintMatrix(dense, self.table @ members)
        return ConstraintMatrix(dense, _sparse(self.table) @ _sparse(members))

    def cross(self, other: ConstraintMatrix, weights: Floats) -> Floats:
        """A diag(v) B', with B another matrix on the same units."""
        if other is self:
            return self.gram(weights)
        blocks = [self.dot(weights * row)[:, None] for row in other.dense]
        if other.split:
            cell = np.arange(len(weights)) if other.cell is None else other.cell
            if self.cell is None and other.cell is None:
                own, right = self, _scaled(other.table, weights).T
            else:
                own, right = self.grouped(cell, other.table.shape[1], weights), other.table.T
            top = [full(own.table @ right)] if own.split else []
            blocks.insert(0, np.vstack([*top, own.dense @ right]))
        return np.hstack(blocks)

    def tilt_within(self, multipliers: Floats, groups: Ints) -> Floats:
        """a_i' l, where l is the column of multipliers that belongs to unit i's group."""
        out = np.zeros(len(groups))
        for values, row in zip(self.dense, multipliers[self.split :]):
            out += values * row.take(groups)
        if not self.split:
            return out
        cell, count = np.arange(len(groups)) if self.cell is None else self.cell, multipliers.shape[1]
        if self.table.shape[1] * count <= 4 * len(groups) + SMALL_TABLE:
            return out + (self.table.T @ multipliers[: self.split]).take(cell * count + groups)
        entries = _sparse(self.table)[:, cell].tocoo()
        return out + sums(
            entries.col, entries.data * multipliers[entries.row, groups[entries.col]], len(groups)
        )

    def spread(self, groups: Ints) -> ConstraintMatrix:
        """The matrix in which each unit has its group's column."""
        return ConstraintMatrix(
            self.dense[:, groups], self.table, groups if self.cell is None else self.cell[groups]
        )

    def with_slacks(self, rows: Ints) -> ConstraintMatrix:
        """One more column for each of the dense rows given, with -1 in that row."""
        extra = -(np.arange(self.split, self.shape[0])[:, None] == rows).astype(float)
        dense = np.hstack([self.dense, extra])
        if not self.split:
            return ConstraintMatrix(dense)
        cells = self.table.shape[1]
        cell = np.arange(cells) if self.cell is None else self.cell
        widen = assemble(np.arange(cells), np.arange(cells), np.ones(cells), (cells, cells + 1))
        return ConstraintMatrix(dense, self.table @ widen, np.append(cell, np.full(len(rows), cells)))

    def tosparse(self) -> Any:
        """A itself, by rows, where each unit is its own cell."""
        return vstack([_sparse(part) for part in (self.table, self.dense) if part.shape[0]], format="csr")

    def toarray(self) -> Floats:
        """A itself. For matrices with few rows or few columns."""
        return np.vstack([self.by_unit(full(self.table).T).T, self.dense]) if self.split else self.dense


def whitening(gram: Floats) -> Floats:
    """A basis W of the independent constraints with W' H W = I, so that W W' inverts H where it can.

    It is the inverse of a pivoted Cholesky factor of H, scaled to a unit diagonal, which drops redundant constraints.
    """
    scale = divide(1.0, np.sqrt(np.abs(gram.diagonal())))
    factor, order, rank, _ = dpstrf(gram * scale * scale[:, None], tol=_PIVOT + _PIVOT_BY_ROW * len(gram))
    basis = np.zeros((len(gram), rank))
    if rank:
        basis[order[:rank] - 1] = np.triu(dtrtri(factor[:rank, :rank])[0])
    return scale[:, None] * basis
