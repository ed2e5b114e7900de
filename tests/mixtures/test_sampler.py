"""Each move, and the complete sampler, against exact enumeration of a mixture of five points."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from numba import njit
from scipy import stats
from scipy.spatial import KDTree
from scipy.special import gammaln, logsumexp

from idbayes.mixtures.neighborhood_prior import (
    COMPONENT_PENALTY,
    build_default_prior,
    build_published_prior,
    compute_default_q,
)
from idbayes.mixtures.sampler import cluster_moves, parameters
from idbayes.mixtures.sampler.chains import (
    Chain,
    ChainDraws,
    run_chains,
    run_iteration,
    start_chain,
)
from idbayes.mixtures.sampler.gibbs import compute_marginal_log_likelihood, update_labels
from idbayes.mixtures.sampler.initialization import LabelInitializer
from idbayes.mixtures.sampler.prior_table import tabulate_prior
from idbayes.mixtures.sampler.state import RATIO, build_state, build_target


def find_neighbors(X, neighbor_count):
    """Return the distances to each point's neighbors, their indices, and the log ratios."""
    distances, indices = KDTree(X).query(X, neighbor_count + 1)  # Column 0 is the point itself.
    return distances[:, 1:], indices[:, 1:], np.log(distances[:, 2] / distances[:, 1])


N_POINTS = 5
N_COMPONENTS = 3
LIKELIHOOD_POWER = 0.7
ALPHA = 0.6
D_PRIOR = stats.lognorm(0.9, scale=2)
ALPHA_PRIOR = stats.gamma(2, scale=0.5)
DISTANCES, NEIGHBORS, LOG_MU = find_neighbors(np.random.default_rng(3).random((N_POINTS, 2)), 3)
ALL_LABELINGS = np.array(list(itertools.product(range(N_COMPONENTS), repeat=N_POINTS)))
ALL_CONTIGUOUS_BLOCKS = cluster_moves.Blocks(
    point_order=np.arange(N_POINTS),
    bounds=np.array(list(itertools.combinations(range(N_POINTS + 1), 2))),
)
BATCH_COUNT = 30


def build_low_penalty_prior():
    """Return the default prior with a tenth of its penalty, so chains visit every partition."""
    prior = build_default_prior(DISTANCES, NEIGHBORS, coupling=1.0)
    size_log_prior = prior.size_log_prior.copy()
    size_log_prior[1:] += 0.9 * COMPONENT_PENALTY
    return replace(prior, size_log_prior=size_log_prior)


NEIGHBORHOOD_PRIORS = {
    "default": build_low_penalty_prior(),
    "published": build_published_prior(DISTANCES, NEIGHBORS[:, :2], xi=0.7),
    "disabled": build_published_prior(DISTANCES, NEIGHBORS[:, :2], xi=0.5),
}


def integrate_likelihood(event_count, exposure, prior, upper=None, point_mass=0.0):
    """Return the marginal likelihood of a rate, by quadrature over its truncated `prior`."""
    if upper is None:
        upper = 200.0
    rates = np.geomspace(1e-4, upper, 4000)
    likelihood = rates**event_count * np.exp(-rates * exposure)
    continuous_part = np.trapezoid(prior.pdf(rates) * likelihood, rates) / prior.cdf(upper)
    return (1 - point_mass) * continuous_part + point_mass * likelihood[-1]


def sum_couplings(neighborhood, z):
    return (neighborhood.coupling_weights * (z[:, None] == z[neighborhood.neighbors])).sum()


