"""Messy input gives the result of the clean data, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_iris
from sklearn.neighbors import NearestNeighbors

import idbayes as idb


def estimate_dimension(X, **options):
    return idb.TwoNN(X, **options).mle().d


def add_jitter(X, size):
    return X + size * np.random.default_rng(0).standard_normal(X.shape)


def find_neighbors(X, k=12):
    return NearestNeighbors(n_neighbors=k).fit(X).kneighbors(X)


DUPLICATIONS = {
    "exact": lambda X: np.vstack([X, X[:100]]),
    "within 1e-9": lambda X: np.vstack([X, add_jitter(X[:100], 1e-9)]),
    "within 1e-7, scaled": lambda X: np.vstack([X, add_jitter(X[:100], 1e-7)]) * 1e-10,
    "one row 100 times": lambda X: np.vstack([X, add_jitter(X[[7] * 100], 1e-9)]),
    "one ulp": lambda X: np.vstack([X, np.nextafter(X[:100].astype("f4"), 9)]).astype("f4"),
}
SEARCHES = {
    "coordinates": idb.Neighbors,
    "matrix": lambda X: idb.Neighbors.from_distances(pdist(X)),
    "table": lambda X: idb.Neighbors.from_knn(*find_neighbors(X, 120)),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("add_duplicates", DUPLICATIONS.values(), ids=DUPLICATIONS)
def test_duplicate_rows_count_once(planar_points, add_duplicates, search):
    with pytest.warns(idb.IDBayesWarning, match="100 of 600 rows") as caught:
        nn = search(add_duplicates(planar_points))
        d = estimate_dimension(nn)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert d == pytest.approx(estimate_dimension(planar_points), rel=2e-3)
    assert len(nn.ratios()) == len(nn.distances) == len(nn.indices) == len(nn.counts(0)) == 600


def test_many_duplicates_of_every_row_are_merged(planar_points):
    with pytest.warns(idb.IDBayesWarning, match="4,500 of 5,000"):
        assert estimate_dimension(
            add_jitter(np.repeat(planar_points, 10, axis=0), 1e-9)
        ) == pytest.approx(estimate_dimension(planar_points))


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_near_duplicates_on_a_curve_are_merged_but_random_close_pairs_are_not():
    lines = np.random.default_rng(0).random((100, 3000, 1))  # Each has pairs 1000 times closer.
    assert sum(idb.Neighbors(line, k=2).n_points < 3000 for line in lines) <= 2
    assert idb.Neighbors(np.vstack([lines[0, :500], lines[0, :100] + 6e-8])).n_points == 500


def test_tight_cluster_is_not_merged(planar_points):
    assert idb.Neighbors(np.vstack([planar_points, 5 + 1e-6 * planar_points[:300]])).n_points == 800


class ArrayWrapper:
    def __init__(self, X):
        self.X = X

    def __array__(self, dtype=None, copy=None):
        return self.X


EQUIVALENT_INPUTS = {
    "offset": lambda X: X + 1e6,
    "tiny": lambda X: X * 1e-10,
    "tinier": lambda X: X * 1e-200,
    "huge": lambda X: X * 1e150,
    "huger": lambda X: X * 1e300,
    "constant column": lambda X: np.column_stack([X, np.full(len(X), 1e15)]),
    "float32": lambda X: X.astype("f4"),
    "big-endian": lambda X: X.astype(">f8"),
    "Fortran order": np.asfortranarray,
    "integers": lambda X: (X * 1e12).astype("i8"),
    "complex": lambda X: X[:, :10] + 1j * X[:, 10:],
    "lists": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "frame": lambda X: pd.DataFrame(X).convert_dtypes(),
    "DataArray": xr.DataArray,
    "sparse": sparse.csr_matrix,
    "images": lambda X: X.reshape(-1, 4, 5),
    "__array__": ArrayWrapper,
    "reordered": lambda X: X[::-1],
    "matrix": lambda X: idb.Neighbors.from_distances(cdist(X, X)),
    "condensed": lambda X: idb.Neighbors.from_distances(pdist(X)),
    "table with self": lambda X: idb.Neighbors.from_knn(*find_neighbors(X)),
    "table without self": lambda X: idb.Neighbors.from_knn(
        *(part[:, 1:] for part in find_neighbors(X))
    ),
}


@pytest.mark.parametrize("convert", EQUIVALENT_INPUTS.values(), ids=EQUIVALENT_INPUTS)
def test_equivalent_inputs_have_the_same_dimension(planar_points, convert):
    assert estimate_dimension(convert(planar_points)) == pytest.approx(
        estimate_dimension(planar_points), rel=1e-5
    )


def test_float32_with_a_large_offset_keeps_its_dimension(planar_points):
    assert estimate_dimension(planar_points.astype("f4") + np.float32(1e4)) == pytest.approx(
        estimate_dimension(planar_points), rel=0.03
    )


def set_entries(X, value):
    frame = pd.DataFrame(X, index=[f"s{i}" for i in range(len(X))], copy=True)
    frame.iloc[[3, 40], 2] = value
    return frame


def make_asymmetric_distances(X):
    return cdist(X, X) * np.random.default_rng(0).uniform(1, 1.5, (len(X), len(X)))


def make_hollow_similarities(X):
    return np.exp(-cdist(X, X)) - np.eye(len(X))


GRID = np.indices((25, 25)).reshape(2, -1).T
ROTATION = np.array([[0.6, 0.8], [-0.8, 0.6]])
STEPS = np.linspace(0, 3, 400)
from_distances = idb.Neighbors.from_distances
from_knn = idb.Neighbors.from_knn
INVALID_CALLS = [
    (lambda X: from_distances(np.exp(-cdist(X, X))), "similarity"),
    (lambda X: from_distances(make_hollow_similarities(X)), "similarities"),
    (lambda X: from_distances(pdist(X) ** 2), "squared"),
    (lambda X: from_distances(make_asymmetric_distances(X)), "not symmetric"),
    (lambda X: from_distances(np.triu(cdist(X, X))), "not symmetric"),
    (lambda X: from_distances(X), "square"),
    (lambda X: from_knn(*find_neighbors(X)[::-1]), "swapped"),
    (lambda X: from_knn(1 - find_neighbors(X)[0], find_neighbors(X)[1]), "similarities"),
    (lambda X: from_knn(find_neighbors(X)[0] ** 2, find_neighbors(X)[1]), "squared"),
    (
        lambda X: from_knn(find_neighbors(X)[0], find_neighbors(X)[1] + 1),
        "row numbers from 0 to 499",
    ),
    (lambda X: idb.GRIDE(from_knn(*find_neighbors(X)), n2=32), "table holds 11"),
    (lambda X: idb.TwoNN(cdist(X, X)), "from_distances"),
    (lambda X: idb.TwoNN(pdist(X)), "condensed"),
    (lambda X: idb.TwoNN(GRID), "I3D"),
    (lambda X: idb.GRIDE((0.1 * GRID @ ROTATION).astype("f4"), n2=32), "I3D"),
    (lambda X: idb.TwoNN(add_jitter(GRID, 1e-2)), "more evenly"),
    (lambda X: idb.TwoNN(np.column_stack([STEPS, np.sin(STEPS)])), "more evenly"),
    (lambda X: idb.TwoNN(np.random.default_rng(0).integers(5, size=(500, 10))), "I3D"),
    (lambda X: idb.TwoNN(set_entries(X, np.nan)), r"rows s3, s40 \(columns 2\)"),
    (lambda X: idb.TwoNN(set_entries(X, -np.inf)), "rows s3, s40"),
    (lambda X: idb.TwoNN(np.ma.masked_equal(X, X[9, 0])), "rows 9"),
    (lambda X: idb.TwoNN(pd.DataFrame(X).assign(species="cat")), "'species'"),
    (lambda X: idb.TwoNN(X[:3]), "3 rows.*at least 5"),
    (lambda X: idb.TwoNN(X[:0]), "0 rows"),
    (lambda X: idb.TwoNN(np.ones((50, 3))), "Only 1 of the 50"),
    (lambda X: idb.GRIDE(X, n2=600), "at most 499"),
    (lambda X: idb.GRIDE(X, n1=8, n2=8), "n1 must be below n2"),
    (lambda X: idb.TwoNN(X, metric="braycurtis"), "true metrics"),
    (lambda X: idb.TwoNN(np.vstack([X, 0 * X[0]]), metric="cosine"), "Rows 500 have no direction"),
    (lambda X: idb.TwoNN(X, period=[1, 2]), "each of the 20 columns"),
    (lambda X: idb.TwoNN(idb.Neighbors(X), period=1), "already searched"),
]


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS)
def test_invalid_input_raises_with_its_cause(planar_points, call, message):
    with pytest.raises(ValueError, match=message):
        call(planar_points)


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_rounded_data_and_images_are_accepted():
    assert idb.TwoNN(load_iris().data).line_fit().d == pytest.approx(3.21, abs=0.15)
    assert 2 < idb.GRIDE(load_iris().data, n1=1, n2=3).mle().d < 4
    assert 8 < estimate_dimension((load_digits().images * 15).astype(np.uint8)) < 11


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_coarse_rounding_raises_only_at_the_ranks_that_it_biases():
    X = np.random.default_rng(0).random((500, 2)).round(2)
    with pytest.raises(ValueError, match="one rounding step"):
        idb.TwoNN(X)
    assert idb.GRIDE(X, n2=8).mle().d == pytest.approx(2, abs=0.15)


def test_periodic_estimate_is_invariant_to_the_range_of_the_angles():
    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, (500, 3))
    d = estimate_dimension(angles, period=2 * np.pi)
    assert d == pytest.approx(estimate_dimension(angles % (2 * np.pi), period=2 * np.pi))
    assert d != pytest.approx(estimate_dimension(angles))


def test_cosine_metric_measures_angles():
    X = idb.datasets.sphere(2000, d=4, random_seed=0).X * np.linspace(1, 9, 2000)[:, None]
    assert estimate_dimension(X, metric="cosine") == pytest.approx(4, abs=0.3)


def test_later_changes_to_the_input_do_not_affect_the_table(planar_points):
    X = planar_points.copy()
    nn = idb.Neighbors(X, k=2)
    X[:] = 0
    np.testing.assert_array_equal(nn.ratios(8, 16), idb.Neighbors(planar_points).ratios(8, 16))
