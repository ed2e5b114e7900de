"""TwoNN and GRIDE: the dimension from ratios of distances, at one scale or as a profile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from idbayes.core.model import Estimate
from idbayes.core.priors import parse_prior
from idbayes.core.profile import build_profile_row, search_orders
from idbayes.core.scalar_model import (
    ScalarModel,
    add_likelihood_interval,
    warn_if_too_few_points,
)
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import get_neighbors
from idbayes.ratios.calibration import compute_ratio_weight
from idbayes.ratios.likelihood import COUNT_ROUNDING_TOLERANCE, MAX_TRIM_FRACTION, RatioLikelihood
from idbayes.typing import Data, Distribution, Period
from idbayes.validation.arrays import MIN_POINTS
from idbayes.validation.parameters import (
    RandomSeed,
    check_count,
    get_interval_levels,
    resolve_orders,
)

GRIDE_DEFAULT_N2 = 16
# The number of simulated samples behind the interval of `TwoNN.line_fit`.
LINE_FIT_SIMULATION_COUNT = 1000
# The maximum size of those samples. Beyond it, the slope's relative error falls as 1 / sqrt(n).
MAX_LINE_FIT_SIMULATION_SIZE = 2000
# The maximum number of subsets at one level of decimation. More would barely narrow the interval.
MAX_DECIMATION_SUBSETS = 64


class TwoNN(ScalarModel):
    """The dimension from each point's two nearest neighbors.

    ``mu = r_2 / r_1 ~ Pareto(1, d)`` if the density is about constant out to the second neighbor.
    TwoNN measures the smallest scale, so noise inflates it: see `GRIDE` and `scale_profile`. It is
    biased at high dimension: see `Debiased`.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    prior : PyMC distribution, optional
        Any positive, continuous ``pm.X.dist(...)``. By default, LogNormal(2, 1.5).
    trim : float
        The fraction of the ratios, the largest, to treat as censored, for robustness to outliers.
    calibrate : bool
        Correct for the dependence between neighbors. False gives the published posterior.
    metric, period : optional
        As in `Neighbors`.

    References
    ----------
    The model is that of :cite:t:`facco2017`, and its posterior that of :cite:t:`denti2022`. The
    calibration is this project's own, and is a magnitude adjustment as in :cite:t:`ribatet2012`.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.TwoNN(idb.datasets.swiss_roll(2000, random_seed=0).X).mle().d)
    2
    """

    likelihood: RatioLikelihood

    def __init__(
        self,
        X: Data,
        *,
        prior: Distribution | None = None,
        trim: float = 0.0,
        calibrate: bool = True,
        metric: MetricName | None = None,
        period: Period | None = None,
    ) -> None:
        neighbors = get_neighbors(X, k=2, metric=metric, period=period, calibrate=calibrate)
        fields = _build_fields(neighbors, n1=1, n2=2, prior=prior, trim=trim, calibrate=calibrate)
        self._set_fields(**fields)

    def mle(self, ci_prob: float = 0.95) -> Estimate:
        """Return the unbiased estimate (n - 1) / sum(log mu), with its confidence interval."""
        mu = self.likelihood.observed
        d = (len(mu) - self.likelihood.n_censored - 1) / np.log(mu).sum()
        return add_likelihood_interval(d, self.likelihood, self.w, ci_prob)

    def line_fit(
        self, ci_prob: float = 0.95, *, discard: float = 0.1, random_seed: RandomSeed = 0
    ) -> Estimate:
        """Return the original paper's slope of -log(1 - F(mu)) against log mu.

        The interval is simulated, because the points on the line are strongly dependent.

        Parameters
        ----------
        ci_prob : float
            The probability of the interval.
        discard : float
            The fraction of the ratios, the largest, to exclude from the line.
        random_seed : int or Generator, optional
            The seed of the simulation.
        """
        if not 0 <= discard <= MAX_TRIM_FRACTION:
            raise ValueError(
                f"discard is a fraction of the ratios, from 0 to {MAX_TRIM_FRACTION}; got "
                f"{discard!r}."
            )
        log_mu = np.sort(np.log(self.likelihood.observed))
        kept_fraction = min(1 - discard, 1 - self.likelihood.n_censored / len(log_mu))
        d = float(_fit_slope(log_mu, kept_fraction))

        # At d = 1, log mu is standard exponential, so a simulated slope is a relative error.
        simulation_size = min(len(log_mu), MAX_LINE_FIT_SIMULATION_SIZE)
        rng = np.random.default_rng(random_seed)
        simulated_log_mu = rng.exponential(size=(LINE_FIT_SIMULATION_COUNT, simulation_size))
        simulated_slopes = _fit_slope(np.sort(simulated_log_mu), kept_fraction)
        log_errors = np.log(simulated_slopes) * np.sqrt(simulation_size / len(log_mu) / self.w)
        upper, lower = d / np.exp(np.quantile(log_errors, get_interval_levels(ci_prob)))
        return Estimate(d=d, lower=float(lower), upper=float(upper))


class GRIDE(ScalarModel):
    """The dimension from neighbors `n1` and `n2`.

    With ``mu = r_n2 / r_n1``, ``mu^-d ~ Beta(n1, n2 - n1)`` if the density is about constant out
    to neighbor `n2`. Higher orders reduce the effect of noise and narrow the interval, but increase
    the bias from curvature and boundaries. `scale_profile` shows every order at once.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    n1, n2 : int, optional
        The neighbor orders. If one is given, n2 = 2 n1. If neither is, they are 8 and 16.
    prior, trim, calibrate, metric, period : optional
        As in `TwoNN`.

    References
    ----------
    The model is that of :cite:t:`denti2022`. The calibration is this project's own, and is a
    magnitude adjustment as in :cite:t:`ribatet2012`.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.GRIDE(idb.datasets.swiss_roll(2000, random_seed=0).X, n1=4, n2=8).mle().d)
    2
    """

    likelihood: RatioLikelihood

    def __init__(
        self,
        X: Data,
        *,
        n1: int | None = None,
        n2: int | None = None,
        prior: Distribution | None = None,
        trim: float = 0.0,
        calibrate: bool = True,
        metric: MetricName | None = None,
        period: Period | None = None,
    ) -> None:
        n1, n2 = resolve_orders(n1, n2, GRIDE_DEFAULT_N2)
        neighbors = get_neighbors(X, k=n2, metric=metric, period=period, calibrate=calibrate)
        fields = _build_fields(neighbors, n1=n1, n2=n2, prior=prior, trim=trim, calibrate=calibrate)
        self._set_fields(**fields)

    def mle(self, ci_prob: float = 0.95) -> Estimate:
        """Return the maximum likelihood estimate, with its confidence interval."""
        return add_likelihood_interval(
            self.likelihood.compute_mle(), self.likelihood, self.w, ci_prob
        )


def compute_gride_profile(
    X: Data,
    *,
    max_order: int | None = None,
    orders: Sequence[int] | None = None,
    ci_prob: float = 0.95,
    prior: Distribution | None = None,
    calibrate: bool = True,
    metric: MetricName | None = None,
    period: Period | None = None,
) -> pd.DataFrame:
    """Return GRIDE's estimate at each n2 in `orders`, with n1 = n2 // 2.

    By default the orders are 2, 4, 8, ... up to `max_order`. See `scale_profile`.
    """
    neighbors, orders = search_orders(
        X, max_order=max_order, orders=orders, metric=metric, period=period, calibrate=calibrate
    )
    distances = neighbors.table(orders[-1]).distances
    profile_rows = []
    for n2 in orders:
        n1 = n2 // 2
        model = GRIDE(neighbors, n2=n2, prior=prior, calibrate=calibrate)
        radius = _compute_median_radius(distances[:, [n1 - 1, n2 - 1]])
        profile_rows.append({**build_profile_row(radius, model, ci_prob), "n1": n1, "n2": n2})
    return pd.DataFrame(profile_rows)


def compute_decimation_profile(
    X: Data,
    *,
    min_points: int = 32,
    random_seed: RandomSeed = 0,
    ci_prob: float = 0.95,
    prior: Distribution | None = None,
    calibrate: bool = True,
    metric: MetricName | None = None,
    period: Period | None = None,
) -> pd.DataFrame:
    """Return TwoNN's estimate within random halves, quarters and so on, down to `min_points`.

    Disjoint subsets of a random sample are independent, so their ratios form one likelihood.
    See `scale_profile`.
    """
    min_points = check_count("min_points", min_points, MIN_POINTS)
    neighbors = get_neighbors(X, k=2, metric=metric, period=period, calibrate=calibrate)
    rng = np.random.default_rng(random_seed)
    max_subset_count = 1 if neighbors.has_centers else MAX_DECIMATION_SUBSETS
    subset_neighbors = neighbors
    subset_size = neighbors.n_pool
    profile_rows = []
    while True:
        model = TwoNN(subset_neighbors, prior=prior, calibrate=calibrate)
        radius = _compute_median_radius(subset_neighbors.table(2).distances)
        profile_rows.append({**build_profile_row(radius, model, ci_prob), "n": subset_size})
        subset_size //= 2
        if subset_size < min_points:
            return pd.DataFrame(profile_rows)
        subset_count = int(np.clip(neighbors.n_points // subset_size, 1, max_subset_count))
        subsets = rng.choice(neighbors.n_pool, (subset_count, subset_size), replace=False)
        subset_neighbors = neighbors.within(np.sort(subsets))


def _build_fields(
    neighbors: Neighbors,
    *,
    n1: int,
    n2: int,
    prior: Distribution | None,
    trim: float,
    calibrate: bool,
) -> dict[str, Any]:
    """Return the `Model` fields of `TwoNN` or `GRIDE`, and warn if the points are too few."""
    likelihood = RatioLikelihood.from_neighbors(neighbors, n1, n2, trim)
    warn_if_too_few_points(likelihood.rough_d, neighbors.n_pool)
    return {
        "likelihood": likelihood,
        "prior": parse_prior(prior),
        "w": compute_ratio_weight(likelihood, neighbors) if calibrate else 1.0,
        "rows": neighbors.rows,
        "settings": {"n1": n1, "n2": n2, "trim": trim, "calibrate": calibrate},
    }


def _fit_slope(sorted_log_mu: np.ndarray, kept_fraction: float) -> np.ndarray:
    """Regress -log(1 - F) on the smallest `kept_fraction` of log mu, through the origin.

    F is the empirical CDF. Each row of `sorted_log_mu` gives one slope.
    """
    n = sorted_log_mu.shape[-1]
    # The largest ratio is always excluded, because F = 1 there.
    kept_count = min(int(n * kept_fraction + COUNT_ROUNDING_TOLERANCE), n - 1)
    x = sorted_log_mu[..., :kept_count]
    y = -np.log1p(-np.arange(1, kept_count + 1) / n)
    return x @ y / (x * x).sum(axis=-1)


def _compute_median_radius(distances: np.ndarray) -> float:
    """Return the median of (r_n1 + r_n2) / 2, from the two columns of `distances`."""
    return float(np.median(distances.mean(axis=1)))
