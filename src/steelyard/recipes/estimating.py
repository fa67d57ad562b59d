"""From a recipe's sections to the estimates and the variance method that they stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from steelyard.errors import SteelyardError
from steelyard.io.contents import DataFile
from steelyard.recipes.columns import Roles, as_read
from steelyard.recipes.sections import Estimands, Variance, parts
from steelyard.recipes.targets_file import CROSS
from steelyard.survey.data.replicate_weights import NAMED_METHODS, ReplicateWeights
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.replication import METHODS, Replication
from steelyard.survey.sample import Sample

NOTHING = (
    "Nothing to estimate: name columns with `total`, `mean`, `proportion`, `ratio`, `quantile` or `gini`."
)


@dataclass(frozen=True)
class Estimator:
    """One call of a sample's method, and any difference between two of its domains."""

    method: str
    arguments: tuple
    options: dict[str, Any]
    difference: Sequence[Any] | None = None

    def __call__(self, fit: Sample) -> Estimates:
        estimates: Estimates = getattr(fit, self.method)(*self.arguments, **self.options)
        return estimates.difference(*self.difference) if self.difference else estimates


def _ratios(asked: Estimands) -> list[tuple[str, ...]]:
    return [parts(item, "/", count=2, form="--ratio profit/sales") for item in asked.ratio or []]


def add_roles(estimates: Sequence[Estimands], roles: Roles) -> None:
    """Note the columns that the estimates need, and refuse options that belong to none of them."""
    for asked in estimates:
        if not asked.named:
            raise SteelyardError(NOTHING + " For weighting classes, use `adjust_by`." * bool(asked.by))
        for option, owner in (("level", "proportion"), ("q", "quantile"), ("difference", "by")):
            if asked.given(option) and not asked.given(owner):
                raise SteelyardError(f"`{option}` goes with `{owner}`, which was not given.")
        roles.add("number", asked.total, asked.mean, asked.quantile, asked.gini, *_ratios(asked))
        roles.add("level", asked.proportion, asked.by)


def estimators(
    estimates: Sequence[Estimands], variance: Any, table: DataFile, frame: pl.DataFrame
) -> list[Estimator]:
    """`variance` is what `variance_method` gives."""
    found = []
    for asked in estimates:
        calls: list[tuple[str, tuple, dict]] = []
        for method, columns in asked.named.items():
            if method == "ratio":
                calls += [(method, pair, {}) for pair in _ratios(asked)]
            elif method == "proportion" and asked.level:
                calls += [(method, (y,), {"level": as_read(table, frame, y, asked.level)}) for y in columns]
            else:
                calls.append((method, (columns, asked.q or 0.5) if method == "quantile" else (columns,), {}))
        differences: list[Any] = [None]
        if asked.difference and (by := asked.by):
            typed = [
                parts(domain, CROSS, count=len(by), form="--difference 'North*F' 'South*F'")
                if by[1:]
                else (domain,)
                for domain in asked.difference
            ]
            read = [as_read(table, frame, name, levels) for name, levels in zip(by, zip(*typed))]
            differences.append(list(zip(*read)) if by[1:] else read[0])
        shared = asked.given("by", "confidence", "missing") | {"variance": variance}
        found += [
            Estimator(method, arguments, shared | options, difference)
            for method, arguments, options in calls
            for difference in differences
        ]
    return found


def variance_method(given: Variance, method: str | None, **place: Any) -> str | Replication:
    """A method with the section's settings. `place` says where its replicates run."""
    if given.replicates or method not in METHODS:
        return method or "robust"
    return Replication(
        str(method), count=given.replicate_count, **given.given("fay", "rng", "centre"), **place
    )


def refuse_idle(given: Variance, exported: str | None = None) -> None:
    """Refuse settings for replicates that the run does not have. `exported` is the method of any it writes."""
    if given.replicates:
        idle = given.given("replicate_count", "rng")
        reason = "replicates made here, not for those of `replicates`"
    elif given.variance in METHODS or exported in METHODS:
        idle, reason = (
            given.given("scales", "degrees", "replicate_kind"),
            "the weights of `replicates`, which was not given",
        )
    else:
        idle = given.given("replicate_count", "fay", "rng", "centre", "scales", "degrees", "replicate_kind")
        reason = "replicates. Choose a replication method with `variance`, or leave it out"
    if idle:
        raise SteelyardError(f"`{next(iter(idle))}` is for {reason}.")


def replicate_columns(given: Variance, table: DataFile, weight: str | None) -> list[str]:
    """The columns of the replicate weights that came with the file."""
    if not given.replicates or len(given.replicates) > 1:
        return given.replicates or []
    prefix = given.replicates[0].casefold()
    ends = {name: name[len(prefix) :] for name in table.columns if name.casefold().startswith(prefix)}
    numbered = [
        name for name, end in ends.items() if end.isdecimal() and name not in table.matches(weight or "")
    ]
    columns = sorted(numbered, key=lambda name: int(ends[name]))
    if len(columns) < 2:
        raise SteelyardError(
            f"{table.path} has no columns {prefix}1, {prefix}2 and so on. Give `replicates` the start of their names."
        )
    return columns


def supplied(given: Variance, columns: list[str], frame: pl.DataFrame) -> ReplicateWeights:
    method = given.variance if given.variance in NAMED_METHODS else None
    if not (method or given.scales):
        raise SteelyardError(
            "Say which method made the replicate weights with `variance`, or give their `scales`."
        )
    if (given.fay is not None) != (method == "fay" and not given.scales):
        raise SteelyardError('Give `fay` with variance="fay", and only then and without `scales`.')
    scales = given.scales[0] if given.scales and len(given.scales) == 1 else given.scales
    passed = given.given("fay", "degrees", "centre")
    return ReplicateWeights.from_frame(
        frame, columns, method=method, scales=scales, kind=given.replicate_kind, **passed
    )


def declaration(replicates: ReplicateWeights) -> Variance:
    """The section that reads these replicate weights back."""
    known: dict[str, Any] = {
        "variance": replicates.method,
        "centre": replicates.centre,
        "replicate_kind": replicates.kind,
    }
    scales = replicates.scales.tolist()
    return Variance(
        replicates=list(replicates.columns),
        scales=scales[:1] if len(set(scales)) == 1 else scales,
        degrees=int(replicates.df),
        **known,
    )
