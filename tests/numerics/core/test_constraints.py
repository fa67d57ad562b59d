"""Each product of the constraint matrix against its dense formula, with small and with sparse tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from steelyard.numerics.core import constraints
from steelyard.numerics.core.arrays import cross
from steelyard.numerics.core.constraints import ConstraintMatrix, Margin, whitening

N = 90


def build(rng, levels, valued, dense):
    margins = [Margin(rng.integers(0, k, N), k, rng.normal(size=N) if valued else None) for k in levels]
    rows = rng.normal(size=(dense, N))
    blocks = [
        (m.codes == np.arange(m.levels)[:, None]) * (1.0 if m.values is None else m.values) for m in margins
    ]
    return ConstraintMatrix.from_margins(margins, rows), np.vstack([*blocks, rows])


@pytest.fixture(params=[1 << 18, 1], ids=["small", "sparse"], autouse=True)
def _table_kind(request, monkeypatch):
    monkeypatch.setattr(constraints, "SMALL_TABLE", request.param)


KINDS = [((), False, 3), ((3, 4), False, 2), ((5,), False, 0), ((2, 3), True, 1)]


@pytest.mark.parametrize("kind", KINDS)
def test_products(kind):
    rng = np.random.default_rng(1)
    matrix, a = build(rng, *kind)
    w, basis, groups = rng.normal(size=N), rng.normal(size=(len(a), 4)), rng.integers(0, 4, N)
    close = lambda ours, theirs: assert_allclose(ours, theirs, atol=1e-11)  # noqa: E731
    close(matrix.dot(w), a @ w)
    close(matrix.magnitude(w), abs(a) @ abs(w))
    close(matrix.tilt(basis), a.T @ basis)
    close(matrix.gram(w), (a * w) @ a.T)
    close(matrix.norms(basis), ((a.T @ basis) ** 2).sum(axis=1))
    close(matrix.take(w > 0).toarray(), a[:, w > 0])
    close(matrix.rows(basis[:, 0] > 0).toarray(), a[basis[:, 0] > 0])
    close(matrix.grouped(groups, 4, w).toarray(), (a * w) @ np.eye(4)[groups])
    close(matrix.spread(groups).toarray(), a[:, groups])
    close(matrix.tilt_within(basis, groups), (a.T @ basis)[np.arange(N), groups])
    for other_kind in KINDS:
        other, b = build(rng, *other_kind)
        close(matrix.cross(other, w), (a * w) @ b.T)
    if kind[2]:
        close(matrix.with_slacks(np.array([len(a) - 1])).toarray(), np.column_stack([a, -np.eye(len(a))[-1]]))


def test_whitening_drops_redundant_rows_at_any_scale():
    _, a = build(np.random.default_rng(2), (3, 4), False, 2)
    a = a * np.geomspace(1e-9, 1e12, len(a))[:, None]
    basis = whitening(a @ a.T)
    assert_allclose(basis.T @ a @ a.T @ basis, np.eye(8), atol=1e-10)


@pytest.mark.parametrize("counts", [(3, 4), (300, 300, 2), (2**40, 2**40, 5)])
def test_crossing_codes(counts):
    rng = np.random.default_rng(3)
    codes = [rng.choice(rng.integers(0, count, 3), 200) for count in counts]
    cell, levels = cross(codes, counts)
    expected, inverse = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    assert (cell == inverse).all() and (np.column_stack(levels) == expected).all()
