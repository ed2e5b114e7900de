import numpy as np
import pytest

from idbayes.linalg.pca import (
    RobustPCA,
    compute_leading_axes,
    compute_principal_axes,
    compute_principal_variances,
)


@pytest.mark.parametrize("shape", [(200, 12), (40, 300)], ids=["tall", "wide"])
def test_every_pca_function_matches_the_svd(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 3)) * [9, 6, 3] @ rng.normal(size=(3, shape[1]))
    X += 0.1 * rng.normal(size=shape)
    centered = X - X.mean(axis=0)
    _, singular_values, expected_axes = np.linalg.svd(centered, full_matrices=False)
    expected_eigenvalues = singular_values[:10] ** 2

    eigenvalues, exact_axes = compute_principal_axes(centered, 3)
    unclipped = RobustPCA.fit(centered.copy(), max_axes=3, clip_quantile=1)
    np.testing.assert_allclose(eigenvalues[:10], expected_eigenvalues)
    np.testing.assert_allclose(unclipped.eigenvalues[:10], expected_eigenvalues)
    variances = compute_principal_variances(X)
    np.testing.assert_allclose(variances[:10], expected_eigenvalues / (len(X) - 1))
    for axes in exact_axes, compute_leading_axes(centered, 3), unclipped.compute_axes([0, 1, 2]):
        np.testing.assert_allclose(abs(expected_axes[:3] @ axes), np.eye(3), atol=1e-4)


def test_an_outlier_row_does_not_determine_the_first_robust_axis():
    X = np.random.default_rng(0).normal(size=(500, 4)) * [5, 1, 1, 1]
    X[0, 3] = 1000
    fit = RobustPCA.fit(X, max_axes=4, clip_quantile=0.95)
    assert abs(fit.compute_axes([0])[0, 0]) > 0.99
