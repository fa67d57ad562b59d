"""The Gini index, G = sum of w_i w_j |y_i - y_j| / (2 N Y) over all ordered pairs.

N and Y are the sums of w and of w y. The influence of row i is sum_j w_j |y_i - y_j| / (N Y) - G (1 / N + y_i / Y).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.estimands.ranking import Ranking


@dataclass(frozen=True)
class Gini(Estimand):
    title = "Gini index"
    possible = (0, 1)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.domains, self.y)

    def _below_less_above(self, values: Floats) -> Floats:
        """For each sorted row, the sum of its domain's values up to it less the sum of those after it."""
        ranking, running = self.ranking, self.ranking.running(values)
        return 2 * running[1:] - ranking.by_row(running[ranking.starts] + running[ranking.ends])

    def _distances(self, weights: Floats) -> Floats:
        """For each row, sum_j w_j |y_i - y_j| over its domain."""
        ranking, distances = self.ranking, np.zeros(len(weights))
        if not len(ranking.y):
            return distances
        # The sums run across domains, so each domain's values go from 0 to 1 and none drowns the next.
        least, most = (
            ranking.by_row(ranking.y.take(end, mode="clip")) for end in (ranking.starts, ranking.ends - 1)
        )
        scaled, in_order = divide(ranking.y - least, most - least), weights.take(ranking.order)
        signed = scaled * self._below_less_above(in_order) - self._below_less_above(in_order * scaled)
        distances[ranking.order] = signed * (most - least)
        return distances

    def _inverse_totals(self, weights: Floats) -> tuple[Floats, Floats]:
        """1 / N and 1 / Y, by row."""
        size, total = self.domains.size(weights), self.domains.dot(weights, self.y)
        return self.domains.by_row(divide(1.0, size)), self.domains.by_row(divide(1.0, total))

    def value(self, weights: Floats) -> Floats:
        product = self.domains.size(weights) * self.domains.dot(weights, self.y)
        return self.domains.dot(weights, self._distances(weights)) / np.where(
            product > 0, 2 * product, np.nan
        )

    def influence(self, weights: Floats, value: Floats) -> Floats:
        (per_size, per_total), gini = self._inverse_totals(weights), self.domains.by_row(np.nan_to_num(value))
        return self._distances(weights) * per_size * per_total - gini * (
            self.domains.ones * per_size + self.y * per_total
        )

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        (per_size, per_total), order = self._inverse_totals(weights), self.ranking.order
        balance = np.zeros(len(weights))
        balance[order] = self._below_less_above(weights.take(order)) - weights.take(order)
        return weights * per_total * (balance * per_size - self.domains.by_row(np.nan_to_num(value)))

    def in_terms_of_total(self, weights: Floats, value: Floats) -> Floats:
        """A share of the total that goes to the top raises the index by 1 - G times that share."""
        return divide(1 - np.nan_to_num(value), self.domains.dot(weights, self.y))
