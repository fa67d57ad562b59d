"""Running the weighting steps again on each replicate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from steelyard.numerics.arrays import Floats, Mask
from steelyard.numerics.estimands import Estimand
from steelyard.numerics.newton import NoSolution
from steelyard.numerics.resampling import Draw, Scheme

HALVINGS = 10


class Operation(Protocol):
    def apply(self, weights: Floats, draw: Draw) -> Floats:
        """The new weights. Raises `NoSolution` if there are none."""


@dataclass(frozen=True)
class Replay:
    """A replicate that cannot be weighted is moved halfway to the sample until it can.

    Its deviation then counts double for each halving, as with Fay's factor, so no replicate is dropped.
    """

    design: Floats
    operations: Sequence[Operation]
    respondent: Mask
    final: Floats
    scheme: Scheme
    estimands: Sequence[Estimand] = ()

    @cached_property
    def _jitter(self) -> float:
        return float(self.scheme.scales.sum() ** -0.5)

    def weights(self, index: int) -> tuple[Floats | None, int]:
        """The replicate's final weights, or None if no halving helps, and the number of halvings."""
        draw = replace(self.scheme.draw(index), seed=index, jitter=self._jitter)
        for halvings in range(HALVINGS + 1):
            weights = draw.scaled(self.design)
            try:
                for operation in self.operations:
                    weights = operation.apply(weights, draw)
            except NoSolution:
                draw = draw.halved()
            else:
                return weights * self.respondent, halvings
        return None, HALVINGS

    def estimates(self, index: int) -> tuple[Floats | None, int]:
        """Every estimand's values in the replicate, end to end.

        Where the replicate has emptied a domain, those values come from halfway to the sample.
        """
        weights, halvings = self.weights(index)
        if weights is None:
            return None, halvings
        values = self._values(weights)
        if (lost := np.isnan(values) & ~np.isnan(self.centre)).any():
            values = np.where(lost, 2 * self._values((weights + self.final) / 2) - self.centre, values)
        return values, halvings

    def _values(self, weights: Floats) -> Floats:
        return np.concatenate([estimand.value(weights) for estimand in self.estimands])

    @cached_property
    def centre(self) -> Floats:
        """The estimands' values in the sample itself."""
        return self._values(self.final)
