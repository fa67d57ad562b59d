import numpy as np
import polars as pl

import steelyard as sy


def test_a_total_that_raking_meets_leaves_the_raked_weights():
    rng = np.random.default_rng(0)
    columns = {"a": rng.integers(0, 2, 2000), "b": rng.integers(0, 2, 2000), "x": rng.uniform(0, 1, 2000)}
    counts = {"a": {0: 4000, 1: 16000}, "b": {0: 5000, 1: 15000}}
    raked = np.full(2000, 10.0)
    for _ in range(50):
        for name, levels in counts.items():
            raked *= (np.array([*levels.values()]) / np.bincount(columns[name], raked))[columns[name]]
    targets = sy.Targets(counts=counts, totals={"x": raked @ columns["x"]})
    fit = sy.Sample(pl.DataFrame(columns | {"d": np.full(2000, 10.0)}), weight="d").calibrate(targets)
    np.testing.assert_allclose(fit.weights, raked, rtol=0.02)
