"""The fitted model of an `Embedding`: a principal surface, its output coordinates and its noise.

There are two kinds of coordinates. The surface's own, `Z`, are in units of its radial basis
functions. The output coordinates are a linear map of them: centered, uncorrelated, and isometric on
average. Rows are in the units of `ColumnWeights`, with NaN for a missing value.
"""

from dataclasses import dataclass

import numpy as np

from idbayes.latent.holdout import CURVED_SUBSPACE_DIMENSION
from idbayes.latent.model_selection import ComponentSearch
from idbayes.latent.principal_surface import Surface, fit_principal_surface
from idbayes.latent.rotation import compute_loading_signs
from idbayes.linalg.pca import compute_leading_axes
from idbayes.validation.resources import make_batches

# A complete row is projected within a subspace of principal components. For a linear surface, it
# has at least this many dimensions more than the surface.
EXTRA_SUBSPACE_DIMENSIONS = 16
# The subspace of the final curved surface, which is larger than the one used in validation.
FINAL_SUBSPACE_DIMENSION = 2 * CURVED_SUBSPACE_DIMENSION
MAX_CURVED_ROW_COUNT = 4000
FINAL_FIT_ITERATIONS = 5
MAX_ANCHOR_COUNT = 3000
# The residual variances and the columns' standard deviations are estimated from this many rows.
NOISE_SAMPLE_SIZE = 1000
# The memory budget of one intermediate array, in entries.
MAX_BATCH_ENTRIES = 2**21


