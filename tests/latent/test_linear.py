"""`pca_dimension`, `noise_spectrum` and `effective_rank`, on data of a known rank."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import idbayes as idb
from idbayes.latent.linear import noise_spectrum


def make_low_rank_data(row_count, column_count, *, rank, noise_std, seed=0):
    """Return a signal with standard deviations from 1 to 2 in a random subspace, plus noise."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(column_count, rank))).Q
    scores = rng.normal(size=(row_count, rank)) * np.linspace(1, 2, rank)
    return scores @ basis.T + noise_std * rng.normal(size=(row_count, column_count))


@pytest.mark.parametrize(
    ("shape", "rank", "noise_std"),
    [
        ((1000, 50), 5, 0.5),
        ((200, 200), 8, 0.3),
        ((100, 2000), 6, 0.15),
        ((60, 300), 20, 0.02),
        ((500, 20), 15, 0.05),
        ((500, 3), 2, 0.02),
        ((300, 40), 7, 0),
        ((300, 300), 7, 1e-6),
        ((50, 400), 7, 0),
    ],
)
def test_pca_dimension_recovers_the_rank_of_the_signal(shape, rank, noise_std):
    for seed in range(5):
        X = make_low_rank_data(*shape, rank=rank, noise_std=noise_std, seed=seed)
        assert idb.pca_dimension(X) == rank


@pytest.mark.parametrize("shape", [(500, 50), (100, 100), (50, 1000)])
def test_isotropic_data_has_full_dimension_unless_its_noise_is_known(shape):
    X = 3 * np.random.default_rng(0).normal(size=shape)
    assert idb.pca_dimension(X) == shape[1]
    assert idb.Factors(X).estimate().d == 0
    spectrum = noise_spectrum(X, noise=3)
    assert spectrum.dimension == 0
    assert 0.85 * spectrum.edge < spectrum.variances[0] < spectrum.edge


@pytest.mark.parametrize("shape", [(500, 50), (100, 100), (50, 1000)])
def test_noise_spectrum_recovers_the_noise_level(shape):
    X = make_low_rank_data(*shape, rank=3, noise_std=0.05)
    assert noise_spectrum(X).noise == pytest.approx(0.05, rel=0.05)


def test_noiseless_data_gets_its_rank():
    assert idb.pca_dimension(idb.datasets.swiss_roll(1000, random_seed=0).X) == 3
    assert idb.pca_dimension(idb.datasets.cube(1000, d=20, random_seed=0).X) == 20
    assert idb.pca_dimension(idb.datasets.sphere(1000, d=10, random_seed=0).X) == 11
    assert idb.pca_dimension(np.ones((10, 3))) == 0


def test_independent_columns_count_if_they_exceed_an_isotropic_noise_floor():
    X = np.random.default_rng(0).normal(size=(1000, 20))
    assert idb.pca_dimension(X * np.where(np.arange(20) < 2, 1, 0.01)) == 2
    assert idb.pca_dimension(X * np.geomspace(1, 0.01, 20)) == 20


@pytest.mark.parametrize("magnitude", [0.5, 30, 1e12])
@pytest.mark.parametrize("shape", [(400, 40), (100, 500)])
@pytest.mark.parametrize("direction_count", [4, 1], ids=["scattered", "clustered"])
def test_outlier_rows_are_reported_and_do_not_change_the_dimension(
    magnitude, shape, direction_count
):
    X = make_low_rank_data(*shape, rank=5, noise_std=0.05)
    X[:4] += magnitude * np.random.default_rng(1).normal(size=(direction_count, shape[1]))
    spectrum = noise_spectrum(pd.DataFrame(X, index=np.arange(len(X)) + 10))
    assert spectrum.dimension == 5
    assert set(spectrum.outliers) >= {10, 11, 12, 13}


@settings(max_examples=15)
@given(
    rank=st.integers(1, 8),
    exponent=st.integers(-150, 150),
    zero_column_count=st.integers(0, 30),
    seed=st.integers(0, 99),
)
def test_pca_dimension_is_invariant_to_scale_shift_padding_and_duplicate_rows(
    rank, exponent, zero_column_count, seed
):
    X = make_low_rank_data(80, 120, rank=rank, noise_std=0.05, seed=seed)
    with_duplicates = np.vstack([X, X[:40]])
    padded = np.pad(with_duplicates + 5, [(0, 0), (0, zero_column_count)])
    assert idb.pca_dimension(padded * 10.0**exponent) == idb.pca_dimension(X)


def test_pca_dimension_accepts_known_noise_sparse_input_and_missing_values():
    X = make_low_rank_data(300, 30, rank=4, noise_std=0.1)
    assert idb.pca_dimension(X, noise=0.1) == 4
    assert idb.pca_dimension(X, noise=0) == 30
    assert idb.pca_dimension(sparse.csr_array(X)) == 4
    is_missing = np.arange(X.size).reshape(X.shape) % 7 == 0
    assert idb.pca_dimension(np.where(is_missing, np.nan, X)) == 4


def test_pca_dimension_rejects_negative_noise_and_infinite_values():
    X = make_low_rank_data(300, 30, rank=4, noise_std=0.1)
    with pytest.raises(ValueError, match="standard deviation"):
        idb.pca_dimension(X, noise=-1)
    with pytest.raises(ValueError, match="infinite"):
        idb.pca_dimension(np.where(X > 1, np.inf, X))


@pytest.mark.parametrize(
    ("row_count", "variances"),
    [(256, np.ones(768)), (100, 1 / np.arange(1, 301)), (400, np.repeat([1, 1e-3], [16, 50]))],
)
def test_effective_rank_is_unbiased_and_its_interval_has_nominal_coverage(row_count, variances):
    rng = np.random.default_rng(0)
    expected = variances.sum() ** 2 / (variances**2).sum()
    samples = (5 + rng.normal(size=(row_count, len(variances))) * variances**0.5 for _ in range(60))
    d, lower, upper = np.transpose([idb.effective_rank(X) for X in samples])
    assert d.mean() == pytest.approx(expected, rel=0.04)
    assert ((lower <= expected) & (expected <= upper)).mean() > 0.87
    assert np.log(upper / lower).mean() < 0.03 + 7 * np.log(d).std()


def test_effective_rank_interval_equals_the_explicit_jackknife():
    X = make_low_rank_data(30, 50, rank=5, noise_std=0.2)
    d, lower, _ = idb.effective_rank(X)
    leave_one_out = np.array(
        [1 / idb.effective_rank(np.delete(X, row, axis=0)).d for row in range(30)]
    )
    degrees_of_freedom = min(29, 60 / (stats.kurtosis(leave_one_out) + 2))
    relative_error = d * np.sqrt(29 * leave_one_out.var())
    expected = stats.t(degrees_of_freedom).ppf(0.975) * relative_error
    assert np.log(d / lower) == pytest.approx(expected)
