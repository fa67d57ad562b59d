import leafblower

FRAME = "pandas"


def raking(df, spec):
    shares = {
        name: {level: count / spec["size"] for level, count in counts.items()}
        for name, counts in spec["counts"].items()
    }
    weights = leafblower.harvest(
        df,
        shares,
        start_weights=df["d"].to_numpy(),
        method="raking",
        max_weight=1e3,
        attach_weights=False,
        convergence={"absolute": 1e-9},
    )["weights"]
    return weights * (spec["size"] / weights.sum())
