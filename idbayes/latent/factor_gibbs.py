"""A parameter-expanded Gibbs sampler for the factor model of `factor_model`."""

import numpy as np


class FactorGibbsSampler:
    """The state of all the chains. The first axis of each state array is the chain.

    The likelihood of the complete rows depends only on their scatter matrix. A QR decomposition
    therefore replaces them by at most `n_columns` rows, plus rows of zeros. The scores of the zero
    rows enter through one Wishart draw, so the cost of a sweep does not grow with their number.

    Parameters
    ----------
    rows : ndarray of shape (n_rows, n_columns)
        Standardized, with NaN for a missing value.
    row_count : int
        The sample size that `rows` represent.
    loadings, noise : ndarray
        The point estimates, near which the chains start.
    chain_count : int
    rng : Generator

    Attributes
    ----------
    loadings : ndarray of shape (chain_count, n_columns, n_factors)
    noise_variances : ndarray of shape (chain_count, n_columns)
    """

    def __init__(
        self,
        rows: np.ndarray,
        *,
        row_count: int,
        loadings: np.ndarray,
        noise: np.ndarray,
        chain_count: int,
        rng: np.random.Generator,
    ) -> None:
        reduced_rows = _reduce_complete_rows(rows, row_count, loadings.shape[1])
        self.rng = rng
        self.row_count = row_count
        self.zero_row_count = row_count - len(reduced_rows)
        self.column_count, self.factor_count = loadings.shape
        self.missing_indices = np.nonzero(np.isnan(reduced_rows))
        self.rows = np.tile(np.nan_to_num(reduced_rows), (chain_count, 1, 1))

        # The initial values are overdispersed, by about two standard errors.
        jitter_std = 2 / np.sqrt(row_count) * noise[:, None]
        self.loadings = loadings + jitter_std * rng.normal(size=(chain_count, *loadings.shape))
        self.noise_variances = np.tile(noise**2, (chain_count, 1))

    def run_sweep(self) -> None:
        """Update the scores, the missing entries, the loadings and the noise of every chain."""
        scores, covariance_root = self._draw_scores()
        self._impute_missing_entries(scores)
        zero_row_scores = self._draw_wishart_root(self.zero_row_count).mT @ covariance_root
        score_gram = scores.mT @ scores + zero_row_scores.mT @ zero_row_scores
        cross_products = self.rows.mT @ scores

        eigenvalues, eigenvectors = np.linalg.eigh(score_gram)
        self._update_loadings(cross_products, eigenvalues, eigenvectors)
        self._update_noise_variances(cross_products, score_gram)
        self._rescale_loadings(eigenvectors * eigenvalues[:, None] ** 0.5, self.column_count)

    def _draw_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a draw of each row's scores, and a root `R` of their covariance ``R.T @ R``."""
        weighted_loadings = self.loadings / self.noise_variances[..., None]
        precision = np.eye(self.factor_count) + self.loadings.mT @ weighted_loadings
        covariance_root = np.linalg.inv(np.linalg.cholesky(precision))
        whitened_means = self.rows @ weighted_loadings @ covariance_root.mT
        whitened_scores = whitened_means + self.rng.standard_normal(whitened_means.shape)
        return whitened_scores @ covariance_root, covariance_root

    def _impute_missing_entries(self, scores: np.ndarray) -> None:
        row_indices, column_indices = self.missing_indices
        means = (scores[:, row_indices] * self.loadings[:, column_indices]).sum(axis=-1)
        stds = self.noise_variances[:, column_indices] ** 0.5
        self.rows[:, row_indices, column_indices] = self.rng.normal(means, stds)

    def _update_loadings(
        self, cross_products: np.ndarray, eigenvalues: np.ndarray, eigenvectors: np.ndarray
    ) -> None:
        """Draw the loadings in the eigenbasis of the scores' Gram matrix, which decouples them."""
        noise_variances = self.noise_variances[..., None]
        prior_precision = self.factor_count
        precisions = eigenvalues[:, None] / noise_variances + prior_precision
        means = cross_products @ eigenvectors / noise_variances / precisions
        rotated_loadings = means + self.rng.standard_normal(means.shape) / precisions**0.5
        self.loadings = rotated_loadings @ eigenvectors.mT

    def _update_noise_variances(self, cross_products: np.ndarray, score_gram: np.ndarray) -> None:
        """Propose from the posterior under a flat prior, and accept by the half-normal prior."""
        model_terms = ((self.loadings @ score_gram - 2 * cross_products) * self.loadings).sum(-1)
        residual_squares = (self.rows**2).sum(axis=1) + model_terms
        chi_squares = self.rng.chisquare(self.row_count - 1, residual_squares.shape)
        proposals = residual_squares.clip(1e-12) / chi_squares
        log_acceptance_ratios = (self.noise_variances - proposals) / 2
        is_accepted = self.rng.exponential(size=proposals.shape) > -log_acceptance_ratios
        self.noise_variances = np.where(is_accepted, proposals, self.noise_variances)

    def _rescale_loadings(self, gram_root: np.ndarray, column_count: int) -> None:
        """Update the scores' Gram matrix M, while their product with the loadings stays fixed.

        This is parameter expansion (Liu and Wu 1999). With little noise, the scores and the
        loadings determine each other, and plain Gibbs steps would mix slowly. M is a matrix
        generalized inverse Gaussian, and the Metropolis proposal is a Wishart with the same mode
        and curvature. ``gram_root @ gram_root.T`` is the current M.
        """
        k = self.factor_count
        invariant_loadings = self.loadings @ gram_root
        determinant_power = (self.row_count - column_count) / 2
        prior_eigenvalues, prior_eigenvectors = np.linalg.eigh(
            k * invariant_loadings.mT @ invariant_loadings
        )
        curvatures = np.sqrt(determinant_power**2 + prior_eigenvalues.clip(1e-12))
        modes = determinant_power + curvatures
        degrees_of_freedom = np.maximum(2 * curvatures.mean(axis=1), k + 1)
        proposal_scales = np.sqrt(modes / degrees_of_freedom[:, None])

        def compute_log_weight(root: np.ndarray) -> np.ndarray:
            """Return the log of the target density over the proposal's, at M = root @ root.T."""
            diagonal = (root**2).sum(axis=2)
            inverse_diagonal = (np.linalg.inv(root) ** 2).sum(axis=1)
            log_determinant = np.linalg.slogdet(root).logabsdet
            determinant_term = (2 * determinant_power - degrees_of_freedom) * log_determinant
            trace_terms = (
                diagonal / proposal_scales**2 - diagonal - prior_eigenvalues * inverse_diagonal
            )
            return determinant_term + trace_terms.sum(axis=1) / 2

        # Both roots are in the basis `prior_eigenvectors`.
        current = prior_eigenvectors.mT @ gram_root
        proposal = proposal_scales[..., None] * self._draw_wishart_root(degrees_of_freedom[:, None])
        log_acceptance_ratios = compute_log_weight(proposal) - compute_log_weight(current)
        is_accepted = self.rng.exponential(size=len(proposal)) > -log_acceptance_ratios
        proposed_loadings = invariant_loadings @ prior_eigenvectors @ np.linalg.inv(proposal).mT
        self.loadings[is_accepted] = proposed_loadings[is_accepted]

    def _draw_wishart_root(self, degrees_of_freedom: np.ndarray | int) -> np.ndarray:
        """Return the Bartlett factor of a standard Wishart draw for each chain.

        With fewer `degrees_of_freedom` than factors, the draw is singular and the surplus columns
        of the factor are zero.
        """
        chain_count, _, k = self.loadings.shape
        column_freedom = np.broadcast_to(degrees_of_freedom - np.arange(k), (chain_count, k))
        lower_triangle = np.tril(self.rng.standard_normal((chain_count, k, k)), -1)
        diagonal = np.sqrt(self.rng.chisquare(column_freedom.clip(1e-9)))
        return (lower_triangle + diagonal[:, None] * np.eye(k)) * (column_freedom > 0)[:, None]


def _reduce_complete_rows(rows: np.ndarray, row_count: int, factor_count: int) -> np.ndarray:
    """Return fewer rows with the scatter matrix of the complete `rows`, then the incomplete ones.

    The scatter matrix is scaled to the sample size `row_count`.
    """
    is_incomplete = np.isnan(rows).any(axis=1)
    complete_rows = rows[~is_incomplete] * np.sqrt(row_count / len(rows))
    is_from_covariance = row_count != len(rows)
    if is_from_covariance or len(complete_rows) > rows.shape[1] + factor_count:
        max_rank = row_count - int(is_incomplete.sum())
        complete_rows = np.linalg.qr(complete_rows, mode="r")[:max_rank]
    return np.vstack([complete_rows, rows[is_incomplete]])
