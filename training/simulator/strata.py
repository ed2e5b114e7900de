"""The prior over noisy data sets of one to three strata, with each row's dimension.

The strata are either independent shapes in one space, or one mechanism's output with different
latent variables held constant. They lie apart, touch, cross or are nested.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from training.simulator import distortions
from training.simulator.flat_shapes import sample_latent_variables
from training.simulator.mechanisms import MECHANISMS
from training.simulator.no_manifold import NO_MANIFOLD_FAMILIES, sample_decaying_latent_variables
from training.simulator.noise import add_noise, estimate_min_signal_std
from training.simulator.primitives import sample_log_uniform, sample_weights, standardize
from training.simulator.prior import sample_distorted_shape
from training.simulator.shapes import FAMILIES, sample_fractal

# The relative frequency of the dimensions 1 to 16.
DIMENSION_WEIGHTS = np.array([10, 12, 12, 11, 10, 8, 6, 5, 3, 2, 1.5, 1.5, 1, 1, 1, 1])
COMMON_SHAPES = (
    *("gaussian", "gaussian", "cube", "cube", "cube", "ball", "sphere", "sphere", "torus"),
    *("waves", "waves", "surface", "simplex", "skewed", "curves", "rolls", "chains", "clusters"),
    "product",
)
MIN_STRATUM_ROWS = 50
MAX_COLUMNS = 200
JACOBIAN_POINT_COUNT = 5
JACOBIAN_STEP = 0.02
# A latent variable with a smaller fraction of the strongest one's effect is not identifiable.
MIN_RELATIVE_SINGULAR_VALUE = 0.02
MIN_COUNT_SIGNAL_TO_NOISE = 1.8


class UnidentifiableDrawError(Exception):
    """The draw has a stratum whose dimension no method could tell."""


class Stratum(NamedTuple):
    """Noise-free rows, their dimension, and their standard deviation along the thinnest axis."""

    rows: np.ndarray
    d: int
    min_extent: float


class StratifiedDraw(NamedTuple):
    """`row_dimensions` is 0 for rows with no single integer dimension."""

    X: np.ndarray
    row_dimensions: np.ndarray
    is_counts: bool = False


def draw_strata(rng, stratum_count=None, min_row_count=150):
    """Draw a data set. By default it may have any number of strata, or no manifold."""
    while True:
        lowest_row_count = rng.choice([min_row_count, max(min_row_count, 700)], p=[0.25, 0.75])
        row_count = int(sample_log_uniform(rng, lowest_row_count, 3000))
        if stratum_count is None and rng.random() < 0.08:
            return _draw_without_dimension(rng, min(row_count, 1500))
        count = stratum_count or rng.choice([1, 2, 3], p=[0.3, 0.48, 0.22])
        try:
            return _draw_manifolds(rng, max(row_count, 2 * MIN_STRATUM_ROWS * count), count)
        except UnidentifiableDrawError:
            continue


def _draw_without_dimension(rng, row_count):
    if rng.random() < 0.15:
        X, d = sample_fractal(rng, row_count, rng.integers(1, 4))
        return StratifiedDraw(X, np.full(len(X), 0 if d % 1 else int(d)))
    samplers = [family.sample for family in NO_MANIFOLD_FAMILIES.values()]
    X = rng.choice([*samplers, sample_decaying_latent_variables])(rng, row_count)
    if rng.random() < 0.35:
        X = distortions.project_onto_principal_axes(rng, X)[:, : rng.choice([10, 20, 30, 50])]
    return StratifiedDraw(np.asarray(X, float)[:, :600], np.zeros(len(X), int))


def _draw_manifolds(rng, row_count, stratum_count):
    fractions = rng.dirichlet(np.full(stratum_count, rng.choice([1.5, 8])))
    spare_row_count = row_count - MIN_STRATUM_ROWS * stratum_count
    sizes = MIN_STRATUM_ROWS + rng.multinomial(spare_row_count, fractions)
    dimensions = _draw_dimensions(rng, stratum_count)
    kind = rng.random()
    if kind < 0.2:
        strata = _apply_mechanism(rng, map_smoothly, sizes, dimensions)
    elif kind < 0.5:
        strata = _apply_mechanism(rng, _choose_mechanism(rng, max(dimensions)), sizes, dimensions)
    else:
        strata = _arrange_shapes(rng, sizes, dimensions)
    if len({stratum.d for stratum in strata}) < stratum_count:
        raise UnidentifiableDrawError
    is_counts = rng.random() < 0.2
    X = _draw_counts(rng, strata) if is_counts else _add_noise(rng, strata)
    if not np.isfinite(X).all():
        raise UnidentifiableDrawError
    row_dimensions = np.concatenate([np.full(len(each.rows), each.d) for each in strata])
    return StratifiedDraw(X, row_dimensions, is_counts)


def _draw_dimensions(rng, count):
    """Return `count` distinct dimensions, which are often adjacent."""
    probabilities = DIMENSION_WEIGHTS / DIMENSION_WEIGHTS.sum()
    dimensions = []
    while len(dimensions) < count:
        d = int(rng.choice(len(probabilities), p=probabilities)) + 1
        if dimensions and rng.random() < 0.3:
            d = max(dimensions[0] + int(rng.choice([-1, 1])), 1)
        if d not in dimensions:
            dimensions.append(d)
    return dimensions


def _choose_mechanism(rng, d):
    """Return a mechanism that can show `d` latent variables."""
    frequencies = {
        mechanism.apply: mechanism.weight
        for mechanism in MECHANISMS.values()
        if mechanism.max_d >= d
    }
    probabilities = np.array(list(frequencies.values())) / sum(frequencies.values())
    return rng.choice(list(frequencies), p=probabilities)


def map_smoothly(rng, Z):
    """A mechanism that is linear, a product of circles, or linear with sinusoidal columns."""
    d = Z.shape[1]
    kind = rng.random()
    if kind < 0.25:
        X = Z
    elif kind < 0.45:
        angles = Z * sample_log_uniform(rng, 1, 3.2)
        X = np.hstack([np.cos(angles), np.sin(angles)])
    else:
        wave_count = int(sample_log_uniform(rng, 2, 4 * d + 8))
        phases = Z @ sample_weights(rng, d, wave_count) * sample_log_uniform(rng, 0.7, 2.5)
        waves = np.sin(phases + rng.uniform(0, 7, wave_count))
        X = np.hstack([Z, sample_log_uniform(rng, 0.2, 1.5) * waves])
    mixing = sample_weights(rng, X.shape[1], X.shape[1] + int(sample_log_uniform(rng, 2, 100)))
    if rng.random() < 0.7:
        mixing = np.linalg.qr(mixing.T).Q.T
    return X @ mixing


def _draw_latent_variables(rng, sizes, dimensions):
    """Return each stratum's points in one latent space, with the surplus variables constant."""
    max_d = max(dimensions)
    layout = rng.choice(["nested", "face", "sequence", "apart"])
    is_uniform = rng.random() < 0.7
    effect_sizes = rng.choice([1.0, 2.0, 5.0]) ** -rng.random(max_d)
    latent_sets = []
    for index, (size, d) in enumerate(zip(sizes, dimensions, strict=True)):
        if is_uniform:
            Z = rng.uniform(-1, 1, (size, max_d))
        else:
            Z = sample_latent_variables(rng, size, max_d).clip(-4, 4) / 2
        constant_columns = np.arange(d, max_d)
        if layout != "sequence" and rng.random() < 0.4:
            constant_columns = rng.permutation(max_d)[d:]
        constants = {
            "nested": rng.uniform(-0.5, 0.5, max_d - d),
            "face": -1,
            "sequence": 0,
            "apart": rng.choice([-1.5, 1.5], max_d - d),
        }
        Z[:, constant_columns] = constants[layout]
        if layout == "sequence":
            Z[:, 0] = (rng.random(size) + index) * 3 / len(sizes) - 1.5
        latent_sets.append(Z * effect_sizes)
    return latent_sets


