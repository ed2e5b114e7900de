"""Ridge regression of a table on polynomials of a few of its columns.

Every error is a leave-one-out error, which the leverages give without refitting.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from idbayes.linalg.ridge import compute_leverages, extend_basis

MAX_DEGREE = 6
MAX_TERM_COUNT = 230
MIN_ROWS_PER_TERM = 3
# The ridge penalty per row on a term of degree 1, and its factor for each further degree.
LINEAR_RIDGE_PENALTY = 1e-5
RIDGE_GROWTH_PER_DEGREE = 3.0
# Terms above degree 1 are Chebyshev polynomials of tanh(x / TANH_SCALE). They are bounded, which
# limits the extrapolation error at extreme rows.
TANH_SCALE = 2.5
# A lower bound on one minus a leverage, by which a residual is divided.
MIN_LEVERAGE_COMPLEMENT = 1e-6


class PolynomialBasis(NamedTuple):
    """The terms of a regression. Each array has a row for each term.

    Attributes
    ----------
    terms : ndarray of shape (n_terms, n_rows)
    degrees : ndarray of shape (n_terms,)
    basis : ndarray of shape (n_terms, n_rows)
        The hat matrix of the regression is ``basis.T @ basis``.
    """

    terms: np.ndarray
    degrees: np.ndarray
    basis: np.ndarray


@dataclass(frozen=True, eq=False)
class ColumnRegressor:
    """The columns of a table, any subset of which can serve as predictors.

    Attributes
    ----------
    values : ndarray of shape (n_columns, n_rows)
        The transposed table. A periodic column is in radians, and any other is standardized.
    is_periodic : ndarray of bool, of shape (n_columns,)
    """

    values: np.ndarray
    is_periodic: np.ndarray

    @property
    def column_count(self) -> int:
        return self.values.shape[0]

    @property
    def row_count(self) -> int:
        return self.values.shape[1]

    def take_rows(self, rows: np.ndarray | slice) -> ColumnRegressor:
        """Return the regressor for a subset of the table's rows."""
        return ColumnRegressor(np.ascontiguousarray(self.values[:, rows]), self.is_periodic)

    def build_targets(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `columns` as regression targets, with a total variance of 1 for each column.

        Returns
        -------
        targets : ndarray of shape (n_rows, n_targets)
            Centered. A periodic column gives two targets: its cosine and its sine.
        column_ids : ndarray of shape (n_targets,)
            The index into `columns` of the source of each target.
        """
        values = self.values[columns]
        is_periodic = self.is_periodic[columns]
        angles = values[is_periodic]
        angle_ids = np.flatnonzero(is_periodic)
        targets = np.vstack([values[~is_periodic], np.cos(angles), np.sin(angles)])
        column_ids = np.concatenate([np.flatnonzero(~is_periodic), angle_ids, angle_ids])
        targets = targets - targets.mean(axis=1, keepdims=True)
        variances = np.bincount(column_ids, weights=(targets**2).mean(axis=1))
        standardized = targets.T / np.sqrt(variances[column_ids] + 1e-300)
        return np.ascontiguousarray(standardized), column_ids

    def compute_max_degree(self, predictors: Sequence[int]) -> int:
        """Return the highest degree at which the terms in `predictors` are within the limits."""
        # The counts of terms of each degree are the coefficients of a product of power series.
        term_counts = np.eye(MAX_DEGREE + 1)[0]
        for column in predictors:
            terms_per_degree = 2 if self.is_periodic[column] else 1
            column_term_counts = np.append(1, np.full(MAX_DEGREE, terms_per_degree))
            term_counts = np.convolve(term_counts, column_term_counts)[: MAX_DEGREE + 1]
        max_term_count = min(MAX_TERM_COUNT, self.row_count / MIN_ROWS_PER_TERM)
        return max(int((term_counts.cumsum() <= max_term_count).sum()) - 1, 1)

    def build_basis(self, predictors: Sequence[int], degree: int) -> PolynomialBasis:
        """Return every term in the columns `predictors` of at most the total `degree`."""
        terms = np.ones((1, self.row_count))
        degrees = np.zeros(1, dtype=int)
        for column in predictors:
            new_terms, new_degrees = self._build_terms(terms, degrees, np.array([column]), degree)
            terms = np.vstack([terms, new_terms[0]])
            degrees = np.append(degrees, new_degrees)
        basis = extend_basis(terms, _compute_penalties(degrees, self.row_count))
        return PolynomialBasis(terms=terms, degrees=degrees, basis=basis)

    def compute_errors(
        self, predictors: Sequence[int], degree: int, targets: np.ndarray
    ) -> np.ndarray:
        """Return the leave-one-out mean squared error of each column of `targets`."""
        basis = self.build_basis(predictors, degree).basis
        residuals = targets - basis.T @ (basis @ targets)
        scorer = LeaveOneOutScorer.from_targets(targets)
        return scorer.compute_errors(residuals, compute_leverages(basis))

    def compute_candidate_losses(
        self, predictors: Sequence[int], candidates: np.ndarray, degree: int, targets: np.ndarray
    ) -> np.ndarray:
        """Return the total error of `targets` with each of `candidates` added to `predictors`."""
        terms, degrees, basis = self.build_basis(predictors, degree)
        residuals = targets - basis.T @ (basis @ targets)
        leverages = compute_leverages(basis)
        scorer = LeaveOneOutScorer.from_targets(targets)
        losses = np.empty(len(candidates))
        # Periodic columns add more terms than the others, so each kind is a batch of its own.
        for is_periodic in np.unique(self.is_periodic[candidates]):
            batch = np.flatnonzero(self.is_periodic[candidates] == is_periodic)
            new_terms, new_degrees = self._build_terms(terms, degrees, candidates[batch], degree)
            penalties = _compute_penalties(new_degrees, len(targets))
            new_bases = extend_basis(new_terms, penalties, basis)
            new_leverages = leverages + compute_leverages(new_bases)
            new_coefficients = new_bases @ targets
            # One candidate at a time, so that the residuals stay in the processor's cache.
            for i, candidate_index in enumerate(batch):
                new_residuals = residuals - new_bases[i].T @ new_coefficients[i]
                errors = scorer.compute_errors(new_residuals, new_leverages[i])
                losses[candidate_index] = errors.sum()
        return losses

    def _build_terms(
        self, terms: np.ndarray, degrees: np.ndarray, columns: np.ndarray, max_degree: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Multiply the existing `terms` by the univariate functions of each of `columns`.

        The columns must be all periodic or all not periodic.

        Returns
        -------
        new_terms : ndarray of shape (len(columns), n_new_terms, n_rows)
            The products of at most the total degree `max_degree`.
        new_degrees : ndarray of shape (n_new_terms,)
        """
        x = self.values[columns, None]
        function_degrees = np.arange(1, max_degree + 1)
        if self.is_periodic[columns[0]]:
            angles = function_degrees[:, None] * x
            functions = np.hstack([np.cos(angles), np.sin(angles)])
            function_degrees = np.tile(function_degrees, 2)
        else:
            chebyshev = [np.ones_like(x), np.tanh(x / TANH_SCALE)]
            for _ in range(max_degree - 1):
                chebyshev.append(2 * chebyshev[1] * chebyshev[-1] - chebyshev[-2])
            functions = np.hstack([x, *chebyshev[2:]])
        product_degrees = function_degrees[:, None] + degrees
        function_ids, term_ids = np.nonzero(product_degrees <= max_degree)
        return functions[:, function_ids] * terms[term_ids], product_degrees[function_ids, term_ids]


class LeaveOneOutScorer(NamedTuple):
    """Converts residuals to bounded leave-one-out errors.

    The error of a column is at most that of predicting 0. Otherwise, selecting a noise column would
    appear to gain what the regression loses on it. The error of a row is bounded too, so that a few
    extreme rows do not decide the selection.
    """

    max_row_errors: np.ndarray
    max_column_errors: np.ndarray

    @classmethod
    def from_targets(cls, targets: np.ndarray) -> LeaveOneOutScorer:
        row_squares = np.einsum("ij,ij->i", targets, targets)
        return cls(
            max_row_errors=row_squares + row_squares.mean(),
            max_column_errors=np.einsum("ij,ij->j", targets, targets),
        )

    def compute_errors(self, residuals: np.ndarray, leverages: np.ndarray) -> np.ndarray:
        """Return the mean squared error of each column. `residuals` is overwritten."""
        squares = np.square(residuals, out=residuals)
        row_squares = squares @ np.ones(squares.shape[1])  # Faster than a sum along the rows.
        complements = np.maximum(1 - leverages, MIN_LEVERAGE_COMPLEMENT)
        max_inflations = self.max_row_errors / (row_squares + 1e-300)
        inflations = np.minimum(1 / complements**2, max_inflations)
        return np.minimum(inflations @ squares, self.max_column_errors) / len(squares)


def _compute_penalties(degrees: np.ndarray, row_count: int) -> np.ndarray:
    return LINEAR_RIDGE_PENALTY * RIDGE_GROWTH_PER_DEGREE ** (degrees - 1) * row_count
