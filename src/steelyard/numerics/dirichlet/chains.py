"""Running the sampler: how long to warm up, how much to thin, and when to give up.

A pilot run with a fixed seed grows until four chains agree, and measures the slowest unit's autocorrelation time.
Draws start from the pilot's last states, and are thinned by that time.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats, Ints, sums
from steelyard.numerics.dirichlet.mean import ConditionalMean
from steelyard.numerics.dirichlet.mixing import PIECES, Mixing, mixing
from steelyard.numerics.dirichlet.standard import StandardForm
lazy from steelyard.numerics.dirichlet.sampler import advance

CHAINS = PIECES // 2

# Work is counted in steps of one unit, times the rows that each moves.
_PILOT_WORK = 2e8  # some seconds
_MEAN_WORK = 4e7  # a second or two
_LEAST_SWEEPS = 30_000  # that a pilot may take, however large the problem
_ROWS_DOUBLING_COST = 200  # with this many rows, choosing the basis costs as much as the steps

_MIXED = 1.1  # the highest R-hat, by the usual rule
_LEAST_ESS = 60  # enough for a rough autocorrelation time
_LENGTHEN = 3  # the factor by which a run that has not mixed is repeated
_WATCHED = 64  # units of each kind that the pilot follows in a large problem
_ALL_WATCHED = 5 * _WATCHED  # up to this many units, choosing would save little
_PILOT_RECORDS, _COSTLY_PILOT_RECORDS = 250, 100  # for each chain
_COSTLY_SWEEP = 1e6

_WARM_UP = 5  # times the thinning, after which a chain has forgotten its start
_CHECKED_SIZE = 400  # the fewest draws whose R-hat is steady enough to check
_MOST_EXTRA_THINNING = 30  # times the pilot's, before the draws are refused

_BATCHES = 50  # averages from each chain, whose spread gives the error of the mean
_MEAN_RUNS = 0.1, 1, 6  # in shares of the work: a quick try, the usual run, and a last resort
_MEAN_MIXED = 1.2  # laxer, since the error of the mean counts the chains' disagreement
_STANDARD_ERRORS = 5  # in the error estimate, which must hold for the worst of many components
_LEAST_STANDARD_ERRORS = 4  # in the forecast of that estimate, so that a run that might win is tried


class Chains:
    """Four chains on one law. `places` finds each unit after sorting, and `twins` numbers the identical ones."""

    def __init__(self, form: StandardForm) -> None:
        # The order of the units must not matter, so sort them. The rows already have one scale and sign.
        rows = form.matrix
        keys = np.vstack(
            [rows[::-1], *np.array([form.units.upper, form.units.lower], np.float32), form.units.shape]
        )
        order = np.lexsort(keys)
        self.form, self.places = form.take(order), np.argsort(order)
        self.twins = np.append(0, np.cumsum(np.diff(keys[:, order]).any(axis=0)))

        form, units = self.form, self.form.units
        self.deviation = np.sqrt(units.cumulants(2)[1]) if form.centred else form.room(form.inside)
        self.sweep_cost = len(order) * (len(rows) + 2.0) * (1 + len(rows) / _ROWS_DOUBLING_COST)
        self.watched = np.arange(len(order))
        if len(order) > _ALL_WATCHED:
            loadings = np.abs(rows[:, order]) * self.deviation
            influence = (loadings / np.linalg.norm(loadings, axis=1, keepdims=True).clip(1e-300)).max(axis=0)
            extremes = [
                np.argsort(key, kind="stable")[:_WATCHED]
                for key in (-influence, -self.deviation, units.shape)
            ]
            self.watched = np.union1d(extremes, self.watched[:: len(order) // _WATCHED])

    def _run(
        self,
        states: Floats,
        records: int,
        thin: int,
        kept: Ints,
        rng: np.random.Generator,
        average: bool = False,
    ) -> Floats:
        """Advance each chain in place, and stack their records."""
        form, units = self.form, self.form.units
        law = form.matrix, form.targets, units.shape, units.lower, units.upper, self.deviation
        with ThreadPoolExecutor() as threads:
            streams = map(np.random.default_rng, rng.integers(2**63, size=len(states)))
            runs = threads.map(
                lambda z, stream: advance(*law, z, records, thin, kept, average, stream), states, streams
            )
            return np.vstack(list(runs))

    @cached_property
    def _pilot(self) -> tuple[Floats, int]:
        """The chains' states once they have mixed, and the sweeps between nearly independent draws."""
        rng, states = np.random.default_rng(0), np.tile(self.form.inside, (CHAINS, 1))
        records, thin = _PILOT_RECORDS if self.sweep_cost < _COSTLY_SWEEP else _COSTLY_PILOT_RECORDS, 1
        while True:
            self._run(states, 1, records * thin // 4, self.watched, rng)
            draws = self._run(states, records, thin, self.watched, rng)
            # Values show whether rare large draws stick, and logs whether the small ones do.
            diagnosis = mixing(np.hstack([draws, np.log(draws)]))
            if diagnosis.rhat.max() < _MIXED and diagnosis.ess.min() > _LEAST_ESS:
                return states, int(np.ceil(thin * len(draws) / diagnosis.ess.min()))
            thin = self._longer(
                thin, len(draws), diagnosis, max(_PILOT_WORK / self.sweep_cost, _LEAST_SWEEPS)
            )

    @staticmethod
    def _longer(thin: int, records: int, diagnosis: Mixing, most_sweeps: float) -> int:
        if _LENGTHEN * thin * records > most_sweeps:
            raise SteelyardError(
                t"The sampler has not mixed after {thin * records:,} sweeps: the worst R-hat is "
                t"{diagnosis.rhat.max():.3g} and the least effective sample size is {diagnosis.ess.min():.0f}. "
                t"This happens when constraints tie together components with very small alphas. "
                t"Raise those alphas, or drop some constraints."
            )
        return _LENGTHEN * thin

    def draw(self, size: int, count: int, rng: np.random.Generator) -> Floats:
        """Nearly independent draws of the first `count` units, one chain after another."""
        states, thin = self._pilot
        states, kept, records = states[:size].copy(), self.places[:count], -(-size // CHAINS)
        watched, most_sweeps = np.flatnonzero(np.isin(kept, self.watched)), _MOST_EXTRA_THINNING * thin * size
        while True:
            self._run(states, 1, _WARM_UP * thin, kept, rng)
            draws = self._run(states, records, thin, kept, rng)[:size]
            if size < _CHECKED_SIZE or (diagnosis := mixing(draws[:, watched])).rhat.max() < _MIXED:
                return draws
            thin = self._longer(thin, size, diagnosis, most_sweeps)

    def mean(self, tolerance: float, to_beat: float) -> ConditionalMean | None:
        """The average of a seeded run of bounded length. None if that could not have an error below `to_beat`."""
        sweeps = _MEAN_WORK / self.sweep_cost / CHAINS
        if sweeps < 2 * _BATCHES:
            return None
        worst_cv = np.max(self.deviation / self.form.inside)
        if (
            _LEAST_STANDARD_ERRORS * worst_cv / np.sqrt(CHAINS * sweeps) > to_beat
        ):  # even if draws were independent
            return None
        rng, states = np.random.default_rng(0), np.tile(self.form.inside, (CHAINS, 1))
        everyone, members = np.arange(len(self.twins)), sums(self.twins, None, 0)
        for share in _MEAN_RUNS:
            thin = int(share * sweeps / _BATCHES) + 1
            self._run(states, 1, _WARM_UP * thin, everyone, rng)
            averages = self._run(states, _BATCHES, thin, everyone, rng, average=True)
            # Units that the law cannot tell apart have the same mean.
            averages = (
                np.add.reduceat(averages, np.unique(self.twins, return_index=True)[1], axis=1) / members
            )
            value, diagnosis = averages.mean(axis=0), mixing(averages)
            mixed = diagnosis.rhat.max() < _MEAN_MIXED
            error = _STANDARD_ERRORS * float((diagnosis.mc_error / value).max()) if mixed else np.inf
            # The longest run is only for chains that have not mixed, when there is no other result.
            if error < tolerance or (share == 1 and min(error, to_beat) < np.inf):
                break
        return ConditionalMean(value[self.twins][self.places], "sampler", error)
