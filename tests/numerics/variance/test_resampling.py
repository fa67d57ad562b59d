import numpy as np
import polars as pl
import pytest

import steelyard as sy
from steelyard.numerics.variance.resampling import hadamard_order, hadamard_row


@pytest.mark.parametrize("columns", [1, 3, 4, 11, 15, 27, 50, 87])
def test_half_samples_are_balanced(columns):
    order = hadamard_order(columns)
    matrix = np.array([hadamard_row(order, index) for index in range(order)])
    assert columns < order <= columns + 12
    assert (matrix[:, 0] == 1).all() and (matrix.T @ matrix == order * np.eye(order)).all()


def factors(sample, replication):
    replicates = sample.replicate_weights(replication)
    return np.array([*replicates.columns.values()]) / sample.weights, replicates.scales


def test_bootstrap_factors_are_those_of_rao_wu_and_yue():
    sample = sy.Sample(pl.DataFrame({"N": [12] * 3}), fpc="N")
    drawn, _ = factors(sample, sy.Replication("bootstrap", count=50))
    times_drawn = np.arange(3)
    expected = 1 - np.sqrt(0.75) + np.sqrt(0.75) * 3 / 2 * times_drawn
    np.testing.assert_allclose(np.unique(drawn.round(12)), expected)
    np.testing.assert_allclose(drawn.sum(axis=1), 3)


def test_the_bootstrap_has_the_variance_of_the_second_stage():
    """Every cluster has the same total, so all the variance is within them."""
    df = pl.DataFrame({"psu": np.arange(40) // 4, "N1": 20, "N2": 16, "y": np.tile([1.0, 2, 4, 9], 10)})
    variance = 20 / 10 * 10 * 16**2 * (1 - 4 / 16) * np.var([1, 2, 4, 9], ddof=1) / 4
    replication = sy.Replication("bootstrap", count=2000, workers=1)
    total = sy.Sample(df, cluster="psu", fpc=["N1", "N2"]).total("y", variance=replication)
    assert total.se**2 == pytest.approx(variance, rel=4 * np.sqrt(2 / 2000))


def test_fays_factor_is_what_the_dropped_half_keeps():
    sample = sy.Sample(pl.DataFrame({"h": [1, 1, 2, 2, 3, 3]}), strata="h")
    drawn, scales = factors(sample, sy.Replication("fay", fay=0.3))
    np.testing.assert_allclose(np.unique(drawn.round(12)), [0.3, 1.7])
    np.testing.assert_allclose(scales, 1 / (len(drawn) * 0.7**2))


@pytest.mark.parametrize(("rows", "cluster"), [(900, "psu"), (1800, None)])
def test_the_jackknife_of_response_ignores_the_order_of_the_rows(rows, cluster):
    rng = np.random.default_rng(rows)
    df = pl.DataFrame(
        {"psu": np.arange(rows) % 30, "y": rng.lognormal(size=rows), "ok": rng.random(rows) < 0.7}
    )
    df = df.with_columns(N=40 if cluster else 2400)
    errors = [
        sy.Sample(frame, cluster=cluster, fpc="N", respondent="ok").total("y", variance=variance).se
        for frame, variance in [
            (df, sy.Replication("jackknife", workers=1)),
            (df[rng.permutation(rows)], sy.Replication("jackknife", workers=1)),
            (df, "linearization"),
        ]
    ]
    assert errors[1] == pytest.approx(errors[0], rel=1e-9)
    assert errors[2] == pytest.approx(errors[0], rel=0.005)
