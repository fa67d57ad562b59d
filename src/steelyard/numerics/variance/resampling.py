"""Replicates of a design: the jackknife, the Rao-Wu bootstrap, and balanced half-samples with Fay's factor.

A replicate multiplies each row's design weight by a factor. The variance is the sum over the R replicates of a scale
times the squared deviation of the estimate. For a stratum with n clusters and the sampling fraction f:

                  factor                                                      scale
    jackknife     0 for one cluster, n / (n - 1) for the others               (1 - f) (n - 1) / n
    bootstrap     1 + sqrt(1 - f) (m n / (n - 1) - 1), if drawn m times       1 / R
    half-samples  1 + sqrt(1 - f) (1 - k) h, with h = 1 or -1                 1 / (R (1 - k)^2)

The bootstrap is that of Rao and Wu (1988), in the weights of Rao, Wu and Yue (1992), with n - 1 draws. Half-samples
take h from a Hadamard matrix (McCarthy 1969), and k is Fay's factor (Judkins 1990). At a later stage, 1 - f becomes
the F (1 - f) of `stages.py`.

The correction 1 - f would shrink the variance from nonresponse too, which even a census has. So replicates also
perturb each respondent's response indicator, by just the variance that the correction removed: the second term of
Shao and Steel (1999).

Replicate r depends only on the design, the seed and r, so that any worker can make it.
"""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, divide, sums
from steelyard.numerics.variance.stages import Design, Stage
from steelyard.numerics.weighting.replicate import Replicate, random_signs

# For the response phase the jackknife gives each respondent a replicate, which is exact whatever the order of the
# rows. It affords two for each replicate that deletes a unit, within these limits.
_ALONE_AT_LEAST, _ALONE_AT_MOST = 1_000, 10_000
# More respondents share this many replicates under random signs, dealt in row order, since the design cannot tell them
# apart. Their cross products add about sqrt(2 / 200) = 10% of noise to that part of the variance.
_RESPONSE_GROUPS = 200


@dataclass(frozen=True)
class Scheme:
    """`response_variance` is the variance that each row's response must get, or None if there is none to add."""

    design: Design
    response_variance: Floats | None

    @property
    def scales(self) -> Floats:
        raise NotImplementedError

    def draw(self, index: int) -> Replicate:
        raise NotImplementedError


@dataclass(frozen=True)
class Jackknife(Scheme):
    """Deletes one unit at a time, at every stage that adds variance."""

    def _unit_scales(self, stage: Stage) -> Floats:
        usual = self.design.share(stage) * (stage.drawn - 1) / stage.drawn
        return (usual + self.design.lone_share(stage))[stage.group]

    @cached_property
    def _plan(self) -> tuple[Ints, Ints, Floats]:
        """Each replicate's stage (one past the last for the response phase), unit and scale."""
        scales = [self._unit_scales(stage) for stage in self.design.stages]
        if self.response_variance is not None:
            respondents = np.count_nonzero(self.response_variance)
            afforded = np.clip(2 * sum(map(np.count_nonzero, scales)), _ALONE_AT_LEAST, _ALONE_AT_MOST)
            scales.append(np.ones(respondents if respondents <= afforded else _RESPONSE_GROUPS))
        units = [np.flatnonzero(scale) for scale in scales]
        stages = np.repeat(np.arange(len(units)), [len(part) for part in units])
        return stages, np.concatenate(units), np.concatenate([scale[scale != 0] for scale in scales])

    @property
    def scales(self) -> Floats:
        _, _, scales = self._plan
        return scales

    def draw(self, index: int) -> Replicate:
        levels, units, _ = self._plan
        if levels[index] == len(self.design.stages):
            return self._perturbing_response(units[index], groups=units[-1] + 1)
        return self._deleting(self.design.stages[levels[index]], units[index])

    def _perturbing_response(self, group: int, groups: int) -> Replicate:
        assert self.response_variance is not None
        rows = np.flatnonzero(self.response_variance)[group::groups]
        # The sign matters too, once a step or the estimand is not linear.
        signs = random_signs(np.random.default_rng(group), len(rows)) if len(rows) > 1 else 1
        response = np.ones(len(self.response_variance))
        response[rows] += np.sqrt(self.response_variance[rows]) * signs
        return Replicate(response=response)

    @staticmethod
    def _deleting(stage: Stage, unit: int) -> Replicate:
        group = stage.group[unit]
        drawn = stage.drawn[group]
        if drawn == 1:  # a lone unit gives way to the mean of all the units
            factor = np.full(len(stage.group), 1 + 1 / len(stage.group))
            factor[unit] -= 1
        else:
            factor = np.where(stage.group == group, drawn / (drawn - 1), 1.0)
            factor[unit] = 0
        return Replicate(stage.by_row(factor))


