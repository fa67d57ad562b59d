"""How often the tests reject a true null hypothesis at the 5% level, with 30 clusters.

    python benchmarks/rejections.py [--samples 2000] [--designs equal unequal] [--variance robust]

Every outcome has an effect of its cluster, with the correlation 0.15 on the latent scale, and no relation to any
predictor. x and g vary within clusters, and also between them. z and t belong to the cluster: t marks 10 of the 30.
"""

import argparse
from collections import defaultdict

import numpy as np
import polars as pl

import steelyard as sy

CLUSTERS, MEAN_SIZE, CORRELATION = 30, 25, 0.15
DESIGNS = ("equal", "unequal", "stratified", "calibrated")


def drawn(design: str, rng: np.random.Generator) -> sy.Sample:
    """But for the first design, the clusters' sizes have the CV 0.95, and the weights 0.6."""
    is_equal = design == "equal"
    sizes = (
        np.full(CLUSTERS, MEAN_SIZE) if is_equal else 2 + (17 * rng.lognormal(0, 0.8, CLUSTERS)).astype(int)
    )
    cluster = np.arange(CLUSTERS).repeat(sizes)

    def latent(correlation: float = CORRELATION) -> np.ndarray:
        shared, own = rng.normal(size=CLUSTERS)[cluster], rng.normal(size=len(cluster))
        return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own

    def levels(values: np.ndarray, cuts: list[float]) -> np.ndarray:
        return np.array(list("abcd"))[np.digitize(values, cuts)]

    frame = pl.DataFrame(
        {
            "cluster": cluster,
            "stratum": cluster // 2 if design == "stratified" else 0 * cluster,
            "w": np.full(len(cluster), 10.0) if is_equal else 8.6 * np.exp(0.55 * latent(0.3)),
            "x": latent(),
            "z": latent(1),
            "t": levels(rng.permutation(CLUSTERS)[cluster], [20]),
            "g": levels(latent(), [-0.5, 0.2, 0.9]),
            "sex": levels(latent(0), [0]),
            "region": levels(rng.permutation(CLUSTERS)[cluster], [8, 15, 22]),
            "gaussian": latent(),
            "binomial": latent() > 0.5,
            "poisson": rng.poisson(np.exp(0.6 * latent(0.4))),
            "answer": levels(latent(), [-0.4, 0.6]),
        }
    )
    sample = sy.Sample(frame, weight="w", strata="stratum", cluster="cluster")
    if design != "calibrated":
        return sample
    counts = {"sex": dict.fromkeys("ab", 3750), "region": dict.fromkeys("abcd", 1875)}
    return sample.calibrate(sy.Targets(counts=counts), method="raking")


def p_values(fit: sy.Sample, variance: str) -> dict[str, float]:
    found = {}
    for family in ("gaussian", "binomial", "poisson"):
        model = fit.regression(family, ["x", "z", "t", "g"], family=family, variance=variance)
        found |= {f"{family}: {term}": p for term, p in zip(["x", "z", "t"], model.p_value[1:])}
        found[f"{family}: g, 3 df"] = model.test("g").p_value
        found[f"{family}: all, 6 df"] = model.test("x", "z", "t", "g").p_value
        if family == "binomial":
            found["adjusted means: t"] = model.adjusted_means("t").difference("b", "a").p_value
    for a, b in (
        ("binomial", "sex"),
        ("binomial", "t"),
        ("answer", "t"),
        ("answer", "g"),
        ("answer", "region"),
    ):
        found[f"independence: {a}, {b}"] = fit.independence(a, b, variance=variance).p_value
    for y in ("gaussian", "binomial"):
        for by in ("sex", "t"):
            found[f"difference: {y}, {by}"] = (
                fit.mean(y, by=by, variance=variance).difference("a", "b").p_value
            )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--variance", default="robust")
    options = parser.parse_args()
    rates = defaultdict(dict)
    for design in options.designs:
        rng = np.random.default_rng(DESIGNS.index(design))
        found = pl.DataFrame([p_values(drawn(design, rng), options.variance) for _ in range(options.samples)])
        for test in found.columns:
            rates[test][design] = round(100 * (found[test].to_numpy() < 0.05).mean(), 1)
    print(sy.Table.of_rows([{"test": test} | row for test, row in rates.items()]).to_text())
    print(f"The Monte Carlo standard error at 5% is {100 * (0.05 * 0.95 / options.samples) ** 0.5:.2f}.")


if __name__ == "__main__":
    main()
