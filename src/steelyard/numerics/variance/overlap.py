"""The covariance of two waves' estimates, from the units that their samples share.

A unit that is in the samples with the chances p1 and p2, and in both with the chance p12, adds

    (1 - g) (T1 - mean T1) (T2 - mean T2),    g = p1 p2 / p12,

where T is its total of a wave's scores, centred in that wave's stratum. For one stratum of N units, with samples of n1
and n2 that share m, the sum estimates Tam's (1984) covariance N^2 (m / (n1 n2) - 1 / N) S12. As in a variance, each
later stage adds such a term times the product of the g above it. Responding is the last stage: its p are the response
rates among the shared units, so a unit that tends to respond in both waves or in neither is allowed for.

Write p12 = k min(p1, p2). The *retention* k is 1 for a panel or for permanent random numbers, and falls with rotation.
It is estimated in the stratum of each wave, from the shared units among those that were in both populations. A unit
counts for p1 / p2 where that is above 1, since only p2 / p1 of its like could have stayed. That serves units that
change stratum too. Births and deaths that are not marked look like rotation, so the greater estimate is taken,
and the other strata are taken to have at least the rates of the certainty units, which do not rotate.

Each term is held as a correlation between the unit's terms in the two variances, cut to [-1, 1]. So no combination of
estimates has a negative variance, and a sample less itself has none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, compact, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Influence
from steelyard.numerics.variance.item_overlap import ItemProducts, item_products
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.variance.stages import Design, Stage

_SURVIVORS = 10  # added to the certainty units, so that one death among a few is not taken for the rate

type Pairs = tuple[Ints, Ints]  # the positions of the same things in the earlier wave and in the later
type Passed = tuple[dict[int, Floats], Floats, Floats]  # what `Linearization.backwards` gives


@dataclass(frozen=True)
class Wave:
    linearization: Linearization
    answered: Mask  # the rows that are not nonrespondents
    lasting: Mask | None = None  # the rows that are in both populations, if that is known


@dataclass(frozen=True)
class _Part:
    """For each shared unit, a factor times the total of the scores in one group of rows."""

    codes: Ints | None  # each row's group; None if the rows are the groups
    count: int
    chosen: Ints
    factor: Floats | float = 1.0

    def of(self, scores: Floats) -> Floats:
        totals = scores if self.codes is None else sums(self.codes, scores, self.count)
        return self.factor * totals.take(self.chosen)

    def transposed(self, values: Floats) -> Floats:
        totals = sums(self.chosen, self.factor * values, self.count)
        return totals if self.codes is None else totals.take(self.codes)

    def groups(self, rows: int) -> Ints:
        return np.arange(rows) if self.codes is None else self.codes


@dataclass(frozen=True)
class _Products:
    """The sum over shared units of a coefficient times a deviation in each wave. A deviation is a sum of parts."""

    sides: tuple[list[_Part], list[_Part]]
    coefficients: Floats
    of_response: bool = False

    def deviations(self, wave: int, passed: Passed) -> Floats:
        scores, (first, *others) = passed[2] if self.of_response else passed[1], self.sides[wave]
        return sum((part.of(scores) for part in others), first.of(scores))


@dataclass(frozen=True)
class Overlap:
    """`units` pairs the sampled units of each stage, and `rows` the rows."""

    waves: tuple[Wave, Wave]
    units: list[Pairs]
    rows: Pairs

    @cached_property
    def _products(self) -> list[_Products]:
        designs = [wave.linearization.design for wave in self.waves]
        found, above = [], np.ones(len(designs[0].stages[0].drawn))
        for level, pairs in enumerate(self.units):
            stages = [design.stages[level] for design in designs]
            groups = [stage.group.take(units) for stage, units in zip(stages, pairs)]
            chances = [
                _chances(design, stage).take(units) for design, stage, units in zip(designs, stages, pairs)
            ]
            g = self._dependence(stages, groups, chances)
            own = [stage.above.take(group) * (1 - p) for stage, group, p in zip(stages, groups, chances)]
            correlation = np.clip(divide(above[groups[0]] * (1 - g), np.sqrt(own[0] * own[1])), -1, 1)
            (first, left), (second, right) = map(_deviation, designs, stages, pairs, strict=True)
            found.append(_Products((left, right), correlation * np.sqrt(first * second)))
            above = sums(pairs[0], above[groups[0]] * g, len(stages[0].group))
        found += self._of_response(stages[0].by_row(above))
        return [each for each in found if each.coefficients.any()]

    def _dependence(self, stages: list[Stage], groups: list[Ints], chances: list[Floats]) -> Floats:
        """g, for each shared unit."""
        (least, most), retention = np.sort(chances, axis=0), np.zeros(len(groups[0]))
        if not most.any():
            return most
        for wave, stage, group, chance in zip(self.waves, stages, groups, chances):
            lasting = None if wave.lasting is None else stage.by_unit(1.0 * wave.lasting) > 0
            counted = np.where(least > 0, divide(chance, least), 1)
            kept = divide(
                sums(group, counted, len(stage.drawn)), sums(stage.group, lasting, len(stage.drawn))
            )
            if lasting is None and stage is wave.linearization.design.stages[0]:
                kept = kept / _survival(wave.linearization, counted @ (chance == 1))
            retention = np.maximum(retention, kept.take(group))
        both = np.clip(retention * least, least + most - 1, least)
        return np.where(both > 0, divide(least * most, both), most)

    def _of_response(self, above: Floats) -> Iterator[_Products]:
        """`above` is the product of every stage's g, by row of the earlier wave."""
        first, second = (wave.linearization for wave in self.waves)
        if first.response_variance is None or second.response_variance is None or not len(self.rows[0]):
            return
        earlier, later = self.rows
        answered = [wave.answered.take(rows) for wave, rows in zip(self.waves, self.rows)]
        stage = second.design.stages[0]
        persistence = _persistence(stage.by_row(stage.group).take(later), *answered)
        chance = np.sqrt(first.design.fraction.take(earlier) * second.design.fraction.take(later))
        correlation = np.clip(divide(above.take(earlier), chance) * persistence, -1, 1)
        scale = np.sqrt(first.response_variance.take(earlier) * second.response_variance.take(later))
        sides = [_Part(None, len(first.weights), earlier)], [_Part(None, len(second.weights), later)]
        yield _Products(sides, correlation * scale, of_response=True)

    @cached_property
    def _shared_targets(self) -> list[tuple[int, int]]:
        """Pairs of steps whose targets have the very same variances, and so are the same estimates."""
        earlier, later = (
            {
                step.target_variance.tobytes(): index
                for index, step in enumerate(wave.linearization.steps)
                if step.target_variance is not None and step.target_variance.any()
            }
            for wave in self.waves
        )
        return [(index, later[key]) for key, index in earlier.items() if key in later]

    @cached_property
    def _items(self) -> list[ItemProducts]:
        return list(item_products([wave.linearization for wave in self.waves], self.rows))

    @property
    def is_empty(self) -> bool:
        return not (self._products or self._shared_targets or self._items)

    def _item_moves(
        self, wave: int, influence: Influence, passed: Passed
    ) -> dict[int, tuple[Floats, Floats]]:
        """An estimate's item terms, times their coefficients, on the other wave's rows and by its steps."""
        own, rows, moves = self.waves[wave].linearization, self.rows[wave], {}
        v, count = (
            own.value_influences(influence, passed[0]) if self._items else {},
            len(self.waves[1 - wave].answered),
        )
        for each in self._items:
            step = each.steps[wave]
            fitted = own.steps[step].predictors.tilt(passed[0][step])
            moves[each.steps[1 - wave]] = (
                sums(self.rows[1 - wave], each.own * v[step].take(rows), count),
                sums(self.rows[1 - wave], each.lent * fitted.take(rows), count),
            )
        return moves

    def _of_items(self, earlier: Influence, later: Influence, passed: Passed) -> float:
        if not self._items:
            return 0.0
        moves = self.waves[1].linearization.item_forwards(self._item_moves(0, earlier, passed))
        return float(
            sum(
                (part @ moves.values[name] for name, part in later.values.items()),
                later.weight @ moves.weight,
            )
        )

    def _of_items_by_domain(self, first: _LowRank, second: _LowRank) -> Floats:
        covariance, (earlier, later) = np.zeros(first.count), self.rows
        for each in self._items:
            (i, j), codes = each.steps, first.codes.take(earlier)
            products = each.own * first.values[i].take(earlier) * second.values[j].take(later)
            covariance += sums(codes, products * (codes == second.codes.take(later)), first.count)
            left, right = first.linearization.steps[i].predictors, second.linearization.steps[j].predictors
            crossed = left.take(earlier).cross(right.take(later), each.lent)
            covariance += (first.coefficients[i] * (crossed @ second.coefficients[j])).sum(axis=0)
        return covariance

    def _of_targets(self, first: dict[int, Floats], second: dict[int, Floats]) -> Any:
        steps: list[Any] = self.waves[0].linearization.steps
        return sum(steps[i].target_variance @ (first[i] * second[j]) for i, j in self._shared_targets)

    def covariance(self, earlier: Influence, later: Influence) -> float:
        """That of one estimate of each wave."""
        first, second = (wave.linearization.backwards(u) for wave, u in zip(self.waves, (earlier, later)))
        terms = (
            each.coefficients @ (each.deviations(0, first) * each.deviations(1, second))
            for each in self._products
        )
        return float(
            sum(terms) + self._of_targets(first[0], second[0]) + self._of_items(earlier, later, first)
        )

    def covariation(self, wave: int, influence: Influence) -> Influence:
        """The covariance of an estimate of one wave with the other's final weights and changed values."""
        passed, other = (
            self.waves[wave].linearization.backwards(influence),
            self.waves[1 - wave].linearization,
        )
        scores = np.zeros((2, len(other.weights)))
        for each in self._products:
            weighted = each.coefficients * each.deviations(wave, passed)
            for part in each.sides[1 - wave]:
                scores[int(each.of_response)] += part.transposed(weighted)
        coefficients = {index: np.zeros(step.matrix.shape[0]) for index, step in enumerate(other.steps)}
        coefficients |= {steps[1 - wave]: passed[0][steps[wave]] for steps in self._shared_targets}
        moves = other.forwards(coefficients, *scores)
        if not self._items:
            return moves
        of_items = other.item_forwards(self._item_moves(wave, influence, passed))
        return Influence(
            moves.weight + of_items.weight,
            {name: part + of_items.values[name] for name, part in moves.values.items()},
        )

    def by_domain(self, influences: list[Influence], domains: list[Domains], pairs: Pairs) -> Floats:
        """The covariance of each pair of domains, with no array of rows by domains."""
        count, linearizations = len(pairs[0]), [wave.linearization for wave in self.waves]
        if all(each.is_quicker_together(count) for each in linearizations):
            first, second = map(_LowRank.of, linearizations, influences, domains, pairs, strict=True)
            covariance = self._of_items_by_domain(first, second) + self._of_targets(
                first.coefficients, second.coefficients
            )
            for each in self._products:
                covariance += _low_rank_products(each, first, second)
            return covariance
        return np.array(
            [
                self.covariance(
                    *(
                        u if of.codes is None else u.times(of.codes == i)
                        for u, of, i in zip(influences, domains, pair)
                    )
                )
                for pair in zip(*pairs)
            ]
        )


