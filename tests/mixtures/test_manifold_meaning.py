"""Mixtures of noisy manifolds: the choice of the likelihood, the estimates and the summaries."""

import pickle
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

import idbayes as idb
from idbayes.mixtures.meaning import find_significant_twonn_estimate
from idbayes.mixtures.summaries.draws import compute_conditional_log_likelihood
from tests.support import INTERPRETED_MODE, load_reference_model, sample_with_nuts

# The noise has a low variance in the columns that no manifold uses.
pytestmark = pytest.mark.filterwarnings("ignore:The high-variance columns")


def pad_columns(values, before, after):
    return np.pad(values, [(0, 0), (before, after)])


def generate_plane_and_solid(plane_size, solid_size):
    """Return a 2-d and a 3-d Gaussian that lie apart, under noise, and each row's dimension."""
    rng = np.random.default_rng(0)
    plane = pad_columns(rng.normal(size=(plane_size, 2)), 0, 8)
    solid = pad_columns(rng.normal(size=(solid_size, 3)), 7, 0) + 8
    X = np.vstack([plane, solid]) + 0.05 * rng.normal(size=(plane_size + solid_size, 10))
    return X, np.repeat([2, 3], [plane_size, solid_size])


def generate_plane(row_count, noise):
    rng = np.random.default_rng(0)
    plane = pad_columns(rng.normal(size=(row_count, 2)), 0, 18)
    return plane + noise * rng.normal(size=plane.shape)


def sample_short_run(model, **kwargs):
    return model.sample(100, tune=30, chains=2, random_seed=0, progressbar=False, **kwargs)


def get_reason(model):
    (diagnostic,) = [each for each in model.diagnostics if each.kind == "mixture_meaning"]
    assert diagnostic.values["meaning"] == model.meaning
    assert diagnostic.message in model.notes
    return diagnostic.values["reason"]


def compute_exact_fraction(fit, expected_dimensions):
    return (idb.point_dimension(fit)["median"] == expected_dimensions).mean()


X, DIMENSIONS = generate_plane_and_solid(1000, 200)
SMALL_X, SMALL_DIMENSIONS = generate_plane_and_solid(250, 200)


@pytest.fixture(scope="module")
def model():
    return idb.HidalgoDP(X)


@pytest.fixture(scope="module")
def fit(model):
    return sample_short_run(model, log_likelihood=True)


@pytest.fixture(scope="module")
def plane_fit():
    return sample_short_run(idb.HidalgoDP(generate_plane(1500, 0.03)), log_likelihood=True)


