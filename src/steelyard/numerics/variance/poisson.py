"""Poisson sampling: each unit is drawn by itself with its own probability p, so the sample's size is random.

The variance of a total is estimated without bias by

    sum (1 - p) T^2,

where T is a unit's weighted total (Särndal, Swensson and Wretman 1992, chapter 3). Nothing is centred and there is no
factor n / (n - 1), so strata play no part in it and none is lone. Replicates have that variance too:

                  factor                                                      scale
    jackknife     0 for one unit, 1 for the others                            1 - p
    bootstrap     1 + sqrt(1 - p) s, with s = 1 or -1 at random               1 / R

The jackknife's squares are centred on the estimate, since every replicate of a positive total falls short of it. The
bootstrap is a generalised one (Beaumont and Patak 2012). Random signs keep its weights positive, and of all
deviations with the variance 1 they add the least noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.variance.resampling import Bootstrap, Jackknife
from steelyard.numerics.variance.stages import Design, Squares, Stage
from steelyard.numerics.weighting.replicate import Replicate, random_signs


class PoissonStage(Stage):
    @cached_property
    def lone(self) -> Mask:
        return np.zeros(len(self.drawn), bool)


@dataclass(frozen=True)
class PoissonDesign(Design):
    """One stage. Its groups serve as classes for nonresponse, and their `fraction` is only the mean of p."""

    centred = False
    probability: Floats  # p, for each unit

    @classmethod
    def of(cls, unit: Ints | None, group: Ints, probability: Floats) -> PoissonDesign:
        """`unit` is each row's unit, or None if the rows are the units, and `group` is each unit's group."""
        drawn = sums(group, None, 0)
        stage = PoissonStage(unit, group, drawn, sums(group, probability, 0) / drawn, np.ones(len(drawn)))
        return cls((stage,), None, probability)

    @cached_property
    def fraction(self) -> Floats:
        return self.stages[0].by_row(self.probability)

    @property
    def df(self) -> int:
        return len(self.probability) - 1

    @cached_property
    def sampled_units(self) -> list[tuple[Ints | None, int]]:
        return [(self.stages[0].unit, len(self.probability)), (np.zeros(len(self.fraction), np.intp), 1)]

    @cached_property
    def units_drawn(self) -> Floats:
        """The formulas for a stratum of n units lose their centring and their n / (n - 1) as n grows."""
        return np.array([np.inf])

    def unit_share(self, stage: Stage) -> Floats:
        return 1 - self.probability

    @cached_property
    def squares(self) -> list[Squares]:
        (stage,) = self.stages
        return [Squares(stage.unit, self.unit_share(stage))] if self.probability.min() < 1 else []


class PoissonJackknife(Jackknife):
    def _unit_scales(self, stage: Stage) -> Floats:
        return self.design.unit_share(stage)

    @staticmethod
    def _deleting(stage: Stage, unit: int) -> Replicate:
        factor = np.ones(len(stage.group))
        factor[unit] = 0
        return Replicate(stage.by_row(factor))


class PoissonBootstrap(Bootstrap):
    def _deviation(self, level: int, index: int, rng: np.random.Generator) -> Floats:
        return random_signs(rng, len(self.design.stages[level].group))
