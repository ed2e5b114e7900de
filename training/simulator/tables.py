"""Tables with noise in each column: factor models, ratings, measurements and counts.

Each family takes (rng, n, d), and returns the rows and their dimension. A factor counts only if it
is detectable above the noise, as in `Factors`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from training.simulator import counts
from training.simulator.factor_models import (
    build_simple_structure,
    compute_weakest_factor_std,
    sample_factor_model,
    sample_minor_factors,
    sample_scores,
    sample_table_shape,
)
from training.simulator.flat_shapes import sample_latent_variables
from training.simulator.primitives import (
    sample_effect_sizes,
    sample_log_uniform,
    sample_log_uniform_integer,
    standardize,
)


def _sample_column_count(rng, d):
    min_columns = max(3 * d, 5)
    max_columns = rng.choice([2.5 * min_columns, max(500, 3 * min_columns)])
    return sample_log_uniform_integer(rng, min_columns, max_columns)


def sample_factors(rng, n, d):
    n, n_columns = sample_table_shape(rng, n, _sample_column_count(rng, d))
    return sample_factor_model(rng, n, d, n_columns, max_effect_ratio=200), d


def sample_ill_conditioned_factors(rng, n, d):
    """Linear data with little or no noise, whose factors have very different variances."""
    n_columns = sample_log_uniform_integer(rng, d + 1, rng.choice([4 * d + 4, 400]))
    scores = sample_scores(rng, n, d) + 0.1 * rng.normal(size=(n, d))
    if rng.random() < 0.5:
        scales = sample_effect_sizes(rng, d, 5000)
    else:
        scales = sample_log_uniform(rng, 1e-3, 0.3) ** np.linspace(0, 1, d)
    X = scores * scales @ rng.normal(rng.choice([0, 1]), 1, (d, n_columns))
    if rng.random() < 0.45 and n_columns > 2 * d + 2:
        noise_std = compute_weakest_factor_std(X, d) * sample_log_uniform(rng, 0.02, 0.4)
        X += noise_std * rng.normal(size=X.shape)
    return X, d


def sample_correlated_columns(rng, n, d):
    """A few correlated measurements, which no smaller number of variables explains."""
    d = max(d, 2)
    Z = rng.normal(size=(n, d)) if rng.random() < 0.5 else sample_latent_variables(rng, n, d)
    choice = rng.random()
    if choice < 0.35:
        mean_loading = rng.choice([0, rng.uniform(0, 2)])
        X = Z @ rng.normal(mean_loading, 1, (d, d + rng.integers(2)))
    elif choice < 0.6:  # An autoregressive chain.
        lags = abs(np.subtract.outer(range(d), range(d)))
        X = Z @ np.triu(rng.uniform(0.5, 1) ** lags)
    else:  # A sparse directed acyclic graph.
        is_parent = np.triu(rng.random((d, d)) < sample_log_uniform(rng, 1.5, 5) / d, 1)
        X = Z @ np.linalg.inv(np.eye(d) - is_parent * rng.normal(0, 0.8, (d, d)))
    X = X / X.std(axis=0)
    if rng.random() < 0.4 and X.shape[1] == d:  # Groups, such as species or batches.
        n_groups = rng.integers(2, 6)
        means = rng.normal(size=(n_groups, 1)) * rng.normal(size=d)
        means += 0.5 * rng.normal(size=(n_groups, d))
        X = X + sample_log_uniform(rng, 0.7, 3) * means[rng.integers(n_groups, size=n)]
    if rng.random() < 0.2:
        X = np.exp(standardize(X) * rng.uniform(0.1, 0.8))
    return X, d


def _discretize_values(values, n_levels, half_range):
    """Return each value's level, among `n_levels` equal bins of [-half_range, half_range]."""
    return np.digitize(values, np.linspace(-1, 1, n_levels + 1)[1:-1] * half_range)


def sample_ratings(rng, n, d):
    """Responses on a scale of 2 to 11 levels, which may be dithered as `prepare` does."""
    n_levels = rng.choice([2, 2, 3, 4, 5, 5, 6, 7, 11])
    n_columns = sample_log_uniform_integer(rng, 4 * d + 1, 8 * d + 40)
    if n_levels == 2:
        n_columns *= 3
    elif n_levels < 5:
        n_columns *= 2
    responses = sample_factor_model(rng, n, d, n_columns, max_effect_ratio=2)
    responses = responses / responses.std(axis=0) + rng.normal(0, rng.uniform(0, 0.7), n_columns)
    X = _discretize_values(responses, n_levels, half_range=rng.uniform(1.5, 2.5))
    dither_width = rng.choice([0.01, 1, 1])
    return X + dither_width * rng.random(X.shape), d


