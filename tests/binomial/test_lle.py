import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from scipy.linalg import subspace_angles
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_iris, make_swiss_roll
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import idbayes as idb


def compute_reference_embedding(X, k, n_components):
    """Return the embedding by Roweis and Saul's algorithm, with dense matrices."""
    A = np.eye(len(X))
    for row, point in enumerate(X):
        neighbor_indices = KDTree(X).query(point, k[row] + 1)[1][1:]
        gram = (X[neighbor_indices] - point) @ (X[neighbor_indices] - point).T
        weights = np.linalg.solve(gram + 1e-3 * np.trace(gram) * np.eye(k[row]), np.ones(k[row]))
        A[row, neighbor_indices] -= weights / weights.sum()
    return np.linalg.eigh(A.T @ A + 1 / len(X))[1][:, :n_components]


def compute_r_squared(Y, target):
    """Return the R^2 of a linear regression of `target` on the columns of `Y`."""
    residual = np.linalg.lstsq(Y - Y.mean(axis=0), target - target.mean())[1][0]
    return 1 - residual / len(Y) / target.var()


@pytest.mark.parametrize(("n_columns", "shift"), [(3, 0), (40, 0), (3, 100)])
def test_embedding_matches_the_dense_reference_implementation(n_columns, shift):
    X = idb.datasets.cube(200, d=3, n_columns=n_columns, noise=0.01, random_seed=0).X
    X[:80] += shift
    model = idb.AdaptiveLLE(3, trim=False).fit(X)
    np.testing.assert_array_equal(model.n_neighbors_, idb.ABIDE(X, calibrate=False).k_star)
    assert (
        subspace_angles(
            model.embedding_, compute_reference_embedding(X, model.n_neighbors_, 3)
        ).max()
        < 1e-4
    )
    np.testing.assert_allclose(model.embedding_.T @ model.embedding_, np.eye(3), atol=1e-8)


def test_fit_and_transform_recover_the_swiss_roll_arc_length():
    X, angle = make_swiss_roll(1300, random_state=20)
    model = idb.AdaptiveLLE().fit(X[:1000])
    assert model.n_components_ == 2
    coordinates = model.transform(X)
    np.testing.assert_array_equal(coordinates[:1000], model.embedding_)
    assert compute_r_squared(coordinates, angle**2) > 0.97
    assert (
        compute_r_squared(idb.AdaptiveLLE(trim=False).fit_transform(X[:1000]), angle[:1000] ** 2)
        < 0.7
    )


def test_iris_separates_into_species():
    X, species = load_iris(return_X_y=True)
    with pytest.warns(idb.IDBayesWarning, match="repeat|duplicate"):
        Y = idb.AdaptiveLLE().fit_transform(X)
    clusters = KMeans(3, n_init=10, random_state=0).fit_predict(Y)
    assert Y.shape == (150, 3)
    assert adjusted_rand_score(species, clusters) > 0.8


def test_embedding_recovers_a_regular_grid():
    X = np.indices((20, 15)).reshape(2, -1).T
    assert compute_r_squared(idb.AdaptiveLLE().fit_transform(X), X[:, 0]) > 0.99


def test_more_groups_than_coordinates_warns():
    group = np.repeat(np.arange(5), 60)
    X = np.random.default_rng(0).normal(size=(300, 2)) + 1000 * group[:, None]
    with pytest.warns(idb.IDBayesWarning, match="5 separate groups"):
        Y = idb.AdaptiveLLE().fit_transform(X)
    assert len(np.unique(Y.round(6), axis=0)) == 5


def test_factorization_above_the_cost_limit_raises(planar_points, monkeypatch):
    monkeypatch.setattr("idbayes.binomial.lle_solver.MAX_FACTORIZATION_COST", 1e3)
    with pytest.raises(ValueError, match="random sample"):
        idb.AdaptiveLLE().fit(planar_points)


@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_the_scikit_learn_checks():
    assert "failed" not in {result["status"] for result in check_estimator(idb.AdaptiveLLE())}


def test_low_density_class_stays_connected_in_the_embedding():
    X, y = load_breast_cancer(return_X_y=True)
    Y = idb.AdaptiveLLE().fit_transform(X / X.std(axis=0))
    assert adjusted_rand_score(y, KMeans(2, n_init=10, random_state=0).fit_predict(Y)) > 0.7


@pytest.fixture(scope="module")
def roll_frame():
    X, _ = make_swiss_roll(300, random_state=0)
    return pd.DataFrame(X, index=[f"row{index}" for index in range(300)], columns=list("abc"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: anndata.AnnData(frame),
        lambda frame: anndata.AnnData(sparse.csr_array(frame), obs=frame[[]]),
        lambda frame: xr.DataArray(frame),
    ],
    ids=["DataFrame", "AnnData", "sparse AnnData", "DataArray"],
)
def test_pandas_output_has_the_row_labels_of_any_container(roll_frame, convert):
    expected = idb.AdaptiveLLE(2).fit_transform(roll_frame.to_numpy())
    model = idb.AdaptiveLLE(2).set_output(transform="pandas")
    for result in (model.fit_transform(convert(roll_frame)), model.transform(convert(roll_frame))):
        assert list(result.index) == list(roll_frame.index)
        np.testing.assert_allclose(result, expected, atol=1e-8)


def test_transform_matches_columns_by_name(roll_frame):
    model = idb.AdaptiveLLE(2).fit(roll_frame)
    np.testing.assert_array_equal(model.transform(roll_frame[["c", "a", "b"]]), model.embedding_)


def test_masked_entries_are_rejected_as_missing_values(roll_frame):
    masked = np.ma.masked_array(roll_frame.to_numpy())
    masked[3, 1] = np.ma.masked
    with pytest.raises(ValueError, match="missing"):
        idb.AdaptiveLLE(2).fit(masked)
    with pytest.raises(ValueError, match="missing"):
        idb.AdaptiveLLE(2).fit(masked.data).transform(masked)
