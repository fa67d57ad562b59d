"""The methods paragraph: what was done to this sample, in words fit for a publication."""

import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from steelyard.numerics.estimands import Proportion, Quantile
from steelyard.numerics.weighted_dirichlet import CAP
from steelyard.report.auxiliary import cut_columns
from steelyard.report.wording import Labels, columns, counted, named, percent, quantity, rounded, series
from steelyard.survey.estimation import Estimates, Item
from steelyard.survey.frame import names, show
from steelyard.survey.replication import Replication
from steelyard.survey.state import CalibrationStep, ResponseStep, State

_DISTANCES = {"linear": "linear calibration", "raking": "raking", "logit": "logit calibration"}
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


def paragraph(state: State, estimates: Sequence[Estimates], final: dict, labels: Labels) -> str:
    """`final` is the last row of `weight_summary`."""
    sentences = [*_design(state), *_response(state, labels)]
    for step in state.calibrations:
        sentences += _trimming(step) if step.operation.trims else _calibration(state, step, labels)
    if not state.steps:
        sentences.append("The weights were not adjusted.")
    if final["min"] == final["max"]:
        sentences.append(f"Every respondent has the weight {rounded(final['min'])}.")
    else:
        sentences.append(
            f"The final weights range from {rounded(final['min'])} to {rounded(final['max'])}, and Kish's design "
            f"effect due to weighting is {final['kish_effect']:,.2f}."
        )
    sentences += _uncertainty(state, estimates, labels)
    return " ".join([*sentences, f"The computations used steelyard {version('steelyard')}."])


def _design(state: State) -> Iterator[str]:
    origin, design = state.origin, state.origin.columns
    layout, weighted = [], origin.weights != 0
    if design.cluster:
        layout.append(counted(len(origin.design.stages[0].group), "first-stage cluster"))
    if design.strata:
        layout.append(
            counted(
                len(np.unique(origin.frame.crossed(design.strata, weighted).codes[weighted])),
                "stratum",
                "strata",
            )
        )
    units = counted(weighted.sum(), "unit")
    yield f"The sample had {' in '.join([units, *layout])}."
    if certain := origin.certain[0].sum():
        yield f"Of these units, {certain:,} {'was' if certain == 1 else 'were'} selected with certainty."
    if design.weight is None:
        yield (
            "Design weights were the inverse of the sampling fractions."
            if design.fpc
            else "No design weights were given, so every unit started with the weight 1."
        )


def _response(state: State, labels: Labels) -> Iterator[str]:
    status = state.origin.status
    outcomes = [counted(status.respondent.sum(), "respondent")]
    for mask, noun in ((status.nonrespondent, "nonrespondent"), (status.ineligible, "ineligible unit")):
        outcomes += [counted(mask.sum(), noun)] if mask.any() else []
    if status.unknown.any():
        outcomes.append(f"{counted(status.unknown.sum(), 'unit')} of unknown eligibility")
    if not status.lost.any():
        yield f"There were {series(outcomes)}." if outcomes[1:] else "The data held respondents only."
    else:
        rate = percent(status.respondent.sum() / (status.respondent | status.lost).sum())
        rate += " (AAPOR RR1)" if status.unknown.any() else ""
        yield f"With {series(outcomes)}, the unweighted response rate was {rate}."
    # With nobody missing, only an equal split moves any weight.
    if state.response is not None and (status.lost.any() or state.response.options["split"] == "equal"):
        yield from _adjustment(state, state.response, labels)
    elif status.lost.any() and state.steps:
        yield "No separate adjustment was made for nonresponse."


