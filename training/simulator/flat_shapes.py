"""Flat distributions of known dimension, with boundaries, corners and nonuniform densities.

Each family takes (rng, n, d), and returns n points and their dimension.
"""

import numpy as np

from training.simulator.primitives import (
    normalize_rows,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_orthonormal_columns,
    sample_partition,
    sample_width,
    standardize,
)


def sample_gaussian(rng, n, d):
    return rng.normal(size=(n, d)), d


def sample_cube(rng, n, d):
    return rng.random((n, d)), d


def sample_ball(rng, n, d):
    """A ball or a shell, or one half or one orthant of it."""
    inner_volume = rng.choice([0, 0, 0.3])
    radii = rng.uniform(inner_volume, 1, (n, 1)) ** (1 / d)
    X = normalize_rows(rng.normal(size=(n, d))) * radii
    n_folded = rng.choice([0, 0, 1, d])
    X[:, :n_folded] = abs(X[:, :n_folded])
    return X, d


def sample_simplex(rng, n, d):
    concentration = rng.choice([1, sample_log_uniform(rng, 0.5, 5)])
    X = rng.dirichlet(np.full(d + 1, concentration), n)
    if rng.random() < 0.2:
        X = np.sqrt(X)
    return X, d


def sample_skewed(rng, n, d):
    """Independent coordinates from up to three skewed or bimodal distributions."""
    a, b = sample_log_uniform(rng, 0.4, 10, 2)
    distributions = [
        lambda size: rng.gamma(a + 0.3, size=size),
        lambda size: rng.beta(a, b, size),
        lambda size: rng.lognormal(0, 0.2 + a / 8, size),
        lambda size: rng.exponential(size=size),
        lambda size: rng.normal(size=size) + rng.choice([-1, 1], size) * min(a, 2.5),
    ]
    blocks = []
    for n_columns in sample_partition(rng, d, rng.choice([1, 1, 3])):
        sample_values = rng.choice(distributions)
        blocks.append(standardize(sample_values((n, n_columns))))
    return np.hstack(blocks), d


def sample_heavy_tailed(rng, n, d):
    """A multivariate t distribution, or independent Laplace or t coordinates."""
    nu = sample_log_uniform(rng, 1.5, 15)
    if rng.random() < 0.5:
        return rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(nu, (n, 1))), d
    if rng.random() < 0.4:
        return rng.laplace(size=(n, d)), d
    return rng.standard_t(nu + 1, (n, d)), d


def sample_latent_variables(rng, n, d):
    """Return only the standardized points of a random flat family."""
    families = [sample_gaussian, sample_cube, sample_ball, sample_skewed]
    sample_family = rng.choice(families, p=[0.37, 0.38, 0.08, 0.17])
    Z, _ = sample_family(rng, n, d)
    return standardize(Z)


def sample_clusters(rng, n, d):
    """Clusters of different shapes and scales, which may lie in different subspaces."""
    n_clusters = sample_log_uniform_integer(rng, 2, min(50, n // 20))
    n_columns = d if rng.random() < 0.5 else sample_width(rng, d, 1, 5)
    separation = sample_log_uniform(rng, 0.7, 12)
    log_scale_std = rng.uniform(0, 0.6)
    proportions = rng.dirichlet(np.full(n_clusters, 5))
    clusters = []
    for size in 2 + rng.multinomial(n - 2 * n_clusters, proportions):
        cluster = sample_latent_variables(rng, size, d)
        cluster = cluster * np.exp(log_scale_std * rng.normal(size=d) / 2)
        if n_columns > d:
            cluster = cluster @ sample_orthonormal_columns(rng, n_columns, d).T
        cluster = cluster * np.exp(log_scale_std * rng.normal())
        clusters.append(cluster + separation * rng.normal(size=n_columns))
    return rng.permutation(np.vstack(clusters)), d


def sample_blobs(rng, n, d):
    """Isotropic Gaussian clusters of equal variance."""
    n_clusters = sample_log_uniform_integer(rng, 2, min(40, n / 12))
    centers = rng.uniform(-1, 1, (n_clusters, d)) * sample_log_uniform(rng, 2, 25)
    return rng.normal(size=(n, d)) + centers[rng.integers(n_clusters, size=n)], d


def sample_funnel(rng, n, d):
    """Each coordinate's scale depends on an earlier one, as in hierarchical models."""
    X = sample_latent_variables(rng, n, d)
    earlier_indices = (rng.random(d - 1) * np.arange(1, d)).astype(int)
    parents = earlier_indices * rng.integers(2)  # Half of the time, all depend on the first.
    X[:, 1:] *= np.exp(rng.uniform(0.15, 0.6) * X[:, parents].clip(-3, 3))
    return X, d
