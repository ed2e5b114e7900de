import numpy as np
import pytest

from idbayes.manifold.local_geometry import summarize_neighborhoods
from idbayes.manifold.tangents import TangentScale, _compute_log_odds, compute_tangent_spectra
from training.simulator.closed_shapes import sample_stiefel, sample_torus


def test_log_odds_match_a_gaussian_process_with_finite_difference_slopes():
    neighborhood = np.random.default_rng(0).normal(size=(30, 3))
    scale = TangentScale(
        n_points=30, n_axes=3, n_neighborhoods=1, n_slope_points=1, length_scale=1.5, nugget=0.01
    )
    points = neighborhood - neighborhood.mean(axis=0)
    points /= 1.5 * np.sqrt(np.quantile((points**2).sum(axis=1), 0.6))

    def compute_kernel(queries):
        return np.exp(-((queries[:, None] - points) ** 2).sum(axis=2) / 2)

    steps = 1e-5 * np.eye(3)
    slopes = (compute_kernel(points[10] + steps) - compute_kernel(points[10] - steps)) / 2e-5
    explained = slopes @ np.linalg.solve(compute_kernel(points) + 0.01 * np.eye(30), slopes.T)
    eigenvalues = np.linalg.eigvalsh(explained)[::-1]
    expected = np.log(eigenvalues / (1 - eigenvalues))
    np.testing.assert_allclose(_compute_log_odds(neighborhood, scale), expected, rtol=1e-3)


@pytest.mark.parametrize(("sample_shape", "size"), [(sample_torus, 3), (sample_stiefel, 6)])
def test_closed_manifold_has_its_largest_eigengap_at_d(sample_shape, size):
    X, d = sample_shape(np.random.default_rng(0), 1200, size)
    spectra = compute_tangent_spectra(X, summarize_neighborhoods(X).large_neighborhoods)
    spectrum = spectra[2, : np.linalg.matrix_rank(X)]
    assert np.diff(spectrum).argmin() + 1 == d
