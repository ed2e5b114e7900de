"""Summary statistics of a point's neighborhoods at four scales, which the local network reads.

Noise dominates a small neighborhood and curvature a large one, so no single scale shows the
dimension. Each scale gives a local PCA spectrum. The larger scales also give spectra that curvature
does not raise: that of a Gaussian process's gradient, and that of a quadratic regression.

The shipped network was trained on exactly these statistics. After any change to them, run
``python -m training.build_local_network`` with an empty cache.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from idbayes.linalg.pca import compute_eigenpairs
from idbayes.manifold.strata.projection import MAX_AXES, Projection

LOCAL_AXIS_COUNT = 15  # The leading principal axes of a neighborhood that are analyzed.
SPECTRUM_LENGTH = LOCAL_AXIS_COUNT - 1
MAX_REGRESSOR_COUNT = 9  # Nine coordinates have 55 terms of degree up to 2.
MIN_RELATIVE_VARIANCE = 1e-7  # A smaller fraction of the leading variance is rounding error.
GROWTH_ORDERS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)  # Neighbors whose distances are compared.
KERNEL_LENGTH_SCALE = 2.0  # In root-mean-square radii of the neighborhood.
DENSITY_NEIGHBOR_COUNT = 5  # A point's density is measured from this many neighbors.
DENSITY_REFERENCE_COUNT = 8  # It is compared with the densities of this many neighbors.
MAX_ABS_LOG_RATIO = 20
EPSILON = 1e-30


class Scale(NamedTuple):
    """A neighborhood: `sample_size` evenly spaced points of the nearest `neighbor_count`.

    `nugget` is the noise variance of its Gaussian process, or None if it has none.
    """

    neighbor_count: int
    sample_size: int
    nugget: float | None
    has_regression: bool


SCALES = (
    Scale(neighbor_count=20, sample_size=20, nugget=None, has_regression=False),
    Scale(neighbor_count=60, sample_size=60, nugget=1e-4, has_regression=False),
    Scale(neighbor_count=200, sample_size=100, nugget=1e-3, has_regression=True),
    Scale(neighbor_count=700, sample_size=160, nugget=None, has_regression=True),
)


class LocalFeatures(NamedTuple):
    """The network's input for some anchor points.

    Attributes
    ----------
    spectra : ndarray of shape (n_anchors, SPECTRUM_LENGTH, n_spectra)
        Entry `j` of the second axis describes what remains after ``j + 1`` dimensions.
    scalars : ndarray of shape (n_anchors, n_scalars)
    """

    spectra: np.ndarray
    scalars: np.ndarray


class _LocalPCA(NamedTuple):
    """The PCA of each anchor's neighborhood, in units of the leading standard deviation."""

    leading_variance: np.ndarray  # In the data's units, of shape (n_anchors, 1).
    variances: np.ndarray  # Padded to `MAX_AXES`.
    scores: np.ndarray
    anchor_scores: np.ndarray
    anchor_squared_norm: np.ndarray


def compute_local_features(
    scores: np.ndarray, projection: Projection, anchors: np.ndarray
) -> LocalFeatures:
    """Summarize the neighborhoods of the points at the indices `anchors`.

    `scores` holds every point, as `projection` transforms it.
    """
    neighbors, distances = _find_anchor_neighbors(projection.shrink_noise(scores), anchors)
    spectra = []
    leading_variances = []
    scalars = [_compute_distance_growth(distances)]
    for scale in SCALES:
        available_count = min(scale.neighbor_count, neighbors.shape[1])
        sample_size = min(scale.sample_size, available_count)
        ranks = np.arange(sample_size) * available_count // sample_size
        offsets = scores[neighbors[:, ranks]] - scores[anchors, None]
        pca = _fit_local_pca(offsets)
        tail_variances = pca.variances[:, ::-1].cumsum(axis=1)[:, ::-1]
        leading_variances.append(pca.leading_variance)
        scalars.append(np.log(tail_variances[:, [0, LOCAL_AXIS_COUNT]]))
        spectra += _describe_spectrum(np.log(pca.variances))
        spectra.append(_compute_anchor_residuals(pca, tail_variances))
        if scale is SCALES[0]:
            scalars.append(_compute_density_ratios(offsets))
        if scale.nugget is not None:
            spectra += _describe_spectrum(_compute_gradient_spectrum(pca, scale.nugget))
        if scale.has_regression:
            spectra += _compute_regression_spectra(pca)

    # The whole data set, whose leading variance is 1, follows the largest scale.
    scale_ratios = np.diff(np.log(np.hstack(leading_variances)), append=0)
    scalars.append(scale_ratios.clip(-MAX_ABS_LOG_RATIO, MAX_ABS_LOG_RATIO))
    global_spectra, global_scalars = _describe_data_set(projection, len(scores))
    spectra += [np.tile(spectrum, (len(anchors), 1)) for spectrum in global_spectra]
    scalars.append(np.tile(global_scalars, (len(anchors), 1)))
    return LocalFeatures(
        spectra=np.stack([_resize_spectrum(each) for each in spectra], axis=2, dtype=np.float32),
        scalars=np.hstack(scalars, dtype=np.float32),
    )


