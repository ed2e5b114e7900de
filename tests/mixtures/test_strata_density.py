"""The mixture of manifolds on a tiny case: both samplers and LOO against enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import KDTree
from scipy.special import gammaln, log_softmax, logsumexp, softmax

import idbayes as idb
from idbayes.core import schema
from idbayes.core.model import SampleOptions
from idbayes.core.priors import GammaPrior
from idbayes.mixtures.neighborhood_prior import COMPONENT_PENALTY, build_default_prior
from idbayes.mixtures.strata_density import StrataDensity
from idbayes.mixtures.strata_likelihood import StrataLikelihood
from idbayes.mixtures.strata_pymc_model import add_strata_variables
from idbayes.mixtures.tied_dimensions import TiedDimensionPosterior, TiedDimensionPrior
from idbayes.validation.labels import RowMapping
from tests.support import sample_with_nuts

POINT_COUNT = 6
STRATUM_COUNT = 3
MAX_D = 4

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(POINT_COUNT, 2))
DISTANCES, INDICES = KDTree(POINTS).query(POINTS, k=4)
NEIGHBORHOOD = build_default_prior(DISTANCES[:, 1:], INDICES[:, 1:], 1.0).remove_growth_statistics()
NEIGHBORHOOD.size_log_prior[1:] += 0.9 * COMPONENT_PENALTY  # So that several labels are probable.
LIKELIHOOD = StrataLikelihood(
    observed=np.array([0, 0, 0, 1, 1, 2]),
    log_membership=log_softmax(1.5 * rng.normal(size=(POINT_COUNT, STRATUM_COUNT)), axis=1),
    stratum_log_likelihood=np.log(
        [[0.7, 0.2, 0.08, 0.02], [0.1, 0.7, 0.15, 0.05], [0.01, 0.04, 0.25, 0.7]]
    ),
)
D_PROBABILITIES = np.array([0.1, 0.4, 0.3, 0.2])
ALL_DIMENSIONS = np.array(list(product(range(1, MAX_D + 1), repeat=STRATUM_COUNT)))
ALL_LABELINGS = np.array(list(product(range(STRATUM_COUNT), repeat=POINT_COUNT)))
ALPHA_GRID = np.geomspace(1e-4, 30, 600)
WEIGHT_PRIORS = {
    "process": {"is_dirichlet_process": True, "n_components": 20, "alpha": GammaPrior(2.0, 4.0)},
    "fixed process": {"is_dirichlet_process": True, "n_components": 2, "alpha": 2.0},
    "finite": {"is_dirichlet_process": False, "n_components": 4, "alpha": 0.5},
    "one group": {"is_dirichlet_process": False, "n_components": 1, "alpha": 1.0},
}


def build_density(name):
    prior = TiedDimensionPrior(
        stratum_count=STRATUM_COUNT,
        log_probabilities=np.log(D_PROBABILITIES),
        **WEIGHT_PRIORS[name],
    )
    return StrataDensity(likelihood=LIKELIHOOD, neighborhood=NEIGHBORHOOD, dimension_prior=prior)


def compute_urn_probability(groups, alpha, is_dirichlet_process, n_components):
    """Return the probability that a Polya urn assigns the strata to `groups`, in turn."""
    probability = 1.0
    for index, group in enumerate(groups):
        earlier = groups[:index]
        if is_dirichlet_process:
            new_weight = alpha * (group == len(set(earlier)))
            probability *= (earlier.count(group) or new_weight) / (index + alpha)
        else:
            probability *= (earlier.count(group) + alpha) / (index + n_components * alpha)
    return probability


def enumerate_dimensions(is_dirichlet_process, n_components, alpha):
    """Return the posterior of `ALL_DIMENSIONS` (rows) and of the values of alpha (columns)."""
    alpha_weights = np.ones(1)
    if isinstance(alpha, GammaPrior):
        alpha_weights = stats.gamma(alpha.shape, scale=1 / alpha.rate).pdf(ALPHA_GRID) * ALPHA_GRID
        alpha = ALPHA_GRID
    joint = np.zeros((len(ALL_DIMENSIONS), len(alpha_weights)))
    for groups in product(range(min(n_components, 4)), repeat=STRATUM_COUNT):
        weights = compute_urn_probability(groups, alpha, is_dirichlet_process, n_components)
        for index, d in enumerate(ALL_DIMENSIONS):
            group_dimensions = set(zip(groups, d, strict=True))
            if len(group_dimensions) == len(set(groups)):
                prior = np.prod([D_PROBABILITIES[each - 1] for _, each in group_dimensions])
                log_likelihood = LIKELIHOOD.stratum_log_likelihood[range(STRATUM_COUNT), d - 1]
                joint[index] += alpha_weights * weights * prior * np.exp(log_likelihood.sum())
    return joint / joint.sum()


def compute_label_log_prior(z):
    sizes = np.bincount(z, minlength=STRATUM_COUNT)
    has_same_label = z[:, None] == z[NEIGHBORHOOD.neighbors]
    log_prior = (NEIGHBORHOOD.coupling_weights * has_same_label).sum()
    return log_prior + NEIGHBORHOOD.size_log_prior[sizes].sum() + gammaln(sizes + 1).sum()


def enumerate_label_marginals():
    """Return the posterior probability of each label (column) for each point (row)."""
    log_likelihood = LIKELIHOOD.log_membership[range(POINT_COUNT), ALL_LABELINGS].sum(axis=1)
    posterior = softmax(log_likelihood + [compute_label_log_prior(z) for z in ALL_LABELINGS])
    return np.tensordot(posterior, np.eye(STRATUM_COUNT)[ALL_LABELINGS], 1)


def compute_dimension_distance(d_draws, name):
    """Return the total variation distance between the draws and the enumerated posterior."""
    matches = (d_draws.reshape(-1, 1, STRATUM_COUNT) == ALL_DIMENSIONS).all(axis=-1)
    expected = enumerate_dimensions(**WEIGHT_PRIORS[name]).sum(axis=1)
    return abs(matches.mean(axis=0) - expected).sum() / 2


def compute_label_error(z_draws):
    marginals = np.eye(STRATUM_COUNT)[z_draws].mean(axis=(0, 1))
    return abs(marginals - enumerate_label_marginals()).max()


def sample_density(name, draw_count):
    options = SampleOptions((2, draw_count), 100, np.random.default_rng(0), False, 1)
    posterior = build_density(name).sample_posterior(options).posterior
    return {variable: values for variable, (_, values) in posterior.items()}


def build_pymc_model(name):
    density = build_density(name)
    rows = RowMapping.from_labels(pd.RangeIndex(POINT_COUNT))
    with schema.start_model(rows, density.constants, density.coords) as model:
        add_strata_variables(density)
    return model


@pytest.fixture(scope="module")
def trace():
    return sample_with_nuts(build_pymc_model("process"), draws=2500)


@pytest.mark.parametrize("name", WEIGHT_PRIORS)
def test_exact_draws_match_the_enumerated_dimensions_of_their_prior_alone(name):
    d_draws = sample_density(name, 10_000)["d"]
    distances = {other: compute_dimension_distance(d_draws, other) for other in WEIGHT_PRIORS}
    assert distances.pop(name) < 0.025 < 0.05 < min(distances.values())


def test_compiled_sampler_matches_the_enumerated_labels_and_concentration():
    draws = sample_density("process", 20_000)
    assert compute_label_error(draws["z"]) < 0.02
    assert abs(np.exp(LIKELIHOOD.log_membership) - enumerate_label_marginals()).max() > 0.2
    expected_alpha = enumerate_dimensions(**WEIGHT_PRIORS["process"]).sum(axis=0) @ ALPHA_GRID
    assert draws["alpha"].mean() == pytest.approx(expected_alpha, abs=0.008)
    assert expected_alpha > 0.55  # The prior mean is 0.5.


def test_pm_sample_matches_the_enumerated_posterior(trace):
    assert compute_dimension_distance(trace.posterior["d"].values, "process") < 0.05
    assert compute_label_error(trace.posterior["z"].values) < 0.05
    expected_alpha = enumerate_dimensions(**WEIGHT_PRIORS["process"]).sum(axis=0) @ ALPHA_GRID
    assert trace.posterior["alpha"].mean() == pytest.approx(expected_alpha, abs=0.035)


def test_pm_sample_moves_tied_dimensions_together_under_a_further_term():
    log_factors = np.array([0.0, -3.0, 0.0, 2.0])
    with build_pymc_model("one group") as model:
        pm.Potential("further", pm.math.constant(log_factors)[model["d"][0] - 1])
    d_draws = sample_with_nuts(model, draws=1500).posterior["d"].values.reshape(-1, STRATUM_COUNT)
    assert (d_draws == d_draws[:, :1]).all()
    log_likelihood = LIKELIHOOD.stratum_log_likelihood.sum(axis=0)
    expected = softmax(np.log(D_PROBABILITIES) + log_likelihood + log_factors)
    np.testing.assert_allclose(np.eye(MAX_D)[d_draws[:, 0] - 1].mean(axis=0), expected, atol=0.05)


def test_log_likelihood_sums_each_label_out_given_the_other_labels(trace):
    fit = trace.isel(draw=slice(0, None, 250))
    actual = idb.with_log_likelihood(fit).log_likelihood["assigned_stratum"].values
    for index in np.ndindex(actual.shape[:2]):
        z = fit.posterior["z"].values[index]
        d = fit.posterior["d"].values[index]
        for point, stratum in enumerate(LIKELIHOOD.observed):
            is_point = np.arange(POINT_COUNT) == point
            log_priors = [compute_label_log_prior(np.where(is_point, k, z)) for k in range(3)]
            expected = logsumexp(log_softmax(log_priors) + LIKELIHOOD.log_membership[point])
            dimension_term = LIKELIHOOD.stratum_log_likelihood[stratum, d[stratum] - 1]
            expected += dimension_term / [3, 2, 1][stratum]
            assert actual[index][point] == pytest.approx(expected)


@settings(max_examples=25)
@given(
    stratum_count=st.integers(1, 6),
    n_components=st.integers(6, 100),
    alpha=st.floats(1e-3, 20),
    is_dirichlet_process=st.booleans(),
)
def test_prior_of_the_dimensions_sums_to_one(
    stratum_count, n_components, alpha, is_dirichlet_process
):
    prior = TiedDimensionPrior(
        stratum_count=stratum_count,
        log_probabilities=np.log([0.3, 0.7]),
        is_dirichlet_process=is_dirichlet_process,
        n_components=n_components,
        alpha=alpha,
    )
    all_dimensions = np.array(list(product([1, 2], repeat=stratum_count)))
    assert logsumexp(prior.evaluate(all_dimensions, np.array(alpha))) == pytest.approx(0, abs=1e-8)
    assert len(prior.partitions) == [1, 2, 5, 15, 52, 203][stratum_count - 1]  # The Bell numbers.
    posterior = TiedDimensionPosterior(prior, np.zeros((stratum_count, 2)))
    np.testing.assert_allclose(posterior.partition_log_evidence, 0, atol=1e-12)
