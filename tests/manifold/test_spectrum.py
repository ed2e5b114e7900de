import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import idbayes as idb
from idbayes.manifold.local_regression import _IncrementalRegression, _list_monomials


def make_curved_data(d, noise=0.0, n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = np.tanh(rng.normal(size=(n, d)) @ rng.normal(size=(d, 40)) / np.sqrt(d))
    return X + rng.normal(0, noise, X.shape)


@settings(max_examples=5)
@given(st.integers(2, 8), st.integers(0, 99))
def test_largest_eigengap_is_at_d_and_the_residual_is_the_noise(d, seed):
    spectrum = idb.curved_spectrum(make_curved_data(d, 0.1, seed=seed))
    assert spectrum.gaps.max(axis=1).idxmax() == d
    assert 0.09 < spectrum.noise(d) < 0.15  # It includes some unfitted curvature.


def test_power_law_spectrum_has_no_eigengap():
    X = np.random.default_rng(0).normal(size=(1000, 100)) / np.sqrt(np.arange(1, 101))
    assert idb.curved_spectrum(X).gaps[1:].max(axis=None) < 2


def test_linear_spectrum_matches_pca():
    X = 7 * np.random.default_rng(0).random((500, 6)) * np.arange(1, 7)
    expected = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    np.testing.assert_allclose(idb.curved_spectrum(X).linear, expected, rtol=0.03)


def test_leave_one_out_residuals_match_refitting_without_each_point():
    targets = np.random.default_rng(0).normal(size=(1, 30, 4))
    targets -= targets.mean(axis=1)
    penalty = 0.01
    regression = _IncrementalRegression(targets, max_coordinates=3, penalties=(penalty,))
    terms = [np.ones(30)]
    penalties = [0]
    for index in range(3):
        residuals = regression.add_coordinate(targets[..., index])[0]
        for monomial in _list_monomials(index):
            factors = monomial[monomial >= 0]
            degree = len(factors)
            terms.append(regression.coordinates[0, factors].prod(axis=0))
            penalties.append(30 * penalty * 6.0 ** (degree - 2) if degree > 1 else 0)

    design = np.transpose(terms)
    for point in range(30):
        A = np.delete(design, point, axis=0)
        B = np.delete(targets[0], point, axis=0)
        predicted = design[point] @ np.linalg.solve(A.T @ A + np.diag(penalties), A.T @ B)
        np.testing.assert_allclose(residuals[point], targets[0, point] - predicted, atol=1e-4)


def test_single_column_has_no_noise_estimate_or_eigengap():
    spectrum = idb.curved_spectrum(np.random.default_rng(0).normal(size=(200, 1)))
    assert spectrum.noise(1) is None
    assert repr(spectrum) == "Curved spectrum of 1 columns"


def test_plot_labels_pca_and_the_marked_dimension():
    ax = idb.plot_spectrum(make_curved_data(3, 0.05), d=3)
    assert [text.get_text() for text in ax.get_legend().texts][::4] == ["PCA", "After 3"]
