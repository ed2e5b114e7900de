"""The posterior of a factor model's scores, for rows that may have missing values."""

import numpy as np

MAX_CONJUGATE_GRADIENT_STEPS = 40
CONJUGATE_GRADIENT_TOLERANCE = 1e-4  # On a row's squared residual in the preconditioner's norm.
MIN_COLUMN_RESIDUAL_VARIANCE = 0.01


def solve_factor_scores(
    whitened: np.ndarray,
    is_observed: np.ndarray,
    loadings: np.ndarray,
    rng: np.random.Generator | None = None,
) -> np.ndarray:
    """Return each row's posterior mean scores or, with `rng`, a draw from the posterior.

    Each incomplete row has its own posterior precision. Those systems are solved together by
    conjugate gradients, preconditioned with the posterior covariance of a complete row.

    Parameters
    ----------
    whitened : ndarray of shape (n_rows, n_columns)
        Centered rows in units of the noise, with 0 wherever `is_observed` is False.
    is_observed : ndarray of shape (n_rows, n_columns)
    loadings : ndarray of shape (n_columns, n_factors)
        In units of the noise.
    """
    n_factors = loadings.shape[1]
    right_side = whitened @ loadings
    if rng is not None:  # Perturbing the data and the prior mean turns the mode into a draw.
        data_perturbation = rng.normal(size=whitened.shape) * is_observed @ loadings
        right_side += data_perturbation + rng.normal(size=right_side.shape)
    covariance = np.linalg.inv(np.eye(n_factors) + loadings.T @ loadings)
    scores = right_side @ covariance

    active_rows = np.flatnonzero(~is_observed.all(axis=1))
    residuals = scores[active_rows] @ loadings.T * ~is_observed[active_rows] @ loadings
    directions = residuals @ covariance
    squared_norms = (residuals * directions).sum(axis=1, keepdims=True)
    for _ in range(min(2 * n_factors, MAX_CONJUGATE_GRADIENT_STEPS)):
        is_active = squared_norms[:, 0] > CONJUGATE_GRADIENT_TOLERANCE
        if not is_active.any():
            break
        active_rows = active_rows[is_active]
        residuals = residuals[is_active]
        directions = directions[is_active]
        previous_norms = squared_norms[is_active]

        products = directions + directions @ loadings.T * is_observed[active_rows] @ loadings
        step_sizes = previous_norms / (directions * products).sum(axis=1, keepdims=True)
        scores[active_rows] += step_sizes * directions
        residuals -= step_sizes * products
        preconditioned = residuals @ covariance
        squared_norms = (residuals * preconditioned).sum(axis=1, keepdims=True)
        directions = preconditioned + squared_norms / previous_norms * directions
    return scores


def compute_residual_variances(loadings: np.ndarray, observed_fractions: np.ndarray) -> np.ndarray:
    """Return the fraction of each column's noise variance that the scores do not absorb.

    `loadings` are in units of the noise, and `observed_fractions` has a value for each column.
    """
    precision = np.eye(loadings.shape[1]) + loadings.T * observed_fractions @ loadings
    leverages = (loadings @ np.linalg.inv(precision) * loadings).sum(axis=1)
    return (1 - leverages).clip(MIN_COLUMN_RESIDUAL_VARIANCE)
