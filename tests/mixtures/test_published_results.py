"""The results that the papers and the slides report, and regression tests on their data sets."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import idbayes as idb

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

PUBLISHED_SETTINGS = {"q": 3, "prior": pm.Gamma.dist(1, 1), "calibrate": False}


@pytest.mark.parametrize("seed", range(3))
def test_iris_has_three_clusters(seed):
    X, species = load_iris(return_X_y=True)
    model = idb.Hidalgo(X, n_components=3, xi=0.8, alpha=1, **PUBLISHED_SETTINGS)
    fit = model.sample(random_seed=seed, progressbar=False)
    labels = idb.partition(fit, merge=False)["label"]
    assert labels.nunique() == 3
    assert adjusted_rand_score(species, labels) > 0.8
    assert idb.manifold_count(fit, merge=False).idxmax() == 3
    coclustering = idb.coclustering(fit, merge=False).to_numpy()
    assert coclustering[:50, :50].mean() > 0.9
    assert coclustering[:50, 50:].mean() < 0.1
    assert len(idb.plot_partition(fit, X[:, :2], merge=False).get_legend().texts) == 3
    assert idb.partition(fit)["label"].nunique() == 1


@pytest.mark.parametrize("seed", range(3))
def test_covid_countries_have_two_clusters(data_directory, seed):
    X = pd.read_csv(data_directory / "covid_countries.csv", index_col=0)
    model = idb.Hidalgo(
        X, n_components=6, xi=0.75, alpha=0.05, max_dimension=1365, **PUBLISHED_SETTINGS
    )
    summary = idb.manifold_summary(model.sample(random_seed=seed, progressbar=False), merge=False)
    np.testing.assert_allclose(summary["d"], [9, 12], rtol=0.1)


def test_default_prior_bounds_point_dimensions_by_the_column_count():
    X = idb.datasets.five_gaussians(5000, random_seed=0).X
    fit = idb.HidalgoDP(X, meaning="scale").sample(150, random_seed=0, progressbar=False)
    assert 9 < idb.point_dimension(fit)["median"].max() <= 1.2 * 9


@pytest.mark.parametrize(("separation", "max_error"), [(3, 0.05), (1, 0.09)])
def test_default_model_finds_the_five_gaussians(separation, max_error):
    data = idb.datasets.five_gaussians(5000, separation=separation, random_seed=0)
    fit = idb.HidalgoDP(data.X).sample(100, tune=100, chains=2, random_seed=0, progressbar=False)
    assert idb.manifold_count(fit).idxmax() == 5
    assert np.mean(abs(idb.point_dimension(fit)["median"] / data.d - 1)) < max_error


def test_default_model_gives_iris_one_manifold():
    fit = idb.HidalgoDP(load_iris().data).sample(200, random_seed=0, progressbar=False)
    np.testing.assert_allclose(idb.manifold_summary(fit)["d"], [3.5], atol=0.3)


def test_default_model_gives_covid_countries_one_manifold(data_directory):
    X = pd.read_csv(data_directory / "covid_countries.csv", index_col=0)
    fit = idb.HidalgoDP(X).sample(200, random_seed=0, progressbar=False)
    np.testing.assert_allclose(idb.manifold_summary(fit)["d"], [12.1], atol=0.4)


def test_a_fit_and_its_summaries_warn_once():
    X = np.random.default_rng(0).normal(size=(600, 4))
    model = idb.Hidalgo(X, xi=0.8, **PUBLISHED_SETTINGS)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = model.sample(100, random_seed=0, progressbar=False)
        idb.partition(fit)
        idb.manifold_summary(fit)
        idb.point_dimension(fit)
    assert sum("disagree" in str(warning.message) for warning in caught) == 1
