"""From column names to estimands, and from those to a table of estimates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, unknown
from steelyard.numerics.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.estimands import (
    Difference,
    Estimand,
    Gini,
    Mean,
    Proportion,
    Quantile,
    Ranking,
    Ratio,
    Scope,
    Total,
)
from steelyard.survey import options
from steelyard.survey.frame import names, rows_of
from steelyard.survey.labels import combine, match, occurring
from steelyard.survey.state import State
from steelyard.survey.table import Table
from steelyard.survey.uncertainty import assess

MOST_LEVELS = 1_000
_COLUMNS = (
    "variable",
    "level",
    "share",
    "estimate",
    "se",
    "lower",
    "upper",
    "cv",
    "df",
    "deff",
    "n",
    "missing",
    "variance",
    "note",
)


@dataclass(frozen=True)
class Item:
    """One estimand in every domain, with the labels that tell it from the others in a table."""

    labels: dict[str, Any]
    estimand: Estimand
    missing: Floats


@dataclass(frozen=True)
class Request:
    """The domains and the variance method of one call."""

    state: State
    by: list[str]
    domain: Ints | None
    levels: list[tuple]
    variance: Any
    confidence: float
    missing: str

    @classmethod
    def of(cls, state: State, by: Any, variance: Any, confidence: float, missing: str) -> Request:
        by, domain, levels = names(by), None, [()]
        if by:
            labels = combine([state.origin.frame.labels(name) for name in by])
            respondent = state.origin.status.respondent
            if not respondent.all():
                labels = occurring(
                    np.where(respondent, labels.codes, labels.codes[respondent.argmax()]), labels.levels
                )
            domain, levels = labels.codes, labels.levels
        confidence = options.between("confidence", confidence, 0, 1)
        return cls(
            state,
            by,
            domain,
            levels,
            variance,
            confidence,
            options.choice("missing", missing, options.MISSING),
        )

    def _scope(self, present: Mask, *columns: str) -> tuple[Scope, Floats]:
        """The respondents with a value, and the number without one in each domain."""
        respondent = self.state.origin.status.respondent
        scope, gaps = Scope(respondent & present, self.domain, len(self.levels)), respondent & ~present
        if self.missing == "refuse" and gaps.any():
            weights = np.abs(self.state.weights)
            raise SteelyardError(
                f"The column {' or '.join(map(repr, columns))} is blank for {int(gaps.sum()):,} of the respondents "
                f"({rows_of(gaps)}), with {100 * (weights @ gaps) / weights.sum():.3g}% of the weight, which the "
                'estimate would leave out. Fill them in, or use missing="skip" for only the units that have a value.'
            )
        return scope, scope.sum(gaps.astype(float)) if gaps.any() else np.zeros(scope.count)

    def _read(self, *columns: str) -> tuple[Scope, Floats, list[Floats]]:
        frame = self.state.origin.frame
        values = [frame.values(name) for name in columns]
        scope, missing = self._scope(~np.logical_or.reduce([np.isnan(column) for column in values]), *columns)
        if scope.inside.all():
            return scope, missing, [frame.numbers(name) for name in columns]
        return scope, missing, [frame.numbers(name, scope.inside) * scope.inside for name in columns]

    def totals(self, y: str) -> list[Item]:
        scope, missing, (values,) = self._read(y)
        return [Item({"variable": y}, Total(scope, values), missing)]

    def means(self, y: str) -> list[Item]:
        scope, missing, (values,) = self._read(y)
        # The robust interval keeps the mean of a 0/1 column inside [0, 1]. The others are symmetric, as in R.
        binary = self.variance == "robust" and values[0] in (0, 1) and ((values == 0) | (values == 1)).all()
        return [Item({"variable": y}, (Proportion if binary else Mean).of(scope, values), missing)]

    def ratios(self, y: str, x: str) -> list[Item]:
        scope, missing, (top, bottom) = self._read(y, x)
        return [Item({"variable": f"{y} / {x}"}, Ratio(scope, top, bottom), missing)]

    def quantiles(self, y: str, shares: Any) -> list[Item]:
        scope, missing, (values,) = self._read(y)
        ranking = Ranking.of(scope, values)
        shares = [options.between("q", share, 0, 1, closed=True) for share in names(shares)]
        return [
            Item({"variable": y, "share": share}, Quantile(scope, values, ranking, share), missing)
            for share in shares
        ]

    def ginis(self, y: str) -> list[Item]:
        scope, missing, (values,) = self._read(y)
        if values.min() < 0:
            raise SteelyardError(
                f"The Gini index needs values of 0 or more, but {y!r} is negative in {rows_of(values < 0)}."
            )
        return [Item({"variable": y}, Gini(scope, values, Ranking.of(scope, values)), missing)]

    def proportions(self, y: str, level: Any) -> list[Item]:
        labels = self.state.origin.frame.labels(y)
        gaps = len(labels.levels) - 1 if labels.levels[-1] is None else -1
        scope, missing = self._scope(labels.codes != gaps, y)
        seen = np.flatnonzero(sums(labels.codes, scope.inside, len(labels.levels))).tolist()
        binary = all(labels.levels[index] in (0, 1) for index in seen)
        if level is None and not binary:
            chosen = {labels.levels[index]: index for index in seen}
            if len(chosen) > MOST_LEVELS:
                raise SteelyardError(
                    f"{y!r} has {len(chosen):,} levels, and the limit for proportions is {MOST_LEVELS:,}."
                )
        else:
            wanted = names(level) or [isinstance(labels.levels[0], bool) or 1]
            chosen = dict(zip(wanted, match(wanted, labels.levels, repr(y)).tolist()))
            for name, index in chosen.items():
                if index < 0 and not (binary and name in (0, 1)):
                    raise unknown(f"level of {y!r}:", name, labels.levels)
        return [
            Item(
                {"variable": y, "level": name},
                Proportion.of(scope, scope.inside & (labels.codes == index)),
                missing,
            )
            for name, index in chosen.items()
        ]

    def estimate(self, kind: str, columns: Any, items_of: Callable[[str], list[Item]]) -> Estimates:
        items = [item for name in names(columns) for item in items_of(name)]
        if not items:
            raise SteelyardError("There is nothing to estimate: name a column.")
        return Estimates(kind, self, items)


class Estimates(Table):
    """One row for each variable and domain.

    Every column of figures is also an attribute: a number for one row without domains, and else an array.
    """

    def __init__(self, kind: str, request: Request, items: Sequence[Item]) -> None:
        self.kind, self.confidence, self._request, self._items = kind, request.confidence, request, items
        count = len(request.levels)
        method, results = assess(
            request.state, [item.estimand for item in items], request.variance, request.confidence
        )

        def stacked(name: str) -> Floats:
            return np.concatenate([getattr(result, name) for result in results])

        columns: dict[str, Any] = {
            name: [item.labels[name] for item in items for _ in range(count)] for name in items[0].labels
        }
        if "share" in columns:
            columns["share"] = np.array(columns["share"])
        for name, levels in zip(request.by, zip(*request.levels)):
            columns[f"by_{name}" if name in _COLUMNS else name] = list(levels) * len(items)
        self.keys = [
            tuple(row.values()) for row in Table(columns).rows()
        ]  # what tells each row from the others
        columns |= {name: stacked(name) for name in ("estimate", "se", "lower", "upper")}
        columns["cv"] = columns["se"] / np.where(
            columns["estimate"] != 0, np.abs(columns["estimate"]), np.nan
        )
        columns["df"] = stacked("df")
        columns["deff"] = stacked("deff")
        columns["n"] = np.concatenate([item.estimand.scope.rows for item in items]).astype(int)
        columns["missing"] = np.concatenate([item.missing for item in items]).astype(int)
        columns["variance"] = [method] * len(columns["n"])
        columns["note"] = [note for result in results for note in result.notes]
        for row in np.flatnonzero((columns["se"] == 0) & (columns["missing"] > 0)).tolist():
            columns["note"][row] = columns["note"][row] or "It describes only the units that have a value."
        super().__init__(columns)

    def __getattr__(self, name: str) -> Any:
        column = super().__getattr__(name)
        return column[0].item() if len(self) == 1 and not self._request.by else column

    def difference(self, first: Any, second: Any) -> Estimates:
        """One domain's estimate less another's, allowing for their covariance.

        A domain is given by its level, or by a tuple of levels if there are several `by` columns.
        """
        request = self._request
        if not request.by:
            raise SteelyardError("A difference needs domains. Estimate with `by` first.")
        keys = [tuple(key) if isinstance(key, tuple | list) else (key,) for key in (first, second)]
        found = match(keys, request.levels, "the domains").tolist()
        for key, index in zip((first, second), found):
            if index < 0:
                raise unknown(
                    "domain", key, [level if len(level) > 1 else level[0] for level in request.levels]
                )
        if found[0] == found[1]:
            raise SteelyardError(f"A difference needs two domains, and both are {first!r}.")
        title = " - ".join(", ".join(map(str, request.levels[index])) for index in found)
        items = [
            Item(
                item.labels | {"difference": title},
                Difference.of(item.estimand, *found),
                item.missing[found].sum(keepdims=True),
            )
            for item in self._items
        ]
        return Estimates(
            f"difference in {self.kind}", replace(request, by=[], domain=None, levels=[()]), items
        )
