"""Sequential Monte Carlo with likelihood tempering (Del Moral et al. 2006), for few parameters."""

from collections.abc import Callable

import numpy as np

# The number of particles during tempering, which only has to locate the posterior.
TEMPERING_PARTICLE_COUNT = 1500
# Each tempering step keeps an effective sample size of at least this fraction of the particles.
MIN_EFFECTIVE_FRACTION = 0.5
# A tempering step that keeps less is divided by this factor.
STEP_REDUCTION_FACTOR = 1.4
# The number of Metropolis-Hastings sweeps after each tempering step, and after the last.
TEMPERING_SWEEP_COUNT = 3
FINAL_SWEEP_COUNT = 10
# The independent proposal is a mixture of at most this many Student t densities, with these
# degrees of freedom. Each is fitted to at least this many particles for each covariance entry.
MAX_PROPOSAL_COMPONENTS = 10
PROPOSAL_DEGREES_OF_FREEDOM = 8
MIN_PARTICLES_PER_COVARIANCE_ENTRY = 4
# Keeps the covariance of a component positive definite.
COVARIANCE_JITTER = 1e-12
# A differential evolution step is the difference of two particles, times a factor from this to 1.
MIN_DIFFERENCE_FACTOR = 0.05

type LogDensity = Callable[[np.ndarray], np.ndarray]


def sample_particles(
    *,
    sample_prior: Callable[[int], np.ndarray],
    log_prior: LogDensity,
    log_likelihood: LogDensity,
    size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `size` posterior draws, as an array of shape (size, n_parameters).

    Parameters
    ----------
    sample_prior : callable
        Maps a number of particles to that many draws from the prior, one in each row.
    log_prior, log_likelihood : callable
        Each maps the particles to their unnormalized log densities.
    size : int
        The number of draws.
    rng : Generator
        The source of randomness.
    """

    def compute_log_terms(particles: np.ndarray) -> np.ndarray:
        """Return two columns: the log prior and the log likelihood."""
        with np.errstate(all="ignore"):
            terms = np.column_stack([log_prior(particles), log_likelihood(particles)])
        return np.where(np.isnan(terms), -np.inf, terms)

    final_particle_count = max(size, TEMPERING_PARTICLE_COUNT)
    particles = sample_prior(final_particle_count)
    log_terms = compute_log_terms(particles)
    power = 0.0
    while power < 1:
        step = _select_tempering_step(log_terms[:, 1], max_step=1 - power)
        power = 1.0 if step == 1 - power else power + step
        particle_count = TEMPERING_PARTICLE_COUNT if power < 1 else final_particle_count
        sweep_count = TEMPERING_SWEEP_COUNT if power < 1 else FINAL_SWEEP_COUNT

        indices = _resample_indices(step * log_terms[:, 1], particle_count, rng)
        particles = particles[indices]
        log_terms = log_terms[indices]
        for _ in range(sweep_count):
            for propose in (_propose_independent_draws, _propose_differential_steps):
                proposals, log_hastings_ratio = propose(particles, rng)
                proposal_log_terms = compute_log_terms(proposals)
                log_acceptance = (proposal_log_terms - log_terms) @ [1, power] + log_hastings_ratio
                is_accepted = np.log(rng.random(len(particles))) < log_acceptance
                particles[is_accepted] = proposals[is_accepted]
                log_terms[is_accepted] = proposal_log_terms[is_accepted]
    return rng.permutation(particles)[:size]


def _select_tempering_step(log_likelihood: np.ndarray, max_step: float) -> float:
    """Return an increase of the power, up to `max_step`, that keeps `MIN_EFFECTIVE_FRACTION`."""
    finite_values = log_likelihood[np.isfinite(log_likelihood)]
    if len(finite_values) == 0:
        raise ValueError(
            "prior has zero density at every curve that the data allows. Use a prior with a wider "
            "support."
        )
    step = max_step
    while True:
        weights = np.exp(step * (finite_values - finite_values.max()))
        if weights.sum() ** 2 >= MIN_EFFECTIVE_FRACTION * len(finite_values) * (weights @ weights):
            return step
        step /= STEP_REDUCTION_FACTOR


def _resample_indices(log_weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` particle indices, by systematic resampling."""
    cumulative_weights = np.exp(log_weights - log_weights.max()).cumsum()
    levels = (np.arange(size) + rng.random()) / size
    return np.searchsorted(cumulative_weights, levels * cumulative_weights[-1])


def _propose_independent_draws(
    particles: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return draws from a mixture of Student t densities, and their log Hastings ratios.

    The particles are sorted by one parameter and split into equal parts, and one component is
    fitted to each part. The mixture can therefore follow a curved ridge or a second mode.
    """
    n_particles, n_parameters = particles.shape
    min_part_size = MIN_PARTICLES_PER_COVARIANCE_ENTRY * n_parameters**2
    n_components = int(np.clip(n_particles // min_part_size, 1, MAX_PROPOSAL_COMPONENTS))
    sort_column = int(rng.integers(n_parameters))
    if rng.integers(2) == 0:  # Half of the time, sort by the first parameter.
        sort_column = 0
    sorted_indices = np.argsort(particles[:, sort_column])
    used_count = n_particles - n_particles % n_components
    parts = particles[sorted_indices[:used_count]].reshape(n_components, -1, n_parameters)

    means = parts.mean(axis=1, keepdims=True)
    covariances = (parts - means).mT @ (parts - means) / parts.shape[1]
    cholesky_factors = np.linalg.cholesky(covariances + COVARIANCE_JITTER * np.eye(n_parameters))
    whitening_matrices = np.linalg.inv(cholesky_factors).mT
    log_determinants = np.linalg.slogdet(cholesky_factors).logabsdet
    nu = PROPOSAL_DEGREES_OF_FREEDOM

    def compute_log_density(points: np.ndarray) -> np.ndarray:
        whitened = (points - means) @ whitening_matrices
        squared_norms = np.einsum("sij,sij->si", whitened, whitened)
        log_densities = -(nu + n_parameters) / 2 * np.log(nu + squared_norms)
        log_densities -= log_determinants[:, None]
        # All the values are finite, so this inner loop omits the extra passes of SciPy's logsumexp.
        max_log_density = log_densities.max(axis=0)
        return max_log_density + np.log(np.exp(log_densities - max_log_density).sum(axis=0))

    components = rng.integers(n_components, size=n_particles)
    normal_draws = rng.standard_normal((n_particles, n_parameters))
    t_draws = normal_draws / np.sqrt(rng.chisquare(nu, (n_particles, 1)) / nu)
    offsets = (t_draws @ cholesky_factors.mT)[components, np.arange(n_particles)]
    proposals = means[components, 0] + offsets
    return proposals, compute_log_density(particles) - compute_log_density(proposals)


def _propose_differential_steps(
    particles: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return differential evolution proposals (ter Braak 2006), and log Hastings ratios of 0.

    The step length is log-uniform, because only short steps can follow a curved ridge.
    """
    n_particles = len(particles)
    first_indices, second_indices = rng.integers(n_particles, size=(2, n_particles))
    factors = np.exp(rng.uniform(np.log(MIN_DIFFERENCE_FACTOR), 0, (n_particles, 1)))
    proposals = particles + factors * (particles[first_indices] - particles[second_indices])
    return proposals, np.zeros(n_particles)
