"""One replicate of a sample, as the weighting steps see it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask

type Values = Mapping[str, Floats]  # the columns that steps have changed, by name


@dataclass(frozen=True)
class Replicate:
    """One replicate's multipliers of the design weights and of response. With neither, it is the sample itself."""

    factor: Floats | None = None
    response: Floats | None = None
    present: Mask | None = None  # the rows that have a weight in the sample itself, if not all do
    seed: int = 0
    jitter: float = 0.0  # how many of their standard errors the estimated targets move, up or down

    def responding(self, weights: Floats) -> Floats:
        return weights if self.response is None else weights * self.response

    def scaled(self, values: Floats) -> Floats:
        return values if self.factor is None else values * self.factor

    def copies(self, weights: Floats) -> Floats:
        """How many sampled units each row stands for."""
        return self.scaled((weights > 0).astype(float))

    def halved(self) -> Replicate:
        """Half the way to the sample itself."""
        in_sample = 1 if self.present is None else self.present
        factor = None if self.factor is None else (in_sample + self.factor) / 2
        response = None if self.response is None else (1 + self.response) / 2
        return replace(self, factor=factor, response=response, jitter=self.jitter / 2)

    def noise(self, variance: Floats) -> Floats:
        """This replicate's errors in targets of these variances."""
        return self.jitter * np.sqrt(variance) * random_signs(np.random.default_rng(self.seed), len(variance))


FULL_SAMPLE = Replicate()


def random_signs(rng: np.random.Generator, count: int) -> Floats:
    return rng.integers(0, 2, count) * 2.0 - 1