def _apply_mechanism(rng, mechanism, sizes, dimensions):
    """Return the strata that `mechanism` generates, after checking their Jacobians' ranks."""
    latent_sets = _draw_latent_variables(rng, sizes, dimensions)
    max_d = max(dimensions)
    perturbed_sets = []
    for Z in latent_sets:
        steps = JACOBIAN_STEP * np.diag(Z.std(axis=0))
        centers = Z[:JACOBIAN_POINT_COUNT, None]
        perturbed_sets.append(np.reshape([centers + steps, centers - steps], (-1, max_d)))
    outputs = np.asarray(mechanism(rng, np.vstack([*latent_sets, *perturbed_sets])), float)
    if outputs.shape[1] > MAX_COLUMNS:
        outputs = outputs @ sample_weights(rng, outputs.shape[1], MAX_COLUMNS)
    *row_sets, perturbed = np.split(outputs, np.cumsum(sizes))
    perturbed = perturbed.reshape(len(sizes), 2, JACOBIAN_POINT_COUNT, max_d, -1)

    strata = []
    for rows, d, (above, below) in zip(row_sets, dimensions, perturbed, strict=True):
        jacobians = (above - below) / (2 * JACOBIAN_STEP)
        singular_values = np.median(np.linalg.svd(jacobians, compute_uv=False), axis=0)
        min_singular_value = MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
        if (singular_values > min_singular_value).sum() < d:
            raise UnidentifiableDrawError
        min_extent = min(singular_values[d - 1], estimate_min_signal_std(rng, rows, d))
        strata.append(Stratum(rows, d, min_extent))
    return strata


