"""Fits and neighbor tables that a release saved still load, and every summary accepts them.

Format 1 is that of commit 9ac3f7d, and format 2 that of 81b64b3. Release 0.3.0 (commit 825a1de)
also writes format 2, for more models. Format 3 changes only the mixtures' fits. Each directory's
`read.json` holds the expected values.
"""

import json
from decimal import Decimal
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import idbayes as idb

FIXTURE_DIRECTORY = Path(__file__).parent
EXPECTED_BY_FIXTURE = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(FIXTURE_DIRECTORY.glob("*/read.json"))
    for name, expected in json.loads(path.read_text()).items()
}
FORMAT_1_MODELS = {"TwoNN", "GRIDE", "BIDE", "ABIDE", "I3D", "Debiased", "Hidalgo", "HidalgoDP"}
STUDY_MODELS = {"Groups", "Drift", "Regression"}
RELEASES = [
    ("format_1", 1, FORMAT_1_MODELS),
    ("format_2", 2, FORMAT_1_MODELS | STUDY_MODELS | {"ScaleCurve"}),
    ("release_0_3", 2, STUDY_MODELS | {"Debiased", "Factors"}),
]

# The fits have very few draws, so they cause convergence and Pareto-k warnings.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def list_fixtures_with(key):
    """Return the names of the fixtures that have an expected value for `key`."""
    return [name for name, expected in EXPECTED_BY_FIXTURE.items() if key in expected]


def load_fit(name):
    return xr.load_datatree(FIXTURE_DIRECTORY / f"{name}.nc")


@pytest.mark.parametrize(("directory", "expected_format", "expected_models"), RELEASES)
def test_every_released_model_has_a_fixture(directory, expected_format, expected_models):
    names = [
        name
        for name in EXPECTED_BY_FIXTURE
        if name.startswith(directory) and "neighbors" not in name
    ]
    records = [json.loads(load_fit(name).attrs.get("idbayes", "{}")) for name in names]
    # pm.sample writes no record.
    assert {record.get("format") for record in records} == {expected_format, None}
    assert {record["model"] for record in records if record} == expected_models


@pytest.mark.parametrize("name", list_fixtures_with("posterior_means"))
def test_saved_fit_keeps_every_variable_and_its_posterior_mean(name):
    fit = load_fit(name)
    expected = EXPECTED_BY_FIXTURE[name]
    assert {group: sorted(fit[group].variables) for group in fit.children} == expected["contents"]
    for variable, expected_mean in expected["posterior_means"].items():
        assert float(fit["posterior"][variable].mean()) == pytest.approx(expected_mean)


@pytest.mark.parametrize("name", list_fixtures_with("row_medians"))
def test_saved_mixture_with_a_dropped_row_gives_the_recorded_summaries(name):
    fit = load_fit(name)
    expected = EXPECTED_BY_FIXTURE[name]
    assert json.loads(fit.attrs["idbayes"])["format"] == 3
    assert np.isnan(expected["row_medians"]).sum() == 1
    medians = idb.point_dimension(fit)["median"]
    np.testing.assert_allclose(medians, expected["row_medians"], atol=1e-6)
    np.testing.assert_array_equal(idb.partition(fit)["label"], expected["row_manifolds"])
    assert idb.compare({"a": fit, "b": load_fit(name)})["elpd_diff"].tolist() == [0, 0]


@pytest.mark.parametrize("name", list_fixtures_with("median"))
def test_saved_fit_gives_the_recorded_point_dimensions(name):
    fit = load_fit(name)
    expected = EXPECTED_BY_FIXTURE[name]
    assert {"posterior", "observed_data", "constant_data", "log_likelihood"} <= set(fit.children)
    for group, expected_variables in expected.get("contents", {}).items():
        assert sorted(fit[group].variables) == expected_variables

    points = idb.point_dimension(fit)
    assert [str(label) for label in points.index] == expected["labels"]
    np.testing.assert_allclose(points["median"], expected["median"], atol=1e-6)
    assert np.isfinite(az.summary(fit, var_names=["d"], kind="stats", round_to=3)).all(axis=None)


