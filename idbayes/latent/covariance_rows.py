"""Synthetic rows that have exactly a given covariance or correlation matrix."""

import numpy as np

# The asymmetry that rounding may leave in a published matrix, relative to its largest variance.
MAX_RELATIVE_ASYMMETRY = 1e-3
# Rounding or pairwise deletion may leave a correlation matrix with eigenvalues down to this.
MIN_CORRELATION_EIGENVALUE = -0.1


def build_rows_from_covariance(covariance: np.ndarray) -> np.ndarray:
    """Return ``2 * n_columns + 10`` rows with a mean of 0 and this `covariance`, for ``ddof=0``.

    Small negative eigenvalues of the correlation matrix are set to 0.
    """
    if covariance.shape[0] != covariance.shape[1]:
        raise ValueError(
            "With n_rows, X must be a symmetric matrix of correlations or covariances, but its "
            f"shape is {covariance.shape}. Omit n_rows if X holds the rows themselves."
        )
    column_count = len(covariance)
    column_std = np.sqrt(np.diag(covariance).clip(1e-300))
    tolerance = MAX_RELATIVE_ASYMMETRY * column_std.max() ** 2
    if not np.allclose(covariance, covariance.T, atol=tolerance):
        raise ValueError(
            "With n_rows, X must be a symmetric matrix of correlations or covariances, but it "
            "differs from its transpose. Omit n_rows if X holds the rows themselves."
        )
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(column_std, column_std))
    if eigenvalues[0] < MIN_CORRELATION_EIGENVALUE:
        raise ValueError(
            f"X is not a valid correlation or covariance matrix: its correlations have the "
            f"negative eigenvalue {eigenvalues[0]:.3g}. Check its entries."
        )
    draws = np.random.default_rng(0).normal(size=(2 * column_count + 10, column_count))
    whitened = np.linalg.qr(draws - draws.mean(axis=0)).Q * np.sqrt(len(draws))
    return whitened @ (eigenvectors * np.sqrt(eigenvalues.clip(0))).T * column_std
