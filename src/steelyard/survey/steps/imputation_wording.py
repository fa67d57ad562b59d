"""What an imputation says of itself: its notes, its table and its sentences in the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from steelyard.errors import Message
from steelyard.numerics.core.arrays import sums
from steelyard.survey.data.table import Table
from steelyard.survey.data.wording import Labels, columns, counted, named, percent
from steelyard.survey.steps.imputation_pools import Source
from steelyard.survey.steps.step import StepTable

BY_DONOR = ("nearest", "donor")


@dataclass(frozen=True)
class Account:
    """How one column was imputed. `using` are the predictors of a row that lacks none."""

    name: str
    method: str
    using: Sequence[str]
    by: Sequence[str]
    sources: Sequence[Source]
    share: float  # of the respondents
    negative: int  # imputed values below 0, where no answer is

    @property
    def widened(self) -> list[Source]:
        return [each for each in self.sources if each.by != self.by]

    @property
    def remodelled(self) -> list[Source]:
        return [each for each in self.sources if each.using != self.using]

    def method_of(self, source: Source) -> str:
        if not source.using:
            return "donor" if self.method in BY_DONOR else "mean"
        return "ratio" if self.method == "trend" and source.using != self.using else self.method

    def notes(self) -> Iterator[str]:
        if widened := self.widened:
            wider = dict.fromkeys(
                f"classes of {columns(each.by)}" if each.by else "the whole sample" for each in widened
            )
            yield Message(
                t"For {_blanks(widened)} in {self.name:column}, the class had too few donors or was not known, so the "
                t"donors came from {' or '.join(wider)}."
            )
        if others := self.remodelled:
            models = dict.fromkeys(_how(self.method_of(each), each.using, {}) for each in others)
            fault = "blank, negative" if self.method in ("ratio", "trend") else "blank"
            yield Message(
                t"For {_blanks(others)} in {self.name:column}, a predictor was {fault} or too rare among the donors, "
                t"so the imputation was {' or '.join(models)}."
            )
        if self.negative:
            yield Message(
                t"The regression put {self.name:column} below 0 for {counted(self.negative, 'blank')}, though no "
                t'answer is. `impute.method="ratio"` and `impute.method="nearest"` never do.'
            )

    def sentences(self, labels: Labels) -> Iterator[str]:
        within = f", within classes of {columns(self.by, labels)}" * bool(self.by)
        yield (
            f"In {named(self.name, labels)}, {_blanks(self.sources)} ({percent(self.share)} of the respondents) had a "
            f"value imputed {_how(self.method, self.using, labels)}{within}."
        )
        for sources, what in ((self.widened, "a wider class"), (self.remodelled, "other predictors or none")):
            if sources:
                yield f"That took {what} for {_blanks(sources)}."


def _blanks(sources: Sequence[Source]) -> str:
    return counted(sum(len(each.pool.recipients) for each in sources), "blank")


def _how(method: str, using: Sequence[str], labels: Labels) -> str:
    predictors = columns(using, labels)
    return {
        "ratio": f"by the weighted ratio to {predictors}",
        "mean": "by the weighted mean",
        "regression": f"by weighted linear regression on {predictors}",
        "trend": f"by last period's value, {predictors}, times the growth among the units that reported both",
        "nearest": f"from the donor nearest in {predictors}",
        "donor": "from a donor drawn with replacement, in proportion to its weight",
    }[method]


def tables(accounts: Sequence[Account]) -> list[StepTable]:
    """Counts of donors and blanks. They tell no answer, but a class may be one unit, so a report has no classes."""
    rows, summary = [], []
    for account in accounts:
        for source in account.sources:
            pool = source.pool
            model = {
                "variable": account.name,
                "method": account.method_of(source),
                "using": ", ".join(source.using),
            }
            donors, blanks = (
                sums(pool.classes[part], None, pool.count) for part in (pool.giving, pool.taking)
            )
            rows += [
                model | {"class": title, "donors": int(giving), "imputed": int(taking)}
                for title, giving, taking in zip(source.titles(), donors, blanks)
                if taking
            ]
            counts = {"donors": len(pool.donors), "imputed": len(pool.recipients)}
            summary.append(model | {"within": ", ".join(source.by) or "whole sample"} | counts)
    title = f"imputation of {columns(account.name for account in accounts)}"
    return [StepTable(title, Table.of_rows(rows), Table.of_rows(summary))] if rows else []