def _draw_shape(rng, size, d):
    """Return standardized rows of one manifold, and its dimension, which is near `d`."""
    row_count = max(size, 100)
    kind = rng.random()
    if kind < 0.22:
        (stratum,) = _apply_mechanism(rng, _choose_mechanism(rng, d), [row_count], [d])
        X = distortions.project_onto_principal_axes(rng, stratum.rows, 40)[:, :40]
    elif kind < 0.36:
        Z = sample_latent_variables(rng, row_count, d)
        wave_count = int(sample_log_uniform(rng, d + 2, 40))
        phases = Z @ sample_weights(rng, d, wave_count) * sample_log_uniform(rng, 0.3, 1.5)
        X = np.sin(phases + rng.uniform(0, 7, wave_count))
        if rng.random() < 0.6:
            X = np.hstack([Z * sample_log_uniform(rng, 0.3, 2), X])
    elif kind < 0.72:
        X, d = FAMILIES[rng.choice(COMMON_SHAPES)](rng, row_count, d)
        if rng.random() < 0.4:
            X = distortions.apply_linear_map(rng, standardize(X))
    else:
        family_names = [name for name in FAMILIES if name != "fractal"]
        X, d = sample_distorted_shape(rng, row_count, rng.choice(family_names), d)
    if X.shape[1] > 120:
        X = X @ sample_weights(rng, X.shape[1], 120)
    return standardize(rng.permutation(X)[:size]), int(d)


def _arrange_shapes(rng, sizes, dimensions):
    """Return independent shapes that share a subspace, at random offsets and orientations."""
    drawn = [_draw_shape(rng, size, d) for size, d in zip(sizes, dimensions, strict=True)]
    max_width = max(X.shape[1] for X, _ in drawn)
    column_count = max_width + int(sample_log_uniform(rng, 1, rng.choice([8, 40, 200])))
    rank = min(column_count, max_width + int(sample_log_uniform(rng, 1, 2 * max_width + 2)) - 1)
    separation = rng.choice([0, sample_log_uniform(rng, 0.3, 3), sample_log_uniform(rng, 1.5, 12)])
    is_aligned = rng.random() < 0.35
    embedding = sample_weights(rng, rank, max(column_count, rank + 2))
    kind = rng.random()
    if kind < 0.5:
        embedding = np.linalg.qr(embedding.T).Q.T
    elif kind < 0.75:
        embedding = np.eye(rank, column_count)

    strata = []
    for X, d in drawn:
        total_variance = rng.choice([d, 3], p=[0.7, 0.3])
        X = X * sample_log_uniform(rng, 0.6, 1.6) * np.sqrt(total_variance / X.shape[1])
        X = np.pad(X, [(0, 0), (0, rank - X.shape[1])])
        if not is_aligned:
            X = X @ np.linalg.qr(rng.normal(size=(rank, rank))).Q
        rows = (X + separation * rng.normal(size=rank) / np.sqrt(rank)) @ embedding
        strata.append(Stratum(rows, d, estimate_min_signal_std(rng, rows, d)))
    return strata


