"""The engine that finds strata under noise, and its parts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import idbayes as idb
from idbayes.manifold.strata.coordinates import impute_locally
from idbayes.manifold.strata.density import DEGREES_OF_FREEDOM, LocalFactorModel
from idbayes.manifold.strata.local_features import compute_local_features
from idbayes.manifold.strata.local_network import CLASS_COUNT, MAX_LOCAL_DIMENSION
from idbayes.manifold.strata.projection import Projection
from idbayes.manifold.strata.stratification import StrataSample, fit_strata
from idbayes.manifold.strata.stratum import pool_posteriors

COLUMN_COUNT = 16


def embed_with_noise(rng, parts, noise_std):
    """Return the parts, stacked in one randomly oriented subspace, with white noise."""
    padded = [np.pad(part, [(0, 0), (0, COLUMN_COUNT - part.shape[1])]) for part in parts]
    rotation = np.linalg.qr(rng.normal(size=(COLUMN_COUNT, COLUMN_COUNT))).Q
    X = np.vstack(padded) @ rotation
    return X + rng.normal(0, noise_std, X.shape)


def make_sphere(rng, row_count, d):
    points = rng.normal(size=(row_count, d + 1))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def make_counts(rng):
    """Return counts along a trajectory whose first half has two more factors, and each row's d."""
    latent = rng.uniform(-1, 1, (1000, 3))
    latent[500:] = latent[500:] * [1, 0, 0] + [2, 0, 0]
    rates = np.exp(rng.normal(size=150) + 0.6 * latent @ rng.normal(size=(3, 150)))
    library_sizes = 1000 * np.exp(0.4 * rng.normal(size=(1000, 1)))
    counts = rng.poisson(library_sizes * rates / rates.sum(axis=1, keepdims=True))
    return counts, np.repeat([3, 1], 500)


def get_sample(X):
    return StrataSample.from_prepared(idb.prepare(X, independent=True, max_points=None))


def assert_recovers(X, expected_dimensions):
    sample = get_sample(X)
    stratification = fit_strata(sample)
    dimensions = np.array([stratum.estimate().d for stratum in stratification.strata])
    assert dimensions.tolist() == sorted(set(expected_dimensions))
    assert all(stratum.shows_a_manifold for stratum in stratification.strata)
    row_dimensions = dimensions[stratification.log_membership.argmax(axis=1)]
    assert np.mean(row_dimensions == expected_dimensions) > 0.9
    assert sample.has_signs_of_strata() == (len(dimensions) > 1)


def test_finds_a_small_sphere_nested_in_a_larger_one():
    rng = np.random.default_rng(0)
    X = embed_with_noise(rng, [make_sphere(rng, 200, 2), make_sphere(rng, 1000, 5)], 0.02)
    assert_recovers(X, np.repeat([2, 5], [200, 1000]))


def test_finds_a_line_that_touches_a_cube():
    rng = np.random.default_rng(0)
    X = embed_with_noise(rng, [1 + 2 * rng.random((300, 1)), rng.random((700, 3))], 0.02)
    assert_recovers(X, np.repeat([1, 3], [300, 700]))


def test_columns_of_pure_noise_are_not_standardized_beside_a_narrow_variable():
    rng = np.random.default_rng(0)
    line = np.outer(rng.uniform(-1, 1, 400), [0.5, 0, 1.3]) - [2.6, 0, 0]
    plane = rng.uniform(-1, 1, (900, 3)) * [1, 0, 1]
    gaussian = rng.normal([3, 0, 0], 0.45, (900, 3))
    X = np.pad(np.vstack([line, plane, gaussian]), [(0, 0), (0, 7)])
    assert_recovers(X + rng.normal(0, 0.03, X.shape), np.repeat([1, 2, 3], [400, 900, 900]))


def test_assigns_the_rows_beyond_the_sample():
    rng = np.random.default_rng(0)
    X = embed_with_noise(rng, [make_sphere(rng, 2500, 2), 1 + make_sphere(rng, 2500, 4)], 0.03)
    assert_recovers(X, np.repeat([2, 4], 2500))


def test_uneven_density_and_noise_do_not_split_a_manifold():
    rng = np.random.default_rng(0)
    latent = np.column_stack([rng.beta(1, 4, 1200), rng.random(1200)])
    X = embed_with_noise(rng, [np.column_stack([latent, 0.3 * np.sin(3 * latent)])], 0.002)
    X += 0.015 * latent[:, 1:] * rng.normal(size=X.shape)
    assert_recovers(X, np.full(1200, 2))


