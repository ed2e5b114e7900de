import numpy as np
import pymc as pm
import pytest
from sklearn.datasets import load_iris

import idbayes as idb
from idbayes.binomial.balls import (
    NeighborBalls,
    compute_critical_dimensions,
    pool_k_star,
    select_k_star,
)
from idbayes.binomial.fixed_point import find_fixed_point


def compute_mean_score(neighbors, k):
    """Return the mean inner count minus its expectation, at tau = 0.6 and d = 3."""
    return (NeighborBalls(neighbors, k).count_inner(0.6) - 0.6**3 * (k - 1)).mean()


def test_iris_gives_the_published_value_and_records_its_neighborhoods():
    with pytest.warns(idb.IDBayesWarning, match="repeat|duplicate"):
        model = idb.ABIDE(load_iris().data, calibrate=False)
    assert model.mle().d == pytest.approx(2.56, rel=0.01)
    assert len(model.k_star) == len(model.radius) == 150
    constants = model.sample(10)["constant_data"]
    np.testing.assert_array_equal(constants["k_outer"], constants["k_star"] - 1)
    np.testing.assert_array_equal(
        constants["radius"][constants["point_of_row"].values], model.radius
    )
    assert constants["path"][0] > 3 > constants["path"][-1]


def test_pooling_removes_the_selection_bias_of_k_star():
    rng = np.random.default_rng(0)
    unpooled_biases = []
    pooled_biases = []
    for _ in range(80):
        neighbors = idb.Neighbors(rng.random((400, 3)), k=41, period=1)
        k_star = select_k_star(compute_critical_dimensions(neighbors.table(41), 0.01), 3)
        pooled_k = pool_k_star(neighbors.table(41).distances, k_star)
        # A fixed k is unbiased, and subtracting its score removes most of the sampling error.
        baseline = compute_mean_score(neighbors, np.full(400, 40))
        unpooled_biases.append(compute_mean_score(neighbors, k_star) - baseline)
        pooled_biases.append(compute_mean_score(neighbors, pooled_k) - baseline)
    standard_error = np.std(unpooled_biases) / np.sqrt(len(unpooled_biases))
    assert np.mean(unpooled_biases) > 6 * standard_error
    assert abs(np.mean(pooled_biases)) < np.mean(unpooled_biases) / 4


def test_pooled_neighborhoods_are_larger_in_dense_regions():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    k_outer = idb.ABIDE(X).likelihood.k_outer
    distance_from_center = np.linalg.norm(X, axis=1)
    assert (
        k_outer[distance_from_center < 0.5].mean() > 3 * k_outer[distance_from_center > 2.5].mean()
    )


def test_abide_recovers_the_dimension_where_noise_biases_twonn():
    neighbors = idb.Neighbors(idb.datasets.noisy_spiral(1500, noise=0.02, random_seed=0).X)
    assert idb.TwoNN(neighbors).mle().d > 2.5
    assert idb.ABIDE(neighbors).mle().d == pytest.approx(1, abs=0.15)


def test_imposed_cap_that_determines_the_estimate_warns(planar_points):
    with pytest.warns(idb.IDBayesWarning, match="cap of 10 neighbors"):
        assert idb.ABIDE(planar_points, max_k=10).sample(10)["constant_data"]["capped"] > 0.9
    neighbors = idb.Neighbors(planar_points, k=12)
    with pytest.warns(idb.IDBayesWarning, match="cap of 11 neighbors"):
        idb.ABIDE(idb.Neighbors.from_knn(neighbors.distances, neighbors.indices))


def test_default_cap_increases_while_it_is_binding(planar_points, monkeypatch):
    expected = idb.ABIDE(planar_points).mle().d
    monkeypatch.setattr("idbayes.binomial.adaptation.INITIAL_TABLE_ENTRIES", 1)
    model = idb.ABIDE(idb.Neighbors(planar_points, k=4))
    assert model.settings["max_k"] > 48
    assert model.mle().d == pytest.approx(expected, rel=0.01)


def test_default_cap_decreases_on_a_curved_manifold():
    neighbors = idb.Neighbors(idb.datasets.sphere(1000, d=6, random_seed=0).X, k=351)
    with pytest.warns(idb.IDBayesWarning, match="rarely rejects"):
        assert idb.ABIDE(neighbors).mle().d == pytest.approx(6, rel=0.1)
    with pytest.warns(idb.IDBayesWarning, match="cap of 350"):
        assert idb.ABIDE(neighbors, max_k=350).mle().d < 5.1


def test_iteration_stops_at_a_cycle_and_returns_its_mean():
    history = find_fixed_point({9.0: 2.0, 2.0: 3.0, 3.0: 7.0, 7.0: 2.0}.get, 9.0, 1e-3)
    assert history.cycle_length == 3
    assert history.d == 4.0
    assert len(history.values) == 5
    assert find_fixed_point(np.sqrt, 9.0, 1e-6).d == pytest.approx(1, abs=1e-5)
    assert find_fixed_point(lambda d: d + 1, 1.0, 1e-3).cycle_length == 0


def test_high_dimension_and_extreme_scale_do_not_overflow():
    X = 1e30 * np.random.default_rng(0).normal(size=(200, 400))
    with pytest.warns(idb.IDBayesWarning, match="too few"):
        assert 40 < idb.ABIDE(X).mle().d < 400


def test_prior_affects_the_iteration_but_not_the_mle(planar_points):
    default_model = idb.ABIDE(planar_points)
    constrained_model = idb.ABIDE(planar_points, prior=pm.Uniform.dist(3, 4))
    assert constrained_model.path[-1] >= 3
    assert constrained_model.mle() == default_model.mle()


def test_sampled_centers_raise_an_error_that_suggests_bide(planar_points):
    with pytest.raises(ValueError, match="use BIDE"):
        idb.ABIDE(idb.Neighbors(planar_points, centers=100))
