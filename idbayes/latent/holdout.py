"""The validation errors of linear and curved models with each number of components.

A row that is projected onto a model fits part of its own noise, so its reconstruction error falls
with every component. The number of components is therefore validated on entries: the coordinates
of a validation row are computed from most of its columns, and the hidden columns are predicted.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from idbayes.latent.isomap_initialization import IsomapInitializer
from idbayes.latent.principal_surface import (
    Smoothness,
    Surface,
    compute_prior_weight,
    fit_principal_surface,
)
from idbayes.linalg.pca import compute_leading_axes
from idbayes.neighbors.indexes import find_nearest_rows
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import run_in_parallel

VALIDATION_FRACTION = 0.2
MAX_VALIDATION_ROWS = 400
COLUMN_FOLD_COUNT = 10
# Each validation row takes part in enough folds to have this many entries predicted.
MIN_PREDICTED_ENTRIES = 30

# A curved model is fitted to the scores on this many principal components.
CURVED_SUBSPACE_DIMENSION = 48
MIN_CURVED_TRAINING_ROWS = 40
MAX_CURVED_TRAINING_ROWS = 1000
# Each initialization gets a short trial fit, and the best one gets the full fit.
TRIAL_RBF_COUNT = 150
TRIAL_ITERATIONS = 2
FULL_FIT_ITERATIONS = 6
SMOOTHNESS_CANDIDATES = (
    Smoothness(width=1.2, ridge=1e-5),
    Smoothness(width=2.0, ridge=1e-7),
    Smoothness(width=2.0, ridge=1e-4),
)
# Factors on the trial errors of PCA, Isomap, cut Isomap and polar coordinates. They break ties in
# favor of Isomap, whose coordinates are the easiest to interpret.
INITIALIZATION_PENALTIES = (1.02, 1.0, 1.03, 1.05)
# In the neighbor search, shrinkage leaves each component at least this fraction of its variance.
MIN_RETAINED_VARIANCE_FRACTION = 0.01

# Bounds on the ratio of the curved model's error to the linear model's. A curved model is accepted
# if both its errors are below the first bound, or its reconstruction error is below the second.
MAX_ERROR_RATIO = 0.98
MAX_RECONSTRUCTION_ERROR_RATIO = 0.75
# A distorted model is accepted only if one of its errors is below these stricter bounds.
MAX_DISTORTED_PREDICTION_ERROR_RATIO = 0.9
MAX_DISTORTED_RECONSTRUCTION_ERROR_RATIO = MAX_RECONSTRUCTION_ERROR_RATIO**2

# A pair of neighbors is distorted if its distance in coordinates exceeds its distance in the data
# by this factor.
MAX_NEIGHBOR_STRETCH = 3
DISTORTION_NEIGHBOR_COUNT = 5
# The discontinuity of a closed manifold distorts a few percent of the pairs. A surface with fewer
# coordinates than the data has dimensions distorts far more.
MAX_DISTORTED_FRACTION = 0.1


class ValidationErrors(NamedTuple):
    """The squared errors of each validation row, as fractions of the variance.

    Attributes
    ----------
    prediction : ndarray
        The error in the row's hidden entries, which are predicted from its other entries.
    reconstruction : ndarray
        The error of the complete row after its projection onto the model.
    """

    prediction: np.ndarray
    reconstruction: np.ndarray


class CurvedFit(NamedTuple):
    """A principal surface and its validation errors.

    `is_distorted` is true if the surface winds through data of a higher dimension, so that
    neighboring rows have distant coordinates.
    """

    surface: Surface
    smoothness: Smoothness
    errors: ValidationErrors
    is_distorted: bool


class ColumnFold(NamedTuple):
    """The validation rows at `row_indices` have the columns in the mask `is_hidden` predicted."""

    row_indices: np.ndarray
    is_hidden: np.ndarray


@dataclass(frozen=True, eq=False)
class Holdout:
    """A split into training and validation rows, with the PCA of the training rows.

    Attributes
    ----------
    training_scores : ndarray of shape (n_training_rows, n_components)
    components : ndarray of shape (n_columns, n_components)
    validation_rows : ndarray of shape (n_validation_rows, n_columns)
        Centered by the mean of the training rows.
    total_variance : float
        The variance of the training rows, summed over the columns.
    """

    training_scores: np.ndarray
    components: np.ndarray
    validation_rows: np.ndarray
    total_variance: float

    @classmethod
    def from_rows(cls, rows: np.ndarray, max_components: int) -> Holdout:
        """Hold out the last of the shuffled `rows`, and fit PCA to the others."""
        validation_count = int(np.clip(VALIDATION_FRACTION * len(rows), 1, MAX_VALIDATION_ROWS))
        training_rows, validation_rows = np.split(rows, [-validation_count])
        mean = training_rows.mean(axis=0)
        centered = training_rows - mean
        components = compute_leading_axes(centered, max_components)
        total_variance = np.vdot(centered, centered) / len(centered)
        return cls(
            training_scores=centered @ components,
            components=components,
            validation_rows=validation_rows - mean,
            total_variance=float(total_variance) + 1e-300,
        )

    @property
    def column_count(self) -> int:
        return self.validation_rows.shape[1]

    @cached_property
    def linear_errors(self) -> ValidationErrors:
        """The errors of PCA. Column ``d - 1`` of each array is for `d` components."""
        squared_norms = np.vecdot(self.validation_rows, self.validation_rows)[:, None]
        squared_residuals = squared_norms - (self._validation_scores**2).cumsum(axis=1)
        return ValidationErrors(
            prediction=self.compute_linear_prediction_errors(),
            reconstruction=squared_residuals.clip(0) / squared_norms.mean(),
        )

    @cached_property
    def baseline_errors(self) -> np.ndarray:
        """The error of each row if its hidden entries are predicted by the column means."""
        hidden_squares = self._sum_hidden_squares()
        return hidden_squares / (hidden_squares.mean() + 1e-300)

    def compute_linear_prediction_errors(
        self, column_scales: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Return the prediction error of PCA for each validation row and number of components.

        Each column's error is multiplied by its entry of `column_scales` before it is squared. The
        scores are ridge regressions on the visible columns. One Cholesky factor per fold serves
        every number of components, since its leading blocks are the factors of the smaller models.
        """
        column_count, component_count = self.components.shape
        variances = self.training_scores.var(axis=0) + 1e-14 * self.total_variance
        residual_dimensions = (column_count - 1 - np.arange(component_count)).clip(1)
        noise_variances = (self.total_variance - variances.cumsum()).clip(0) / residual_dimensions
        scales = np.broadcast_to(column_scales, column_count)

        error_changes = np.zeros((len(self.validation_rows), component_count))
        for row_indices, is_hidden in self._folds:
            ridge = compute_prior_weight(is_hidden.mean()) * noise_variances / variances + 1e-9
            gram = np.diag(1 + ridge) - self.components[is_hidden].T @ self.components[is_hidden]
            basis = np.linalg.inv(np.linalg.cholesky(gram)) @ self.components.T
            rows = self.validation_rows[row_indices]
            scores = (rows * ~is_hidden) @ basis.T

            # Expand |scores @ hidden_basis - targets|^2 into the term that each component adds.
            targets = rows[:, is_hidden] * scales[is_hidden]
            hidden_basis = basis[:, is_hidden] * scales[is_hidden]
            overlap = hidden_basis @ hidden_basis.T
            quadratic_terms = scores @ (np.triu(overlap) + np.triu(overlap, 1))
            increments = scores * (quadratic_terms - 2 * targets @ hidden_basis.T)
            error_changes[row_indices] += increments.cumsum(axis=1)

        hidden_squares = self._sum_hidden_squares(column_scales)
        return (hidden_squares[:, None] + error_changes) / (hidden_squares.mean() + 1e-300)

    def fit_curved_model(self, d: int) -> CurvedFit | None:
        """Fit a principal surface with `d` coordinates.

        Returns None if there are too few rows or columns, or if the surface does not lower the
        validation errors of PCA enough.
        """
        has_enough_rows = len(self.training_scores) >= MIN_CURVED_TRAINING_ROWS
        if not has_enough_rows or d >= self._subspace_components.shape[1]:
            return None
        Z = self._select_initialization(d)
        smoothness = self._select_smoothness(Z)
        surface = fit_principal_surface(
            Z, self._curved_training_scores, smoothness, max_iterations=FULL_FIT_ITERATIONS
        )
        errors = ValidationErrors(
            prediction=self._compute_prediction_errors(surface),
            reconstruction=self._compute_reconstruction_errors(surface),
        )
        is_distorted = self._compute_distorted_fraction(surface) > MAX_DISTORTED_FRACTION
        if not self._is_better_than_linear(errors, d, is_distorted):
            return None
        return CurvedFit(
            surface=surface, smoothness=smoothness, errors=errors, is_distorted=is_distorted
        )

    def _select_initialization(self, d: int) -> np.ndarray:
        """Fit each initialization briefly, and return the coordinates of the best fit."""

        def run_trial(Z: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
            surface = fit_principal_surface(
                Z[:MAX_CURVED_TRAINING_ROWS],
                self._curved_training_scores,
                SMOOTHNESS_CANDIDATES[0],
                max_iterations=TRIAL_ITERATIONS,
                max_rbf_count=TRIAL_RBF_COUNT,
            )
            error = self._compute_reconstruction_errors(surface).mean()
            return error * (penalty + self._compute_distorted_fraction(surface)), surface.anchors

        # Fill the caches first, so that the trials do not each compute them on their own thread.
        initializer, _ = run_in_parallel(
            lambda: self._initializer, lambda: (self._training_neighbors, self.linear_errors)
        )
        initializations = initializer.generate_initializations(d)
        trials = [
            partial(run_trial, Z, penalty)
            for Z, penalty in zip(initializations, INITIALIZATION_PENALTIES, strict=True)
        ]
        _, best_coordinates = min(run_in_parallel(*trials), key=lambda trial: trial[0])
        return best_coordinates

    def _select_smoothness(self, Z: np.ndarray) -> Smoothness:
        """Return the candidate with the least reconstruction error, given the coordinates `Z`."""

        def compute_error(smoothness: Smoothness) -> float:
            surface = Surface.fit(Z, self._curved_training_scores, smoothness)
            return self._compute_reconstruction_errors(surface).mean()

        tasks = [partial(compute_error, smoothness) for smoothness in SMOOTHNESS_CANDIDATES]
        return SMOOTHNESS_CANDIDATES[np.argmin(run_in_parallel(*tasks))]

    def _is_better_than_linear(self, errors: ValidationErrors, d: int, is_distorted: bool) -> bool:
        """Return whether the `errors` of a surface are sufficiently below those of PCA."""
        linear = self.linear_errors
        prediction_ratio = errors.prediction.mean() / linear.prediction[:, d - 1].mean()
        reconstruction_ratio = errors.reconstruction.mean() / linear.reconstruction[:, d - 1].mean()
        if is_distorted:
            return (
                prediction_ratio < MAX_DISTORTED_PREDICTION_ERROR_RATIO
                or reconstruction_ratio < MAX_DISTORTED_RECONSTRUCTION_ERROR_RATIO
            )
        # With few columns, the visible ones do not determine a row's position on the surface, so a
        # much lower reconstruction error is sufficient alone.
        if reconstruction_ratio < MAX_RECONSTRUCTION_ERROR_RATIO:
            return True
        return reconstruction_ratio < MAX_ERROR_RATIO and prediction_ratio < MAX_ERROR_RATIO

    def _compute_distorted_fraction(self, surface: Surface) -> float:
        """Return the fraction of neighbor pairs that `surface` maps to distant coordinates."""
        Z = surface.anchors @ surface.compute_isometric_map(surface.anchors)
        data_distances, neighbor_indices = self._training_neighbors
        coordinate_distances = np.linalg.norm(Z[:, None] - Z[neighbor_indices], axis=2)
        return float((coordinate_distances > MAX_NEIGHBOR_STRETCH * data_distances).mean())

    def _compute_reconstruction_errors(self, surface: Surface) -> np.ndarray:
        """Return each validation row's error, including its part outside the surface's subspace."""
        scores = self._validation_scores[:, :CURVED_SUBSPACE_DIMENSION]
        squared_norms = np.vecdot(self.validation_rows, self.validation_rows)
        error_outside = squared_norms - (scores**2).sum(axis=1)
        error_inside = ((scores - surface.evaluate(surface.project(scores))) ** 2).sum(axis=1)
        return (error_outside + error_inside) / squared_norms.mean()

    def _compute_prediction_errors(self, surface: Surface) -> np.ndarray:
        """Return each validation row's error in its hidden entries.

        Restricted to the visible columns, the components are not orthonormal. They are
        orthonormalized for each fold, so that the projection stays in the small subspace.
        """
        components = self._subspace_components
        errors = np.zeros(len(self.validation_rows))
        for row_indices, is_hidden in self._folds:
            hidden_gram = components[is_hidden].T @ components[is_hidden]
            eigenvalues, eigenvectors = np.linalg.eigh(np.eye(len(hidden_gram)) - hidden_gram)
            singular_values = np.sqrt(eigenvalues.clip(1e-12))
            visible_surface = surface.map_columns(eigenvectors * singular_values)
            rows = self.validation_rows[row_indices]
            visible_scores = (rows * ~is_hidden) @ components @ (eigenvectors / singular_values)
            Z = visible_surface.project(visible_scores, missing_fraction=is_hidden.mean())
            predictions = surface.evaluate(Z) @ components[is_hidden].T
            errors[row_indices] += ((rows[:, is_hidden] - predictions) ** 2).sum(axis=1)
        return errors / (self._sum_hidden_squares().mean() + 1e-300)

    def _sum_hidden_squares(self, column_scales: np.ndarray | float = 1.0) -> np.ndarray:
        """Return each validation row's sum of squares over its hidden entries in all folds."""
        squares = (self.validation_rows * column_scales) ** 2
        totals = np.zeros(len(squares))
        for row_indices, is_hidden in self._folds:
            totals[row_indices] += squares[row_indices] @ is_hidden
        return totals

    @cached_property
    def _folds(self) -> list[ColumnFold]:
        """The folds of columns. Each row is in as few as `MIN_PREDICTED_ENTRIES` requires."""
        row_count, column_count = self.validation_rows.shape
        fold_count = min(COLUMN_FOLD_COUNT, column_count)
        column_fold_ids = np.random.default_rng(0).permutation(column_count) % fold_count
        folds_per_row = MIN_PREDICTED_ENTRIES * fold_count / column_count
        folds = []
        for fold_id in range(fold_count):
            is_in_fold = (np.arange(row_count) - fold_id) % fold_count < folds_per_row
            if is_in_fold.any():
                folds.append(ColumnFold(np.flatnonzero(is_in_fold), column_fold_ids == fold_id))
        return folds

    @property
    def _subspace_components(self) -> np.ndarray:
        return self.components[:, :CURVED_SUBSPACE_DIMENSION]

    @cached_property
    def _subspace_scores(self) -> np.ndarray:
        return np.ascontiguousarray(self.training_scores[:, :CURVED_SUBSPACE_DIMENSION])

    @property
    def _curved_training_scores(self) -> np.ndarray:
        return self._subspace_scores[:MAX_CURVED_TRAINING_ROWS]

    @cached_property
    def _validation_scores(self) -> np.ndarray:
        return self.validation_rows @ self.components

    @cached_property
    def _training_neighbors(self) -> NeighborTable:
        return find_nearest_rows(self._curved_training_scores, DISTORTION_NEIGHBOR_COUNT)

    @cached_property
    def _initializer(self) -> IsomapInitializer:
        """Isomap of the scores after eigenvalue shrinkage, so that noise does not set neighbors.

        If the subspace omits some dimensions, the variance of its last component is taken as noise.
        """
        variances = self._subspace_scores.var(axis=0) + 1e-300
        noise_variance = variances[-1] if len(variances) < self.column_count else 0
        retained_fractions = (1 - noise_variance / variances).clip(MIN_RETAINED_VARIANCE_FRACTION)
        return IsomapInitializer.fit(self._subspace_scores * np.sqrt(retained_fractions))
