"""Common kinds of data on which distances alone, or one spectrum, give the wrong dimension."""

import numpy as np
import pytest
from scipy import ndimage, stats

import idbayes as idb


def make_few_noisy_columns(rng):
    signal = rng.normal(size=(1000, 3)).repeat(4, axis=1)
    return 0.85 * signal + 0.53 * rng.normal(size=(1000, 12)), 3


def make_decaying_factors(rng):
    factors = rng.normal(size=(1500, 10)) * 0.6 ** np.arange(10)
    return factors @ rng.normal(size=(10, 80)), 10


def make_dominant_factor(rng):
    factors = rng.normal(size=(1500, 6)) * [50, 1, 1, 1, 1, 1]
    signal = factors @ rng.normal(size=(6, 60))
    return signal + rng.normal(size=(1500, 60)), 6


def make_matrices_with_fixed_eigenvalues(rng):
    rotations = stats.ortho_group.rvs(5, 2000, random_state=rng)
    matrices = rotations * np.arange(1, 6) @ rotations.mT
    return matrices.reshape(2000, -1), 10


def make_rectangle_images(rng):
    """Return 24 x 24 images of a rectangle with a random position, angle and size."""
    pixel_centers = np.linspace(-1, 1, 48)
    x, y = np.meshgrid(pixel_centers, pixel_centers)
    x_offset, y_offset = rng.uniform(-0.3, 0.3, (2, 1500, 1, 1))
    angle = rng.uniform(0, np.pi, (1500, 1, 1))
    size = rng.uniform(0.7, 1.2, (1500, 1, 1))
    position = (x - x_offset + 1j * (y - y_offset)) * np.exp(1j * angle) / size
    is_inside = (abs(position.real) < 0.45) & (abs(position.imag) < 0.22)
    images = is_inside.reshape(-1, 24, 2, 24, 2).mean(axis=(2, 4))
    return images.reshape(1500, -1), 4


@pytest.mark.parametrize(
    "make_data",
    [
        make_few_noisy_columns,
        make_decaying_factors,
        make_dominant_factor,
        make_matrices_with_fixed_eigenvalues,
        make_rectangle_images,
    ],
)
def test_manifold_interval_is_sharp_and_covers_the_true_dimension(make_data):
    X, expected_d = make_data(np.random.default_rng(0))
    result = idb.analyze(X)
    assert result.meaning == "manifold"
    assert result.lower <= expected_d <= result.upper <= 1.5 * result.lower


def test_noise_correlated_between_adjacent_columns_is_not_counted():
    rng = np.random.default_rng(0)
    signal = np.tanh(rng.normal(size=(1500, 4)) @ rng.normal(size=(4, 120)) / 2)
    noise = ndimage.gaussian_filter1d(rng.normal(size=signal.shape), 2)
    result = idb.analyze(signal + 0.5 * noise)
    assert result.meaning == "manifold"
    assert result.d == 4


def test_interval_of_one_integer_is_reported_as_a_probability():
    X, _ = make_few_noisy_columns(np.random.default_rng(1))
    result = idb.analyze(X)
    assert result.probabilities.index[0] == 3
    assert result.probabilities.sum() == pytest.approx(1, rel=0.01)
    assert str(result).startswith("A manifold of intrinsic dimension 3 (probability ")
    assert "3 to 3" not in str(result)


def test_two_variance_scales_give_a_bimodal_posterior():
    rng = np.random.default_rng(0)
    surface = np.tanh(rng.uniform(-1, 1, (1500, 2)) @ rng.normal(size=(2, 14)))
    weak_factors = 0.015 * rng.normal(size=(1500, 5)) @ rng.normal(size=(5, 14))
    result = idb.analyze(surface + weak_factors)
    assert result.meaning == "manifold"
    assert result.lower <= 2
    assert result.upper == 7
    assert result.tiers.startswith("The dimension is 2 (")
    assert "and 7 (" in result.tiers


def test_steep_power_law_spectrum_has_no_single_dimension():
    rng = np.random.default_rng(0)
    frequencies = np.arange(1, 129)
    coefficients = rng.normal(size=(1000, 128, 2)) @ [1, 1j] / frequencies**1.5
    result = idb.analyze(np.fft.irfft(np.c_[np.zeros(1000), coefficients]))
    assert result.meaning == "scale"
    assert "HidalgoDP" not in result.fits
    assert "between" not in str(result)
    assert "R-hat" not in str(result)


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_dimension_at_a_scale_is_estimated_after_denoising():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 300)) / np.arange(1, 301) ** 0.8
    X = X @ stats.ortho_group.rvs(300, random_state=rng)
    noisy_X = X + 0.07 * rng.normal(size=X.shape)
    noiseless_d = idb.analyze(X).d
    result = idb.analyze(noisy_X)
    assert noiseless_d == pytest.approx(idb.GRIDE(X).mle().d, rel=0.01)
    assert result.meaning == "scale"
    assert "after removing a noise floor" in result.method
    assert result.d == pytest.approx(noiseless_d, rel=0.2)
    assert idb.GRIDE(noisy_X).mle().d > 1.7 * noiseless_d
