"""A test of which columns are rank-correlated with another column. A noise column is not."""

import numpy as np
from scipy import special

from idbayes.validation.resources import make_batches

MAX_CORRELATION = 0.999  # Keeps Fisher's transformation finite.
SPEARMAN_VARIANCE_FACTOR = 1.06  # Fisher's z of a rank correlation has the variance 1.06 / (n - 3).
BATCH_COLUMNS = 1024


def find_correlated_columns(
    candidates: np.ndarray,
    candidate_variable_ids: np.ndarray,
    references: np.ndarray,
    reference_variable_ids: np.ndarray,
    family_wise_alpha: float,
) -> np.ndarray:
    """Return a boolean mask of the `candidates` that are rank-correlated with a reference column.

    Parameters
    ----------
    candidates, references : ndarray
        Two sets of columns for the same rows. Each reference is also tested as its absolute
        deviation from its median, which detects even functions.
    candidate_variable_ids, reference_variable_ids : ndarray
        The variable that each column comes from. Columns of one variable are not compared.
    family_wise_alpha : float
        The probability of marking any independent column.
    """
    reference_ranks = _compute_normalized_ranks(append_magnitudes(references))
    reference_ids = np.tile(reference_variable_ids, 2)
    candidate_ranks = _compute_normalized_ranks(candidates)
    n_rows, n_candidates = candidates.shape

    max_correlations = np.empty(n_candidates)
    for batch in make_batches(n_candidates, BATCH_COLUMNS):
        correlations = abs(candidate_ranks[:, batch].T @ reference_ranks)
        is_other_variable = candidate_variable_ids[batch, None] != reference_ids
        max_correlations[batch] = (correlations * is_other_variable).max(axis=1)
    fisher_z = np.arctanh(max_correlations.clip(max=MAX_CORRELATION))
    z_scores = fisher_z * np.sqrt(max(n_rows - 3, 0) / SPEARMAN_VARIANCE_FACTOR)
    return z_scores > -special.ndtri(family_wise_alpha / n_candidates / len(reference_ids))


def append_magnitudes(values: np.ndarray) -> np.ndarray:
    """Return the columns of `values`, followed by their absolute deviations from their medians."""
    return np.hstack([values, abs(values - np.median(values, axis=0))])


def _compute_normalized_ranks(values: np.ndarray) -> np.ndarray:
    """Return each column's ranks, centered and scaled to unit norm."""
    from scipy.stats import rankdata

    ranks = rankdata(values, axis=0).astype(np.float32)
    ranks -= ranks.mean(axis=0)
    return ranks / (np.linalg.norm(ranks, axis=0) + 1e-9)
