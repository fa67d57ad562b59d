"""Which rows and clusters of two waves' samples are the same.

An id names a row, or some rows of one cluster. Two clusters are the same if each holds more of the other's ids than any
other cluster does, so their labels may differ. Where the labels prove to be the same, they also link clusters whose
rows were all replaced.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import Message, SteelyardError
from steelyard.numerics.core.arrays import Ints, Mask, compact, per, sums
from steelyard.numerics.variance.overlap import Pairs
from steelyard.numerics.variance.stages import Stage
from steelyard.survey.data.frame import Frame, names, rows_of
from steelyard.survey.data.ids import WAVES, Ids, WaveError, same_levels
from steelyard.survey.data.levels import combine
from steelyard.survey.data.sample_data import SampleData

_NONE: Pairs = (np.zeros(0, np.intp), np.zeros(0, np.intp))


@dataclass(frozen=True)
class Links:
    units: list[Pairs]  # at each stage that both designs have
    rows: Pairs
    lasting: tuple[Mask | None, Mask | None] = (None, None)  # the rows that are in both registers
    note: str | None = None


def linked(waves: tuple[SampleData, SampleData], id: Any, registers: Sequence[Any] | None) -> Links:
    if id is None:
        if registers is not None:
            raise SteelyardError("`registers` goes with `id`, which was not given.")
        if waves[0].frame.given is waves[1].frame.given:
            return _row_for_row(waves)
        return Links(
            [_NONE],
            _NONE,
            note=Message("The samples were taken as independent. If they share units, give `id`."),
        )
    if not (given := names(id)):
        raise SteelyardError("`id` names no column. Leave it out if the samples are independent.")
    columns = (given, list(id.values()) if isinstance(id, Mapping) else given)
    ids = [
        Ids.read(data.frame, each, data.weights != 0, where)
        for data, each, where in zip(waves, columns, WAVES)
    ]
    (first, first_whole), (second, second_whole) = map(_rows_of_ids, waves, ids, strict=True)
    place = ids[0].places_in(ids[1])
    shared = np.flatnonzero((place >= 0) & (first >= 0) & (second[place] >= 0))
    rows = first[shared], second[place[shared]]
    lasting = (None, None) if registers is None else _lasting(waves, ids, registers)
    if not len(shared):
        examples = " and ".join(repr(each.levels[each.codes.max()]) for each in ids)
        note = f"No id is in both waves (they are like {examples}), so the samples were taken as independent."
        return Links([_NONE], _NONE, note=note)
    if (waves[0].design.stages[0].unit is None) != (waves[1].design.stages[0].unit is None):
        _check_single_rows(waves)
    if first_whole and second_whole:
        return Links(_units(waves, rows, len(waves[0].design.stages)), rows, lasting)
    if np.array_equal(np.where(ids[0].codes < 0, -1, place[ids[0].codes]), ids[1].codes):
        return _row_for_row(waves)
    within = all(
        len(data.design.stages) > 1 or (data.design.fraction * data.status.lost).any() for data in waves
    )
    note = "The ids do not tell the rows of a cluster apart, so sampling and response within it count as independent."
    return Links(_units(waves, rows, 1), _NONE, lasting, note if within else None)


def _row_for_row(waves: tuple[SampleData, SampleData]) -> Links:
    rows = np.arange(len(waves[0].weights))
    return Links(_units(waves, (rows, rows), len(waves[0].design.stages)), (rows, rows))


def _rows_of_ids(data: SampleData, ids: Ids) -> tuple[Ints, bool]:
    """A row for each id, or -1, and whether no two sampled rows have one id. Rows with a weight come first."""
    rows, sampled = np.full(len(ids.levels), -1), data.weights != 0
    for chosen in (np.flatnonzero(~sampled & (ids.codes >= 0)), np.flatnonzero(sampled)):
        rows[ids.codes[chosen]] = chosen
    if not (repeats := sampled & (rows[ids.codes] != np.arange(len(sampled)))).any():
        return rows, True
    cluster = data.design.stages[0].unit
    if cluster is None:
        advice = "Each row needs its own. If the rows of an id were drawn together, declare it as `cluster`."
    else:
        repeats &= cluster != cluster[rows[ids.codes]]
        advice = "They are in different clusters. If ids restart in each, give `id` the columns that tell them apart."
    if repeats.any():
        code = ids.codes[repeats.argmax()]
        raise WaveError(
            t"In {ids.where}, the id {ids.levels[code]!r} is repeated in {rows_of(sampled & (ids.codes == code))}. "
            t"{Message(advice)}",
            WAVES.index(ids.where),
        )
    return rows, False


def _check_single_rows(waves: tuple[SampleData, SampleData]) -> None:
    for data, where in zip(waves, WAVES):
        if len(data.design.stages[0].group) < len(data.weights):
            raise SteelyardError(
                t"Only {where} has clusters, so the units that were drawn cannot be matched. Declare `cluster` in both."
            )


def _units(waves: tuple[SampleData, SampleData], rows: Pairs, most: int) -> list[Pairs]:
    """From pairs of rows. A unit is linked only within linked clusters."""
    found: list[Pairs] = []
    for level, stages in enumerate(zip(*(data.design.stages[:most] for data in waves))):
        first, second = (
            each if stage.unit is None else stage.unit[each] for stage, each in zip(stages, rows)
        )
        pairs = first, second
        if any(stage.unit is not None for stage in stages):
            pairs = _mutual(first, second, len(stages[1].group))
            if level == 0 and all(stage.unit is not None for stage in stages):
                pairs = _with_same_labels(waves, pairs)
            partner = np.full(len(stages[0].group), -1)
            partner[pairs[0]] = pairs[1]
            stayed = partner[first] == second
            rows = rows[0][stayed], rows[1][stayed]
        found.append(pairs)
    return found


def _mutual(first: Ints, second: Ints, span: int) -> Pairs:
    """The pairs of codes of which each is the other's commonest."""
    keys, pair = compact(first * span + second, (int(first.max(initial=0)) + 1) * span)
    keys = keys[np.argsort(-sums(pair, None, len(keys)), kind="stable")]
    of_first, of_second = (np.unique(codes, return_index=True)[1] for codes in np.divmod(keys, span))
    best = np.intersect1d(of_first, of_second)
    return keys[best] // span, keys[best] % span


