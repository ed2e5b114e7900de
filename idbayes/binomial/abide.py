"""ABIDE and its Bayesian form BABIDE: BIDE in the largest neighborhoods of constant density."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from idbayes.binomial.adaptation import (
    MIN_INITIAL_CAP,
    Adaptation,
    NeighborhoodAdapter,
    compute_initial_cap,
)
from idbayes.binomial.balls import MIN_K, NeighborBalls, limit_k_to_half_period, pool_k_star
from idbayes.binomial.bide import count_in_neighbor_balls
from idbayes.binomial.calibration import compute_tau_selection_factor
from idbayes.binomial.density import compute_optimal_tau
from idbayes.binomial.likelihood import CountLikelihood
from idbayes.binomial.priors import DEFAULT_PRIOR_CHOICE, Moments, PriorChoice
from idbayes.core.model import Estimate
from idbayes.core.scalar_model import ScalarModel, add_likelihood_interval, warn_if_too_few_points
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import get_neighbors
from idbayes.preprocessing.rounding import check_distance_ties
from idbayes.typing import Data, Distribution, Period
from idbayes.validation.containers import get_known_row_count
from idbayes.validation.parameters import check_count, check_positive
from idbayes.validation.progress import show_progress


class ABIDE(ScalarModel):
    """`BIDE` at a scale that is chosen from the data. ``.sample()`` is BABIDE.

    Starting from TwoNN's estimate, it alternates two steps: grow each point's neighborhood to the
    first size k* at which a likelihood ratio test rejects a constant density, then estimate d from
    the counts within those neighborhoods. Noise that is smaller than the neighborhoods has little
    effect. Curvature and boundaries bias it more than they do `TwoNN`, especially at high
    dimension.

    A fit's ``constant_data`` holds the results, with ``tau``, ``max_k``, the fraction ``capped``
    and the length of the final ``cycle`` (1 at a fixed point).

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    alpha : float
        The significance level of the test. A smaller one gives larger neighborhoods.
    max_k : int, optional
        A cap on k*. By default it is adjusted until it does not determine the estimate. If it
        still does, a warning is issued.
    calibrate : bool
        Correct for the dependence between neighbors, and for the bias of choosing k* from the
        distances that are then counted: each point's ball takes the median k* of the points of
        similar density. False gives the published method.
    prior, beta_prior, metric, period : optional
        As in `BIDE`.

    Attributes
    ----------
    k_star, radius : ndarray
        For each input row, the test's k* and the radius of the ball that was counted.
    path : ndarray
        The estimate at each iteration, from TwoNN's onward.

    References
    ----------
    ABIDE and BABIDE are those of :cite:t:`dinoia2026`. The adaptive cap and the calibration are
    this project's own.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.ABIDE(idb.datasets.noisy_spiral(1000, random_seed=0).X).mle().d)
    1
    """

    likelihood: CountLikelihood
    k_star: np.ndarray
    radius: np.ndarray
    path: np.ndarray
    tau: float
    # The likelihood and the weight from the iteration under the default prior, which `mle` uses.
    _mle_likelihood: CountLikelihood
    _mle_w: float

    @show_progress("ABIDE")
    def __init__(
        self,
        X: Data,
        *,
        alpha: float = 0.01,
        max_k: int | None = None,
        prior: Distribution | None = None,
        beta_prior: tuple[float, float] | None = None,
        calibrate: bool = True,
        metric: MetricName | None = None,
        period: Period | None = None,
    ) -> None:
        alpha = check_positive("alpha", alpha, below=1)
        if max_k is not None:
            max_k = check_count("max_k", max_k, MIN_K)
        prior_choice = PriorChoice.from_arguments(prior, beta_prior)
        initial_k = _select_initial_cap(X, max_k) + 1
        neighbors = get_neighbors(X, k=initial_k, metric=metric, period=period, calibrate=calibrate)
        check_distance_ties(neighbors.table(2).distances)

        counts = _count_in_adaptive_balls(
            neighbors, alpha=alpha, prior_choice=prior_choice, max_k=max_k, calibrate=calibrate
        )
        warn_if_too_few_points(counts.likelihood.compute_mle(), neighbors.n_pool)
        mle_counts = counts
        if prior_choice != DEFAULT_PRIOR_CHOICE:
            mle_counts = _count_in_adaptive_balls(
                neighbors,
                alpha=alpha,
                prior_choice=DEFAULT_PRIOR_CHOICE,
                max_k=max_k,
                calibrate=calibrate,
            )

        adaptation = counts.adaptation
        extra_constants = {
            **counts.likelihood.extra_constants,
            "k_star": (("point",), adaptation.k_star),
            "path": (("iteration",), adaptation.history.values),
            "cycle": adaptation.history.cycle_length,
            "max_k": adaptation.cap,
            "capped": adaptation.capped_fraction,
        }
        point_of_row = neighbors.rows.point_of_row
        self._set_fields(
            likelihood=replace(counts.likelihood, extra_constants=extra_constants),
            prior=prior_choice.build_prior(counts.tau),
            w=counts.w,
            rows=neighbors.rows,
            settings={"alpha": alpha, "max_k": adaptation.cap, "calibrate": calibrate},
            k_star=adaptation.k_star[point_of_row],
            radius=counts.radius[point_of_row],
            path=adaptation.history.values.copy(),
            tau=counts.tau,
            _mle_likelihood=mle_counts.likelihood,
            _mle_w=mle_counts.w,
        )

    def mle(self, ci_prob: float = 0.95) -> Estimate:
        """Return ABIDE's estimate, with its confidence interval. The prior does not affect it."""
        likelihood = self._mle_likelihood
        return add_likelihood_interval(likelihood.compute_mle(), likelihood, self._mle_w, ci_prob)

    def moments(self) -> Moments:
        """Return BABIDE's posterior mean and variance."""
        return self.likelihood.compute_moments(self.w, self.prior)


