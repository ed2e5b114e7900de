import subprocess
import sys
from importlib import resources

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats
from scipy.spatial.distance import pdist

import idbayes as idb
from idbayes.core.priors import parse_prior
from idbayes.manifold.estimation import estimate_manifold
from idbayes.manifold.likelihood import Posterior
from tests.manifold import exact_shapes
from tests.support import (
    INTERPRETED_MODE,
    has_equal_moments,
    load_reference_model,
    sample_with_nuts,
)


@pytest.fixture(scope="module")
def curved():
    """A 12-d manifold that satisfies no linear or quadratic equation."""
    rng = np.random.default_rng(0)
    X = np.tanh(rng.normal(size=(1000, 12)) @ rng.normal(size=(12, 50)) / 4)
    X.flags.writeable = False
    return X


@pytest.fixture(scope="module")
def model(curved):
    return idb.Debiased(curved)


def is_covered(model, d):
    _, lower, upper = model.estimate()
    return lower <= d <= upper


@pytest.mark.parametrize("d", [1, 2, 5, 20, 60, 100])
def test_interval_for_a_full_rank_cube_ends_at_the_column_count(d):
    model = idb.Debiased(idb.datasets.cube(1500, d=d, random_seed=d).X)
    median, lower, upper = model.estimate()
    assert 0.6 * d < lower <= upper == d
    assert median == pytest.approx(d, rel=0.04)
    assert model.sample(random_seed=0).posterior["d"].max() == d


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
def test_error_is_below_twonns_and_intervals_cover_on_varied_manifolds():
    rng = np.random.default_rng(1)
    cases = [
        sample_shape(rng, 1000, sizes[1]) for sample_shape, sizes in exact_shapes.SIZES.items()
    ]
    expected = np.array([d for _, d in cases])
    median, lower, upper = np.array([idb.Debiased(X).estimate() for X, _ in cases]).T
    twonn = np.array([idb.TwoNN(X).mle().d for X, _ in cases])
    assert abs(median / expected - 1).mean() < 0.6 * abs(twonn / expected - 1).mean()
    assert ((lower <= expected) & (expected <= upper)).sum() >= len(cases) - 2


@pytest.mark.parametrize("n", [100, 500])
def test_estimate_is_robust_to_mild_noise(n):
    X = idb.datasets.sphere(n, d=2, noise=0.08 / np.sqrt(n), n_columns=100, random_seed=0).X
    assert idb.Debiased(X).estimate().d == pytest.approx(2, rel=0.1)


@settings(max_examples=6)
@given(st.integers(-100, 100), st.integers(0, 40), st.integers(0, 99))
def test_likelihood_is_invariant_to_column_scaling_padding_and_permutation(
    curved, model, power, padding, seed
):
    rng = np.random.default_rng(seed)
    column_scales = 10.0 ** (power + rng.uniform(-4, 4, 50))
    padded = np.pad((rng.permutation(curved) + 2) * column_scales, [(0, 0), (0, padding)])
    changed = idb.Debiased(rng.permutation(padded, axis=1))
    np.testing.assert_allclose(changed.likelihood.weights, model.likelihood.weights, atol=1e-3)


def test_estimate_is_invariant_to_rotation(curved, model):
    rotated = curved @ stats.ortho_group.rvs(50, random_state=0)
    assert idb.Debiased(rotated).estimate().d == model.estimate().d == 12


def test_independent_columns_are_dimensions_at_any_scale():
    rng = np.random.default_rng(0)
    assert idb.Debiased(rng.random((1000, 6)) * 10 ** rng.uniform(-3, 3, 6)).estimate().d == 6


def test_sparse_zero_padded_input_gives_the_same_estimate(curved):
    X = curved[:120]
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((120, 2100))])
    assert idb.Debiased(wide).estimate() == pytest.approx(idb.Debiased(X).estimate(), 1e-3)


def test_dimension_and_noise_are_recovered_when_noise_exceeds_the_point_spacing():
    rng = np.random.default_rng(0)
    X = 0.2 * rng.normal(size=(700, 8)) @ rng.normal(size=(8, 500)) + rng.normal(size=(700, 500))
    model = idb.Debiased(X)
    assert model.estimate().d == 8
    assert model.noise == pytest.approx(1, rel=0.1)


def make_self_similar_set(corners, base):
    rng = np.random.default_rng(0)
    return sum(rng.choice(corners, 8000) / base**level for level in range(24))


def test_fractal_gets_a_fractional_dimension():
    model = idb.Debiased(make_self_similar_set(np.array([(0, 0), (1, 0), (0.5, 0.87)]), 2))
    assert model.estimate().d == pytest.approx(np.log2(3), abs=0.08)
    assert is_covered(model, np.log2(3))