def _adjustment(state: State, step: ResponseStep, labels: Labels) -> Iterator[str]:
    options = step.options
    if state.origin.status.unknown.any():
        within = "" if step.classes is None else " in their weighting class"
        yield f"The weight of the units of unknown eligibility was first spread over the other units{within}."
    if options["propensity"]:
        predictors = columns(options["propensity"], labels)
        yield f"Response propensities were fitted by weighted logistic regression on {predictors}."
    if step.classes is None:
        yield "Each respondent's weight was divided by its propensity."
        return
    cuts = {
        name: count for name, count in cut_columns(options).items() if state.origin.frame.is_numeric(name)
    }
    parts = [f"{'quantiles of ' * (name in cuts)}{named(name, labels)}" for name in options["by"]]
    basis = "quantiles of the propensity" if options["propensity"] else series(parts)
    where = (
        f"within {counted(len(step.classes), 'weighting class', 'weighting classes')}, formed from {basis}"
    )
    how = (
        "the total weight was split equally among the respondents"
        if options["split"] == "equal"
        else "the nonrespondents' weight was given to the respondents in proportion to their own"
    )
    yield f"To adjust for nonresponse, {how} {where if basis else 'over the whole sample'}."
    if any("merged" in note for note in step.notes):
        least = options["min_respondents"] or 1
        lack = "no respondents" if least == 1 else f"fewer than {least} respondents"
        yield f"Classes with {lack} had first been merged with their neighbours."


def _targets(step: CalibrationStep, labels: Labels) -> str:
    targets, parts = step.options["targets"], []
    if targets.size is not None:
        parts.append(f"the population size ({show(targets.size)})")
    kinds = {
        "population counts by": list(targets.counts),
        "the total of": [name for name in targets.totals if not targets.standard_errors.get(name)],
        "totals of": [
            f"{named(name, labels)} by {named(group, labels)}" for name, group in targets.totals_by
        ],
        "a range for the total of": list(targets.ranges),
        "quantiles of": list(targets.quantiles),
        "an outside estimate, with its standard error, of the total of": [
            name for name, error in targets.standard_errors.items() if error
        ],
    }
    parts += [f"{kind} {columns(found, labels)}" for kind, found in kinds.items() if found]
    if len(parts) > 1 and any(" and " in part for part in parts):
        return f"{'; '.join(parts[:-1])}; and {parts[-1]}"
    return series(parts)


def _between(low: float, high: float) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"at or below {show(high)}" if math.isinf(low) else f"at or above {show(low)}"
    return f"between {show(low)} and {show(high)}"


def _calibration(state: State, step: CalibrationStep, labels: Labels) -> Iterator[str]:
    options, operation = step.options, step.operation
    method = _DISTANCES.get(options["method"], "the weighted Dirichlet method of Meeden, Almquist and Geyer")
    if options["penalty"] is not None:
        method += f", with each unit's distance multiplied by {named(options['penalty'], labels)},"
    verb = "adjusted" if step is state.steps[0] else "then adjusted"
    yield f"The weights were {verb} by {method} to match {_targets(step, labels)}."
    if (operation.counted & state.origin.status.ineligible).any():
        yield "The targets included ineligible units, so those in the sample took part in the calibration."
    if options["method"] == "dirichlet":
        yield from _dirichlet(state, step)
    for known, source in ((True, "in the population"), (False, "in the design-weighted sample")):
        shaped = [row.variable for row in step.rows if row.kind == "shape"]
        if shaped := [name for name in shaped if (name in options["targets"].shape) == known]:
            yield f"Soft constraints drew the distribution of {columns(shaped, labels)} towards that {source}."
    for bounds, what in (
        (operation.ratio_bounds, "ratio of new to incoming weight"),
        (operation.weight_bounds, "weight"),
    ):
        if any(map(math.isfinite, bounds)):
            yield f"Each {what} was kept {_between(*bounds)}."
    if options["household"] is not None:
        yield f"Units with the same {columns(names(options['household']), labels)} were given one weight."
    if negative := (step.weights < 0).sum():
        yield f"This left {counted(negative, 'weight')} below zero."


