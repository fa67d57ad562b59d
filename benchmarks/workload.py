"""The sample that every tool is given, stored so that Python and R load it without parsing.

Five margins of 2 to 10 levels, two lognormal totals, lognormal design weights, strata of 10 clusters of 20 to 50
rows, and 20 domains. The targets come from weight ratios between 0.4 and 2.5.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

MARGINS = {"m2": 2, "m4": 4, "m6": 6, "m8": 8, "m10": 10}
DOMAINS = 20


def generate(rows: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The columns, with categories as codes, and the rest of the task: their labels, the targets and the options."""
    rng = np.random.default_rng(rows)
    psu = np.repeat(np.arange(rows // 20 + 1), rng.integers(20, 51, rows // 20 + 1))[:rows]
    sizes = MARGINS | {"dom": DOMAINS}
    columns: dict[str, Any] = {name: rng.integers(0, size, rows) for name, size in sizes.items()}
    columns |= {"h": np.minimum(psu // 10, max((psu[-1] + 1) // 10 - 1, 0)), "psu": psu}
    columns |= {name: rng.lognormal(0, sd, rows) for name, sd in (("x1", 1), ("x2", 1.5), ("d", 0.4))}
    columns["d"] *= 100
    columns["y"] = (1 + columns["x1"]) * rng.lognormal(0, 0.5, rows) * rng.lognormal(0, 0.2, psu[-1] + 1)[psu]
    lean = sum(rng.normal(0, 0.35, size)[columns[name]] for name, size in MARGINS.items())
    lean = lean + 0.2 * np.log(columns["x1"]) - 0.1 * np.log(columns["x2"]) + rng.normal(-0.9, 0.5, rows)
    weights = columns["d"] * (0.4 + 2.1 / (1 + np.exp(-lean)))
    labels = {name: [f"level{code:02}" for code in range(size)] for name, size in sizes.items()}
    return columns, {
        "rows": rows,
        "columns": {name: column.dtype.kind for name, column in columns.items()},
        "labels": labels,
        "size": weights.sum(),
        "counts": {name: dict(zip(labels[name], np.bincount(columns[name], weights))) for name in MARGINS},
        "totals": {name: weights @ columns[name] for name in ("x1", "x2")},
        "bounds": [0.3, 3.0],
        "replicates": 200,
    }


def save(folder: Path, columns: dict[str, np.ndarray], spec: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "spec.json").write_text(json.dumps(spec))
    for name, column in columns.items():
        column.astype("i4" if column.dtype.kind == "i" else "f8").tofile(folder / name)


def load(folder: Path, library: str) -> tuple[Any, dict[str, Any]]:
    spec = json.loads((folder / "spec.json").read_text())
    types = {"i": "i4", "f": "f8"}
    columns = {name: np.fromfile(folder / name, types[kind]) for name, kind in spec["columns"].items()}
    return frame(columns, spec["labels"], library), spec


def frame(columns: dict[str, np.ndarray], labels: dict[str, list[str]], library: str) -> Any:
    """A "pandas" or "polars" frame, in which the labelled columns are categorical."""
    if library == "pandas":
        import pandas as pd

        coded = {name: pd.Categorical.from_codes(columns[name], levels) for name, levels in labels.items()}
        return pd.DataFrame(columns | coded)
    import polars as pl

    coded = {
        name: pl.Series(levels, dtype=pl.Enum(levels)).gather(columns[name])
        for name, levels in labels.items()
    }
    return pl.DataFrame(columns | coded)
