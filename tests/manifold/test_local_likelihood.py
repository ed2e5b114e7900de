"""`LocalDimension.observe`, against closed forms and regression on the true dimensions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import idbayes as idb
from idbayes.core.priors import DEFAULT_PRIOR
from idbayes.manifold.local_likelihood import (
    MIN_ROW_STD,
    ROW_ESTIMATE_NAME,
    RowLikelihood,
    get_nuisance_draws,
)
from idbayes.manifold.local_posterior import LocalPosterior
from idbayes.manifold.strata.stratum import Stratum
from idbayes.validation.labels import RowMapping

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

MAX_D = 12
MLE_STD = 0.2
N_NEIGHBORS = 20
ROW_COUNT = 400


def make_stratum(probabilities, p_manifold=1.0):
    """Return a stratum whose posterior is the mapping `probabilities`, from d."""
    posterior = np.full(MAX_D, 1e-9)
    posterior[np.array(list(probabilities)) - 1] = list(probabilities.values())
    log_prior = DEFAULT_PRIOR.log_density(np.arange(1.0, MAX_D + 1))
    return Stratum(special.log_softmax(np.log(posterior) - log_prior), p_manifold, np.arange(0))


def make_likelihood(strata, labels, log_mle=2.0):
    """Return the likelihood of distinct rows that belong to the `strata` at `labels`."""
    row_count = len(labels)
    posterior = LocalPosterior(
        log_d=np.broadcast_to(log_mle, row_count),
        log_d_std=np.full(row_count, MLE_STD),
        radius=np.ones(row_count),
        membership=np.eye(len(strata))[labels],
    )
    rows = RowMapping.from_labels(pd.RangeIndex(row_count))
    return RowLikelihood.from_posterior(posterior, strata, rows, N_NEIGHBORS)


def compute_moments(values, log_weights):
    """Return the mean and standard deviation of `values`, under unnormalized `log_weights`."""
    weights = special.softmax(log_weights)
    mean = (weights * values).sum()
    return mean, np.sqrt((weights * (values - mean) ** 2).sum())


def compute_marginal_std(likelihood):
    """Return the standard deviation of a scalar log d under a flat prior, by quadrature."""
    row_count = len(likelihood.power)
    log_joint = []
    log_d_values = []
    for shift in np.linspace(-5, 5, 21):
        for offset in np.linspace(-5, 5, 11) * MIN_ROW_STD / np.sqrt(row_count):
            log_d = likelihood.stratum_log_d[0] - shift * likelihood.error_std[0] + offset
            terms = likelihood.compute_log_likelihood(np.full(row_count, np.exp(log_d)), (shift, 0))
            log_joint.append(terms.sum() + stats.norm.logpdf(shift))
            log_d_values.append(log_d)
    return compute_moments(np.array(log_d_values), np.array(log_joint))[1]


@pytest.mark.parametrize("row_count", [100, 3000])
def test_more_rows_do_not_make_a_continuous_dimension_more_certain(row_count):
    likelihood = make_likelihood((make_stratum({3: 0.8, 4: 0.2}),), np.zeros(row_count, int))
    expected_std = np.sqrt(0.2 * np.log(4 / 3) ** 2 + MIN_ROW_STD**2 / row_count)
    assert compute_marginal_std(likelihood) == pytest.approx(expected_std, rel=0.01)
    independent_rows = likelihood._replace(error_std=np.zeros(2))
    assert compute_marginal_std(independent_rows) < expected_std / 10


@pytest.mark.parametrize("row_count", [100, 3000])
def test_integer_dimension_has_the_posterior_of_its_stratum(row_count):
    stratum = make_stratum({3: 0.7, 4: 0.25, 6: 0.05})
    likelihood = make_likelihood((stratum,), np.zeros(row_count, int))

    def compute_posterior(likelihood):
        totals = [
            likelihood.compute_log_likelihood(np.full(row_count, d)).sum() for d in range(1, 21)
        ]
        return special.softmax(totals + DEFAULT_PRIOR.log_density(np.arange(1.0, 21)))

    expected = np.pad(stratum.compute_probabilities(), (0, 20 - MAX_D))
    np.testing.assert_allclose(compute_posterior(likelihood), expected, atol=1e-6)
    independent_rows = likelihood._replace(power=row_count * likelihood.power)
    assert compute_posterior(independent_rows).max() > 0.999


@given(st.integers(0, 999), st.integers(1, 4))
def test_shared_error_is_at_least_that_of_each_stratum(seed, stratum_count):
    rng = np.random.default_rng(seed)
    dimensions = np.sort(rng.choice(np.arange(1, MAX_D), stratum_count, replace=False))
    error_rates = rng.uniform(0.01, 0.4, stratum_count)
    strata = tuple(
        make_stratum({d: 1 - rate, d + 1: rate})
        for d, rate in zip(dimensions, error_rates, strict=True)
    )
    likelihood = make_likelihood(strata, np.arange(stratum_count).repeat(5))
    offsets = np.log(dimensions) - likelihood.error_center
    loadings = np.column_stack([np.ones(stratum_count), offsets]) * likelihood.error_std
    covariance = loadings @ loadings.T
    expected_variances = error_rates * np.log1p(1 / dimensions) ** 2
    assert (np.diag(covariance) > 0.999 * expected_variances).all()
    if stratum_count <= 2:
        np.testing.assert_allclose(covariance, np.diag(expected_variances), atol=1e-7)


@pytest.mark.parametrize("d", [np.array([2, 5]), np.array([2.0, 5.0])], ids=["integer", "float"])
def test_single_row_identifies_its_mixture_component(d):
    labels = np.arange(2).repeat(500)
    likelihood = make_likelihood((make_stratum({2: 1}), make_stratum({5: 1})), labels)
    matched = likelihood.compute_log_likelihood(d[labels])
    swapped = likelihood.compute_log_likelihood(d[1 - labels])
    assert np.isfinite(swapped).all()
    assert (matched - swapped > 10).all()


def test_rows_without_a_manifold_count_once_for_each_neighborhood():
    log_mle = np.random.default_rng(0).normal(2, 0.1, 1000)
    strata = (make_stratum({3: 1}, p_manifold=0.3),)
    likelihood = make_likelihood(strata, np.zeros(1000, int), log_mle)
    grid = np.linspace(1.7, 2.3, 61)
    totals = [likelihood.compute_log_likelihood(np.full(1000, d)).sum() for d in np.exp(grid)]
    mean, std = compute_moments(grid, totals)
    assert mean == pytest.approx(log_mle.mean())
    assert std == pytest.approx(MLE_STD * np.sqrt(N_NEIGHBORS / 1000))


@pytest.fixture(scope="module")
def trajectory():
    """Noisy rows of dimension 4 up to a pseudotime of about 0.5, and of dimension 2 after it."""
    rng = np.random.default_rng(0)
    pseudotime = rng.random(ROW_COUNT)
    d = np.where(pseudotime + rng.normal(0, 0.1, ROW_COUNT) < 0.5, 4, 2)
    latent = rng.normal(size=(ROW_COUNT, 4)) * (np.arange(4) < d[:, None])
    X = latent @ rng.normal(size=(4, 20)) + np.outer(d, rng.normal(0, 3, 20))
    return X + rng.normal(0, 0.1, X.shape), pseudotime, d


@pytest.fixture(scope="module")
def local(trajectory):
    return idb.LocalDimension().fit(trajectory[0])


def sample_regression(observe, pseudotime):
    with pm.Model() as model:
        log_d = pm.Normal("intercept", 1, 2) + pm.Normal("slope", 0, 2) * (pseudotime - 0.5)
        observe(pm.math.exp(log_d), sigma=pm.HalfNormal("sigma", 0.5))
        fit = pm.sample(400, tune=400, chains=1, random_seed=0, nuts_sampler="pymc", quiet=True)
    return model, fit


@pytest.fixture(scope="module")
def regression(local, trajectory):
    return sample_regression(local.observe, trajectory[1])


def test_slope_matches_regression_on_the_true_dimensions(regression, trajectory):
    _, pseudotime, d = trajectory
    _, fit = regression
    expected = stats.linregress(pseudotime, np.log(d))
    slope = fit["posterior"]["slope"]
    assert not fit["sample_stats"]["diverging"].any()
    assert float(slope.mean()) == pytest.approx(expected.slope, abs=expected.stderr)
    assert float(slope.std()) > 0.85 * expected.stderr


def test_uncertain_strata_widen_the_slope_without_shrinking_it():
    """The regression's marginal likelihood must not depend on the shared error."""
    pseudotime = np.linspace(-0.5, 0.5, 2000)
    labels = (pseudotime > 0).astype(int)
    strata = (make_stratum({2: 0.9, 3: 0.1}), make_stratum({5: 0.8, 4: 0.2}))
    likelihood = make_likelihood(strata, labels)

    def compute_max_log_likelihood(likelihood, true_log_d, error):
        line = stats.linregress(pseudotime, true_log_d[labels])
        d = np.exp(line.intercept + line.slope * pseudotime)
        sigmas = np.linspace(0.1, 0.3, 201)
        return max(likelihood.compute_log_likelihood(d, error, each).sum() for each in sigmas)

    estimates = likelihood.stratum_log_d
    center = likelihood.error_center
    nearer = center + (estimates - center) / np.exp(likelihood.error_std[1])
    expected = compute_max_log_likelihood(likelihood, estimates, (0, 0))
    assert compute_max_log_likelihood(likelihood, nearer, (0, 1)) == pytest.approx(
        expected, abs=0.1
    )
    moved_estimates = likelihood._replace(stratum_log_d=nearer)
    assert compute_max_log_likelihood(moved_estimates, nearer, (0, 0)) > expected + 100


