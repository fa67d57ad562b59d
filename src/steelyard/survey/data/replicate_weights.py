"""Replicate weights as columns: those that come with a file, and those that go out with one.

The variance of an estimate t is sum c_r (t_r - centre)^2 over the replicates r, with the scales c_r of the method
(Wolter 2007). Fay's method is in Judkins (1990), and successive differences are in Fay and Train (1995).
"""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Key, check_choices
from steelyard.survey.data.frame import Frame, names, rows_of

type Centre = Literal["replicates", "estimate"]
NAMED_METHODS = ("jackknife", "bootstrap", "brr", "fay", "sdr", "jk2")
# On average over the replicates their sum is the weight's. This ratio is far beyond the noise in that average.
_FAR = 1.5
_ROUNDING = 1e-6  # replicates that average the weight this closely are weights, even if that weight is near 1


@dataclass(frozen=True)
class Convention:
    """What the producer says of some replicates, from which their scales and degrees of freedom follow."""

    method: str | None
    scales: float | Sequence[float] | None
    fay: float | None
    degrees: int | None
    centre: str

    def __post_init__(self) -> None:
        if self.method is not None:
            checks.choice("method", self.method, NAMED_METHODS, "replication method")
        checks.choice("centre", self.centre, get_args(Centre.__value__))
        if (self.fay is not None) != (self.scales is None and self.method == "fay"):
            raise SteelyardError('Give `fay` with `method="fay"`, and only then and without `scales`.')
        if self.scales is None and self.method is None:
            raise SteelyardError("Give the `method` that made the replicate weights, or their `scales`.")

    def _usual_scale(self, count: int) -> float:
        match self.method:
            case "jackknife":
                return (count - 1) / count
            case "jk2":
                return 1.0
            case "sdr":
                return 4 / count
            case "fay":
                return 1 / (count * (1 - checks.between("fay", self.fay, 0, 1)) ** 2)
            case "bootstrap" if self.centre == "replicates":
                return 1 / (count - 1)
        return 1 / count

    def weights(self, columns: dict[str, Floats], kind: str | None) -> ReplicateWeights:
        count = len(columns)
        if count < 2:
            raise SteelyardError(t"Replicate weights take at least two columns, and {count} was found.")
        scales = np.asarray(self._usual_scale(count) if self.scales is None else self.scales)
        scales = scales.astype(float) if scales.dtype.kind in "iuf" else np.full((), np.nan)
        usable = (np.isfinite(scales) & (scales >= 0)).all() and scales.any()
        if scales.shape not in ((), (count,)) or not usable:
            raise SteelyardError(
                t"`scales` must be one positive number, or one for each of the {count} replicates."
            )
        df = count if self.method == "jk2" else count - 1  # a paired jackknife has one replicate a stratum
        if self.degrees is not None:
            stated = checks.whole("degrees", self.degrees)
            df = min(stated, df) if self.method == "bootstrap" else stated
        method = self.method or "replicates"
        return ReplicateWeights(
            columns, np.broadcast_to(scales, count), df, method, self.centre, kind=kind, convention=self
        )


