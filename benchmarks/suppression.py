"""Cell suppression on random tables: what an independent linear program recovers, what is lost, and the time.

python benchmarks/suppression.py [tables of each shape]
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import steelyard as sy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from audit import audit, random_units

# The shape, the mean number of units in a cell, and the share of the tables that are made of it.
SHAPES = [((6, 5), 8, 1), ((20, 10), 15, 0.5), ((4, 4, 3), 15, 1), ((8, 6, 4), 25, 0.2)]
LARGE = [((100, 50), 10), ((20, 10, 5), 12)]  # only timed


def timed(shape: tuple[int, ...], per_cell: float, seed) -> tuple:
    df = random_units(np.random.default_rng(seed), shape, per_cell)
    estimates = sy.Sample(df, weight="w").total("y", by=df.columns[:-2], margins=True)
    start = time.process_time()
    publication = sy.publish(estimates)
    return df, publication, time.process_time() - start


def main(tables: int = 40) -> None:
    print(
        "| Shape | Tables | Cells | Sensitive | Secondary | Secondary margins | Pinned | CPU seconds a table |"
    )
    print("| --- |" + " ---: |" * 7)
    for shape, per_cell, share in SHAPES:
        total, seconds, count = Counter(), 0.0, max(round(share * tables), 1)
        for seed in range(count):
            df, publication, taken = timed(shape, per_cell, [seed, *shape])
            seconds += taken
            total.update(vars(audit(df, publication.tables)))
        shares = (f"{total[key] / total['cells']:.1%}" for key in ("sensitive", "secondary", "margins_lost"))
        pinned = total["printed"] + total["pinned"] + total["pinned_for_contributor"]
        cells = [
            " × ".join(map(str, shape)),
            count,
            f"{total['cells']:,}",
            *shares,
            pinned,
            f"{seconds / count:.2f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    for shape, per_cell in LARGE:
        _, publication, seconds = timed(shape, per_cell, 1)
        print(shape, f"{seconds:.0f} s.", *publication.notes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