def _survival(linearization: Linearization, shared: float) -> float:
    """The share of a wave's certainty units that are in both populations, from what the `shared` ones count for."""
    design, stage = linearization.design, linearization.design.stages[0]
    sampled = stage.by_unit(1.0 * (linearization.incoming[0] != 0)) > 0
    certain = np.count_nonzero(sampled & (_chances(design, stage) == 1))
    return 1 - max(certain - shared, 0) / (certain + _SURVIVORS)


def _chances(design: Design, stage: Stage) -> Floats:
    """Each unit's chance of being drawn at this stage."""
    if design.centred:
        return stage.fraction.take(stage.group)
    return 1 - design.unit_share(stage)


def _deviation(design: Design, stage: Stage, units: Ints) -> tuple[Floats, list[_Part]]:
    """What multiplies some units' squared deviations in the variance, and the parts of those deviations."""
    share, parts = design.unit_share(stage).take(units), [_Part(stage.unit, len(stage.group), units)]
    if not design.centred:
        return share, parts
    group, by_row = stage.group.take(units), stage.by_row(stage.group)
    drawn, lone = stage.drawn.take(group), design.lone_share(stage).take(group) > 0
    parts.append(_Part(by_row, len(stage.drawn), group, -1 / drawn * ~lone))
    if lone.any():
        parts.append(_Part(np.zeros_like(by_row), 1, np.zeros_like(group), -1 / len(stage.group) * lone))
    return share * drawn / np.maximum(drawn - 1, 1), parts