def _with_same_labels(waves: tuple[SampleData, SampleData], pairs: Pairs) -> Pairs:
    if any(len(pairs[0]) == len(data.design.stages[0].group) for data in waves):
        return pairs
    for with_strata in (False, True):
        first, second = (_cluster_labels(data, data.design.stages[0], with_strata) for data in waves)
        if len(set(first)) == len(first) and len(set(second)) == len(second):
            place = same_levels(first, second, WAVES, "cluster")
            if np.array_equal(place[pairs[0]], pairs[1]):
                return np.flatnonzero(place >= 0), place[place >= 0]
    return pairs


def _cluster_labels(data: SampleData, stage: Stage, with_strata: bool) -> list[tuple]:
    assert stage.unit is not None
    columns = [*(data.columns.strata if with_strata else ()), data.columns.cluster[0]]
    coded = combine([data.frame.coded(name) for name in columns])
    return [coded.levels[code] for code in per(stage.unit, coded.codes).tolist()]


def _lasting(
    waves: tuple[SampleData, SampleData], ids: list[Ids], registers: Sequence[Any]
) -> tuple[Mask, Mask]:
    """The rows of each sample that are in the other wave's register."""
    if not isinstance(registers, list | tuple) or len(registers) != len(waves):
        raise SteelyardError(
            "`registers` takes two frames: the population of the earlier wave, and that of the later."
        )
    listed = [
        Ids.read(
            Frame.of(register, f"The register of {where}"), each.columns, False, f"the register of {where}"
        )
        for register, each, where in zip(registers, ids, WAVES)
    ]
    for data, own, register in zip(waves, ids, listed):
        if (absent := (own.places_in(register)[own.codes] < 0) & (data.weights != 0)).any():
            raise WaveError(
                t"The register of {own.where} lacks units of its sample, such as "
                t"{own.levels[own.codes[absent.argmax()]]!r} ({rows_of(absent)}). `registers` has the earlier first.",
                WAVES.index(own.where),
            )
    first, second = (
        (own.places_in(other)[own.codes] >= 0) & (own.codes >= 0) for own, other in zip(ids, listed[::-1])
    )
    return first, second
