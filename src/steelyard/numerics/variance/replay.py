"""Running a sample's steps again on each replicate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.variance.resampling import Scheme
from steelyard.numerics.weighting.replicate import Replicate, Values

HALVINGS = 10
_BLOCK_CELLS, _BLOCK_REPLICATES = 500_000, 50  # the most in one task: rows times replicates, and replicates

type Weighted = tuple[Floats, Values]
type Outcome = tuple[
    Floats | None, int
]  # a replicate's result, or None if no halving helped, and the halvings


class Replayable(Protocol):
    def apply_to_all(
        self, samples: Sequence[Weighted], replicates: Sequence[Replicate]
    ) -> list[Weighted | None]:
        """Each replicate after the step, or None for one that the step cannot weight."""


@dataclass(frozen=True)
class Replay:
    """A replicate that cannot be weighted is moved halfway to the sample until it can.

    Its deviation then counts double for each halving, as with Fay's factor, so no replicate is dropped.
    """

    design: Floats
    steps: Sequence[Replayable]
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
        count, size = (
            len(self.scheme.scales),
            min(max(_BLOCK_CELLS // len(self.design), 1), _BLOCK_REPLICATES),
        )
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def _weighted(self, block: int) -> list[tuple[Weighted | None, int]]:
        indices = self.blocks[block]
        waiting = {
            index: replace(self.scheme.draw(index), seed=index, jitter=self._jitter) for index in indices
        }
        done: dict[int, tuple[Weighted | None, int]] = dict.fromkeys(indices, (None, HALVINGS))
        for halvings in range(HALVINGS + 1):
            for index, (weights, values) in self._through_steps(waiting).items():
                done[index] = (weights * self.respondent if self._has_others else weights, values), halvings
                del waiting[index]
            if not (waiting := {index: replicate.halved() for index, replicate in waiting.items()}):
                break
        return list(done.values())

    def _through_steps(self, replicates: dict[int, Replicate]) -> dict[int, Weighted]:
        """Those replicates that get through every step."""
        current: dict[int, Weighted] = {
            index: (each.scaled(self.design), {}) for index, each in replicates.items()
        }
        for step in self.steps:
            after = step.apply_to_all(list(current.values()), [replicates[index] for index in current])
            current = {index: weighted for index, weighted in zip(current, after) if weighted is not None}
        return current

    def weights(self, block: int) -> list[Outcome]:
        """The final weights of a block of replicates."""
        return [(weighted and weighted[0], halvings) for weighted, halvings in self._weighted(block)]

    def estimates(self, block: int) -> list[Outcome]:
        """Every estimand's values, end to end, in a block of replicates."""
        return [
            (weighted and self._estimated(*weighted), halvings)
            for weighted, halvings in self._weighted(block)
        ]

    def _estimated(self, weights: Floats, values: Values) -> Floats:
        """Where the replicate has emptied a domain, its estimates come from halfway to the sample."""
        estimands = [estimand.given(values) for estimand in self.estimands]
        found = _values(estimands, weights)
        if (lost := np.isnan(found) & ~np.isnan(self.centre)).any():
            return np.where(lost, 2 * _values(estimands, (weights + self.final) / 2) - self.centre, found)
        return found

    @cached_property
    def centre(self) -> Floats:
        """The estimands' values in the sample itself."""
        return _values(self.estimands, self.final)


def _values(estimands: Sequence[Estimand], weights: Floats) -> Floats:
    return np.concatenate([estimand.value(weights) for estimand in estimands])
