"""The colors, the axes and the CDF difference panel that the plots share."""

from typing import Any

import numpy as np

from idbayes.typing import Axes
from idbayes.validation.parameters import get_interval_levels

MAIN_COLOR = "#1f6fb2"
ACCENT_COLOR = "#d1571f"
MUTED_COLOR = "#666666"
# The number of simulated empirical CDFs from which the simultaneous band is computed.
BAND_REPLICATE_COUNT = 1000


def get_or_create_axes(ax: Any, columns: int = 1) -> Any:
    """Return `ax`, or if it is None, the axes of a new figure with `columns` panels."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(1, columns, figsize=(2 + 4 * columns, 3.8), layout="constrained")
    return axes


def draw_cdf_difference(
    ax: Axes, levels: np.ndarray, difference: np.ndarray, *, n_effective: float, ci_prob: float
) -> None:
    """Draw the empirical CDF minus the model's CDF, with a simultaneous confidence band.

    Parameters
    ----------
    ax : Axes
        The axes to draw on.
    levels : ndarray
        Values of the model's CDF, in ascending order.
    difference : ndarray
        The empirical CDF minus the model's CDF, at each of `levels`.
    n_effective : float
        The effective number of independent observations.
    ci_prob : float
        The probability that the band contains the whole curve if the model is correct.
    """
    half_width = _compute_band_half_width(levels, n_effective, ci_prob)
    ax.fill_between(
        levels, -half_width, half_width, color=MUTED_COLOR, alpha=0.2, label=f"{ci_prob:.0%} band"
    )
    ax.plot(levels, difference, color=MAIN_COLOR, label="Observed")
    ax.set(xlabel="Model probability", ylabel="Observed minus model")
    is_within_band = (abs(difference) <= half_width).all()
    ax.set_title("Follows the model" if is_within_band else "Departs from the model")
    ax.margins(y=0.15)
    ax.legend(frameon=False, loc="lower center", ncols=2)


def _compute_band_half_width(levels: np.ndarray, n_effective: float, ci_prob: float) -> np.ndarray:
    """Simulate a band that contains the empirical CDF of uniforms with probability `ci_prob`."""
    get_interval_levels(ci_prob)  # Validates ci_prob.
    n = int(np.ceil(n_effective))
    bin_probabilities = np.diff(levels, append=1.0, prepend=0.0)
    bin_counts = np.random.default_rng(0).multinomial(n, bin_probabilities, BAND_REPLICATE_COUNT)
    empirical_cdfs = bin_counts.cumsum(axis=1)[:, :-1] / n
    standard_errors = np.sqrt((levels * (1 - levels) + 1 / n) / n)
    max_deviations = (abs(empirical_cdfs - levels) / standard_errors).max(axis=1)
    return standard_errors * np.quantile(max_deviations, ci_prob)
