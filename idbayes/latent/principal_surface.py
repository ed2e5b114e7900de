"""A principal surface: rows as a smooth function of a few coordinates.

The function is linear plus Gaussian radial basis functions (RBFs). It is fitted by alternating two
steps (Hastie and Stuetzle 1989): ridge regression given the coordinates, and Levenberg-Marquardt
projection given the function. Without RBFs the surface is the linear subspace of PCA.

Throughout, `Y` holds the data rows and `Z` their coordinates on the surface.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from idbayes.linalg.pca import compute_eigenpairs
from idbayes.linalg.ridge import fit_ridge_coefficients

MAX_RBF_COUNT = 300
# With more RBFs than this, a surface of one coordinate would fit the noise.
MAX_CURVE_RBF_COUNT = 50
MIN_ROWS_PER_RBF = 3
# Levenberg-Marquardt steps that project a row, starting from its nearest anchor.
MAX_PROJECTION_STEPS = 6
INITIAL_DAMPING = 0.03
# The damping is multiplied by these factors after an accepted and a rejected step.
ACCEPTED_DAMPING_FACTOR = 0.3
REJECTED_DAMPING_FACTOR = 10
# An iteration has converged when a step changes its loss by less than this fraction.
CONVERGENCE_TOLERANCE = 5e-3
# Over-relaxing each projection step by this factor about halves the number of alternations.
OVER_RELAXATION_FACTOR = 1.5
# The noise variance and the mean metric tensor are estimated from this many rows.
SUBSAMPLE_ROW_COUNT = 300
# The spacing of the RBF centers is the median over at most this many of them.
SPACING_SAMPLE_SIZE = 75
# The logarithm of an RBF is clipped here, which avoids slow subnormal numbers.
MIN_LOG_RBF_VALUE = -40


class Smoothness(NamedTuple):
    """The hyperparameters of the radial basis functions.

    Attributes
    ----------
    width : float
        The standard deviation of an RBF, as a multiple of the spacing of the centers.
    ridge : float
        The ridge penalty on an RBF's weights, per row.
    """

    width: float
    ridge: float


class Surface(NamedTuple):
    """The function ``Y = features(Z) @ weights``. `Z` is centered, in units of the RBFs' width.

    Attributes
    ----------
    weights : ndarray of shape (1 + d + n_centers, n_columns)
        One row for the intercept, for each coordinate and for each RBF.
    centers : ndarray of shape (n_centers, d)
        The centers of the RBFs. A linear surface has none.
    anchors : ndarray of shape (n_anchors, d)
        The coordinates of training rows. A projection starts from the nearest anchor.
    noise_variance : float
        The residual variance per column.
    """

    weights: np.ndarray
    centers: np.ndarray
    anchors: np.ndarray
    noise_variance: float

    @classmethod
    def fit(
        cls,
        Z: np.ndarray,
        Y: np.ndarray,
        smoothness: Smoothness | None,
        max_rbf_count: int = MAX_RBF_COUNT,
    ) -> Surface:
        """Regress the rows `Y` on their coordinates `Z`, which become the anchors.

        The rows must be in random order, since the first rows serve as a sample. The surface is
        linear if `smoothness` is None, and otherwise has at most `max_rbf_count` RBFs.
        """
        row_count, d = Z.shape
        Z = Z - Z.mean(axis=0)
        centers = Z[:0]
        rbf_penalty = 0.0
        if smoothness is not None:
            rbf_limit = MAX_CURVE_RBF_COUNT if d == 1 else MAX_RBF_COUNT
            rbf_count = min(max_rbf_count, row_count // MIN_ROWS_PER_RBF, rbf_limit)
            center_indices, spacing = _select_centers(Z, rbf_count)
            Z = Z / (smoothness.width * spacing)
            centers = Z[center_indices]
            rbf_penalty = smoothness.ridge * row_count

        features = _compute_features(Z, centers)
        # The linear terms get only enough penalty to keep the system nonsingular.
        linear_penalties = 1e-9 * (features[:, : d + 1] ** 2).sum(axis=0) + 1e-30
        penalties = np.append(linear_penalties, np.full(len(centers), rbf_penalty))
        weights = fit_ridge_coefficients(features.T, penalties, Y)

        residuals = Y[:SUBSAMPLE_ROW_COUNT] - features[:SUBSAMPLE_ROW_COUNT] @ weights
        noise_variance = _compute_squared_norms(residuals).mean() / max(Y.shape[1] - d, 1)
        return cls(
            weights=weights, centers=centers, anchors=Z, noise_variance=float(noise_variance)
        )

    @property
    def is_curved(self) -> bool:
        return len(self.centers) > 0

    def evaluate(self, Z: np.ndarray) -> np.ndarray:
        """Return the points of the surface at the coordinates `Z`."""
        return _compute_features(Z, self.centers) @ self.weights

    def map_columns(self, matrix: np.ndarray) -> Surface:
        """Return the surface whose points are those of this one, times `matrix`."""
        return self._replace(weights=self.weights @ matrix)

    def compute_jacobians(self, Z: np.ndarray) -> np.ndarray:
        """Return the derivatives at the coordinates `Z`, with shape (len(Z), d, n_columns)."""
        features = _compute_features(Z, self.centers)
        return self._evaluate_jacobians(features, self._build_jacobian_weights())

    def project(
        self,
        Y: np.ndarray,
        observed_mask: np.ndarray | None = None,
        missing_fraction: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return the coordinates of the point of the surface that is nearest to each row.

        Parameters
        ----------
        Y : ndarray of shape (n_rows, n_columns)
            The rows, without NaN.
        observed_mask : ndarray of bool, optional
            The entries of `Y` over which the distance is measured. By default, all of them.
        missing_fraction : float or ndarray of shape (n_rows, 1)
            The fraction of each row that is missing, which sets the weight of a normal prior on
            its coordinates.
        """
        anchor_variances = self.anchors.var(axis=0) + 1e-30
        prior_precision = self.noise_variance / anchor_variances
        prior_precision = prior_precision * compute_prior_weight(missing_fraction)
        if self.is_curved:
            return self.refine_coordinates(
                Y,
                self.anchors[self._find_nearest_anchors(Y, observed_mask)],
                max_steps=MAX_PROJECTION_STEPS,
                observed_mask=observed_mask,
                prior_precision=prior_precision,
            )
        if observed_mask is None:
            intercept = self.weights[0]
            slopes = self.weights[1:]
            gram = slopes @ slopes.T + np.diag(prior_precision)
            return (Y - intercept) @ np.linalg.lstsq(gram, slopes)[0].T
        # On a linear surface, one undamped step is the exact solution.
        return self.refine_coordinates(
            Y,
            np.zeros((len(Y), self.anchors.shape[1])),
            max_steps=1,
            observed_mask=observed_mask,
            prior_precision=prior_precision,
            initial_damping=0.0,
        )

    def refine_coordinates(
        self,
        Y: np.ndarray,
        Z: np.ndarray,
        *,
        max_steps: int,
        observed_mask: np.ndarray | None = None,
        prior_precision: np.ndarray | float = 0.0,
        initial_damping: float = INITIAL_DAMPING,
    ) -> np.ndarray:
        """Return the coordinates `Z` of the rows `Y` after Levenberg-Marquardt steps.

        A row's loss is its squared residual over `observed_mask`, plus ``prior_precision * Z**2``.
        Each row has its own damping, accepts only the steps that lower its loss, and stops when it
        has converged or has taken `max_steps`.
        """
        Z = Z.copy()
        active_rows = np.arange(len(Z))
        jacobian_weights = self._build_jacobian_weights()
        precisions = np.broadcast_to(prior_precision, Z.shape)
        dampings = np.full(len(Z), initial_damping)

        def evaluate_loss(
            rows: np.ndarray, coordinates: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Return the features, the residuals and the loss of `rows` at `coordinates`."""
            features = _compute_features(coordinates, self.centers)
            residuals = Y[rows] - features @ self.weights
            if observed_mask is not None:
                residuals = residuals * observed_mask[rows]
            penalties = (precisions[rows] * coordinates**2).sum(axis=1)
            return features, residuals, _compute_squared_norms(residuals) + penalties

        features, residuals, losses = evaluate_loss(active_rows, Z)
        for step_number in range(1, max_steps + 1):
            jacobians = self._evaluate_jacobians(features, jacobian_weights)
            if observed_mask is not None:
                jacobians = jacobians * observed_mask[active_rows, None]
            data_gradients = np.vecdot(jacobians, residuals.astype(jacobians.dtype)[:, None])
            negative_gradients = data_gradients - precisions[active_rows] * Z[active_rows]
            steps = _solve_damped_steps(
                jacobians, negative_gradients, precisions[active_rows], dampings
            )
            new_features, new_residuals, new_losses = evaluate_loss(
                active_rows, Z[active_rows] + steps
            )
            is_accepted = new_losses < losses
            Z[active_rows[is_accepted]] += steps[is_accepted]

            predicted_decreases = (steps * negative_gradients).sum(axis=1)
            is_active = predicted_decreases > CONVERGENCE_TOLERANCE * losses
            if step_number == max_steps or not is_active.any():
                break
            features[is_accepted] = new_features[is_accepted]
            residuals[is_accepted] = new_residuals[is_accepted]
            losses[is_accepted] = new_losses[is_accepted]
            dampings *= np.where(is_accepted, ACCEPTED_DAMPING_FACTOR, REJECTED_DAMPING_FACTOR)

            active_rows = active_rows[is_active]
            features = features[is_active]
            residuals = residuals[is_active]
            losses = losses[is_active]
            dampings = dampings[is_active]
        return Z

    def compute_isometric_map(self, Z: np.ndarray) -> np.ndarray:
        """Return the (d, d) matrix `M` for which ``Z @ M`` is isometric on average.

        The columns of ``Z @ M`` are uncorrelated and in descending order of variance, and the mean
        metric tensor of the surface in those coordinates is the identity.
        """
        sample_size = SUBSAMPLE_ROW_COUNT if self.is_curved else 1
        jacobians = self.compute_jacobians(Z[:sample_size]).astype(float)
        mean_metric = (jacobians @ jacobians.mT).mean(axis=0)
        eigenvalues, eigenvectors = np.linalg.eigh(mean_metric)
        metric_root = eigenvectors * np.sqrt(eigenvalues.clip(1e-14 * eigenvalues[-1] + 1e-300))
        isometric = (Z - Z.mean(axis=0)) @ metric_root
        _, rotation = compute_eigenpairs(isometric.T @ isometric)
        return metric_root @ rotation

    def _find_nearest_anchors(self, Y: np.ndarray, observed_mask: np.ndarray | None) -> np.ndarray:
        """Return the index of the anchor nearest to each row, over its observed entries."""
        anchor_points = self.evaluate(self.anchors).astype(np.float32)
        if observed_mask is None:
            anchor_norms = (anchor_points**2).sum(axis=1)
        else:
            anchor_norms = observed_mask @ (anchor_points**2).T
            Y = Y * observed_mask
        return (anchor_norms - 2 * Y.astype(np.float32) @ anchor_points.T).argmin(axis=1)

    def _build_jacobian_weights(self) -> np.ndarray:
        """Return the matrix whose product with the features gives every term of the Jacobians.

        With RBFs ``phi_k``, centers ``c_k`` and weights ``w_k``, the derivative along ``z_j`` is
        ``slope_j + sum_k(c_kj phi_k w_k) - z_j sum_k(phi_k w_k)``. Block 0 of the product is the
        last sum, and block j is the first two terms.

        That product dominates the time of a curved fit, and single precision is sufficient for a
        search direction.
        """
        feature_count, column_count = self.weights.shape
        d = self.centers.shape[1]
        dtype = np.float32 if self.is_curved else np.float64
        blocks = np.zeros((feature_count, d + 1, column_count), dtype)
        blocks[0, 1:] = self.weights[1 : d + 1]
        blocks[d + 1 :, 0] = self.weights[d + 1 :]
        blocks[d + 1 :, 1:] = self.centers[..., None].astype(dtype) * blocks[d + 1 :, :1]
        return blocks.reshape(feature_count, -1)

    def _evaluate_jacobians(self, features: np.ndarray, jacobian_weights: np.ndarray) -> np.ndarray:
        """Return the Jacobians from `features` and the result of `_build_jacobian_weights`."""
        features = features.astype(jacobian_weights.dtype)
        d = self.centers.shape[1]
        blocks = (features @ jacobian_weights).reshape(len(features), d + 1, -1)
        return blocks[:, 1:] - features[:, 1 : d + 1, None] * blocks[:, :1]


def compute_prior_weight(missing_fraction: np.ndarray | float) -> np.ndarray:
    """Return the weight of the prior on a row's coordinates, from 0 to 1.

    A complete row is reconstructed best without the prior. A row that is at least half missing
    gets the full prior.
    """
    return np.minimum(2 * missing_fraction, 1)


def fit_principal_surface(
    Z: np.ndarray,
    Y: np.ndarray,
    smoothness: Smoothness,
    *,
    max_iterations: int,
    max_rbf_count: int = MAX_RBF_COUNT,
) -> Surface:
    """Alternate between fitting the surface and projecting `Y`, from the initial coordinates `Z`.

    The iteration ends when the noise variance has converged, or after `max_iterations`.
    """
    surface = Surface.fit(Z, Y, smoothness, max_rbf_count)
    for _ in range(max_iterations):
        projected = surface.refine_coordinates(Y, surface.anchors, max_steps=1)
        Z = surface.anchors + OVER_RELAXATION_FACTOR * (projected - surface.anchors)
        previous_variance = surface.noise_variance
        surface = Surface.fit(Z @ surface.compute_isometric_map(Z), Y, smoothness, max_rbf_count)
        variance_change = abs(surface.noise_variance - previous_variance)
        if variance_change < CONVERGENCE_TOLERANCE * previous_variance:
            break
    return surface


def _solve_damped_steps(
    jacobians: np.ndarray,
    negative_gradients: np.ndarray,
    prior_precisions: np.ndarray,
    dampings: np.ndarray,
) -> np.ndarray:
    """Solve the damped Gauss-Newton equations of each row, and return the steps."""
    hessians = np.vecdot(jacobians[:, :, None], jacobians[:, None]).astype(float)
    diagonals = np.einsum("nii->ni", hessians)  # A writable view.
    diagonals += (
        prior_precisions
        + (dampings[:, None] + 1e-10) * diagonals
        + 1e-14 * diagonals.max()
        + 1e-300
    )
    return np.linalg.solve(hessians, negative_gradients[..., None])[..., 0]


def _compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)


def _compute_features(Z: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the design matrix: a column of ones, the coordinates `Z`, and the value of each RBF.

    One matrix product gives every exponent, as ``-|c|^2 / 2 + z @ c - |z|^2 / 2``.
    """
    d = Z.shape[1]
    ones = np.ones((len(Z), 1))
    center_terms = np.zeros((d + 2, d + 1 + len(centers)))
    center_terms[:, d + 1 :] = np.vstack(
        [-_compute_squared_norms(centers) / 2, centers.T, np.ones(len(centers))]
    )
    point_terms = np.hstack([ones, Z, -_compute_squared_norms(Z)[:, None] / 2])
    features = point_terms @ center_terms
    features.clip(MIN_LOG_RBF_VALUE, 0, out=features)
    np.exp(features, out=features)
    features[:, :1] = ones
    features[:, 1 : d + 1] = Z
    return features


def _select_centers(Z: np.ndarray, center_count: int) -> tuple[np.ndarray, float]:
    """Select the RBF centers among the first ``1.5 * center_count`` rows of `Z`.

    The candidates that are closest to an earlier candidate are dropped.

    Returns
    -------
    center_indices : ndarray of int
    spacing : float
        The median distance from a center to its ``2 * d``-th nearest center.
    """
    candidates = Z[: center_count * 3 // 2]
    squared_distances = cdist(candidates, candidates, "sqeuclidean")
    is_earlier = np.tri(len(candidates), k=-1, dtype=bool)
    nearest_earlier = squared_distances.min(axis=1, where=is_earlier, initial=np.inf)
    center_indices = np.sort(np.argsort(-nearest_earlier)[:center_count])

    neighbor_rank = min(2 * Z.shape[1], center_count - 1)
    sample_indices = center_indices[:: center_count // SPACING_SAMPLE_SIZE + 1]
    between_centers = squared_distances[sample_indices][:, center_indices]
    squared_spacings = np.partition(between_centers, neighbor_rank)[:, neighbor_rank]
    min_squared_spacing = 1e-6 * _compute_squared_norms(candidates).mean()
    spacing = np.sqrt(max(np.median(squared_spacings), min_squared_spacing))
    return center_indices, float(spacing) + 1e-150
