"""What is known about the population."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from steelyard.errors import Message, SteelyardError, listing, unknown
from steelyard.numerics.core.arrays import Floats, sums
from steelyard.numerics.weighting.bands import Bands, pooled
from steelyard.numerics.weighting.shape import summarise
from steelyard.survey.data.checks import is_pair
from steelyard.survey.data.frame import Frame, names, show

Columns = str | tuple[str, ...]
COVERS = ("frame", "eligible", "auto")
_AGREE = 1e-9  # sums that differ by less than this differ by rounding alone
_ROUNDED = 0.02  # how far from 100 a sum of rounded percentages may be


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Population figures for `Sample.calibrate`. Levels are matched to the data by name.

    size: the number of units. The counts give it if it is left out.
    counts: {column: {level: count}}, or {(column, column): {(level, level): count}} for a crossed margin.
        With `size`, a margin may hold shares that sum to 1 or percentages that sum to 100.
    totals: {column: total}.
    totals_by: {(column, group column): {level: total}}.
    ranges: {column: (low, high)} for a total that is known only that well.
    standard_errors: {column: se} for an entry of `totals` that is itself an estimate.
    quantiles: {column: {share: value}}: that share of the population is at or below the value.
    shape: {column: {value: count}}, the distribution of a column, on which the weights are softly balanced.
    bands: {column: its size bands}, from `from_frame`. They change no weight, but tell the SEs of unseen units.
        They are stretched to agree with the size and the column's total, and dropped if it has no target.
    covers: "frame" if the figures include ineligible units, "eligible" if not. "auto" is for a list of the population:
        it includes them if its size is within 1% of the sum of all the design weights.
    rescale: scale margins that disagree to `size`, or to the first of them, instead of refusing them.
    """

    size: float | None = None
    counts: Mapping[Columns, Mapping[Any, float]] = field(default_factory=dict)
    totals: Mapping[str, float] = field(default_factory=dict)
    totals_by: Mapping[tuple[str, str], Mapping[Any, float]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    quantiles: Mapping[str, Mapping[float, float]] = field(default_factory=dict)
    shape: Mapping[str, Mapping[float, float]] = field(default_factory=dict)
    bands: Mapping[str, Bands] = field(default_factory=dict, repr=False, compare=False)
    covers: Literal["frame", "eligible", "auto"] | None = None
    rescale: bool = False
    # The shapes of a list with its extreme units apart, for `tight_shape`. They go into no file unless that is used.
    _unit_shape: Mapping[str, Mapping[float, float]] = field(default_factory=dict, repr=False, compare=False)
    size_stated: bool = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        size = None if self.size is None else _number(self.size, "The population size", least=0)
        size, counts = _reconciled(size, _tables(self.counts, "counts", least=0), self.rescale)
        clean = {
            "size_stated": self.size is not None,
            "size": size,
            "counts": counts,
            "totals": _table(self.totals, "totals"),
            "totals_by": _tables(self.totals_by, "totals_by"),
            "ranges": {name: _range(name, ends) for name, ends in _items(self.ranges, "ranges")},
            "standard_errors": _table(self.standard_errors, "standard_errors", least=0),
            "quantiles": _tables(self.quantiles, "quantiles", numeric_keys=True),
            "shape": _tables(self.shape, "shape", least=0, numeric_keys=True),
        }
        for name, value in clean.items():
            object.__setattr__(self, name, value)
        self._check()
        object.__setattr__(self, "bands", self._agreeing_bands())

    def _agreeing_bands(self) -> dict[str, Bands]:
        totals: dict[str, float | None] = dict.fromkeys([*self.ranges, *self.quantiles, *self.shape])
        totals |= {name: math.fsum(parts.values()) for (name, _), parts in self.totals_by.items()}
        totals |= self.totals
        agreeing = {
            name: _sound(name, bands).agreeing_with(self.size, totals[name])
            for name, bands in _items(self.bands, "bands")
            if name in totals
        }
        return {name: bands for name, bands in agreeing.items() if bands is not None}

    def _check(self) -> None:
        if self.size == 0:
            raise SteelyardError("The population size is 0. It must be above 0.")
        if self.size is None and not (self.totals or self.totals_by or self.ranges):
            raise SteelyardError("These targets have no size, counts or totals. Give at least one of them.")
        if self.size is None and (self.quantiles or self.shape):
            raise SteelyardError("Quantiles and shapes need the population size. Give `size`.")
        if self.covers not in (None, *COVERS):
            raise unknown("value of `covers`", self.covers, COVERS)
        if loose := set(self.standard_errors) - set(self.totals):
            raise SteelyardError(t"There is a standard error but no total for {listing(map(repr, loose))}.")
        if twice := set(self.ranges) & set(self.totals):
            raise SteelyardError(
                t"There is both a total and a range for {listing(map(repr, twice))}. Keep one."
            )
        for key in self.totals_by:
            if not (isinstance(key, tuple) and len(key) == 2):
                raise SteelyardError(t"A key of `totals_by` is a pair (column, group column), not {key!r}.")
        for columns, margin in self.counts.items():
            if isinstance(columns, tuple):
                for level in margin:
                    if not (isinstance(level, tuple) and len(level) == len(columns)):
                        raise SteelyardError(t"The margin {columns} needs one level a column, not {level!r}.")
        for name, known in self.quantiles.items():
            shares, values = np.array(sorted(known.items())).T
            if shares[0] <= 0 or shares[-1] >= 1 or (np.diff(values) <= 0).any():
                raise SteelyardError(
                    t"The quantiles of {name!r} are {dict(known)}. The shares must lie between 0 and 1, "
                    t"and the values must rise with them."
                )
        for name, distribution in self.shape.items():
            if not sum(distribution.values()):
                raise SteelyardError(t"The counts in the shape of {name!r} are all 0.")

    @property
    def may_be_percentages(self) -> bool:
        """Whether nothing but the margins' own sum of 100 says that the population has 100 units."""
        return not self.size_stated and math.isclose(self.size or 0, 100, rel_tol=_ROUNDED)

    def replace(self, **changes: Any) -> Targets:
        """These targets with some of their parts changed."""
        unstated: dict[str, Any] = {} if self.size_stated else {"size": None}
        outdated: dict[str, Any] = {"_unit_shape": {}} if "shape" in changes else {}
        return dataclasses.replace(self, **unstated | outdated | changes)

    def _as_balanced(self, tight: bool) -> Targets:
        """With the shapes that a calibration uses and its record keeps. Only tight ones may show single units."""
        if tight:
            shape = self._unit_shape or self.shape
        else:
            shape = {name: _without_units(table, self.size) for name, table in self.shape.items()}
        return self if shape == self.shape else self.replace(shape=shape)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        counts: str | Sequence[Columns] = (),
        totals: str | Sequence[str] = (),
        totals_by: Sequence[tuple[str, str]] = (),
        quantiles: Mapping[str, Sequence[float]] | None = None,
        shape: str | Sequence[str] = (),
        covers: Literal["frame", "eligible", "auto"] = "auto",
    ) -> Targets:
        """Targets from a pandas or polars frame with one row for each unit of the population.

        A column in `shape` also gets its total, and its shape is the means of its size bands.
        `covers` says whether the list holds ineligible units.
        """
        data = Frame.of(frame, "The population frame")
        shaped = names(shape)

        def by_level(columns: Columns, values: Any = None) -> dict[Hashable, float]:
            labels = data.crossed(names(columns))
            levels = (
                [level[0] for level in labels.levels] if not isinstance(columns, tuple) else labels.levels
            )
            return dict(zip(levels, sums(labels.codes, values, len(levels)).tolist()))

        def cumulative(name: str, shares: Sequence[float]) -> dict[float, float]:
            # With ties, the share at or below a quantile exceeds the share that was asked for.
            values = np.sort(data.numbers(name))
            points = np.quantile(values, [_share(share) for share in shares], method="inverted_cdf")
            reached = np.searchsorted(values, points, side="right") / len(values)
            return {share: point for share, point in zip(reached.tolist(), points.tolist()) if share < 1}

        margins = [tuple(key) if isinstance(key, list) else key for key in names(counts)]
        if not all(map(is_pair, totals_by)):
            raise SteelyardError(t"`totals_by` is a list of pairs (column, group column), not {totals_by!r}.")
        known = {name: cumulative(name, names(shares)) for name, shares in _items(quantiles, "quantiles")}
        summed = dict.fromkeys([*names(totals), *shaped, *(name for name, _ in totals_by)])
        bands = {name: Bands.of(data.numbers(name)) for name in summed}
        return cls(
            size=len(data),
            counts={columns: by_level(columns) for columns in margins},
            totals={name: float(data.numbers(name).sum()) for name in [*names(totals), *shaped]},
            totals_by={(name, group): by_level(group, data.numbers(name)) for name, group in totals_by},
            quantiles={name: points for name, points in known.items() if points},
            shape={name: _points(bands[name].means, bands[name].counts) for name in shaped},
            bands=bands,
            _unit_shape={name: _points(*summarise(data.numbers(name))) for name in shaped},
            covers=covers,
        )


