"""balance is given the margins exactly, as a frame with one weighted row for each cell."""

import logging
import math

import pandas as pd
from balance.weighting_methods.rake import rake

FRAME = "pandas"
logging.disable(logging.WARNING)


def raking(df, spec):
    counts = spec["counts"]
    cells = pd.MultiIndex.from_product([list(margin) for margin in counts.values()], names=counts).to_frame(
        False
    )
    sizes = (
        math.prod(cells[name].map(margin) / spec["size"] for name, margin in counts.items()) * spec["size"]
    )
    fit = rake(
        df[list(counts)], df["d"], cells, sizes, transformations=None, convergence_rate=1e-8, rate_tolerance=0
    )
    return fit["weight"].to_numpy()
