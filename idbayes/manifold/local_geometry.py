"""Statistics of the neighborhoods of a few hundred centers: distances, angles and local PCA."""

from typing import NamedTuple

import numpy as np

from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.manifold.tangents import MAX_NEIGHBORHOOD_SIZE, SPECTRUM_LENGTH

# The shipped networks were trained with these values. Changing one requires retraining.
N_CENTERS = 384
N_ANGLE_CENTERS = 160
N_LARGE_CENTERS = 12  # The centers whose neighborhoods have `MAX_NEIGHBORHOOD_SIZE` points.
N_NEIGHBORS = 32  # The neighbors of every center.
N_RADII = 256
DENSITY_RADIUS_INDEX = 15  # The distance to this neighbor, from 0, measures the local density.
LOCAL_PCA_CENTER_COUNTS = {12: 80, N_NEIGHBORS: 32, 128: 6}  # By the number of neighbors.
MIN_ESTIMATE = 0.2
MAX_ESTIMATE = 2000
EPSILON = 1e-9


class NeighborhoodSummary(NamedTuple):
    """The result of `summarize_neighborhoods`.

    Attributes
    ----------
    log_estimates : ndarray
        Classical estimates of log d, each of which is accurate on some kinds of manifold.
    auxiliary_features : ndarray
        Statistics that indicate which estimates are accurate.
    local_spectra : ndarray
        The mean log variance fractions of local PCA, with a row for each neighborhood size.
    large_neighborhoods : ndarray
        For each of a few centers, the indices of itself and its neighbors, nearest first.
    """

    log_estimates: np.ndarray
    auxiliary_features: np.ndarray
    local_spectra: np.ndarray
    large_neighborhoods: np.ndarray


