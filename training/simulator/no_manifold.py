"""Data with no single dimension: a decaying spectrum without an eigengap.

Each family takes (rng, n), and returns the points.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from training.simulator.counts import observe_counts
from training.simulator.factor_models import sample_table_shape
from training.simulator.mechanisms import MECHANISMS
from training.simulator.primitives import (
    MAX_ENTRIES,
    apply_relu,
    normalize_rows,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_orthonormal_columns,
    sample_weights,
    standardize,
)


def _sample_decaying_coordinates(rng, n, n_columns):
    """Return coordinates whose variances decay as a power law, perhaps with a cutoff."""
    ranks = np.arange(n_columns) + sample_log_uniform(rng, 0.5, 8).clip(1)
    scales = ranks ** -sample_log_uniform(rng, 0.25, 1.8)
    if rng.random() < 0.3:
        scales *= np.exp(-ranks / n_columns * rng.uniform(0, 4))
    # The last coordinate must have a low variance, or the spectrum's end would be an eigengap.
    scales *= np.minimum(1, 0.08 * scales[0] / scales[-1]) ** (np.arange(n_columns) / n_columns)
    if rng.random() < 0.15:  # One dominant common mode.
        scales[0] *= sample_log_uniform(rng, 1, 10)
    sample_values = rng.normal if rng.random() < 0.7 else rng.laplace
    return standardize(sample_values(size=(n, n_columns)) * scales)


def _sample_column_count(rng):
    return sample_log_uniform_integer(rng, 30, 450)


def _rotate_randomly(rng, X):
    """Rotate `X`, except in 30% of the draws, which resemble principal components."""
    if rng.random() < 0.3:
        return X
    return X @ sample_orthonormal_columns(rng, X.shape[1], X.shape[1])


def sample_power_law(rng, n):
    X = _sample_decaying_coordinates(rng, n, _sample_column_count(rng))
    row_scales = np.exp(rng.choice([0, rng.uniform(0, 0.4)]) * rng.normal(size=(n, 1)))
    return _rotate_randomly(rng, X * row_scales)


def sample_classes(rng, n):
    """Classes of unequal size, each with a decaying spectrum along its own order of the axes."""
    n_columns = _sample_column_count(rng)
    n_classes = sample_log_uniform_integer(rng, 3, 60)
    proportions = rng.dirichlet(np.full(n_classes, sample_log_uniform(rng, 0.3, 10)))
    means = _sample_decaying_coordinates(rng, n_classes, n_columns) * sample_log_uniform(
        rng, 0.3, 2
    )
    X = _sample_decaying_coordinates(rng, n, n_columns)
    labels = rng.choice(n_classes, n, p=proportions)
    log_rank_std = sample_log_uniform(rng, 0.1, 2)
    log_scale_std = rng.uniform(0, 0.5)
    log_ranks = np.log(np.arange(n_columns) + 2)
    for label in range(n_classes):
        is_member = labels == label
        order = np.argsort(log_ranks + log_rank_std * rng.normal(size=n_columns))
        X[is_member] = X[is_member][:, order] * np.exp(log_scale_std * rng.normal())
    return _rotate_randomly(rng, X + means[labels])


def sample_activations(rng, n):
    """Data with a decaying spectrum, passed through one or two random layers."""
    X = rng.choice([sample_power_law, sample_classes])(rng, n)
    for _ in range(rng.integers(1, 3)):
        weights = sample_weights(rng, X.shape[1], _sample_column_count(rng))
        X = standardize(X) @ weights * rng.uniform(0.7, 2)
        activation = rng.choice([np.tanh, apply_relu])
        X = activation(X - rng.uniform(0, 1))
    return normalize_rows(X + 1e-3) if rng.random() < 0.3 else X


def sample_text_embeddings(rng, n):
    """The mean vectors of words that are drawn by topic from a long-tailed vocabulary."""
    n_words = sample_log_uniform_integer(rng, 400, 3000)
    n_topics = sample_log_uniform_integer(rng, 3, 60)
    word_vectors = _sample_decaying_coordinates(rng, n_words, _sample_column_count(rng))
    frequencies = np.exp(rng.uniform(0.5, 2.5) * rng.normal(size=(n_topics, n_words)))
    frequencies /= (np.arange(n_words) + 3) ** rng.uniform(0.6, 1.2)
    # Adding its index to each topic's CDF lets one search sample from all the topics.
    cdfs = frequencies.cumsum(axis=1) / frequencies.sum(axis=1, keepdims=True)
    stacked_cdf = (cdfs + np.arange(n_topics)[:, None]).ravel()

    max_length = sample_log_uniform_integer(rng, 6, 30)
    topics = rng.integers(n_topics, size=n)
    lengths = rng.integers(2, max_length + 1, n)
    X = np.zeros((n, word_vectors.shape[1]))
    for position in range(max_length):
        words = np.searchsorted(stacked_cdf, topics + rng.random(n)) % n_words
        X += word_vectors[words] * (position < lengths)[:, None]
    X = X / lengths[:, None] + 0.02 * rng.normal(size=X.shape)
    if rng.random() < 0.5:
        X = normalize_rows(X)
    return _rotate_randomly(rng, X)


def sample_lineages(rng, n):
    """Each row inherits a random fraction of its variance from up to three earlier rows."""
    n_columns = sample_log_uniform_integer(rng, 60, 600)
    X = rng.normal(size=(n, n_columns)) * (np.arange(n_columns) + 5) ** -rng.uniform(0.1, 0.8)
    heritabilities = rng.beta(sample_log_uniform(rng, 0.7, 4), sample_log_uniform(rng, 0.8, 5), n)
    n_parents = rng.integers(1, 4)
    relative_positions = rng.random((n, n_parents)) ** rng.uniform(1, 2)
    parents = (relative_positions * np.arange(n)[:, None]).astype(int)
    for row in range(1, n):
        inherited = X[parents[row]].sum(axis=0) / np.sqrt(n_parents)
        inherited *= np.linalg.norm(X[row]) / np.linalg.norm(inherited)
        X[row] = (
            np.sqrt(heritabilities[row]) * inherited + np.sqrt(1 - heritabilities[row]) * X[row]
        )
    if rng.random() < 0.6:
        X = normalize_rows(X)
    return _rotate_randomly(rng, X)


def sample_pen_strokes(rng, n):
    """Images of strokes that deviate from a few templates at every wavelength."""
    side = rng.integers(8, 25)
    n_templates = rng.integers(1, 15)
    frequencies = np.arange(24)
    modes = np.cos(np.pi * frequencies[:, None] * np.linspace(0, 1, 64))
    modes /= (1 + frequencies[:, None]) ** rng.uniform(0.9, 1.6)
    template_scales = np.where(frequencies < 6, np.minimum(frequencies, 3), 0)
    templates = rng.normal(size=(n_templates, 2, len(modes))) * template_scales / 2
    deviations = sample_log_uniform(rng, 0.15, 0.7) * rng.normal(size=(n, 2, len(modes)))
    paths = (templates[rng.integers(n_templates, size=n)] + deviations) @ modes
    paths = np.tanh(paths / paths.std() / 2) * (side - 1) / 2 + (side - 1) / 2

    pen_widths = sample_log_uniform(rng, 0.5, 1.2) * np.exp(0.15 * rng.normal(size=(n, 1, 1, 1)))
    squared_offsets = ((np.arange(side) - paths[..., None]) / pen_widths) ** 2
    profiles = np.exp(-squared_offsets.astype(np.float32) / 2)  # (image, axis, path point, pixel)
    images = (profiles[:, 0].mT @ profiles[:, 1]).reshape(n, -1)
    return np.tanh(images / sample_log_uniform(rng, 1.5, 6)).astype(float)


def sample_thumbnails(rng, n):
    """Pen strokes in so few pixels and gray levels that their spectrum is short."""
    X = sample_pen_strokes(rng, min(max(n, 200), 2000))
    side = round(X.shape[1] ** 0.5)
    new_side = rng.integers(6, 11)
    margin = rng.uniform(0, 0.2) * side
    offsets = np.linspace(margin, side - 1 - margin, new_side)[:, None] - np.arange(side)
    pooling = np.exp(-((2 * offsets * new_side / side) ** 2))
    X = (pooling @ X.reshape(-1, side, side) @ pooling.T).reshape(len(X), -1)
    X = (X / np.quantile(X, rng.uniform(0.8, 0.98)) - rng.uniform(0, 0.3)).clip(0, 1)
    n_levels = sample_log_uniform_integer(rng, 8, 256)
    return np.unique(np.round(X * n_levels), axis=0) / n_levels


def sample_rough_curves(rng, n):
    """Random walks, or noise at several wavelengths that may be saturated or rectified."""
    noise = rng.normal(size=(n, _sample_column_count(rng)))
    if rng.random() < 0.4:
        return noise.cumsum(axis=1)
    X = 0
    for width in (1, 3, 9, 27):
        X = X + ndimage.uniform_filter1d(noise, width) * width ** rng.uniform(0.5, 1)
    return rng.choice([np.positive, np.tanh, np.abs])(standardize(X))


def sample_random_fields(rng, n):
    """Gaussian random curves or images of any roughness, perhaps binarized or exponentiated."""
    if rng.random() < 0.45:
        n_axes = 1
        side = _sample_column_count(rng)
    else:
        n_axes = 2
        side = rng.integers(8, 23)
    period = int(side * rng.choice([1, 1.5]))
    frequency_grids = np.meshgrid(*[np.fft.fftfreq(period, 1 / period)] * n_axes)
    frequencies = np.sqrt(sum(grid**2 for grid in frequency_grids))
    power = (frequencies**2 + sample_log_uniform(rng, 0.1, 5) ** 2) ** -rng.uniform(0.35, 2.3)
    power.flat[0] *= rng.choice([0, 1, 1])
    amplitudes = np.sqrt(power, dtype=np.float32)

    noise = rng.standard_normal((n, *amplitudes.shape), np.float32)
    axes = range(1, 1 + n_axes)
    fields = fft.ifftn(fft.fftn(noise, axes=axes) * amplitudes, axes=axes).real
    X = standardize(fields[:, :side][..., :side].reshape(n, -1).astype(float))
    choice = rng.random()
    if choice < 0.25:  # Spins, which may have a net magnetization.
        magnetization = rng.choice([0, rng.uniform(0, 1.5)]) * rng.choice([-1, 1], (n, 1))
        X = np.sign(X + magnetization + rng.uniform(0, 0.7) * rng.normal(size=X.shape))
        return X + rng.choice([0.001, 1]) * rng.uniform(-1, 1, X.shape)
    if choice < 0.4:
        return np.exp(rng.uniform(0.3, 1.3) * X)
    return X


def sample_smooth_functions(rng, n):
    """Variances that decay exponentially, down to rounding error or a low noise floor."""
    n_columns = _sample_column_count(rng)
    decay = (np.arange(n_columns) / sample_log_uniform(rng, 1.5, 15)) ** rng.uniform(0.6, 1.5)
    X = rng.normal(size=(n, n_columns)) * np.exp(-decay) @ sample_weights(rng, n_columns, n_columns)
    return standardize(X) + sample_log_uniform(rng, 1e-7, 0.02) * rng.normal(size=X.shape)


def sample_clutter(rng, n):
    """Many peaks or disks at random positions, which add up or occlude each other."""
    side = _sample_column_count(rng) if rng.random() < 0.5 else rng.integers(8, 20)
    n_axes = 1 if side >= 20 else 2
    grids = np.meshgrid(*[np.linspace(0, 1, side, dtype=np.float32)] * n_axes)
    is_opaque = rng.random() < 0.5
    max_radius = sample_log_uniform(rng, 0.03, 0.6) * n_axes / 2
    X = 0
    for _ in range(rng.integers(25, 50)):
        squared_distances = sum(
            (grid.ravel() - rng.random((n, 1), np.float32)) ** 2 for grid in grids
        )
        radii = sample_log_uniform(rng, max_radius / 5, max_radius, (n, 1)).astype(np.float32)
        coverage = (1.5 - squared_distances / radii**2).clip(0, 1)
        if is_opaque:
            X = X * (1 - coverage)
        X = X + coverage * rng.random((n, 1), np.float32)
    return X + 1e-3 * rng.normal(size=X.shape)


def sample_word_counts(rng, n):
    """Raw or normalized counts, from many topics of decaying importance."""
    n, n_columns = sample_table_shape(rng, n, sample_log_uniform_integer(rng, 100, 700))
    if rng.random() < 0.5:
        n_topics = min(n_columns // 2, 300)
        scores = _sample_decaying_coordinates(rng, n, n_topics)
        effects = standardize(scores @ sample_weights(rng, n_topics, n_columns))
        abundances = np.exp(rng.uniform(0.5, 1.5) * effects.clip(-5, 5))
    else:
        topic_weights = np.arange(1, rng.integers(60, 200)) ** -rng.uniform(0.5, 1.2)
        n_topics = len(topic_weights)
        topics = np.exp(rng.uniform(1, 2.5) * rng.normal(size=(n_topics, n_columns)))
        amounts = rng.gamma(sample_log_uniform(rng, 0.3, 3) * topic_weights, size=(n, n_topics))
        abundances = (amounts + 1e-6) @ topics
    baselines = np.exp(rng.uniform(0.3, 1.5) * rng.normal(size=n_columns))
    return observe_counts(rng, abundances * baselines).X


def sample_tree(rng, n):
    """Hierarchical clusters, with 12 levels of binary splits."""
    n_levels = 12
    n_columns = _sample_column_count(rng)
    scale_ratio = rng.uniform(0.5, 1)
    labels = np.zeros(n, dtype=int)
    X = 0
    for level in range(n_levels):
        is_right_child = rng.random(n) < rng.uniform(0.2, 0.8, labels.max() + 1)[labels]
        labels = np.unique_inverse(2 * labels + is_right_child).inverse_indices
        X = X + scale_ratio**level * rng.normal(size=(labels.max() + 1, n_columns))[labels]
    return X + scale_ratio**n_levels * rng.normal(size=X.shape)


def sample_decaying_latent_variables(rng, n):
    """A mechanism applied to many latent variables of decaying scale, in one or more classes."""
    n = min(n, 2500)
    name = rng.choice(["links", "links", "kernels", "decoder", "warped"])
    n_latent = 24 if name == "warped" else rng.integers(30, 60)
    scales = (1 + np.arange(n_latent) / sample_log_uniform(rng, 1, 5)) ** -rng.uniform(0.5, 1.3)
    Z = rng.normal(size=(n, n_latent))
    n_classes = rng.choice([1, 3, 10, 30])
    labels = rng.integers(n_classes, size=n)
    for label in range(n_classes):
        is_member = labels == label
        order = np.argsort(np.log(np.arange(n_latent) + 2) + rng.normal(0, 0.7, n_latent))
        Z[is_member] = Z[is_member] * scales[order] + rng.normal(size=n_latent) * scales**0.5
    return MECHANISMS[name].apply(rng, standardize(Z) * rng.uniform(0.3, 0.8))


def sample_cell_types(rng, n):
    """Sparse counts of hierarchical cell types, each with a decaying spectrum."""
    n = min(n, sample_log_uniform_integer(rng, 300, 1200))
    n_columns = sample_log_uniform_integer(rng, 500, MAX_ENTRIES / n)
    Z = rng.choice([sample_tree, sample_classes])(rng, n)
    is_nonzero = rng.random((Z.shape[1], n_columns)) < sample_log_uniform(rng, 0.02, 0.5)
    effects = standardize(standardize(Z) @ (is_nonzero * rng.normal(size=is_nonzero.shape)))
    log_baselines = rng.uniform(1, 2) * rng.normal(size=n_columns)
    abundances = np.exp(log_baselines + rng.uniform(0.4, 1.2) * effects.clip(-5, 5))
    return observe_counts(rng, abundances).X


def sample_large_data_set(rng, n):
    """Ignore `n` and draw 2,500 to 7,000 rows, so that size is no evidence of a manifold."""
    name = rng.choice(list(NO_MANIFOLD_FAMILIES) + ["scribbles"] * 5)
    return NO_MANIFOLD_FAMILIES[name].sample(rng, sample_log_uniform_integer(rng, 2500, 7000))


class NoManifoldFamily(NamedTuple):
    """A family and its relative prior weight."""

    sample: Callable
    weight: float


# The names seed the simulations, and their order determines random choices among them.
NO_MANIFOLD_FAMILIES = {
    "power_law": NoManifoldFamily(sample_power_law, weight=4),
    "classes": NoManifoldFamily(sample_classes, weight=3),
    "activations": NoManifoldFamily(sample_activations, weight=3),
    "texts": NoManifoldFamily(sample_text_embeddings, weight=1),
    "scribbles": NoManifoldFamily(sample_pen_strokes, weight=3),
    "rough_fields": NoManifoldFamily(sample_rough_curves, weight=1),
    "lineages": NoManifoldFamily(sample_lineages, weight=1),
    "fields": NoManifoldFamily(sample_random_fields, weight=5),
    "smooth_functions": NoManifoldFamily(sample_smooth_functions, weight=1),
    "clutter": NoManifoldFamily(sample_clutter, weight=1.5),
    "word_counts": NoManifoldFamily(sample_word_counts, weight=3),
    "trees": NoManifoldFamily(sample_tree, weight=2),
}
