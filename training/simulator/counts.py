"""Tables of counts. Each family takes (rng, n, d), and returns the rows and their dimension."""

from typing import NamedTuple

import numpy as np

from training.simulator.factor_models import (
    compute_detection_threshold,
    compute_weakest_factor_std,
    sample_minor_factors,
    sample_scores,
    sample_table_shape,
)
from training.simulator.primitives import (
    MAX_ENTRIES,
    sample_effect_sizes,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_weights,
    standardize,
)

MAX_MEAN_COUNT = 1e7
# Each representation of the counts, and the probability that a varying library size counts as a
# dimension in it. Users treat it as a nuisance or as a variable, unless it has been divided out.
REPRESENTATIONS = (
    ("raw", 0.35),
    ("raw", 0.35),
    ("log_normalized", 0),
    ("scaled_log_normalized", 0),
    ("pearson_residuals", 0),
    ("log_or_sqrt", 0.7),
)


class ObservedCounts(NamedTuple):
    """Counts in some representation, and their means on a scale where the noise has variance 1."""

    X: np.ndarray
    stabilized_means: np.ndarray
    has_library_size_dimension: bool


def observe_counts(rng, abundances):
    """Sample counts whose means are proportional to `abundances`, in a random representation."""
    n_rows, n_columns = abundances.shape
    log_size_std = rng.choice([0, rng.uniform(0.1, 0.8), rng.uniform(0.1, 0.8)])
    if log_size_std > 0 or rng.random() < 0.3:
        abundances = abundances / abundances.mean(axis=1, keepdims=True)
    abundances = abundances / abundances.mean()
    typical_size = sample_log_uniform(rng, 0.3, 50)
    sizes = typical_size * np.exp(log_size_std * rng.normal(size=(n_rows, 1)))
    gamma_shape = rng.choice([1e6, sample_log_uniform(rng, 2, 50)])
    # The columns' counts may grow with slightly different powers of the library size.
    size_exponents = rng.choice([0, 0, rng.uniform(0, 0.2)]) * rng.normal(size=n_columns)
    means = abundances * sizes * (sizes / np.median(sizes)) ** size_exponents
    rates = means * rng.gamma(gamma_shape, 1 / gamma_shape, means.shape)
    counts = rng.poisson(rates.clip(max=MAX_MEAN_COUNT)).astype(float)

    representation, size_probability = REPRESENTATIONS[rng.integers(len(REPRESENTATIONS))]
    has_library_size_dimension = log_size_std > 0 and rng.random() < size_probability
    typical_means = (abundances * np.median(sizes)).clip(max=MAX_MEAN_COUNT)
    return ObservedCounts(
        X=_transform_counts(rng, counts, representation),
        stabilized_means=2
        * np.sqrt(gamma_shape)
        * np.arcsinh(np.sqrt(typical_means / gamma_shape)),
        has_library_size_dimension=has_library_size_dimension,
    )


def _transform_counts(rng, counts, representation):
    totals = counts.sum(axis=1, keepdims=True) + 1
    match representation:
        case "log_normalized":
            return np.log1p(counts / totals * np.median(totals))
        case "scaled_log_normalized":
            return np.log1p(counts / totals * np.median(totals) * sample_log_uniform(rng, 1, 20))
        case "pearson_residuals":
            expected = totals * counts.mean(axis=0) / totals.mean() + 1e-9
            residuals = (counts - expected) / np.sqrt(expected + expected**2 / 100)
            max_residual = len(counts) ** 0.5
            return residuals.clip(-max_residual, max_residual)
        case "log_or_sqrt":
            return rng.choice([np.log1p, np.sqrt])(counts)
    return counts


def _mix_profiles(rng, n, profiles, mixture_counts):
    """Return n mixtures of the `profiles`. The number of distinct ones is in `mixture_counts`."""
    proportions = rng.dirichlet(np.full(len(profiles), sample_log_uniform(rng, 0.2, 3)), n)
    proportions = proportions[rng.integers(rng.choice(mixture_counts), size=n)]
    return proportions @ (profiles / profiles.mean(axis=1, keepdims=True))


