"""The rows from which the relations between some columns are estimated.

An imputed value carries no relation but those of the imputation's own model, so it would weaken the others and
overstate the evidence for those. Such rows are left out, like those with a blank.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.domains import Domains
from steelyard.survey.data.wording import series
from steelyard.survey.estimates.request import Request


@dataclass(frozen=True)
class Answered:
    domains: Domains
    missing: Floats  # in each domain

    @classmethod
    def of(cls, request: Request, columns: Sequence[str], numeric: Collection[str] = ()) -> Answered:
        frame, imputed = request.pipeline.frame, request.pipeline.imputed
        blank = np.zeros(len(frame), bool)
        for name in columns:
            blank |= np.isnan(frame.values(name)) if name in numeric else frame.blank(name)
        domains, missing = request.having(~blank, list(columns), "skip")
        for name in imputed.keys() & set(columns):
            missing = missing + domains.sum(domains.ones * imputed[name])
            domains = replace(domains, inside=domains.inside & ~imputed[name])
        return cls(domains, missing)


def note_of_imputation(request: Request, columns: Sequence[str]) -> str | None:
    imputed = request.pipeline.imputed
    if filled := [repr(name) for name in dict.fromkeys(columns) if name in imputed and imputed[name].any()]:
        return f"Rows with imputed values of {series(filled)} are left out, since those would distort the relations."
    return None
