"""`Groups`: its posterior at a scale, its input forms, and its validation."""

import weakref

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import idbayes as idb
from benchmarks.trajectories import simulate_autoregression

rng = np.random.default_rng(0)


def compute_intervals(fit):
    """Return the median, the lower bound and the upper bound of `d`, with a row for each group."""
    return fit.posterior["d"].quantile([0.5, 0.025, 0.975], ["chain", "draw"]).values.T


def has_significant_contrast(model):
    probability = idb.contrast(model.sample(100, random_seed=0), 0, 1).probability
    return abs(probability - 0.5) > 0.475


@pytest.mark.parametrize("row_count", [60, 400], ids=["small", "large"])
@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"metric": "manhattan"}, {"period": 1.0}, {"n1": 4}],
    ids=str,
)
def test_each_group_has_the_posterior_of_gride(row_count, options):
    groups = [rng.random((row_count, 3)), rng.random((row_count, 3)) ** 2]
    fit = idb.Groups(groups, meaning="scale", **options).sample(10_000, random_seed=0)
    gride_models = [idb.GRIDE(X, **{"n1": 2, **options}) for X in groups]

    expected_intervals = [model.estimate() for model in gride_models]
    np.testing.assert_allclose(compute_intervals(fit), expected_intervals, rtol=0.008)
    expected_mu = np.concatenate([model.likelihood.observed for model in gride_models])
    np.testing.assert_allclose(fit.observed_data["mu"], expected_mu, rtol=1e-9)


def test_twonn_orders_give_the_conjugate_posterior():
    import pymc as pm

    X = rng.random((80, 3))
    fit = idb.Groups([X, X], n2=2, prior=pm.Gamma.dist(3, 2), calibrate=False).sample(random_seed=0)
    draws = fit.posterior["d"].values.ravel()
    expected_rate = 2 + np.log(idb.Neighbors(X).ratios()).sum()
    assert stats.kstest(draws, stats.gamma(83, scale=1 / expected_rate).cdf).pvalue > 0.01
    assert stats.kstest(draws, stats.gamma(82, scale=1 / expected_rate).cdf).pvalue < 0.01


def test_size_matching_controls_false_positives_between_unequal_samples():
    pairs = [[rng.random((row_count, 15)) for row_count in (80, 1200)] for _ in range(60)]
    matched = [has_significant_contrast(idb.Groups(pair)) for pair in pairs]
    unmatched = [has_significant_contrast(idb.Groups(pair, match=False)) for pair in pairs]
    assert np.mean(matched) < 0.12
    assert np.mean(unmatched) > 0.25


def test_intervals_of_groups_of_unequal_size_have_nominal_coverage():
    """Averaging over subsamples makes a larger group's estimate more precise than its interval."""
    groups = [rng.random((row_count, 2)) for row_count in rng.integers(60, 200, 400)]
    unmatched_fit = idb.Groups(groups, period=1, match=False).sample(250, random_seed=0)
    matched_fit = idb.Groups(groups, period=1, match=True).sample(250, random_seed=0)
    median, lower, upper = compute_intervals(unmatched_fit).T
    matched_median, matched_lower, matched_upper = compute_intervals(matched_fit).T

    assert 0.92 < ((lower < 2) & (upper > 2)).mean() < 0.985
    assert ((matched_lower < 2) & (matched_upper > 2)).mean() > 0.92
    assert (matched_upper - matched_lower).mean() < 1.05 * (upper - lower).mean()
    assert matched_median.std() < 0.9 * median.std()
    assert matched_median.mean() == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(("paired", "min_ratio", "max_ratio"), [(True, 0.7, 1.2), (False, 0, 0.45)])
def test_contrasts_of_shared_rows_are_calibrated_only_if_paired(paired, min_ratio, max_ratio):
    contrasts = []
    for X in np.random.default_rng(1).random((80, 250, 4)):
        model = idb.Groups([X, X * [1, 1, 1.1, 1.2]], paired=paired, meaning="scale")
        contrasts.append(idb.contrast(model.sample(200, random_seed=0), 0, 1))
    differences, lower, upper, _ = np.transpose(contrasts)
    nominal_std = np.mean((upper - lower) / 3.92)
    assert min_ratio < differences.std() / nominal_std < max_ratio


