"""The eigenvalues of pure noise: their Marchenko-Pastur bulk and their Tracy-Widom upper edge."""

import numpy as np

# Quantiles of the Tracy-Widom distribution of the largest noise eigenvalue (Johnstone 2001).
FACTOR_THRESHOLD_QUANTILE = 2.02  # 99%: an eigenvalue above it counts as a factor.
KNOWN_NOISE_THRESHOLD_QUANTILE = 3.27  # 99.9%: the same test, when the noise level is given.
TRACY_WIDOM_STD = 1.27
QUADRATURE_POINTS = 4000


def compute_noise_edge(n_rows: float, n_columns: float) -> tuple[float, float]:
    """Return the Tracy-Widom location and scale of the largest principal variance of unit noise."""
    row_root = np.sqrt(max(n_rows - 0.5, 0.5))
    column_root = np.sqrt(max(n_columns - 0.5, 0.5))
    root_sum = row_root + column_root
    location = root_sum**2 / n_rows
    scale = root_sum * np.cbrt(1 / row_root + 1 / column_root) / n_rows
    return location, scale


def compute_noise_threshold(n_rows: float, n_columns: float, quantile: float) -> float:
    """Return the largest principal variance of unit noise, at a Tracy-Widom `quantile`."""
    return float(np.dot(compute_noise_edge(n_rows, n_columns), [1, quantile]))


def compute_marchenko_pastur_spectrum(short_side: int, long_side: int) -> np.ndarray:
    """Return the expected principal variances of a matrix of unit noise, in descending order.

    The matrix has shape (`long_side`, `short_side`).
    """
    angles = (np.arange(QUADRATURE_POINTS) + 0.5) * np.pi / QUADRATURE_POINTS
    aspect_ratio = short_side / long_side
    variances = 1 + aspect_ratio + 2 * np.sqrt(aspect_ratio) * np.cos(angles)
    cumulative_mass = (np.sin(angles) ** 2 / variances).cumsum()
    probabilities = (np.arange(short_side) + 0.5) / short_side
    return np.interp(probabilities, cumulative_mass / cumulative_mass[-1], variances)