def test_saved_fit_gives_the_log_likelihood_of_the_model(regression, trajectory, tmp_path):
    model, fit = regression
    fit = pm.compute_log_likelihood(fit.isel(draw=[0]), model=model, progressbar=False)
    fit.to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    draw = fit["posterior"].isel(chain=0, draw=0)
    d = np.exp(draw["intercept"].item() + draw["slope"].item() * (trajectory[1] - 0.5))
    error, sigma = get_nuisance_draws(fit)
    np.testing.assert_allclose(
        RowLikelihood.from_fit(fit).compute_log_likelihood(d, error[0, 0], sigma[0, 0]),
        fit["log_likelihood"][ROW_ESTIMATE_NAME][0, 0],
    )


def test_predictive_draws_follow_the_trend(regression, trajectory):
    model, fit = regression
    _, pseudotime, d = trajectory
    draws = pm.sample_posterior_predictive(fit, model=model, random_seed=0, progressbar=False)
    means = draws["posterior_predictive"][ROW_ESTIMATE_NAME].mean(["chain", "draw"])
    line = stats.linregress(pseudotime, np.log(d))
    np.testing.assert_allclose(means, line.intercept + line.slope * pseudotime, atol=0.08)


def evaluate_log_likelihood(local, d):
    """Return the pointwise log likelihood of the constant `d`, with no shared error."""
    with pm.Model() as model:
        observed = local.observe(d)
    function = model.compile_logp(observed, sum=False, mode="FAST_COMPILE")
    return function(model.initial_point())[0]


