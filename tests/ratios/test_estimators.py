import subprocess
import sys
from contextlib import nullcontext

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import idbayes as idb
from idbayes.ratios.likelihood import RatioLikelihood
from tests.support import (
    INTERPRETED_MODE,
    has_equal_moments,
    load_reference_model,
    sample_with_nuts,
)

ignore_too_few_points = pytest.mark.filterwarnings("ignore:.*too few for a dimension")


def sample_dimensions(model):
    return model.sample(25_000, random_seed=0).posterior["d"].values.ravel()


def has_distribution(draws, cdf):
    """Return whether a Kolmogorov-Smirnov test accepts `cdf` as the distribution of `draws`."""
    return stats.kstest(draws, cdf).pvalue > 1e-3


@pytest.mark.parametrize("calibrate", [False, True])
def test_twonn_draws_follow_the_conjugate_posterior(planar_points, calibrate):
    model = idb.TwoNN(planar_points, prior=pm.Gamma.dist(3, 2), calibrate=calibrate)
    log_ratio_sum = np.log(idb.Neighbors(planar_points).ratios()).sum()

    def build_conjugate_cdf(w):
        return stats.gamma(3 + w * 500, scale=1 / (2 + w * log_ratio_sum)).cdf

    assert (model.w == 1) != calibrate
    assert has_distribution(sample_dimensions(model), build_conjugate_cdf(model.w))
    assert not has_distribution(sample_dimensions(model), build_conjugate_cdf(0.9 * model.w))


def test_gride_draws_follow_the_posterior_computed_with_scipy(planar_points):
    mu = idb.Neighbors(planar_points).ratios(3, 10)
    d = np.linspace(1.6, 2.4, 2001)[:, None]
    log_density = (stats.beta(3, 7).logpdf(mu**-d) + np.log(d * mu ** (-d - 1))).sum(axis=1)
    log_density += stats.lognorm(1.5, scale=np.exp(2)).logpdf(d[:, 0])
    cdf = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), initial=0)
    model = idb.GRIDE(planar_points, n1=3, n2=10, calibrate=False)
    assert has_distribution(
        sample_dimensions(model), lambda x: np.interp(x, d[:, 0], cdf / cdf[-1])
    )


def test_twonn_mle_matches_the_published_formula(planar_points):
    d = 499 / np.log(idb.Neighbors(planar_points).ratios()).sum()
    expected = d / np.array([1, *stats.invgamma(500, scale=499).ppf([0.95, 0.05])])
    np.testing.assert_allclose(
        idb.TwoNN(planar_points, calibrate=False).mle(0.9), expected, rtol=1e-4
    )


@pytest.mark.parametrize(
    "build_model",
    [
        lambda X: idb.TwoNN(X),
        lambda X: idb.TwoNN(X, calibrate=False, prior=pm.Uniform.dist(1, 2.3)),
        lambda X: idb.GRIDE(X, trim=0.2, prior=pm.Truncated.dist(pm.Normal.dist(3, 1), lower=0)),
    ],
    ids=["default", "bounded prior", "censored"],
)
def test_grid_and_nuts_fits_agree_and_work_with_arviz(planar_points, build_model):
    model = build_model(planar_points[:150])
    grid_fit = model.sample(500, random_seed=0, log_likelihood=True)
    with model.to_pymc() as pymc_model:
        nuts_fit = sample_with_nuts(pymc_model)
        pymc_options = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED_MODE}}
        pm.compute_log_likelihood(nuts_fit, **pymc_options)
        for fit in (grid_fit, nuts_fit):
            # PyMC warns that predictive sampling ignores the weight's potential.
            with pytest.warns(UserWarning) if model.w != 1 else nullcontext():
                replicated = pm.sample_posterior_predictive(fit, random_seed=0, **pymc_options)
            simulated_mean = np.log(replicated.posterior_predictive["mu"].values).mean()
            assert simulated_mean == pytest.approx(
                np.log(model.likelihood.observed).mean(), rel=0.15
            )
    assert has_equal_moments(grid_fit, nuts_fit)
    assert abs(az.compare({"a": grid_fit, "b": nuts_fit}, round_to="none")["elpd_diff"]).max() < 0.5
    assert grid_fit.constant_data.to_dataset().equals(nuts_fit.constant_data.to_dataset())
    for fit in (grid_fit, nuts_fit):
        az.plot_trace_dist(fit)
        idb.plot_fit(fit)


def test_agreement_check_detects_a_missing_weight(planar_points):
    calibrated = idb.TwoNN(planar_points).sample(250, random_seed=0)
    uncalibrated = idb.TwoNN(planar_points, calibrate=False).sample(250, random_seed=0)
    assert not has_equal_moments(calibrated, uncalibrated)


@pytest.mark.parametrize(("name", "model_class"), [("twonn", idb.TwoNN), ("gride", idb.GRIDE)])
@pytest.mark.parametrize("calibrate", [False, True])
def test_log_density_matches_the_reference_implementation(
    planar_points, name, model_class, calibrate
):
    model = model_class(planar_points, calibrate=calibrate)
    reference_model = load_reference_model(name)["build_model"](planar_points, w=model.w)
    logp = model.to_pymc().compile_logp(mode=INTERPRETED_MODE)
    expected_logp = reference_model.compile_logp(mode=INTERPRETED_MODE)
    for point in ({"d_log__": 0.2}, {"d_log__": 1.5}):
        assert logp(point) == pytest.approx(expected_logp(point), rel=1e-7)