def _dirichlet(state: State, step: CalibrationStep) -> Iterator[str]:
    options, result = step.options, step.result
    cap = CAP * result.widened if options["cap"] is None else options["cap"]
    limit = "" if math.isinf(cap) else f" and by a cap of {cap:.3g} times the mean weight"
    if limit and options["variant"] is None:
        limit = (
            f" and by unit-specific caps, equivalent to {cap:.3g} times the mean weight under equal weighting"
        )
    yield (
        "In this method the weights are the population size times the mean of a Dirichlet distribution that is "
        f"centred on the incoming weights and constrained by the targets{limit}."
    )
    if result.widened > 1:
        yield f"The cap was widened from {CAP:g}, which was too tight for the targets."
    if options["variant"] is not None:
        return
    changes = ["no Dirichlet parameter was allowed below one half"]
    if options["targets"].counts:
        changes.insert(0, "the weights were first raked to the counts")
    certain, settled = state.origin.certain
    if (settled if result.released else certain).any():
        changes.append(
            f"certainty units{' in strata with full response' * result.released} kept their incoming weight"
        )
    yield f"Unlike in the published method, {series(changes)}."


def _trimming(step: CalibrationStep) -> Iterator[str]:
    kept = "the calibrated totals" if len(step.rows) > 1 or step.rows[0].kind != "size" else "their sum"
    yield f"The weights were trimmed to lie {_between(*step.operation.weight_bounds)}, and raked to keep {kept}."


def _variance_method(state: State, table: Estimates) -> str:
    method, asked, supplied = table["variance"][0], table._request.variance, state.origin.replicates
    if method == "posterior":
        return "the weighted Dirichlet posterior, which takes no account of strata, clusters or the sampling fraction"
    if supplied is not None:
        again = ", each put through the same weighting steps" * bool(state.steps)
        return (
            f"the {counted(len(supplied.columns), 'set')} of replicate weights that came with the data{again}"
        )
    if method in _REPLICATES:
        scheme = (asked if isinstance(asked, Replication) else Replication(asked)).scheme(state)
        again = ", with the weighting repeated in each" * bool(state.steps)
        return f"{_REPLICATES[method]} on {counted(len(scheme.scales), 'replicate')}{again}"
    text = "Taylor linearisation" + " through every weighting step" * bool(state.steps)
    if method == "robust":
        text += ", corrected for leverage, for skewness and for the part of the population's tail that a sample misses"
    return text


def _limits(table: Estimates, item: Item) -> str | None:
    if isinstance(item.estimand, Quantile):
        return "Intervals for quantiles were found by inverting those for shares, as Woodruff does."
    if isinstance(item.estimand, Proportion):
        if table["variance"][0] == "robust":
            return "Intervals for proportions were Korn and Graubard's."
        return "Intervals for proportions were formed on the logit scale, or at 0 and 1 from the binomial distribution."
    return None


def _uncertainty(state: State, estimates: Sequence[Estimates], labels: Labels) -> Iterator[str]:
    tables = [table for table in estimates if (table["se"] >= 0).any()]
    groups: dict[tuple[str, float], list[str]] = {}
    for table in tables:
        subjects = [
            f"the {quantity(table.kind)} of {named(variable, labels)}" for variable in table["variable"]
        ]
        groups.setdefault((_variance_method(state, table), table.confidence), []).extend(subjects)
    for (method, confidence), subjects in groups.items():
        which = f" for {columns(subjects)}" * (len(groups) > 1)
        yield f"Standard errors and {100 * confidence:g}% intervals{which} came from {method}."
    design = state.origin.design
    if based := [table for table in tables if table["variance"][0] != "posterior"]:
        yield from dict.fromkeys(
            filter(None, (_limits(table, item) for table in based for item in table._items))
        )
        if state.origin.columns.fpc:
            yield "The finite population correction was applied" + (
                " to sampling, but not to nonresponse." if state.unseen is not None else "."
            )
        if design.lone_rule is not None and any(stage.lone.any() for stage in design.stages):
            yield f"A cluster or unit that was alone in its stratum {_LONE[design.lone_rule]}."
    if any(table["missing"].any() for table in estimates):
        yield "Respondents with a missing answer were left out of that estimate, with no imputation."