def test_paired_groups_are_released_one_at_a_time():
    X = rng.random((400, 3))
    layer_references = []

    def generate_layers():
        for power in range(1, 5):
            assert all(reference() is None for reference in layer_references[:-1])
            layer = X**power
            layer_references.append(weakref.ref(layer))
            yield layer

    fit = idb.Groups(generate_layers(), paired=True).sample(50)
    assert idb.plot_groups(fit).get_xlabel() == "Layer"


@settings(max_examples=25)
@given(st.lists(st.integers(20, 90), min_size=2, max_size=4), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_point_dimension_gives_every_input_row_the_estimate_of_its_group(sizes, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(list("wxyz")[: len(sizes)], sizes))
    table = pd.DataFrame(rng.random((len(labels), 3)), index=rng.permutation(len(labels)))
    table = table.assign(arm=labels)
    table = pd.concat([table, table[:2]])
    fit = idb.Groups(table, by="arm").sample(20, random_seed=0)
    points = idb.point_dimension(fit)
    groups = idb.dimension_by_group(fit)

    assert fit.observed_data.sizes["point"] == sum(sizes)
    assert points.index.equals(table.index)
    np.testing.assert_allclose(points["median"], groups["median"][table["arm"]])
    assert groups["size"].to_dict() == table["arm"].value_counts().to_dict()


def test_every_input_form_gives_the_same_observations():
    X = rng.random((3, 70, 4))
    stacked = X.reshape(210, 4)
    labels = np.repeat(list("abc"), 70)
    expected = idb.Groups(X).likelihood.ratios.observed
    models = [
        idb.Groups(list(X)),
        idb.Groups(dict(zip("abc", X, strict=True))),
        idb.Groups(xr.DataArray(X, coords={"layer": list("abc")}, dims=["layer", "i", "j"])),
        idb.Groups(stacked, by=labels),
        idb.Groups(idb.Neighbors(stacked), by=labels),
        idb.Groups([idb.Neighbors(group) for group in X]),
    ]
    for model in models:
        np.testing.assert_allclose(model.likelihood.ratios.observed, expected)


@pytest.mark.parametrize(
    "names", [[False, True], [("a", 1), ("a", 2)], [0.5, "x"], [7, 3]], ids=str
)
def test_group_names_round_trip_through_netcdf(names, tmp_path):
    groups = [rng.random((200, d)) for d in (2, 5)]
    model = idb.Groups(dict(zip(names, groups, strict=True)))
    model.sample(50).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")

    assert idb.contrast(fit, *names).upper < 0
    assert idb.plot_groups(fit).has_data()
    assert idb.plot_fit(fit)[0].has_data()
    with pytest.raises(ValueError, match="No group is named 'q'"):
        idb.contrast(fit, "q", names[0])


def test_tuple_group_names_keep_their_positions_in_overlaid_plots():
    table = pd.DataFrame(rng.random((240, 3))).assign(a=np.repeat(["x", "y"], 120), b=[1, 2] * 120)
    fit = idb.Groups(table, by=["a", "b"]).sample(50)
    assert idb.contrast(fit, ("x", 1), ("y", 2)).lower < 1

    ax = idb.plot_groups(fit, label="all")
    idb.plot_groups(fit.isel(group=[3, 0]), label="two", ax=ax)
    assert ax.lines[-1].get_xdata().tolist() == [3, 0]


def test_an_autocorrelated_group_is_thinned():
    groups = {"run": simulate_autoregression(4000, 6, 0.9), "draws": rng.normal(size=(900, 6))}
    with pytest.warns(idb.IDBayesWarning, match="Group 'run': The rows depend"):
        model = idb.Groups(groups)
    assert 0.01 < idb.contrast(model.sample(random_seed=0), "run", "draws").probability < 0.99


def test_short_trajectories_raise_unless_they_are_a_small_fraction_of_the_groups():
    trajectory = rng.normal(size=(100, 9)).cumsum(axis=0)
    independent_groups = list(rng.normal(size=(20, 100, 9)))
    pair = [trajectory, independent_groups[0]]
    with pytest.raises(ValueError, match=r"Group 0.*independent=True") as error:
        idb.Groups(pair)
    assert "--independent" in error.value.diagnostic.format_text("command")

    assert idb.Groups(pair, independent=True).likelihood.size.min() == 100
    with pytest.warns(idb.IDBayesWarning, match="In groups 0 most nearest"):
        assert idb.Groups([trajectory, *independent_groups]).likelihood.size.min() == 100


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_compare_ranks_pooling_modes_and_rejects_fits_with_other_neighbors():
    X = np.vstack([rng.random((150, 4)) * [1, 1, 0, 0], rng.random((300, 4))])
    labels = np.repeat([0, 1], [150, 300])

    def sample_model(model):
        return model.sample(200, random_seed=0, log_likelihood=True)

    for meaning in ("manifold", "scale"):
        fits = {
            pooling: sample_model(idb.Groups(X, by=labels, pooling=pooling, meaning=meaning))
            for pooling in ("complete", "none", "partial")
        }
        assert idb.compare(fits).index[-1] == "complete"
    with pytest.raises(ValueError, match=r"different sets of rows.*complete"):
        idb.compare({"groups": fits["none"], "all": sample_model(idb.GRIDE(X, n2=4))})

    # If the groups are far apart, a search of all the rows finds the same neighbors.
    permutation = rng.permutation(450)
    separated = (X + 9 * labels[:, None])[permutation]
    fits = {
        "groups": sample_model(idb.Groups(separated, by=labels[permutation], n2=2, match=False)),
        "all": sample_model(idb.TwoNN(separated)),
    }
    assert idb.compare(fits).index[0] == "groups"


def test_dimension_by_group_flags_groups_that_a_mixture_pooled():
    fit = idb.HidalgoDP(rng.random((200, 3))).sample(100, random_seed=0, progressbar=False)
    with pytest.warns(idb.IDBayesWarning, match=r"pools.*Groups\(X, by="):
        assert idb.dimension_by_group(fit, np.arange(200) % 2)["pooled"].all()


POINTS = rng.random((40, 3))
PAIR = [POINTS, POINTS]


@pytest.mark.parametrize(
    ("X", "options", "expected_message"),
    [
        (POINTS, {}, "by="),
        (PAIR, {"match": 50}, "lower match"),
        ([POINTS], {}, "two groups"),
        ({"small": POINTS[:3], "b": POINTS}, {}, "Group 'small'.*3 rows"),
        ({"a": POINTS, "empty": POINTS * np.nan}, {}, "Group 'empty'.*missing"),
        (POINTS, {"by": [None] + ["a"] * 39}, "by is missing in rows 0"),
        (POINTS, {"by": [0, 1]}, "each of the 40"),
        ([POINTS, POINTS[:30]], {"paired": True}, "same rows"),
        (PAIR, {"paired": True, "pooling": "partial"}, "no by, pooling"),
        (PAIR, {"meaning": "manifold"}, "Group 0: Debiased needs at least 100"),
        (PAIR, {"meaning": "manifold", "n2": 8}, "choose a scale"),
        (PAIR, {"meaning": "local"}, "meaning must be"),
        (PAIR, {"subjects": np.arange(80) // 40}, "more than one subject"),
        ([POINTS, POINTS[:, :2]], {"subjects": np.arange(80) // 20}, "same columns"),
        (PAIR, {"n_jobs": 0}, "n_jobs"),
        (PAIR, {"memory": "ample"}, "memory must be"),
    ],
)
def test_invalid_arguments_raise(X, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        idb.Groups(X, **options)
