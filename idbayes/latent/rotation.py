"""Conventions for the orientation of loadings: their signs, and the varimax rotation."""

import numpy as np

MAX_ITERATIONS = 500
# The iteration has converged when no entry of the rotation matrix changes by this much.
CONVERGENCE_TOLERANCE = 1e-8


def rotate_varimax(loadings: np.ndarray) -> np.ndarray:
    """Return the varimax rotation of `loadings` (Kaiser 1958), with Kaiser normalization.

    `loadings` has a column for each factor. The result is in descending order of variance.
    """
    normalized = loadings / (np.linalg.norm(loadings, axis=1)[:, None] + 1e-12)
    rotation = np.eye(loadings.shape[1])
    for _ in range(MAX_ITERATIONS):
        rotated = normalized @ rotation
        gradient = normalized.T @ (rotated**3 - rotated * (rotated**2).mean(axis=0))
        u, _, vt = np.linalg.svd(gradient)
        previous_rotation = rotation
        rotation = u @ vt
        if abs(rotation - previous_rotation).max() < CONVERGENCE_TOLERANCE:
            break
    rotated = loadings @ rotation
    return rotated[:, np.argsort(-(rotated**2).sum(axis=0))]


def compute_loading_signs(loadings: np.ndarray) -> np.ndarray:
    """Return the sign for each column of `loadings` that makes its largest entries positive."""
    return np.where((loadings**3).sum(axis=0) < 0, -1, 1)
