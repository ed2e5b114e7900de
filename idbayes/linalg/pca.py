"""Principal component analysis of centered rows: exact, randomized and robust."""

from typing import NamedTuple

import numpy as np

# An eigenvalue below this fraction of the largest counts as zero. Rounding the data to float32
# leaves less than this.
MIN_RELATIVE_EIGENVALUE = 1e-11
OVERSAMPLING_AXES = 10  # Axes that subspace iteration computes beyond those requested.
SUBSPACE_ITERATIONS = 4


def compute_eigenpairs(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, in descending order, and the eigenvectors as matching columns.

    `symmetric` is one matrix or a stack of matrices.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
    return eigenvalues[..., ::-1], eigenvectors[..., ::-1]


def compute_smaller_gram(rows: np.ndarray) -> np.ndarray:
    """Return the smaller of ``rows @ rows.T`` and ``rows.T @ rows``, for a matrix or a stack.

    The two have the same nonzero eigenvalues.
    """
    return rows @ rows.mT if _is_wide(rows) else rows.mT @ rows


def compute_principal_variances(rows: np.ndarray) -> np.ndarray:
    """Return the sample variances of `rows` along the principal axes, in descending order."""
    degrees_of_freedom = len(rows) - 1
    gram = compute_smaller_gram(rows - rows.mean(axis=0))
    eigenvalues = np.linalg.eigvalsh(gram)[::-1]
    return eigenvalues[:degrees_of_freedom].clip(0) / degrees_of_freedom


def compute_principal_axes(
    rows: np.ndarray, count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the exact PCA of centered `rows`.

    Returns
    -------
    eigenvalues : ndarray
        Every squared singular value, in descending order.
    axes : ndarray of shape (n_columns, count)
        The first `count` principal axes, or all of them if `count` is None.
    """
    eigenvalues, eigenvectors = compute_eigenpairs(compute_smaller_gram(rows))
    eigenvalues = eigenvalues.clip(1e-300)
    eigenvectors = eigenvectors[:, :count].copy()
    if not _is_wide(rows):
        return eigenvalues, eigenvectors
    singular_values = np.sqrt(eigenvalues[:count].clip(1e-16 * eigenvalues[0]))
    return eigenvalues, rows.T @ eigenvectors / singular_values


def compute_leading_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` leading principal axes of centered `rows`, as orthonormal columns.

    With many columns they are approximated by the randomized SVD of Halko, Martinsson and Tropp
    (2011). scikit-learn's implementation uses SciPy's BLAS, whose threads contend with NumPy's.
    """
    n_rows, n_columns = rows.shape
    count = max(min(count, n_columns, n_rows - 1), 1)
    max_exact_columns = 4 * count + 100
    if n_columns <= max_exact_columns:
        _, axes = compute_eigenpairs(rows.T @ rows)
        return axes[:, :count]

    magnitude = float(abs(rows[:100]).max())
    if magnitude == 0:
        magnitude = 1.0
    rows_float32 = (rows / magnitude).astype(np.float32)
    subspace = np.random.default_rng(0).normal(size=(n_columns, count + OVERSAMPLING_AXES))
    for _ in range(SUBSPACE_ITERATIONS):
        scores = rows_float32 @ subspace.astype(np.float32)
        subspace = np.linalg.qr(scores.T.dot(rows_float32).T.astype(float)).Q
    scores = (rows_float32 @ subspace.astype(np.float32)).astype(float)
    _, rotation = compute_eigenpairs(scores.T @ scores)
    return subspace @ rotation[:, :count]


class RobustPCA(NamedTuple):
    """PCA of norm-clipped rows. Without the clipping, each outlier row would determine an axis.

    Attributes
    ----------
    eigenvalues : ndarray
        Every squared singular value of `clipped_rows`, in descending order.
    scores : ndarray
        The unclipped rows' coordinates along the leading axes that have nonzero variance.
    clipped_rows : ndarray
    gram_eigenvectors : ndarray
        The eigenvectors of ``compute_smaller_gram(clipped_rows)`` for those axes.
    """

    eigenvalues: np.ndarray
    scores: np.ndarray
    clipped_rows: np.ndarray
    gram_eigenvectors: np.ndarray

    @classmethod
    def fit(cls, centered: np.ndarray, *, max_axes: int, clip_quantile: float) -> RobustPCA:
        """Fit to `centered`, which is overwritten, clipping row norms at their `clip_quantile`."""
        norms = np.sqrt(np.vecdot(centered, centered))[:, None] + 1e-300
        shrinkage = np.minimum(1, np.quantile(norms, clip_quantile) / norms)
        clipped_rows = np.multiply(centered, shrinkage, out=centered)
        eigenvalues, eigenvectors = compute_eigenpairs(compute_smaller_gram(clipped_rows))
        n_axes = min(compute_numerical_rank(eigenvalues), max_axes)
        eigenvectors = np.ascontiguousarray(eigenvectors[:, :n_axes])
        if _is_wide(clipped_rows):
            clipped_scores = eigenvectors * np.sqrt(eigenvalues[:n_axes])
        else:
            clipped_scores = clipped_rows @ eigenvectors
        return cls(
            eigenvalues=eigenvalues,
            scores=clipped_scores / shrinkage,
            clipped_rows=clipped_rows,
            gram_eigenvectors=eigenvectors,
        )

    def compute_axes(self, indices: np.ndarray) -> np.ndarray:
        """Return the principal axes at `indices`, as columns."""
        eigenvectors = self.gram_eigenvectors[:, indices]
        if not _is_wide(self.clipped_rows):
            return eigenvectors
        return self.clipped_rows.T @ (eigenvectors / np.sqrt(self.eigenvalues[indices]))


def compute_numerical_rank(eigenvalues: np.ndarray) -> int:
    """Count the descending `eigenvalues` above `MIN_RELATIVE_EIGENVALUE` times the first."""
    return int((eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[0]).sum())


def _is_wide(rows: np.ndarray) -> bool:
    return rows.shape[-1] > rows.shape[-2]
