"""Replicates of a design: the jackknife, the Rao-Wu bootstrap, and balanced half-samples with Fay's factor.

A replicate multiplies each row's design weight by a factor. The variance is the sum over replicates of a scale
times the squared deviation of the estimate. Finite population corrections shrink the factors or the scales, which
would shrink the variance from nonresponse too. So a replicate also perturbs each respondent's response, by just
as much as the correction removed (Shao and Steel).

Replicate r depends only on the design, the seed and r, so that any worker can make it.
"""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, divide, sums
from steelyard.numerics.variance.stages import Design, Stage
from steelyard.numerics.weighting.replicate import Replicate, random_signs

_RESPONSE_GROUPS = 200  # the jackknife's extra replicates for the response phase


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

    @cached_property
    def _plan(self) -> tuple[Ints, Ints, Floats]:
        """Each replicate's stage (one past the last for the response phase), unit and scale."""
        scales = []
        for stage in self.design.stages:
            by_group = self.design.share(stage) * (stage.drawn - 1) / stage.drawn + self.design.lone_share(
                stage
            )
            scales.append(by_group[stage.group])
        if self.response_variance is not None:
            scales.append(np.ones(min(int(np.count_nonzero(self.response_variance)), _RESPONSE_GROUPS)))
        units = [np.flatnonzero(scale) for scale in scales]
        stages = np.repeat(np.arange(len(units)), [len(part) for part in units])
        return (
            stages,
            np.concatenate(units),
            np.concatenate([scale[part] for scale, part in zip(scales, units)]),
        )

    @property
    def scales(self) -> Floats:
        return self._plan[2]

    def draw(self, index: int) -> Replicate:
        level, unit = self._plan[0][index], self._plan[1][index]
        if level == len(self.design.stages):
            assert self.response_variance is not None
            rows = np.flatnonzero(self.response_variance)[unit::_RESPONSE_GROUPS]
            response = np.ones(len(self.response_variance))
            response[rows] += np.sqrt(self.response_variance[rows]) * random_signs(
                np.random.default_rng(unit), len(rows)
            )
            return Replicate(response=response)
        stage = self.design.stages[level]
        group, drawn = stage.group[unit], stage.drawn[stage.group[unit]]
        if drawn == 1:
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
        return sums(picks, None, len(order)) * divide(stage.drawn, stage.drawn - 1).take(stage.group) - 1

    @cached_property
    def _spreads(self) -> tuple[list[Floats], Floats | None]:
        """The size of each stage's deviations by row, and of the response's.

        The factors multiply, so each is shrunk by the mean square of those before it.
        """
        spreads, power = [], np.ones(1)
        for stage in self.design.stages:
            share = self.design.share(stage) + self.design.lone_share(stage)
            share = stage.by_row(share[stage.group]) * self._amplitude**2
            spreads.append(np.sqrt(share / power))
            power = power + share
        return spreads, None if self.response_variance is None else self._amplitude * np.sqrt(
            self.response_variance / power
        )

    def draw(self, index: int) -> Replicate:
        rng = np.random.default_rng([self.seed, index])
        spreads, response = self._spreads
        factor = None
        for level, (stage, spread) in enumerate(zip(self.design.stages, spreads)):
            deviation = self._deviation(level, index, rng)
            common = self._lone_deviation(stage, deviation, rng)
            own = spread * stage.by_row(deviation)
            own += 1 + common
            np.maximum(own, 0, out=own)
            factor = own if factor is None else factor * own
        return Replicate(
            factor, None if response is None else 1 + response * random_signs(rng, len(response))
        )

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
        absent, base = self.full_sample == 0, self.full_sample.copy()
        base[absent] = sum(np.abs(column[absent]) for column in self.weights) / len(self.weights)
        return base

    @property
    def scales(self) -> Floats:
        return self.given_scales

    def draw(self, index: int) -> Replicate:
        return Replicate(divide(self.weights[index], self.base), present=self.full_sample != 0)


def _paley_order(order: int) -> int | None:
    """The order, 1 or a prime of the form 4k + 3 plus one, that doubles up to this one."""
    while order > 1 and not (order % 4 == 0 and all((order - 1) % d for d in range(2, isqrt(order - 1) + 1))):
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
