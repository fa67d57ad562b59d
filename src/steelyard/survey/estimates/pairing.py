"""Which rows of two waves' tables estimate the same thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Ints
from steelyard.survey.data.ids import WAVES, same_levels
from steelyard.survey.estimates.estimates import Estimates


@dataclass(frozen=True)
class Pairing:
    """A change for each subject and domain. `subject` and `domain` have a row a wave: positions in its table, or -1."""

    subjects: list[dict[str, Any]]
    by: list[str]
    levels: list[tuple]
    subject: Ints
    domain: Ints

    @classmethod
    def of(cls, before: Estimates, after: Estimates) -> Pairing:
        if len(before.by) != len(after.by):
            shown = [
                f"by {listing(map(repr, table.by))}" if table.by else "without domains"
                for table in (before, after)
            ]
            raise SteelyardError(
                t"The earlier wave was estimated {shown[0]}, and the later {shown[1]}. Give both the same `by`."
            )
        order = _partners(after.by, before.by)
        levels, domain = _union(
            [tuple(level[i] for i in order) for level in before.levels], after.levels, "domain"
        )
        if not (domain >= 0).all(axis=0).any():
            first, second = (
                listing(", ".join(map(str, each)) for each in table.levels) for table in (before, after)
            )
            raise SteelyardError(
                t"The waves have no domain in common: the earlier has {first}, and the later {second}. Give them the "
                t"same labels."
            )
        subjects, subject = _subjects(before.subjects, after.subjects)
        return cls(subjects, after.by, levels, subject, domain)

    def rows(self, wave: int) -> Ints:
        """For each change, its row in that wave's table, or -1."""
        subject, domain = self.subject[wave][:, None], self.domain[wave]
        return np.where((subject >= 0) & (domain >= 0), subject * (domain.max() + 1) + domain, -1).ravel()


def _partners(later: Sequence[str], earlier: Sequence[str]) -> list[int]:
    """Each later name's position among the earlier. Those that are not there take the rest in order."""
    rest = (place for place, name in enumerate(earlier) if name not in later)
    return [earlier.index(name) if name in earlier else next(rest) for name in later]


def _union(earlier: list[tuple], later: list[tuple], what: str) -> tuple[list[tuple], Ints]:
    """The later labels and then those that only the earlier wave has, with their positions in each."""
    place = same_levels(later, earlier, WAVES[::-1], what)
    gone = np.setdiff1d(np.arange(len(earlier)), place)
    positions = np.array([[*place, *gone], [*range(len(later)), *[-1] * len(gone)]])
    return [*later, *(earlier[index] for index in gone)], positions


def _subjects(earlier: list[dict], later: list[dict]) -> tuple[list[dict], Ints]:
    columns = list(later[0])
    old, new = (list(dict.fromkeys(each["variable"] for each in wave)) for wave in (earlier, later))
    if len(old) != len(new):
        raise SteelyardError(
            t"The earlier wave estimates {listing(map(repr, old))}, and the later {listing(map(repr, new))}. Estimate "
            t"the same variables in both."
        )
    renamed = {old[place]: name for name, place in zip(new, _partners(new, old))}
    variables = {name: place for place, name in enumerate(new)}
    keys = [
        [(variables[renamed[each["variable"]]], *map(each.get, columns[1:])) for each in earlier],
        [(variables[each["variable"]], *map(each.get, columns[1:])) for each in later],
    ]
    if any(len(set(wave)) < len(wave) for wave in keys):
        raise SteelyardError("A table has the same estimate twice. Name each variable once.")
    found, positions = _union(keys[0], keys[1], "label")
    order = np.argsort([key[0] for key in found], kind="stable")
    titles = {name: name if name == was else f"{was} to {name}" for was, name in renamed.items()}
    return [dict(zip(columns, (titles[new[found[i][0]]], *found[i][1:]))) for i in order], positions[:, order]
