"""From the columns that describe a design to its stages and weights.

Each stage draws *units* within *groups*: first clusters within strata, then the units of the next stage within those
clusters. Where no column names a stage's units, they are the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.errors import Message, Option, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, chunks, compact, cross, per, sums
from steelyard.numerics.variance.poisson import PoissonDesign
from steelyard.numerics.variance.stages import Design, Stage
from steelyard.survey.data.frame import Frame, rows_of, show
from steelyard.survey.data.status import flags

_ROUNDING = 1e-9  # a population count this close to the number drawn, in ratio, is that number
_STRATA_NAMED = 4  # in one message


@dataclass(frozen=True)
class DesignColumns:
    """The design as it was declared. `cluster` and `fpc` have one column a stage."""

    weight: str | None
    strata: Sequence[str]
    cluster: Sequence[str]
    fpc: Sequence[str]
    certainty: str | None
    lone_cluster: str | None
    poisson: bool = False

    def __post_init__(self) -> None:
        if self.poisson:
            self._refuse_beside_poisson()
        if len(self.fpc) > len(self.cluster) + 1:
            raise SteelyardError(
                t"`fpc` has {len(self.fpc)} columns, but `cluster` has {len(self.cluster)}. Give one count a stage."
            )

    def _refuse_beside_poisson(self) -> None:
        if isinstance(self.poisson, str):
            raise SteelyardError("`poisson` is true or false. The probabilities come from `weight`.")
        if self.weight is None:
            raise SteelyardError("`poisson` needs `weight`: 1 over each unit's probability of being drawn.")
        if self.fpc:
            raise SteelyardError(
                "`poisson` takes each unit's finite population correction from its weight, so leave out `fpc`. "
                "To use the population counts, calibrate to them."
            )
        if self.lone_cluster is not None:
            raise SteelyardError(
                "Under `poisson`, a unit that is alone in its stratum needs no rule. Leave out `lone_cluster`."
            )
        if len(self.cluster) > 1:
            raise SteelyardError(
                t"`poisson` is for one stage, of rows or whole clusters, but `cluster` has {len(self.cluster)}."
            )

    @property
    def columns(self) -> list[str]:
        return [
            name for name in (self.weight, *self.strata, *self.cluster, *self.fpc, self.certainty) if name
        ]

    def build(self, frame: Frame, sampled: Mask, stated: Floats | None = None) -> Design:
        """A row that is not `sampled` keeps its place in the design, unless its design columns are blank.

        Such rows are outside the design, so they form a last stratum that has no variance. Only Poisson
        sampling needs the `stated` weights.
        """
        outside = np.zeros(len(frame), bool)
        for name in () if sampled.all() else set(self.columns) - {self.weight}:
            outside |= frame.blank(name) & ~sampled
        placed = ~outside
        group = frame.crossed(self.strata, placed).codes if self.strata else np.zeros(len(frame), np.intp)
        if outside.any():
            group = compact(np.where(outside, len(frame), group), len(frame) + 1)[1]
        stages: list[Stage] = []
        for level in range(max(len(self.cluster), len(self.fpc), 1)):
            unit, group_of_unit = None, group
            if level < len(self.cluster):
                labels = frame.complete(self.cluster[level], placed)
                unit, group_of_unit = nested(labels.codes, len(labels.levels), group)
            if self.poisson:
                assert stated is not None
                return self._poisson_design(frame, stated, unit, group_of_unit)
            drawn = sums(group_of_unit, None, 0)
            population = self._population(frame, level, group, drawn, placed)
            if level == 0 and self.certainty is not None:
                group, population = self._set_apart(frame, group, unit, population, placed)
                group_of_unit = group if unit is None else per(unit, group)
                drawn = sums(group_of_unit, None, 0)
            above = np.ones(len(drawn))
            if stages:
                above = (stages[-1].above * stages[-1].fraction)[stages[-1].group]
            if (
                not above.any()
            ):  # the stage above counts as drawn with replacement, so it holds all the variance
                break
            stages.append(Stage(unit, group_of_unit, drawn, np.minimum(drawn / population, 1), above))
            if unit is None:
                break
            group = unit
        return Design(tuple(stages), self.lone_cluster)

    def _poisson_design(self, frame: Frame, weights: Floats, unit: Ints | None, group: Ints) -> Design:
        """The certainty units of each stratum are a group of their own.

        A unit without a weight adds no variance, and counts among them.
        """
        sampled, by_unit = weights != 0, weights
        if (small := sampled & (weights < 1 - _ROUNDING)).any():
            raise SteelyardError(
                t"The weight column {self.weight:column} is under 1 in {rows_of(small)}, down to "
                t"{weights[small].min():.6g}. With `poisson`, a weight is 1 over the probability of being drawn: not "
                t"the probability itself, and not scaled or calibrated."
            )
        if unit is not None:
            np.maximum.at(by_unit := np.zeros(len(group)), unit, weights)
            if (uneven := sampled & (weights < by_unit[unit] * (1 - _ROUNDING))).any():
                raise SteelyardError(
                    t"The weight column {self.weight:column} varies within a cluster, in "
                    t"{rows_of(sampled & (unit == unit[uneven.argmax()]))}. With `poisson`, clusters are taken whole, "
                    t"so their rows share one weight."
                )
        if self.certainty is not None:
            marked = flags(frame, self.certainty, sampled)
            if (odd := sampled & (marked != (weights < 1 + _ROUNDING))).any():
                raise SteelyardError(
                    t"With `poisson`, the certainty units are those with the weight 1, but {self.certainty:column} "
                    t"says otherwise in {rows_of(odd)}. Correct the weights, or leave out {Option('certainty')}."
                )
        certain = by_unit < 1 + _ROUNDING
        group = compact(2 * group + certain, 2 * int(group.max()) + 2)[1]
        return PoissonDesign.of(unit, group, 1 / np.where(certain, 1, by_unit))

    def _population(self, frame: Frame, level: int, group: Ints, drawn: Floats, placed: Mask) -> Floats:
        """The number of units from which each group's were drawn: infinite without a correction."""
        if level >= len(self.fpc) and placed.all():
            return np.full(len(drawn), np.inf)
        if level >= len(self.fpc):
            return np.where(per(group, placed), np.inf, drawn)
        name, within = self.fpc[level], "stratum" if level == 0 else "cluster"
        counts = frame.numbers(name, placed)
        counts = counts if placed.all() else np.where(placed, counts, drawn[group])
        population = per(group, counts)
        if (uneven := counts != population[group]).any():
            rows = group == group[uneven.argmax()]
            raise SteelyardError(
                t"The fpc column {name:column} varies within one {within}: {rows_of(rows)} have "
                t"{listing(map(show, np.unique(counts[rows])))}. It must hold the population count of the {within}."
            )
        if (short := population < drawn * (1 - _ROUNDING)).any():
            first = short.argmax()
            raise SteelyardError(
                t"The fpc column {name:column} is {show(population[first])} in {rows_of(group == first)}, but "
                t"{show(drawn[first])} units were sampled there. It must hold population counts, not fractions."
            )
        return np.where(population < drawn * (1 + _ROUNDING), drawn, population)

    def _set_apart(
        self, frame: Frame, group: Ints, unit: Ints | None, population: Floats, placed: Mask
    ) -> tuple[Ints, Floats]:
        """Make the certainty units of each stratum a stratum of their own, which is sampled whole."""
        assert self.certainty is not None
        certain = flags(frame, self.certainty, placed)
        if unit is not None and (mixed := certain != per(unit, certain)[unit]).any():
            raise SteelyardError(
                t"The column {self.certainty:column} varies within a cluster, in {rows_of(mixed)}. It marks "
                t"the clusters that were certain to be drawn."
            )
        taken = sums(group, certain, 0) if unit is None else sums(per(unit, group), per(unit, certain), 0)
        present, group = compact(2 * group + certain, 2 * len(population))
        return group, np.column_stack([population - taken, taken]).ravel()[present]

    def implied_weights(self, frame: Frame, design: Design) -> Floats:
        """Without a weight column: the inverse of the sampling fractions, or else 1."""
        if not self.fpc:
            return np.ones(len(frame))
        if len(self.fpc) < len(self.cluster):
            raise SteelyardError("The weights follow from `fpc` only if it has every stage. Give `weight`.")
        return 1 / design.fraction

    def stated_weights(self, frame: Frame, *, signed: bool, skip: bool) -> Floats | None:
        """The weight column, if one is named, with 0 for its blanks if they are to be skipped.

        Final weights that come with their replicates may be `signed`, as linear calibration leaves them.
        """
        if self.weight is None:
            if skip:
                raise SteelyardError("`missing_weight` goes with `weight`, which was not given.")
            return None
        blank = np.isnan(frame.values(self.weight))
        if blank.any() and not skip:
            raise SteelyardError(
                t"The weight column {self.weight:column} is missing in {rows_of(blank)}. If those rows are outside the "
                t'sample, `missing_weight="skip"` gives them no weight. Otherwise fill it in.'
            )
        weights = frame.numbers(self.weight, ~blank)
        if weights.min() < 0 and not signed:
            raise SteelyardError(
                t"The weight column {self.weight:column} is negative in {rows_of(weights < 0)}. "
                t"Weights must be 0 or more."
            )
        if not weights.any():
            raise SteelyardError(t"The weight column {self.weight:column} is 0 in every row.")
        return weights

    def lone_reason(self, frame: Frame, design: Design) -> Message | None:
        """Why no standard error can be given, if a stratum has one cluster and no rule covers it."""
        for level, stage in enumerate(design.stages):
            if not stage.lone.any():
                continue
            if level == 0 and len(stage.group) == 1:
                return Message("No standard error: the whole sample is one cluster or unit.")
            if design.lone_rule is not None:
                continue
            rows: Mask = stage.by_row(stage.lone[stage.group])
            where = t"a cluster has one sampled unit at the next stage ({rows_of(rows)})"
            if level == 0:
                shown = "the only one"
                if self.strata:
                    strata = frame.crossed(self.strata, rows)
                    lone = [strata.levels[code] for code in np.unique(strata.codes[rows])]
                    shown = listing(("/".join(map(str, levels)) for levels in lone), _STRATA_NAMED)
                where = t"a stratum has one cluster or unit ({shown})"
            return Message(
                t'No standard error: {where}. Set `lone_cluster` to "adjust", "average" or "certainty".'
            )
        return None


def nested(codes: Ints, count: int, group: Ints) -> tuple[Ints, Ints]:
    """Each row's cluster, and each cluster's group. Clusters with one label in different groups are different."""
    group_of_label = per(codes, group)
    if all((group_of_label.take(codes[part]) == group[part]).all() for part in chunks(len(codes))):
        return codes, group_of_label
    cluster, (group_of_cluster, _) = cross([group, codes], [int(group.max()) + 1, count])
    return cluster, group_of_cluster
