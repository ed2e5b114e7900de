import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.datasets import load_digits

import idbayes as idb
from idbayes.binomial.shapes import SHAPES, compute_parametric_curve
from tests.support import (
    INTERPRETED_MODE,
    has_equal_moments,
    load_reference_model,
    sample_with_nuts,
)

SPIRAL = idb.datasets.noisy_spiral(1500, noise=0.02, n_columns=10, random_seed=0).X


def sample_each_shape(X, **search_options):
    neighbors = idb.Neighbors(X, k=256, **search_options)
    sample_options = {"draws": 150, "random_seed": 0, "log_likelihood": True}
    return {
        shape: idb.ScaleCurve(neighbors, shape=shape).sample(**sample_options) for shape in SHAPES
    }


@pytest.fixture(scope="module")
def spiral_fits():
    return sample_each_shape(SPIRAL)


@given(st.floats(1, 8), st.floats(1, 100), st.floats(0.3, 10))
def test_noise_curve_matches_the_log_derivative_of_kummers_function(d, m, radius):
    x = m * radius**2 / 4
    c = (d + m) / 2
    expected = 2 * c * special.hyp1f1(m / 2, c, -x) / special.hyp1f1(m / 2, c + 1, -x)
    values = {"d": d, "noise": 1.0, "noise_dimensions": m}
    assert compute_parametric_curve(values, radius, 1.0) == pytest.approx(expected, rel=0.025)


def test_uncalibrated_constant_curve_has_the_binomial_posterior(planar_points):
    model = idb.ScaleCurve(planar_points, shape="constant", calibrate=False)
    shells = model.shells
    d = np.linspace(1.7, 2.1, 801)
    p = np.exp(d[:, None] * shells.log_tau)
    log_terms = stats.binom.logpmf(shells.k_inner.sum(axis=0), shells.k_outer.sum(axis=0), p)
    log_density = log_terms.sum(axis=1)
    density = np.exp(log_density - log_density.max()) * stats.lognorm(1.5, scale=np.exp(2)).pdf(d)
    cdf = (density.cumsum() - density / 2) / density.sum()
    for calibrate in (False, True):
        fit = idb.ScaleCurve(planar_points, shape="constant", calibrate=calibrate).sample(
            random_seed=0
        )
        ks_result = stats.kstest(fit.posterior["d"].values.ravel(), lambda x: np.interp(x, d, cdf))
        assert (ks_result.pvalue > 1e-3) != calibrate


def test_posterior_recovers_the_dimension_and_the_noise_level(spiral_fits):
    posterior = spiral_fits["both"].posterior
    assert posterior["d"].quantile(0.005) < 1 < posterior["d"].quantile(0.995) < 1.15
    assert posterior["noise_sd"].median() == pytest.approx(0.02, rel=0.1)
    assert posterior["noise"].median() == pytest.approx(0.06, rel=0.1)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo_rejects_the_constant_shape_only_for_noisy_data(spiral_fits):
    table = idb.compare(spiral_fits)
    assert table.loc["constant", "elpd_diff"] < -10 * table.loc["constant", "dse"]
    table = idb.compare(sample_each_shape(idb.datasets.flat_torus(1000, random_seed=0).X, period=1))
    assert table.loc["constant", "elpd_diff"] > -max(4, 2 * table.loc["constant", "dse"])


def test_interval_is_wide_when_noise_dominates_every_scale():
    X = idb.datasets.cube(2000, d=4, noise=0.12, n_columns=100, random_seed=0).X
    lower, upper = idb.ScaleCurve(X).sample(random_seed=0).posterior["d"].quantile([0.025, 0.975])
    assert lower < 4 < upper
    assert upper > 3 * lower


