"""A fitted `Preprocessor` applies its steps and checks to new rows, and inverts them."""

import pickle
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import idbayes as idb
from idbayes.preprocessing.options import (
    EMBEDDING_STEPS,
    FACTOR_STEPS,
    NEIGHBOR_STEPS,
    PreprocessOptions,
)
from idbayes.preprocessing.pipeline import Preprocessor
from idbayes.validation import input_table
from idbayes.validation.labels import NO_POINT

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)) @ RNG.normal(size=(4, 12)) + RNG.normal(0, 0.5, (300, 12))
X.flags.writeable = False
TABLE = pd.DataFrame(X).add_prefix("x").rename("row {}".format)
CATEGORIES = pd.DataFrame(RNG.choice(["low", "mid", "high"], (300, 4)), columns=list("abcd"))
COUNTS = RNG.poisson(np.outer(RNG.gamma(5, 1, 300), RNG.gamma(0.5, 1, 60)))
STEPS = {"neighbors": NEIGHBOR_STEPS, "factors": FACTOR_STEPS, "embedding": EMBEDDING_STEPS}
for_all_steps = pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)


def fit_preprocessor(data, steps=EMBEDDING_STEPS, **options):
    return Preprocessor.fit(data, PreprocessOptions(**options), replace(steps, dither=False))


def set_entries(values, index, value):
    changed = values.copy()
    changed[index] = value
    return changed


TRAINING_DATA = {
    "plain": X,
    "missing values": set_entries(X, RNG.random(X.shape) < 0.05, np.nan),
    "an outlier row": set_entries(X, 5, 1e9),
    "a single sentinel value": set_entries(X, (5, 2), -999),
    "a distant cluster": set_entries(X, np.s_[:40], X[:40] + 1e4),
    "unequal scales": X * np.append(1e4, np.ones(11)),
    "constant, empty and derived columns": TABLE.assign(c=1.5, e=np.nan, total=X.sum(axis=1)),
    "categories": CATEGORIES,
    "one-hot columns": pd.get_dummies(CATEGORIES),
    "counts": sparse.csr_array(COUNTS),
    "complex columns": pd.DataFrame(X[:, :6] + 1j * X[:, 6:]).add_prefix("z"),
    "a column of vectors": pd.DataFrame({"name": TABLE.index, "vector": list(X)}),
}


@for_all_steps
@pytest.mark.parametrize("name", TRAINING_DATA)
def test_transform_of_the_training_rows_equals_the_fit(name, steps):
    preprocessor = pickle.loads(pickle.dumps(fit_preprocessor(TRAINING_DATA[name], steps)))
    training = preprocessor.training
    result = preprocessor.transform(TRAINING_DATA[name])
    np.testing.assert_allclose(result.values[training.row_indices], training.values)
    assert result.is_usable[training.row_indices].all()
    batches = preprocessor.transform_batches(TRAINING_DATA[name], max_rows=70)
    batched_values = np.vstack([batch.values for batch in batches])
    np.testing.assert_allclose(batched_values[training.row_indices], training.values)


@for_all_steps
def test_transform_reads_the_fitted_representation(steps):
    adata = anndata.AnnData(X[:, ::-1].copy(), obsm={"X_pca": X.copy()})
    preprocessor = fit_preprocessor(adata, steps, representation="X_pca")
    np.testing.assert_allclose(preprocessor.transform(adata).values, X)
    np.testing.assert_allclose(preprocessor.transform(adata, "X").values, X[:, ::-1])


@for_all_steps
@pytest.mark.parametrize("sentinel", [-999, 9999])
def test_sentinel_value_in_a_new_row_raises(steps, sentinel):
    with pytest.raises(idb.DataError, match=f"'x3' holds {sentinel} in 1 row") as error:
        fit_preprocessor(TABLE, steps).transform(TABLE[:1].assign(x3=sentinel))
    assert error.value.diagnostic.kind == "sentinel_value"


@pytest.mark.parametrize("scales", [1, np.append(1e4, np.ones(11))])
def test_outliers_in_new_rows_become_missing(scales):
    rows = X[:4].copy()
    rows[1, 3] = 700
    rows[2] += 700
    rows[3] = np.nan
    preprocessor = fit_preprocessor(X * scales)
    result = preprocessor.transform(rows * scales, impute=False)
    assert np.isnan(result.values).sum(axis=1).tolist() == [0, 1, 12, 12]
    assert result.is_usable.tolist() == [True, True, False, False]
    assert list(result.diagnostics[0].values["rows"]) == [1, 2]
    assert np.isfinite(preprocessor.transform(rows * scales).values).all()
    assert np.isfinite(
        preprocessor.transform(rows[:3] * scales, impute=False, mask_outliers=False).values
    ).all()


def test_new_rows_with_other_columns_raise():
    preprocessor = fit_preprocessor(TABLE)
    invalid_rows = {
        "lack the columns x3": TABLE.drop(columns="x3"),
        "repeat the column names x3": pd.concat([TABLE, TABLE["x3"]], axis=1),
        "11 columns, but the fit had 12": X[:, 1:],
        "x3 hold text": TABLE.assign(x3="none"),
        "complex values": TABLE * 1j,
    }
    for message, rows in invalid_rows.items():
        with pytest.raises(ValueError, match=message):
            preprocessor.transform(rows)


