import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

import idbayes as idb


def sample_dimensions(model):
    return model.sample(2500, random_seed=0)["posterior"]["d"].values.ravel()


def test_counts_at_fixed_k_exclude_the_last_neighbor(planar_points):
    distances = np.sort(cdist(planar_points, planar_points))[:, 1:]
    fit = idb.BIDE(planar_points, k=10, tau=0.5).sample(10)
    expected = (distances < 0.5 * distances[:, 9:10]).sum(axis=1)
    assert fit["observed_data"]["k_inner"].dims == ("point",)
    np.testing.assert_array_equal(fit["observed_data"]["k_inner"], expected)
    assert (fit["constant_data"]["k_outer"] == 9).all()
    assert idb.BIDE(planar_points, k=10, tau=0.5).mle().d == pytest.approx(
        -np.log2(expected.mean() / 9)
    )


def test_a_radius_beyond_the_table_extends_the_search(planar_points):
    likelihood = idb.BIDE(idb.Neighbors(planar_points, k=4), radius=0.3, tau=0.5).likelihood
    distances = cdist(planar_points, planar_points)
    np.testing.assert_array_equal(likelihood.k_outer, (distances <= 0.3).sum(axis=1) - 1)
    np.testing.assert_array_equal(likelihood.observed, (distances <= 0.15).sum(axis=1) - 1)


@pytest.mark.parametrize("calibrate", [False, True])
def test_posterior_is_the_conjugate_beta(planar_points, calibrate):
    model = idb.BIDE(planar_points[:40], k=4, tau=0.5, beta_prior=(3, 20), calibrate=calibrate)
    inner_total = model.likelihood.observed.sum()
    a = 3 + model.w * inner_total
    b = 20 + model.w * (120 - inner_total)
    d = sample_dimensions(model)
    assert (model.w < 1) == calibrate
    assert stats.kstest(0.5**d, stats.beta(a, b).cdf).pvalue > 0.01
    assert stats.kstest(0.5**d, stats.beta(a + 1, b).cdf).pvalue < 1e-6
    assert model.moments().mean == pytest.approx(d.mean(), abs=4 * d.std() / 100)
    assert model.moments().variance == pytest.approx(d.var(), rel=0.06)


def test_prior_on_d_matches_the_equivalent_beta_prior_and_bounds_the_draws(planar_points):
    conjugate = idb.BIDE(planar_points[:40], tau=0.5, beta_prior=(2, 1))
    equivalent = idb.BIDE(planar_points[:40], tau=0.5, prior=pm.Exponential.dist(2 * np.log(2)))
    assert equivalent.moments() == pytest.approx(conjugate.moments(), rel=1e-3)
    assert sample_dimensions(idb.BIDE(planar_points, prior=pm.Uniform.dist(2.5, 3))).min() >= 2.5


def test_default_tau_is_optimal_for_the_scale_not_for_twonn():
    X = idb.datasets.noisy_spiral(1500, noise=0.02, random_seed=0).X
    model = idb.BIDE(X, k=150)
    assert idb.TwoNN(X).mle().d > 2 * model.mle().d
    assert model.tau ** model.mle().d == pytest.approx(0.2032, rel=0.02)


@pytest.mark.parametrize("size_setting", [{"k": 20}, {"radius": 0.05}])
def test_weight_is_near_one_with_sampled_centers(size_setting):
    X = idb.datasets.flat_torus(4000, random_seed=0).X
    model = idb.BIDE(idb.Neighbors(X, period=1, centers=400), **size_setting)
    assert model.w == pytest.approx(1 / 1.1, abs=0.04)
    _, lower, upper = model.mle(0.999)
    assert lower < 2 < upper


def test_calibration_limits_balls_to_half_the_period():
    neighbors = idb.Neighbors(idb.datasets.flat_torus(500, d=5, random_seed=0).X, period=1)
    _, lower, upper = idb.BIDE(neighbors, k=300).mle(0.999)
    assert lower < 5 < upper
    assert idb.BIDE(neighbors, k=300, calibrate=False).mle().upper < 4.7
    with pytest.warns(idb.IDBayesWarning, match="wraps"):
        idb.BIDE(neighbors, radius=0.6)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(-6, 6), st.sampled_from([idb.BIDE, idb.ABIDE]))
def test_estimate_is_invariant_to_similarity_transforms_and_row_order(seed, log10_scale, estimator):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(450, 3))
    transformed = 10**log10_scale * (
        rng.permutation(X) @ np.linalg.qr(rng.normal(size=(3, 3))).Q + 5
    )
    assert estimator(transformed).mle() == pytest.approx(estimator(X).mle(), rel=1e-6)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"k": 5, "radius": 1.0}, "not both"),
        ({"k": 1}, "k must be"),
        ({"k": 500}, "only 500 distinct"),
        ({"radius": -1}, "positive"),
        ({"radius": np.nan}, "positive"),
        ({"radius": 1e-9}, "outer balls are empty"),
        ({"radius": 50}, "hold all the data"),
        ({"tau": 1}, "between 0 and 1"),
        ({"tau": 1e-9}, "inner ball is empty"),
        ({"tau": 1 - 1e-12}, "does not grow"),
        ({"beta_prior": (0, 1)}, "two positive"),
        ({"beta_prior": (1, 1), "prior": pm.Gamma.dist(2, 1)}, "not both"),
        ({"prior": pm.Beta.dist(1, 1)}, "beta_prior"),
    ],
)
def test_invalid_arguments_raise_errors_that_name_the_cause(planar_points, keywords, message):
    with pytest.raises(ValueError, match=message):
        idb.BIDE(planar_points, **keywords)


def test_radius_beyond_a_precomputed_table_raises(planar_points):
    neighbors = idb.Neighbors(planar_points, k=5)
    with pytest.raises(ValueError, match="past the table"):
        idb.BIDE(idb.Neighbors.from_knn(neighbors.distances, neighbors.indices), radius=0.3)


@pytest.mark.parametrize("estimator", [idb.BIDE, idb.ABIDE])
def test_lattice_data_raises_an_error_that_suggests_i3d(estimator):
    with pytest.raises(ValueError, match="I3D"):
        estimator(np.indices((12, 12)).reshape(2, -1).T)