def sample_counts(rng, n, d):
    """Poisson or negative binomial counts of mixtures, or with multiplicative factors."""
    n_columns = sample_log_uniform_integer(rng, 8 * d + 20, max(900, 10 * d))
    n, n_columns = sample_table_shape(rng, n, n_columns)
    baselines = np.exp(rng.uniform(0.2, 1.5) * rng.normal(size=n_columns))
    if rng.random() < 0.35:
        profiles = np.exp(rng.uniform(0.7, 2) * rng.normal(size=(d + 1, n_columns))) * baselines
        signal = _mix_profiles(rng, n, profiles, mixture_counts=[n, n, 3 * d + 3])
    else:
        Z = sample_scores(rng, n, d).clip(-4, 4) * sample_effect_sizes(rng, d, 4)
        if rng.random() < 0.25:
            width = 3 * d + 3
            hidden = standardize(Z) @ sample_weights(rng, d, width) * rng.uniform(0.5, 2)
            Z = np.tanh(hidden + rng.normal(size=width))
        uniforms = rng.random((Z.shape[1], n_columns))
        is_nonzero = uniforms < rng.choice([1, sample_log_uniform(rng, 0.1, 0.6)])
        effects = standardize(Z @ (is_nonzero * rng.normal(size=is_nonzero.shape)))
        signal = baselines * np.exp((sample_log_uniform(rng, 0.25, 1.1) * effects).clip(-5, 5))

    abundances = signal
    if d > 1 and rng.random() < 0.45:
        max_minor_std = compute_weakest_factor_std(np.log(signal), d) * rng.uniform(0.08, 0.45)
        abundances = signal * np.exp(sample_minor_factors(rng, n, n_columns, max_minor_std))
    observed = observe_counts(rng, abundances)
    stabilized_signal = observed.stabilized_means * np.sqrt(signal / abundances)
    min_std = 1.7 * compute_detection_threshold(n, n_columns)
    if compute_weakest_factor_std(stabilized_signal, d) < min_std:
        return sample_counts(rng, n, max(d - 1, 1))
    return observed.X, d + int(observed.has_library_size_dimension)


def sample_counts_with_batch_effects(rng, n, d):
    """Counts of mixtures in many columns, with a few weaker technical factors."""
    n = min(n, sample_log_uniform_integer(rng, 200, 1500))
    n_columns = sample_log_uniform_integer(rng, 300, MAX_ENTRIES / n)
    baselines = np.exp(rng.uniform(0.5, 1.5) * rng.normal(size=n_columns))
    profiles = np.exp(rng.uniform(0.5, 1.5) * rng.normal(size=(d + 1, n_columns))) * baselines
    signal = _mix_profiles(rng, n, profiles, mixture_counts=[n, 3 * d + 3])

    max_batch_std = compute_weakest_factor_std(signal / signal.mean(axis=0), d) * rng.uniform(
        0.1, 0.5
    )
    ranks = np.arange(1, rng.integers(2, 12))
    batch_scales = max_batch_std * ranks ** -rng.uniform(0.3, 1)
    batch_scores = sample_scores(rng, n, len(ranks)) * batch_scales
    batch_effects = batch_scores @ sample_weights(rng, n_columns, len(ranks)).T
    observed = observe_counts(rng, signal * np.exp(batch_effects))
    min_std = 2.5 * compute_detection_threshold(n, n_columns)
    if compute_weakest_factor_std(observed.stabilized_means, d) < min_std:
        return sample_counts_with_batch_effects(rng, n, max(d - 1, 1))
    return observed.X, d + int(observed.has_library_size_dimension)


def sample_additive_counts(rng, n, d):
    """Raw counts of `d` additive sources. The library size is one of the dimensions."""
    n_columns = sample_log_uniform_integer(rng, 10 * d + 20, 800)
    profiles = rng.dirichlet(np.full(n_columns, sample_log_uniform(rng, 0.05, 1)), d)
    gamma_shape = sample_log_uniform(rng, 0.7, 8)
    amounts = rng.gamma(gamma_shape, 1 / gamma_shape, (n, d))
    return rng.poisson(amounts @ profiles * sample_log_uniform(rng, 40, 3000)).astype(float), d