@dataclass(frozen=True, eq=False)
class CoordinateSystem:
    """A surface with `d` coordinates, and the map from them to the output coordinates.

    Attributes
    ----------
    surface : Surface
    subspace : ndarray of shape (n_columns, n_subspace_dimensions)
        The orthonormal principal components within which complete rows are projected.
    origin : ndarray of shape (d,)
    output_map : ndarray of shape (d, d)
        The output coordinates are ``(Z - origin) @ output_map``.
    output_std : ndarray of shape (d,)
        The standard deviation of each output coordinate.
    residual_variances : ndarray of shape (n_columns,)
        The mean squared distance of the training rows from the surface, in each column.
    loadings : ndarray of shape (n_columns, d)
        As `Embedding.loadings_`.
    """

    surface: Surface
    subspace: np.ndarray
    origin: np.ndarray
    output_map: np.ndarray
    output_std: np.ndarray
    residual_variances: np.ndarray
    loadings: np.ndarray

    @classmethod
    def fit(
        cls,
        rows: np.ndarray,
        *,
        observed_mask: np.ndarray,
        d: int,
        search: ComponentSearch,
        output_scale: float,
    ) -> CoordinateSystem:
        """Refit the model that `search` validated for `d` components, on the validation rows too.

        Parameters
        ----------
        rows : ndarray of shape (n_rows, n_columns)
            Shuffled, centered and imputed.
        observed_mask : ndarray of bool
            False at the entries of `rows` that were imputed.
        output_scale : float
            The length, in output coordinates, of one unit of `rows`.
        """
        surface, subspace = _fit_final_surface(rows, d, search)
        Z = surface.anchors
        output_map = surface.map_columns(subspace).compute_isometric_map(Z) * output_scale
        output_std = (Z @ output_map).std(axis=0) + 1e-150

        sample = rows[:NOISE_SAMPLE_SIZE]
        is_observed = observed_mask[:NOISE_SAMPLE_SIZE]
        residuals = np.where(is_observed, sample - surface.evaluate(Z[: len(sample)]), 0)
        residual_squares = np.einsum("ij,ij->j", residuals, residuals)

        loadings = _compute_loadings(surface, output_map, output_std, sample.std(axis=0))
        signs = compute_loading_signs(loadings)
        return cls(
            surface=surface,
            subspace=subspace,
            origin=Z.mean(axis=0),
            output_map=output_map * signs,
            output_std=output_std,
            residual_variances=residual_squares / is_observed.sum(axis=0).clip(1),
            loadings=loadings * signs,
        )

    @property
    def max_batch_rows(self) -> int:
        """The rows per batch that keep their anchor distances and Jacobians near the budget."""
        column_count, d = self.loadings.shape
        entries_per_row = max(column_count, MAX_ANCHOR_COUNT // 2, d * column_count // 8)
        return max(MAX_BATCH_ENTRIES // entries_per_row, 1)

    def compute_coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Return the output coordinates of `rows`."""
        return (self._project_rows(rows) - self.origin) @ self.output_map

    def reconstruct_rows(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the points of the surface at the output `coordinates`."""
        Z = coordinates @ np.linalg.inv(self.output_map) + self.origin
        entries_per_row = sum(self.surface.weights.shape)
        batches = make_batches(len(Z), MAX_BATCH_ENTRIES / entries_per_row)
        return np.vstack([self.surface.evaluate(Z[batch]) for batch in batches])

    def denoise_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the point of the surface that is nearest to each of `rows`."""
        return self.surface.evaluate(self._project_rows(rows))

    def compute_standard_errors(self, rows: np.ndarray) -> np.ndarray:
        """Return the standard errors of the output coordinates of `rows`.

        They are the sandwich estimate for least squares on the observed entries, with a normal
        prior on the coordinates and a different noise variance in each column.
        """
        column_count, d = self.loadings.shape
        noise_variances = self.residual_variances * column_count / max(column_count - d, 1)
        jacobians = (
            self.surface.compute_jacobians(self._project_rows(rows)) * ~np.isnan(rows)[:, None]
        )
        jacobians = np.linalg.inv(self.output_map) @ jacobians
        ridge = np.diag((noise_variances.mean() + 1e-12) / self.output_std**2)
        inverse_hessians = np.linalg.inv(jacobians @ jacobians.mT + ridge)
        noise_terms = (jacobians * noise_variances) @ jacobians.mT
        gradient_covariances = noise_terms + ridge**2 * self.output_std**2
        covariances = inverse_hessians @ gradient_covariances @ inverse_hessians
        return np.sqrt(covariances.diagonal(axis1=1, axis2=2))

    def compute_outlier_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's distance from the surface, over the training rows' RMS distance."""
        squared_distances = np.nansum((rows - self.denoise_rows(rows)) ** 2, axis=1)
        expected_squares = ~np.isnan(rows) @ self.residual_variances
        return np.sqrt(squared_distances / (expected_squares + 1e-18))

    def _project_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the surface's own coordinates of `rows`.

        A complete row is projected within `subspace`, which is faster. An incomplete row has no
        principal scores, so it is projected on its observed columns.
        """
        column_count, d = self.loadings.shape
        observed_mask = ~np.isnan(rows)
        is_complete = observed_mask.all(axis=1)
        Z = np.empty((len(rows), d))
        if is_complete.any():
            subspace_surface = self.surface.map_columns(self.subspace)
            Z[is_complete] = subspace_surface.project(rows[is_complete] @ self.subspace)

        incomplete_indices = np.flatnonzero(~is_complete)
        for batch in make_batches(len(incomplete_indices), MAX_BATCH_ENTRIES / (d * column_count)):
            indices = incomplete_indices[batch]
            Z[indices] = self.surface.project(
                np.nan_to_num(rows[indices]),
                observed_mask=observed_mask[indices],
                missing_fraction=1 - observed_mask[indices].mean(axis=1, keepdims=True),
            )
        return Z


def _fit_final_surface(
    rows: np.ndarray, d: int, search: ComponentSearch
) -> tuple[Surface, np.ndarray]:
    """Return the surface of `rows` in all their columns, and the subspace for its projections."""
    curved_fit = search.curved_fits.get(d)
    if curved_fit is None:
        subspace_dimension = max(d + EXTRA_SUBSPACE_DIMENSIONS, CURVED_SUBSPACE_DIMENSION)
        subspace = compute_leading_axes(rows, subspace_dimension)
        surface = Surface.fit(rows @ subspace[:, :d], rows, smoothness=None)
    else:
        rows = rows[:MAX_CURVED_ROW_COUNT]
        subspace = search.holdout.components[:, :FINAL_SUBSPACE_DIMENSION]
        scores = rows @ subspace
        initial_coordinates = curved_fit.surface.project(scores[:, :CURVED_SUBSPACE_DIMENSION])
        subspace_surface = fit_principal_surface(
            initial_coordinates, scores, curved_fit.smoothness, max_iterations=FINAL_FIT_ITERATIONS
        )
        surface = Surface.fit(subspace_surface.anchors, rows, curved_fit.smoothness)
    return surface._replace(anchors=surface.anchors[:MAX_ANCHOR_COUNT]), subspace


def _compute_loadings(
    surface: Surface, output_map: np.ndarray, output_std: np.ndarray, column_std: np.ndarray
) -> np.ndarray:
    """Return the standardized root mean square slopes, with the signs of the mean slopes."""
    sample_size = 1  # The slopes of a linear surface are constant.
    if surface.is_curved:
        sample_size = max(MAX_BATCH_ENTRIES // (2 * len(output_std) * len(column_std)), 1)
    jacobians = surface.compute_jacobians(surface.anchors[:sample_size])
    standardizing_map = np.linalg.inv(output_map) * output_std[:, None]
    slopes = standardizing_map.astype(jacobians.dtype) @ jacobians
    magnitudes = np.sqrt((slopes**2).mean(axis=0)) / (column_std + 1e-150)
    return np.copysign(magnitudes, slopes.mean(axis=0)).T
