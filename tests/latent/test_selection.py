"""`select_variables`, on tables that are functions of their first columns."""

import numpy as np
import pandas as pd
import pytest

import idbayes as idb
from benchmarks.variables import make_cosine_table, make_planted_table
from idbayes.latent.polynomial_regression import LINEAR_RIDGE_PENALTY, ColumnRegressor


@pytest.mark.parametrize(("kind", "d"), [("waves", 3), ("pairs", 5), ("tanh and square", 8)])
def test_generating_columns_are_selected_despite_a_near_duplicate_and_noise(kind, d):
    rng = np.random.default_rng(d)
    X = make_planted_table(kind, d, rng, n=1000)
    near_duplicate = X[:, 0] + rng.normal(0, 0.01, 1000)  # This is column 30.
    X = np.column_stack([X, near_duplicate, rng.normal(size=(1000, 6))])
    selection = idb.select_variables(X, resamples=4)
    assert sorted(column % 30 for column in selection.columns) == list(range(d))
    assert selection.noise == list(range(31, 37))
    assert selection.path["explained"].iloc[d - 1] > 0.9
    assert selection.frequency.sum() == pytest.approx(d)
    assert selection.frequency[1:d].min() > 0.7


@pytest.mark.parametrize("value_range", [1, 1.7])
def test_columns_with_only_pairwise_effects_are_selected(value_range):
    X = make_cosine_table(np.random.default_rng(0), value_range)
    selection = idb.select_variables(X, resamples=2)
    assert sorted(selection.columns) == [0, 1, 2, 3]
    assert selection.noise == []
    assert selection.path["explained"].iloc[3] > 0.97
    assert selection.frequency[:4].min() == 1


def test_noise_columns_of_a_wide_table_do_not_affect_the_selection():
    rng = np.random.default_rng(0)
    X = np.hstack([make_planted_table("waves", 3, rng, n=600), rng.normal(size=(600, 500))])
    selection = idb.select_variables(X, resamples=1)
    assert sorted(selection.columns) == [0, 1, 2]
    assert len(selection.noise) >= 499


def test_periodic_columns_are_selected_by_name():
    a, b, independent = np.random.default_rng(0).uniform(-180, 180, (3, 800))
    angles = {
        "sum": a + b,
        "a": a,
        "double": 2 * a + 40,
        "b": b,
        "independent": independent,
        "difference": a - 2 * b,
    }
    table = (pd.DataFrame(angles) % 360).assign(height=np.cos(np.radians(b)), constant=1.0)
    selection = idb.select_variables(table, period=dict.fromkeys(angles, 360), resamples=2)
    assert len(selection.columns) == 2
    assert selection.noise == ["independent", "constant"]
    assert selection.path["explained"].iloc[1] > 0.99
    tick_labels = [label.get_text() for label in selection.plot().get_xticklabels()]
    assert tick_labels[:2] == selection.columns


def test_independent_columns_are_all_noise():
    selection = idb.select_variables(np.random.default_rng(0).normal(size=(300, 8)))
    assert selection.columns == []
    assert selection.noise == list(range(8))
    assert str(selection).startswith("No column")
    assert [diagnostic.kind for diagnostic in selection.diagnostics] == ["noise_columns"]


def test_many_noise_columns_give_no_false_positive():
    for X in np.random.default_rng(1).normal(size=(10, 1000, 24)):
        assert idb.select_variables(X, resamples=1).columns == []


def test_outlier_row_or_entry_does_not_affect_the_selection():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(800, 10))
    noise[5] = -999
    assert idb.select_variables(noise, resamples=1).columns == []

    X = make_planted_table("waves", 3, rng, n=800)
    X[5] = -999
    X[9, 0] = 999
    assert sorted(idb.select_variables(X, resamples=1).columns) == [0, 1, 2]


def test_leave_one_out_errors_equal_explicit_refits():
    values = np.random.default_rng(0).uniform(-1.5, 1.5, (3, 60))
    regressor = ColumnRegressor(values, is_periodic=np.array([False, True, False]))
    targets = np.column_stack([values.prod(axis=0), np.sin(values[0])]) + 9
    terms, degrees, _ = regressor.build_basis([0, 1], degree=2)
    penalties = np.diag(LINEAR_RIDGE_PENALTY * 3.0 ** (degrees - 1) * 60)

    squared_errors = []
    for row in range(60):
        training_terms = np.delete(terms, row, axis=1)
        training_targets = np.delete(targets, row, axis=0)
        gram = training_terms @ training_terms.T + penalties
        coefficients = np.linalg.solve(gram, training_terms @ training_targets)
        squared_errors.append((targets[row] - terms[:, row] @ coefficients) ** 2)
    expected = np.mean(squared_errors, axis=0)

    np.testing.assert_allclose(regressor.compute_errors([0, 1], 2, targets), expected, rtol=1e-6)
    losses = regressor.compute_candidate_losses([0], np.array([1, 2]), 2, targets)
    np.testing.assert_allclose(losses[0], expected.sum(), rtol=1e-6)


def test_missing_values_are_imputed():
    rng = np.random.default_rng(0)
    X = make_planted_table("waves", 3, rng, n=800)
    X[:, 3:][rng.random(X[:, 3:].shape) < 0.01] = np.nan
    selection = idb.select_variables(X, resamples=1)
    assert sorted(selection.columns) == [0, 1, 2]
    assert selection.noise == []
