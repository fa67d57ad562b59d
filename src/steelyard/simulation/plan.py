"""Drawing samples, with nonresponse, from a population."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, per, sums
from steelyard.simulation.selection import allocate, inclusion_probabilities, poisson, select
from steelyard.survey.data import checks
from steelyard.survey.data.design import nested
from steelyard.survey.data.frame import Frame, Subframe, rows_of
from steelyard.survey.data.levels import Coded, match
from steelyard.survey.sample import Sample

ADDED = ("weight", "fpc", "certainty", "responded")


@dataclass(frozen=True)
class Plan:
    """A sampling design and a response model. With only `n`, it is simple random sampling with full response.

    n: the number of units, or of clusters. It is shared among strata in proportion to their size, with at least
        two each, or is given as {stratum: n}. A stratum with no more units than that is taken whole.
    strata: the column of strata.
    cluster: the column of clusters, which are taken whole.
    proportional_to: a size column. Units too large for that are taken with certainty.
    poisson: draw each unit by itself, so that `n` is only the expected number.
    random_numbers: for a Poisson draw, a column of permanent random numbers between 0 and 1.
    start: where among them the sample starts. Moving it by d replaces a share d / p of the units of probability p.
    response: the chance of responding: a number, a column of chances, or a pair (first, last) between which
        it runs evenly from the unit with the least value of `response_along` to the one with the greatest.
    blanks: {column: the chance that a respondent leaves it blank}, each a number or a column of chances.
    """

    n: int | Mapping[Any, int]
    _: KW_ONLY
    strata: str | None = None
    cluster: str | None = None
    proportional_to: str | None = None
    poisson: bool = False
    random_numbers: str | None = None
    start: float = 0.0
    response: float | str | tuple[float, float] = 1.0
    response_along: str | None = None
    blanks: Mapping[str, float | str] | None = None

    def draw(self, population: Any, *, rng: Any = None) -> Any:
        """One sample, as the population's kind of frame, with the columns weight, fpc, certainty and responded.

        A Poisson sample has no fpc.
        """
        drawer = Drawer(self, Frame.of(population, "The population"), once=True)
        return drawer.rows(checks.seed(rng), 0).with_columns({})

    def sample(self, drawn: Any) -> Sample:
        """A drawn frame as a `Sample` with this design."""
        design: dict[str, Any] = {"strata": self.strata, "cluster": self.cluster, "certainty": "certainty"}
        design |= {"poisson": True} if self.poisson else {"fpc": "fpc", "lone_cluster": "adjust"}
        return Sample(drawn, weight="weight", respondent="responded", **design)


class Drawer:
    """A plan made ready for one population.

    `unit` is each row's sampling unit and `members` the units of each stratum. For each unit, `probability` is its
    inclusion probability and `population` the number of units in its stratum. Permanent random `numbers` can
    be drawn from only `once`.
    """

    def __init__(self, plan: Plan, frame: Frame, *, once: bool = False) -> None:
        if plan.random_numbers is not None and not once:
            raise SteelyardError(
                "With `random_numbers`, every sample would be the same. Leave them out to simulate, and each sample "
                "gets new ones."
            )
        if taken := [name for name in ADDED if name in frame.columns]:
            raise SteelyardError(
                t"A drawn sample gets the columns {listing(ADDED)}. Rename the population's {listing(taken)}."
            )
        self.frame, self.chances = frame, _chances(plan, frame)
        self.blanks = _blank_chances(plan, frame)
        strata = Coded(np.zeros(len(frame), np.intp), [None])
        if plan.strata is not None:
            strata = frame.complete(plan.strata)
        self.unit: Ints = np.arange(len(frame))
        if plan.cluster is not None:
            clusters = frame.complete(plan.cluster)
            self.unit = nested(clusters.codes, len(clusters.levels), strata.codes)[0]
        self.plan, self.numbers = plan, _permanent_numbers(plan, frame, self.unit)
        stratum = per(self.unit, strata.codes)
        counts, sizes = sums(stratum, None, 0), np.ones(len(stratum))
        if plan.proportional_to is not None:
            values = frame.numbers(plan.proportional_to)
            sizes = sums(self.unit, values, 0)
            if sizes.min() <= 0:
                raise SteelyardError(
                    t"The size {plan.proportional_to:column} is not above 0 in {rows_of(sizes[self.unit] <= 0)}, "
                    t"so they could never be drawn."
                )
        drawn = _numbers_to_draw(plan, strata, counts, sums(stratum, sizes, 0))
        self.members = np.split(np.argsort(stratum, kind="stable"), np.cumsum(counts[:-1]).astype(int))
        self.probability, self.population = np.empty(len(stratum)), counts[stratum]
        for units, count in zip(self.members, drawn):
            self.probability[units] = inclusion_probabilities(sizes[units], count)

    def rows(self, seed: int, index: int) -> Subframe:
        """The sample with this number, which depends on nothing but that and the seed."""
        rng = np.random.default_rng([seed, index])
        rows = np.flatnonzero(self._chosen(rng)[self.unit])
        units, responded = self.unit[rows], rng.random(len(rows)) < self.chances[rows]
        probability = self.probability[units]
        added = 1 / probability, self.population[units], probability == 1, responded
        columns = dict(zip(ADDED, added))
        if self.plan.poisson:
            del columns["fpc"]
        blanks = {name: rng.random(len(rows)) < chances[rows] for name, chances in self.blanks.items()}
        return Subframe(self.frame, rows, columns, blanks)

    def _chosen(self, rng: np.random.Generator) -> Mask:
        if self.plan.poisson:
            numbers = rng.random(len(self.probability)) if self.numbers is None else self.numbers
            return poisson(self.probability, numbers, self.plan.start)
        chosen = np.zeros(len(self.probability), bool)
        for units in self.members:
            chosen[units[select(self.probability[units], rng)]] = True
        return chosen


def _permanent_numbers(plan: Plan, frame: Frame, unit: Ints) -> Floats | None:
    name = plan.random_numbers
    if checks.between("start", plan.start, 0, 1, closed=True) and name is None:
        raise SteelyardError("`start` is a point among the `random_numbers`, which were not given.")
    if name is None:
        return None
    if not plan.poisson:
        raise SteelyardError("`random_numbers` are for a Poisson draw. Add `poisson`.")
    values = frame.numbers(name)
    if (bad := (values < 0) | (values > 1)).any():
        raise SteelyardError(t"The random numbers {name:column} are outside 0 to 1 in {rows_of(bad)}.")
    numbers = per(unit, values)
    if (uneven := values != numbers[unit]).any():
        raise SteelyardError(
            t"The random numbers {name:column} vary within a cluster, in {rows_of(unit == unit[uneven.argmax()])}. "
            t"Give each cluster one."
        )
    return numbers


def _numbers_to_draw(plan: Plan, strata: Coded, counts: Floats, sizes: Floats) -> Ints:
    if not isinstance(plan.n, Mapping):
        least, most = int(np.minimum(counts, 2).sum()), int(counts.sum())
        return allocate(checks.whole("n", plan.n, least, most), counts, sizes)
    if plan.strata is None:
        raise SteelyardError("`n` is given by stratum, so name the column of `strata`.")
    found = match(strata.levels, list(plan.n), repr(plan.strata))
    if found.min() < 0 or len(set(found.tolist())) < len(plan.n):
        raise SteelyardError(
            t"`n` has the strata {listing(plan.n)}, but the population has {listing(strata.levels)}."
        )
    asked = np.array([checks.whole("n", count) for count in plan.n.values()])
    return np.minimum(asked[found], counts).astype(int)


def _column_of_chances(frame: Frame, name: str, what: str) -> Floats:
    chances = frame.numbers(name)
    if (bad := (chances < 0) | (chances > 1)).any():
        raise SteelyardError(t"The {what} {name:column} are outside 0 to 1 in {rows_of(bad)}.")
    return chances


def _blank_chances(plan: Plan, frame: Frame) -> dict[str, Floats]:
    if not isinstance(plan.blanks, Mapping | None):
        raise SteelyardError('`blanks` takes a chance for each column, as in {"sales": 0.3}.')
    found = {}
    for name, chance in (plan.blanks or {}).items():
        frame.is_numeric(name)  # which refuses an unknown name
        if isinstance(chance, str):
            found[name] = _column_of_chances(frame, chance, "chances of a blank")
        else:
            found[name] = np.full(len(frame), checks.between("blanks", chance, 0, 1, closed=True))
    return found


def _chances(plan: Plan, frame: Frame) -> Floats:
    """Each row's chance of responding."""
    ramp = not isinstance(plan.response, str | Real)
    if ramp != (plan.response_along is not None) or (ramp and not checks.is_pair(plan.response)):
        raise SteelyardError(
            "A `response` that is a pair (first, last) goes with the column `response_along`."
        )
    if isinstance(plan.response, str):
        return _column_of_chances(frame, plan.response, "response chances")
    ends = [checks.between("response", end, 0, 1, closed=True) for end in np.broadcast_to(plan.response, 2)]
    chances = np.linspace(ends[0], ends[1], len(frame))
    if plan.response_along is None:
        return chances
    # Units that tie share one chance.
    values = frame.numbers(plan.response_along)
    ties = np.unique(values, return_inverse=True)[1]
    return (sums(np.sort(ties), chances, 0) / sums(ties, None, 0))[ties]
