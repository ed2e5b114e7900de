"""`Analysis.embed` and `Analysis.coordinates` use the preprocessing that `analyze` fitted."""

import anndata
import numpy as np
import pandas as pd
import pytest

import idbayes as idb

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")


@pytest.fixture
def X():
    """500 rows and 20 columns, with 4 factors and noise."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 20))
    return signal + 0.3 * rng.normal(size=signal.shape)


def compute_explained_fraction(targets, coordinates):
    """Return the fraction of the variance of `targets` that is linear in `coordinates`."""
    design = np.c_[np.ones(len(coordinates)), coordinates]
    residuals = targets - design @ np.linalg.lstsq(design, targets)[0]
    return 1 - residuals.var(axis=0).sum() / targets.var(axis=0).sum()


def test_embedding_transforms_the_fitted_representation(X):
    unrelated_values = np.random.default_rng(1).normal(size=X.shape)
    adata = anndata.AnnData(unrelated_values, obsm={"X_pca": X})
    result = idb.analyze(adata, representation="X_pca")
    embedding = result.embed()
    np.testing.assert_allclose(embedding.transform(adata), embedding.transform(X))
    assert result.coordinates(embedding).index.equals(adata.obs_names)
    assert compute_explained_fraction(X, embedding.transform(adata)) > 0.95


def test_row_without_values_has_nan_coordinates(X):
    X[7] = np.nan
    coordinates = idb.analyze(X).coordinates()
    assert coordinates.loc[7].isna().all()
    assert coordinates.drop(index=7).notna().all(axis=None)


def test_categories_have_coordinates(X):
    categories = pd.DataFrame(np.digitize(X[:, :8], [-1, 1])).map("abc".__getitem__)
    coordinates = idb.analyze(categories.add_prefix("item ")).coordinates()
    assert coordinates.index.equals(categories.index)
    assert coordinates.notna().all(axis=None)
    is_first_category = (categories[0] == "a").to_numpy(dtype=float)[:, None]
    assert compute_explained_fraction(is_first_category, coordinates) > 0.2


def test_cosine_coordinates_do_not_depend_on_row_norms(X):
    X += 5
    row_scales = np.random.default_rng(1).uniform(0.5, 2, (len(X), 1))
    result = idb.analyze(X, metric="cosine")
    expected = result.coordinates()
    np.testing.assert_allclose(result.embed().transform(X * row_scales), expected, atol=1e-4)
    rescaled_result = idb.analyze(X * row_scales, metric="cosine")
    np.testing.assert_allclose(rescaled_result.coordinates(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda X: pd.DataFrame(X, copy=False), anndata.AnnData]
)
def test_coordinates_ignore_later_changes_to_the_input(X, wrap):
    expected = idb.analyze(wrap(X.copy())).coordinates()
    result = idb.analyze(wrap(X))
    X[:] = np.random.default_rng(1).normal(size=X.shape)
    pd.testing.assert_frame_equal(result.coordinates(), expected)


def test_new_rows_get_the_checks_of_the_fit(X):
    embedding = idb.analyze(X).embed()
    expected = embedding.transform(X[:20])
    corrupted = X[:20].copy()
    corrupted[3, 5] = 1e4
    np.testing.assert_allclose(embedding.transform(corrupted), expected, atol=0.2 * expected.std())
    corrupted[::2, 5] = -999
    with pytest.raises(ValueError, match="-999"):
        embedding.transform(corrupted)


@pytest.mark.parametrize(
    "derive_columns",
    [lambda X: X[:, :6], lambda X: X.mean(axis=1, keepdims=True)],
    ids=["duplicates", "row mean"],
)
def test_derived_columns_are_named_and_not_counted(X, derive_columns):
    derived = pd.DataFrame(derive_columns(X)).add_prefix("extra ")
    result = idb.analyze(pd.DataFrame(X).add_prefix("x").join(derived))
    assert result.d == 4
    assert result.linear == 4
    assert result.upper < 5
    assert "extra 0" in " ".join(result.notes)
    assert result.coordinates().shape == (500, 4)
