"""The methods paragraph: what was done to this sample, in words fit for a publication."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from steelyard.survey.data.wording import Labels, columns, counted, named, percent, rounded, series
from steelyard.survey.estimates.change import Change
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.replication import Replication
from steelyard.survey.steps.pipeline import Pipeline

_LONE = {
    "adjust": "was compared with the mean of all clusters",
    "average": "was given the average variance of the other strata",
    "certainty": "was taken to add no variance",
}
_REPLICATES = {
    "jackknife": "the jackknife",
    "bootstrap": "the bootstrap",
    "brr": "balanced repeated replication",
    "fay": "Fay's balanced repeated replication",
}


def paragraph(pipeline: Pipeline, estimates: Sequence[Estimates], final: dict, labels: Labels) -> str:
    """`final` is the last row of `weight_summary`."""
    sentences = [*_design(pipeline), _response(pipeline)]
    sentences += [sentence for step in pipeline.steps for sentence in step.describe(pipeline.data, labels)]
    if not any(step.moves_weights for step in pipeline.steps):
        sentences.append("The weights were not adjusted.")
    if final["min"] == final["max"]:
        sentences.append(f"Every respondent has the weight {rounded(final['min'])}.")
    else:
        sentences.append(
            f"The final weights range from {rounded(final['min'])} to {rounded(final['max'])}, and Kish's design "
            f"effect due to weighting is {final['kish_effect']:,.2f}."
        )
    sentences += _uncertainty(pipeline, estimates, labels)
    return " ".join([*sentences, f"The computations used steelyard {version('steelyard')}."])


def _design(pipeline: Pipeline) -> Iterator[str]:
    data, design = pipeline.data, pipeline.data.columns
    layout, weighted = [], data.weights != 0
    if design.cluster:
        layout.append(counted(len(data.design.stages[0].group), "first-stage cluster"))
    if design.strata:
        layout.append(
            counted(
                len(np.unique(data.frame.crossed(design.strata, weighted).codes[weighted])),
                "stratum",
                "strata",
            )
        )
    units = counted(weighted.sum(), "unit")
    yield f"The sample had {' in '.join([units, *layout])}."
    if design.poisson:
        yield (
            f"It was a Poisson sample: each {'cluster' if design.cluster else 'unit'} was drawn independently with its "
            "own probability, so the sample's size was random."
        )
    if certain := data.certain.sum():
        yield f"Of these units, {certain:,} {'was' if certain == 1 else 'were'} selected with certainty."
    if design.weight is None:
        yield (
            "Design weights were the inverse of the sampling fractions."
            if design.fpc
            else "No design weights were given, so every unit started with the weight 1."
        )


def _response(pipeline: Pipeline) -> str:
    status = pipeline.data.status
    outcomes = [counted(status.respondent.sum(), "respondent")]
    for mask, noun in ((status.nonrespondent, "nonrespondent"), (status.ineligible, "ineligible unit")):
        outcomes += [counted(mask.sum(), noun)] if mask.any() else []
    if status.unknown.any():
        outcomes.append(f"{counted(status.unknown.sum(), 'unit')} of unknown eligibility")
    if not status.lost.any():
        return f"There were {series(outcomes)}." if outcomes[1:] else "The data held respondents only."
    else:
        rate = percent(status.respondent.sum() / (status.respondent | status.lost).sum())
        rate += " (AAPOR RR1)" if status.unknown.any() else ""
        return f"With {series(outcomes)}, the unweighted response rate was {rate}."


def _variance_method(pipeline: Pipeline, table: Estimates) -> str:
    method, asked, supplied = table["variance"][0], table.basis.request.variance, pipeline.data.replicates
    if method == "posterior":
        return "the weighted Dirichlet posterior, which takes no account of strata, clusters or the sampling fraction"
    if supplied is not None:
        again = ", each put through the same weighting steps" * bool(pipeline.steps)
        return (
            f"the {counted(len(supplied.columns), 'set')} of replicate weights that came with the data{again}"
        )
    if method in _REPLICATES:
        scheme = (asked if isinstance(asked, Replication) else Replication(asked)).scheme(pipeline)
        again = ", with the weighting repeated in each" * bool(pipeline.steps)
        return f"{_REPLICATES[method]} on {counted(len(scheme.scales), 'replicate')}{again}"
    text = "Taylor linearisation" + " through every weighting step" * bool(pipeline.steps)
    if method == "robust":
        text += ", corrected for leverage and for any large units that were missed, with limits that allow for skewness"
    return text


def _uncertainty(pipeline: Pipeline, estimates: Sequence[Estimates], labels: Labels) -> Iterator[str]:
    tables = [table for table in estimates if (table["se"] >= 0).any()]
    groups: dict[tuple[str, float], list[str]] = {}
    for table in tables:
        subjects = [f"the {table.title} of {named(variable, labels)}" for variable in table["variable"]]
        groups.setdefault((_variance_method(pipeline, table), table.confidence), []).extend(subjects)
    for (method, confidence), subjects in groups.items():
        which = f" for {columns(subjects)}" * (len(groups) > 1)
        yield f"Standard errors and {100 * confidence:g}% intervals{which} came from {method}."
    design = pipeline.data.design
    if based := [table for table in tables if table["variance"][0] != "posterior"]:
        plain = [
            table for table in based if table.basis.coefficients is None and not isinstance(table, Change)
        ]
        described = (
            item.estimand.limits_described(table["variance"][0])
            for table in plain
            for item in table.basis.items
        )
        yield from dict.fromkeys(filter(None, described))
        if any(table.basis.assessment.is_cut_short for table in plain):
            yield "Limits were kept within the values that the respondents' own answers leave possible."
        if any(table.basis.coefficients is not None for table in based):
            yield "Differences and other functions of estimates got theirs by the delta method."
        if pipeline.data.columns.fpc or pipeline.data.columns.poisson:
            yield "The finite population correction was applied" + (
                " to sampling, but not to nonresponse." if pipeline.response_variance is not None else "."
            )
        if design.lone_rule is not None and any(stage.lone.any() for stage in design.stages):
            yield f"A cluster or unit that was alone in its stratum {_LONE[design.lone_rule]}."
    yield from dict.fromkeys(table.waves.described() for table in tables if isinstance(table, Change))
    if any(table.columns.get("imputed_share", np.zeros(0)).any() for table in tables):
        yield "The standard errors include the error of imputation, also for units selected with certainty."
    if any(table["missing"].any() for table in estimates):
        yield "Respondents with a missing answer were left out of that estimate, with no imputation."
