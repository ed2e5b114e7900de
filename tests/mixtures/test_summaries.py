"""The posterior summaries and the plots of a mixture."""

import numpy as np
import pandas as pd
import pytest

import idbayes as idb
from idbayes.mixtures.summaries.merging import merge_similar_components

rng = np.random.default_rng(0)
X = np.vstack([rng.random((200, 3)) * [1, 0, 0], rng.random((300, 3))])
GROUPS = np.repeat(["line", "cube"], [200, 300])


@pytest.fixture(scope="module")
def fit():
    model = idb.Hidalgo(X, meaning="scale")
    return model.sample(100, tune=50, chains=2, random_seed=0, progressbar=False)


def replace_draws(fit, z, d):
    """Return a copy of `fit` with these draws of the labels and the dimensions."""
    posterior = fit["posterior"].to_dataset()
    posterior = posterior.assign(d=(posterior["d"].dims, d))
    posterior = posterior.assign_coords(z=(posterior["z"].dims, z.astype(np.int8)))
    result = fit.copy()
    result["posterior"] = posterior
    return result


def test_point_dimension_summarizes_d_indexed_by_z(fit):
    draws = fit.posterior["d"].isel(component=fit.posterior["z"]).values.reshape(-1, len(X))
    table = idb.point_dimension(fit, ci_prob=0.8)
    np.testing.assert_allclose(table["mean"], draws.mean(axis=0))
    expected = np.quantile(draws, [0.5, 0.1, 0.9], axis=0).T
    np.testing.assert_allclose(table[["median", "lower", "upper"]], expected)
    hdi_table = idb.point_dimension(fit, ci_prob=0.8, ci_kind="hdi")
    assert np.median((hdi_table.upper - hdi_table.lower) / (table.upper - table.lower)) < 1.02


def test_summaries_are_invariant_to_label_switching(fit):
    z = fit.posterior["z"].values
    d = fit.posterior["d"].values
    permutations = np.random.default_rng(0).random(d.shape).argsort(axis=-1)
    switched_z = np.take_along_axis(permutations, z, -1)
    switched_d = np.take_along_axis(d, permutations.argsort(axis=-1), -1)
    switched = replace_draws(fit, switched_z, switched_d)
    for summarize in (idb.point_dimension, idb.partition, idb.manifold_summary, idb.coclustering):
        pd.testing.assert_frame_equal(summarize(switched), summarize(fit))


def test_components_of_equal_dimension_are_merged(fit):
    z = np.broadcast_to(np.digitize(np.arange(500), [100, 200, 350]), (2, 100, 500))
    summary = idb.manifold_summary(replace_draws(fit, z, np.tile([1.0, 1, 3, 3, 9], (2, 100, 2))))
    assert summary["size"].tolist() == [200, 300]
    np.testing.assert_allclose(summary["d"], [1, 3])


@pytest.mark.parametrize(
    ("size", "core_count", "ratio_mean", "growth_mean", "expected_count"),
    [
        (500, 500, 1.5, 1.5, 2),
        (500, 500, 1.5, 1.0, 1),
        (500, 500, 1.5, 0.7, 1),
        (500, 100, 1.5, 1.5, 1),
        (5, 5, 9, 9, 1),
        (10**6, 10**6, 1.05, 1.05, 1),
    ],
    ids=["distinct", "unconfirmed", "contradicted", "scattered", "tiny", "negligible"],
)
def test_components_are_distinct_only_if_all_criteria_hold(
    size, core_count, ratio_mean, growth_mean, expected_count
):
    manifold_labels = merge_similar_components(
        sizes=np.full(2, size),
        core_counts=np.array([size, core_count]),
        totals=size * np.array([[1, 1], [ratio_mean, growth_mean]]),
        information=np.array([0.6, 7]),
        z_thresholds=np.array([1.645, 3.5]),
    )
    assert manifold_labels.max() + 1 == expected_count


def test_disagreeing_chains_warn_and_are_pooled(fit):
    z = fit.posterior["z"].values.copy()
    z[1] = 0
    unconverged_fit = replace_draws(fit, z, fit.posterior["d"].values)
    with pytest.warns(idb.IDBayesWarning, match="disagree"):
        assert idb.manifold_count(unconverged_fit).to_dict() == {1: 0.5, 2: 0.5}
    assert idb.manifold_count(unconverged_fit.sel(chain=[1])).to_dict() == {1: 1.0}


def test_coclustering_matches_the_groups_and_validates_rows(fit):
    probabilities = idb.coclustering(fit, rows=range(0, 500, 50))
    assert probabilities.index.tolist() == list(range(0, 500, 50))
    np.testing.assert_allclose(probabilities, GROUPS[::50, None] == GROUPS[::50], atol=0.2)
    with pytest.raises(ValueError, match="indices"):
        idb.coclustering(fit, rows=[900])
    with pytest.raises(ValueError, match=r"rows=range\(0, 6000, 6\)"):
        idb.coclustering(idb.TwoNN(idb.datasets.cube(6000, random_seed=0)).sample(10))


def test_groups_are_matched_by_label_and_none_is_dropped(fit):
    groups = pd.Series(GROUPS, name="shape").mask(np.arange(500) < 5)
    with pytest.warns(idb.IDBayesWarning, match="'line', nan"):
        table = idb.dimension_by_group(fit, groups[::-1])
    assert table["pooled"].tolist() == [False, True, True]
    assert table.index.name == "shape"
    assert table["size"].tolist() == [300, 195, 5]
    expected = idb.point_dimension(fit)["mean"].groupby(groups, dropna=False).mean()
    np.testing.assert_allclose(table["mean"], expected)
    for invalid_groups in (GROUPS[:-1], groups.rename(str)):
        with pytest.raises(ValueError, match="groups"):
            idb.dimension_by_group(fit, invalid_groups)


def test_a_twonn_fit_is_summarized_as_one_manifold(planar_points):
    fit = idb.TwoNN(planar_points).sample(random_seed=0)
    table = idb.point_dimension(fit)
    assert len(table) == 500
    assert (table["median"] == float(fit.posterior["d"].median())).all()
    assert idb.partition(fit).drop_duplicates().values.tolist() == [[0, 1.0]]


def test_plotted_values_match_the_summaries(fit):
    medians = idb.point_dimension(fit)["median"]
    np.testing.assert_allclose(idb.plot_point_dimension(fit).lines[0].get_ydata(), sorted(medians))
    markers = idb.plot_point_dimension(fit, X[:, :2]).collections[0]
    np.testing.assert_allclose(markers.get_array(), medians)
    assert len(idb.plot_partition(fit, X[:, :2]).get_legend().texts) == 2
    image = idb.plot_coclustering(fit).images[0].get_array()
    assert image[:150, :150].min() > 0.9
    assert image[:150, 250:400].max() < 0.1
    ticks = idb.plot_dimension_by_group(fit, GROUPS).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["cube", "line"]
    with pytest.raises(ValueError, match="two columns"):
        idb.plot_partition(fit, X)
