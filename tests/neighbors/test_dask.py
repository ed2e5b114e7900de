"""The search of a Dask array gives the neighbors of the same rows in memory."""

import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import idbayes as idb


@pytest.fixture(scope="module")
def X():
    X = idb.datasets.cube(3000, d=4, n_columns=16, random_seed=0).X
    return np.vstack([X, X[:500]])


def assert_matches_in_memory_search(array, X, centers):
    with pytest.warns(idb.IDBayesWarning, match="repeat"):
        actual = idb.Neighbors(array, k=8, centers=centers)
        expected = idb.Neighbors(X, k=8, centers=centers)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_allclose(actual.distances, expected.distances, rtol=1e-12)


@pytest.mark.parametrize("centers", [None, 100])
def test_search_on_the_default_scheduler_is_exact(X, centers):
    assert_matches_in_memory_search(da.from_array(X, chunks=((5, 995, 1500, 1000), 8)), X, centers)


def crash_on_second_read(block, read_log, block_id=None):
    """Exit the worker process at the second read of block 5, which is during the search."""
    if block_id[0] == 5:
        with read_log.open("a") as file:
            file.write("x")
        if read_log.read_text() == "xx":
            os._exit(1)
    return block


def test_search_on_a_cluster_recovers_from_a_worker_crash(X, tmp_path):
    read_log = tmp_path / "read_log"
    array = da.from_array(X, chunks=(350, 16)).map_blocks(
        crash_on_second_read, read_log, meta=X[:0]
    )
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster):
        assert_matches_in_memory_search(array, X, centers=100)
    assert read_log.read_text() == "xxx"
