"""`analyze` and `LocalDimension` find the same strata in noisy mixtures."""

import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

import idbayes as idb
from idbayes.manifold.strata.stratification import StrataSample

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")


def pad_columns(values, before, after):
    return np.pad(values, [(0, 0), (before, after)])


def add_noise(rng, parts, dimensions, noise):
    """Return the stacked `parts` with Gaussian noise, and each row's dimension."""
    X = np.vstack(parts)
    return X + rng.normal(0, noise, X.shape), np.repeat(dimensions, [len(part) for part in parts])


def make_unequal_gaussians(rng):
    plane = pad_columns(rng.normal(size=(1000, 2)), 0, 8)
    ball = pad_columns(rng.normal(size=(200, 3)), 7, 0) + 8
    return add_noise(rng, [plane, ball], [2, 3], 0.05)


def make_noisy_plane(rng):
    return add_noise(rng, [pad_columns(rng.normal(size=(1500, 2)), 0, 18)], [2], 0.03)


def make_square_and_cube(rng):
    square = pad_columns(rng.random((1000, 2)), 0, 48)
    cube = pad_columns(rng.random((1000, 3)) + 3, 0, 47)
    return add_noise(rng, [square, cube], [2, 3], 0.005)


def make_close_dimensions(rng):
    parts = [pad_columns(rng.normal(size=(1000, 4)), 0, 1), rng.normal(size=(150, 5)) + 8]
    return add_noise(rng, parts, [4, 5], 0)


def make_curved_mixture(rng, dimensions, noise, offset):
    """`noise` and `offset` are relative to a column's standard deviation within one manifold."""
    parts = []
    for d in dimensions:
        latent = rng.normal(size=(700, d))
        phases = latent @ rng.normal(0, 1.2 / np.sqrt(d), (d, 8)) + rng.uniform(0, 2 * np.pi, 8)
        part = np.hstack([latent, 0.7 * np.sin(phases)]) @ rng.normal(size=(d + 8, 60))
        part = (part - part.mean(axis=0)) / part.std(axis=0).mean()
        parts.append(part + rng.normal(0, offset, 60))
    return add_noise(rng, parts, dimensions, noise)


def make_counts(rng):
    """Counts along a trajectory whose first half has four more factors, with unequal totals."""
    pseudotime = rng.random(1200)
    is_early = pseudotime < 0.5
    log_rates = np.outer(4 * pseudotime - 2, rng.normal(0, 0.5, 300))
    log_rates += is_early[:, None] * rng.normal(size=(1200, 4)) @ rng.normal(0, 0.25, (4, 300))
    rates = np.exp(log_rates + rng.normal(0, 1, 300))
    totals = rng.lognormal(np.log(2000), 0.3, (1200, 1))
    counts = rng.poisson(totals * rates / rates.sum(axis=1, keepdims=True))
    return counts, np.where(is_early, 5, 1)


def make_log_normalized_counts(rng):
    counts, d = make_counts(rng)
    return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True)), d


def make_incomplete_mixture(rng):
    X, d = make_curved_mixture(rng, (2, 5), 0.05, 1)
    return np.where(rng.random(X.shape) < 0.02, np.nan, X), d


def make_mixture_with_no_manifold(rng):
    """Two manifolds, and rows with a power-law spectrum, whose dimension is given as NaN."""
    parts = [rng.normal(size=(400, d)) @ rng.normal(0, 0.2, (d, 100)) + d for d in (2, 4)]
    parts.append(rng.normal(size=(400, 100)) / np.arange(1, 101) ** 0.5)
    return add_noise(rng, parts, [2, 4, np.nan], 0.01)


CASES = {
    "unequal Gaussians": make_unequal_gaussians,
    "noisy plane": make_noisy_plane,
    "square and cube": make_square_and_cube,
    "close dimensions": make_close_dimensions,
    "curved, noise 0.05": lambda rng: make_curved_mixture(rng, (2, 5), 0.05, 1),
    "curved, noise 0.2": lambda rng: make_curved_mixture(rng, (2, 5), 0.2, 1),
    "curved, noise 0.5": lambda rng: make_curved_mixture(rng, (2, 5), 0.5, 1),
    "three curved": lambda rng: make_curved_mixture(rng, (3, 4, 8), 0.2, 1),
    "crossing": lambda rng: make_curved_mixture(rng, (2, 6), 0.2, 0),
    "counts": make_counts,
    "log-normalized counts": make_log_normalized_counts,
    "no manifold": make_mixture_with_no_manifold,
}


