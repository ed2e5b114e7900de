"""Pointwise estimators from the literature, as baselines for `benchmarks.noisy_mixtures`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.impute import KNNImputer
from sklearn.neighbors import NearestNeighbors

PCA_NEIGHBOR_COUNTS = (25, 50, 100)
MLE_NEIGHBOR_COUNTS = (10, 20, 50, 100, 200)
# Fukunaga and Olsen (1971) count the eigenvalues above a fraction of the largest. Theirs is 0.05.
EIGENVALUE_FRACTIONS = (0.05, 0.1, 0.2, 0.3)
# The search for the largest eigengap stops here, above the benchmark's largest dimension of 8.
MAX_EIGENGAP_DIMENSION = 12
SMOOTHING_NEIGHBOR_COUNT = 20


def preprocess_for_baselines(X: np.ndarray, *, has_library_sizes: bool) -> np.ndarray:
    """Impute missing values from neighbors, and apply the Anscombe transform to integer counts.

    If `has_library_sizes`, the rows are first scaled to the median row total.
    """
    is_count = np.issubdtype(X.dtype, np.integer)
    if has_library_sizes:
        library_sizes = X.sum(axis=1, keepdims=True)
        X = X / library_sizes * np.median(library_sizes)
    if is_count:
        return np.sqrt(X + 3 / 8)
    if np.isnan(X).any():
        return KNNImputer(n_neighbors=10).fit_transform(X)
    return X


def compute_local_mle(distances: np.ndarray) -> np.ndarray:
    """Return the unbiased Levina-Bickel estimate for each row of sorted neighbor `distances`."""
    log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
    return (distances.shape[1] - 2) / log_ratios.sum(axis=1)


def _compute_local_eigenvalues(X: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the descending eigenvalues of the scatter matrix of each row's neighbors."""
    eigenvalues = []
    for neighbor_indices in indices:
        centered = X[neighbor_indices] - X[neighbor_indices].mean(axis=0)
        if len(centered) < centered.shape[1]:
            centered = centered.T
        eigenvalues.append(np.linalg.eigvalsh(centered.T @ centered)[::-1])
    return np.array(eigenvalues)


def _smooth_estimates(estimates: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the median of `estimates` over each row's nearest neighbors."""
    return np.median(estimates[indices[:, :SMOOTHING_NEIGHBOR_COUNT]], axis=1)


def estimate_by_local_pca(X: np.ndarray) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name of each setting of local PCA, and each row's `median` dimension under it."""
    search = NearestNeighbors(n_neighbors=max(PCA_NEIGHBOR_COUNTS)).fit(X)
    indices = search.kneighbors(return_distance=False)
    for k in PCA_NEIGHBOR_COUNTS:
        eigenvalues = _compute_local_eigenvalues(X, indices[:, :k])
        leading = eigenvalues[:, : MAX_EIGENGAP_DIMENSION + 1]
        estimates = {"largest eigengap": (leading[:, :-1] / leading[:, 1:]).argmax(axis=1) + 1}
        for fraction in EIGENVALUE_FRACTIONS:
            is_signal = eigenvalues > fraction * eigenvalues[:, :1]
            estimates[f"fraction {fraction}"] = is_signal.sum(axis=1)
        for rule, d in estimates.items():
            yield f"k={k}, {rule}", pd.DataFrame({"median": d})
            yield (
                f"k={k}, {rule}, smoothed",
                pd.DataFrame({"median": _smooth_estimates(d, indices)}),
            )


def estimate_by_local_mle(X: np.ndarray) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name of each setting of the MLE, and each row's `median`, `lower` and `upper`.

    The 95% interval is that of a Poisson process, in which d times the sum of the log ratios has
    the distribution Gamma(k - 1).
    """
    distances, indices = NearestNeighbors(n_neighbors=max(MLE_NEIGHBOR_COUNTS)).fit(X).kneighbors()
    for k in MLE_NEIGHBOR_COUNTS:
        unsmoothed = compute_local_mle(distances[:, :k])
        lower_factor, upper_factor = stats.gamma.ppf([0.025, 0.975], k - 1) / (k - 2)
        estimates = {
            f"k={k}": unsmoothed,
            f"k={k}, smoothed": _smooth_estimates(unsmoothed, indices),
        }
        for setting, d in estimates.items():
            columns = {"median": d, "lower": lower_factor * d, "upper": upper_factor * d}
            yield setting, pd.DataFrame(columns)
