"""`Hidalgo` and `HidalgoDP` of the ratios, with the compiled sampler."""

import _thread
import signal
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from sklearn.metrics import normalized_mutual_info_score

import idbayes as idb
from idbayes.mixtures.sampler import chains

MODEL_CLASSES = [idb.Hidalgo, idb.HidalgoDP]
# The first three Gaussians have the dimensions 1, 2 and 4.
GAUSSIANS = idb.datasets.five_gaussians(1500, separation=3, random_seed=1)
X = GAUSSIANS.X[:900]
NEIGHBORS = idb.Neighbors(X)
TRUE_DIMENSIONS = GAUSSIANS.d[:900]


def sample_short_run(model, draws=150, tune=50, random_seed=0, **kwargs):
    return model.sample(draws, tune=tune, random_seed=random_seed, progressbar=False, **kwargs)


def compute_elpd_gain(model_class, X):
    """Return the ELPD of `model_class` minus that of TwoNN, and its standard standard_error."""
    fits = {
        "TwoNN": idb.TwoNN(X).sample(150, random_seed=0, log_likelihood=True),
        "mixture": sample_short_run(model_class(X), log_likelihood=True),
    }
    table = idb.compare(fits)
    return table["elpd"]["mixture"] - table["elpd"]["TwoNN"], table["dse"].max()


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
class TestDefaults:
    def test_recovers_the_manifolds_with_any_seed(self, model_class):
        first = sample_short_run(model_class(NEIGHBORS), random_seed=0)
        second = sample_short_run(model_class(NEIGHBORS), random_seed=1)
        medians = idb.point_dimension(first)["median"]
        assert np.mean(abs(medians / TRUE_DIMENSIONS - 1)) < 0.1
        assert np.mean(abs(medians / idb.point_dimension(second)["median"] - 1)) < 0.03
        assert normalized_mutual_info_score(TRUE_DIMENSIONS, idb.partition(first)["label"]) > 0.95

    @pytest.mark.parametrize("generate_data", [idb.datasets.swiss_roll, idb.datasets.cube])
    def test_a_single_manifold_is_not_split(self, model_class, generate_data):
        fit = sample_short_run(model_class(generate_data(800, random_seed=0)))
        assert idb.manifold_count(fit)[1] > 0.95

    def test_elpd_exceeds_twonn_only_on_several_manifolds(self, model_class, planar_points):
        gain, standard_error = compute_elpd_gain(model_class, NEIGHBORS)
        assert gain > 5 * standard_error
        assert abs(compute_elpd_gain(model_class, planar_points)[0]) < 2

    def test_posterior_on_a_single_manifold_equals_twonn(self, model_class, planar_points):
        actual = idb.point_dimension(sample_short_run(model_class(planar_points), 1000)).iloc[0]
        expected = idb.point_dimension(idb.TwoNN(planar_points).sample(random_seed=0)).iloc[0]
        np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_draws_do_not_depend_on_n_jobs():
    serial_fit = sample_short_run(idb.HidalgoDP(NEIGHBORS, meaning="scale"), 20, n_jobs=1)
    parallel_fit = sample_short_run(idb.HidalgoDP(NEIGHBORS, meaning="scale"), 20, n_jobs=3)
    xr.testing.assert_identical(serial_fit, parallel_fit)


def test_fit_summary_omits_labels_and_fit_round_trips_through_netcdf(tmp_path):
    fit = sample_short_run(idb.HidalgoDP(NEIGHBORS, meaning="scale"), log_likelihood=True)
    summary = az.summary(fit, round_to="none")
    assert len(summary) == 2 + 2 * 20
    assert (summary.loc[["d_mean", "d[0]", "d[1]", "d[2]"], "r_hat"] < 1.05).all()
    np.testing.assert_allclose(fit.posterior["p"].sum("component"), 1)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded, fit)
    pd.testing.assert_frame_equal(idb.partition(loaded), idb.partition(fit))


def test_duplicate_rows_share_estimates_and_keep_their_row_labels():
    frame = pd.DataFrame(np.vstack([X, X[::90]])).rename(lambda i: f"r{i}")
    with pytest.warns(idb.IDBayesWarning):
        fit = sample_short_run(idb.Hidalgo(frame, meaning="scale"))
    for table in (idb.point_dimension(fit), idb.partition(fit)):
        assert table.index.equals(frame.index)
        np.testing.assert_array_equal(table[900:], table[:900:90])
    assert idb.manifold_summary(fit)["size"].sum() == len(frame)


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
@pytest.mark.parametrize(
    ("n_points", "settings"),
    [
        (6, {"n_components": 30}),
        (6, {"n_components": 30, "xi": 0.75}),
        (300, {"alpha": 1e-300}),
        (300, {"alpha": 1e-8, "xi": 0.5}),
        (300, {"n_components": 1}),
        (300, {"q": 2}),
        (300, {"xi": 0.75, "q": 1}),
    ],
)
def test_extreme_settings_give_finite_estimates(planar_points, n_points, settings):
    fit = sample_short_run(
        idb.Hidalgo(planar_points[:n_points], **settings), 40, log_likelihood=True
    )
    assert np.isfinite(fit.log_likelihood["mu"]).all()
    assert np.isfinite(fit.posterior["p"]).all()
    assert np.isfinite(idb.point_dimension(fit)).all(axis=None)
    assert len(idb.manifold_summary(fit)) == 1


