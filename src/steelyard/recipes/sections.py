"""The sections of a recipe. Each key is also a flag.

`keys_of` takes a method's options from its declaration. Only what no method has is written out here, with `key`.
"""

from collections.abc import Callable
from dataclasses import field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from steelyard.recipes.keys import Entry, Section, entry_for, is_offered, key, keys_of
from steelyard.survey import methods
from steelyard.survey.data.declarations import declared
from steelyard.survey.data.replicate_weights import NAMED_METHODS, ReplicateWeights
from steelyard.survey.estimates.replication import METHODS, Replication
from steelyard.survey.estimates.request import Request
from steelyard.survey.publication import publication
from steelyard.survey.sample import Sample

WEIGHT_COLUMN = "final_weight"
REPLICATE_PREFIX = "rep_"
# The keys of [reading] that say what cells mean, which hold for every file of units in a run.
MEANINGS = ("labelled_codes", "missing_numbers", "numeric_levels")
ESTIMATORS = {name: method for name, method in methods.ESTIMATORS.items() if is_offered(method)}

_ADJUST, _CALIBRATE, _TRIM = (methods.STEPS[name] for name in ("adjust_nonresponse", "calibrate", "trim"))
_Literal: Any = Literal  # for choices that are worked out


class ReadingSection(Section):
    sheet = key(str, "A workbook's sheet, by name or by number from 1.")
    decimal = key(Literal[".", ","], "The decimal mark, if the file does not show it.")
    encoding = key(
        str,
        "A text file's encoding, if it is not recognised. 'western' allows only Unicode and Windows-1252.",
    )
    catalogue = key(Path, "The .sas7bcat file with a SAS data set's value labels.")
    header_rows = key(
        int, "How many rows the header takes, if that is not recognised. The first has the names."
    )
    labelled_codes = key(
        list[str],
        "What labelled codes among numbers are: missing or values, or one by one as in 99=missing age:97=values.",
    )
    missing_numbers = key(list[str], "More ways in which a missing number is written, such as None or 999.")
    numeric_levels = key(bool, "Take levels that are the same number, such as 1.1 and 1.10, as one.")


class DesignSection(Section):
    _sample = keys_of(Sample)
    fixed_weights = key(
        bool, "Take final weights as design weights. Standard errors then ignore how they were made."
    )


class NonresponseSection(Section):
    _adjustment = keys_of(_ADJUST)
    one_class = key(bool, "Adjust in one class. By default, the strata are the classes.")
    one_step = entry_for(_CALIBRATE, declared(_CALIBRATE)["one_step"])


class FiguresSection(Section):
    """What to take from a file with a row for each unit of the population."""

    counts = key(list[str], "The population's columns to count by level. 'sex*age' crosses two.")
    totals = key(list[str], "The population's numeric columns to total.")
    totals_by = key(list[str], "Totals within groups, as in income:region.")
    quantiles = key(list[str], "Quantiles to match, as in income=0.25,0.5,0.75.")
    shape = key(list[str], "Skewed columns on whose whole distribution to balance.")


# A calibration can have a shape without a population file.
FROM_POPULATION = tuple(name for name in FiguresSection.entries if name != "shape")


class CalibrationSection(Section):
    """A calibration, a trimming, or the one after the other."""

    targets = key(Path, "A file with the columns variable, level and total.")
    population = key(Path, "A file with a row for each unit of the population, in place of `targets`.")
    _figures = tuple(FiguresSection.entries[name] for name in FROM_POPULATION)
    size = key(float, "The population size, for a targets file whose margins are shares or percentages.")
    as_counts = key(bool, "Take margins that all sum to 100 as counts, however much more the weights sum to.")
    stored_totals = key(
        bool, "Take a targets workbook's numbers as stored, so that a cell shown as 150% is 1.5."
    )
    covers = key(Literal["frame", "eligible"], "Whether the targets include ineligible units (frame) or not.")
    rescale = key(bool, "Scale margins that disagree to one size.")
    _calibration = keys_of(_CALIBRATE, without=["one_step"])
    no_shape = key(bool, "Leave out the shapes in the targets file.")
    _trimming = keys_of(_TRIM)
    targets_sheet = key(str, "As `sheet`, for the targets or population file.")
    targets_decimal = key(Literal[".", ","], "As `decimal`, for the targets or population file.")
    targets_encoding = key(
        str, "The encoding of the targets or population file, if it is not that of `encoding`."
    )


def _estimator_keys(method: Callable) -> list[Entry]:
    """The estimator's name is the key of its first parameter, and always takes a list."""
    first, *further = keys_of(method)
    first = replace(first, key=method.__name__, written=list[str])
    if first.key == "ratio":  # whose denominator is written with its numerator
        first = replace(first, help="Ratios of totals, as in profit/sales.", role=None)
        further = [entry for entry in further if entry.key != "x"]
    return [first, *further]


