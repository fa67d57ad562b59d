"""What imputation means for an estimate: its imputed share, and what its variance must follow."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.estimands.donated import Donated
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.survey.steps.derived import DerivedStep
from steelyard.survey.steps.imputation import ImputationStep
from steelyard.survey.steps.pipeline import Pipeline


def rows(pipeline: Pipeline, estimand: Estimand) -> Mask:
    """Those in which any of an estimand's columns was imputed."""
    found = np.zeros(len(estimand.y), bool)
    for name in pipeline.imputed.keys() & {*estimand.sources.values(), estimand.donated}:
        found |= pipeline.imputed[name]
    return found


def share(pipeline: Pipeline, estimand: Estimand) -> Floats:
    """By domain: the imputed rows' share in the sum of |w y|, or for a distribution in that of |w|."""
    domains = estimand.domains
    amounts = np.abs(
        pipeline.weights
        * (estimand.y if estimand.needs_only_totals and not estimand.is_share else domains.ones)
    )
    return divide(domains.sum(amounts * rows(pipeline, estimand)), domains.sum(amounts))


def predicted(pipeline: Pipeline, name: str) -> Mask | None:
    """Any rows in which a column holds a model's predictions, which vary less than answers do."""
    for step in pipeline.of_kind(ImputationStep):
        if name in step.imputed and not step.by_donor and step.imputed[name].any():
            return step.imputed[name]
    return None


def derived(pipeline: Pipeline, name: str) -> Mask | None:
    """Any rows in which a column is a linear function of imputed values, which carries only their totals' errors."""
    found = (step.imputed[name] for step in pipeline.of_kind(DerivedStep) if name in step.imputed)
    return next((rows for rows in found if rows.any()), None)


def following_donors(
    pipeline: Pipeline, estimands: Sequence[Estimand], proxies: Sequence[Estimand]
) -> tuple[Pipeline, list[Estimand]]:
    """The steps and the proxies for a variance, with `Donated` for each that needs more than totals of y."""
    followed, steps = list(proxies), []
    for step in pipeline.named:
        steps.append(step)
        for name in step.columns if isinstance(step, ImputationStep) and step.by_donor else ():
            functions: dict[str, Floats] = {}
            for index, estimand in enumerate(estimands):
                if estimand.donated == name:
                    followed[index] = each = Donated.of(
                        estimand, proxies[index], pipeline.weights, f"\0{index}"
                    )
                    functions |= each.start
            if functions:
                steps.append(step.following(name, functions))  # type: ignore[attr-defined]
    return pipeline if len(steps) == len(pipeline.named) else replace(pipeline, named=tuple(steps)), followed
