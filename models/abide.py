"""BABIDE (Di Noia et al. 2024) in plain NumPy and PyMC, as published: no calibration."""

import numpy as np
import pymc as pm
from scipy.spatial import KDTree
from scipy.special import digamma
from scipy.stats import chi2

OPTIMAL_VOLUME_RATIO = 0.2032  # The value of tau^d that minimizes the variance of the estimate.
MAX_ITERATIONS = 50
RELATIVE_TOLERANCE = 1e-3


def find_k_star(distances, indices, d, alpha):
    """Return, for each point, the first k at which its density differs from its next neighbor's.

    The test is a likelihood-ratio test at the significance level `alpha`.
    """
    max_k = distances.shape[1] - 1
    k_star = np.full(len(distances), max_k)
    for k in range(max_k - 1, 2, -1):
        log_volumes = d * np.log(distances[:, k - 1])  # Logarithms cannot overflow.
        neighbor_log_volumes = log_volumes[indices[:, k]]
        log_totals = np.logaddexp(log_volumes, neighbor_log_volumes)
        statistic = -2 * k * (np.log(4) + log_volumes + neighbor_log_volumes - 2 * log_totals)
        k_star[statistic > chi2.isf(alpha, 1)] = k
    return k_star


def count_neighbors(distances, indices, d, alpha):
    """Return the counts in each point's inner and outer ball, and the ratio tau of their radii."""
    tau = OPTIMAL_VOLUME_RATIO ** (1 / d)
    k_star = find_k_star(distances, indices, d, alpha)
    outer_radii = distances[np.arange(len(k_star)), k_star - 1]
    k_inner = (distances < tau * outer_radii[:, None]).sum(axis=1)
    return k_inner, k_star - 1, tau


def build_model(X, alpha=0.01, max_k=100):
    """Return the model. `X` must have more than `max_k` + 1 rows, and no duplicate rows."""
    distances, indices = KDTree(X).query(X, max_k + 2)
    distances = distances[:, 1:]  # Column 0 is the point itself.
    indices = indices[:, 1:]

    estimates = [1 / np.log(distances[:, 1] / distances[:, 0]).mean()]  # TwoNN's estimate.
    for _ in range(MAX_ITERATIONS):
        k_inner, k_outer, tau = count_neighbors(distances, indices, estimates[-1], alpha)
        d = (digamma(1 + k_inner.sum()) - digamma(2 + k_outer.sum())) / np.log(tau)
        matches = np.flatnonzero(np.abs(np.array(estimates) - d) <= RELATIVE_TOLERANCE * d)
        estimates.append(d)
        if len(matches):  # At a fixed point or in a cycle, use the mean over one period.
            d = np.mean(estimates[matches[-1] + 1 :])
            break
    k_inner, k_outer, tau = count_neighbors(distances, indices, d, alpha)

    with pm.Model(coords={"point": np.arange(len(X))}) as model:
        d = pm.Exponential("d", -np.log(tau))  # The same as tau^d ~ Beta(1, 1).
        pm.Binomial("k_inner", k_outer, tau**d, observed=k_inner, dims="point")
    return model


if __name__ == "__main__":
    X = np.random.default_rng(0).normal(size=(1000, 3))
    print(pm.sample(model=build_model(X), random_seed=0)["posterior"]["d"].mean().item())
