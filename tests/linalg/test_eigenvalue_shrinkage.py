import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.datasets import load_digits

import idbayes as idb
from idbayes.linalg.eigenvalue_shrinkage import fit_noise_floor
from idbayes.linalg.noise_edge import compute_marchenko_pastur_spectrum


@pytest.mark.parametrize("shape", [(800, 200), (150, 900)])
def test_gaussian_noise_has_the_marchenko_pastur_spectrum(shape):
    singular_values = np.linalg.svd(np.random.default_rng(0).normal(size=shape), compute_uv=False)
    expected = compute_marchenko_pastur_spectrum(min(shape), max(shape))
    np.testing.assert_allclose(singular_values**2 / max(shape), expected, atol=0.06)


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
@pytest.mark.parametrize("n_columns", [150, 1200])
def test_heteroscedastic_noise_is_estimated_and_removed(n_columns):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(600, 5)) @ rng.normal(size=(5, n_columns))
    noise_std = rng.uniform(1, 3, n_columns)
    X = signal + noise_std * rng.normal(size=signal.shape)
    floor = fit_noise_floor(X)
    assert np.median(floor.noise / noise_std) == pytest.approx(1, abs=0.05)
    expected_d = idb.GRIDE(signal).mle().d
    assert idb.GRIDE(X).mle().d > 3 * expected_d
    assert idb.GRIDE(floor.signal).mle().d == pytest.approx(expected_d, rel=0.2)


def test_decaying_spectra_and_independent_columns_have_no_noise_floor():
    digits = load_digits().data
    independent = np.random.default_rng(0).normal(size=(1000, 100)) / np.arange(1, 101)
    assert fit_noise_floor(independent @ stats.ortho_group.rvs(100, random_state=0)) is None
    assert fit_noise_floor(independent) is None
    assert fit_noise_floor(digits[:, digits.std(axis=0) > 0]) is None


def test_noise_fraction_of_log_normalized_counts_is_stable_across_target_sums(data_directory):
    counts = sparse.load_npz(data_directory / "pbmc_counts.npz")[:, ::5].toarray().astype(float)
    proportions = counts[:, counts.any(axis=0)] / counts.sum(axis=1, keepdims=True)
    floors = [fit_noise_floor(np.log1p(proportions * target_sum)) for target_sum in (500, 2000)]
    assert min(floor.noise_fraction for floor in floors) > 0.5
    assert floors[0].noise_fraction == pytest.approx(floors[1].noise_fraction, abs=0.15)
