"""Sampled centers, data on disk, memory budgets and saved neighbor tables."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

import idbayes as idb
from idbayes.validation import resources

SMALL_MEMORY_BUDGET = {"memory": "6MB"}


@pytest.fixture(scope="module")
def X():
    return idb.datasets.cube(6000, d=3, n_columns=24, random_seed=0).X.astype("f4")


@pytest.fixture(scope="module")
def full_search(X):
    return idb.Neighbors(X, k=8)


def write_memmap(X, directory):
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


def write_zarr(X, directory):
    return zarr.create_array(directory / "X.zarr", data=X.reshape(-1, 4, 6), chunks=(700, 2, 6))


def write_hdf5(X, directory):
    return h5py.File(directory / "X.h5", "w").create_dataset("X", data=X)


@pytest.mark.parametrize(
    "write_array", [lambda X, directory: X, write_memmap, write_zarr, write_hdf5]
)
@pytest.mark.parametrize("centers", [None, 200])
def test_batched_search_matches_the_in_memory_search(
    X, full_search, write_array, centers, tmp_path
):
    neighbors = idb.Neighbors(write_array(X, tmp_path), k=8, centers=centers, **SMALL_MEMORY_BUDGET)
    np.testing.assert_array_equal(neighbors.indices, full_search.indices[neighbors.labels])
    np.testing.assert_allclose(
        neighbors.distances, full_search.distances[neighbors.labels], rtol=1e-12
    )


class ReadRecordingArray:
    """A stand-in for an array on disk, which records the number of rows in each read."""

    chunks = None

    def __init__(self, X):
        self.X = X
        self.shape = X.shape
        self.read_sizes = []

    def __getitem__(self, rows):
        self.read_sizes.append(len(self.X[rows]))
        return self.X[rows]


def test_data_on_disk_is_read_in_batches_in_two_passes(X):
    array = ReadRecordingArray(X)
    idb.scale_profile(idb.Neighbors(array, centers=100, **SMALL_MEMORY_BUDGET))
    assert max(array.read_sizes) < len(X) / 2
    assert sum(array.read_sizes) <= 2 * len(X)  # One pass to read the centers, and one to search.


def test_error_names_a_non_finite_row_on_disk(X, tmp_path):
    invalid_X = X.copy()
    invalid_X[5432, 1] = np.nan
    with pytest.raises(ValueError, match="rows 5432"):
        idb.Neighbors(write_memmap(invalid_X, tmp_path), centers=50, **SMALL_MEMORY_BUDGET)


@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_sampled_centers_ignore_duplicates_in_other_batches(X, full_search, jitter):
    duplicates = np.vstack([X[:3000], X[[5] * 100]]).astype(float)
    X_with_duplicates = np.vstack(
        [X, duplicates + np.random.default_rng(0).normal(0, jitter, duplicates.shape)]
    )
    with pytest.warns(idb.IDBayesWarning, match="of the 300 centers repeat"):
        neighbors = idb.Neighbors(X_with_duplicates, k=8, centers=300, **SMALL_MEMORY_BUDGET)
    original_indices = np.r_[0:6000, 0:3000, [5] * 100][neighbors.labels]
    np.testing.assert_allclose(
        neighbors.distances, full_search.distances[original_indices], atol=1e-7
    )


def test_excess_variance_is_proportional_to_the_sampled_fraction(X, full_search):
    full_excess_variance = 1 / idb.TwoNN(full_search).w - 1
    sampled_excess_variance = 1 / idb.TwoNN(idb.Neighbors(X, centers=600)).w - 1
    assert sampled_excess_variance == pytest.approx(full_excess_variance / 10, rel=0.05)


def test_decimation_with_sampled_centers_recovers_the_dimension(X):
    profile = idb.scale_profile(idb.Neighbors(X, centers=400), method="decimation", min_points=700)
    assert list(profile["n"]) == [6000, 3000, 1500, 750]
    assert profile["radius"].is_monotonic_increasing
    assert profile["d"].between(2.5, 3.4).all()


def test_searches_over_the_memory_or_time_budget_raise_before_reading():
    large_array = ReadRecordingArray(np.broadcast_to(np.float32(0), (5_000_000, 128)))
    with pytest.raises(MemoryError, match=r"needs about 4\.80GB.*1\.00GB.*centers="):
        idb.Neighbors(large_array, memory="1GB")
    with pytest.raises(ValueError, match=r"hours.*centers="):
        idb.Neighbors(large_array, memory="1TB")
    assert not large_array.read_sizes


@pytest.mark.parametrize(
    ("progressbar", "is_terminal"), [(True, True), (True, False), (False, True)]
)
def test_progress_bar_is_shown_only_in_a_terminal_on_request(
    X, progressbar, is_terminal, monkeypatch, capsys
):
    monkeypatch.setattr(resources, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    idb.Neighbors(X, centers=50, progressbar=progressbar)
    assert (resources.SEARCH_DESCRIPTION in capsys.readouterr().err) == (
        progressbar and is_terminal
    )


@pytest.mark.parametrize("centers", [None, 100])
def test_neighbors_round_trip_through_a_file(planar_points, centers, tmp_path):
    index = pd.MultiIndex.from_product([["a", "b"], range(250)], names=["site", "visit"])
    neighbors = idb.Neighbors(pd.DataFrame(planar_points, index=index), k=8, centers=centers)
    neighbors.save(tmp_path / "neighbors.nc")
    loaded = idb.Neighbors.load(tmp_path / "neighbors.nc")
    pd.testing.assert_index_equal(loaded.labels, neighbors.labels)
    np.testing.assert_array_equal(loaded.indices, neighbors.indices)
    assert idb.GRIDE(loaded, n2=8).mle() == idb.GRIDE(neighbors, n2=8).mle()
    with pytest.raises(ValueError, match="table holds 8"):
        loaded.ratios(8, 16)
