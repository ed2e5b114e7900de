"""`Embedding` and `Factors` give new rows, in any container, the preprocessing of their fit."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import idbayes as idb

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

DATA_RNG = np.random.default_rng(0)
SIGNAL = DATA_RNG.normal(size=(500, 4)) @ DATA_RNG.normal(size=(4, 20))
X = SIGNAL + 0.3 * DATA_RNG.normal(size=SIGNAL.shape)
LABELS = pd.Index([f"row{index}" for index in range(500)])
TABLE = pd.DataFrame(X, index=LABELS).add_prefix("x")
IS_MISSING = DATA_RNG.random(X.shape) < 0.1

FIT_FUNCTIONS = {
    "Embedding": lambda data, **options: idb.Embedding(4, **options).fit(data),
    "Factors": idb.Factors,
}


@pytest.fixture(params=FIT_FUNCTIONS)
def fit_model(request):
    return FIT_FUNCTIONS[request.param]


def make_anndata():
    """Return an AnnData with `X` as the representation "latent", and noise as its main matrix."""
    anndata = pytest.importorskip("anndata")
    noise = np.random.default_rng(1).normal(size=X.shape)
    return anndata.AnnData(noise, obs=pd.DataFrame(index=LABELS), obsm={"latent": X})


def make_categories():
    """Return a table of ten categorical columns, which are quantiles of the columns of `X`."""
    columns = TABLE.iloc[:, :10]
    return columns.apply(pd.qcut, q=3, labels=["low", "medium", "high"]).astype(str)


def test_transform_reads_the_fitted_representation(fit_model):
    adata = make_anndata()
    expected = fit_model(X).transform(X)
    np.testing.assert_allclose(fit_model(adata, representation="latent").transform(adata), expected)


def test_transform_reads_the_representation_of_prepared_data(fit_model):
    adata = make_anndata()
    model = fit_model(idb.prepare(adata, representation="latent"))
    np.testing.assert_allclose(model.transform(adata), model.transform(X))


def test_masked_entries_are_missing_values(fit_model):
    masked = np.ma.masked_array(np.where(IS_MISSING, 5.0, X), mask=IS_MISSING)
    incomplete = np.where(IS_MISSING, np.nan, X)
    expected = fit_model(incomplete).transform(incomplete)
    np.testing.assert_allclose(fit_model(masked).transform(masked), expected)


def test_transform_rejects_a_sentinel_value(fit_model):
    rows = X[:50].copy()
    rows[:5, 3] = -999
    with pytest.raises(ValueError, match="-999"):
        fit_model(X).transform(rows)


@pytest.mark.parametrize("outlier", [500, -1e6, 1e30])
@pytest.mark.parametrize("row_count", [1, 50])
def test_transform_treats_an_outlier_entry_as_missing(fit_model, outlier, row_count):
    model = fit_model(TABLE)
    rows = TABLE[:row_count].copy()
    rows.loc["row0", "x3"] = np.nan
    expected = model.transform(rows)
    rows.loc["row0", "x3"] = outlier
    with pytest.warns(idb.IDBayesWarning, match="row0"):
        np.testing.assert_allclose(model.transform(rows), expected)


def test_outliers_in_several_batches_give_one_warning(fit_model):
    model = fit_model(X)
    rows = np.tile(X, (20, 1))
    rows[[0, -1], 3] = [500, 700]
    with pytest.warns(idb.IDBayesWarning, match="9999") as caught:
        model.transform(rows)
    assert len(caught) == 1


def test_outlier_score_includes_an_outlier_entry():
    rows = X[:5].copy()
    rows[0, 3] = 500
    scores = idb.Embedding(4).fit(X).outlier_score(rows)
    assert scores[0] > 100
    assert scores[1:].max() < 2


@pytest.mark.parametrize("scale", [np.nan, 1e4], ids=["empty", "outlier"])
def test_unusable_row_gets_nan_and_does_not_affect_other_rows(fit_model, scale):
    model = fit_model(X)
    rows = X[:5].copy()
    rows[2] *= scale
    Z = np.asarray(model.transform(rows))
    assert np.isnan(Z[2]).all()
    np.testing.assert_allclose(np.delete(Z, 2, axis=0), model.transform(np.delete(rows, 2, axis=0)))


@pytest.mark.parametrize("method", ["transform", "denoise", "standard_errors", "outlier_score"])
def test_every_embedding_method_gives_nan_for_an_empty_row(method):
    embedding = idb.Embedding(4).fit(X)
    assert np.isnan(getattr(embedding, method)(np.full((1, 20), np.nan))).all()


def test_inverse_transform_accepts_the_coordinates_of_an_empty_row():
    embedding = idb.Embedding(4).fit(X)
    rows = embedding.inverse_transform(embedding.transform(np.vstack([X[0], np.full(20, np.nan)])))
    np.testing.assert_allclose(rows[0], X[0], atol=1)
    assert np.isnan(rows[1]).all()


def test_scores_equal_transform_of_the_training_rows():
    table = TABLE.mask(IS_MISSING) * np.where(np.arange(20) == 0, 1000, 1)
    table.iloc[7] = np.nan
    table.iloc[9, 2] = 70
    table.iloc[11] *= 1000
    model = idb.Factors(table)
    pd.testing.assert_frame_equal(model.scores, model.transform(table))
    assert model.scores.index.equals(LABELS)
    assert list(model.scores.index[model.scores.isna().any(axis=1)]) == ["row7", "row11"]
    np.testing.assert_allclose(model.scores.std(), 1, atol=0.1)


def test_factors_of_prepared_data_apply_its_scaling_to_new_rows():
    table = TABLE * np.where(np.arange(20) == 0, 1000, 1)
    prepared = idb.prepare(table)
    model = idb.Factors(prepared)
    pd.testing.assert_frame_equal(model.transform(prepared), model.scores)
    pd.testing.assert_frame_equal(model.transform(table), model.scores)


def test_denoise_returns_the_columns_and_labels_of_its_argument():
    table = TABLE.mask(IS_MISSING).assign(empty=np.nan, constant=2.0, kind=["a", "b"] * 250)
    embedding = idb.Embedding(4).fit(table)
    reordered = table.iloc[::-1, ::-1]
    denoised = embedding.denoise(reordered)
    assert denoised.index.equals(reordered.index)
    assert denoised.columns.equals(reordered.columns)
    assert denoised["kind"].equals(reordered["kind"])
    assert (denoised["constant"] == 2).all()

    imputed = reordered.fillna(denoised).loc[LABELS, TABLE.columns].to_numpy()
    assert (imputed - SIGNAL)[IS_MISSING].std() < 0.3


def test_denoise_of_an_array_keeps_the_position_of_an_empty_column():
    incomplete = np.insert(np.where(IS_MISSING, np.nan, X), 2, np.nan, axis=1)
    denoised = idb.Embedding(4).fit(idb.prepare(incomplete)).denoise(incomplete)
    assert denoised.shape == incomplete.shape
    assert (np.delete(denoised, 2, axis=1) - SIGNAL)[IS_MISSING].std() < 0.3


def test_denoise_returns_one_hot_columns():
    one_hot = pd.get_dummies(make_categories(), dtype=float)
    denoised = idb.Embedding(4).fit(one_hot).denoise(one_hot)
    assert denoised.columns.equals(one_hot.columns)
    assert (denoised.round() == one_hot).to_numpy().mean() > 0.7


@pytest.mark.parametrize("is_prepared", [False, True])
def test_categories_get_coordinates(fit_model, is_prepared):
    categories = make_categories()
    data = idb.prepare(categories) if is_prepared else categories
    model = fit_model(data)
    Z = np.asarray(model.transform(data))
    assert np.isfinite(Z).all()
    expected = np.asarray(model.transform(categories))[:20]
    # A curved surface has single-precision Jacobians, whose rounding depends on the batch.
    np.testing.assert_allclose(model.transform(categories[:20]), expected, atol=1e-4)


def test_coordinates_under_the_cosine_metric_are_invariant_to_row_norms():
    norms = np.random.default_rng(1).uniform(0.2, 5, (500, 1))
    embedding = idb.Embedding(4).fit(idb.prepare(X * norms, metric="cosine"))
    expected = idb.Embedding(4).fit(idb.prepare(X, metric="cosine")).transform(X)
    np.testing.assert_allclose(embedding.transform(X * norms), embedding.transform(X), atol=1e-6)
    np.testing.assert_allclose(embedding.transform(X * norms), expected, atol=1e-4)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_changing_the_input_in_place_does_not_change_the_fit(container):
    data = container(X)
    factors = idb.Factors(data)
    prepared = idb.prepare(data)
    data *= 10
    np.testing.assert_allclose(factors.scores, idb.Factors(X).scores, atol=1e-9)
    expected = idb.Embedding(4).fit_transform(X)
    np.testing.assert_allclose(idb.Embedding(4).fit_transform(prepared), expected, atol=1e-9)


@pytest.mark.parametrize(
    "extra_columns",
    [TABLE.iloc[:, :6].add_prefix("copy_"), TABLE.mean(axis=1).to_frame("copy_mean")],
    ids=["duplicates", "row means"],
)
def test_derived_columns_are_named_and_add_no_component(extra_columns):
    table = TABLE.join(extra_columns)
    factors = idb.Factors(table)
    assert factors.estimate() == (4, 4, 4)
    assert extra_columns.columns[0] in factors.notes[0]
    assert idb.pca_dimension(table) == 4

    embedding = idb.Embedding().fit(table)
    assert embedding.n_components_ == 4
    assert extra_columns.columns[0] in embedding.notes_[0]
    errors = (embedding.denoise(table) - table)[extra_columns.columns]
    assert errors.to_numpy().std() < 0.35


@pytest.mark.parametrize(
    "make_data",
    [
        make_anndata,
        lambda: idb.prepare(TABLE),
        lambda: xr.DataArray(X, dims=("sample", "feature"), coords={"sample": LABELS}),
    ],
    ids=["AnnData", "Prepared", "DataArray"],
)
def test_pandas_output_has_the_row_labels(make_data):
    data = make_data()
    embedding = idb.Embedding(4).set_output(transform="pandas")
    assert list(embedding.fit_transform(data).index) == list(LABELS)
    assert list(embedding.transform(data).columns) == [f"embedding{index}" for index in range(4)]
    assert list(idb.Factors(data).transform(data).index) == list(LABELS)


@pytest.mark.parametrize(
    "make_data",
    [lambda: TABLE.iloc[:, :12].add_prefix("other_"), lambda: idb.prepare(X[:, :12])],
    ids=["DataFrame", "Prepared"],
)
def test_refit_on_other_columns_discards_the_previous_columns(make_data):
    embedding = idb.Embedding(4).fit(TABLE).fit(make_data())
    expected = idb.Embedding(4).fit_transform(X[:, :12])
    np.testing.assert_allclose(embedding.transform(make_data()), expected, atol=1e-9)


def test_column_names_may_mix_strings_and_integers(fit_model):
    table = TABLE.rename(columns={"x0": 0, "x5": 5})
    expected = fit_model(X).transform(X)
    np.testing.assert_allclose(fit_model(table).transform(table.iloc[:, ::-1]), expected, atol=1e-9)


def test_complex_columns_are_pairs_of_real_columns(fit_model):
    complex_rows = pd.DataFrame(X[:, :10] + 1j * X[:, 10:])
    expected = fit_model(X).transform(X)
    np.testing.assert_allclose(fit_model(complex_rows).transform(complex_rows), expected, atol=1e-6)


def test_backed_anndata_gives_the_same_coordinates(fit_model, tmp_path):
    anndata = pytest.importorskip("anndata")
    path = tmp_path / "data.h5ad"
    anndata.AnnData(X).write_h5ad(path)
    backed = anndata.read_h5ad(path, backed="r")
    expected = fit_model(X).transform(X)
    np.testing.assert_allclose(fit_model(backed).transform(backed), expected, atol=1e-9)
    backed.file.close()