def test_library_size_is_no_dimension_of_raw_counts():
    assert_recovers(*make_counts(np.random.default_rng(0)))


@pytest.mark.parametrize("transform", [np.log1p, lambda x: np.log2(1 + x)])
def test_log_normalized_counts_have_the_coordinates_of_the_raw_counts(transform):
    counts, _ = make_counts(np.random.default_rng(0))
    normalized = transform(1e4 * counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(get_sample(normalized).values, get_sample(counts).values, atol=0.02)


def test_library_size_is_no_dimension_of_proportions():
    counts, expected_dimensions = make_counts(np.random.default_rng(0))
    proportions = counts / counts.sum(axis=1, keepdims=True)
    assert get_sample(proportions).coordinates.count_transform is not None
    assert_recovers(proportions, expected_dimensions)


def test_rectified_measurements_are_not_taken_for_normalized_counts():
    X = np.random.default_rng(0).normal(size=(300, 40)).clip(0)
    assert get_sample(X).coordinates.count_transform is None


def test_local_imputation_keeps_rows_on_their_own_stratum():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(400, 2)) @ rng.normal(size=(2, 12)) + 9 * i for i in range(3)])
    X += rng.normal(0, 0.05, X.shape)
    is_missing = rng.random(X.shape) < 0.1
    imputed = impute_locally(np.where(is_missing, X + 1, X), is_missing, rng)
    np.testing.assert_array_equal(imputed[~is_missing], X[~is_missing])
    # A draw and the truth differ by about twice the noise variance.
    assert 0.03 < np.median(abs(imputed - X)[is_missing]) < 0.09


class TestLocalFactorModel:
    def test_density_is_the_multivariate_t_of_its_covariance(self):
        scores = np.random.default_rng(0).normal(size=(200, 6)) * [3, 2, 0.1, 0.1, 0.1, 0.1]
        model = LocalFactorModel.fit(scores, np.arange(200), weight=1)
        assert model.factor_count == 2
        actual = model.compute_log_density(scores, is_training=False)
        shape = np.linalg.inv(model.whitening @ model.whitening.T)
        expected = stats.multivariate_t(model.mean, shape, DEGREES_OF_FREEDOM).logpdf(scores)
        assert np.ptp(actual - expected) < 1e-8

    def test_leave_one_out_density_matches_new_points_and_the_plain_density_does_not(self):
        rng = np.random.default_rng(0)
        differences = []
        for _ in range(200):
            scores = rng.normal(size=(100, 12)) * np.repeat([1, 0.05], [4, 8])
            model = LocalFactorModel.fit(scores, np.arange(50), weight=1)
            plain = model.compute_log_density(scores, is_training=False)
            corrected = model.compute_log_density(scores, is_training=True)
            differences.append(np.mean([plain[:50], corrected[:50]], axis=1) - plain[50:].mean())
        plain_bias, corrected_bias = np.mean(differences, axis=0)
        assert plain_bias > 0.8
        assert abs(corrected_bias) < 0.3


@settings(max_examples=10)
@given(seed=st.integers(0, 999), column_count=st.integers(1, 40), log_scale=st.floats(-50, 50))
def test_features_are_finite_and_invariant_to_rigid_motion_and_scale(seed, column_count, log_scale):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, column_count)) / np.arange(1, column_count + 1)
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count))).Q
    features = []
    for rows in X, np.exp(log_scale) * (X @ rotation + 3):
        projection = Projection.fit(rows)
        features.append(
            compute_local_features(projection.transform(rows), projection, np.arange(4))
        )
    for original, moved in zip(*features, strict=True):
        assert np.isfinite(original).all()
        np.testing.assert_allclose(moved, original, atol=1e-3)


@given(seed=st.integers(0, 999), max_d=st.integers(1, 60))
def test_pooling_with_exponent_one_is_the_product_among_the_low_dimensions(seed, max_d):
    rng = np.random.default_rng(seed)
    class_probabilities = rng.dirichlet(np.full(CLASS_COUNT, 5))
    probabilities = rng.dirichlet(np.full(max_d, 5))
    pooled = pool_posteriors(class_probabilities, probabilities, exponent=1)
    assert pooled.sum() == pytest.approx(1)
    low_count = min(max_d, MAX_LOCAL_DIMENSION)
    ratios = pooled[:low_count] / probabilities[:low_count] / class_probabilities[1:][:low_count]
    np.testing.assert_allclose(ratios, ratios[0], rtol=0.03)
    high_ratios = pooled[low_count:] / probabilities[low_count:]
    np.testing.assert_allclose(high_ratios[1:], high_ratios[:-1])
