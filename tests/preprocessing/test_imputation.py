"""Imputation adds no dimension and removes none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import idbayes as idb
from idbayes.preprocessing.options import NEIGHBOR_STEPS, PreprocessOptions
from idbayes.preprocessing.pipeline import Preprocessor

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

RNG = np.random.default_rng(0)


def mask_entries(X, missing_fraction):
    return np.where(np.random.default_rng(1).random(X.shape) < missing_fraction, np.nan, X)


def make_factor_data(n, k, p, noise):
    return RNG.normal(size=(n, k)) @ RNG.normal(size=(k, p)) + RNG.normal(0, noise, (n, p))


DATASETS = {
    "no noise": make_factor_data(2000, 4, 30, 0),
    "little noise": make_factor_data(2000, 4, 12, 0.02),
    "much noise": make_factor_data(2000, 3, 20, 1),
    "unrelated columns": RNG.normal(size=(2000, 6)),
    "a roll in three columns": idb.datasets.swiss_roll(3000, random_seed=0).X,
    "a sphere in four": idb.datasets.sphere(3000, d=3, random_seed=0).X,
    "ratings": np.digitize(make_factor_data(2000, 2, 10, 1), [-1.5, -0.5, 0.5, 1.5]),
}


@pytest.mark.parametrize("missing_fraction", [0.02, 0.3])
@pytest.mark.parametrize("name", DATASETS)
def test_imputed_group_has_the_dimension_of_a_complete_group(name, missing_fraction):
    complete, other = np.split(DATASETS[name], 2)
    fit = idb.Groups([complete, mask_entries(other, missing_fraction)], match=False).sample(
        random_seed=0
    )
    contrast = idb.contrast(fit, 1, 0, ci_prob=0.99)
    assert contrast.lower < 0 < contrast.upper


def test_incomplete_rows_of_a_curved_manifold_are_dropped():
    angles = RNG.uniform(0, 2 * np.pi, (2000, 6))
    result = idb.analyze(mask_entries(np.c_[np.cos(angles), np.sin(angles)], 0.1))
    assert result.lower <= 6 <= result.upper < 8 and "curved" in result.notes[0]


def test_contrast_detects_mean_imputation():
    complete, other = np.split(DATASETS["little noise"], 2)
    fit = idb.Groups([complete, np.nan_to_num(mask_entries(other, 0.1))], match=False).sample(
        random_seed=0
    )
    assert idb.contrast(fit, 1, 0, ci_prob=0.99).lower > 0


def test_mostly_missing_rows_and_columns_are_named_and_the_input_is_unchanged():
    table = (
        pd.DataFrame(mask_entries(DATASETS["little noise"][:500], 0.05)).add_prefix("x").rename(str)
    )
    table.iloc[7, 1:] = np.nan
    table.iloc[20:, 3] = np.nan
    before = table.copy()
    data = idb.prepare(table)
    assert "columns x3" in data.notes[0] and "row 7" in data.notes[1] and "Imputed" in data.notes[2]
    assert data.X.shape == (499, 11) and table.equals(before)
    observed = table.drop(index="7", columns="x3").to_numpy()
    np.testing.assert_array_equal(np.where(np.isnan(observed), np.nan, data.X), observed)
    assert idb.analyze(table).points()["d"].isna().tolist() == [i == 7 for i in range(500)]
    for X in table, table.to_numpy():
        assert np.median(idb.LocalDimension().fit(X).predict(X[:50])) == 4


def test_values_that_cannot_be_imputed_raise():
    X = mask_entries(DATASETS["little noise"], 0.05)
    with pytest.raises(ValueError, match=r"prepare\(X\)"):
        idb.TwoNN(X)
    with pytest.raises(ValueError, match="infinite"):
        idb.analyze(np.where(X > 5, np.inf, X))
    with pytest.raises(ValueError, match="mostly missing"):
        idb.analyze(mask_entries(RNG.permutation(X), 0.7))
    X[:500, 2] = np.nan
    with pytest.raises(ValueError, match="no values in one of the groups"):
        idb.Groups(X, by=np.arange(2000) < 500)


def test_penguins_need_no_manual_cleaning(data_directory):
    assert idb.analyze(pd.read_csv(data_directory / "penguins.csv")).d == 4


def test_unusual_rows_with_missing_values_are_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 15)) + rng.normal(size=(1500, 15))
    X[abs(X[:, 1]) > 1.5 * X[:, 1].std(), 0] = np.nan
    assert idb.prepare(X).wild.empty


def test_off_manifold_rows_are_kept_on_request():
    values = mask_entries(DATASETS["a sphere in four"][:1000], 0.05)
    default = Preprocessor.fit(values, PreprocessOptions())
    steps = replace(NEIGHBOR_STEPS, keep_off_manifold_rows=True)
    kept = Preprocessor.fit(values, PreprocessOptions(), steps)
    assert not default.training.is_missing.any()
    expected = np.isnan(values)[kept.training.row_indices]
    assert expected.any()
    np.testing.assert_array_equal(kept.training.is_missing, expected)