def test_fractal_near_an_integer_gets_a_bimodal_posterior():
    model = idb.Debiased(
        make_self_similar_set(np.delete(np.indices((3, 3)).reshape(2, -1).T, 4, 0), 3)
    )
    assert (model.sample(random_seed=0).posterior["d"] < 1.99).mean() > 0.25
    assert is_covered(model, np.log(8) / np.log(3))


def test_spectrum_without_an_eigengap_gets_no_single_dimension():
    X = np.random.default_rng(0).normal(size=(1500, 200)) / np.sqrt(np.arange(1, 201))
    model = idb.Debiased(X)
    assert model.gapless > 0.5
    assert model.estimate().upper > 4 * model.estimate().lower


def test_estimate_is_unchanged_by_120_000_duplicate_columns(curved):
    X = curved[:100]
    assert idb.Debiased(np.tile(X, 2400)).estimate() == pytest.approx(
        idb.Debiased(X).estimate(), 0.01
    )


def test_memory_mapped_input_works_with_and_without_centers(tmp_path):
    np.save(tmp_path / "X.npy", idb.datasets.cube(30_000, d=15, random_seed=0).X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert is_covered(idb.Debiased(idb.Neighbors(X, centers=500)), 15)
    assert is_covered(idb.Debiased(X), 15)


def test_periodic_manhattan_and_cosine_metrics_give_the_true_dimension(curved):
    torus = idb.datasets.flat_torus(1000, d=10, random_seed=0).X
    assert idb.Debiased(torus + 7, period=1).estimate().d == pytest.approx(10, rel=0.03)
    assert is_covered(idb.Debiased(curved, metric="manhattan"), 12)
    rays = np.random.default_rng(0).normal(size=(1000, 9))
    assert idb.Debiased(rays, metric="cosine").estimate().d == pytest.approx(8, rel=0.03)


@pytest.fixture(scope="module")
def uncertain_model(curved):
    """A posterior with mass on several integers and on the values between them."""
    return idb.Debiased(curved[:100] + np.random.default_rng(0).normal(0, 0.4, (100, 50)))


@pytest.mark.parametrize("prior_mean", [9, 14])
def test_draws_and_quantiles_agree_with_importance_sampling(uncertain_model, prior_mean):
    rng = np.random.default_rng(0)
    likelihood = uncertain_model.likelihood
    probabilities = likelihood.weights / likelihood.weights.sum()
    components = rng.choice(len(probabilities), 400_000, p=probabilities)
    d_uncapped = np.exp(rng.normal(likelihood.centers[components], likelihood.widths[components]))
    d = np.where(components < 49, components + 1, d_uncapped)
    weights = stats.lognorm.pdf(d, 0.2, scale=prior_mean) * d
    expected = rng.choice(d, 4000, p=weights / weights.sum())

    def is_consistent(prior):
        posterior = Posterior(likelihood, parse_prior(prior), max_d=50)
        lower, upper = posterior.compute_quantiles([0.2, 0.8])
        draws, _ = posterior.transform_uniform_draws(rng.random((2, 4000)))
        return (
            stats.ks_2samp(draws, expected).pvalue > 1e-3
            and (expected <= lower).mean() > 0.17
            and (expected <= upper).mean() > 0.77
        )

    assert is_consistent(pm.LogNormal.dist(np.log(prior_mean), 0.2))
    assert not is_consistent(pm.LogNormal.dist(np.log(prior_mean) + 0.3, 0.2))


def test_nuts_and_exact_draws_have_the_same_posterior(uncertain_model):
    exact = uncertain_model.sample(random_seed=0)
    sampled = sample_with_nuts(uncertain_model.to_pymc(), draws=1500)
    assert has_equal_moments(exact, sampled, "d_uncapped")
    assert has_equal_moments(exact, sampled, "d")
    integer_fractions = [float((fit.posterior["d"] % 1 == 0).mean()) for fit in (exact, sampled)]
    assert integer_fractions[0] == pytest.approx(integer_fractions[1], abs=0.08)


def test_reference_model_marginalizes_to_the_same_density(curved, model):
    point = {"d_uncapped_log__": 2.4}
    d = np.exp(2.4)
    reference_logp = load_reference_model("debiased")["build_model"](curved).compile_logp(
        mode=INTERPRETED_MODE
    )
    terms = [
        reference_logp(point | {"component": index})
        for index in range(len(model.likelihood.weights))
    ]
    expected = model.likelihood.compute_log_likelihood(d) + model.prior.log_density(d) + 2.4
    assert special.logsumexp(terms) == pytest.approx(expected)
    marginal_logp = model.to_pymc().compile_logp(mode=INTERPRETED_MODE)
    assert marginal_logp(point | {"component_quantile_interval__": 0}) == pytest.approx(
        expected + np.log(0.25),
        abs=1e-3,  # The prior density at an integer differs slightly from its local mean.
    )


@pytest.mark.parametrize(
    ("prior", "low", "high"),
    [
        (pm.Uniform.dist(3.5, 4.5), 3.5, 4.5),
        (pm.LogNormal.dist(np.log(4.5), 0.01), 4.3, 4.7),
        (pm.DiscreteUniform.dist(1, 10), 3, 3),
        (pm.DiscreteUniform.dist(4, 5), 4, 5),
        (pm.Poisson.dist(5), 3, 3),
    ],
)
def test_both_samplers_respect_bounded_and_discrete_priors(prior, low, high):
    X = idb.datasets.sphere(500, d=3, n_columns=12, random_seed=0).X
    model = idb.Debiased(X + np.random.default_rng(0).normal(0, 0.01, X.shape), prior=prior)
    assert low <= model.estimate().lower and model.estimate().upper <= high
    exact = model.sample(random_seed=0, log_likelihood=True).posterior["d"]
    log_prior = pm.logp(prior, exact.values.astype(prior.dtype)).eval(mode=INTERPRETED_MODE)
    assert np.isfinite(log_prior).all()
    assert (exact % 1 == 0).all() or not model.prior.is_discrete
    with model.to_pymc():
        trace = pm.sample(300, tune=300, chains=2, cores=1, random_seed=0, quiet=True)
    assert float(trace.posterior["d"].median()) == pytest.approx(np.median(exact), abs=0.1)


def test_discrete_prior_does_not_mix_the_weights_of_adjacent_integers(uncertain_model):
    """Under a prior of 1 / d, each integer keeps its weight and gains the continuous density."""
    likelihood = uncertain_model.likelihood
    integers = np.arange(1, 50)
    prior = pm.Categorical.dist(np.append(0, 1 / integers) / (1 / integers).sum())
    posterior = Posterior(likelihood, parse_prior(prior, allow_discrete=True), max_d=50)
    densities = stats.lognorm.pdf(
        integers[:, None], likelihood.widths[49:], scale=np.exp(likelihood.log_d)
    )
    expected = likelihood.weights[:49] + densities @ likelihood.weights[49:]
    draws, _ = posterior.transform_uniform_draws(np.random.default_rng(0).random((2, 20_000)))
    frequencies = np.bincount(draws.astype(int), minlength=50)[1:] / len(draws)
    np.testing.assert_allclose(frequencies, expected / expected.sum(), atol=0.01)


def test_estimate_manifold_returns_the_likelihood_and_bound_of_debiased(curved, model):
    estimate = estimate_manifold(idb.Neighbors(curved, k=2))
    assert estimate.max_d == model.max_d
    np.testing.assert_array_equal(estimate.likelihood.weights, model.likelihood.weights)


def test_fit_round_trips_through_netcdf(model, tmp_path):
    fit = model.sample(random_seed=0, log_likelihood=True)
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "fit.nc"), fit)


