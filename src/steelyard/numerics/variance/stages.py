"""A sampling design in arrays, and the variance of a total under it.

At each stage, a group (a stratum, or a unit of the stage above) of which n units were drawn, a fraction f, adds

    F (1 - f) n / (n - 1) sum (T_j - mean T)^2,

where T_j is a unit's total and F the product of the fractions above (Särndal, Swensson and Wretman 1992, chapter 4).
Expanding the square makes the whole variance a signed sum of squared group totals, which stays cheap for any number
of domains.

A *lone* group has n = 1 and so no such estimate. The rules for it are named as in R's survey package: "certainty"
adds nothing, "average" adds the mean of the other groups' terms, and "adjust" adds F (1 - f) (T - m)^2, where m is
the mean total of all the stage's units.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, distinct, divide, sums
from steelyard.numerics.estimands.domains import Domains


@dataclass(frozen=True)
class Stage:
    """One stage of sampling, in the letters of the formula above."""

    unit: Ints | None  # each row's unit; None if the rows are the units
    group: Ints  # each unit's group
    drawn: Floats  # n, for each group
    fraction: Floats  # f, for each group: 0 without a finite population correction
    above: Floats  # F, for each group

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values if self.unit is None else values.take(self.unit)

    def by_unit(self, values: Floats) -> Floats:
        return values if self.unit is None else sums(self.unit, values, len(self.group))

    @cached_property
    def lone(self) -> Mask:
        """The groups with one unit, whose variance cannot be estimated."""
        return (self.drawn == 1) & (self.fraction < 1) & (self.above > 0)


@dataclass(frozen=True)
class Squares:
    """The sum over groups of coefficient times the squared total of (multiplier times score)."""

    codes: Ints | None  # None: each row is a group
    coefficients: Floats
    multiplier: Floats | None = None

    def totals(self, scores: Floats) -> Floats:
        scores = scores if self.multiplier is None else scores * self.multiplier
        return scores if self.codes is None else sums(self.codes, scores, len(self.coefficients))

    def gradient(self, scores: Floats) -> Floats:
        """Half the derivative of the sum in each score."""
        by_group = self.coefficients * self.totals(scores)
        by_row = by_group if self.codes is None else by_group.take(self.codes)
        return by_row if self.multiplier is None else by_row * self.multiplier


@dataclass(frozen=True)
class Design:
    centred: ClassVar[bool] = (
        True  # whether each stratum has a fixed number of units, and so squares about its mean
    )
    stages: tuple[Stage, ...]
    lone_rule: str | None

    @cached_property
    def fraction(self) -> Floats:
        """The product of the sampling fractions behind each row. It is 1 for a certainty unit."""
        last = self.stages[-1]
        return last.by_row((last.above * last.fraction).take(last.group))

    @property
    def df(self) -> int:
        """The design's degrees of freedom: clusters less strata."""
        return len(self.stages[0].group) - len(self.stages[0].drawn)

    def support(self, domains: Domains) -> tuple[Floats, Floats]:
        """For each domain, the clusters that hold its rows, and those less the strata: its degrees of freedom.

        Where the first stage was taken whole, the units of the next count instead.
        """
        counts = []
        for codes, span in self.sampled_units:
            if codes is None:
                counts.append(domains.respondents)
                continue
            keys = codes if domains.codes is None else domains.codes * span + codes
            present = distinct(keys if domains.inside.all() else keys[domains.inside], domains.count * span)
            counts.append(sums(present // span, None, domains.count))
        clusters, strata = counts
        return clusters, clusters - strata

    @cached_property
    def sampled_units(self) -> list[tuple[Ints | None, int]]:
        """Each row's cluster and stratum, with the number of each, at the first stage that sampled it."""
        first = self.stages[0]
        unit, unit_count = first.unit, len(first.group)
        group, group_count = first.by_row(first.group), len(first.drawn)
        for stage in self.stages[1:]:
            whole = stage.by_row((stage.above == 1)[stage.group])
            if whole.any():
                own = np.arange(len(whole)) if stage.unit is None else stage.unit
                unit = np.where(whole, unit_count + own, unit)  # type: ignore[arg-type]
                group = np.where(whole, group_count + stage.by_row(stage.group), group)
                unit_count += len(stage.group)
                group_count += len(stage.drawn)
        return [(unit, unit_count), (group, group_count)]

    @cached_property
    def units_drawn(self) -> Floats:
        """The number of units in each of those strata."""
        return np.concatenate([stage.drawn for stage in self.stages if (stage.above == 1).any()])

    def share(self, stage: Stage) -> Floats:
        """F (1 - f) for each group whose variance can be estimated, with the others' share under "average"."""
        share = np.where(stage.drawn > 1, stage.above * (1 - stage.fraction), 0)
        if self.lone_rule == "average" and not stage.lone.all():
            share /= 1 - stage.lone.mean()
        return share

    def lone_share(self, stage: Stage) -> Floats:
        """F (1 - f) for each lone unit that is compared with the mean of all units."""
        return np.where(stage.lone & (self.lone_rule == "adjust"), stage.above * (1 - stage.fraction), 0)

    def unit_share(self, stage: Stage) -> Floats:
        """Either share, for each unit."""
        return (self.share(stage) + self.lone_share(stage))[stage.group]

    @cached_property
    def squares(self) -> list[Squares]:
        """The terms whose sum is the variance of a total."""
        terms = []
        for stage in self.stages:
            coefficient = divide(self.share(stage) * stage.drawn, stage.drawn - 1)
            lone = self.lone_share(stage)
            if not (coefficient.any() or lone.any()):
                continue
            # sum (T - mean T)^2 = sum T^2 - (sum T)^2 / n.
            group = stage.by_row(stage.group)
            terms += [
                Squares(stage.unit, (coefficient + lone).take(stage.group)),
                Squares(group, -coefficient / stage.drawn),
            ]
            if lone.any():
                # sum c (T - m)^2 = sum c T^2 - C t^2 + C (t - m)^2, with C = sum c and t = sum c T / C.
                one_group, lone_sum = np.zeros_like(group), lone.sum(keepdims=True)
                in_lone_mean, in_overall_mean = lone[group] / lone_sum, 1 / len(stage.group)
                terms += [
                    Squares(one_group, -lone_sum, in_lone_mean),
                    Squares(one_group, lone_sum, in_lone_mean - in_overall_mean),
                ]
        return terms