def _points(values: Floats, counts: Floats) -> dict[float, float]:
    return dict(zip(values.tolist(), counts.tolist()))


def _without_units(shape: Mapping[float, float], size: float | None) -> Mapping[float, float]:
    points, counts = np.array(list(shape.items())).T
    counts_units = counts.sum() == size and not (counts % 1).any()
    return _points(*pooled(points, counts)) if counts_units else shape


def damaged_bands(name: str, fault: Message) -> SteelyardError:
    return SteelyardError(
        t"The size bands of {name!r} are damaged: {fault}. Make the targets from the population again, or delete "
        t"all the bands of that column, which changes no weight."
    )


def _sound(name: str, bands: Any) -> Bands:
    if not isinstance(bands, Bands):
        raise SteelyardError(t"`bands[{name!r}]` must come from `Targets.from_frame` or a targets file.")
    for place in bands.impossible()[:1].tolist():
        low, high = bands.edges[place], bands.upper_edges[place]
        count, total = show(bands.counts[place]), show(bands.totals[place])
        raise damaged_bands(name, Message(t"{count} units from {low:g} to {high:g} cannot total {total}"))
    return bands


def _number(value: Any, what: str, *, least: float = -math.inf, infinite: bool = False) -> float:
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not (number >= least and (infinite or math.isfinite(number))):
        kind = "a finite number" if least == -math.inf else f"a finite number, {least} or more"
        raise SteelyardError(t"{what} is {value!r}. It must be {kind}.")
    return number


