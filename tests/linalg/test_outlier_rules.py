import numpy as np
import pytest
from scipy import sparse

from idbayes.linalg.factor_analysis import fit_factor_model
from idbayes.linalg.outliers import MIN_CLUSTER_SIZE, find_outlier_rows


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_distant_rows_are_outliers(container):
    X = np.random.default_rng(0).normal(size=(500, 5))
    X[[3, 70]] += 1000
    assert np.flatnonzero(find_outlier_rows(container(X))).tolist() == [3, 70]


def test_a_distant_cluster_is_kept():
    X = np.random.default_rng(0).normal(size=(500, 5))
    X[:MIN_CLUSTER_SIZE] += 1000
    X[-1] -= 1000
    assert np.flatnonzero(find_outlier_rows(X)).tolist() == [499]


def test_new_rows_get_the_cellwise_outlier_rule_of_the_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 4)) @ rng.normal(size=(4, 20)) + 0.1 * rng.normal(size=(700, 20))
    expected = np.zeros(X.shape, dtype=bool)
    expected[[5, 90, 510, 620], [2, 11, 7, 0]] = True
    X[expected] += [300, 3, 300, 3]  # An error of 3 is within its column's range.
    X[510, 8] = np.nan

    fit = fit_factor_model(X[:500], 8, robust=True)
    np.testing.assert_array_equal(fit.is_outlier_entry, expected[:500])
    np.testing.assert_array_equal(fit.find_outlier_entries(X), expected)