class TestEstimates:
    def test_noisy_manifolds_get_their_dimensions(self, model, fit):
        assert (model.meaning, fit.attrs["meaning"]) == ("manifold", "manifold")
        assert get_reason(model) == "noise"
        summary = idb.manifold_summary(fit)
        assert summary[["d", "size"]].values.tolist() == [[2, 1000], [3, 200]]
        assert idb.manifold_count(fit)[2] > 0.8
        assert compute_exact_fraction(fit, DIMENSIONS) == 1

    def test_one_noisy_manifold_is_not_split(self, plane_fit):
        assert idb.manifold_count(plane_fit).to_dict() == {1: 1.0}
        assert compute_exact_fraction(plane_fit, 2) == 1

    def test_clean_manifolds_of_close_dimensions_are_distinguished(self):
        rng = np.random.default_rng(0)
        large = pad_columns(rng.normal(size=(1000, 4)), 0, 6)
        small = pad_columns(rng.normal(size=(150, 5)), 5, 0) + 8
        values = np.vstack([large, small])
        model = idb.HidalgoDP(values)
        assert get_reason(model) == "unresolved_dimensions"
        summary = idb.manifold_summary(sample_short_run(model))
        assert summary[["d", "size"]].values.tolist() == [[4, 1000], [5, 150]]
        search_model = idb.HidalgoDP(idb.Neighbors(values))
        assert get_reason(search_model) == "negligible_noise"

    @pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
    def test_counts_get_their_dimensions_whatever_the_library_size(self):
        rng = np.random.default_rng(0)
        log_rates = [
            0.3 * (rng.normal(size=80) + rng.normal(size=(400, d)) @ rng.normal(size=(d, 80)))
            for d in (2, 4)
        ]
        proportions = np.exp(np.vstack(log_rates))
        proportions /= proportions.sum(axis=1, keepdims=True)
        counts = rng.poisson(proportions * rng.lognormal(6.5, 0.4, (800, 1)))
        fit = sample_short_run(idb.HidalgoDP(counts))
        assert compute_exact_fraction(fit, np.repeat([2, 4], 400)) > 0.95

    def test_rows_with_missing_values_get_their_dimensions(self):
        rng = np.random.default_rng(0)
        pieces = [rng.normal(size=(400, d)) @ rng.normal(size=(d, 30)) + 3 * d for d in (2, 4)]
        values = np.vstack(pieces) + rng.normal(0, 0.1, (800, 30))
        values[rng.random(values.shape) < 0.1] = np.nan
        with pytest.warns(idb.IDBayesWarning, match="Imputed"):
            model = idb.HidalgoDP(values)
        assert compute_exact_fraction(sample_short_run(model), np.repeat([2, 4], 400)) > 0.95

    def test_prior_and_max_dimension_bound_the_dimensions(self):
        prior = pm.DiscreteUniform.dist(3, 9)
        model = idb.Hidalgo(SMALL_X, meaning="manifold", prior=prior, max_dimension=3.5)
        assert (sample_short_run(model).posterior["d"] == 3).all()
        with pytest.raises(ValueError, match=r'any integer.*meaning="scale"'):
            idb.Hidalgo(SMALL_X, prior=pm.Uniform.dist(2.1, 2.9))

    def test_pymc_model_has_the_label_density_of_the_reference(self):
        values = SMALL_X[150:350]
        model = idb.Hidalgo(values, meaning="manifold", n_components=1, alpha=1)
        reference = load_reference_model("hidalgo_manifolds")["build_model"](values, 2, 1.0, q=14)
        assert model.density.n_components == 2
        model_logp = model.to_pymc().compile_logp(jacobian=False, mode=INTERPRETED_MODE)
        reference_logp = reference.compile_logp(jacobian=False, mode=INTERPRETED_MODE)
        rng = np.random.default_rng(0)
        differences = []
        for d in range(1, 5):
            z = (rng.random(len(values)) < d / 5).astype(np.int8)
            point = {"group": [0, 0], "d_index": [d - 1, 0], "z": z}
            point |= {"group_weights_simplex__": [0.0], "p_simplex__": [0.0]}
            # The marginal density is the joint density over the conditional density of the weights.
            expected = reference_logp(point) - stats.dirichlet(1 + np.bincount(z)).logpdf([0.5] * 2)
            differences.append(expected - model_logp({"d": [d, d], "z": z}))
        assert np.ptp(differences) < 1e-4