def _persistence(strata: Ints, first: Mask, second: Mask) -> Floats:
    """(1 - p1 p2 / p12) / sqrt((1 - p1) (1 - p2)) in each row's stratum: 1 if the same units respond, 0 if by chance.

    A stratum whose shared units all responded twice shows nothing, and takes the figure of the whole sample.
    """
    found = np.ones(len(strata))
    for groups in (np.zeros_like(strata), strata):
        p1, p2, p12 = (
            divide(sums(groups, each, 0), sums(groups, None, 0)) for each in (first, second, first & second)
        )
        own = divide(1 - divide(p1 * p2, p12), np.sqrt((1 - p1) * (1 - p2)))
        found = np.where((p12 < 1).take(groups), own.take(groups), found)
    return found


@dataclass(frozen=True)
class _LowRank:
    """The scores of `count` domains as S + L B, as in `Linearization`. The rows of other domains have the code 0."""

    linearization: Linearization
    direct: Floats
    codes: Ints
    count: int
    coefficients: dict[int, Floats]
    values: dict[int, Floats]  # v, for each step that changes a column

    @classmethod
    def of(
        cls, linearization: Linearization, influence: Influence, domains: Domains, chosen: Ints
    ) -> _LowRank:
        place = np.full(domains.count, -1)
        place[chosen] = np.arange(len(chosen))
        codes = domains.by_row(place)
        influence, codes = influence.times(codes >= 0), np.maximum(codes, 0)
        coefficients = linearization.domain_coefficients(influence, codes, len(chosen))
        return cls(
            linearization,
            linearization.weights * influence.weight,
            codes,
            len(chosen),
            coefficients,
            linearization.value_influences(influence),
        )

    def totals(self, part: _Part, of_response: bool) -> list[tuple[ConstraintMatrix, Floats | None]]:
        """S and each term of L, with a column for each of the part's groups, beside their B."""
        groups = part.groups(len(self.codes))
        found: list[tuple[ConstraintMatrix, Floats | None]] = [
            (ConstraintMatrix.of_groups(self.codes, self.count, groups, part.count, self.direct), None)
        ]
        for term in self.linearization.terms:
            if (multiplier := term.response_multiplier if of_response else term.multiplier) is not None:
                found.append(
                    (term.matrix.grouped(groups, part.count, multiplier), self.coefficients[term.step])
                )
        return found


