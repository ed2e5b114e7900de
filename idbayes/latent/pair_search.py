"""Column subset selection in which each column is a smooth function of two selected columns.

Such a function can oscillate too fast for a polynomial in all the selected columns. If it is even,
as a cosine is, neither of the two columns explains anything alone, so forward selection finds
neither.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from idbayes.latent.column_search import ColumnPath
from idbayes.latent.polynomial_regression import MIN_LEVERAGE_COMPLEMENT, ColumnRegressor
from idbayes.linalg.ridge import compute_leverages, extend_basis

MAX_ROW_COUNT = 500
MIN_ROWS_PER_TERM = 4
# Radial basis functions (RBFs) per column, when all pairs are screened and when one is evaluated.
SCREENING_RBF_COUNT = 5
EVALUATION_RBF_COUNT = 9
RIDGE_PENALTY_PER_ROW = 1e-7
# The squared residual of a standardized entry is clipped here.
MAX_SQUARED_RESIDUAL = 4
# Pairs are ranked by log(error + LOG_ERROR_OFFSET), so smaller errors count as nearly exact.
LOG_ERROR_OFFSET = 0.02


@dataclass(frozen=True, eq=False)
class PairSearch:
    """The search for the columns whose pairs best reconstruct the table.

    `take_rows`, `swap_columns`, `compute_explained_fractions` and the attributes are as in
    `PolynomialSearch`. `error_cache` holds the results of `_get_pair_errors`.
    """

    regressor: ColumnRegressor
    candidates: np.ndarray
    unique_variances: np.ndarray
    error_cache: dict[int, np.ndarray] = field(default_factory=dict)

    def take_rows(self, rows: np.ndarray) -> PairSearch:
        """Return the search on a subset of the rows."""
        return replace(self, regressor=self.regressor.take_rows(rows), error_cache={})

    def find_path(self, max_path_length: int, min_gain: float) -> ColumnPath:
        """Start from the best pair, and add columns while each lowers the loss by `min_gain`."""
        path = self._find_best_pair()
        while len(path) < max_path_length:
            extended = [*path, self._find_best_candidate(path)]
            if self._compute_loss(path) - self._compute_loss(extended) < min_gain:
                selected = self.swap_columns(path)
                return ColumnPath([*selected, self._find_best_candidate(selected)], len(selected))
            path = extended
        return ColumnPath(path, len(path))

    def swap_columns(self, selected: list[int]) -> list[int]:
        """Replace each selected column once by the best candidate."""
        selected = list(selected)
        for index in range(len(selected)):
            selected[index] = self._find_best_candidate(selected[:index] + selected[index + 1 :])
        return selected

    def compute_explained_fractions(self, selected: list[int], columns: np.ndarray) -> np.ndarray:
        """Return the held-out fraction of each of `columns` that the `selected` ones explain."""
        return 1 - self._compute_errors(selected)[np.searchsorted(self.candidates, columns)]

    def _compute_loss(self, selected: list[int]) -> float:
        return float(self._compute_errors(selected).sum() + self.unique_variances[selected].sum())

    def _compute_errors(self, selected: list[int]) -> np.ndarray:
        """Return the error of each candidate, given its best pair among the `selected` columns."""
        partner_indices = np.searchsorted(self.candidates, selected)
        pair_errors = [self._get_pair_errors(column)[partner_indices] for column in selected]
        return np.min(pair_errors, axis=(0, 1))

    def _find_best_pair(self) -> list[int]:
        """Screen every pair of candidates, and return the one of least log loss."""
        losses = np.full((len(self.candidates), len(self.candidates)), np.inf)
        for index, column in enumerate(self.candidates[:-1]):
            partners = self.candidates[index + 1 :]
            errors = self._compute_pair_errors(column, partners, SCREENING_RBF_COUNT)
            losses[index, index + 1 :] = _compute_log_loss(errors)
        best_indices = np.unravel_index(losses.argmin(), losses.shape)
        return [int(self.candidates[index]) for index in best_indices]

    def _find_best_candidate(self, selected: list[int]) -> int:
        """Return the column whose pairs with the `selected` ones give the least log loss."""
        new_pair_errors = np.min([self._get_pair_errors(column) for column in selected], axis=0)
        losses = _compute_log_loss(np.minimum(new_pair_errors, self._compute_errors(selected)))
        losses[np.isin(self.candidates, selected)] = np.inf
        return int(self.candidates[losses.argmin()])

    def _get_pair_errors(self, column: int) -> np.ndarray:
        """Return the cached errors of the pairs of `column` with every candidate."""
        if column not in self.error_cache:
            errors = self._compute_pair_errors(column, self.candidates, EVALUATION_RBF_COUNT)
            self.error_cache[column] = errors
        return self.error_cache[column]

    def _compute_pair_errors(
        self, column: int, partners: np.ndarray, max_rbf_count: int
    ) -> np.ndarray:
        """Regress every candidate on `column` paired with each of `partners`.

        The terms are the products of up to `max_rbf_count` RBFs of each column's rank.

        Returns
        -------
        ndarray of shape (len(partners), len(candidates))
            The leave-one-out errors, as fractions of each candidate's variance.
        """
        subsample = self.regressor.take_rows(slice(MAX_ROW_COUNT))
        row_count = subsample.row_count
        targets, column_ids = subsample.build_targets(self.candidates)

        rbf_count = int(np.clip(np.sqrt(row_count / MIN_ROWS_PER_TERM), 2, max_rbf_count))
        predictors = subsample.values[[column, *partners]]
        ranks = np.array([np.searchsorted(np.sort(values), values) for values in predictors])
        grid_positions = ranks * (rbf_count - 1) / row_count
        rbfs = np.exp(-((grid_positions[:, None] - np.arange(rbf_count)[:, None]) ** 2) / 4)
        terms = (rbfs[0, :, None] * rbfs[1:, None]).reshape(len(partners), -1, row_count)

        basis = extend_basis(terms, np.full(rbf_count**2, RIDGE_PENALTY_PER_ROW * row_count))
        leverage_complements = (1 - compute_leverages(basis)).clip(MIN_LEVERAGE_COMPLEMENT)
        residuals = (targets - basis.mT @ (basis @ targets)) / leverage_complements[..., None]
        target_errors = np.minimum(residuals**2, MAX_SQUARED_RESIDUAL).mean(axis=1)
        membership = np.eye(len(self.candidates))[column_ids]
        return (target_errors @ membership).clip(0, 1)


def _compute_log_loss(errors: np.ndarray) -> np.ndarray:
    return np.log(errors + LOG_ERROR_OFFSET).sum(axis=-1)
