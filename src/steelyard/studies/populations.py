"""The three populations of Meeden, Almquist and Geyer's section 4."""

from typing import Any

import numpy as np
import polars as pl

from steelyard.survey.data import checks

SIZE = 10_000
LOG_MEAN, LOG_SD = np.e**0.5 / 2, (np.e**2 - 2 * np.e) ** 0.5 / 2


def populations(rng: Any = 1, *, size: int = SIZE) -> pl.DataFrame:
    """One row for each unit, sorted by a lognormal x.

    y1: 8 x^2, with normal noise of standard deviation 0.4.
    y2: 1000 (2 - x)^2 up to x = 2, and 4 (x - 2)^2 above. The paper states no noise, so it gets that of y1.
    y3: 1.5 x, with noise of 3.
    response: the chance of responding. It falls from 0.4 to 0.2, gets noise of 0.05, and is rescaled to that range.
    v: the size to which the second design is proportional, from 0.3 to 0.8.
    """
    generator, size = np.random.default_rng(checks.seed(rng)), checks.whole("size", size, 2)
    x = np.sort(generator.lognormal(LOG_MEAN, LOG_SD, size))
    response = generator.normal(np.linspace(0.4, 0.2, size), 0.05)
    return pl.DataFrame(
        {
            "x": x,
            "y1": generator.normal(8 * x**2, 0.4),
            "y2": generator.normal(np.where(x <= 2, 1000, 4) * (x - 2) ** 2, 0.4),
            "y3": generator.normal(1.5 * x, 3),
            "response": 0.2 + 0.2 * (response - response.min()) / np.ptp(response),
            "v": np.linspace(0.3, 0.8, size),
        }
    )
