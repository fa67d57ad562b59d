"""What every estimand is: a function of the weights, by domain, that says what its intervals need."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import Bounds, Known
from steelyard.numerics.weighting.replicate import Values

type Limits = tuple[Floats, Floats, Floats]  # the standard error, the lower limit and the upper limit


@dataclass(frozen=True)
class Influence:
    """How the estimate of each row's own domain changes with that row's weight, and with its changed values."""

    weight: Floats
    values: Values = field(default_factory=dict)

    def times(self, factor: Floats | Mask) -> Influence:
        return Influence(self.weight * factor, {name: part * factor for name, part in self.values.items()})


@dataclass(frozen=True)
class Evidence:
    """What limits are made from. `spread` is that of the estimand's proxy, whose value is `centre`."""

    weights: Floats
    value: Floats
    centre: Floats
    spread: Spread
    method: str
    confidence: float
    census: Mask  # the domains that were observed whole


@dataclass(frozen=True)
class Estimand:
    """A subclass gives `value` and `influence`, and whatever else differs from these defaults."""

    domains: Domains
    y: Floats
    _: KW_ONLY
    sources: Mapping[str, str] = field(
        default_factory=dict
    )  # the fields that hold changed columns, with their names
    known: Known = field(default_factory=Known)
    donated: str | None = (
        None  # the column behind y, if it has donors' values and totals of it do not suffice
    )

    elsewhere: tuple[Domains, Floats] | None = None  # then, any donors outside a subpopulation, and their y

    title: ClassVar[str]  # as in a sentence
    possible: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # the values that it can take
    undefined: ClassVar[str] = "its denominator is 0"  # why it can lack a value
    falls_with_proxy: ClassVar[bool] = False
    is_share: ClassVar[bool] = False  # whether readers expect a percentage
    adds_up: ClassVar[bool] = (
        False  # whether one domain's figure follows from the whole and the other domains
    )
    needs_only_totals: ClassVar[bool] = False  # whether a prediction can stand in for a value
    is_an_answer: ClassVar[bool] = False  # whether the estimate is one respondent's value
    needs_textbook_variance: ClassVar[bool] = (
        False  # whether linearisation is to stand in for the robust method
    )

    corrects_itself: ClassVar[bool] = (
        False  # whether its influence holds all that the robust method would add
    )

    def value(self, weights: Floats) -> Floats:
        """The estimate in each domain, or NaN where there is none."""
        raise NotImplementedError

    def influence(self, weights: Floats, value: Floats) -> Floats:
        """How the estimate of each row's own domain changes with that row's weight."""
        raise NotImplementedError

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        """How it changes with that row's value in the field `name`. Steps that change values need it."""
        raise NotImplementedError

    def proxy(self, value: Floats) -> Estimand:
        """The smooth estimand whose variance gives this one's interval."""
        return self

    def limits(self, evidence: Evidence) -> Limits:
        """The limits that sampling error gives. Functions of estimates start from these."""
        spread = evidence.spread
        return spread.se.copy(), evidence.value + spread.below, evidence.value + spread.above

    def bounds(self, evidence: Evidence) -> Bounds:
        """What the data rule out, beyond `possible`. The robust method's limits stay within these."""
        unbounded = np.full(self.domains.count, np.inf)
        return -unbounded, unbounded

    def unsupported(self, evidence: Evidence) -> tuple[Mask, str] | None:
        """Any domains for which no interval can be given, with the reason."""
        return None

    def degrees_of_freedom(self, of_design: Floats) -> Floats:
        """Those of its variance, in each domain."""
        return of_design

    def fewest(self, answers: Floats) -> Floats:
        """Of each domain's answers, how few the estimate could give away together."""
        return answers

    def limits_described(self, method: str) -> str | None:
        """A sentence for the report, if the limits are not the usual ones."""
        return None

    def posterior(self, weights: Floats, value: Floats, confidence: float) -> Spread | None:
        """The spread under the weighted Dirichlet posterior, if it has a closed form."""
        return None

    def leverage(self, weights: Floats) -> Floats | None:
        """Each row's share in its own fitted value, if the influence is a residual."""
        return None

    def in_terms_of_total(self, weights: Floats, value: Floats) -> Floats | None:
        """By domain, how the estimate changes with the total of y, unless its influence tells that."""
        return None

    def passed_on(self, weights: Floats, value: Floats) -> list[Floats]:
        """The functions t of y that a donor passes on to the estimate."""
        domains = self.domains
        t = self.influence(weights, value) * domains.by_row(domains.size(weights))
        if self.is_share:  # so that t is the 0 or 1 itself, and means the same in every domain
            t = (t + domains.by_row(value.clip(0, 1)) * domains.inside > 0.5) * 1.0
        return [t]

    def passed_slopes(self, weights: Floats, value: Floats) -> list[Floats]:
        """For each of those, how the estimate changes with a row's w t."""
        return [self.domains.ones * self.domains.by_row(divide(1.0, self.domains.size(weights)))]

    def linearised(self, weights: Floats, value: Floats) -> Influence:
        values: dict[str, Floats] = {}
        for name, column in self.sources.items():
            values[column] = (
                values.get(column, 0) + self.value_influence(name, weights, value) * self.domains.ones
            )
        return Influence(self.influence(weights, value), values)

    def given(self, values: Values) -> Self:
        """The estimand on a replicate's changed columns."""
        fields: dict = {
            name: np.where(self.domains.inside, values[column], 0) for name, column in self.sources.items()
        }
        return replace(self, **fields) if fields else self
