"""`LocalDimension` applies one fitted preprocessing to every container and to new rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import idbayes as idb

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

LABELS = pd.Index([f"row {index}" for index in range(200)])


@pytest.fixture(scope="module")
def X():
    """Four factors with noise, in 20 columns."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 20))
    values += 0.02 * rng.normal(size=values.shape)
    values.flags.writeable = False
    return values


@pytest.fixture(scope="module")
def model(X):
    return idb.LocalDimension().fit(X)


def make_anndata(X):
    """Return an AnnData with `X` in `obsm`, and unrelated values of the same shape as its X."""
    anndata = pytest.importorskip("anndata")
    unrelated = np.random.default_rng(1).normal(size=X.shape)
    return anndata.AnnData(unrelated, obs=pd.DataFrame(index=LABELS), obsm={"signal": X.copy()})


def test_masked_entries_are_missing_values(X, model):
    is_missing = np.random.default_rng(1).random(X.shape) < 0.03
    masked = np.ma.array(np.where(is_missing, 7.0, X), mask=is_missing)
    with_nan = masked.filled(np.nan)
    expected = idb.LocalDimension().fit(with_nan).summary()
    pd.testing.assert_frame_equal(idb.LocalDimension().fit(masked).summary(), expected)
    pd.testing.assert_frame_equal(model.summary(masked), model.summary(with_nan))
    np.testing.assert_array_equal(model.outlier_score(masked), model.outlier_score(with_nan))


@pytest.mark.parametrize("is_prepared", [False, True])
def test_new_anndata_is_read_in_the_fitted_representation(X, model, is_prepared):
    adata = make_anndata(X)
    if is_prepared:
        fitted = idb.LocalDimension().fit(idb.prepare(adata, representation="signal"))
    else:
        fitted = idb.LocalDimension(representation="signal").fit(adata)
    np.testing.assert_allclose(fitted.predict(adata), model.dimension_, rtol=1e-4)


@pytest.mark.parametrize("method", ["predict", "summary", "outlier_score"])
def test_sentinel_values_in_new_rows_raise(X, model, method):
    rows = X[:10].copy()
    rows[[2, 5], 3] = -999
    with pytest.raises(ValueError, match="-999"):
        getattr(model, method)(rows)


def test_new_outlier_row_gets_a_warning_and_the_result_that_it_gets_in_the_fit(X, model):
    contaminated = X.copy()
    contaminated[7, 3] = 5000
    with pytest.warns(idb.IDBayesWarning, match="outliers.*: 7"):
        model.predict(contaminated)
    assert model.outlier_score(contaminated).argmax() == 7

    fitted = idb.LocalDimension().fit(contaminated)
    assert [diagnostic.kind for diagnostic in fitted.diagnostics_] == ["outlier_rows"]
    pd.testing.assert_frame_equal(fitted.summary(contaminated), fitted.summary(), rtol=1e-4)


def test_empty_row_gets_nan(X, model):
    incomplete = X.copy()
    incomplete[3] = np.nan
    expected = np.arange(len(X)) == 3
    np.testing.assert_array_equal(np.isnan(idb.LocalDimension().fit_predict(incomplete)), expected)
    np.testing.assert_array_equal(np.isnan(model.outlier_score(incomplete)), expected)
    np.testing.assert_array_equal(model.summary(incomplete).isna().all(axis=1), expected)


@pytest.mark.parametrize(
    "make_container",
    [
        make_anndata,
        lambda X: xr.DataArray(X, dims=("row", "column"), coords={"row": LABELS}),
        lambda X: idb.prepare(pd.DataFrame(X, index=LABELS)),
    ],
    ids=["AnnData", "DataArray", "Prepared"],
)
def test_summary_has_the_row_labels(X, make_container):
    container = make_container(X)
    representation = "signal" if make_container is make_anndata else None
    fitted = idb.LocalDimension(representation=representation).fit(container)
    assert fitted.summary().index.tolist() == LABELS.tolist()
    assert fitted.summary(container).index.tolist() == LABELS.tolist()


def test_refitting_on_other_columns_replaces_the_fit(X):
    frame = pd.DataFrame(X).add_prefix("x")
    fitted = idb.LocalDimension().fit(frame)
    for other in (frame.iloc[:, :12].add_suffix("_new"), X[:, :12], idb.prepare(X[:, :12])):
        expected = idb.LocalDimension().fit_predict(other)
        np.testing.assert_allclose(fitted.fit(other).predict(other), expected, rtol=1e-4)
    assert not hasattr(fitted, "feature_names_in_")


def test_columns_with_mixed_name_types_are_matched_by_name(X, model):
    frame = pd.DataFrame(X).rename(columns={0: "first"})
    fitted = idb.LocalDimension().fit(frame)
    np.testing.assert_allclose(fitted.predict(frame.iloc[:, ::-1]), model.dimension_, rtol=1e-4)


def test_complex_columns_are_pairs_of_real_columns(X, model):
    frame = pd.DataFrame(X[:, :10] + 1j * X[:, 10:])
    fitted = idb.LocalDimension().fit(frame)
    np.testing.assert_allclose(fitted.predict(frame), model.dimension_, rtol=1e-4)


def test_duplicate_columns_do_not_change_the_estimates(X, model):
    duplicated = np.c_[X, X[:, :6]]
    fitted = idb.LocalDimension().fit(duplicated)
    np.testing.assert_allclose(fitted.predict(duplicated), model.dimension_, rtol=1e-4)


def test_rows_outside_the_sample_are_estimated_as_new_rows(X, monkeypatch):
    monkeypatch.setattr("idbayes.manifold.local.BATCH_ENTRIES", 70 * X.shape[1])
    fitted = idb.LocalDimension().fit(idb.prepare(X, max_points=120))
    pd.testing.assert_frame_equal(fitted.summary(), fitted.summary(X), rtol=1e-4)


def test_changing_the_input_after_the_fit_has_no_effect(X, model):
    values = X.copy()
    fitted = idb.LocalDimension().fit(values)
    values[:] = 0
    pd.testing.assert_frame_equal(fitted.summary(X[:20] * 1.01), model.summary(X[:20] * 1.01))


@pytest.mark.parametrize("n_neighbors", [0, 3])
def test_too_few_neighbors_raise(X, n_neighbors):
    with pytest.raises(ValueError, match="n_neighbors"):
        idb.LocalDimension(n_neighbors).fit(X)
