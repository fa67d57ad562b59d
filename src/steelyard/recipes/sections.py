"""The options of a run. Each class is a section of a recipe, and each field is both a key there and a flag.

The command's help is made from this file, so it imports nothing heavy.
"""

import csv
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from steelyard.errors import SteelyardError

Names = list[str] | None
Pair = tuple[float, float] | None
WEIGHT_COLUMN = "final_weight"


@dataclass(frozen=True, kw_only=True)
class Section:
    def given(self, *names: str) -> dict[str, Any]:
        """The options that are set, among `names` or all."""
        values = {name: getattr(self, name) for name in names or [field.name for field in fields(self)]}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def under(self, other: Self) -> Self:
        """These options, with those that are set in `other` in their place."""
        return replace(self, **other.given())


@dataclass(frozen=True, kw_only=True)
class Design(Section):
    weight: str | None = None
    "The column of design weights. Without it they come from --fpc, or are 1."
    missing_weight: Literal["refuse", "skip"] | None = None
    "Skip gives no weight to the rows whose weight is blank, such as those outside a subsample. Default: refuse."
    strata: Names = None
    "The columns of strata."
    cluster: Names = None
    "The columns of clusters, one a stage."
    fpc: Names = None
    "The columns of population counts, one a stage."
    certainty: str | None = None
    "A 1/0 column that marks the units that were certain to be drawn."
    lone_cluster: Literal["adjust", "average", "certainty"] | None = None
    "The rule for a stratum with one cluster."
    respondent: str | None = None
    "The column that tells who responded: 1/0, true/false, yes/no, or codes that --status explains."
    status: Names = None
    "CODE=OUTCOME for each code, as in 2=respondent 1=nonrespondent 8=ineligible 9=unknown."
    fixed_weights: bool = False
    "Take final weights as design weights. Standard errors then ignore how they were made."


@dataclass(frozen=True, kw_only=True)
class Nonresponse(Section):
    adjust_by: Names = None
    "The columns whose values are the weighting classes."
    classes: list[int | str] | None = None
    "Cut numeric columns, or the propensities, into this many classes. COLUMN=5 cuts only that column."
    split: Literal["proportional", "equal"] | None = None
    "How respondents share their class's weight. Default: proportional."
    min_respondents: int | None = None
    "Merge each class with fewer respondents into a neighbour."
    propensity: Names = None
    "The predictors of a logistic response model."
    categorical: Names = None
    "The predictors whose numbers are codes."
    one_class: bool = False
    "Adjust in one class. By default, the strata are the classes."
    one_step: bool = False
    "Make no adjustment, and let the calibration alone make up for the nonrespondents."


@dataclass(frozen=True, kw_only=True)
class Figures(Section):
    counts: Names = None
    "The population's columns to count by level. 'sex*age' crosses two."
    totals: Names = None
    "The population's numeric columns to total."
    totals_by: Names = None
    "Totals within groups, as in income:region."
    quantiles: Names = None
    "Quantiles to match, as in income=0.25,0.5,0.75."
    shape: Names = None
    "Skewed columns on whose whole distribution to balance."


@dataclass(frozen=True, kw_only=True)
class _Origin(Section):
    targets: Path | None = None
    "A file with the columns variable, level and total."
    population: Path | None = None
    "A file with a row for each unit of the population, in place of --targets."


@dataclass(frozen=True, kw_only=True)
class Calibration(Figures, _Origin):
    no_shape: bool = False
    "Leave out the shapes in the targets file."
    size: float | None = None
    "The population size, for a targets file whose margins are shares or percentages."
    as_counts: bool = False
    "Take margins that all sum to 100 as counts, however much more the weights sum to."
    covers: Literal["frame", "eligible"] | None = None
    "Whether the targets include ineligible units (frame) or not."
    rescale: bool = False
    "Scale margins that disagree to one size."
    method: Literal["dirichlet", "linear", "raking", "logit"] | None = None
    "Default: dirichlet."
    bounds: Pair = None
    "The least and greatest ratio of new to incoming weight. Use inf for no upper bound."
    weight_bounds: Pair = None
    "The least and greatest new weight."
    cap: float | None = None
    "Dirichlet's cap, as a multiple of the mean weight. Default: 5, widened if the targets need it."
    variant: Literal["paper"] | None = None
    "The Dirichlet method as published, without the safeguards for unequal designs."
    penalty: str | None = None
    "A column that multiplies each unit's linear distance."
    household: Names = None
    "The columns of a group whose members share one weight."
    keep_scale: bool = False
    "Do not scale the incoming weights to the population size first. It matters to soft targets and households."
    trim_lower: float | None = None
    "Then raise smaller weights to this, keeping the totals."
    trim_upper: float | None = None
    "Then lower larger weights to this, keeping the totals."
    targets_sheet: str | None = None
    "As --sheet, for the targets or population file."
    targets_decimal: Literal[".", ","] | None = None
    "As --decimal, for the targets or population file."
    targets_encoding: str | None = None
    "The encoding of the targets or population file, if it is not that of --encoding."


