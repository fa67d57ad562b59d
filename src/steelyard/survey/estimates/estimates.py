"""A table of estimates, with their covariance and functions of them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from steelyard.errors import SteelyardError, unknown
from steelyard.numerics.core.arrays import Floats, Mask, chunks
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.variance.covariance import Combined, Covariance
from steelyard.numerics.variance.significance import p_values
from steelyard.survey.data import checks
from steelyard.survey.data.levels import match
from steelyard.survey.data.margins import Margin
from steelyard.survey.data.table import Table
from steelyard.survey.estimates import functions, imputed
from steelyard.survey.estimates.request import Item, Request
from steelyard.survey.estimates.uncertainty import Assessment, Figures

MOST_CELLS = 400_000_000  # in a covariance matrix, or in contributions by estimates
_COLUMNS_AT_ONCE = 256
_OWN_COLUMNS = {"variable", "level", "share", "estimate", "se", "lower", "upper", "cv", "df", "deff", "n"}
_OWN_COLUMNS |= {"missing", "imputed_share", "variance", "note", "p_value"}


@dataclass(frozen=True)
class Basis:
    """The estimands that a table rests on. With `coefficients`, each of its rows is a function of theirs."""

    request: Request
    items: Sequence[Item]
    assessment: Assessment
    coefficients: Floats | None = None

    def imputed_shares(self) -> Floats | None:
        """None without imputation. A function of estimates has the greatest of their shares."""
        if not (pipeline := self.request.pipeline).imputed:
            return None
        shares = np.concatenate([imputed.share(pipeline, item.estimand) for item in self.items])
        return shares if self.coefficients is None else ((self.coefficients != 0) * shares).max(axis=1)


class Estimates(Table):
    """One row for each variable and domain.

    Every column of figures is also an attribute: a number for one row without domains, and else an array.
    Differences and other functions have a `p_value`, which is under 1 less the confidence level exactly when the
    interval leaves out the null value.
    """

    _null: ClassVar[float | None] = None  # that every row is tested against, if any

    def __init__(
        self,
        kind: str,
        basis: Basis,
        labels: dict[str, Any],
        figures: Figures,
        n: Floats,
        missing: Floats,
        imputed_share: Floats | None = None,
        *,
        statistics: Floats | None = None,
    ) -> None:
        """`statistics` are the rows' |t|, if they are tested against other values than the class's."""
        self.kind, self.basis, self.confidence, self._figures = (
            kind,
            basis,
            basis.assessment.confidence,
            figures,
        )
        self._labels = labels
        columns = labels | {name: getattr(figures, name) for name in ("estimate", "se", "lower", "upper")}
        columns["cv"] = figures.se / np.where(figures.estimate != 0, np.abs(figures.estimate), np.nan)
        if statistics is None and self._null is not None:
            statistics = figures.t_statistics(self._null, self.confidence)
        if statistics is not None:
            self._statistics, columns["p_value"] = statistics, p_values(statistics, figures.df)
        columns |= {
            "df": figures.df,
            "deff": figures.deff,
            "n": n.astype(int),
            "missing": missing.astype(int),
        }
        if imputed_share is not None:
            columns["imputed_share"] = imputed_share
        columns |= {"variance": [basis.assessment.method] * len(n), "note": figures.notes.tolist()}
        for row in np.flatnonzero((figures.se == 0) & (missing > 0)).tolist():
            columns["note"][row] = columns["note"][row] or "It describes only the units that have a value."
        super().__init__(columns)

    @classmethod
    def of(cls, kind: str, request: Request, items: Sequence[Item]) -> Self:
        if not items:
            raise SteelyardError("There is nothing to estimate: name a column.")
        estimands = [item.estimand for item in items]
        assessment = Assessment(request.pipeline, estimands, request.variance, request.confidence)
        subjects = [first.labels for first, *_ in request.by_subject(items)]
        labels = label_columns(subjects, request.by_columns, request.levels)
        n = np.concatenate([estimand.domains.respondents for estimand in estimands])
        missing = np.concatenate([item.missing for item in items])
        basis = Basis(request, items, assessment)
        cls._explain(basis)
        return cls(kind, basis, labels, assessment.figures, n, missing, basis.imputed_shares())

    @classmethod
    def _explain(cls, basis: Basis) -> None:
        """A subclass may add to the figures' notes."""

    @property
    def by(self) -> list[str]:
        """The columns whose values are its domains."""
        return self.basis.request.by_columns if self.basis.coefficients is None else []

    @property
    def levels(self) -> list[tuple]:
        """Its domains. The rows go through them once for each of the `subjects`."""
        return self.basis.request.levels if self.by else [()]

    @property
    def margins(self) -> list[tuple[str, ...]]:
        """For each row, the `by` columns that it takes whole: none for a cell, and all for the grand total."""
        return [
            tuple(name for name, level in zip(self.by, domain) if isinstance(level, Margin))
            for domain in self.levels
        ] * (len(self) // len(self.levels))

    def members(self, row: int) -> Mask:
        """Which rows of the sample are the `n` respondents behind a row of the table."""
        used, coefficients = np.zeros(len(self)), self.basis.coefficients
        used[row] = 1
        return functions.respondents_behind(
            self.basis.assessment, used if coefficients is None else coefficients[row]
        ).inside

    @property
    def subjects(self) -> list[dict[str, Any]]:
        """The labels other than the domain's, such as the variable."""
        names = list(self._labels)[: len(self._labels) - len(self.by)]
        return [dict(zip(names, key)) for key in self.keys[:: len(self.levels)]]

    @property
    def title(self) -> str:
        """What its rows are, as in a sentence."""
        *functions_of, kind = re.split(r"(?<= in )|(?<= of )", self.kind)
        estimand = self.basis.items[0].estimand
        return "".join(
            [*functions_of, kind if type(estimand) is Proportion or " " in kind else estimand.title]
        )

    @property
    def condition(self) -> str:
        """What follows its title if it is for a subpopulation, such as " where age >= 18"."""
        return self.basis.request.condition

    @cached_property
    def keys(self) -> list[tuple]:
        """What tells each row from the others."""
        return [tuple(row.values()) for row in Table(self._labels).rows()]

    def __getattr__(self, name: str) -> Any:
        column = super().__getattr__(name)
        return column[0].item() if len(self) == 1 and not self.by else column

    @cached_property
    def _covariance(self) -> Covariance:
        inner, coefficients = self.basis.assessment.covariance(), self.basis.coefficients
        return inner if coefficients is None else Combined(inner, coefficients)

    def _for_each_row(
        self, product: Callable[[Floats], Floats | None], height: int, what: str
    ) -> Floats | None:
        """A matrix with a column for each row of the table, and NaN for those that have no standard error."""
        if height * len(self) > MOST_CELLS:
            raise SteelyardError(
                t"The {what} of {len(self):,} estimates would pass the limit of {MOST_CELLS:,} figures. Estimate fewer "
                t"at once. A transformation or a difference needs no such matrix."
            )
        blocks = []
        for part in chunks(len(self), _COLUMNS_AT_ONCE):
            if (
                block := product(np.eye(len(self), min(part.stop, len(self)) - part.start, -part.start))
            ) is None:
                return None
            blocks.append(block)
        return np.where(np.isnan(self["se"]), np.nan, np.hstack(blocks))

    @cached_property
    def covariance(self) -> Floats:
        """The covariance matrix, in the order of the rows. It is computed on first use."""
        matrix = self._for_each_row(self._covariance.times, len(self), "covariance")
        assert matrix is not None
        matrix = (matrix + matrix.T) / 2
        np.fill_diagonal(matrix, self["se"] ** 2)
        return matrix

    def contributions(self) -> Floats | None:
        """Under linearisation or the robust method: each sampled row's contribution to each estimate's error.

        The covariance is the design's covariance of their totals, with that from nonresponse and estimated targets.
        """
        return self._for_each_row(
            self._covariance.contributions, len(self.basis.request.pipeline.weights), "contributions"
        )

    def replicates(self) -> Floats | None:
        """Under a replication method: each replicate's estimates. Those of quantiles and functions are linearised."""
        deviations = self._for_each_row(
            self._covariance.deviations, self.basis.assessment.replicate_count, "replicates"
        )
        return None if deviations is None else self["estimate"] + deviations

    def transform(
        self, function: Callable[[Floats], Any], *, name: str = "function", null: float = 0
    ) -> Estimates:
        """Estimates of a smooth function of the rows, by the delta method.

        `function` takes the array of estimates, and gives a number, several, or a dict of them by name.
        `p_value` tests that it equals `null`, which for a ratio would be 1.
        """
        null = checks.between("null", null, -np.inf, np.inf)
        names, values, derivatives = functions.evaluated(function, self._figures)
        if not len(values):
            raise SteelyardError("The function gave no values.")
        names = names or ([name] if len(values) == 1 else [f"{name} {place}" for place in range(len(values))])
        return self._combined(f"function of {self.kind}", {"variable": names}, values, derivatives, null)

    def difference(self, first: Any, second: Any) -> Estimates:
        """One domain's estimate less another's, allowing for their covariance.

        A domain is given by its level, or by a tuple of levels if there are several `by` columns.
        """
        if not self.by:
            raise SteelyardError("A difference needs domains. Estimate with `by` first.")
        levels, items = self.levels, self.subjects
        keys = [tuple(key) if isinstance(key, tuple | list) else (key,) for key in (first, second)]
        found = match(keys, levels, "the domains").tolist()
        for key, index in zip((first, second), found):
            if index < 0:
                raise unknown("domain", key, [level if len(level) > 1 else level[0] for level in levels])
        if found[0] == found[1]:
            raise SteelyardError(t"A difference needs two domains, and both are {first!r}.")
        signs = np.zeros(len(levels))
        signs[found] = 1, -1
        title = " - ".join(", ".join(map(str, levels[index])) for index in found)
        labels = label_columns(items) | {"difference": [title] * len(items)}
        values = np.subtract(*self["estimate"].reshape(len(items), -1)[:, found].T)
        return self._combined(
            f"difference in {self.kind}", labels, values, np.kron(np.eye(len(items)), signs)
        )

    def _own_df(self, coefficients: Floats, of_design: Floats) -> Floats | None:
        """The degrees of freedom of functions of the estimands, if a subclass knows them."""
        return None

    @property
    def _derived(self) -> type[Estimates]:
        """The class of its functions."""
        return Estimates

    def _combined(
        self, kind: str, labels: dict[str, Any], values: Floats, derivatives: Floats, null: float = 0
    ) -> Estimates:
        basis, assessment = self.basis, self.basis.assessment
        usable = np.where(np.isfinite(derivatives).all(axis=1, keepdims=True), derivatives, 0)
        coefficients = usable if basis.coefficients is None else usable @ basis.coefficients
        behind = [functions.respondents_behind(assessment, row) for row in coefficients]
        df = np.concatenate([assessment.degrees_of_freedom(domains)[1] for domains in behind])
        own = self._own_df(coefficients, df)
        figures = functions.combined(
            assessment,
            self._figures,
            self._covariance,
            values,
            derivatives,
            df if own is None else own,
            df_is_final=own is not None,
        )
        figures.deff[:] = [
            functions.design_effect(assessment, *each) for each in zip(coefficients, behind, figures.se**2)
        ]
        # Of several variables, the one with the most blanks tells how many respondents were left out.
        blanks = np.concatenate([item.missing for item in basis.items]).reshape(-1, len(basis.request.levels))
        missing = ((coefficients != 0).reshape(-1, *blanks.shape) * blanks).max(axis=1).sum(axis=1)
        missing = np.minimum(missing, blanks[:, -1].max()) if basis.request.margin else missing
        n = np.concatenate([domains.respondents for domains in behind])
        basis = Basis(basis.request, basis.items, assessment, coefficients)
        statistics = figures.t_statistics(null, self.confidence)
        return self._derived(
            kind, basis, labels, figures, n, missing, basis.imputed_shares(), statistics=statistics
        )


def label_columns(
    subjects: Sequence[dict[str, Any]],
    by: Sequence[str] = (),
    levels: Sequence[tuple] = ((),),
    taken: Sequence[str] = (),
) -> dict[str, Any]:
    """The labels of a table with a row for each subject and domain. `taken` names further columns of its own."""
    columns: dict[str, Any] = {
        name: [each[name] for each in subjects for _ in levels] for name in subjects[0]
    }
    if "share" in columns:
        columns["share"] = np.array(columns["share"])
    for name, cells in zip(by, zip(*levels)):
        columns[f"by_{name}" if name in {*_OWN_COLUMNS, *taken, *subjects[0]} else name] = list(cells) * len(
            subjects
        )
    return columns
