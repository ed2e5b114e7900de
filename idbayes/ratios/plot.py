"""Plot the observed distance ratios against the fitted distribution."""

from typing import Any

import numpy as np
import xarray as xr

from idbayes.core.schema import get_constant, get_group
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, draw_cdf_difference, get_or_create_axes
from idbayes.ratios import density

# The histogram of log mu ends at this quantile, so that outliers do not stretch its axis.
HISTOGRAM_MAX_QUANTILE = 0.995


def plot_ratio_fit(
    fit: xr.DataTree, d: np.ndarray, proportions: np.ndarray, *, ci_prob: float, ax: Any
) -> Any:
    """Draw the density of log mu, and the difference between its empirical and fitted CDFs.

    Parameters
    ----------
    fit : DataTree
        A fit whose observed variable is "mu".
    d, proportions : ndarray
        The fitted dimensions, and the proportion of the points that has each.
    ci_prob : float
        The probability of the band around the CDF difference.
    ax : pair of Axes or None
        The axes to draw on, which are returned. None creates them.
    """
    n1 = get_constant(fit, "n1")
    n2 = get_constant(fit, "n2")
    if n1 is None or n2 is None:
        raise ValueError(
            'plot_fit requires the neighbor orders. Add pm.Data("n1", n1) and pm.Data("n2", n2) to '
            "the model."
        )
    log_mu = np.sort(np.log(get_group(fit, "observed_data")["mu"].values))
    log_mu_upper = np.log(get_constant(fit, "mu_upper", np.inf))
    is_uncensored = log_mu < log_mu_upper
    axes = get_or_create_axes(ax, columns=2)
    density_ax, cdf_ax = axes

    last_edge = min(log_mu_upper, np.quantile(log_mu, HISTOGRAM_MAX_QUANTILE))
    edges = np.linspace(log_mu[0], last_edge, 40)
    bin_counts, _ = np.histogram(log_mu[is_uncensored], edges)
    heights = bin_counts / len(log_mu) / np.diff(edges)
    density_ax.stairs(heights, edges, fill=True, color=MAIN_COLOR, alpha=0.5, label="Observed")
    log_mu_grid = np.linspace(edges[0], edges[-1], 200)[:, None]
    # Adding log mu, the log Jacobian, converts the density of mu to that of log mu.
    log_densities = density.compute_log_density(log_mu_grid, d, n1, n2) + log_mu_grid
    model_density = np.exp(log_densities) @ proportions
    density_ax.plot(log_mu_grid, model_density, color=ACCENT_COLOR, label="Model")
    density_ax.set(xlabel=f"log(r{n2:g} / r{n1:g})", ylabel="Density")
    density_ax.legend(frameon=False)

    levels = np.linspace(0, is_uncensored.mean(), 101)
    model_cdf = density.compute_cdf(log_mu[:, None], d, n1, n2) @ proportions
    difference = np.searchsorted(model_cdf, levels) / len(log_mu) - levels
    n_effective = len(log_mu) * np.mean(get_constant(fit, "w", 1.0))
    draw_cdf_difference(cdf_ax, levels, difference, n_effective=n_effective, ci_prob=ci_prob)
    return axes