@cache
def enumerate_posterior(
    prior_name, is_dirichlet_process, likelihood_power=LIKELIHOOD_POWER, upper=None, point_mass=0.0
):
    """Return the probability of each of `ALL_LABELINGS`, by quadrature over the parameters."""
    neighborhood = NEIGHBORHOOD_PRIORS[prior_name]
    alphas = np.geomspace(1e-4, 50, 2000)

    @cache
    def compute_component_log_evidence(membership):
        size = sum(membership)
        ratio_evidence = integrate_likelihood(
            event_count=likelihood_power * size,
            exposure=likelihood_power * LOG_MU @ membership,
            prior=D_PRIOR,
            upper=upper,
            point_mass=point_mass,
        )
        growth_evidence = integrate_likelihood(
            event_count=neighborhood.growth_weight * neighborhood.growth_order * size,
            exposure=neighborhood.growth_weight * neighborhood.growth @ membership,
            prior=stats.expon(scale=10),
        )
        return np.log(ratio_evidence * growth_evidence) + neighborhood.size_log_prior[size]

    def compute_size_log_prior(sizes):
        if not is_dirichlet_process:
            return gammaln(sizes + ALPHA).sum()
        occupied_count = np.count_nonzero(sizes)
        likelihood = alphas**occupied_count * np.exp(gammaln(alphas) - gammaln(alphas + N_POINTS))
        evidence = np.trapezoid(likelihood * ALPHA_PRIOR.pdf(alphas), alphas)
        log_labelling = gammaln(N_COMPONENTS - occupied_count + 1)
        return np.log(evidence) + gammaln(sizes[sizes > 0]).sum() + log_labelling

    log_densities = []
    for z in ALL_LABELINGS:
        log_density = sum_couplings(neighborhood, z)
        log_density += compute_size_log_prior(np.bincount(z, minlength=N_COMPONENTS))
        for k in range(N_COMPONENTS):
            log_density += compute_component_log_evidence(tuple((z == k).astype(int)))
        log_densities.append(log_density)
    return np.exp(log_densities - logsumexp(log_densities))


def build_chain(prior_name, is_dirichlet_process, upper=None, point_mass=0.0):
    target = build_target(
        NEIGHBORHOOD_PRIORS[prior_name],
        LOG_MU,
        LIKELIHOOD_POWER,
        n_components=N_COMPONENTS,
        is_dirichlet_process=is_dirichlet_process,
        d_prior=tabulate_prior(D_PRIOR.logpdf, upper=upper, point_mass=point_mass),
        alpha_prior=tabulate_prior(ALPHA_PRIOR.logpdf) if is_dirichlet_process else None,
    )
    state = build_state(target, np.zeros(N_POINTS, int), ALPHA)
    return Chain(target, state, ALL_CONTIGUOUS_BLOCKS, np.random.default_rng(0))


@cache
def compile_update(update):
    """Compile one of the sampler's subroutines, so that Python can call it on its own."""
    return njit(update, error_model="numpy")


def apply_update(update, chain):
    compile_update(update)(chain.target, chain.state, chain.rng)


def build_step(label_move):
    """Return a replacement for `run_iteration` whose only update of the labels is `label_move`."""

    def run_step(chain, iteration):
        apply_update(parameters.update_d, chain)
        apply_update(parameters.update_growth_exponents, chain)
        label_move(chain)
        if chain.target.is_alpha_sampled:
            apply_update(parameters.update_alpha, chain)

    return run_step


def run_cluster_flip(chain):
    # Cluster flips skip single points, so an occasional Gibbs sweep keeps the chain irreducible.
    if chain.rng.random() < 0.2:
        apply_update(update_labels, chain)
    apply_update(cluster_moves.flip_clusters, chain)


STEPS = {
    "gibbs": build_step(lambda chain: apply_update(update_labels, chain)),
    "blocks": build_step(lambda chain: compile_update(cluster_moves.swap_labels_in_blocks)(*chain)),
    "clusters": build_step(run_cluster_flip),
    "reallocate": build_step(
        lambda chain: apply_update(cluster_moves.reallocate_components, chain)
    ),
    "all": run_iteration,
}


