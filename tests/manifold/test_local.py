from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import idbayes as idb
from idbayes.manifold.local_posterior import LocalPosterior
from idbayes.manifold.strata.stratum import Stratum


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@parametrize_with_checks([idb.LocalDimension()])
@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


def test_new_points_of_a_curved_noisy_mixture_get_their_dimension(rng):
    clusters = [
        idb.datasets.sphere(700, d=d, n_columns=12, random_seed=d).X + d / 9 for d in (1, 2, 3, 5)
    ]
    X = np.vstack(clusters) + rng.normal(0, 0.001, (2800, 12))
    d = np.repeat([1, 2, 3, 5], 700)
    is_new = np.arange(2800) % 7 == 0
    summary = idb.LocalDimension().fit(X[~is_new]).summary(X[is_new])
    assert np.mean(abs(summary["median"] / d[is_new] - 1)) < 0.03
    assert ((summary["lower"] <= d[is_new]) & (d[is_new] <= summary["upper"])).mean() > 0.95
    assert (summary["upper"] / summary["lower"]).median() < 1.3


def assert_estimates_match(summary, d):
    assert abs(summary["median"].median() - d) <= 1
    assert ((summary["lower"] <= d) & (d <= summary["upper"])).mean() > 0.9
    assert (summary["upper"] / summary["lower"]).median() < 1.3


@pytest.mark.parametrize("d", [11, 12, 13, 14, 20, 24, 30, 40])
def test_linear_cluster_gets_its_dimension(d):
    X = np.random.default_rng(d).normal(size=(600, d))
    model = idb.LocalDimension().fit(X[100:])
    for summary in model.summary(), model.summary(X[:100]):
        assert_estimates_match(summary, d)
        assert (summary["median"] == d).mean() > 0.95


@cache
def summarize_noisy_high_dimensional_clusters(make_shape):
    """Return the summary of each cluster's rows, by its dimension."""
    dimensions = (4, 20, 24)
    clusters = [make_shape(500, d=d, n_columns=80, random_seed=d).X for d in dimensions]
    X = np.vstack(
        [
            (cluster - cluster.mean(axis=0)) / cluster.std() + 3 * i
            for i, cluster in enumerate(clusters)
        ]
    )
    summary = (
        idb.LocalDimension().fit(X + np.random.default_rng(0).normal(0, 0.05, X.shape)).summary()
    )
    return {d: summary[500 * i : 500 * (i + 1)] for i, d in enumerate(dimensions)}


@pytest.mark.parametrize("make_shape", [idb.datasets.cube, idb.datasets.sphere])
def test_adjacent_noisy_high_dimensional_clusters_get_their_dimensions(make_shape):
    for d, summary in summarize_noisy_high_dimensional_clusters(make_shape).items():
        assert abs(summary["median"].median() - d) <= 1
        assert ((summary["lower"] <= d) & (d <= summary["upper"])).mean() > 0.9


WIDE_SPHERE_INTERVAL = pytest.mark.xfail(
    strict=True, reason="Debiased's interval for the noisy 20-sphere is 18 to 25."
)


@pytest.mark.parametrize(
    "make_shape",
    [idb.datasets.cube, pytest.param(idb.datasets.sphere, marks=WIDE_SPHERE_INTERVAL)],
)
def test_adjacent_noisy_high_dimensional_clusters_get_narrow_intervals(make_shape):
    for summary in summarize_noisy_high_dimensional_clusters(make_shape).values():
        assert (summary["upper"] / summary["lower"]).median() < 1.3


@pytest.mark.parametrize("d", [60, 80])
def test_interval_covers_the_dimension_of_a_high_dimensional_gaussian(d):
    summary = idb.LocalDimension().fit(np.random.default_rng(0).normal(size=(800, d))).summary()
    assert ((summary["lower"] <= d) & (d <= summary["upper"])).mean() > 0.9
    assert summary["median"].median() > 0.9 * d


@pytest.mark.parametrize(("n_columns", "power"), [(30, 1), (50, 0.5), (200, 0.5), (200, 1)])
def test_spectrum_without_a_detectable_eigengap_is_not_linear(n_columns, power):
    X = (
        np.random.default_rng(0).normal(size=(800, n_columns))
        / np.arange(1, n_columns + 1) ** power
    )
    summary = idb.LocalDimension(standardize=False).fit(X).summary()
    assert summary["flat"].mean() < 0.1
    assert summary["median"].median() < 0.6 * n_columns


@pytest.mark.parametrize("n", [12, 30, 50])
def test_rank_limited_by_the_row_count_is_not_an_eigengap(n):
    X = np.random.default_rng(0).normal(size=(n, 200))
    assert idb.LocalDimension().fit(X).summary()["flat"].mean() < 0.1


def test_principal_scores_of_an_embedding_are_not_a_manifold(data_directory):
    X = np.load(data_directory / "minilm_fortunes.npy").astype(float)
    scores = PCA(20, random_state=0).fit_transform(X)
    summary = idb.LocalDimension().fit(scores).summary()
    assert summary["flat"].mean() < 0.5
    assert summary["median"].median() < 18


