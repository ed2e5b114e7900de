"""Every search algorithm gives the same neighbors as a float64 brute-force search."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import idbayes as idb
from idbayes.exceptions import DataError
from idbayes.neighbors import product
from idbayes.neighbors.metrics import Metric
from idbayes.neighbors.nearest import find_nearest_neighbors, is_tree_faster
from idbayes.validation.resources import Resources

EUCLIDEAN = Metric("euclidean", 2.0)


def assert_exact(distances, indices, matrix):
    """Assert that each row holds distinct indices of the smallest entries of `matrix`."""
    np.testing.assert_allclose(distances, np.sort(matrix)[:, : distances.shape[1]], rtol=1e-11)
    np.testing.assert_allclose(distances, np.take_along_axis(matrix, indices, 1), rtol=1e-11)
    assert (np.diff(np.sort(indices)) > 0).all()


def mask_diagonal(matrix):
    np.fill_diagonal(matrix, np.inf)
    return matrix


@st.composite
def generate_point_clouds(draw):
    """Generate data with the structures and the scales that cause rounding errors."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.sampled_from([12, 70, 300, 700]))
    n_columns = draw(st.sampled_from([1, 3, 9, 70]))
    X = rng.standard_normal((n, n_columns))
    match draw(st.sampled_from(["gaussian", "ties", "duplicates", "clusters", "curve", "outlier"])):
        case "ties":
            X = X.round()
        case "duplicates":
            X = X[rng.integers(n // 2, size=n)]
        case "clusters":
            X += 1e7 * rng.integers(3, size=(n, 1))
        case "curve":
            X = np.sin(np.sort(X[:, :1], axis=0) * X[0] / 100)
        case "outlier":
            X[0] *= 1e12
    offset = draw(st.sampled_from([0, 1e3, 1e6]))
    scale = draw(st.sampled_from([1, 1e-20, 1e20]))
    return ((X + offset) * scale).astype(draw(st.sampled_from(["f4", "f8"])))


@pytest.mark.parametrize("max_numpy_pairs", [0, np.inf], ids=["numba", "numpy"])
@settings(max_examples=150)
@given(
    X=generate_point_clouds(),
    k=st.sampled_from([1, 3, 11, 65]),
    n_jobs=st.integers(1, 3),
    is_symmetric=st.booleans(),
)
def test_tiled_search_matches_brute_force(max_numpy_pairs, X, k, n_jobs, is_symmetric):
    queries = X if is_symmetric else X[::2].copy()
    resources = Resources(n_jobs=n_jobs, memory=1e5)  # The tiles are small, so there are many.
    with mock.patch.object(product, "MAX_NUMPY_KERNEL_PAIRS", max_numpy_pairs):
        distances, indices = find_nearest_neighbors(queries, X, k, EUCLIDEAN, resources)
    assert_exact(distances, indices, cdist(queries, X))


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
@given(seed=st.integers(0, 99), dtype=st.sampled_from(["u1", "i2", "i8", "f2", "f4", "?"]))
@settings(max_examples=20)
def test_duplicates_are_ignored_for_every_dtype(seed, dtype):
    rng = np.random.default_rng(seed)
    X = (rng.integers(2, size=(150, 24)) * 200).astype(dtype)[rng.integers(150, size=200)]
    distinct_rows = np.sort(np.unique(X, axis=0, return_index=True)[1])
    matrix = cdist(X.astype(float), X.astype(float))
    matrix[:, np.setdiff1d(range(200), distinct_rows)] = np.inf
    matrix[matrix == 0] = np.inf
    neighbors = idb.Neighbors(X, k=9)
    assert_exact(neighbors.distances, neighbors.indices, matrix)


@settings(max_examples=150)
@given(
    X=generate_point_clouds(),
    k=st.sampled_from([1, 3, 11, 65]),
    is_symmetric=st.booleans(),
    is_integer=st.booleans(),
)
def test_gram_search_matches_brute_force(X, k, is_symmetric, is_integer):
    if is_integer:
        X = X.round()
    queries = X if is_symmetric else X[::2].copy()
    with mock.patch("idbayes.neighbors.nearest.is_tree_faster", return_value=False):
        distances, indices = find_nearest_neighbors(queries, X, k, EUCLIDEAN, Resources())
    assert_exact(distances, indices, cdist(queries, X))


def test_product_search_does_not_verify_incorrect_rows():
    X = np.random.default_rng(0).standard_normal((400, 12))
    X[:200] += 1e6  # The points of this cluster are indistinguishable in float32 products.
    search = product.ProductSearch(X, X, magnitude=2e6, dtype=np.float32, resources=Resources())
    table, is_verified = search.find_neighbors(5, max_distances=np.full(400, np.inf))
    is_correct = np.isclose(table.distances, np.sort(cdist(X, X))[:, :5]).all(axis=1)
    assert not is_correct.all()
    assert is_correct[is_verified].all()


@pytest.mark.parametrize("n_columns", [3, 12])
@pytest.mark.parametrize(
    ("options", "compute_distances"),
    [
        ({"metric": "Manhattan"}, lambda X: cdist(X, X, "cityblock")),
        ({"metric": "chebyshev"}, lambda X: cdist(X, X, "chebyshev")),
        ({"metric": "minkowski", "p": 3}, lambda X: cdist(X, X, "minkowski", p=3)),
        ({"metric": "cosine"}, lambda X: np.arccos(1 - cdist(X, X, "cosine"))),
        ({"metric": "canberra"}, lambda X: cdist(X, X, "canberra")),
        ({"metric": "jensenshannon"}, lambda X: cdist(X, X, "jensenshannon")),
        ({"metric": "mahalanobis"}, lambda X: cdist(X, X, "mahalanobis", VI=compute_precision(X))),
        ({"metric": "seuclidean"}, lambda X: cdist(X, X, "seuclidean", V=X.var(axis=0))),
        ({"metric": lambda a, b: abs(a - b).max()}, lambda X: cdist(X, X, "chebyshev")),
        ({"period": {0: 1, 2: 0.5}}, lambda X: compute_periodic_distances(X, {0: 1, 2: 0.5})),
    ],
)
def test_each_metric_matches_its_reference_distances(options, compute_distances, n_columns):
    X = np.random.default_rng(0).random((210, n_columns))
    expected = np.sort(mask_diagonal(compute_distances(X)))[:, :4]
    np.testing.assert_allclose(idb.Neighbors(X, k=4, **options).distances, expected, rtol=1e-6)


def test_unsupported_metric_error_has_a_remedy_for_each_interface(planar_points):
    with pytest.raises(DataError, match="from_distances") as error:
        idb.Neighbors(planar_points, metric="braycurtis")
    assert "--distances" in error.value.diagnostic.format_text("command")


def test_a_period_in_the_wrong_units_warns(planar_points):
    with pytest.warns(idb.IDBayesWarning, match="periods") as caught:
        idb.Neighbors(planar_points, period=np.ptp(planar_points, axis=0).max() / 10)
    diagnostic = caught[0].message.args[0]
    assert diagnostic.kind == "many_periods_spanned"
    assert diagnostic.values["period_count"] == pytest.approx(10)


def compute_precision(X):
    return np.linalg.inv(np.cov(X.T))


def compute_periodic_distances(X, periods):
    differences = X[:, None] - X
    for column, period in periods.items():
        differences[..., column] -= period * np.round(differences[..., column] / period)
    return np.linalg.norm(differences, axis=-1)


def test_haversine_equals_the_angle_between_unit_vectors():
    X = idb.datasets.sphere(100, random_seed=0).X
    coordinates = np.column_stack([np.arcsin(X[:, 2]), np.arctan2(X[:, 1], X[:, 0])])
    np.testing.assert_allclose(
        idb.Neighbors(coordinates, metric="haversine").distances,
        idb.Neighbors(X, metric="angular").distances,
    )


@pytest.mark.parametrize("centers", [None, 300])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_search_of_a_million_columns_matches_dense_search(metric, centers):
    narrow = sparse.random_array((300, 60), density=0.4, rng=0).tocsr()[[*range(299), 0]]
    wide = sparse.hstack([narrow, sparse.csr_array((300, 10**6))])
    with pytest.warns(idb.IDBayesWarning, match="1 of"):
        actual = idb.Neighbors(wide, k=5, metric=metric, centers=centers)
        expected = idb.Neighbors(narrow.toarray(), k=5, metric=metric)
    np.testing.assert_allclose(actual.distances, expected.distances)


def test_neighbor_table_is_extended_on_demand(planar_points):
    neighbors = idb.Neighbors(planar_points, k=2)
    matrix = mask_diagonal(cdist(planar_points, planar_points))
    np.testing.assert_array_equal(neighbors.counts(0.4), (matrix <= 0.4).sum(axis=1))
    np.testing.assert_array_equal(neighbors.counts(np.inf), 499)
    idb.GRIDE(neighbors, n1=20, n2=40)
    assert neighbors.k == 40
    assert_exact(neighbors.distances, neighbors.indices, matrix)


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([4, 20]))
def test_equidistant_neighbors_are_ordered_by_index(seed, k, n_columns):
    X = np.unique(np.random.default_rng(seed).integers(4, size=(150, n_columns)), axis=0)
    expected = np.argsort(mask_diagonal(cdist(X, X)), kind="stable")[:, :k]
    np.testing.assert_array_equal(idb.Neighbors(X, k=k).indices, expected)


@pytest.mark.parametrize(("d", "is_tree_expected"), [(2, True), (20, False)])
def test_tree_is_selected_by_the_intrinsic_dimension(d, is_tree_expected):
    X = idb.datasets.cube(50_000, d=d, n_columns=20, random_seed=0).X
    assert is_tree_faster(X, X, 17, EUCLIDEAN) == is_tree_expected
