"""BIDE: the dimension from counts in two concentric balls, at one scale or as a profile."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from idbayes.binomial.balls import NeighborBalls, limit_k_to_half_period
from idbayes.binomial.calibration import binomial_weight, compute_tau_selection_factor
from idbayes.binomial.density import BallVolumeRatio, compute_optimal_tau
from idbayes.binomial.fixed_point import find_fixed_point
from idbayes.binomial.likelihood import CountLikelihood
from idbayes.binomial.priors import Moments, PriorChoice, compute_beta_moments
from idbayes.core.model import Estimate
from idbayes.core.profile import build_profile_row, parse_radius_list, search_orders
from idbayes.core.scalar_model import ScalarModel, add_likelihood_interval, warn_if_too_few_points
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.linalg.rough_dimension import estimate_levina_bickel_dimension
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.neighbors import Neighbors, get_half_period
from idbayes.preprocessing.prepared_data import get_neighbors
from idbayes.preprocessing.rounding import check_distance_ties
from idbayes.typing import Data, Distribution, Period
from idbayes.validation.parameters import check_count, check_positive
from idbayes.validation.progress import show_progress

DEFAULT_K = 16
# For small data the default k is a quarter of the points, but at least this.
MIN_DEFAULT_K = 4
# The number of neighbors in the first search for a profile at fixed radii.
RADIUS_PROFILE_INITIAL_K = 64
# The iteration for tau stops when the relative change of d is below this. The variance of the
# estimate is insensitive to tau near the optimum.
TAU_TOLERANCE = 0.005
# The outer counts must total more than this: one pair, counted from both ends.
ONE_PAIR_COUNT = 2
# A radius is too large if more than this fraction of the balls hold all the data.
MAX_SATURATED_BALL_FRACTION = 0.5


class BIDE(ScalarModel):
    """The dimension from counts in two concentric balls.

    Of the ``k_outer`` other points in a ball, ``k_inner ~ Binomial(k_outer, tau^d)`` lie within
    `tau` times its radius, if the density is about constant across the ball. Larger balls reduce
    the effect of noise, but increase the bias from curvature and boundaries. `ABIDE` chooses their
    size, and `scale_profile` shows every size at once.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    k : int, optional
        Each ball ends at its center's k-th neighbor, so ``k_outer = k - 1``. By default 16.
    radius : float, optional
        One radius for every ball, in place of `k`.
    tau : float, optional
        The inner radius over the outer. By default ``0.2032^(1/d)``, of minimum variance.
    prior : PyMC distribution, optional
        Any positive, continuous ``pm.X.dist(...)`` on d.
    beta_prior : (float, float), optional
        The conjugate Beta prior on ``tau^d``, in place of `prior`. By default (1, 1).
    calibrate : bool
        Correct for the dependence between neighbors and, where every column is periodic, lower
        `k` for balls that would wrap. False gives the published posterior.
    metric, period : optional
        As in `Neighbors`.

    References
    ----------
    The model is that of :cite:t:`dinoia2026`. The calibration is this project's own, and is a
    magnitude adjustment as in :cite:t:`ribatet2012`.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.BIDE(idb.datasets.swiss_roll(2000, random_seed=0).X, k=20).mle().d)
    2
    """

    likelihood: CountLikelihood
    tau: float
    radius: float  # The median, if the radius varies by point.

    @show_progress("BIDE")
    def __init__(
        self,
        X: Data,
        *,
        k: int | None = None,
        radius: float | None = None,
        tau: float | None = None,
        prior: Distribution | None = None,
        beta_prior: tuple[float, float] | None = None,
        calibrate: bool = True,
        metric: MetricName | None = None,
        period: Period | None = None,
    ) -> None:
        if k is not None and radius is not None:
            raise ValueError(
                "Pass k or radius, not both, since either one defines the outer balls; got "
                f"k={k!r} and radius={radius!r}."
            )
        if k is not None:
            k = check_count("k", k, 2)
        if radius is not None:
            radius = check_positive("radius", radius)
        if tau is not None:
            tau = check_positive("tau", tau, below=1)
        prior_choice = PriorChoice.from_arguments(prior, beta_prior)
        initial_k = DEFAULT_K if k is None else k
        neighbors = get_neighbors(X, k=initial_k, metric=metric, period=period, calibrate=calibrate)
        check_distance_ties(neighbors.table(2).distances)

        size_setting: dict[str, float]
        if radius is None:
            if k is None:
                k = min(DEFAULT_K, neighbors.max_k, max(neighbors.n_pool // 4, MIN_DEFAULT_K))
            if calibrate:
                balls = NeighborBalls(neighbors, limit_k_to_half_period(neighbors, k))
            else:
                balls = NeighborBalls(neighbors, np.full(neighbors.n_points, k))
            likelihood, w = count_in_neighbor_balls(balls, tau)
            radius = float(np.median(balls.radius))
            size_setting = {"k": k}
        else:
            likelihood, w = count_in_fixed_radius_balls(neighbors, radius, tau)
            size_setting = {"radius": radius}
        warn_if_too_few_points(likelihood.compute_mle(), neighbors.n_pool)

        selected_tau = likelihood.volume_ratio.constants["tau"]
        self._set_fields(
            likelihood=likelihood,
            prior=prior_choice.build_prior(selected_tau),
            w=w if calibrate else 1.0,
            rows=neighbors.rows,
            tau=selected_tau,
            radius=radius,
            settings={**size_setting, "tau": selected_tau, "calibrate": calibrate},
        )

    def mle(self, ci_prob: float = 0.95) -> Estimate:
        """Return log(sum k_inner / sum k_outer) / log tau, with its confidence interval."""
        return add_likelihood_interval(
            self.likelihood.compute_mle(), self.likelihood, self.w, ci_prob
        )

    def moments(self) -> Moments:
        """Return the posterior mean and variance, which have a closed form under a Beta prior."""
        return self.likelihood.compute_moments(self.w, self.prior)


def compute_bide_profile(
    X: Data,
    *,
    max_order: int | None = None,
    orders: Sequence[int] | None = None,
    radii: Sequence[float] | None = None,
    tau: float | None = None,
    ci_prob: float = 0.95,
    prior: Distribution | None = None,
    beta_prior: tuple[float, float] | None = None,
    calibrate: bool = True,
    metric: MetricName | None = None,
    period: Period | None = None,
) -> pd.DataFrame:
    """Return BIDE's estimate at each k in `orders`, or at each of `radii`.

    By default the orders are 2, 4, 8, ... up to `max_order`. See `scale_profile`.
    """
    build_model = partial(BIDE, tau=tau, prior=prior, beta_prior=beta_prior, calibrate=calibrate)
    if radii is None:
        neighbors, orders = search_orders(
            X, max_order=max_order, orders=orders, metric=metric, period=period, calibrate=calibrate
        )
        models = [build_model(neighbors, k=k) for k in orders]
    elif orders is None and max_order is None:
        radii = sorted({check_positive("each radius", value) for value in parse_radius_list(radii)})
        neighbors = get_neighbors(
            X, k=RADIUS_PROFILE_INITIAL_K, metric=metric, period=period, calibrate=calibrate
        )
        models = [build_model(neighbors, radius=radius) for radius in radii]
    else:
        raise ValueError(
            "Pass radii, or else orders or max_order, not both, since either one defines the outer "
            "balls."
        )
    return pd.DataFrame(
        {
            **build_profile_row(model.radius, model, ci_prob),
            "k_outer": model.likelihood.k_outer.mean(),
            "tau": model.tau,
        }
        for model in models
    )


def count_in_neighbor_balls(
    balls: NeighborBalls, tau: float | None
) -> tuple[CountLikelihood, float]:
    """Return the counts in `balls` and their calibration weight. A `tau` of None is fitted."""
    selection_factor = 1.0
    if tau is None:
        tau = _fit_tau(balls.neighbors, balls.count_inner, balls.k_outer)
        selection_factor = compute_tau_selection_factor(balls.count_inner, balls.k_outer, tau)
    likelihood = CountLikelihood(
        observed=balls.count_inner(tau),
        k_outer=balls.k_outer,
        volume_ratio=BallVolumeRatio(tau),
        extra_constants={"radius": (("point",), balls.radius)},
    )
    likelihood.check_counts()
    w = binomial_weight(
        likelihood.observed,
        balls.k_outer,
        n=balls.neighbors.n_pool,
        mutual=balls.compute_pair_correlation(tau),
    )
    return likelihood, selection_factor * w


def count_in_fixed_radius_balls(
    neighbors: Neighbors, radius: float, tau: float | None
) -> tuple[CountLikelihood, float]:
    """Return the counts within `radius` and their calibration weight. A `tau` of None is fitted."""

    def count_inner(radius_ratio: float) -> np.ndarray:
        return neighbors.point_counts(radius_ratio * radius)

    k_outer = neighbors.point_counts(radius)
    _check_radius(neighbors, radius, k_outer)
    selection_factor = 1.0
    if tau is None:
        tau = _fit_tau(neighbors, count_inner, k_outer)
        selection_factor = compute_tau_selection_factor(count_inner, k_outer, tau)
    likelihood = CountLikelihood(
        observed=count_inner(tau),
        k_outer=k_outer,
        volume_ratio=BallVolumeRatio(tau),
        extra_constants={"radius": radius},
    )
    likelihood.check_counts()
    w = binomial_weight(likelihood.observed, k_outer, n=neighbors.n_pool)
    return likelihood, selection_factor * w


def _fit_tau(
    neighbors: Neighbors, count_inner: Callable[[float], np.ndarray], k_outer: np.ndarray
) -> float:
    """Return the optimal tau for the dimension at this scale, by iteration from TwoNN's estimate.

    With noise, that dimension can be far from TwoNN's. `count_inner` maps tau to the inner counts.
    """

    def update_dimension(d: float) -> float:
        tau = compute_optimal_tau(d)
        inner_total = count_inner(tau).sum()
        return compute_beta_moments(1 + inner_total, 1 + k_outer.sum() - inner_total, tau).mean

    initial_d = estimate_levina_bickel_dimension(neighbors.table(2).distances)
    return compute_optimal_tau(find_fixed_point(update_dimension, initial_d, TAU_TOLERANCE).d)


def _check_radius(neighbors: Neighbors, radius: float, k_outer: np.ndarray) -> None:
    """Raise a ValueError if the balls are empty or hold all the data, and warn if they wrap."""
    if k_outer.sum() <= ONE_PAIR_COUNT:
        exception = " except for one pair" if k_outer.any() else ""
        nearest_distance = np.median(neighbors.table(1).distances)
        raise ValueError(
            f"The outer balls are empty{exception}: radius={radius:.3g}, but the median distance "
            f"to the nearest neighbor is {nearest_distance:.3g}. Use a larger radius, or pass k."
        )
    if (k_outer >= neighbors.n_pool - 1).mean() > MAX_SATURATED_BALL_FRACTION:
        raise ValueError(
            f"Most balls of radius={radius:.3g} hold all the data, so their counts carry no "
            "information about its dimension. Use a smaller radius, or pass k."
        )
    half_period = get_half_period(neighbors)
    if radius > half_period:
        message = (
            f"A ball of radius {radius:.3g} wraps around the period, which biases the estimate "
            f"downward. Use a radius of at most {half_period:.3g}."
        )
        warn(Diagnostic("periodic_wrap", message, {"radius": radius, "max_radius": half_period}))