def test_dimension_at_matches_the_draws_and_extrapolates_only_parametric_curves(spiral_fits):
    table = idb.dimension_at(spiral_fits["smooth"])
    np.testing.assert_allclose(
        table["d"], spiral_fits["smooth"].posterior["curve"].median(axis=(0, 1))
    )
    assert idb.dimension_at(spiral_fits["noise"], 100)["d"][0] == pytest.approx(
        float(spiral_fits["noise"].posterior["d"].median()), rel=1e-5
    )
    assert idb.dimension_at(spiral_fits["smooth"], 100)["d"].isna().all()


def test_plateau_starts_above_the_noise_scale():
    X = idb.datasets.noisy_spiral(1500, noise=0.008, n_columns=10, random_seed=0).X
    fit = idb.ScaleCurve(X).sample(150, random_seed=0)
    plateau = idb.flat_range(fit)
    assert plateau.start > 0.05
    assert plateau.d == pytest.approx(1, abs=0.1)
    ax = idb.plot_scale_profile({"profile": idb.scale_profile(X), "curve": fit})
    assert [text.get_text() for text in ax.get_legend().texts] == ["profile", "curve", "Plateau"]


def test_digits_have_no_plateau():
    fit = idb.ScaleCurve(load_digits().data, shape="smooth").sample(100, random_seed=0)
    assert idb.flat_range(fit) is None


def test_log_density_matches_the_reference_implementation():
    model = idb.ScaleCurve(SPIRAL[:400], calibrate=False)
    pymc_model = model.to_pymc()
    reference_model = load_reference_model("scale_curve")["build_model"](
        SPIRAL[:400], model.shells.edges, 50
    )
    point = {name: value - 0.3 for name, value in pymc_model.initial_point().items()}
    expected = reference_model.compile_logp(mode=INTERPRETED_MODE)(point)
    assert pymc_model.compile_logp(mode=INTERPRETED_MODE)(point) == pytest.approx(expected)


def test_user_curve_matches_the_built_in_curve_and_is_comparable_with_it():
    neighbors = idb.Neighbors(idb.datasets.flat_torus(500, random_seed=0).X, period=1)
    with pm.Model() as model:
        d = pm.LogNormal("d", 2, 1.5)
        counts = idb.CurveCounts("k_inner", lambda radius: d, neighbors)
        trace = pm.compute_log_likelihood(sample_with_nuts(model), progressbar=False)
    fit = idb.ScaleCurve(neighbors, shape="constant").sample(
        250, random_seed=0, log_likelihood=True
    )
    assert has_equal_moments(trace, fit)
    assert abs(idb.compare({"user": trace, "built in": fit})["elpd_diff"]).max() < 2
    assert idb.flat_range(trace).d == pytest.approx(idb.flat_range(fit).d, rel=0.01)
    predictive_counts = pm.draw(counts, random_seed=0, mode=INTERPRETED_MODE)
    assert (predictive_counts <= fit.constant_data["k_outer"].values).all()


@settings(max_examples=4)
@given(st.floats(-20, 20))
def test_rescaling_the_data_rescales_only_the_noise(spiral_fits, log10_scale):
    posterior = (
        idb.ScaleCurve(SPIRAL * 10**log10_scale, shape="noise").sample(250, random_seed=0).posterior
    )
    for name, unit in {"d": 1, "noise_sd": 10**log10_scale}.items():
        expected = float(spiral_fits["noise"].posterior[name].median())
        assert float(posterior[name].median()) / unit == pytest.approx(expected, rel=0.02)


def test_chains_are_independent_and_each_samples_both_modes():
    model = idb.ScaleCurve(idb.datasets.cube(2000, d=3, random_seed=0).X)
    d = model.sample(random_seed=0).posterior["d"].values
    assert ((d < 2).mean(axis=1) > 0.02).all()
    assert ((d > 2.7).mean(axis=1) > 0.6).all()
    assert not np.isin(d[0], d[1:]).any()
    np.testing.assert_array_equal(model.sample(chains=1, random_seed=0).posterior["d"][0], d[0])