class EstimatesSection(Section):
    _estimators = tuple(entry for method in ESTIMATORS.values() for entry in _estimator_keys(method))
    _request = keys_of(Request)
    where = key(
        str, "Only this subpopulation: a true/false column, or SQL such as \"age >= 18 AND sex = 'F'\"."
    )
    assign = key(list[str], "New columns for these estimates, in SQL, as in 'profit = sales - costs'.")
    difference = key(
        tuple[str, str],
        "Also the first domain less the second. With several `by` columns, join their levels with *.",
    )
    odds_ratios = key(bool, "Also give a logistic regression's odds ratios.")
    rate_ratios = key(bool, "Also give a Poisson regression's rate ratios.")
    adjusted_means = key(
        list[str],
        "Also give a regression's adjusted means at each level of these predictors, or as in age=20,40.",
    )
    joint_test = key(
        list[str], "Also test that these terms of a regression are all 0. Each is tested alone anyway."
    )

    @property
    def named(self) -> dict[str, list[str]]:
        """The columns asked for, by estimator."""
        return self.given(*ESTIMATORS)


class ChangeSection(Section):
    since = key(
        Path,
        "Also estimate the changes since an earlier wave: its recipe, or a file that `steelyard weight` wrote. Any "
        "other file takes this run's design and steps, if those have no calibration.",
    )
    id = key(
        list[str], "The column that names each unit in both waves. Without it, they are independent.", "id"
    )
    earlier_id = key(list[str], "Its name in the earlier wave, if that differs.")
    relative = key(bool, "Also give the relative changes.")
    registers = key(
        tuple[Path, Path],
        "The earlier and the later population, with the id. They tell births and deaths from rotation.",
    )


class VarianceSection(Section):
    variance = key(
        _Literal["robust", "linearization", "posterior", *NAMED_METHODS, "replicates"],
        "How standard errors are found. Default: robust. With `replicates`, the method that made them, of which "
        "sdr and jk2 are centred on the estimate unless `centre` is given.",
    )
    _made = keys_of(Replication)
    replicates = key(
        list[str], "Replicate weights in the file: their columns, or the prefix before their numbers."
    )
    _supplied = keys_of(ReplicateWeights.from_frame)


class OutputSection(Section):
    output = key(Path, "Where to write the file with its weights. The extension tells the format.")
    name = key(str, f"The name of the new column. Default: {WEIGHT_COLUMN}.")
    replicate_weights = key(
        _Literal[*METHODS, "replicates"],
        "Also write replicate weights, made by this method or from those of `replicates`.",
    )
    replicate_prefix = key(str, f"What their names start with. Default: {REPLICATE_PREFIX}.")


class ReportSection(Section):
    report = key(Path, "Where to write the report, as one HTML page.")
    title = key(str, "The report's title.")


class PublicationSection(Section):
    """With any of these keys, the estimates are protected and flagged wherever they go."""

    publish = key(bool, "Protect and flag the estimates in all output. Any other option here does so too.")
    tables = key(Path, "Where to write the tables, as a formatted .xlsx workbook.")
    _publication = keys_of(publication.publish)


class BannerSection(Section):
    output = key(Path, "Where to write the tables, as an .xlsx workbook.")
    title = key(str, "The workbook's title.")
    _banner = keys_of(Sample.banner)
    where = EstimatesSection.entries["where"]
    assign = key(list[str], "New columns for the tables, in SQL, as in 'senior = age >= 65'.")
    codebook = key(
        Path, "Labels from another file: SPSS, Stata, or a table with the columns variable, code and label."
    )


class StepSection(Section):
    """One call of a further step: any step but those of [nonresponse] and [[calibration]].

    `subject` is the key of its first parameter, if that must be given.
    """

    step: ClassVar[str]
    subject: ClassVar[str | None]

    @classmethod
    def flag_name(cls, key: str) -> str:
        """Steps share names such as `by`, so their flags start with the step's name."""
        return cls.step if key == cls.subject else f"{cls.step}_{key.removeprefix(f'{cls.step}_')}"


def _step_section(method: Callable) -> type[StepSection]:
    step, entries = method.__name__, keys_of(method)
    subject = next((entry.key for entry in entries if entry.options[step].required), None)
    name = f"{step.title().replace('_', '')}Step"
    body = {"__module__": __name__, "step": step, "subject": subject, "_entries": entries}
    section = globals()[name] = type(name, (StepSection,), body)  # pickle finds a class by its name
    return section


# By name, in the order in which they run.
FURTHER_STEPS = {
    name: _step_section(method)
    for name, method in methods.STEPS.items()
    if method not in (_ADJUST, _CALIBRATE, _TRIM) and is_offered(method)
}


def place_of(step: str) -> int:
    """Steps run in the order in which `Sample` declares them."""
    return list(methods.STEPS).index(step)


def with_further_steps[Document](document: type[Document]) -> type[Document]:
    """Give a class that is to become a dataclass a list of sections for each further step, after `calibration`."""
    annotations = list(document.__annotations__.items())
    place = list(document.__annotations__).index("calibration") + 1
    annotations[place:place] = [(name, list[kind]) for name, kind in FURTHER_STEPS.items()]  # type: ignore[valid-type]
    document.__annotations__ = dict(annotations)
    for name in FURTHER_STEPS:
        setattr(document, name, field(default_factory=list))
    return document


def further_steps(document: Any) -> list[StepSection]:
    """Those of a recipe or a record, in the order in which they run."""
    return [section for name in FURTHER_STEPS for section in getattr(document, name)]
