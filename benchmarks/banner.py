"""Banner tables: their speed, and how often a letter appears where the columns do not differ.

python benchmarks/banner.py speed
python benchmarks/banner.py null
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import steelyard as sy

BANNER = {"sex": 2, "age": 5, "education": 4, "region": 4, "party": 5}  # 20 columns


def poll(rng, rows, questions, *, blank=0.0, clusters=None, shares=(0.35, 0.3, 0.2, 0.1, 0.05)):
    """No answer depends on the banner. The rows of a cluster tend to answer alike."""
    cluster = np.arange(rows) % (clusters or rows)
    columns = {name: rng.integers(1, count + 1, rows) for name, count in BANNER.items()}
    columns |= {"w": rng.lognormal(0, 0.5, rows), "psu": cluster}
    for number in range(questions):
        own, usual = (rng.choice(len(shares), rows, p=shares) + 1.0 for _ in range(2))
        answers = np.where(rng.random(rows) < 0.25 * bool(clusters), usual[cluster], own)
        columns[f"q{number}"] = np.where(rng.random(rows) < blank, np.nan, answers)
    return pl.DataFrame(columns, nan_to_null=True)


def raked(sample, size):
    margins = {name: dict.fromkeys(range(1, count + 1), size / count) for name, count in BANNER.items()}
    del margins["party"]
    return sample.calibrate(sy.Targets(counts=margins), method="raking")


def speed():
    print("CPU seconds for 200 questions by 20 columns on 10,000 rows: tables, workbook")
    for title, blank, clusters, rake, options in [
        ("weights", 0, None, False, {}),
        ("raked", 0, None, True, {}),
        ("raked, each question with its own base", 0.1, None, True, {}),
        ("the same in 500 clusters", 0.1, 500, True, {}),
        ("raked, all pairs compared", 0.1, None, True, {"compare": "all"}),
        (
            "raked, 200 bootstrap replicates",
            0.1,
            None,
            True,
            {"variance": sy.Replication("bootstrap", count=200, workers=1)},
        ),
        ("calibrated to a numeric total", 0.1, None, "total", {}),
        ("the same, by linearisation", 0.1, None, "total", {"variance": "linearization"}),
    ]:
        df = poll(np.random.default_rng(1), 10_000, 200, blank=blank, clusters=clusters)
        start = time.process_time()
        fit = sy.Sample(df, weight="w", cluster="psu" if clusters else None)
        if rake == "total":
            fit = fit.calibrate(sy.Targets(size=1e6, totals={"age": 3e6}), method="raking")
        elif rake:
            fit = raked(fit, 10_000)
        tables = fit.banner("q*", by=list(BANNER), **options)
        middle = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            tables.to_excel(Path(folder) / "tables.xlsx")
        print(f"{title:42}{middle - start:6.2f}{time.process_time() - middle:6.2f}")


def null(samples=40):
    print("Per cent of the tests that give a letter, with its standard error: robust, linearization")
    for title, rows, clusters, compare, shares in [
        ("2,000 rows", 2000, None, "within", (0.35, 0.3, 0.2, 0.1, 0.05)),
        ("2,000 rows, all pairs and the total", 2000, None, "all", (0.35, 0.3, 0.2, 0.1, 0.05)),
        ("2,000 rows in 30 clusters", 2000, 30, "within", (0.35, 0.3, 0.2, 0.1, 0.05)),
        ("400 rows", 400, None, "within", (0.35, 0.3, 0.2, 0.1, 0.05)),
        ("2,000 rows, an answer of 1%", 2000, None, "within", (0.99, 0.01)),
        ("2,000 rows, an answer of 1%, with the total", 2000, None, "total", (0.99, 0.01)),
    ]:
        rates = np.zeros((samples, 2))
        for number, method in np.ndindex(rates.shape):
            df = poll(np.random.default_rng(number), rows, 20, clusters=clusters, shares=shares)
            fit = raked(sy.Sample(df, weight="w", cluster="psu" if clusters else None), rows)
            variance = ("robust", "linearization")[method]
            tests = fit.banner("q*", by=list(BANNER), compare=compare, variance=variance).differences()
            rates[number, method] = 100 * tests.significant[~np.isnan(tests.se)].mean()
        errors = rates.std(axis=0, ddof=1) / samples**0.5
        print(
            f"{title:46}", *(f"{mean:5.1f} ({error:.1f})" for mean, error in zip(rates.mean(axis=0), errors))
        )


if __name__ == "__main__":
    {"speed": speed, "null": null}[sys.argv[1]]()
