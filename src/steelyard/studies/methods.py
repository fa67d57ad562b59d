"""The estimators that the paper compares, and how two of them are set side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.survey.data.targets import Targets
from steelyard.survey.sample import Sample

CLASSES = 5  # the paper does not give its weighting classes
CAP = 5


@dataclass(frozen=True)
class Method:
    """A way to weight a sample, and the interval that goes with it."""

    name: str
    weigh: Callable[[Sample, Targets], Sample]
    variance: str = "linearization"


def _adjusted(sample: Sample, split: Literal["equal", "proportional"] = "equal") -> Sample:
    """With full response there are no classes, and the design weights stand."""
    return sample if sample.weights.all() else sample.adjust_nonresponse(by="x", classes=CLASSES, split=split)


def _bounded_cht(sample: Sample, targets: Targets) -> Sample:
    assert targets.size is not None
    most = CAP * targets.size / np.count_nonzero(sample.weights)
    return _adjusted(sample).calibrate(targets, method="linear", penalty="x", weight_bounds=(0, most))


def weighted_dirichlet(cap: float = CAP) -> Method:
    """The paper's WD. Its cap is fixed, so a sample that cannot meet the targets under it fails."""
    return Method("WD", lambda s, t: _adjusted(s).calibrate(t, variant="paper", cap=cap), "posterior")


WD = weighted_dirichlet()
HT = Method("HT", lambda s, t: s)
CHT = Method("CHT", lambda s, t: _adjusted(s).calibrate(t, method="linear", penalty="x"))
BOUNDED_CHT = Method("CHT, bounded", _bounded_cht)
LINEAR = Method("linear", lambda s, t: _adjusted(s).calibrate(t, method="linear"))
REGRESSION = Method("regression", LINEAR.weigh)
DEFAULT = Method("default", lambda s, t: _adjusted(s, "proportional").calibrate(t), "robust")


def paired_ratio(top: Floats, bottom: Floats) -> tuple[float, float]:
    """The ratio of two means over the samples that gave both values, and its Monte Carlo error."""
    both = ~np.isnan(top + bottom)
    if both.sum() < 2:
        return np.nan, np.nan
    top, bottom = top[both], bottom[both]
    ratio = top.mean() / bottom.mean()
    return float(ratio), float((top - ratio * bottom).std(ddof=1) / bottom.mean() / len(top) ** 0.5)
