"""The nonresponse step: weighting classes and response propensities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.arrays import Floats, Ints, Mask, compact, cross, divide, per, sums
from steelyard.numerics.constraints import ConstraintMatrix, Margin
from steelyard.numerics.newton import NoSolution
from steelyard.numerics.response import Propensity, Transfer, equal_counts, merge_thin
from steelyard.survey import options
from steelyard.survey.frame import Frame, names, rows_of, show
from steelyard.survey.labels import Labels, occurring
from steelyard.survey.matching import check_size
from steelyard.survey.state import Origin, ResponseStep
from steelyard.survey.status import Status
from steelyard.survey.table import Table


def adjust(
    origin: Origin,
    *,
    by: Any,
    classes: int | Mapping[str, int] | None,
    split: str,
    min_respondents: int | None,
    propensity: Any,
    categorical: Any,
) -> ResponseStep:
    frame, status, weights = origin.frame, origin.status, origin.weights
    by, predictors, categorical = names(by), names(propensity), names(categorical)
    given = {
        "by": by,
        "classes": classes,
        "split": split,
        "propensity": predictors,
        "categorical": categorical,
    }
    given["min_respondents"] = min_respondents
    options.choice("split", split, ("proportional", "equal"))
    asked = status.respondent | status.nonrespondent

    if predictors:
        if by:
            raise SteelyardError("Give `by` for weighting classes or `propensity` for a model, not both.")
        model = _model(frame, status, predictors, categorical)
        try:
            chances = model.chances(weights)
        except NoSolution:
            raise SteelyardError(f"The response model on {listing(predictors)} does not converge.") from None
        if classes is None:
            if split != "proportional" or min_respondents is not None:
                raise SteelyardError(
                    "`split` and `min_respondents` are for classes. Add `classes`, or leave them out."
                )
            if (never := model.hopeless(weights, chances)).any():
                raise SteelyardError(
                    f"The model on {listing(predictors)} gives {rows_of(never)} almost no chance of responding, so "
                    "their weight would vanish or explode. Merge levels, take the log of a skewed predictor, or "
                    "add `classes`."
                )
            return _step(origin, given, [*_unknown(status, np.zeros(len(frame), np.intp), 1), model], chances)
        titles = ["propensity"]
        parts = [_cut(chances.round(12), asked, options.whole("classes", classes))]
    else:
        if categorical:
            raise SteelyardError("`categorical` names predictors of `propensity`, which was not given.")
        titles, parts = by, _columns(frame, by, classes, ~status.ineligible & (weights > 0))

    least = 1 if min_respondents is None else options.whole("min_respondents", min_respondents)
    may_merge = min_respondents is not None or classes is not None or len(by) > 1
    codes, labels, notes = _classes(titles, parts, status, least, may_merge)
    step = _in_classes(origin, given, codes, labels, notes)
    return replace(step, chances=chances) if predictors else step


def within_strata(origin: Origin) -> ResponseStep:
    """The adjustment of a sample for which none was named: each stratum's respondents stand for its nonrespondents.

    A stratum's certainty units are a class of their own, unless they or the others have no respondent.
    """
    frame, status, columns = origin.frame, origin.status, origin.columns
    stratum, titles = np.zeros(len(frame), np.intp), ["all"]
    if columns.strata:
        strata = frame.crossed(columns.strata, origin.weights != 0)
        stratum = strata.codes
        titles = [", ".join(f"{n} {level}" for n, level in zip(columns.strata, key)) for key in strata.levels]
    lacking = (sums(stratum, status.respondent, 0) == 0) & (sums(stratum, status.lost, 0) > 0)
    if lacking.any():
        raise SteelyardError(
            f"A stratum has no respondents: {listing((titles[i] for i in np.flatnonzero(lacking)), 5)}. Say who "
            "stands for it: adjust for nonresponse in classes, with `min_respondents` to merge it with its "
            "neighbour, or leave it to the calibration with `one_step`."
        )
    certain = origin.certain[0]
    apart = np.logical_and(*(sums(stratum, status.respondent & part, 0) > 0 for part in (certain, ~certain)))
    present, codes = compact(2 * stratum + (certain & apart[stratum]), 2 * len(titles))
    labels = [titles[key // 2] + ", certainty units" * (key % 2) for key in present.tolist()]
    where = "within each stratum" if columns.strata else "over the whole sample"
    note = (
        f"No nonresponse adjustment was named, so the nonrespondents' weight went to the respondents {where}."
    )
    if len(present) > len(np.unique(per(codes, stratum))):
        note += " Certainty units were adjusted among themselves."
    if (status.lost & certain & (sums(stratum, status.respondent & certain, 0) == 0)[stratum]).any():
        note += " Where no certainty unit responded, the rest of the stratum stands for them."
    given = {"by": list(columns.strata), "split": "proportional", "propensity": [], "categorical": []}
    return _in_classes(origin, given | {"classes": None, "min_respondents": None}, codes, labels, [note])


def _in_classes(
    origin: Origin, given: dict[str, Any], codes: Ints, labels: list[str], notes: list[str]
) -> ResponseStep:
    """A class's response rate is AAPOR's RR1, weighted: units of unknown eligibility count as nonrespondents."""
    status, count = origin.status, len(labels)
    equal, sampled = given["split"] == "equal", status.respondent | status.lost
    transfer = Transfer(codes, count, status.nonrespondent, status.respondent, equal=equal)
    rates = divide(*(sums(codes, origin.weights * part, count) for part in (status.respondent, sampled)))
    table = Table(
        {
            "class": labels,
            "sampled": sums(codes, sampled, count).astype(int),
            "respondents": sums(codes, status.respondent, count).astype(int),
            "response_rate": rates,
        }
    )
    return _step(origin, given, [*_unknown(status, codes, count), transfer], rates[codes], table, notes)


def _step(
    origin: Origin,
    given: dict[str, Any],
    operations: list[Any],
    chances: Floats,
    table: Table | None = None,
    notes: Sequence[str] = (),
) -> ResponseStep:
    weights = origin.weights
    for operation in operations:
        weights = operation.apply(weights)
    return ResponseStep("nonresponse", given, tuple(notes), weights, tuple(operations), chances, table)


def _unknown(status: Status, codes: Ints, count: int) -> list[Transfer]:
    """The weight of the units of unknown eligibility goes to all the others first."""
    known = status.respondent | status.nonrespondent | status.ineligible
    return [Transfer(codes, count, status.unknown, known, is_response=False)] if status.unknown.any() else []


def _model(frame: Frame, status: Status, predictors: list[str], categorical: list[str]) -> Propensity:
    if stray := [name for name in categorical if name not in predictors]:
        raise SteelyardError(f"`categorical` names {listing(stray)}, which `propensity` does not.")
    asked = status.respondent | status.nonrespondent
    margins, dense = [], [np.ones(len(frame))]
    for name in predictors:
        if name in categorical or not frame.is_numeric(name):
            labels = frame.complete(name, asked)
            margins.append(Margin(labels.codes, len(labels.levels)))
        else:
            values = frame.numbers(name, asked)
            dense.append(values - values[asked].mean())
    check_size(sum(margin.levels for margin in margins) + len(dense), "The response model has {} terms")
    return Propensity(ConstraintMatrix.from_margins(margins, np.array(dense)), asked, status.respondent)


def _columns(
    frame: Frame, by: list[str], classes: int | Mapping[str, int] | None, needed: Mask
) -> list[Labels]:
    if isinstance(classes, Mapping):
        cuts = dict(classes)
        if stray := [name for name in cuts if name not in by]:
            raise SteelyardError(f"`classes` names {listing(stray)}, which `by` does not.")
    else:
        cuts = {name: classes for name in by if classes is not None and frame.is_numeric(name)}
        if classes is not None and not cuts:
            raise SteelyardError(
                f"`classes` cuts a numeric column, and `by` names none: {listing(by) or 'it is empty'}."
            )
    parts = [
        _cut(frame.numbers(name, needed), needed, options.whole("classes", cuts[name]))
        if name in cuts
        else frame.complete(name, needed)
        for name in by
    ]
    return parts or [Labels(np.zeros(len(frame), np.intp), ["all"])]


def _cut(values: Floats, sampled: Mask, count: int) -> Labels:
    limits = equal_counts(values, sampled, count)
    ends = [f"{limit:.6g}" if abs(limit) < 1e6 else show(limit) for limit in limits.tolist()]
    titles = [f"over {low} to {high}" for low, high in pairwise(ends)]
    titles = [f"up to {ends[0]}", *titles, f"over {ends[-1]}"] if ends else ["all"]
    return occurring(np.searchsorted(limits, values), titles)


def _classes(
    titles: list[str], parts: list[Labels], status: Status, least: int, may_merge: bool
) -> tuple[Ints, list[str], list[str]]:
    """Each row's class, the name of each class, and a note on any that were merged."""
    codes, levels = cross([part.codes for part in parts], [len(part.levels) for part in parts])
    count = len(levels[0])
    words = [
        [f"{title} {part.levels[index]}" for index in level.tolist()]
        for title, part, level in zip(titles, parts, levels)
    ]
    labels = [", ".join(cell) for cell in zip(*words)] or ["all"]
    respondents = sums(codes, status.respondent, count)
    if respondents.min() >= least:
        return codes, labels, []

    # A class of only ineligible or weightless rows has nothing to adjust, and is nobody's neighbour.
    live = np.flatnonzero(sums(codes, status.respondent | status.lost, count))
    thin = live[respondents[live] < least]
    if len(thin) and not may_merge:
        raise SteelyardError(
            f"A weighting class has no respondents: {listing((labels[i] for i in thin), 5)}. Its weight would vanish. "
            "Recode the column, cut a numeric one with `classes`, or set `min_respondents` to merge each thin "
            "class with its neighbour."
        )
    if respondents.sum() < least:
        raise SteelyardError(
            f"There are too few respondents: {show(respondents.sum())}, and a class needs {least}."
        )
    number = np.full(count, -1)
    number[live] = merge_thin(np.column_stack(levels)[live], respondents[live], least)
    number[number < 0] = number.max() + 1 + np.arange(count - len(live))
    members: list[list[str]] = [[] for _ in range(number.max() + 1)]
    for label, new in zip(labels, number.tolist()):
        members[new].append(label)
    merged = [" + ".join(group) if len(group) < 6 else f"{group[0]} + ... + {group[-1]}" for group in members]
    joined = [f"[{name}]" for name, group in zip(merged, members) if len(group) > 1]
    lack = "no respondents" if least == 1 else f"fewer than {least} respondents"
    notes = (
        [f"Classes with {lack} were merged with their neighbours: {listing(joined, 5)}."] if joined else []
    )
    return number[codes], merged, notes
