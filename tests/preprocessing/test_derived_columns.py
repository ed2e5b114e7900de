"""Derived columns are dropped from noisy data, and noise-free data keeps its columns."""

import numpy as np
import pandas as pd
import pytest

import idbayes as idb
from idbayes.preprocessing.derived_columns import find_derived_columns

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 4)) @ RNG.normal(size=(4, 20)) + RNG.normal(size=(500, 20))
# The data, and the indices of its derived columns.
CASES = {
    "copies": (np.c_[X, X[:, :6]], range(20, 26)),
    "every column twice": (np.c_[X, X], range(20, 40)),
    "a copy in other units": (np.c_[X, 1.8 * X[:, 3] + 32], [20]),
    "row means": (np.c_[X, X.mean(axis=1)], [20]),
    "row totals first": (np.c_[X.sum(axis=1), X], [0]),
    "two subtotals": (np.c_[X, X[:, :10].sum(axis=1), X[:, 10:].sum(axis=1)], [20, 21]),
    "a weighted score": (np.c_[X, X @ RNG.random(20)], [20]),
    "a difference": (np.c_[X, X[:, 0] - X[:, 1]], [20]),
    "float32": (np.c_[X, X.mean(axis=1)].astype("f4"), [20]),
}


@pytest.mark.parametrize("name", CASES)
def test_derived_columns_are_dropped_and_named(name):
    values, expected = CASES[name]
    data = idb.prepare(values)
    (diagnostic,) = data.diagnostics
    assert diagnostic.kind == "derived_columns"
    assert list(diagnostic.values["columns"]) == list(expected)
    np.testing.assert_allclose(data.X, X, atol=1e-5)
    restored = data.preprocessor.inverse_transform(data.X)
    np.testing.assert_allclose(restored, values, atol=1e-4)


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
@pytest.mark.parametrize("name", ["copies", "row means"])
def test_analyze_and_factors_find_the_factors_beside_derived_columns(name):
    table = pd.DataFrame(CASES[name][0]).add_prefix("x")
    result = idb.analyze(table)
    model = idb.Factors(table)
    assert result.d == model.estimate().d == 4
    assert "x20" in " ".join(result.notes)
    assert "x20" in " ".join(model.notes)


def test_derived_columns_are_found_beside_outliers_and_missing_values():
    values = CASES["copies"][0].copy()
    values[7] = 1e20
    values[10:40, 9] = np.nan
    assert list(idb.prepare(values).columns) == list(range(20))


@pytest.mark.parametrize("is_orthogonal", [True, False])
def test_linearly_embedded_noise_free_data_loses_columns_in_at_most_one_case_in_100(is_orthogonal):
    rng = np.random.default_rng(1)
    drop_count = 0
    for _ in range(100):
        dimension = rng.integers(2, 25)
        embedding = rng.normal(size=(dimension + rng.integers(1, 2 * dimension), dimension))
        if is_orthogonal:
            embedding = np.linalg.qr(embedding).Q
        values = rng.random((300, dimension)) @ embedding.T
        drop_count += find_derived_columns(values, max_derived_fraction=0) is not None
    assert drop_count <= 1


def test_relation_that_holds_only_in_the_sampled_rows_is_not_used():
    values = np.tile(np.c_[X, X[:, 0]], (10, 1))
    values[1, -1] += 5
    assert find_derived_columns(values, max_derived_fraction=0.2) is None