def _find_anchor_neighbors(
    points: np.ndarray, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of and the distances to each anchor's neighbors, nearest first."""
    distances = cdist(points[anchors], points)
    distances[np.arange(len(anchors)), anchors] = np.inf
    neighbor_count = min(SCALES[-1].neighbor_count, len(points) - 1)
    neighbors = distances.argsort(axis=1)[:, :neighbor_count]
    return neighbors, np.take_along_axis(distances, neighbors, axis=1)


def _compute_distance_growth(distances: np.ndarray) -> np.ndarray:
    """Return the log of the growth of the log distance between successive `GROWTH_ORDERS`."""
    orders = np.minimum(GROWTH_ORDERS, distances.shape[1])
    radii = distances[:, orders - 1] + 1e-4 * distances[:, -1:] + EPSILON
    return np.log(np.diff(np.log(radii)) + 0.01)


def _fit_local_pca(offsets: np.ndarray) -> _LocalPCA:
    """`offsets` holds the vectors from each anchor to its neighbors."""
    center = offsets.mean(axis=1, keepdims=True)
    centered = offsets - center
    eigenvalues, eigenvectors = compute_eigenpairs(centered.mT @ centered / offsets.shape[1])
    leading_variance = eigenvalues[:, :1] + EPSILON
    axes = eigenvectors[..., :LOCAL_AXIS_COUNT] / np.sqrt(leading_variance[..., None])
    variances = _pad_columns(eigenvalues.clip(0) / leading_variance, MAX_AXES)
    return _LocalPCA(
        leading_variance=leading_variance,
        variances=variances + MIN_RELATIVE_VARIANCE,
        scores=centered @ axes,
        anchor_scores=-(center @ axes)[:, 0],
        anchor_squared_norm=np.vecdot(center, center) / leading_variance,
    )


def _describe_spectrum(log_spectrum: np.ndarray) -> list[np.ndarray]:
    """Return the level after each position of a descending spectrum, and the log of its drop."""
    drops = -np.diff(log_spectrum)
    return [log_spectrum[..., 1:], np.log(drops.clip(0) + 0.05)]


def _compute_anchor_residuals(pca: _LocalPCA, tail_variances: np.ndarray) -> np.ndarray:
    """Compare the anchor's distance from the first 1, 2, ... axes with its neighbors' distance."""
    explained = _pad_columns(pca.anchor_scores**2, LOCAL_AXIS_COUNT).cumsum(axis=1)
    residuals = (pca.anchor_squared_norm - explained).clip(0) + MAX_AXES * MIN_RELATIVE_VARIANCE
    return np.log(residuals / tail_variances[:, 1 : LOCAL_AXIS_COUNT + 1]).clip(-6, 6)


def _compute_density_ratios(offsets: np.ndarray) -> np.ndarray:
    """Compare the anchor's squared neighbor distances with two quantiles of its neighbors' own."""
    count = min(DENSITY_NEIGHBOR_COUNT, offsets.shape[1] - 1)
    sorted_distances = np.sort(_compute_squared_distances(offsets)[:, :DENSITY_REFERENCE_COUNT])
    neighbor_spacings = sorted_distances[..., 1 : count + 1].mean(axis=2).clip(0)
    anchor_spacing = np.sort(np.vecdot(offsets, offsets))[:, :count].mean(axis=1, keepdims=True)
    anchor_spacing += EPSILON
    references = np.quantile(neighbor_spacings, [0.2, 0.6], axis=1).T
    return np.log(anchor_spacing / (references + 1e-4 * anchor_spacing)).clip(-MAX_ABS_LOG_RATIO)


def _compute_gradient_spectrum(pca: _LocalPCA, nugget: float) -> np.ndarray:
    """Return the log odds by which the neighbors determine a Gaussian process's gradient.

    The values at points of a manifold determine the gradient along it, and not across it. So the
    odds at the anchor are high in `d` directions, whatever the curvature.
    """
    anchor_count, point_count, axis_count = pca.scores.shape
    radii = np.sqrt(np.vecdot(pca.scores, pca.scores).mean(axis=1) + EPSILON)
    offsets = pca.scores - pca.anchor_scores[:, None]
    offsets /= KERNEL_LENGTH_SCALE * radii[:, None, None]
    kernel = np.exp(-0.5 * _compute_squared_distances(offsets).clip(0, 60))
    anchor_kernel = np.exp(-0.5 * np.vecdot(offsets, offsets))

    # NumPy has no batched triangular solve. The Cholesky factor of this bordered matrix holds the
    # solution in its last rows; their diagonal entries only keep the matrix positive definite.
    size = point_count + axis_count
    bordered = np.zeros((anchor_count, size, size))
    bordered[:, :point_count, :point_count] = kernel
    bordered[:, point_count:, :point_count] = offsets.mT * anchor_kernel[:, None]
    np.einsum("nii->ni", bordered)[:] += np.repeat([nugget, 2.0], [point_count, axis_count])
    whitened = np.linalg.cholesky(bordered)[:, point_count:, :point_count]
    explained = np.linalg.eigvalsh(whitened @ whitened.mT)[:, ::-1].clip(0, 1)
    explained = _pad_columns(explained, LOCAL_AXIS_COUNT)
    return np.log((explained + 1e-5) / (1 - explained + 1e-6))


def _compute_regression_spectra(pca: _LocalPCA) -> list[np.ndarray]:
    """Describe the residuals of quadratic regressions on the first 1, 2, ... local scores."""
    anchor_count, point_count, axis_count = pca.scores.shape
    regressor_count = min(MAX_REGRESSOR_COUNT, axis_count)
    stds = np.sqrt(pca.variances[:, None, :regressor_count] + 1e-4)
    intercept = np.ones((anchor_count, point_count, 1))
    regressors = np.concatenate([intercept, pca.scores[..., :regressor_count] / stds], axis=2)
    # In this order, the terms of the first m scores precede all the others.
    first_factors, second_factors = np.tril_indices(regressor_count + 1)
    terms = regressors[..., first_factors] * regressors[..., second_factors]
    gram = terms.mT @ terms
    np.einsum("nii->ni", gram)[:] += 1e-4 * point_count
    coefficients = np.linalg.solve(np.linalg.cholesky(gram), terms.mT @ pca.scores)

    term_counts = np.arange(1, regressor_count + 2).cumsum()[1:]
    explained = (coefficients**2).cumsum(axis=1)[:, term_counts - 1]
    unexplained = ((pca.scores**2).sum(axis=1, keepdims=True) - explained).clip(0)
    degrees_of_freedom = np.maximum(point_count - term_counts, 1)
    residuals = _pad_columns(unexplained / degrees_of_freedom[:, None], LOCAL_AXIS_COUNT)
    residuals += MIN_RELATIVE_VARIANCE

    log_total = np.log(residuals.sum(axis=2))
    log_largest = np.log(residuals.max(axis=2))
    log_initial_total = np.log(pca.variances.sum(axis=1, keepdims=True))
    # A score that the earlier ones predict is curvature, and not a dimension.
    next_score_residuals = np.diagonal(residuals, offset=1, axis1=1, axis2=2)
    next_score_fractions = next_score_residuals / pca.variances[:, 1 : regressor_count + 1]
    return [
        log_total,
        log_largest,
        np.arcsinh(3 * np.diff(log_total, prepend=log_initial_total)),
        np.arcsinh(3 * np.diff(log_largest, prepend=0)),
        np.arcsinh(3 * np.log(next_score_fractions)),
    ]


def _describe_data_set(
    projection: Projection, point_count: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the spectra and the scalars that describe all the points."""
    axis_count = len(projection.variances)
    log_variances = np.log(_pad_columns(projection.variances, MAX_AXES) + MIN_RELATIVE_VARIANCE)
    spans_all_axes = np.arange(1, SPECTRUM_LENGTH + 1) >= axis_count
    scalars = np.append(log_variances[LOCAL_AXIS_COUNT::4], np.log([point_count, axis_count]))
    return [*_describe_spectrum(log_variances), spans_all_axes], scalars


def _compute_squared_distances(points: np.ndarray) -> np.ndarray:
    """Return the squared distances within each point set of a stack."""
    squared_norms = np.vecdot(points, points)
    squared_distances = -2 * points @ points.mT
    squared_distances += squared_norms[:, None]
    squared_distances += squared_norms[:, :, None]
    return squared_distances


def _pad_columns(values: np.ndarray, column_count: int) -> np.ndarray:
    """Extend the last axis with zeros to `column_count`."""
    padded = np.zeros((*values.shape[:-1], column_count))
    padded[..., : values.shape[-1]] = values
    return padded


def _resize_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Truncate the last axis to `SPECTRUM_LENGTH`, or extend it with its last value."""
    return spectrum[:, np.minimum(np.arange(SPECTRUM_LENGTH), spectrum.shape[1] - 1)]