def sample_questionnaire(rng, n, d):
    """Ratings with response styles, pairs of similar items, and unrelated columns."""
    n_items = d * rng.integers(3, 9)
    if d == 1:
        n_items += 2
    loadings = build_simple_structure(d, n_items) * rng.uniform(0.45, 0.85, n_items)
    loadings += rng.normal(0, rng.uniform(0, 0.12), loadings.shape)
    traits = standardize(rng.normal(size=(n, d)) + rng.uniform(0, 0.7) * rng.normal(size=(n, 1)))
    unique_std = np.sqrt((1 - (loadings**2).sum(axis=0)).clip(0.15))
    signal = traits @ (loadings / unique_std) * rng.choice([1, -1], n_items)

    noise = rng.normal(size=signal.shape)
    noise += sample_minor_factors(rng, n, n_items, rng.uniform(0.3, 1.1))
    noise += rng.uniform(0, 1.1) / np.sqrt(n_items) * rng.normal(size=(n, 1))  # Acquiescence.
    n_similar_pairs = rng.integers(n_items // 4 + 1)
    for pair in rng.integers(n_items, size=(n_similar_pairs, 2)):
        noise[:, pair] += rng.uniform(0.2, 0.7) * rng.normal(size=(n, 1))
    extremeness = np.exp(rng.uniform(0, 0.35) * rng.normal(size=(n, 1)))
    responses = (signal + noise) * extremeness
    responses = responses / responses.std(axis=0) + rng.normal(0, rng.uniform(0, 0.8), n_items)
    X = _discretize_values(
        responses, n_levels=rng.integers(4, 10), half_range=rng.uniform(1.6, 2.6)
    )

    blocks = [X + rng.random(X.shape)]
    n_other_columns = rng.integers(n_items // 6 + 1)
    if rng.random() < 0.4:
        for _ in range(n_other_columns):
            values = rng.choice(COLUMN_DISTRIBUTIONS)(rng, n)
            blocks.append(standardize(values) + rng.normal(0, 0.2) * traits[:, 0])
    return np.column_stack(blocks), d


def sample_grouped_measurements(rng, n, d):
    """A few correlated measurements of up to five groups, each with its own covariance."""
    d = max(d, rng.integers(2, 7))
    n_groups = rng.integers(1, 6)
    means = rng.normal(size=(n_groups, 2)) * [1, rng.random()] @ rng.normal(0.5, 1, (2, d))
    labels = rng.integers(n_groups, size=n)
    shared_mixing = np.eye(d) + rng.uniform(0, 1.5) * rng.random(d) + rng.normal(0, 0.3, (d, d))
    X = np.empty((n, d))
    for group, mean in enumerate(sample_log_uniform(rng, 1, 6) * means):
        is_member = labels == group
        mixing = shared_mixing * np.exp(rng.uniform(0, 0.4) * rng.normal(size=d))
        X[is_member] = mean + rng.normal(size=(is_member.sum(), d)) @ mixing / mixing.std() / 2
    if rng.random() < 0.3:
        X = np.exp(standardize(X) * rng.uniform(0.1, 0.7))
    return X, d


def sample_compositions(rng, n, d):
    """Proportions that are mixed from d + 1 sources, and measured with a relative error."""
    n_columns = sample_log_uniform_integer(rng, 3 * d + 4, 10 * d + 40)
    sources = rng.dirichlet(np.full(n_columns, sample_log_uniform(rng, 0.3, 4)), d + 1) + 1e-4
    X = rng.dirichlet(np.full(d + 1, sample_log_uniform(rng, 0.5, 5)), n) @ sources
    max_error = min(compute_weakest_factor_std(X / X.mean(axis=0), d) * 0.4, 0.3)
    X *= np.exp(max_error * sample_log_uniform(rng, 0.03, 1) * rng.normal(size=X.shape))
    return X / X.sum(axis=1, keepdims=True), d


def sample_mixed_scale_columns(rng, n, d):
    """Independent columns of two to four types, each type with its own distribution and scale."""
    d = max(d, 2)
    column_types = [(rng.choice(COLUMN_DISTRIBUTIONS), 10 ** rng.uniform(-4, 2)) for _ in range(4)]
    columns = []
    for type_index in rng.integers(rng.integers(2, 5), size=d):
        sample_column, scale = column_types[type_index]
        columns.append(scale * rng.uniform(0.5, 2) * sample_column(rng, n))
    return np.transpose(columns), d


def sample_lognormal_factors(rng, n, d):
    """Multiplicative factors and noise, as in concentrations and prices."""
    X = sample_factor_model(rng, n, d, _sample_column_count(rng, d), max_effect_ratio=5)
    log_std = sample_log_uniform(rng, 0.2, 1.2) * rng.uniform(0.5, 1, X.shape[1])
    return np.exp(log_std * X / X.std(axis=0)), d


def _sample_dithered_categories(rng, n):
    n_levels = rng.integers(2, 8)
    return rng.choice(n_levels, n, p=rng.dirichlet(np.full(n_levels, 3))) + rng.random(n)


COLUMN_DISTRIBUTIONS = [
    lambda rng, n: rng.random(n),
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.lognormal(0, sample_log_uniform(rng, 0.3, 2), n),
    lambda rng, n: rng.exponential(size=n),
    lambda rng, n: sample_log_uniform(rng, 1, sample_log_uniform(rng, 10, 1e4), n),
    lambda rng, n: rng.standard_t(4, n),
    _sample_dithered_categories,
    lambda rng, n: rng.random(n),
]


def sample_independent_columns(rng, n, d):
    """Each column is a dimension. Sums of them, or a small factor model, may be appended."""
    if rng.random() >= 0.85:
        d = min(sample_log_uniform_integer(rng, 30, 200), n // 2)
    distributions = COLUMN_DISTRIBUTIONS
    if rng.random() >= 0.5:
        distributions = [rng.choice(distributions)]
    X = np.transpose([standardize(rng.choice(distributions)(rng, n)) for _ in range(d)])
    choice = rng.random()
    if choice < 0.2:
        is_summand = rng.random((d, rng.integers(1, d + 2))) < min(3 / d, 0.7)
        return np.hstack([X, X @ is_summand]), d
    if choice < 0.3 and d <= 4:
        n_factors = rng.integers(1, 5)
        n_columns = rng.integers(4, 7) * n_factors
        indicators = sample_factor_model(rng, n, n_factors, n_columns, max_effect_ratio=1)
        return np.hstack([X, indicators / indicators.std(axis=0)]), d + n_factors
    return X, d


class TableFamily(NamedTuple):
    """A family, its largest d, its relative prior weight, and whether columns may be rescaled."""

    sample: Callable
    max_d: int
    weight: float
    is_rescalable: bool = True


# The names seed the simulations.
TABLES = {
    "factors": TableFamily(sample_factors, max_d=60, weight=6),
    "thin_factors": TableFamily(sample_ill_conditioned_factors, max_d=50, weight=5),
    "questionnaires": TableFamily(sample_questionnaire, max_d=10, weight=3),
    "measurements": TableFamily(sample_grouped_measurements, max_d=8, weight=3),
    "compositions": TableFamily(sample_compositions, max_d=10, weight=1, is_rescalable=False),
    "settings_in_units": TableFamily(
        sample_mixed_scale_columns, max_d=30, weight=1.5, is_rescalable=False
    ),
    "batched_counts": TableFamily(
        counts.sample_counts_with_batch_effects, max_d=6, weight=1.5, is_rescalable=False
    ),
    "amounts": TableFamily(counts.sample_additive_counts, max_d=12, weight=1, is_rescalable=False),
    "correlated_columns": TableFamily(sample_correlated_columns, max_d=20, weight=3),
    "ratings": TableFamily(sample_ratings, max_d=15, weight=3, is_rescalable=False),
    "skewed_factors": TableFamily(sample_lognormal_factors, max_d=15, weight=1),
    "independent_columns": TableFamily(sample_independent_columns, max_d=30, weight=3),
    "counts": TableFamily(counts.sample_counts, max_d=25, weight=5, is_rescalable=False),
}