@ignore_too_few_points
def test_default_prior_moves_the_mean_by_under_one_percent():
    mu = stats.pareto(10).ppf((np.arange(60) + 0.5) / 60)
    distances = np.column_stack([np.ones(60), mu])
    neighbors = idb.Neighbors.from_knn(distances, (np.arange(60)[:, None] + [7, 20]) % 60)
    assert sample_dimensions(idb.TwoNN(neighbors)).mean() == pytest.approx(
        60 / np.log(mu).sum(), rel=0.01
    )


def test_prior_predictive_draws_are_finite(planar_points):
    model = idb.TwoNN(planar_points, calibrate=False).to_pymc()
    draws = pm.draw(model["mu"], 2000, random_seed=0, mode=INTERPRETED_MODE)
    assert 1 <= draws.min() < draws.max() < np.finfo(float).max


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (pm.Normal.dist(5, 2), "negative"),
        (pm.Poisson.dist(5), "continuous"),
        (pm.Gamma.dist(2, 1, shape=2), "single number"),
        (pm.Gamma.dist(pm.Exponential.dist(1), 1), "fixed parameters"),
        (stats.gamma(2), r"\.dist\(\)"),
    ],
)
def test_invalid_prior_raises(planar_points, prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        idb.TwoNN(planar_points, prior=prior)


@pytest.mark.parametrize(("low", "high"), [(7.0, 7.01), (0.5, 1.0)])
def test_draws_stay_in_the_support_of_a_conflicting_prior(planar_points, low, high):
    draws = sample_dimensions(idb.GRIDE(planar_points, prior=pm.Uniform.dist(low, high)))
    assert low <= draws.min() < draws.max() <= high


@pytest.mark.parametrize("n2", [2, 8])
def test_censoring_is_unbiased_and_truncation_is_biased(n2):
    mu = np.random.default_rng(0).beta(n2 // 2, n2 // 2, 50_000) ** (-1 / 5)
    upper = np.quantile(mu, 0.8)
    censored = RatioLikelihood(np.minimum(mu, upper), n2 // 2, n2, upper)
    assert censored.compute_mle() == pytest.approx(5, rel=0.015)
    assert RatioLikelihood(mu[mu < upper], n2 // 2, n2).compute_mle() > 5.5


def test_trimming_reduces_the_bias_from_outliers(planar_points):
    X = np.vstack([planar_points, planar_points[:15] + 1e-4 * planar_points[15:30]])
    expected = idb.TwoNN(planar_points).mle().d
    trimmed_error = abs(idb.TwoNN(X, trim=0.1).mle().d - expected)
    untrimmed_error = abs(idb.TwoNN(X).mle().d - expected)
    assert trimmed_error < untrimmed_error / 2


def test_only_calibrated_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(400):
        neighbors = idb.Neighbors(rng.random((300, 2)), k=8, period=1, n_jobs=1)
        estimates = [
            idb.GRIDE(neighbors, n2=8, calibrate=calibrate).mle() for calibrate in (True, False)
        ]
        is_covered.append([estimate.lower < 2 < estimate.upper for estimate in estimates])
    calibrated_coverage, uncalibrated_coverage = np.mean(is_covered, axis=0)
    assert calibrated_coverage == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 400))
    assert uncalibrated_coverage < 0.9


def test_line_fit_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    estimates = [idb.TwoNN(rng.random((200, 3)), period=1).line_fit(0.8) for _ in range(200)]
    coverage = np.mean([estimate.lower < 3 < estimate.upper for estimate in estimates])
    assert coverage == pytest.approx(0.8, abs=0.085)


@settings(max_examples=10)
@given(seed=st.integers(0, 999), scale=st.floats(1e-9, 1e9), n1=st.integers(1, 5))
def test_estimate_is_invariant_to_similarity_transforms_and_row_order(
    planar_points, seed, scale, n1
):
    rng = np.random.default_rng(seed)
    transformed = scale * (
        rng.permutation(planar_points) @ stats.ortho_group.rvs(20, random_state=rng) + 3
    )
    np.testing.assert_allclose(
        idb.GRIDE(transformed, n1=n1).mle(), idb.GRIDE(planar_points, n1=n1).mle(), 1e-5
    )


def test_high_dimension_warns_of_too_few_points():
    with pytest.warns(idb.IDBayesWarning, match="Debiased") as caught:
        idb.TwoNN(idb.datasets.cube(500, d=20, random_seed=0))
    (diagnostic,) = caught[0].message.args
    assert diagnostic.kind == "too_few_points"
    assert diagnostic.values["n_points"] == 500


def test_setting_a_model_attribute_raises(planar_points):
    with pytest.raises(AttributeError, match="frozen"):
        idb.TwoNN(planar_points).w = 1


def test_grid_sampler_imports_no_compiler_or_plotting_library():
    script = (
        "import sys, idbayes as idb; idb.TwoNN(idb.datasets.cube(2000, n_columns=20)).sample();"
        "assert not {'pymc', 'pytensor', 'numba', 'arviz', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_gride_profile_of_isomap_faces_matches_reference_values(data_directory):
    X = np.load(data_directory / "isomap_faces_32x32.npy")
    neighbors = idb.Neighbors(X, k=256)
    estimates = [idb.GRIDE(neighbors, n2=2**power).mle().d for power in range(1, 9)]
    np.testing.assert_allclose(
        estimates, [3.57, 3.62, 3.77, 4.01, 4.92, 5.55, 4.63, 3.85], atol=0.02
    )


@ignore_too_few_points
def test_twonn_estimate_of_colon_data_matches_the_reference_value(data_directory):
    X = pd.read_csv(data_directory / "alon_colon.csv").iloc[:, 1:]
    assert idb.TwoNN(X).mle().d == pytest.approx(9.63, abs=0.005)
