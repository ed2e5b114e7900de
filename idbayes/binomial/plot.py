"""Plot the observed inner counts against the posterior predictive distribution."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import bdtr

from idbayes.binomial.density import VolumeRatio
from idbayes.core.schema import get_constant, get_group, get_observations
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, draw_cdf_difference, get_or_create_axes
from idbayes.typing import Axes
from idbayes.validation.parameters import get_interval_levels

PREDICTIVE_REPLICATE_COUNT = 200
MAX_PLOTTED_CENTERS = 20_000
MAX_HISTOGRAM_BINS = 40
# The histogram covers the replicated counts between these quantiles.
HISTOGRAM_QUANTILES = (0.001, 0.999)
# The lower bound on the probability of an observed count, which prevents a division by zero.
MIN_COUNT_PROBABILITY = 1e-12


def plot_count_fit(
    fit: xr.DataTree, volume_ratio: VolumeRatio | None, *, ci_prob: float, ax: Any
) -> Any:
    """Draw the observed and the replicated inner counts, and the difference between their CDFs.

    Parameters
    ----------
    fit : DataTree
        A fit with a single d, whose observed variable is "k_inner".
    volume_ratio : VolumeRatio or None
        The result of `restore_volume_ratio` for `fit`.
    ci_prob : float
        The probability of the bands.
    ax : pair of Axes or None
        The axes to draw on, which are returned. None creates them.
    """
    interval_levels = get_interval_levels(ci_prob)
    k_outer = get_constant(fit, "k_outer")
    d = get_group(fit, "posterior")["d"]
    has_scalar_parameters = d.ndim == 2 and np.ndim(get_constant(fit, "tau")) == 0
    if volume_ratio is None or k_outer is None or not has_scalar_parameters:
        raise ValueError(
            'plot_fit requires a single d, and pm.Data for "k_outer" and for one "tau" (or, on a '
            'lattice, one "radius" and "inner_radius").'
        )
    # The observations exclude empty balls, and `k_outer` may be one number for all the balls.
    k_inner = get_observations(fit)["k_inner"]
    nonzero_k_outer = np.extract(k_outer, k_outer)
    k_outer = np.broadcast_to(nonzero_k_outer, k_inner.shape).astype(int)
    center_count = len(k_outer)

    rng = np.random.default_rng(0)
    sample_indices = rng.permutation(center_count)[:MAX_PLOTTED_CENTERS]
    k_inner = k_inner[sample_indices].astype(int)
    k_outer = k_outer[sample_indices]
    d_draws = rng.choice(d.values.ravel(), PREDICTIVE_REPLICATE_COUNT)
    p_draws = np.exp(volume_ratio.compute_log_p(d_draws))
    replicated = rng.binomial(k_outer, p_draws[:, None])

    axes = get_or_create_axes(ax, columns=2)
    histogram_ax, cdf_ax = axes
    _draw_count_histograms(histogram_ax, k_inner, replicated, interval_levels)

    levels = np.linspace(0, 1, 101)
    difference = _compute_pit_cdf(levels, k_inner, k_outer, np.median(p_draws)) - levels
    dependent_count = _estimate_dependent_center_count(k_outer.mean(), float(d.median()))
    sampled_dependent_count = dependent_count * len(sample_indices) / center_count
    n_effective = len(sample_indices) / (1 + sampled_dependent_count)
    draw_cdf_difference(cdf_ax, levels, difference, n_effective=n_effective, ci_prob=ci_prob)
    return axes


def _draw_count_histograms(
    ax: Axes, observed: np.ndarray, replicated: np.ndarray, interval_levels: tuple[float, float]
) -> None:
    """Draw the histogram of `observed`, and a band for the histograms of the `replicated` rows."""
    replicated_min, replicated_max = np.quantile(replicated, HISTOGRAM_QUANTILES)
    min_count = min(observed.min(), int(replicated_min))
    max_count = max(observed.max(), int(replicated_max))
    bin_width = (max_count - min_count) // MAX_HISTOGRAM_BINS + 1
    edges = np.arange(min_count, max_count + bin_width + 1, bin_width) - 0.5
    observed_heights, _ = np.histogram(observed, edges)
    replicated_heights = np.array([np.histogram(counts, edges)[0] for counts in replicated])
    lower, upper = np.quantile(replicated_heights, interval_levels, axis=0)
    median = np.median(replicated_heights, axis=0)

    observed_patch = ax.stairs(observed_heights, edges, fill=True, color=MAIN_COLOR, alpha=0.5)
    ax.stairs(upper, edges, baseline=lower, fill=True, color=ACCENT_COLOR, alpha=0.25)
    predicted_patch = ax.stairs(median, edges, color=ACCENT_COLOR, linewidth=1.5)
    ax.set(xlabel="Points in the inner ball", ylabel="Centers")
    ax.locator_params(axis="x", integer=True)
    ax.legend([observed_patch, predicted_patch], ["Observed", "Predicted"], frameon=False)


def _compute_pit_cdf(
    levels: np.ndarray, k_inner: np.ndarray, k_outer: np.ndarray, p: float
) -> np.ndarray:
    """Return the CDF, at `levels`, of the counts' probability integral transform.

    Each count is distributed uniformly over its step of the binomial CDF, so that the result
    equals `levels` if the model is correct.
    """
    step_top = bdtr(k_inner, k_outer, p)
    step_bottom = np.where(k_inner > 0, bdtr(np.maximum(k_inner - 1, 0), k_outer, p), 0)
    step_height = np.maximum(step_top - step_bottom, MIN_COUNT_PROBABILITY)
    fraction_below_level = ((levels[:, None] - step_bottom) / step_height).clip(0, 1)
    return np.where(levels < 1, fraction_below_level.mean(axis=1), 1)


def _estimate_dependent_center_count(mean_k_outer: float, d: float) -> float:
    """Return the approximate number of other centers whose count duplicates a center's.

    On a line it is half of the centers in the inner ball. It decreases with `d`, because the
    balls overlap less.
    """
    return 0.5 + mean_k_outer / 10 * 0.6 ** (d - 1)
