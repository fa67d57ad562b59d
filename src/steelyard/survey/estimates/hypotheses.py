"""A table of F tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.variance.significance import FTest
from steelyard.survey.data.table import Table
from steelyard.survey.estimates.estimates import label_columns
from steelyard.survey.estimates.request import Request

type Outcome = tuple[FTest, str | None]  # a test, with any note


class Hypotheses(Table):
    """One row for each subject and domain. With one row and no domains, a column of figures is a number.

    `kind` is its title, and `method` a sentence for a report.
    """

    def __init__(
        self,
        kind: str,
        request: Request,
        subjects: Sequence[dict[str, Any]],
        outcomes: Sequence[Outcome],
        *,
        n: Floats,
        missing: Floats,
        variance: str,
        method: str,
    ) -> None:
        self.kind, self.request, self.method, self.by = kind, request, method, request.by_columns
        self.condition = request.condition
        columns = label_columns(subjects, self.by, request.levels, taken=("statistic", "df1", "df2"))
        for name in ("statistic", "df1", "df2", "p_value"):
            columns[name] = np.array([getattr(test, name) for test, _ in outcomes], float)
        columns |= {"n": n.astype(int), "missing": missing.astype(int), "variance": [variance] * len(n)}
        super().__init__(columns | {"note": [note for _, note in outcomes]})

    def __getattr__(self, name: str) -> Any:
        column = super().__getattr__(name)
        return column[0].item() if len(self) == 1 and not self.by else column
