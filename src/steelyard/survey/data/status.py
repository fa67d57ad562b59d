"""Who responded: each row's outcome, and the response rates of AAPOR's Standard Definitions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, Text, listing
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.survey.data import checks
from steelyard.survey.data.frame import Frame, rows_of
from steelyard.survey.data.levels import match

OUTCOMES = ("respondent", "nonrespondent", "ineligible", "unknown")
_TRUTH = {1: True, 0: False, "yes": True, "no": False}


@dataclass(frozen=True)
class Status:
    """One mask an outcome. A row with no weight, in the sample or in any replicate, is in none."""

    respondent: Mask
    nonrespondent: Mask
    ineligible: Mask
    unknown: Mask

    @classmethod
    def read(
        cls, frame: Frame, column: str | None, mapping: Mapping[Any, str] | None, sampled: Mask
    ) -> Status:
        if column is None:
            if mapping is not None:
                raise SteelyardError("`status` maps the codes of a column. Name that column as `respondent`.")
            return cls(sampled, *[np.zeros(len(frame), bool)] * 3)
        if mapping is None:
            mapping = {
                code: "respondent" if responded else "nonrespondent" for code, responded in _TRUTH.items()
            }
        elif not isinstance(mapping, Mapping):
            raise SteelyardError(t"`status` must map each code to one of {listing(OUTCOMES)}.")
        advice = t"Map each code to one of {listing(OUTCOMES)} with `status`."
        outcomes = {
            code: OUTCOMES.index(checks.choice("status", name, OUTCOMES)) for code, name in mapping.items()
        }
        outcome = _decode(frame, column, outcomes, sampled, advice)
        status = cls(*((outcome == index) & sampled for index in range(len(OUTCOMES))))
        if not status.respondent.any():
            raise SteelyardError(
                t"There are too few respondents: the column {column:column} marks none with a weight."
            )
        return status

    @property
    def lost(self) -> Mask:
        """The rows whose weight the others must take."""
        return self.nonrespondent | self.unknown

    def rates(self, weights: Floats) -> dict[str, float]:
        """The size of each outcome, and AAPOR's response rates.

        RR1 takes the units of unknown eligibility as eligible, RR5 as ineligible, and RR3 as eligible in the
        proportion seen among the others.
        """
        sizes = {name: float(weights @ getattr(self, name)) for name in OUTCOMES}
        respondents, nonrespondents, ineligible, unknown = sizes.values()
        eligible = respondents + nonrespondents
        eligible_share = {"rr1": 1.0, "rr3": eligible / (eligible + ineligible), "rr5": 0.0}
        return sizes | {name: respondents / (eligible + e * unknown) for name, e in eligible_share.items()}


def flags(frame: Frame, column: str, needed: Mask) -> Mask:
    """A column of true and false, 1 and 0, or yes and no."""
    return _decode(frame, column, _TRUTH, needed, "It must hold true and false, or 1 and 0.") == 1


def _decode(frame: Frame, column: str, meanings: Mapping[Any, int], needed: Mask, advice: Text) -> np.ndarray:
    """The meaning of each row's code, or -1 for a code without one in a row that is not needed."""
    labels = frame.coded(column)
    found = match(labels.levels, list(meanings), t"{column:column}")
    values = np.array([*meanings.values(), -1], dtype=np.int8)[found].take(labels.codes)
    if (found < 0).any() and (bad := (values < 0) & needed).any():
        levels = [labels.levels[index] for index in np.unique(labels.codes[bad])]
        shown = listing("blank" if level in (None, "") else repr(level) for level in levels)
        raise SteelyardError(
            t"The column {column:column} has codes with no meaning: {shown}, in {rows_of(bad)}. {advice}"
        )
    return values
