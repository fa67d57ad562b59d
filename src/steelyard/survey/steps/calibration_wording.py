"""What a calibration did, in words fit for a publication."""

import math
from collections.abc import Iterator

from steelyard.numerics.weighting.ratio import RatioCalibration
from steelyard.numerics.weighting.weighted_dirichlet import CAP
from steelyard.survey.data.frame import names, show
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.targets import Targets
from steelyard.survey.data.wording import Labels, columns, counted, named, series
from steelyard.survey.steps.calibration_ratio import size_and_group
from steelyard.survey.steps.constrained import ConstrainedStep, between

_DISTANCES = {"linear": "linear calibration", "raking": "raking", "logit": "logit calibration"}


def sentences(step: ConstrainedStep, data: SampleData, labels: Labels) -> Iterator[str]:
    options, operation = step.options, step.operation
    method = _DISTANCES.get(options["method"], "the weighted Dirichlet method of Meeden, Almquist and Geyer")
    if options["penalty"] is not None:
        method += f", with each unit's distance multiplied by {named(options['penalty'], labels)},"
    if isinstance(operation, RatioCalibration):
        yield from _ratio(step.options["targets"], operation, labels)
    else:
        yield f"The weights were adjusted by {method} to match {_targets(step, labels)}."
    if (operation.counted & data.status.ineligible).any():
        yield "The targets included ineligible units, so those in the sample took part in the calibration."
    if options["method"] == "dirichlet":
        yield from _dirichlet(data, step)
    for known, source in ((True, "in the population"), (False, "in the design-weighted sample")):
        shaped = [each.variable for each in step.constraints if each.kind == "shape"]
        if shaped := [name for name in shaped if (name in options["targets"].shape) == known]:
            yield f"Soft constraints drew the distribution of {columns(shaped, labels)} towards that {source}."
    for bounds, what in (
        (operation.ratio_bounds, "ratio of new to incoming weight"),
        (operation.weight_bounds, "weight"),
    ):
        if any(map(math.isfinite, bounds)):
            yield f"Each {what} was kept {between(*bounds)}."
    if options["household"] is not None:
        yield f"Units with the same {columns(names(options['household']), labels)} were given one weight."
    if negative := (step.weights < 0).sum():
        yield f"This left {counted(negative, 'weight')} below zero."


def _ratio(targets: Targets, operation: RatioCalibration, labels: Labels) -> Iterator[str]:
    name, group = size_and_group(targets)
    kind, where = (
        ("combined", "") if group is None else ("separate", f" within each level of {named(group, labels)}")
    )
    yield (
        f"The {kind} ratio estimator was used:{where} the weights were multiplied by one factor to match the total "
        f"of {named(name, labels)}. They were not made to sum to the population size."
    )
    if operation.held.any():
        yield "Certainty units in strata with full response kept their weight, and had no part in the ratio."


def _targets(step: ConstrainedStep, labels: Labels) -> str:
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


def _dirichlet(data: SampleData, step: ConstrainedStep) -> Iterator[str]:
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
    held = data.enumerated if result.released else step.operation.certain
    if held.any():
        some = result.released or bool((held != data.certain).any())
        changes.append(f"certainty units{' in strata with full response' * some} kept their incoming weight")
    yield f"Unlike in the published method, {series(changes)}."