@dataclass(frozen=True, kw_only=True)
class Estimands(Section):
    total: Names = None
    "The columns whose totals to estimate."
    mean: Names = None
    "The columns whose means to estimate."
    proportion: Names = None
    "The columns whose share at each level to estimate."
    level: Names = None
    "Only these levels of --proportion."
    ratio: Names = None
    "Ratios of totals, as in profit/sales."
    quantile: Names = None
    "The columns whose quantiles to estimate."
    q: list[float] | None = None
    "The shares for --quantile. Default: 0.5, the median."
    gini: Names = None
    "The columns whose Gini index to estimate."
    by: Names = None
    "The columns whose values are the domains."
    difference: tuple[str, str] | None = None
    "Also the first domain less the second. With several --by columns, join their levels with *."
    missing: Literal["refuse", "skip"] | None = None
    "What to do about respondents with a blank. Default: refuse for totals, and skip for the rest."
    confidence: float | None = None
    "Default: 0.95."

    @property
    def named(self) -> dict[str, list[str]]:
        """The columns asked for, by estimand."""
        return self.given("total", "mean", "proportion", "ratio", "quantile", "gini")


@dataclass(frozen=True, kw_only=True)
class Variance(Section):
    variance: (
        Literal[
            "robust",
            "linearization",
            "posterior",
            "jackknife",
            "bootstrap",
            "brr",
            "fay",
            "sdr",
            "jk2",
            "replicates",
        ]
        | None
    ) = None
    "Default: robust. With --replicates, the method that made them."
    replicate_count: int | None = None
    "The number of bootstrap replicates. Default: 500."
    fay: float | None = None
    "Fay's factor. Default: 0.5 for replicates made here."
    rng: int | None = None
    "The seed (also --seed). Default: 0."
    centre: Literal["replicates", "estimate"] | None = None
    "What the replicates' squares are centred on. Default: replicates, or estimate for sdr and jk2."
    replicates: Names = None
    "Replicate weights in the file: their columns, or the prefix before their numbers."
    replicate_kind: Literal["weights", "multipliers"] | None = None
    "Whether those columns are full weights, or multiply the weight. By default they must look like full weights."
    scales: list[float] | None = None
    "The scale of those replicates, or one for each."
    degrees: int | None = None
    "Their degrees of freedom. Default: one less than their number."


@dataclass(frozen=True, kw_only=True)
class Output(Section):
    output: Path | None = None
    "Where to write the file with its weights (also -o). The extension tells the format."
    name: str | None = None
    "The name of the new column. Default: final_weight."
    replicate_weights: Literal["bootstrap", "jackknife", "brr", "fay", "replicates"] | None = None
    "Also write replicate weights, made by this method or from those of --replicates."
    replicate_prefix: str | None = None
    "What their names start with. Default: rep_."


@dataclass(frozen=True, kw_only=True)
class Report(Section):
    report: Path | None = None
    "Where to write the report, as one HTML page."
    title: str | None = None
    "The report's title."


def parts(text: str, mark: str, *, count: int | None = None, form: str = "") -> tuple[str, ...]:
    """Split at a mark that is outside double quotes. Given a `count`, `form` is an example for the error."""
    try:
        found = tuple(map(str.strip, next(csv.reader([text], delimiter=mark, skipinitialspace=True))))
    except csv.Error:
        found = ("",)
    if count is not None and (len(found) != count or not found[-1]):
        raise SteelyardError(
            f"Cannot read {text!r}. Write it as in {form}, with double quotes around a name that holds {mark}."
        )
    return found


def assignments(items: list[Any], form: str) -> dict[str, str]:
    """Items such as 2=respondent, by what is left of the sign."""
    pairs = [parts(str(item), "=", count=2, form=form) for item in items]
    found = {key: value for key, value in pairs}  # noqa: C416
    if len(found) < len(pairs):
        raise SteelyardError(f"{' '.join(map(str, items))} names one thing twice. Keep one.")
    return found


def number(text: Any, kind: type, form: str) -> Any:
    """Text as an int or a float."""
    try:
        return kind(text)
    except ValueError:
        raise SteelyardError(
            f"Cannot read {text!r} as a {'whole ' * (kind is int)}number. Write it as in {form}."
        ) from None
