import numpy as np
import pytest
from scipy import stats

from idbayes.binomial import smc


def sample_posterior(log_likelihood, n_parameters):
    """Return 4,000 posterior draws under a standard normal prior."""
    rng = np.random.default_rng(0)
    return smc.sample_particles(
        sample_prior=lambda n: rng.normal(size=(n, n_parameters)),
        log_prior=lambda theta: -(theta**2).sum(axis=1) / 2,
        log_likelihood=log_likelihood,
        size=4000,
        rng=rng,
    )


def compute_ridge_log_likelihood(theta):
    return -(((theta[:, 1] - theta[:, 0] ** 2) / 0.01) ** 2) / 2


def has_ridge_marginal(theta):
    x = np.linspace(-4, 4, 4001)
    density = np.exp(-(x**2 + x**4) / 2)
    cdf = density.cumsum() / density.sum()
    return stats.kstest(theta[:, 0], lambda v: np.interp(v, x, cdf)).pvalue > 1e-3


def test_draws_follow_a_narrow_curved_ridge():
    assert has_ridge_marginal(sample_posterior(compute_ridge_log_likelihood, 3))


def test_ridge_check_detects_a_missing_hastings_ratio(monkeypatch):
    propose = smc._propose_independent_draws

    def propose_without_hastings_ratio(particles, rng):
        proposals, _ = propose(particles, rng)
        return proposals, 0.0

    monkeypatch.setattr(smc, "_propose_independent_draws", propose_without_hastings_ratio)
    assert not has_ridge_marginal(sample_posterior(compute_ridge_log_likelihood, 3))


@pytest.mark.parametrize("n_parameters", [1, 20])
def test_draws_match_the_conjugate_normal_posterior(n_parameters):
    precision = np.geomspace(400, 1, n_parameters)
    theta = sample_posterior(lambda theta: -((theta - 1) ** 2 @ precision) / 2, n_parameters)
    z = (theta - precision / (1 + precision)) * np.sqrt(1 + precision)
    assert abs(z.mean(axis=0)).max() < 0.07
    assert abs(z.std(axis=0) - 1).max() < 0.05