def test_one_component_posterior_equals_twonn_under_a_uniform_prior(planar_points):
    prior = pm.Uniform.dist(2.1, 3)
    actual = sample_short_run(
        idb.Hidalgo(planar_points, n_components=1, prior=prior), 2000
    ).posterior["d"]
    expected = idb.TwoNN(planar_points, prior=prior).sample(random_seed=0).posterior["d"]
    np.testing.assert_allclose(
        actual.quantile([0.1, 0.9]), expected.quantile([0.1, 0.9]), atol=0.015
    )


def test_point_mass_probability_matches_the_closed_form(planar_points):
    settings = {"prior": pm.Gamma.dist(1, 1), "max_dimension": 2, "point_mass": 0.1}
    model = idb.Hidalgo(planar_points, n_components=1, calibrate=False, **settings)
    log_ratio_total = np.log(model.density.likelihood.observed).sum()
    conjugate_posterior = stats.gamma(1 + len(planar_points), scale=1 / (1 + log_ratio_total))
    # The Savage-Dickey ratio of the truncated posterior and prior densities at d = 2.
    posterior_density = conjugate_posterior.pdf(2) / conjugate_posterior.cdf(2)
    prior_density = stats.expon.pdf(2) / stats.expon.cdf(2)
    odds = 0.1 / 0.9 * posterior_density / prior_density
    fraction_at_bound = (sample_short_run(model, 2000).posterior["d"] == 2).mean()
    assert fraction_at_bound == pytest.approx(odds / (1 + odds), abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 500}, "at most 100"),
        ({"alpha": 0}, "alpha"),
        ({"xi": 1}, "xi"),
        ({"xi": 0.3}, "xi"),
        ({"xi": 0.7, "coupling": 2}, "not both"),
        ({"q": 5000}, "neighbou?rs"),
        ({"point_mass": 0.5}, "max_dimension"),
        ({"max_dimension": 2, "prior": pm.Uniform.dist(3, 4)}, "no mass"),
    ],
)
def test_invalid_model_settings_raise_with_the_parameter_name(settings, message):
    with pytest.raises(ValueError, match=message):
        sample_short_run(idb.Hidalgo(NEIGHBORS, meaning="scale", **settings))


@pytest.mark.parametrize("settings", [{"draws": 0}, {"tune": -1}, {"chains": 0}])
def test_invalid_sample_counts_raise(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        idb.Hidalgo(NEIGHBORS, meaning="scale").sample(**settings)


def test_neighbors_with_sampled_centers_raise():
    with pytest.raises(ValueError, match="centers"):
        idb.Hidalgo(idb.Neighbors(X, centers=200))


def test_draws_that_exceed_the_memory_budget_raise():
    with pytest.raises(MemoryError, match="fewer draws"):
        idb.Hidalgo(NEIGHBORS, meaning="scale").sample(10**11)


def test_a_saturated_dirichlet_process_warns():
    with pytest.warns(idb.IDBayesWarning, match="max_components") as caught:
        sample_short_run(idb.HidalgoDP(NEIGHBORS, meaning="scale", max_components=2), chains=1)
    diagnostic = caught[0].message.args[0]
    assert diagnostic.kind == "components_saturated"
    assert diagnostic.values["max_components"] == 2


@pytest.fixture
def interrupt_sampling_after(monkeypatch):
    """Return a function that schedules one KeyboardInterrupt after a given iteration."""
    advance_chain = chains.advance_chain

    def schedule_interrupt(iteration):
        pending_interrupts = [_thread.interrupt_main]

        def advance_and_interrupt(chain, start, *args, **kwargs):
            if start > iteration and pending_interrupts:
                interrupt = pending_interrupts.pop()
                interrupt()
            return advance_chain(chain, start, *args, **kwargs)

        monkeypatch.setattr(chains, "advance_chain", advance_and_interrupt)

    # A background process starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield schedule_interrupt
    signal.signal(signal.SIGINT, previous_handler)


def test_an_interrupt_during_tuning_propagates(interrupt_sampling_after):
    interrupt_sampling_after(10)
    with pytest.raises(KeyboardInterrupt):
        sample_short_run(idb.Hidalgo(NEIGHBORS, meaning="scale"), tune=10**6)


def test_an_interrupt_after_tuning_keeps_the_completed_draws(interrupt_sampling_after):
    interrupt_sampling_after(160)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = sample_short_run(idb.Hidalgo(NEIGHBORS, meaning="scale"), 50_000, n_jobs=1)
    assert "interrupted" in str(caught[0].message)
    assert fit.posterior.sizes["chain"] == 4
    assert 100 <= fit.posterior.sizes["draw"] < 50_000
    assert len(idb.manifold_summary(fit)) == 3
