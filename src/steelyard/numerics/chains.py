"""Running the sampler: how long to warm up, how much to thin, and when to give up.

A pilot run with a fixed seed grows until four chains agree, and measures the slowest unit's autocorrelation time.
Draws start from the pilot's last states, and are thinned by that time.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.arrays import Floats, Ints, sums
from steelyard.numerics.mean import ConditionalMean
from steelyard.numerics.mixing import PIECES, Mixing, mixing
from steelyard.numerics.standard import StandardForm
lazy from steelyard.numerics.sampler import advance

CHAINS = PIECES // 2
_WATCHED = 64  # units of each kind that the pilot follows in a large problem
_PILOT_WORK = 2e8  # in steps of one unit, times the rows that each moves
_MEAN_WORK = 4e7
_LEAST_SWEEPS = 30_000  # that a pilot may take, however large the problem
_MIXED = 1.1  # the highest R-hat


class Chains:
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
        self.spread = np.sqrt(units.cumulants(2)[1]) if form.centred else form.room(form.inside)
        self.cost = len(order) * (len(rows) + 2.0) * (1 + len(rows) / 200)  # of one sweep
        self.watched = np.arange(len(order))
        if len(order) > 5 * _WATCHED:
            pull = np.abs(rows[:, order]) * self.spread
            leverage = (pull / np.linalg.norm(pull, axis=1, keepdims=True).clip(1e-300)).max(axis=0)
            extremes = [
                np.argsort(key, kind="stable")[:_WATCHED] for key in (-leverage, -self.spread, units.shape)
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
        law = form.matrix, form.targets, units.shape, units.lower, units.upper, self.spread
        with ThreadPoolExecutor() as threads:
            streams = map(np.random.default_rng, rng.integers(2**63, size=len(states)))
            runs = threads.map(
                lambda z, own: advance(*law, z, records, thin, kept, average, own), states, streams
            )
            return np.vstack(list(runs))

    @cached_property
    def _pilot(self) -> tuple[Floats, int]:
        """The chains' states once they have mixed, and the sweeps between nearly independent draws."""
        rng, states = np.random.default_rng(0), np.tile(self.form.inside, (CHAINS, 1))
        records, thin = 250 if self.cost < 1e6 else 100, 1
        while True:
            self._run(states, 1, records * thin // 4, self.watched, rng)
            draws = self._run(states, records, thin, self.watched, rng)
            # Values show whether rare large draws stick, and logs whether the small ones do.
            found = mixing(np.hstack([draws, np.log(draws)]))
            if found.rhat.max() < _MIXED and found.ess.min() > 60:
                return states, int(np.ceil(thin * len(draws) / found.ess.min()))
            thin = self._longer(thin, len(draws), found, max(_PILOT_WORK / self.cost, _LEAST_SWEEPS))

    @staticmethod
    def _longer(thin: int, records: int, found: Mixing, most_sweeps: float) -> int:
        if 3 * thin * records > most_sweeps:
            raise SteelyardError(
                f"The sampler has not mixed after {thin * records:,} sweeps: the worst R-hat is {found.rhat.max():.3g} "
                f"and the least effective sample size is {found.ess.min():.0f}. This happens when constraints tie "
                "together components with very small alphas. Raise those alphas, or drop some constraints."
            )
        return 3 * thin

    def draw(self, size: int, count: int, rng: np.random.Generator) -> Floats:
        """Nearly independent draws of the first `count` units, one chain after another."""
        states, thin = self._pilot
        states, kept, records = states[:size].copy(), self.places[:count], -(-size // CHAINS)
        watched, most_sweeps = np.flatnonzero(np.isin(kept, self.watched)), 30 * thin * size
        while True:
            self._run(states, 1, 5 * thin, kept, rng)
            draws = self._run(states, records, thin, kept, rng)[:size]
            if size < 400 or (found := mixing(draws[:, watched])).rhat.max() < _MIXED:
                return draws
            thin = self._longer(thin, size, found, most_sweeps)

    def mean(self, tolerance: float, to_beat: float) -> ConditionalMean | None:
        """The average of a seeded run of bounded length. None if that could not have an error below `to_beat`."""
        batches, most = 50, _MEAN_WORK / self.cost / CHAINS
        # Even independent draws leave this error, at four standard errors.
        if (
            most < 2 * batches
            or 4 * np.max(self.spread / self.form.inside) / np.sqrt(CHAINS * most) > to_beat
        ):
            return None
        rng, states = np.random.default_rng(0), np.tile(self.form.inside, (CHAINS, 1))
        everyone, members = np.arange(len(self.twins)), sums(self.twins, None, 0)
        for share in (0.1, 1, 6):
            thin = int(share * most / batches) + 1
            self._run(states, 1, 5 * thin, everyone, rng)
            averages = self._run(states, batches, thin, everyone, rng, average=True)
            # Units that the law cannot tell apart have the same mean.
            averages = (
                np.add.reduceat(averages, np.unique(self.twins, return_index=True)[1], axis=1) / members
            )
            value, found = averages.mean(axis=0), mixing(averages)
            error = 5 * float((found.mc_error / value).max()) if found.rhat.max() < 1.2 else np.inf
            # The longest run is only for chains that have not mixed, when there is no other result.
            if error < tolerance or (share == 1 and min(error, to_beat) < np.inf):
                break
        return ConditionalMean(value[self.twins][self.places], "sampler", error)