@dataclass(frozen=True)
class ReplicateWeights:
    """Weights for each replicate, by column name.

    The variance is the sum of `scales` times the squared deviations of the replicate estimates. `halved` counts
    the replicates that had to be moved towards the sample; their scales are larger to match.
    """

    columns: dict[str, Floats] = field(repr=False)
    scales: Floats = field(repr=False)
    df: int
    method: str
    centre: str = "replicates"
    halved: int = 0
    _: KW_ONLY
    kind: str | None = field(default=None, repr=False)
    convention: Convention | None = field(default=None, repr=False)

    @classmethod
    def from_frame(
        cls,
        df: Any,
        columns: str | Sequence[str] = "rep_",
        *,
        method: str | None = None,
        scales: Annotated[float | Sequence[float], Key(written=list[float])] | None = None,
        fay: float | None = None,
        degrees: int | None = None,
        centre: str | None = None,
        kind: Annotated[Literal["weights", "multipliers"], Key("replicate_kind")] | None = None,
    ) -> ReplicateWeights:
        """Replicate weights that came with a file: a list of columns, or the prefix before their numbers.

        scales: The scale of those replicates, or one for each, as their producer states it.
        degrees: Their degrees of freedom. Default: one less than their number, or their number for jk2.
        kind: Whether those columns are full weights, or multiply the weight. By default they must look like weights.

        In place of `scales`, give a `method`, whose usual scale applies to R replicates: "bootstrap" 1/(R - 1), or
        1/R if centred on the estimate; "brr" 1/R; "fay" 1/(R (1 - fay)^2); an unstratified "jackknife" (R - 1)/R; the
        paired jackknife "jk2" 1; successive differences, "sdr", 4/R. Squares are centred on the mean of the
        "replicates", or for "sdr" and "jk2" on the "estimate", unless `centre` says otherwise.
        """
        check_choices(cls.from_frame, {"kind": kind})
        frame = Frame.of(df)
        chosen = numbered(frame.columns, columns) if isinstance(columns, str) else names(columns)
        if len(chosen) < 2:
            raise SteelyardError(
                t"Replicate weights take at least two columns, and {columns!r} gives {len(chosen)}."
            )
        one_scale_short = isinstance(scales, Sequence | np.ndarray) and len(scales) == len(chosen) - 1
        if one_scale_short and _is_zeroth(chosen[0]):
            chosen = chosen[1:]
        centre = centre or ("estimate" if method in ("sdr", "jk2") else "replicates")
        return Convention(method, scales, fay, degrees, centre).weights(
            {name: frame.values(name).copy() for name in chosen}, kind
        )

    def of_weight(self, name: str, weights: Floats) -> ReplicateWeights:
        """These replicates as full weights, checked against the weight column and without it."""
        columns = {
            title: _complete(title, column, weights)
            for title, column in self.columns.items()
            if title != name and not (_is_zeroth(title) and np.array_equal(column, weights))
        }
        if self.kind == "multipliers":
            columns = {title: column * weights for title, column in columns.items()}
        elif self.kind is None:
            _refuse_multipliers(name, weights, columns)
        if len(columns) == len(self.columns):
            return replace(self, columns=columns, kind="weights")
        if self.convention is None:
            raise SteelyardError(
                t"The weight {name:column} is also one of the replicates. Leave it out of them."
            )
        return self.convention.weights(columns, "weights")

    @cached_property
    def weighted_rows(self) -> Mask:
        """The rows that have a weight in some replicate."""
        rows = np.zeros(len(next(iter(self.columns.values()))), bool)
        for column in self.columns.values():
            rows |= column != 0
        return rows


def numbered(columns: Sequence[Any], prefix: str) -> list[str]:
    """The columns whose names are the prefix and a number, in the order of the numbers."""
    pattern = re.compile(re.escape(prefix) + r"(\d+)")
    numbers = {name: int(found[1]) for name in columns if (found := pattern.fullmatch(str(name)))}
    return sorted(numbers, key=lambda name: numbers[name])


def _is_zeroth(name: str) -> bool:
    """Many producers give the weight itself the number 0."""
    return re.search(r"(?<!\d)0+$", str(name)) is not None


def _complete(name: str, column: Floats, weights: Floats) -> Floats:
    """A replicate may be blank only where there is no weight."""
    if (finite := np.isfinite(column)).all():
        return column
    if (bad := np.isinf(column) | (~finite & (weights != 0))).any():
        raise SteelyardError(
            t"The replicate {name:column} is missing or infinite in {rows_of(bad)}. Correct it."
        )
    return np.where(finite, column, 0.0)


def _refuse_multipliers(name: str, weights: Floats, columns: dict[str, Floats]) -> None:
    """Over the replicates, a row's full weights average its weight, and its multipliers average 1."""
    mean = sum(columns.values(), np.zeros(len(weights))) / len(columns)
    from_weight, from_one = (np.abs(mean - expected)[weights != 0].sum() for expected in (weights, 1))
    if not weights.sum() / _FAR <= mean.sum() <= weights.sum() * _FAR:
        fault = f"sum to {mean.sum():,.6g} on average, but the weight {name!r} sums to {weights.sum():,.6g}"
    elif from_weight > _FAR * from_one and from_weight > _ROUNDING * weights.sum():
        fault = f"lie around 1, and not around the weight {name!r}"
    else:
        return
    raise SteelyardError(
        t'The replicates {fault}. If they multiply the weight, give `kind="multipliers"`. If they are full weights '
        t'all the same, give `kind="weights"`.'
    )