ROUND_TRIP_TABLES = {
    "metadata and unequal scales": TABLE.assign(x0=1e4 * X[:, 0], id=range(300), site="north"),
    "constant, empty and derived columns": TRAINING_DATA["constant, empty and derived columns"],
    "mixed column names": TABLE.rename(columns={"x0": 0, "x1": ("a", 1)}),
    "categories": CATEGORIES,
    "one-hot columns": pd.get_dummies(CATEGORIES, dtype=float),
    "complex columns": TRAINING_DATA["complex columns"],
}


@for_all_steps
@pytest.mark.parametrize("name", ROUND_TRIP_TABLES)
def test_inverse_transform_restores_the_callers_columns_order_and_labels(name, steps):
    preprocessor = fit_preprocessor(ROUND_TRIP_TABLES[name], steps)
    expected = ROUND_TRIP_TABLES[name].iloc[40:10:-1, ::-1]
    values = preprocessor.transform(expected).values
    restored = preprocessor.inverse_transform(values, like=expected)
    pd.testing.assert_frame_equal(restored, expected, check_column_type=False)


def test_inverse_transform_of_an_array_restores_its_empty_columns():
    expected = set_entries(X, np.s_[10:, 3], np.nan)
    preprocessor = fit_preprocessor(expected, NEIGHBOR_STEPS)
    values = preprocessor.transform(expected).values
    assert values.shape == (300, 11)
    np.testing.assert_allclose(preprocessor.inverse_transform(values, like=expected), expected)


def test_inverse_transform_of_counts_keeps_the_row_totals():
    preprocessor = fit_preprocessor(COUNTS)
    restored = preprocessor.inverse_transform(preprocessor.transform(COUNTS).values, like=COUNTS)
    np.testing.assert_allclose(restored.sum(axis=1), COUNTS.sum(axis=1))


@pytest.mark.parametrize(
    "metric", ["cosine", "correlation", "seuclidean", "mahalanobis", "haversine"]
)
def test_refit_keeps_the_metric_and_inverts_it(metric):
    values = np.tanh(X[:, :2] / 5) if metric == "haversine" else np.c_[X, np.full(300, 2.0)]
    data = idb.prepare(values, metric=metric)
    preprocessor = data.preprocessor.refit(EMBEDDING_STEPS)
    transformed = preprocessor.transform(values).values
    np.testing.assert_allclose(transformed, data.X, atol=1e-9)
    np.testing.assert_allclose(preprocessor.training.values, data.X, atol=1e-9)
    np.testing.assert_allclose(preprocessor.inverse_transform(transformed, like=values), values)


def test_fit_to_prepared_points_scales_raw_new_rows():
    values = TRAINING_DATA["unequal scales"]
    data = idb.prepare(values)
    preprocessor = fit_preprocessor(data, FACTOR_STEPS)
    for rows in data, values:
        np.testing.assert_allclose(preprocessor.transform(rows).values, data.X)
    np.testing.assert_allclose(preprocessor.inverse_transform(data.X, like=values), values)


@pytest.mark.parametrize("convert", [np.asarray, lambda x: pd.DataFrame(x, copy=False)])
def test_later_changes_to_the_input_have_no_effect(convert):
    values = X.copy()
    data = idb.prepare(convert(values), max_points=100)
    values[:] = 0
    np.testing.assert_array_equal(data.preprocessor.transform(data).values, X)


def test_change_to_an_input_that_is_too_large_to_copy_raises(monkeypatch):
    monkeypatch.setattr(input_table, "MAX_COPY_BYTES", 100)
    values = X.copy()
    data = idb.prepare(values)
    values *= 2
    np.testing.assert_array_equal(data.X, X)
    with pytest.raises(ValueError, match="changed in place"):
        data.preprocessor.transform(data)


def test_row_mapping_separates_dropped_unsampled_and_merged_rows():
    values = np.vstack([X, X[:100]])
    values[::40] = RNG.normal(0, 1e6, (10, 12))
    data = idb.prepare(values, max_points=300)
    rows = data.rows
    assert set(rows.dropped_rows) <= set(range(0, 400, 40))
    assert len(rows.dropped_rows) + len(rows.kept_rows) == 300
    assert len(rows.unsampled_rows) == 100
    assert rows.duplicate_count > 0
    assert (rows.point_of_row[rows.dropped_rows] == NO_POINT).all()
    expanded = rows.expand_to_rows(data.X)
    np.testing.assert_array_equal(expanded[rows.kept_rows], values[rows.kept_rows])
    assert np.isnan(expanded[rows.unsampled_rows]).all()


def test_raw_points_keep_their_missing_values_and_units():
    values = TRAINING_DATA["missing values"] * np.append(1e4, np.ones(11))
    data = idb.prepare(values)
    np.testing.assert_array_equal(data.read_raw_points().values, values[data.rows.row_of_point])


def test_n_jobs_and_memory_reach_the_search():
    assert idb.prepare(X, n_jobs=3).neighbors.resources.n_jobs == 3
    with pytest.raises(MemoryError, match=r"budget is 1\.00kB"):
        idb.prepare(X, memory="1kB")


def test_diagnostic_has_a_kind_values_and_a_remedy_for_each_interface():
    data = idb.prepare(TABLE.assign(x0=1e4 * X[:, 0]))
    (diagnostic,) = data.diagnostics
    assert diagnostic.kind == "scale_imbalance"
    assert diagnostic.values["high_variance"] == ["x0"]
    assert "standardize=False" in data.notes[0]
    assert "--no-standardize" in diagnostic.format_text("command")
