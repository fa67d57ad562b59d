"""Generated samples that several test files use."""

import numpy as np
import polars as pl

import steelyard as sy

STATUS = {"R": "respondent", "N": "nonrespondent", "I": "ineligible", "U": "unknown"}


def survey(n=240, seed=0):
    """Four strata of six clusters, skewed x, unequal weights, four outcomes and households of two."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.7, n)
    status = rng.choice(list(STATUS), n, p=[0.65, 0.2, 0.07, 0.08])
    return pl.DataFrame(
        {
            "h": np.arange(n) * 4 // n,
            "psu": np.arange(n) * 24 // n,
            "home": np.arange(n) // 2,
            "N1": np.full(n, 15),
            "N2": np.full(n, n // 8),
            "d": rng.lognormal(2, 0.3, n),
            "g": rng.choice(list("abc"), n),
            "k": rng.integers(1, 3, n),
            "dom": rng.choice(list("vwxyz"), n),
            "x": x,
            "z": rng.normal(5, 1, n),
            "y": x * rng.lognormal(1, 0.4, n),
            "s": status,
            "r": status == "R",
        }
    )


def near_targets(df, **more):
    """Targets a little away from the design-weighted totals."""
    moved = df.with_columns(w=pl.col("d") * (1 + 0.1 * (pl.col("g") == "a") + 0.02 * pl.col("x")))
    counts = {
        name: dict(moved.group_by(name).agg(pl.col("w").sum()).sort(name).iter_rows()) for name in ("g", "k")
    }
    return sy.Targets(
        **{"counts": counts, "totals": {"x": (moved["w"] * moved["x"]).sum()}, "covers": "frame"} | more
    )


def skewed_population(size=5000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0.8, 0.7, size)
    columns = {
        "x": x,
        "curved": 8 * x**2 + rng.normal(0, 1, size),
        "straight": 1.5 * x + rng.normal(0, 3, size),
    }
    return pl.DataFrame(columns | {"region": rng.integers(0, 3, size), "village": rng.integers(0, 400, size)})