def test_point_off_a_high_dimensional_cluster_is_not_linear():
    X = idb.datasets.cube(550, d=24, n_columns=60, random_seed=0).X
    displaced = X[:50] + np.random.default_rng(0).normal(0, 0.15, (50, 60))
    assert idb.LocalDimension().fit(X[50:]).summary(displaced)["flat"].max() < 0.1


def test_distances_alone_give_the_smoothed_mle_with_covering_intervals():
    X = idb.datasets.sphere(1500, d=3, random_seed=0).X
    model = idb.LocalDimension().fit(idb.Neighbors.from_distances(pdist(X)))
    summary = model.summary()
    assert ((summary["lower"] < 3) & (summary["upper"] > 3)).mean() > 0.9
    assert np.mean(abs(summary["median"] / 3 - 1)) < 0.1
    assert not summary["flat"].any()
    with pytest.raises(ValueError, match="need coordinates"):
        model.predict(X)


def test_points_of_unseen_classes_get_higher_estimates():
    X, digit = load_digits(return_X_y=True)
    model = idb.LocalDimension().fit(X[::2][digit[::2] < 5])
    assert len(np.unique(model.dimension_)) > 0.9 * len(model.dimension_)
    for score in model.predict, model.outlier_score:
        assert roc_auc_score(digit[1::2] >= 5, score(X[1::2])) > 0.92


def test_point_off_a_noiseless_plane_gets_a_higher_estimate(planar_points, rng):
    model = idb.LocalDimension().fit(planar_points)
    assert (model.predict(planar_points[:50] + rng.normal(0, 0.08, (50, 20))) > 3).all()


def test_training_rows_keep_their_labels_and_are_not_their_own_neighbors(planar_points):
    table = pd.DataFrame(np.tanh(3 * planar_points), [f"row {i}" for i in range(500)]).add_prefix(
        "x"
    )
    model = idb.LocalDimension().fit(table)
    pd.testing.assert_frame_equal(model.summary(table), model.summary(), rtol=1e-4)
    assert model.summary().index.equals(table.index)


def test_estimates_are_invariant_to_scale_rotation_sparsity_and_periodic_shifts(rng):
    X = rng.random((300, 4)) * [1, 1, 1, 0]
    rotation = np.linalg.qr(rng.normal(size=(4, 4))).Q
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((300, 10**5))], format="csr")
    expected = idb.LocalDimension().fit(X).summary().iloc[:, :4]
    for transformed in 1e-30 * (X + 5), wide:
        np.testing.assert_allclose(
            idb.LocalDimension().fit(transformed).summary().iloc[:, :4], expected, atol=1e-3
        )
    # Debiased scales each column, so a rotation changes its probabilities slightly.
    rotated = idb.LocalDimension().fit(X @ rotation).summary()
    np.testing.assert_array_equal(rotated["median"], expected["median"])
    np.testing.assert_allclose(rotated["flat"], expected["flat"], atol=0.01)
    model = idb.LocalDimension(period=1).fit(X)
    assert (model.predict(X + np.array([0.5, 2.5, 0.5, 1])) == 3).mean() > 0.95


@given(st.integers(0, 999), st.floats(0.01, 0.99))
def test_quantiles_invert_the_distribution(seed, level):
    rng = np.random.default_rng(seed)
    max_d = rng.integers(1, 14)
    strata = tuple(
        Stratum(np.log(rng.dirichlet(np.full(max_d, 0.3))), rng.choice([1, rng.random()]), None)
        for _ in range(rng.integers(0, 4))
    )
    membership = rng.dirichlet(np.ones(len(strata)), 1)
    log_d = rng.normal(1, 1, 1)
    posterior = LocalPosterior(
        log_d=log_d, log_d_std=np.array([0.3]), radius=np.ones(1), membership=membership
    )
    (value,) = posterior.compute_quantiles(level, strata)
    masses = np.zeros(max_d)
    for probability, stratum in zip(membership[0], strata, strict=True):
        masses += probability * stratum.p_manifold * stratum.compute_probabilities()

    def compute_cdf(x):
        continuous_mass = (1 - masses.sum()) * stats.norm.cdf(np.log(x), log_d[0], 0.3)
        return continuous_mass + masses[: int(x)].sum()

    assert compute_cdf(value * (1 - 1e-6)) - 1e-9 <= level <= compute_cdf(value) + 1e-9


def test_small_manifold_is_found_among_rows_with_no_manifold():
    rng = np.random.default_rng(0)
    no_manifold = rng.normal(size=(1900, 200)) / np.arange(1, 201) ** 0.5
    X = np.vstack([no_manifold, 3 + rng.random((100, 4)) @ rng.normal(size=(4, 200))])
    summary = idb.LocalDimension().fit(X).summary()
    assert (summary["median"][1900:] == 4).all()
    assert summary["flat"][:1900].mean() < 0.1