def _share(value: Any) -> float:
    if not 0 < _number(value, "A quantile's share") < 1:
        raise SteelyardError(t"A quantile's share is {value!r}. It must lie between 0 and 1.")
    return float(value)


def _items(mapping: Any, what: str) -> Any:
    if mapping is not None and not hasattr(mapping, "items"):
        raise SteelyardError(t"`{what}` must be a mapping such as a dict, not {type(mapping).__name__}.")
    return () if mapping is None else mapping.items()


def _table(mapping: Any, what: str, *, least: float = -math.inf) -> dict[Any, float]:
    return {key: _number(value, f"`{what}[{key!r}]`", least=least) for key, value in _items(mapping, what)}


def _tables(
    mapping: Any, what: str, *, least: float = -math.inf, numeric_keys: bool = False
) -> dict[Any, Any]:
    out = {}
    for name, inner in _items(mapping, what):
        table = _table(inner, f"{what}[{name!r}]", least=least)
        if not table:
            raise SteelyardError(t"`{what}[{name!r}]` is empty.")
        if numeric_keys:
            table = {_number(key, f"A key of `{what}[{name!r}]`"): value for key, value in table.items()}
        out[name] = table
    return out


def _range(name: str, ends: Any) -> tuple[float, float]:
    if not is_pair(ends):
        raise SteelyardError(t"The range of {name!r} is {ends!r}. It must be a pair (low, high).")
    low, high = (
        open_end if end is None else _number(end, f"An end of the range of {name!r}", infinite=True)
        for end, open_end in zip(ends, (-math.inf, math.inf))
    )
    if low > high:
        raise SteelyardError(
            t"The range of {name!r} runs from {show(low)} down to {show(high)}. Swap its ends."
        )
    return low, high


def _reconciled(size: float | None, counts: dict, rescale: bool) -> tuple[float | None, dict]:
    """The population size, and every margin as counts that sum to it."""
    totals = {name: math.fsum(margin.values()) for name, margin in counts.items()}

    def is_share(total: float) -> bool:
        return math.isclose(total, 1, rel_tol=1e-6) or math.isclose(total, 100, rel_tol=1e-6)

    source = "the population size is"
    if size is None and totals:
        first = next((name for name, total in totals.items() if not is_share(total)), None)
        if first is None:
            first = max(totals, key=lambda name: totals[name])
            if totals[first] < 2:
                raise SteelyardError(
                    t"The margin {first!r} holds shares. Give the population `size` as well."
                )
        size, source, stated = totals[first], f"those of {first!r} sum to", False
    else:
        stated = True
    for name, total in totals.items():
        assert size is not None
        shares = is_share(total) and (stated or total < 2)
        if not total or not (rescale or shares or math.isclose(total, size, rel_tol=_AGREE)):
            raise SteelyardError(
                t"The counts of {name!r} sum to {show(total)}, but {source} {show(size)}. Shares must sum to 1 "
                t"and percentages to 100, and both need `size`. Correct the figures, or ask for `rescale` to "
                t"scale every margin to one size."
            )
        if not math.isclose(total, size, rel_tol=1e-14):
            counts[name] = {level: count * size / total for level, count in counts[name].items()}
    return size, counts
