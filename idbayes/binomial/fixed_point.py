"""Fixed-point iteration of an estimate of d, with cycle detection."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_ITERATIONS = 50
# The iterates are clipped to this range. Slightly beyond it, the optimal tau rounds to 0 or 1.
MIN_ITERATE = 0.01
MAX_ITERATE = 1e6


class IterationHistory(NamedTuple):
    """The iterates in order, of which the last `cycle_length` recur.

    `cycle_length` is 1 at a fixed point, and 0 if the iteration did not converge.
    """

    values: np.ndarray
    cycle_length: int

    @property
    def has_converged(self) -> bool:
        """Whether the iteration reached a fixed point or a cycle."""
        return self.cycle_length > 0

    @property
    def d(self) -> float:
        """The mean of the final cycle, or of the second half of the iterates if there is none."""
        averaged_count = self.cycle_length if self.has_converged else len(self.values) // 2
        return float(self.values[-averaged_count:].mean())


def find_fixed_point(
    update: Callable[[float], float], initial_d: float, tolerance: float
) -> IterationHistory:
    """Iterate `update` from `initial_d` until a value recurs within the relative `tolerance`.

    Counts are integers, so `update` is a step function, which may have cycles and no fixed point.
    """
    values = [initial_d]
    for _ in range(MAX_ITERATIONS):
        d = float(np.clip(update(values[-1]), MIN_ITERATE, MAX_ITERATE))
        newest_first = np.array(values[::-1])
        matching_lags = 1 + np.flatnonzero(np.abs(newest_first - d) <= tolerance * d)
        values.append(d)
        if len(matching_lags):
            return IterationHistory(values=np.array(values), cycle_length=int(matching_lags[0]))
    return IterationHistory(values=np.array(values), cycle_length=0)