@pytest.mark.parametrize("d", [3, 3.0])
def test_duplicate_and_dropped_rows_add_nothing(local, trajectory, d):
    X = trajectory[0]
    extended = np.vstack([X, X[:30], np.full(20, 1e6), np.full(20, np.nan)])
    terms = evaluate_log_likelihood(idb.LocalDimension().fit(extended), d)
    expected = evaluate_log_likelihood(local, d)
    assert terms.shape == (ROW_COUNT + 32,)
    assert terms[-2:].tolist() == [0, 0]
    np.testing.assert_allclose(terms[:30] + terms[ROW_COUNT:-2], expected[:30], rtol=1e-3)
    assert terms.sum() == pytest.approx(expected.sum(), rel=1e-3)


@pytest.mark.parametrize("d", [2, 2.0])
def test_distances_alone_have_a_likelihood(d):
    X = idb.datasets.sphere(200, d=2, random_seed=0).X
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    local = idb.LocalDimension().fit(idb.Neighbors.from_distances(distances))
    at_truth = evaluate_log_likelihood(local, d).sum()
    assert at_truth > evaluate_log_likelihood(local, d + 1).sum() + 3


@pytest.mark.parametrize(
    ("d", "sigma", "message"),
    [
        (np.ones(ROW_COUNT - 1), None, f"d must be a scalar.* {ROW_COUNT} rows.*399"),
        (np.ones((ROW_COUNT, 1)), None, "d must be a scalar"),
        (2.0, np.ones(3), "sigma must be a scalar"),
        (2, 0.1, "integer type"),
    ],
)
def test_invalid_arguments_raise(local, d, sigma, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        local.observe(d, sigma=sigma)


def test_data_of_the_wrong_length_raises(local):
    with pm.Model(), pytest.raises(ValueError, match="d must be a scalar"):
        local.observe(pm.Normal("slope") * pm.Data("covariate", np.ones(7)))