@pytest.mark.parametrize("name", list_fixtures_with("partition"))
def test_mixture_summaries_and_plots_accept_a_saved_fit(name):
    fit = load_fit(name)
    expected = EXPECTED_BY_FIXTURE[name]
    row_count = len(expected["labels"])
    groups = np.arange(row_count) % 2
    coordinates = np.random.default_rng(0).random((row_count, 2))

    assert idb.partition(fit)["label"].tolist() == expected["partition"]
    assert idb.manifold_summary(fit)["size"].sum() == row_count
    assert idb.manifold_count(fit).sum() == pytest.approx(1)
    assert idb.coclustering(fit).shape == (row_count, row_count)
    assert idb.dimension_by_group(fit, groups)["size"].sum() == row_count
    assert idb.plot_point_dimension(fit).has_data()
    assert idb.plot_partition(fit, coordinates).has_data()
    assert idb.plot_coclustering(fit).has_data()
    assert idb.plot_dimension_by_group(fit, groups).has_data()


@pytest.mark.parametrize("name", list_fixtures_with("contrast"))
def test_study_summaries_and_plots_accept_a_saved_fit(name):
    fit = load_fit(name)
    expected = EXPECTED_BY_FIXTURE[name]
    first, second = expected["between"]
    assert idb.contrast(fit, first, second) == pytest.approx(expected["contrast"])
    assert idb.dimension_by_group(fit)["size"].sum() == len(expected["labels"])
    plot_study = idb.plot_drift if "drift" in name else idb.plot_groups
    assert plot_study(fit).has_data()


@pytest.mark.parametrize("name", list_fixtures_with("curve"))
def test_curve_summaries_and_plots_accept_a_saved_fit(name):
    fit = load_fit(name)
    expected = EXPECTED_BY_FIXTURE[name]["curve"]
    np.testing.assert_allclose(idb.dimension_at(fit)["d"], expected, atol=1e-6)
    assert idb.plot_scale_profile(fit).has_data()


def test_plot_regression_accepts_a_saved_fit():
    assert idb.plot_regression(load_fit("format_2/regression"), "height").get_xlabel() == "height"


@pytest.mark.parametrize(
    "name", [name for name in list_fixtures_with("median") if "debiased" not in name]
)
def test_model_checks_and_compare_accept_a_saved_fit(name):
    fit = load_fit(name)
    if "curve" not in name:
        assert all(ax.has_data() for ax in idb.plot_fit(fit))
    assert idb.compare({"a": fit, "b": load_fit(name)})["elpd_diff"].tolist() == [0, 0]
    if "log_prior" in fit.children:
        # An integer `d` can be constant across the draws, and then has no sensitivity.
        variable = "d_uncapped" if "d_uncapped" in fit["posterior"] else "d"
        sensitivity = az.psense(idb.for_psense(fit), var_names=[variable])
        assert np.isfinite(sensitivity[variable]).all()


@pytest.mark.parametrize(
    "name", [name for name in EXPECTED_BY_FIXTURE if "hidalgo" in name and "pymc" not in name]
)
def test_recomputed_mixture_log_likelihood_equals_the_saved_one(name):
    fit = load_fit(name)
    recomputed = idb.with_log_likelihood(fit)
    xr.testing.assert_allclose(recomputed.log_likelihood.dataset, fit.log_likelihood.dataset)


@pytest.mark.parametrize("directory", ["format_1", "format_2"])
def test_multi_index_and_timestamp_labels_keep_their_types(directory):
    assert idb.point_dimension(load_fit(f"{directory}/twonn")).index.names == ["site", "visit"]
    expected_label = pd.Timestamp("2020-01-01", tz="Europe/Zurich")
    assert idb.point_dimension(load_fit(f"{directory}/gride")).index[0] == expected_label


def test_format_2_keeps_decimal_and_period_labels():
    assert idb.point_dimension(load_fit("format_2/bide")).index[0] == Decimal("1.10")
    assert idb.point_dimension(load_fit("format_2/abide")).index[0] == pd.Period("2020-01", "M")


@pytest.mark.parametrize("name", list_fixtures_with("ratios"))
def test_saved_neighbor_table_gives_the_recorded_values(name):
    neighbors = idb.Neighbors.load(FIXTURE_DIRECTORY / f"{name}.nc")
    expected = EXPECTED_BY_FIXTURE[name]
    assert [str(label) for label in neighbors.labels] == expected["labels"]
    assert neighbors.indices[:, 0].tolist() == expected["indices"]
    np.testing.assert_allclose(neighbors.ratios(4, 8), expected["ratios"], atol=1e-6)
    assert idb.GRIDE(neighbors, n2=8, calibrate=False).mle() == pytest.approx(expected["published"])
    for model in (idb.TwoNN(neighbors), idb.GRIDE(neighbors, n2=8), idb.BIDE(neighbors, k=8)):
        assert 1.5 < model.mle().d < 4