class TestMeaning:
    def test_clean_data_keeps_the_ratios_and_their_draws(self, planar_points):
        model = idb.HidalgoDP(planar_points)
        assert get_reason(model) == "negligible_noise"
        fit = sample_short_run(model)
        assert fit.attrs["meaning"] == "scale"
        requested_model = idb.HidalgoDP(idb.Neighbors(planar_points), meaning="scale")
        xr.testing.assert_identical(sample_short_run(requested_model), fit)

    def test_noise_that_biases_only_the_densest_points_is_not_negligible(self):
        points = generate_plane(1500, 0.002)
        distances, _ = KDTree(points).query(points, k=21)
        overall_estimate = 1 / np.log(distances[:, 2] / distances[:, 1]).mean()
        assert overall_estimate < 2.3 < find_significant_twonn_estimate(distances[:, 1:], 2)

    def test_noise_test_rarely_rejects_clean_data(self):
        rng = np.random.default_rng(0)
        rejected_count = 0
        for d in np.tile([1, 2, 3, 5], 50):
            points = rng.normal(size=(400, d))
            distances, _ = KDTree(points).query(points, k=21)
            rejected_count += find_significant_twonn_estimate(distances[:, 1:], d) is not None
        assert rejected_count <= 4

    def test_crossing_manifolds_are_not_taken_for_noise(self):
        X = idb.datasets.five_gaussians(5000, random_seed=0).X
        assert get_reason(idb.Hidalgo(idb.Neighbors(X))) == "negligible_noise"
        assert get_reason(idb.Hidalgo(X)) == "unresolved_dimensions"

    @pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
    def test_data_without_strata_keeps_the_ratios(self):
        assert get_reason(idb.Hidalgo(SMALL_X[:99])) == "unmet_requirement"
        distances = idb.Neighbors.from_distances(pdist(SMALL_X))
        assert get_reason(idb.Hidalgo(distances)) == "unmet_requirement"
        with pytest.raises(ValueError, match="requires coordinates"):
            idb.Hidalgo(distances, meaning="manifold")

    @pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
    def test_data_without_a_manifold_keeps_the_ratios_unless_manifolds_are_requested(self):
        values = np.random.default_rng(0).normal(size=(400, 100)) / np.arange(1, 101) ** 0.7
        assert get_reason(idb.Hidalgo(values)) == "no_manifold"
        diagnostic = idb.Hidalgo(values, meaning="manifold").diagnostics[-1]
        assert (diagnostic.kind, diagnostic.values["size"]) == ("stratum_without_manifold", 400)

    @pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
    @pytest.mark.parametrize(
        "settings", [{"xi": 0.8}, {"point_mass": 0.5, "max_dimension": 9}, {"calibrate": False}]
    )
    def test_arguments_of_the_ratios_imply_scale(self, settings):
        assert idb.Hidalgo(SMALL_X, **settings).meaning == "scale"
        with pytest.raises(ValueError, match=f"{next(iter(settings))}=.*ratios"):
            idb.Hidalgo(SMALL_X, meaning="manifold", **settings)

    def test_unknown_meaning_raises(self):
        with pytest.raises(ValueError, match="meaning must be"):
            idb.HidalgoDP(SMALL_X, meaning="manifolds")

    def test_uncalibrated_model_has_the_distances_as_given(self):
        values = np.random.default_rng(0).random((200, 3)) * [1000, 1, 1]
        values[7] = 1e9
        model = idb.Hidalgo(values, calibrate=False)
        np.testing.assert_array_equal(model.likelihood.observed, idb.Neighbors(values).ratios())
        values[0, 0] = np.nan
        with pytest.raises(ValueError, match="missing values"):
            idb.Hidalgo(values, calibrate=False)


class TestComparison:
    def test_several_manifolds_rank_above_one(self, fit):
        single_fit = sample_short_run(idb.Hidalgo(X, n_components=1), log_likelihood=True)
        assert idb.manifold_count(single_fit).to_dict() == {1: 1.0}
        with warnings.catch_warnings(action="error"):
            table = idb.compare({"one": single_fit, "several": fit})
        assert table.index[0] == "several"
        assert -table["elpd_diff"]["one"] > max(4, 3 * table["dse"]["one"])

    def test_one_manifold_ties(self, plane_fit):
        single_model = idb.Hidalgo(generate_plane(1500, 0.03), n_components=1)
        single_fit = sample_short_run(single_model, log_likelihood=True)
        table = idb.compare({"one": single_fit, "several": plane_fit})
        assert abs(table["elpd_diff"]).max() < 0.5

    def test_fits_of_other_observations_raise(self, fit, plane_fit):
        with warnings.catch_warnings(action="ignore", category=idb.IDBayesWarning):
            ratio_fit = idb.TwoNN(X).sample(10, log_likelihood=True)
        with pytest.raises(ValueError, match='meaning="scale"'):
            idb.compare({"TwoNN": ratio_fit, "mixture": fit})
        other_fit = sample_short_run(idb.Hidalgo(generate_plane(1500, 0.05)))
        with pytest.raises(ValueError, match="differ in their strata"):
            idb.compare({"first": plane_fit, "second": other_fit})

    def test_power_scaling_terms_condition_on_the_labels(self, model, fit):
        likelihood = model.likelihood
        z = fit.posterior["z"].values[0, 0]
        d = fit.posterior["d"].values[0, 0].astype(int)
        expected = likelihood.log_membership[range(len(X)), z].sum()
        expected += likelihood.stratum_log_likelihood[[0, 1], d - 1].sum()
        tempered_fit = idb.for_psense(fit)
        assert tempered_fit.log_likelihood["assigned_stratum"][0, 0].sum() == pytest.approx(
            expected
        )
        with warnings.catch_warnings(action="ignore"):  # ArviZ cannot smooth discrete weights.
            assert 0 < az.psense_summary(tempered_fit)["prior"]["alpha"] < 1


