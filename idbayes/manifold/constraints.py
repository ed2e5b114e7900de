"""An upper bound on the dimension, from the equations that the points satisfy exactly.

Each independent equation removes one dimension. Linear equations give the rank. Quadratic ones
hold for rows of unit norm, sine and cosine pairs, rotation matrices and binary columns.
"""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from idbayes.manifold.normalization import select_evenly_spaced_indices

MAX_RANK = 64  # The cost grows as the sixth power of the rank, and is half a second at this one.
# With fewer points than quadratic terms, any data lies on some quadric.
MIN_POINTS_PER_TERM = 1.1
MIN_EXTRA_POINTS = 30
SAMPLE_POINTS_PER_TERM = 1.2
MIN_SAMPLE_SIZE = 600
GRADIENT_POINT_COUNT = 16
MAX_SQUARED_RESIDUAL = 1e-9  # Of an exact equation. Rounding to float32 leaves less than this.
# An equation is independent if its gradient has a component of this norm that is orthogonal to the
# others' gradients, where 1 is typical. A higher value only loosens the bound.
MIN_GRADIENT_NORM = 0.03
MIN_RELATIVE_SINGULAR_VALUE = 1e-4  # Whitening a smaller one would amplify rounding errors.


def compute_max_dimension(rows: np.ndarray, rank: int) -> int:
    """Return `rank` minus the number of independent quadratic equations that `rows` satisfy.

    `rank` is that of the centered rows. It is returned if the equations cannot be determined.
    """
    if rank > MAX_RANK:
        return rank
    left_factors, right_factors = np.triu_indices(rank + 1)
    n_terms = len(left_factors)
    if len(rows) < MIN_POINTS_PER_TERM * n_terms + MIN_EXTRA_POINTS:
        return rank
    sample_size = max(int(SAMPLE_POINTS_PER_TERM * n_terms), MIN_SAMPLE_SIZE)
    sample = rows[select_evenly_spaced_indices(len(rows), sample_size)]
    points = _compute_homogeneous_coordinates(sample, rank)
    if points is None:
        return rank

    equations = _compute_null_space(points[:, left_factors] * points[:, right_factors])
    quadratic_forms = np.zeros((equations.shape[1], rank + 1, rank + 1))
    quadratic_forms[:, left_factors, right_factors] = equations.T
    # The gradients at a point span its normal space. The point with the smallest one decides.
    gradient_points = points[select_evenly_spaced_indices(len(points), GRADIENT_POINT_COUNT)]
    gradients = (quadratic_forms + quadratic_forms.mT)[:, 1:] @ gradient_points.T
    gradients = gradients.transpose(2, 0, 1)  # (point, equation, axis)
    squared_norms = np.linalg.eigvalsh(gradients.mT @ gradients)
    codimensions = (squared_norms > MIN_GRADIENT_NORM**2).sum(axis=1)
    return max(rank - int(codimensions.min()), 1)


def _compute_homogeneous_coordinates(sample: np.ndarray, rank: int) -> np.ndarray | None:
    """Return rows (1, x) with x whitened, or None if `sample` is too ill-conditioned to whiten."""
    centered = sample - sample.mean(axis=0)
    # Any projection that preserves the span is equivalent after whitening.
    projection = np.random.default_rng(0).normal(size=(centered.shape[1], 2 * rank + 8))
    projected = centered / np.abs(centered).max() @ projection
    scores, singular_values, _ = np.linalg.svd(projected, full_matrices=False)
    if (singular_values > MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]).sum() != rank:
        return None
    return np.column_stack([np.ones(len(sample)), scores[:, :rank] * np.sqrt(len(sample))])


def _compute_null_space(terms: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the null space of `terms`, by pivoted Cholesky."""
    factor, pivots, rank, _ = lapack.dpstrf(terms.T @ terms / len(terms), tol=MAX_SQUARED_RESIDUAL)
    nullity = terms.shape[1] - rank
    if nullity == 0:
        return np.empty((rank, 0))
    order = pivots - 1  # LAPACK's indices start at 1.
    basis = np.empty((terms.shape[1], nullity))
    basis[order[:rank]] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    basis[order[rank:]] = np.eye(nullity)
    return np.linalg.qr(basis).Q
