"""The PyMC model has the published density, and the same posterior as the compiled sampler."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import idbayes as idb
from idbayes.mixtures.neighborhood_prior import compute_growth_log_evidence
from idbayes.mixtures.sampler.state import GROWTH, RATIO, build_state
from tests.support import (
    INTERPRETED_MODE,
    has_equal_moments,
    load_reference_model,
    sample_with_nuts,
)

rng = np.random.default_rng(0)
X = np.vstack([rng.random((100, 3)) * [1, 0, 0], rng.random((150, 3)) + 0.3])
FIXED_ALPHA_SETTINGS = {"alpha": 0.3, "prior": pm.LogNormal.dist(2, 1.5)}
SAMPLE_OPTIONS = {"random_seed": 0, "progressbar": False}


def generate_random_points(n_components, count=4):
    """Yield values of the model's variables, with random numbers of occupied components."""
    rng = np.random.default_rng(1)
    for occupied_count in rng.integers(1, n_components + 1, count):
        z = rng.integers(occupied_count, size=len(X), dtype=np.int8)
        yield {"z": z, "d_log__": rng.normal(size=n_components)}


def test_published_model_equals_the_reference_with_its_weights_integrated_out():
    settings = {"n_components": 3, "q": 4, "xi": 0.8, "alpha": 0.5}
    model = idb.Hidalgo(X, prior=pm.Gamma.dist(1, 1), calibrate=False, **settings).to_pymc()
    reference = load_reference_model("hidalgo")["build_model"](X, **settings)
    model_logp = model.compile_logp(jacobian=False, mode=INTERPRETED_MODE)
    reference_logp = reference.compile_logp(jacobian=False, mode=INTERPRETED_MODE)
    differences = []
    for point in generate_random_points(3):
        # The marginal density is the joint density over the conditional density of the weights.
        weight_posterior = stats.dirichlet(0.5 + np.bincount(point["z"], minlength=3))
        log_joint = reference_logp({**point, "p_simplex__": np.zeros(2)})
        expected = log_joint - weight_posterior.logpdf([1 / 3] * 3)
        differences.append(expected - model_logp(point))
    assert np.ptp(differences) < 1e-5


def test_marginalized_dirichlet_process_equals_the_reference():
    model = idb.HidalgoDP(X, max_components=4, xi=0.5, calibrate=False).to_pymc()
    reference = load_reference_model("hidalgo_dp")["build_model"](X, max_components=4)
    point = {
        name: rng.normal(size=np.shape(value)) for name, value in reference.initial_point().items()
    }
    expected = reference.compile_logp(mode=INTERPRETED_MODE)(point)
    assert model.compile_logp(mode=INTERPRETED_MODE)(point) == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        idb.Hidalgo(X, meaning="scale", n_components=4, **FIXED_ALPHA_SETTINGS),
        idb.HidalgoDP(X, meaning="scale", max_components=4, **FIXED_ALPHA_SETTINGS),
    ],
)
def test_pymc_model_and_compiled_sampler_have_the_same_density(model):
    model_logp = model.to_pymc().compile_logp(mode=INTERPRETED_MODE)
    target = model.density.build_target()
    differences = []
    for point in generate_random_points(4):
        state = build_state(target, point["z"], alpha=0.3)
        event_counts = state.sizes[:, None] * target.event_counts
        exposures = state.exposure_totals
        label_terms = state.size_log_prior[state.sizes].sum()
        label_terms += state.occupancy_log_prior[np.count_nonzero(state.sizes)]
        label_terms += state.label_couplings[np.arange(len(X)), state.z].sum() / 2
        growth_terms = compute_growth_log_evidence(event_counts[:, GROWTH], exposures[:, GROWTH])
        log_d = point["d_log__"]
        d_terms = event_counts[:, RATIO] * log_d - exposures[:, RATIO] * np.exp(log_d)
        d_terms += stats.norm(2, 1.5).logpdf(log_d)
        differences.append(model_logp(point) - label_terms - growth_terms.sum() - d_terms.sum())
    assert np.ptp(differences) < 1e-5


def test_pm_sample_agrees_with_the_compiled_sampler_in_every_summary():
    model = idb.HidalgoDP(X, meaning="scale", max_components=4)
    trace = sample_with_nuts(model.to_pymc(), draws=700)
    fit = model.sample(**SAMPLE_OPTIONS)
    assert "n_jumps" in trace.sample_stats
    assert has_equal_moments(trace, fit, "d_mean")
    assert has_equal_moments(trace, fit, "alpha")
    assert (idb.partition(trace)["label"] == idb.partition(fit)["label"]).mean() > 0.98
    actual = idb.with_log_likelihood(trace).log_likelihood["mu"].sum("point").mean()
    expected = idb.with_log_likelihood(fit).log_likelihood["mu"].sum("point").mean()
    assert abs(actual - expected) < 0.5


def test_marginalized_model_is_continuous_and_agrees_with_the_compiled_sampler():
    model = idb.Hidalgo(X[::4], n_components=2, xi=0.5, alpha=1.0, prior=pm.Gamma.dist(4, 2))
    assert not model.to_pymc().discrete_value_vars
    actual = idb.point_dimension(sample_with_nuts(model.to_pymc()))["mean"]
    expected = idb.point_dimension(model.sample(**SAMPLE_OPTIONS))["mean"]
    np.testing.assert_allclose(actual, expected, rtol=0.1)


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_hidalgo_labels_recover_the_dimensions_in_a_hierarchical_model():
    neighbors = idb.Neighbors(X)
    with pm.Model() as model:
        d = pm.LogNormal("d", pm.Normal("typical", 1, 1), 0.7, shape=3)
        z = idb.HidalgoLabels("z", neighbors, n_components=3)
        mu = idb.GeneralizedRatio("mu", d[z], observed=neighbors.ratios())
        idb.weight_likelihood(mu, idb.calibration_weight(neighbors))
    trace = idb.with_log_likelihood(sample_with_nuts(model, draws=100))
    assert idb.manifold_summary(trace)["d"].round().tolist() == [1, 3]
    assert pm.draw(z, random_seed=0, mode=INTERPRETED_MODE).shape == (len(X),)


def test_label_step_raises_if_the_likelihood_is_not_pointwise():
    with pm.Model():
        z = idb.HidalgoLabels("z", X, n_components=3)
        pm.Normal("y", z.mean(), observed=1.0)
        with pytest.raises(ValueError, match="label alone"):
            idb.LabelStep([z])


@pytest.mark.parametrize("shape", [(), (2,), (len(X), 2), (7, 3), (1, len(X), 3)])
def test_label_weights_of_the_wrong_shape_raise(shape):
    with pm.Model(), pytest.raises(ValueError, match="p must have shape"):
        idb.HidalgoLabels("z", X, n_components=3, p=np.full(shape, 1 / 3))


@pytest.mark.parametrize("xi", [0.5, 0.75])
def test_bounded_priors_and_tiny_weights_have_a_finite_density(xi):
    prior_settings = {"max_dimension": 3, "point_mass": 0.5, "prior": pm.Gamma.dist(1, 1)}
    model = idb.Hidalgo(X, xi=xi, alpha=1e-4, **prior_settings).to_pymc()
    point = model.initial_point()
    assert np.isfinite(model.compile_logp(mode=INTERPRETED_MODE)(point))
    assert {"d_below_interval__", "at_max"} <= set(point)