def _add_noise(rng, strata):
    """Return the rows with noise, which may differ between columns, strata and regions."""
    X = np.vstack([stratum.rows for stratum in strata])
    max_d = max(stratum.d for stratum in strata)
    min_extent = min(stratum.min_extent for stratum in strata)
    kind = rng.random()
    if kind < 0.1 or X.shape[1] <= max_d:
        return X + 1e-9 * X.std() * rng.normal(size=X.shape)
    if kind < 0.35:
        noise = add_noise(rng, X, max_d, min_extent) - X
    else:
        # Noise in few axes looks like low-variance dimensions, unless it is much smaller.
        max_std = min_extent * np.interp(X.shape[1] - max_d, [1, 5, 30], [0.25, 0.38, 0.55])
        noise = (
            max_std
            * sample_log_uniform(rng, rng.choice([0.03, 0.25]), 1)
            * rng.normal(size=X.shape)
        )
    if rng.random() < 0.25:
        factors = [
            sample_log_uniform(rng, 0.25, 1) * min(stratum.min_extent / min_extent, 3)
            for stratum in strata
        ]
        noise *= np.repeat(factors, [len(stratum.rows) for stratum in strata])[:, None]
    if rng.random() < 0.2:
        position = standardize(X @ rng.normal(size=X.shape[1])) * rng.choice([2, 10])
        noise *= sample_log_uniform(rng, 1.5, 8) ** -special.expit(position)[:, None]
    if rng.random() < 0.06:  # Imputed entries are noisier than observed ones.
        noise *= np.where(rng.random(X.shape) < sample_log_uniform(rng, 0.02, 0.2), 1.7, 1)
    if rng.random() < 0.05:
        is_outlier = rng.random((len(X), 1)) < sample_log_uniform(rng, 0.002, 0.02)
        noise += is_outlier * X.std(axis=0).mean() * rng.normal(size=X.shape)
    column_stds = X.std(axis=0)
    if rng.random() < 0.12 and column_stds.min() > 3 * noise.std():
        return (X + noise) / column_stds
    return X + noise


def _draw_counts(rng, strata):
    """Return negative binomial counts whose rates are a monotone function of the rows."""
    X = standardize(np.vstack([stratum.rows for stratum in strata]))
    column_count = int(sample_log_uniform(rng, 30, 400))
    predictor = standardize(X @ sample_weights(rng, X.shape[1], column_count))
    predictor = (predictor * sample_log_uniform(rng, 0.3, 1.2)).clip(-5, 4)
    predictor += rng.uniform(0, 1.2) * rng.normal(size=column_count)
    rates = np.exp(predictor) if rng.random() < 0.7 else np.logaddexp(0, 2 * predictor)
    rates /= rates.mean(axis=1, keepdims=True) if rng.random() < 0.5 else rates.mean()
    rates *= sample_log_uniform(rng, 0.7, 100)
    shape = rng.choice([1e6, sample_log_uniform(rng, 5, 60)])

    # On this scale the noise has unit variance.
    stabilized = 2 * np.sqrt(shape) * np.arcsinh(np.sqrt(rates / shape))
    boundaries = np.cumsum([len(stratum.rows) for stratum in strata])[:-1]
    for rows, stratum in zip(np.split(stabilized, boundaries), strata, strict=True):
        if estimate_min_signal_std(rng, rows, stratum.d) < MIN_COUNT_SIGNAL_TO_NOISE:
            raise UnidentifiableDrawError
    log_library_size_std = rng.choice([0, 1, 1]) * rng.uniform(0.1, 0.6)
    library_sizes = np.exp(log_library_size_std * rng.normal(size=(len(X), 1)))
    overdispersion = rng.gamma(shape, 1 / shape, rates.shape)
    return rng.poisson(rates * library_sizes * overdispersion).astype(float)