def test_out_of_distribution_data_gets_a_warning_and_a_wide_interval():
    with pytest.warns(idb.IDBayesWarning, match="unlike the simulated"):
        model = idb.Debiased(np.random.default_rng(0).normal(size=(600, 700)))
    _, lower, upper = model.estimate()
    assert model.unfamiliar
    assert upper > 2 * lower


def test_errors_name_the_unmet_requirement(curved):
    with pytest.raises(ValueError, match="needs coordinates"):
        idb.Debiased(idb.Neighbors.from_distances(pdist(curved[:200])))
    with pytest.raises(ValueError, match="at least 100 distinct"):
        idb.Debiased(curved[:99])
    with pytest.raises(ValueError, match="norm or an angle"):
        idb.Debiased(curved[:200], metric="canberra")
    with pytest.raises(ValueError, match="I3D"):
        idb.Debiased(np.indices((20, 20)).reshape(2, -1).T)
    with pytest.raises(ValueError, match="no weight to d <= 3"):
        idb.Debiased(curved[:, :3], prior=pm.Uniform.dist(5, 9))


def test_sampling_imports_neither_pymc_nor_numba():
    code = (
        "import sys, idbayes as idb; idb.Debiased(idb.datasets.cube(200, random_seed=0).X).sample()"
        "; print({'pymc', 'numba', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_shipped_file_is_under_2_mb():
    assert len((resources.files("idbayes.manifold") / "neural_posterior.npz").read_bytes()) < 2e6