@cache
def get_case(name):
    """Return the data of the case `name`, each row's dimension, and the result of `analyze`."""
    X, d = CASES[name](np.random.default_rng(0))
    return X, d, idb.analyze(X)


def format_unwrapped(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("name", CASES)
def test_analyze_gives_each_row_its_dimension(name):
    _, d, result = get_case(name)
    assert result.manifolds["d"].tolist() == np.unique(d[~np.isnan(d)]).tolist()
    assert np.isclose(result.points()["d"], d, equal_nan=True).mean() > 0.9


@pytest.mark.parametrize(
    "name",
    ["unequal Gaussians", "noisy plane", "close dimensions", "crossing", "log-normalized counts"],
)
def test_local_dimension_agrees_with_analyze(name):
    X, d, result = get_case(name)
    summary = idb.LocalDimension().fit(X).summary()
    assert (summary["median"] == result.points()["d"]).mean() > 0.98
    assert ((summary["lower"] <= d) & (d <= summary["upper"])).mean() > 0.9


@pytest.mark.parametrize("make_data", [make_incomplete_mixture, make_log_normalized_counts])
def test_local_dimension_classifies_new_rows(make_data):
    X, d = make_data(np.random.default_rng(0))
    is_new = np.arange(len(X)) % 5 == 0
    predicted = idb.LocalDimension().fit(X[~is_new]).predict(X[is_new])
    assert (predicted == d[is_new]).mean() > 0.9


def test_manifolds_have_their_size_noise_and_fit():
    _, _, result = get_case("unequal Gaussians")
    manifolds = result.manifolds
    assert manifolds.columns.tolist() == ["d", "lower", "upper", "share", "size", "noise"]
    assert manifolds["size"].tolist() == [1000, 200]
    np.testing.assert_allclose(manifolds["share"], [5 / 6, 1 / 6])
    np.testing.assert_allclose(manifolds["noise"], 0.05, rtol=0.2)
    assert list(result.fits) == ["Manifold 0", "Manifold 1", "GRIDE", "TwoNN"]
    assert [result.fits[f"Manifold {i}"].posterior["d"].median() for i in (0, 1)] == [2, 3]


def test_every_output_shows_the_manifolds(tmp_path):
    _, _, result = get_case("unequal Gaussians")
    text = f"on 17% of the rows (200 points), with noise {result.manifolds['noise'][1]:.2g}"
    assert text in format_unwrapped(result)
    assert text in result._repr_html_()
    labels = [label.get_text() for label in result.plot().get_legend().get_texts()]
    assert labels == ["Manifold 0: d = 2, 83%", "Manifold 1: d = 3, 17%"]
    assert pickle.loads(pickle.dumps(result)).points().equals(result.points())
    result.fits["Manifold 1"].to_netcdf(tmp_path / "fit.nc")


@pytest.mark.parametrize("name", ["unequal Gaussians", "close dimensions", "noisy plane"])
def test_dictionary_is_strict_json(name):
    _, _, result = get_case(name)
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    expected = result.manifolds.astype(float)
    pd.testing.assert_frame_equal(pd.DataFrame(record["manifolds"], dtype=float), expected)


def test_noise_of_counts_is_in_pearson_residuals():
    _, _, result = get_case("log-normalized counts")
    assert "Pearson residuals" in format_unwrapped(result)
    assert result.manifolds["noise"].between(0.7, 1.4).all()


def test_rows_near_no_manifold_are_counted_and_get_none():
    _, d, result = get_case("no manifold")
    assert "33% of the rows (400 points) lie near no manifold" in format_unwrapped(result)
    assert result.points()[np.isnan(d)].isna().all(axis=None)
    assert result.plot().get_legend().get_texts()[-1].get_text() == "No manifold"


def test_one_manifold_among_rows_with_none_is_not_several():
    X, d = make_mixture_with_no_manifold(np.random.default_rng(0))
    result = idb.analyze(X[d != 4])
    assert result.n_manifolds == 1
    assert "50% of the rows lie near no manifold" in format_unwrapped(result)


def test_rows_that_one_linear_model_cannot_impute_get_their_manifold():
    X, d = make_square_and_cube(np.random.default_rng(0))
    X = np.hstack([X[:, :3], np.sin(4 * X[:, :3]), np.cos(4 * X[:, :3])])[::2]
    X[np.random.default_rng(1).random(X.shape) < 0.02] = np.nan
    result = idb.analyze(X)
    assert (result.points()["d"] == d[::2]).mean() > 0.95
    assert "off_manifold_rows" in [each.kind for each in idb.prepare(X).diagnostics]
    assert [each.kind for each in result.diagnostics].count("imputed_values") == 1
    assert "off_manifold_rows" not in [each.kind for each in result.diagnostics]
    assert result.points().notna().all(axis=None)


def test_rows_outside_the_subsample_are_classified():
    X, d = make_counts(np.random.default_rng(0))
    result = idb.analyze(sparse.csr_array(X), max_points=700)
    assert result.manifolds["size"].sum() == 700
    assert (result.points()["d"] == d).mean() > 0.9


def test_search_that_finds_one_manifold_does_not_change_the_result(planar_points, monkeypatch):
    results = []
    for has_signs in (False, True):
        monkeypatch.setattr(StrataSample, "has_signs_of_strata", lambda _, value=has_signs: value)
        results.append(idb.analyze(planar_points))
    screened, searched = results
    assert "no sign of several manifolds" in format_unwrapped(screened)
    assert "A search found no parts" in format_unwrapped(searched)
    assert screened.to_dict() == searched.to_dict()
    for name, fit in screened.fits.items():
        assert fit.equals(searched.fits[name])


def test_report_says_what_the_search_lacks(planar_points):
    inputs = {
        "coordinates, not distances alone": idb.Neighbors.from_distances(pdist(planar_points)),
        "100 distinct points": planar_points[:40],
        "the neighbors of every point": idb.Neighbors(planar_points, centers=300),
    }
    for requirement, X in inputs.items():
        assert f"Not examined: that needs {requirement}" in format_unwrapped(idb.analyze(X))


@pytest.mark.parametrize(("manifold", "latent_columns"), [(0, [0, 1]), (1, [7, 8, 9])])
def test_each_manifold_has_its_own_coordinates(manifold, latent_columns):
    X, d, result = get_case("unequal Gaussians")
    is_member = d == len(latent_columns)
    coordinates = result.coordinates(manifold=manifold)
    assert coordinates.shape == (len(X), len(latent_columns))
    assert coordinates[~is_member].isna().all(axis=None)
    design = np.c_[np.ones(is_member.sum()), coordinates[is_member]]
    latent = X[is_member][:, latent_columns]
    assert np.std(latent - design @ np.linalg.lstsq(design, latent)[0]) < 0.1
    embedding = result.embed(manifold=manifold)
    np.testing.assert_allclose(embedding.transform(X[is_member]), coordinates[is_member])


def test_coordinates_of_a_manifold_keep_the_labels_of_a_table():
    X, d = make_unequal_gaussians(np.random.default_rng(0))
    table = pd.DataFrame(X, index=[f"cell {i}" for i in range(len(X))]).add_prefix("x")
    result = idb.analyze(table.assign(site="north"), order=np.arange(len(X)))
    coordinates = result.coordinates(result.embed(1, manifold=1), manifold=1)
    assert coordinates.dropna().index.equals(table.index[d == 3])
    assert coordinates.shape[1] == 1


@pytest.mark.parametrize("manifold", [-1, 2, "first"])
def test_invalid_manifold_index_raises(manifold):
    _, _, result = get_case("unequal Gaussians")
    with pytest.raises(ValueError, match="from 0 to 1"):
        result.embed(manifold=manifold)


def test_command_report_names_no_python_call():
    _, _, result = get_case("unequal Gaussians")
    text = format_unwrapped(replace(result, interface="command"))
    assert "pass --points" in text
    assert "embed(" not in text