class TestSummaries:
    def test_fit_and_model_survive_netcdf_and_pickling(self, model, fit, tmp_path):
        fit.to_netcdf(tmp_path / "fit.nc")
        loaded = xr.load_datatree(tmp_path / "fit.nc")
        xr.testing.assert_identical(loaded, fit)
        xr.testing.assert_identical(idb.with_log_likelihood(loaded), fit)
        pd.testing.assert_frame_equal(idb.partition(loaded), idb.partition(fit))
        restored_model = pickle.loads(pickle.dumps(model))
        xr.testing.assert_identical(sample_short_run(restored_model, log_likelihood=True), fit)
        expected_names = ["d_mean", "alpha", "d[0]", "d[1]", "p[0]", "p[1]"]
        assert az.summary(loaded, kind="stats").index.tolist() == expected_names

    def test_components_are_one_manifold_in_the_draws_that_give_them_one_dimension(self, fit):
        tied_fit = fit.copy(deep=True)
        tied_fit.posterior["d"].values[:] = [2, 3]
        tied_fit.posterior["d"].values[:, :25] = 3
        assert idb.manifold_count(tied_fit).to_dict() == {1: 0.25, 2: 0.75}
        assert idb.manifold_count(tied_fit, merge=False).to_dict() == {2: 1.0}
        assert idb.coclustering(tied_fit, rows=[0, 1199]).iloc[0, 1] == 0.25
        summary = idb.manifold_summary(tied_fit)
        assert summary[["d", "lower", "upper"]].values.tolist() == [[2, 2, 3], [3, 3, 3]]

    def test_plot_fit_shows_each_stratum(self, fit):
        dimension_ax, size_ax = idb.plot_fit(fit)
        assert dimension_ax.lines[-1].get_ydata().tolist() == [2, 3]
        assert size_ax.lines[-1].get_ydata().tolist() == [1000, 200]

    @pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
    @pytest.mark.parametrize("meaning", ["manifold", "scale"])
    def test_dropped_rows_are_nan_under_their_labels(self, meaning):
        frame = pd.DataFrame(SMALL_X.copy()).rename(lambda index: f"r{index}")
        frame.iloc[7] = 1e9
        frame.iloc[9] = frame.iloc[8]
        frame["name"] = [f"sample {index}" for index in range(len(frame))]
        fit = sample_short_run(idb.Hidalgo(frame, meaning=meaning))
        for table in (idb.point_dimension(fit), idb.partition(fit), idb.coclustering(fit)):
            assert table.index.equals(frame.index)
            assert table.index[table.isna().all(axis=1)].tolist() == ["r7"]
            np.testing.assert_array_equal(table.loc["r8"], table.loc["r9"])
        assert idb.manifold_summary(fit)["size"].sum() == 449
        assert idb.dimension_by_group(fit, SMALL_DIMENSIONS)["size"].tolist() == [249, 200]

        assert len(idb.plot_point_dimension(fit).lines[0].get_ydata()) == 449
        assert idb.plot_point_dimension(fit, SMALL_X[:, :2]).has_data()
        markers = idb.plot_partition(fit, SMALL_X[:, :2]).collections
        assert sum(len(collection.get_offsets()) for collection in markers) == 449
        assert idb.plot_coclustering(fit).images[0].get_array().shape == (449, 449)
        assert idb.plot_coclustering(fit, rows=range(20)).images[0].get_array().shape == (19, 19)
        assert idb.plot_dimension_by_group(fit, SMALL_DIMENSIONS).has_data()


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_hidalgo_labels_serve_a_mixture_of_local_dimensions():
    values = SMALL_X.copy()
    values[7] = 1e9
    values[9] = values[8]
    local = idb.LocalDimension().fit(values)
    with pm.Model() as model:
        d = pm.LogNormal("d", 1, 1, shape=3)
        z = idb.HidalgoLabels("z", values, n_components=3)
        local.observe(d[z])
    trace = sample_with_nuts(model, draws=100)
    assert trace.constant_data["growth_weight"] == 0
    assert (idb.point_dimension(trace)["median"].round() == SMALL_DIMENSIONS).mean() > 0.99
    assert (idb.partition(trace)["label"] == SMALL_DIMENSIONS - 2).mean() > 0.99

    pm.compute_log_likelihood(trace, model=model, progressbar=False)
    conditional = trace.log_likelihood["log_row_estimate"].values
    np.testing.assert_allclose(compute_conditional_log_likelihood(trace)[1], conditional, atol=1e-9)
    # The neighbors of every row determine its label, so summing that out changes little.
    marginal = idb.with_log_likelihood(trace).log_likelihood["log_row_estimate"].values
    assert 0 < (conditional - marginal).mean() < 0.05
