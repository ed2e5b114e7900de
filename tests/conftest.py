"""Fixtures and settings for every test."""

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

import idbayes as idb
from benchmarks import reference_data

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def data_directory():
    """The directory of the third-party data sets. The test is skipped if it does not exist."""
    if not reference_data.DATA_DIRECTORY.is_dir():
        pytest.skip("the third-party data sets are absent")
    return reference_data.DATA_DIRECTORY


@pytest.fixture(scope="session")
def planar_points():
    """500 uniform points on a 2-d plane in 20 columns. The array is read-only, so writes fail."""
    X = idb.datasets.cube(500, d=2, n_columns=20, random_seed=1).X
    X.flags.writeable = False
    return X