def summarize_neighborhoods(scores: np.ndarray) -> NeighborhoodSummary:
    """Summarize the neighborhoods of evenly spaced rows of `scores`, which must be centered."""
    n_rows = len(scores)
    squared_norms = np.einsum("ij,ij->i", scores, scores)
    centers = select_evenly_spaced_indices(n_rows, N_CENTERS)
    squared_distances = (
        squared_norms[centers, None] + squared_norms - 2 * scores[centers] @ scores.T
    )
    squared_distances[np.arange(len(centers)), centers] = -1  # Each center sorts first.

    small_neighborhoods = np.argpartition(squared_distances, N_NEIGHBORS, axis=1)[
        :, : N_NEIGHBORS + 1
    ]
    order = np.take_along_axis(squared_distances, small_neighborhoods, axis=1).argsort(axis=1)
    small_neighborhoods = np.take_along_axis(small_neighborhoods, order, axis=1)
    large_centers = select_evenly_spaced_indices(len(centers), N_LARGE_CENTERS)
    large_neighborhoods = squared_distances[large_centers].argsort(axis=1)[
        :, :MAX_NEIGHBORHOOD_SIZE
    ]
    squared_radii = np.sort(squared_distances, axis=1)[:, 1 : min(N_RADII + 1, n_rows // 2)]
    log_radii = np.log(squared_radii.clip(1e-15 * squared_norms.mean())) / 2

    members = small_neighborhoods[select_evenly_spaced_indices(len(centers), N_ANGLE_CENTERS)]
    offsets = scores[members[:, 1:]] - scores[members[:, :1]]
    distance_estimates, distance_features = _summarize_distances(log_radii)
    angle_estimates, angle_features = _summarize_angles(offsets @ offsets.mT)
    shape_features = _summarize_global_shape(squared_norms, log_radii, centers)

    local_spectra = []
    for n_neighbors, n_centers in LOCAL_PCA_CENTER_COUNTS.items():
        members = small_neighborhoods if n_neighbors <= N_NEIGHBORS else large_neighborhoods
        selected = select_evenly_spaced_indices(len(members), n_centers)
        members = members[selected, : min(n_neighbors, n_rows // 2) + 1]
        local_spectra.append(_compute_local_pca_spectrum(scores[members]))

    estimates = np.hstack([distance_estimates, angle_estimates])
    return NeighborhoodSummary(
        log_estimates=np.log(estimates.clip(MIN_ESTIMATE, MAX_ESTIMATE)),
        auxiliary_features=np.hstack([distance_features, angle_features, shape_features]),
        local_spectra=np.array(local_spectra),
        large_neighborhoods=large_neighborhoods,
    )


def _summarize_distances(log_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Levina-Bickel estimates at several scales, and features of the density's variation.

    `log_radii` has the log distances from each center to its neighbors, in ascending order.
    """
    # Each spacing is exponential with the mean 1 / d.
    spacings = np.diff(log_radii) * np.arange(1, log_radii.shape[1]) + EPSILON
    neighbor_ranges = [
        slice(N_NEIGHBORS),
        slice(3),
        slice(3, 15),
        slice(15, 63),
        slice(spacings.shape[1] // 4, None),
    ]
    mean_spacings = [spacings[:, neighbors].mean() for neighbors in neighbor_ranges]
    mean_spacings.extend(np.quantile(spacings[:, :N_NEIGHBORS].mean(axis=1), [0.1, 0.9]))
    radius_tails = _compute_tail_widths(log_radii[:, DENSITY_RADIUS_INDEX])
    return 1 / np.array(mean_spacings), np.log(radius_tails / mean_spacings[0] + 0.02)


def _summarize_angles(grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return estimates of d from the angles between neighbors, and features of their mean cosine.

    Isotropic directions in d dimensions have a mean squared cosine of 1 / d. Their mean cosine is
    positive near a boundary and on a curved manifold. `grams` has each center's inner products of
    the offsets to its neighbors.
    """
    norms = np.sqrt(np.einsum("cii->ci", grams)) + 1e-150
    all_cosines = grams / norms[:, :, None] / norms[:, None] * (1 - np.eye(N_NEIGHBORS))
    estimates = []
    features = []
    for k in (8, N_NEIGHBORS):
        cosines = all_cosines[:, :k, :k]
        n_pairs = k * (k - 1)
        sums = cosines.sum(axis=1, keepdims=True)
        mean_cosines = sums.sum(axis=(1, 2)) / n_pairs
        # U-centering (Szekely and Rizzo 2014) gives the traces of the powers of the covariance
        # without the contribution of the diagonal, which dominates them when d exceeds k.
        margins = (sums + sums.mT - k * mean_cosines[:, None, None]) / (k - 2)
        centered = (cosines - margins) * (1 - np.eye(k))
        second_trace = max((centered**2).sum(axis=(1, 2)).mean() / (k * (k - 3)), EPSILON)
        estimates.append(n_pairs / ((cosines**2).sum(axis=(1, 2)).mean() + EPSILON))
        estimates.append((1 - mean_cosines.mean()) ** 2 / second_trace)
        features.append(mean_cosines.mean())

    # These use the last k. The estimate is insensitive to noise that is spread over many columns.
    triple_products = (centered @ centered * centered).sum(axis=(1, 2))
    third_trace = max(triple_products.mean() / (n_pairs * (k - 2)), EPSILON)
    estimates.append(second_trace**3 / third_trace**2)
    features.extend(np.quantile(mean_cosines, [0.1, 0.9]))
    return np.array(estimates), np.arcsinh(10 * np.array(features))


def _summarize_global_shape(
    squared_norms: np.ndarray, log_radii: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return features of the centers' distances from the centroid.

    They are the size of the data relative to a neighborhood, the two tail widths of the distances
    (small for a hollow shape), and the correlation of distance with sparsity.
    """
    log_norms = np.log(squared_norms[centers] + EPSILON * squared_norms.mean()) / 2
    log_radius = log_radii[:, DENSITY_RADIUS_INDEX]
    log_size_ratio = np.median(log_norms) - np.median(log_radius)
    log_tail_widths = np.log(_compute_tail_widths(log_norms) + 0.01)
    correlation = np.cov(log_norms, log_radius)[0, 1] / (log_norms.std() * log_radius.std() + 1e-3)
    return np.array([np.arcsinh(2 * log_size_ratio), *log_tail_widths, correlation])


def _compute_tail_widths(values: np.ndarray) -> np.ndarray:
    """Return the distances from the median of `values` to their 5th and 95th percentiles."""
    return abs(np.quantile(values, [0.05, 0.95]) - np.median(values))


def _compute_local_pca_spectrum(neighborhoods: np.ndarray) -> np.ndarray:
    """Return the mean log variance fractions of `neighborhoods`, of shape (center, point, axis)."""
    _, n_points, n_axes = neighborhoods.shape
    centered = neighborhoods - neighborhoods.mean(axis=1, keepdims=True)
    grams = centered.mT @ centered if n_axes < n_points else centered @ centered.mT
    eigenvalues = np.linalg.eigvalsh(grams)[:, ::-1].clip(0)
    fractions = eigenvalues / (eigenvalues.sum(axis=1, keepdims=True) + 1e-300)
    fractions = np.pad(fractions, [(0, 0), (0, SPECTRUM_LENGTH)])[:, :SPECTRUM_LENGTH]
    spectrum = np.log(fractions + 1e-7).mean(axis=0)
    # The last eigenvalues vanish because there are few points, which is not an eigengap.
    spectrum[n_points - 2 :] = np.nan
    return spectrum
