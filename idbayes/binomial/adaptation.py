"""ABIDE's iteration between d and the neighborhood sizes k*, and the choice of a cap on k*."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from idbayes.binomial.balls import (
    MIN_K,
    NeighborBalls,
    compute_critical_dimensions,
    limit_k_to_half_period,
    select_k_star,
)
from idbayes.binomial.density import OPTIMAL_VOLUME_RATIO, BallVolumeRatio, compute_optimal_tau
from idbayes.binomial.fixed_point import IterationHistory, find_fixed_point
from idbayes.binomial.likelihood import CountLikelihood
from idbayes.binomial.priors import DEFAULT_PRIOR_CHOICE, PriorChoice
from idbayes.core.plateau import PLATEAU_TOLERANCE, Plateau, ProfileCurve
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.linalg.rough_dimension import estimate_levina_bickel_dimension
from idbayes.preprocessing.neighbors import Neighbors

# The iteration stops when the relative change of d is below this.
CONVERGENCE_TOLERANCE = 1e-3
# The cap on k* that ABIDE's authors use.
PUBLISHED_CAP = 350
# The initial cap for large data, where the test often rejects at a smaller k for every point.
MIN_INITIAL_CAP = 48
# The initial neighbor table has about this many entries, which take a fraction of a second.
INITIAL_TABLE_ENTRIES = 1e6
# The neighbor table has at most this many entries, which take 1 GB.
MAX_TABLE_ENTRIES = 4e7
# A cap is binding above the first capped fraction, and dominant above the second.
BINDING_CAPPED_FRACTION = 0.05
DOMINANT_CAPPED_FRACTION = 0.5
# The estimate depends on the cap if halving the cap changes log d by more than this value, and
# by more than this many standard errors.
MAX_CAP_SENSITIVITY = 0.05
CAP_SENSITIVITY_STANDARD_ERRORS = 3
# A plateau is searched for among this many caps, each smaller than the last by a factor sqrt(2).
CANDIDATE_CAP_COUNT = 16


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The result of ABIDE's iteration, in which no `k_star` exceeds `cap`."""

    neighbors: Neighbors
    cap: int
    history: IterationHistory
    k_star: np.ndarray

    @property
    def d(self) -> float:
        """The estimate at which the iteration ended."""
        return self.history.d

    @property
    def capped_fraction(self) -> float:
        """The fraction of the counted neighbors that lie in balls whose k* equals the cap."""
        return float(self.k_star[self.k_star == self.cap].sum() / self.k_star.sum())

    @property
    def is_cap_binding(self) -> bool:
        """Whether the cap, and not the test, limits a notable fraction of the balls."""
        return self.capped_fraction > BINDING_CAPPED_FRACTION

    @property
    def is_cap_dominant(self) -> bool:
        """Whether the cap limits the balls that hold most of the counted neighbors."""
        return self.capped_fraction > DOMINANT_CAPPED_FRACTION

    @cached_property
    def candidate_caps(self) -> np.ndarray:
        """Geometrically spaced caps up to `cap`, in ascending order."""
        caps = self.cap / np.sqrt(2) ** np.arange(CANDIDATE_CAP_COUNT)
        return np.unique(caps.round().clip(MIN_K)).astype(int)

    @cached_property
    def most_stable_range(self) -> Plateau:
        """The range of `candidate_caps` over which the estimate changes least."""
        caps = self.candidate_caps
        curve = ProfileCurve.from_estimates(
            radius=np.median(self.neighbors.table(self.cap).distances[:, caps - 1], axis=0),
            neighbor_count=caps,
            d=np.array([self.estimate_with_cap(cap) for cap in caps]),
            log_d_error=np.array([self.compute_relative_error(cap) for cap in caps]),
        )
        return curve.find_most_stable_range(prefer_largest_scale=False)

    @property
    def is_most_stable_at_cap(self) -> bool:
        """Whether the most stable range ends at `cap`, as it does while the noise is decreasing."""
        return self.most_stable_range.last == len(self.candidate_caps) - 1

    @property
    def is_sensitive_to_cap(self) -> bool:
        """Whether the cap is binding, and halving it changes d notably and significantly."""
        if not self.is_cap_binding:
            return False
        half_cap = self.cap // 2
        change = abs(np.log(self.estimate_with_cap(self.cap) / self.estimate_with_cap(half_cap)))
        significant_change = CAP_SENSITIVITY_STANDARD_ERRORS * self.compute_relative_error(half_cap)
        return change > max(MAX_CAP_SENSITIVITY, significant_change)

    def estimate_with_cap(self, cap: int) -> float:
        """Return the estimate with `k_star` limited to a lower `cap`, at the same tau."""
        balls = NeighborBalls(self.neighbors, self.k_star.clip(max=max(cap, 2)))
        return _compute_posterior_mean(balls, self.d, DEFAULT_PRIOR_CHOICE)

    def compute_relative_error(self, cap: int) -> float:
        """Return the relative standard error of d under `cap`, with each pair counted twice."""
        trial_count = self.k_star.clip(max=cap).sum()
        p = OPTIMAL_VOLUME_RATIO
        return float(np.sqrt(2 * (1 - p) / (p * trial_count)) / -np.log(p))


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighborhoodAdapter:
    """The settings of ABIDE's iteration.

    Attributes
    ----------
    neighbors : Neighbors
        The points, all of which must be centers.
    alpha : float
        The significance level of the test of constant density.
    prior_choice : PriorChoice
        The prior under which each iterate is the posterior mean.
    limit_to_half_period : bool
        Whether to keep the balls from wrapping around a torus.
    """

    neighbors: Neighbors
    alpha: float
    prior_choice: PriorChoice = DEFAULT_PRIOR_CHOICE
    limit_to_half_period: bool = False

    def fit(self, max_k: int | None) -> Adaptation:
        """Iterate under the cap `max_k`, or if it is None, under a cap chosen from the data."""
        neighbors = self.neighbors
        if neighbors.has_centers:
            raise ValueError(
                "ABIDE compares each point's neighborhood with those of its neighbors, which "
                "sampled centers lack. Search without centers=, or use BIDE, which accepts them."
            )
        if neighbors.max_k <= MIN_K:
            raise ValueError(
                f"ABIDE requires at least {MIN_K + 1} neighbors for each point, but the table has "
                f"{neighbors.max_k}. Search again with a larger k, such as 100."
            )
        max_testable_k = neighbors.max_k - 1  # The test at k uses neighbor k + 1.
        if max_k is None:
            result = self._select_cap(min(max_testable_k, _compute_max_cap(neighbors.n_points)))
            is_table_truncated = max_testable_k < neighbors.n_points - 2
            is_cap_imposed = is_table_truncated and result.cap == max_testable_k
        else:
            result = self._iterate_with_cap(min(max_k, max_testable_k))
            is_cap_imposed = True
        _warn_if_cap_determines_estimate(result, is_cap_imposed=is_cap_imposed)
        _warn_if_iteration_not_converged(result)
        return result

    def _select_cap(self, max_cap: int) -> Adaptation:
        """Increase the cap, up to `max_cap`, while it is binding.

        On a uniform manifold it is always binding, so the cap is then set at a plateau.
        """
        widest = self._iterate_with_cap(min(compute_initial_cap(self.neighbors.n_points), max_cap))
        while widest.is_cap_binding and widest.cap < max_cap:
            if widest.cap < PUBLISHED_CAP and widest.is_cap_dominant:
                next_cap = PUBLISHED_CAP
            elif widest.cap < PUBLISHED_CAP:
                next_cap = min(2 * widest.cap, PUBLISHED_CAP)
            elif widest.is_most_stable_at_cap and not widest.most_stable_range.is_probable:
                next_cap = 2 * widest.cap
            else:
                break
            widest = self._iterate_with_cap(min(next_cap, max_cap))
        if not widest.is_cap_binding or widest.is_most_stable_at_cap:
            return widest

        stable = self._iterate_with_cap(int(widest.candidate_caps[widest.most_stable_range.last]))
        if abs(widest.d / stable.d - 1) > PLATEAU_TOLERANCE - 1:
            message = (
                f"The density test rarely rejects, and the estimate changes from {stable.d:.3g} at "
                f"{stable.cap} neighbors to {widest.d:.3g} at {widest.cap}, as it does on a curved "
                "manifold or with strong noise. The smaller, more stable scale is used. Check it "
                "with scale_profile, or set max_k."
            )
            values = {
                "d": stable.d,
                "max_k": stable.cap,
                "d_at_largest_k": widest.d,
                "largest_k": widest.cap,
            }
            warn(Diagnostic("scale_dependent_estimate", message, values))
        return stable

    def _iterate_with_cap(self, cap: int) -> Adaptation:
        """Alternate between k* and d from TwoNN's estimate, with k* at most `cap`."""
        table = self.neighbors.table(cap + 1)
        critical_dimensions = compute_critical_dimensions(table, self.alpha)
        max_k = limit_k_to_half_period(self.neighbors, cap) if self.limit_to_half_period else cap

        def compute_k_star(d: float) -> np.ndarray:
            return np.minimum(select_k_star(critical_dimensions, d), max_k)

        def update_dimension(d: float) -> float:
            balls = NeighborBalls(self.neighbors, compute_k_star(d))
            return _compute_posterior_mean(balls, d, self.prior_choice)

        initial_d = estimate_levina_bickel_dimension(table.distances[:, :2])
        history = find_fixed_point(update_dimension, initial_d, CONVERGENCE_TOLERANCE)
        return Adaptation(
            neighbors=self.neighbors, cap=cap, history=history, k_star=compute_k_star(history.d)
        )


