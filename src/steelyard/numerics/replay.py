"""Running the weighting steps again on each replicate."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from steelyard.numerics.arrays import Floats, Mask
from steelyard.numerics.calibration import Calibration
from steelyard.numerics.estimands import Estimand
from steelyard.numerics.newton import NoSolution
from steelyard.numerics.resampling import Draw, Scheme
from steelyard.numerics.response import Drop, Propensity, Transfer

HALVINGS = 10
_BLOCK = 500_000  # rows times replicates in one task

Outcome = tuple[Floats | None, int]
"""A replicate's result, or None if no halving helped, and the number of halvings."""


@dataclass(frozen=True)
class Replay:
    """A replicate that cannot be weighted is moved halfway to the sample until it can.

    Its deviation then counts double for each halving, as with Fay's factor, so no replicate is dropped.
    """

    design: Floats
    operations: Sequence[Drop | Transfer | Propensity | Calibration]
    respondent: Mask
    final: Floats
    scheme: Scheme
    estimands: Sequence[Estimand] = ()

    @cached_property
    def _jitter(self) -> float:
        return float(self.scheme.scales.sum() ** -0.5)

    @cached_property
    def _has_others(self) -> bool:
        """Whether any row with a weight is no respondent."""
        return bool(self.design[~self.respondent].any())

    @cached_property
    def blocks(self) -> list[range]:
        """The replicates of each task. They do not depend on the workers, so neither does any rounding."""
        count, size = len(self.scheme.scales), min(max(_BLOCK // len(self.design), 1), 50)
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def weights(self, block: int) -> list[Outcome]:
        """The final weights of a block of replicates."""
        draws = [
            replace(self.scheme.draw(index), seed=index, jitter=self._jitter) for index in self.blocks[block]
        ]
        outcomes: list[Outcome] = [(None, HALVINGS)] * len(draws)
        waiting = dict(enumerate(draws))
        for halvings in range(HALVINGS + 1):
            for position, weights in self._weighted(waiting).items():
                outcomes[position] = weights * self.respondent if self._has_others else weights, halvings
                del waiting[position]
            if not (waiting := {position: draw.halved() for position, draw in waiting.items()}):
                break
        return outcomes

    def _weighted(self, draws: dict[int, Draw]) -> dict[int, Floats]:
        """The weights of those draws that get through every step."""
        current = {position: draw.scaled(self.design) for position, draw in draws.items()}
        for operation in self.operations:
            before, current = current, {}
            together = (
                operation.apply_together([*before.values()]) if isinstance(operation, Calibration) else []
            )
            for (position, weights), ready in zip_longest(before.items(), together):
                with suppress(NoSolution):
                    current[position] = operation.apply(weights, draws[position]) if ready is None else ready
        return current

    def estimates(self, block: int) -> list[Outcome]:
        """Every estimand's values, end to end, in a block of replicates."""
        return [(None if w is None else self._estimated(w), halvings) for w, halvings in self.weights(block)]

    def _estimated(self, weights: Floats) -> Floats:
        """Where the replicate has emptied a domain, its values come from halfway to the sample."""
        values = self._values(weights)
        if (lost := np.isnan(values) & ~np.isnan(self.centre)).any():
            return np.where(lost, 2 * self._values((weights + self.final) / 2) - self.centre, values)
        return values

    def _values(self, weights: Floats) -> Floats:
        return np.concatenate([estimand.value(weights) for estimand in self.estimands])

    @cached_property
    def centre(self) -> Floats:
        """The estimands' values in the sample itself."""
        return self._values(self.final)