def _low_rank_products(products: _Products, first: _LowRank, second: _LowRank) -> Floats:
    covariance = np.zeros(first.count)
    sides = (
        [(part, scores.totals(part, products.of_response)) for part in parts]
        for scores, parts in zip((first, second), products.sides)
    )
    for both in product(*sides):
        # The finer groups are summed into the coarser, so that no column of a stratum is repeated for each unit.
        (coarse, rights), (fine, totals) = sorted(both, key=lambda side: side[0].count)
        keys, pair = compact(fine.chosen * coarse.count + coarse.chosen, fine.count * coarse.count)
        coefficients = sums(pair, products.coefficients * fine.factor * coarse.factor, len(keys))
        (taken, into), weights = np.divmod(keys, coarse.count), np.ones(coarse.count)
        lefts = [(matrix.take(taken).grouped(into, coarse.count, coefficients), b) for matrix, b in totals]
        for (one, b1), (other, b2) in product(lefts, rights):
            if b1 is not None:
                crossed = one.cross(other, weights)
                covariance += (b1 * (crossed if b2 is None else crossed @ b2)).sum(axis=0)
            elif b2 is not None:
                covariance += (b2 * other.cross(one, weights)).sum(axis=0)
            else:
                covariance += (one.table * other.table) @ weights
    return covariance