def compute_initial_cap(n_points: int) -> int:
    """Return the first cap on k* to try, which keeps the first search fast."""
    cap = int(np.clip(INITIAL_TABLE_ENTRIES / max(n_points, 1), MIN_INITIAL_CAP, PUBLISHED_CAP))
    return min(cap, _compute_max_cap(n_points))


def _compute_max_cap(n_points: int) -> int:
    """Return the largest automatic cap: the balls must be local, and the table fit in memory."""
    locality_limit = max(n_points // 3, 2 * MIN_INITIAL_CAP)
    memory_limit = max(int(MAX_TABLE_ENTRIES / max(n_points, 1)), MIN_INITIAL_CAP)
    return min(locality_limit, memory_limit)


def _compute_posterior_mean(balls: NeighborBalls, d: float, prior_choice: PriorChoice) -> float:
    """Return the uncalibrated posterior mean from `balls`, at the optimal tau for `d`."""
    tau = compute_optimal_tau(d)
    likelihood = CountLikelihood(balls.count_inner(tau), balls.k_outer, BallVolumeRatio(tau))
    return likelihood.compute_moments(w=1.0, prior=prior_choice.build_prior(tau)).mean


def _warn_if_cap_determines_estimate(result: Adaptation, *, is_cap_imposed: bool) -> None:
    """Warn if the estimate is sensitive to the cap, or if an imposed cap is dominant.

    A cap is imposed if it comes from `max_k` or from a neighbor table that cannot be extended.
    """
    if not (result.is_sensitive_to_cap or (is_cap_imposed and result.is_cap_dominant)):
        return
    half_cap = result.cap // 2
    d_at_cap = result.estimate_with_cap(result.cap)
    d_at_half_cap = result.estimate_with_cap(half_cap)
    remedy = "Allow more neighbors" if is_cap_imposed else "Set max_k"
    message = (
        f"The cap of {result.cap} neighbors (max_k), not the density test, set the size of "
        f"{np.mean(result.k_star == result.cap):.0%} of the neighborhoods. The estimate is "
        f"{d_at_cap:.3g}, and a cap of {half_cap} would give {d_at_half_cap:.3g}. {remedy}, or "
        "look for a plateau in scale_profile."
    )
    values = {"max_k": result.cap, "d": d_at_cap, "d_at_half_max_k": d_at_half_cap}
    warn(Diagnostic("binding_neighbor_cap", message, values))


def _warn_if_iteration_not_converged(result: Adaptation) -> None:
    """Warn if the iteration found no cycle, and its late iterates vary beyond a standard error."""
    if result.history.has_converged:
        return
    late_values = result.history.values[len(result.history.values) // 2 :]
    if np.ptp(np.log(late_values)) > result.compute_relative_error(result.cap):
        min_d = float(late_values.min())
        max_d = float(late_values.max())
        message = (
            f"ABIDE's iteration did not converge: the estimate varies from {min_d:.3g} to "
            f"{max_d:.3g}. The neighborhoods are those at its mean."
        )
        warn(Diagnostic("iteration_not_converged", message, {"min_d": min_d, "max_d": max_d}))
