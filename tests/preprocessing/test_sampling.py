import numpy as np
import pytest
from scipy import sparse

import idbayes as idb
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.validation import reading


@pytest.mark.parametrize(
    ("n_columns", "expected"), [(3, 10_000), (3072, 10_000), (12_000, 2796), (100_000, 2000)]
)
def test_automatic_sample_size_falls_with_the_column_count(n_columns, expected):
    values = np.broadcast_to(0.0, (50_000, n_columns))
    assert PreprocessOptions(max_points="auto").get_max_row_count(values) == expected
    assert PreprocessOptions(max_points=30_000).get_max_row_count(values) == 30_000
    assert PreprocessOptions(max_points=None).get_max_row_count(values) is None


def test_automatic_sample_size_counts_only_stored_sparse_entries():
    X = sparse.random_array((20_000, 50_000), density=0.001, format="csr", rng=0)
    assert PreprocessOptions(max_points="auto").get_max_row_count(X) == 10_000


def test_sampled_sparse_data_equals_its_dense_copy(monkeypatch):
    monkeypatch.setattr(reading, "MAX_DENSE_ENTRIES_BEFORE_SAMPLING", 1000)
    rng = np.random.default_rng(0)
    X = sparse.coo_array(rng.poisson(rng.gamma(0.5, 1, (400, 60))))
    actual = idb.prepare(X, max_points=200)
    expected = idb.prepare(X.toarray(), max_points=200)
    assert actual.labels.equals(expected.labels)
    np.testing.assert_allclose(actual.neighbors.distances, expected.neighbors.distances)