class _AdaptiveCounts(NamedTuple):
    """The result of ABIDE's iteration, and the counts in the balls that it selects."""

    adaptation: Adaptation
    radius: np.ndarray
    tau: float
    likelihood: CountLikelihood
    w: float


def _select_initial_cap(X: Data, max_k: int | None) -> int:
    """Return the cap on k* for the first search: `max_k`, or else one that suits the row count."""
    if max_k is not None:
        return max_k
    row_count = get_known_row_count(X)
    return MIN_INITIAL_CAP if row_count is None else compute_initial_cap(row_count)


def _count_in_adaptive_balls(
    neighbors: Neighbors,
    *,
    alpha: float,
    prior_choice: PriorChoice,
    max_k: int | None,
    calibrate: bool,
) -> _AdaptiveCounts:
    """Run the iteration, and count within the final balls. The parameters are those of `ABIDE`."""
    adapter = NeighborhoodAdapter(
        neighbors=neighbors, alpha=alpha, prior_choice=prior_choice, limit_to_half_period=calibrate
    )
    adaptation = adapter.fit(max_k)
    tau = compute_optimal_tau(adaptation.d)
    k = adaptation.k_star
    if calibrate:
        k = pool_k_star(neighbors.table(adaptation.cap).distances, k)
        k = np.minimum(k, limit_k_to_half_period(neighbors, adaptation.cap))
    balls = NeighborBalls(neighbors, k)
    likelihood, w = count_in_neighbor_balls(balls, tau)
    if calibrate:
        w *= compute_tau_selection_factor(balls.count_inner, balls.k_outer, tau)
        model_variance = likelihood.compute_relative_error(w=1) ** 2
        w = 1 / (1 / w + _compute_ball_size_variance(adaptation, k, tau) / model_variance)
    else:
        w = 1.0
    return _AdaptiveCounts(
        adaptation=adaptation, radius=balls.radius, tau=tau, likelihood=likelihood, w=w
    )


def _compute_ball_size_variance(adaptation: Adaptation, k: np.ndarray, tau: float) -> float:
    """Return the variance of log d that is due to the sampling error of the ball sizes `k`.

    It matters where d changes quickly with the size. The slope is a central difference.
    """
    # Points within one ball have about the same k*, so there are n / mean(k*) independent values.
    k_star = adaptation.k_star
    relative_k_error = k_star.std() / np.sqrt(k_star.mean() * len(k))
    k_step = np.maximum(relative_k_error * k, 1).round().astype(int)

    def compute_log_inner_fraction(shifted_k: np.ndarray) -> float:
        balls = NeighborBalls(adaptation.neighbors, np.clip(shifted_k, 2, adaptation.cap + 1))
        return np.log((balls.count_inner(tau).sum() + 1) / (balls.k_outer.sum() + 2))

    # At a fixed tau, d is proportional to the log of the inner fraction.
    d_ratio = compute_log_inner_fraction(k + k_step) / compute_log_inner_fraction(k - k_step)
    log_d_error = np.log(d_ratio) / 2 * relative_k_error * k.sum() / k_step.sum()
    return float(log_d_error**2)