@dataclass(frozen=True)
class Bootstrap(Scheme):
    """Draws n - 1 of each group's n units with replacement, and rescales."""

    count: int
    seed: int

    @property
    def scales(self) -> Floats:
        return np.full(self.count, 1 / self.count)

    @property
    def _amplitude(self) -> float:
        """The share of each deviation that is kept: 1 less Fay's factor."""
        return 1.0

    @cached_property
    def _urns(self) -> list[tuple[Ints, Ints, Floats]]:
        """For each stage: its units by group, and for each draw where its group starts and how long it is."""
        out = []
        for stage in self.design.stages:
            drawn = stage.drawn.astype(np.intp)
            draws = np.where(self.design.share(stage) > 0, drawn - 1, 0)
            starts = np.cumsum(drawn) - drawn
            out.append(
                (np.argsort(stage.group, kind="stable"), starts.repeat(draws), stage.drawn.repeat(draws))
            )
        return out

    def _deviation(self, level: int, index: int, rng: np.random.Generator) -> Floats:
        """For each unit of a stage, a deviation with mean 0 and variance 1 that sums to 0 in its group."""
        stage, (order, starts, sizes) = self.design.stages[level], self._urns[level]
        picks = order.take(starts + (rng.random(len(starts)) * sizes).astype(np.intp))
        times_drawn = sums(picks, None, len(order))
        return times_drawn * divide(stage.drawn, stage.drawn - 1).take(stage.group) - 1

    @cached_property
    def _spreads(self) -> tuple[list[Floats], Floats | None]:
        """The size of each stage's deviations by row, and of the response's.

        The factors multiply, so each is shrunk by the mean square of those before it.
        """
        spreads, mean_square = [], np.ones(1)
        for stage in self.design.stages:
            variance = stage.by_row(self.design.unit_share(stage)) * self._amplitude**2
            spreads.append(np.sqrt(variance / mean_square))
            mean_square = mean_square + variance
        if self.response_variance is None:
            return spreads, None
        return spreads, self._amplitude * np.sqrt(self.response_variance / mean_square)

    def draw(self, index: int) -> Replicate:
        rng = np.random.default_rng([self.seed, index])
        spreads, response_spread = self._spreads
        factor = None
        for level, (stage, spread) in enumerate(zip(self.design.stages, spreads)):
            deviation = self._deviation(level, index, rng)
            shared_move = self._lone_deviation(stage, deviation, rng)
            stage_factor = spread * stage.by_row(deviation)
            stage_factor += 1 + shared_move
            np.maximum(stage_factor, 0, out=stage_factor)
            factor = stage_factor if factor is None else factor * stage_factor
        if response_spread is None:
            return Replicate(factor)
        return Replicate(factor, 1 + response_spread * random_signs(rng, len(response_spread)))

    def _lone_deviation(self, stage: Stage, deviation: Floats, rng: np.random.Generator) -> float:
        """Give each lone unit a random sign, and return the opposite move that all the units share."""
        if self.design.lone_rule != "adjust" or not stage.lone.any():
            return 0.0
        lone = stage.lone[stage.group]
        deviation[lone] = random_signs(rng, int(lone.sum()))
        moved = np.sqrt(self.design.lone_share(stage))[stage.group[lone]] @ deviation[lone]
        return -self._amplitude * float(moved) / len(lone)


@dataclass(frozen=True)
class HalfSamples(Bootstrap):
    """Balanced repeated replication for two clusters a stratum. Any later stage is bootstrapped."""

    fay: float

    @property
    def scales(self) -> Floats:
        return super().scales / self._amplitude**2

    @property
    def _amplitude(self) -> float:
        return 1 - self.fay

    @cached_property
    def _halves(self) -> tuple[Ints, Floats]:
        """Each cluster's column of the Hadamard matrix, and +1 or -1 for its side of the stratum."""
        stage, order = self.design.stages[0], self._urns[0][0]
        side = np.empty(len(order))
        side[order] = np.where(np.diff(stage.group[order], prepend=-1) > 0, 1, -1)
        return np.cumsum(self.design.share(stage) > 0)[stage.group], side

    def _deviation(self, level: int, index: int, rng: np.random.Generator) -> Floats:
        if level:
            return super()._deviation(level, index, rng)
        column, side = self._halves
        return side * hadamard_row(self.count, index)[column]


@dataclass(frozen=True)
class Supplied(Scheme):
    """Replicates that came with the data, as one row of weights each."""

    weights: list[Floats]
    full_sample: Floats
    given_scales: Floats

    @cached_property
    def base(self) -> Floats:
        """What the factors multiply: the weight, or for a row that has one only in replicates, their mean size."""
        absent, base = np.flatnonzero(self.full_sample == 0), self.full_sample.copy()
        base[absent] = sum(np.abs(column.take(absent)) for column in self.weights) / len(self.weights)
        return base

    @cached_property
    def _divisor(self) -> Floats:
        """A row without a base has the weight 0 in every replicate."""
        return np.where(self.base == 0, 1, self.base)

    @property
    def scales(self) -> Floats:
        return self.given_scales

    def draw(self, index: int) -> Replicate:
        return Replicate(self.weights[index] / self._divisor, present=self.full_sample != 0)


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, isqrt(number) + 1))


def _paley_order(order: int) -> int | None:
    """The order, 1 or a prime of the form 4k + 3 plus one, that doubles up to this one."""
    while order > 1 and not (order % 4 == 0 and _is_prime(order - 1)):
        if order % 2:
            return None
        order //= 2
    return order


def hadamard_order(columns: int) -> int:
    """The least order that `hadamard_row` can make with that many balanced columns."""
    order = 4 * (columns // 4 + 1)
    while _paley_order(order) is None:
        order += 4
    return order


def hadamard_row(order: int, index: int) -> Floats:
    """One row of a Hadamard matrix whose first column is all 1: Paley's construction, doubled by Sylvester's."""
    if order == 1:
        return np.ones(1)
    if _paley_order(order) != order:
        half = hadamard_row(order // 2, index % (order // 2))
        return np.concatenate([half, half if index < order // 2 else -half])
    prime = order - 1
    residue = np.full(prime, -1.0)
    residue[np.arange(1, prime) ** 2 % prime] = 1
    return np.append(1.0, np.roll(residue, index) if index else np.ones(prime))