def compute_partition_features(z):
    """Return indicators of each pair sharing a label, and of each number of occupied components."""
    first, second = np.triu_indices(N_POINTS, 1)
    has_same_label = z[:, first] == z[:, second]
    occupied_counts = (z[:, :, None] == np.arange(N_COMPONENTS)).any(axis=1).sum(axis=1)
    has_count = occupied_counts[:, None] == np.arange(1, N_COMPONENTS + 1)
    return np.column_stack([has_same_label, has_count])


def compute_max_z_score(chain, step, expected_probabilities, iteration_count=3000):
    """Return the largest error in the mean of a feature, in Monte Carlo standard errors."""
    z = np.empty((iteration_count, N_POINTS), int)
    for iteration in range(iteration_count):
        step(chain, iteration)
        z[iteration] = chain.state.z
    batches = compute_partition_features(z).reshape(BATCH_COUNT, iteration_count // BATCH_COUNT, -1)
    batch_means = batches.mean(axis=1)
    expected = expected_probabilities @ compute_partition_features(ALL_LABELINGS)
    standard_errors = batch_means.std(axis=0) / np.sqrt(BATCH_COUNT) + 1e-3
    return (abs(batch_means.mean(axis=0) - expected) / standard_errors).max()


@pytest.mark.parametrize("is_dirichlet_process", [False, True], ids=["finite", "process"])
@pytest.mark.parametrize(
    ("prior_name", "step_name"),
    [*(("default", step_name) for step_name in STEPS), ("published", "all"), ("disabled", "all")],
)
def test_draws_match_enumeration(prior_name, step_name, is_dirichlet_process):
    chain = build_chain(prior_name, is_dirichlet_process)
    expected = enumerate_posterior(prior_name, is_dirichlet_process)
    assert compute_max_z_score(chain, STEPS[step_name], expected) < 4


@pytest.mark.parametrize("point_mass", [0.0, 0.5])
def test_draws_under_a_truncated_prior_match_enumeration(point_mass):
    settings = {"is_dirichlet_process": False, "upper": 1.5, "point_mass": point_mass}
    chain = build_chain("published", **settings)
    expected = enumerate_posterior("published", **settings)
    assert compute_max_z_score(chain, run_iteration, expected) < 4
    assert chain.state.rates[:, RATIO].max() <= 1.5


@pytest.mark.parametrize(
    "change",
    [{"is_dirichlet_process": True}, {"prior_name": "published"}, {"likelihood_power": 2.5}],
)
def test_draws_do_not_match_the_enumeration_of_a_different_model(change):
    settings = {"prior_name": "default", "is_dirichlet_process": False}
    other_posterior = enumerate_posterior(**(settings | change))
    assert compute_max_z_score(build_chain(**settings), run_iteration, other_posterior) > 6


@pytest.mark.parametrize("is_dirichlet_process", [False, True])
def test_log_likelihood_marginalizes_each_label_under_the_prior(is_dirichlet_process):
    neighborhood = NEIGHBORHOOD_PRIORS["published"]
    d = np.array([0.5, 2.0, 6.0])
    z = np.array([[[0, 0, 0, 1, 0], [2, 1, 1, 0, 2]]])
    weights = np.random.default_rng(0).random((1, 2, N_POINTS, N_COMPONENTS))

    def compute_log_prior(labels):
        sizes = np.bincount(labels, minlength=N_COMPONENTS)
        log_prior = sum_couplings(neighborhood, labels) + neighborhood.size_log_prior[sizes].sum()
        if not is_dirichlet_process:
            return log_prior + gammaln(sizes + ALPHA).sum()
        occupied_count = np.count_nonzero(sizes)
        log_prior += occupied_count * np.log(ALPHA) + gammaln(sizes[sizes > 0]).sum()
        return log_prior + gammaln(N_COMPONENTS - occupied_count + 1)

    prior = build_target(
        neighborhood,
        LOG_MU,
        likelihood_power=0.0,
        n_components=N_COMPONENTS,
        is_dirichlet_process=is_dirichlet_process,
        d_prior=tabulate_prior(D_PRIOR.logpdf),
    )
    log_likelihood = compute_marginal_log_likelihood(
        prior, LOG_MU, z=z, d=np.tile(d, (1, 2, 1)), alpha=np.full((1, 2), ALPHA), weights=weights
    )
    for draw, point in np.ndindex(2, N_POINTS):
        alternatives = np.tile(z[0, draw], (N_COMPONENTS, 1))
        alternatives[:, point] = np.arange(N_COMPONENTS)
        odds = np.exp([compute_log_prior(labels) for labels in alternatives])
        odds *= weights[0, draw, point]
        expected = odds @ stats.pareto(d).pdf(np.exp(LOG_MU[point])) / odds.sum()
        assert log_likelihood[0, draw, point] == pytest.approx(np.log(expected))


def start_chain_on_random_data(n_points, n_components, seed):
    """Return an initialized chain for points that are each in a cube or on one of its faces."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_points, 3))
    is_on_face = rng.random(n_points) >= 0.5
    X[is_on_face, 2] = 0
    distances, neighbors, log_mu = find_neighbors(X, compute_default_q(n_points))
    neighborhood = build_default_prior(distances, neighbors, coupling=2.0)
    target = build_target(
        neighborhood,
        log_mu,
        LIKELIHOOD_POWER,
        n_components=n_components,
        is_dirichlet_process=True,
        d_prior=tabulate_prior(D_PRIOR.logpdf),
    )
    return start_chain(target, LabelInitializer(neighborhood, log_mu), alpha=1.0, rng=rng)


@hypothesis_settings(max_examples=20)
@given(st.integers(3, 200), st.integers(1, 12), st.integers(0, 99))
def test_running_totals_equal_recomputed_totals(n_points, n_components, seed):
    chain = start_chain_on_random_data(n_points, n_components, seed)
    for iteration in range(21):
        run_iteration(chain, iteration)
    expected = build_state(chain.target, chain.state.z, alpha=1.0)
    for name in ("sizes", "exposure_totals", "label_couplings"):
        np.testing.assert_allclose(getattr(chain.state, name), getattr(expected, name), atol=1e-9)
    assert sorted(chain.blocks.point_order) == list(range(n_points))
    block_sizes = np.diff(chain.blocks.bounds)
    assert block_sizes.min() > 0
    assert block_sizes.max() == n_points


def test_cluster_moves_split_a_component_that_gibbs_sweeps_cannot():
    rng = np.random.default_rng(0)
    line = rng.random((300, 4)) * [1, 0, 0, 0]
    cube = rng.random((300, 4)) + 0.02
    distances, neighbors, log_mu = find_neighbors(np.vstack([line, cube]), 20)
    neighborhood = build_default_prior(distances, neighbors, coupling=12.0)
    target = build_target(
        neighborhood,
        log_mu,
        LIKELIHOOD_POWER,
        n_components=2,
        is_dirichlet_process=False,
        d_prior=tabulate_prior(D_PRIOR.logpdf),
    )
    _, blocks = LabelInitializer(neighborhood, log_mu).sample_labels(2, rng)
    for step_name, is_split_expected in (("gibbs", False), ("all", True)):
        chain = Chain(target, build_state(target, np.zeros(600, int), alpha=1.0), blocks, rng)
        for iteration in range(600):
            STEPS[step_name](chain, iteration)
        assert (chain.state.sizes.min() > 250) == is_split_expected


def test_an_exception_in_one_chain_stops_all_chains():
    failure_flags = iter([False, True])

    def create_chain(rng):
        if next(failure_flags):
            raise ZeroDivisionError
        return start_chain_on_random_data(n_points=20, n_components=2, seed=0)

    out = ChainDraws.from_shape(chains=2, draws=1000, n_points=20, n_components=2)
    rng = np.random.default_rng(0)
    with pytest.raises(ZeroDivisionError):
        run_chains(create_chain, out, tune=0, rng=rng, n_jobs=2, progressbar=False)
