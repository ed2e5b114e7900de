"""The prior over data sets: a family, a size, a dimension, and then distortions and noise."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from training.simulator import distortions, no_manifold
from training.simulator.embedded_shapes import sample_coil
from training.simulator.flat_shapes import sample_blobs
from training.simulator.latent_variables import (
    sample_factorial_design,
    sample_mechanism_output,
    sample_rough_map,
)
from training.simulator.mechanisms import MECHANISMS
from training.simulator.noise import add_noise, estimate_min_signal_std
from training.simulator.primitives import (
    MAX_ENTRIES,
    append_zero_columns,
    sample_log_uniform,
    sample_log_uniform_integer,
    standardize,
)
from training.simulator.shapes import FAMILIES
from training.simulator.tables import TABLES

# The row count is log-uniform within one of these bins. Large samples are rare, because they are
# expensive and the summaries change slowly with the row count.
ROW_COUNT_BIN_EDGES = (100, 300, 1000, 3000, 10_000, 20_000)
ROW_COUNT_BIN_PROBABILITIES = (0.12, 0.39, 0.43, 0.05, 0.01)

# Prior weights of the shapes, by name. A distorted shape that is not listed has the weight 1.
DISTORTED_SHAPE_WEIGHTS = {
    "fractal": 4,
    "swirls": 4,
    "network": 3,
    "orbits": 3,
    "surface": 3,
    "rolls": 3,
    "cube": 2,
    "product": 2,
    "waves": 2,
    "sphere": 2,
    "low_rank": 2,
    "clusters": 2,
    "curves": 2,
}
HIGH_DIMENSIONAL_SHAPE_WEIGHTS = {
    "gaussian": 0.5,
    "cube": 1,
    "ball": 0.5,
    "simplex": 0.5,
    "skewed": 0.5,
    "sphere": 0.5,
    "surface": 0.5,
    "waves": 0.5,
}
CURVED_SHAPE_WEIGHTS = {
    "orbits": 3,
    "swirls": 2.5,
    "low_rank": 2,
    "surface": 1.5,
    "product": 1.5,
    "frames": 1,
    "projective": 1,
    "harmonics": 1,
    "curves": 1,
    "graph": 1,
    "chains": 1,
}
TEXTBOOK_SHAPE_WEIGHTS = {"sphere": 3, "cube": 2.5, "gaussian": 1, "torus": 1, "fractal": 2.5}
TEXTBOOK_SHAPE_MAX_D = {"sphere": 80, "cube": 130, "gaussian": 100, "torus": 20, "fractal": 3}
PCA_SOURCE_NAMES = (
    "factors",
    "counts",
    "links",
    "kernels",
    "tuning",
    "sprites",
    "peaks",
    "activations",
)


class Simulation(NamedTuple):
    """A data set. `d` is infinite for several manifolds, and NaN for no manifold."""

    X: np.ndarray
    d: float
    is_noisy: bool


class PriorFamily(NamedTuple):
    """A relative weight, and a function of (rng, n) that returns the fields of a `Simulation`."""

    weight: float
    sample: Callable


def simulate_data_set(family_name, rng):
    """Draw one data set from the family `PRIOR[family_name]`."""
    bin_index = rng.choice(len(ROW_COUNT_BIN_PROBABILITIES), p=ROW_COUNT_BIN_PROBABILITIES)
    min_rows, max_rows = ROW_COUNT_BIN_EDGES[bin_index : bin_index + 2]
    n = sample_log_uniform_integer(rng, min_rows, max_rows)
    X, d, is_noisy = PRIOR[family_name].sample(rng, n)
    X = X[: int(MAX_ENTRIES / X.shape[1])]
    if not _is_integer_valued(X):
        if rng.random() < 0.1:
            X = distortions.add_rounding_error(rng, X)
        X = distortions.contaminate_rows(rng, X)
    return Simulation(X=X, d=float(d), is_noisy=is_noisy)


def _is_integer_valued(X):
    return not (X % 1).any()


def _sample_dimension(rng, n, max_d, min_d=0.8):
    """Return a log-uniform d of at most n / 4. A third of the draws skip the easy d below 4."""
    min_d = max(min_d, rng.choice([0, 0, min(4, max_d / 2)]))
    return round(sample_log_uniform(rng, min_d, max(min(max_d, n / 4), min_d)))


def sample_distorted_shape(rng, n, name, d):
    """Return points of the shape `FAMILIES[name]` under random distortions, and their dimension."""
    X, d = FAMILIES[name](rng, n, d)
    X = distortions.apply_linear_map(rng, standardize(X))
    if rng.random() < 0.1:
        X = distortions.append_sinusoidal_columns(rng, X)
    if rng.random() < 0.06:
        X = distortions.warp_columns(rng, X)
    if rng.random() < 0.05 and d <= 20:
        X = distortions.append_dominant_columns(rng, X)
    return X, d


def _simulate_shape(rng, n, *, name, min_d=0.8, max_d=60):
    """A distorted shape, which may be embedded in more columns, noisy and rescaled."""
    # Noise would hide the fine structure that gives a fractal its dimension.
    is_noisy = rng.random() < 0.35 and name != "fractal" and min_d < 40
    if is_noisy and rng.random() >= 0.3:
        max_d = 14
    d = _sample_dimension(rng, n, max_d, min_d)
    if d > 20:
        n = min(n, 3000)
    X, d = sample_distorted_shape(rng, n, name, d)

    choice = rng.random()
    is_padded = is_noisy and choice < 0.22
    if is_padded:
        X = append_zero_columns(X, sample_log_uniform_integer(rng, 1, 200))
    elif choice > 0.65 or (is_noisy and X.shape[1] <= d):
        X = distortions.embed_linearly(rng, X)
    if is_noisy:
        X = add_noise(rng, X, d, estimate_min_signal_std(rng, X, d))
    if not is_padded and rng.random() < 0.2:
        X = distortions.rescale_columns(rng, X)
    return X, d, is_noisy


def _simulate_curved_shape(rng, n, *, sample_shape):
    """A noiseless shape of 700 to 3,000 points, whose only difficulty is high curvature."""
    n = sample_log_uniform_integer(rng, 700, 3000)
    X, d = sample_shape(rng, n, round(sample_log_uniform(rng, 3, 36)))
    if rng.random() < 0.12:
        X = distortions.embed_linearly(rng, X)
    return X, d, False


def _simulate_textbook_shape(rng, n, *, sample_shape, max_d):
    """A noiseless, undistorted shape, as users make to test an estimator."""
    X, d = sample_shape(rng, n, round(sample_log_uniform(rng, 1, min(max_d, n / 4))))
    if rng.random() < 0.25:
        X = distortions.embed_linearly(rng, X)
    return X, d, False


def _simulate_rank_deficient_shape(rng, n):
    """A curved shape of 700 to 3,000 points, with duplicated or linearly mixed columns."""
    name = rng.choice([*CURVED_SHAPE_WEIGHTS, "swirls", "swirls", "sphere", "spheres", "rolls"])
    n = sample_log_uniform_integer(rng, 700, 3000)
    X, d = FAMILIES[name](rng, n, round(sample_log_uniform(rng, 3, 24)))
    if rng.random() < 0.4:
        return np.tile(X, rng.integers(2, 5)), d, False
    return distortions.embed_linearly(rng, X), d, False


def _simulate_noise_padded_shape(rng, n):
    """A shape with additional columns that hold only low-variance noise."""
    name = rng.choice(["gaussian", "cube", "sphere", "rolls"])
    X, d = FAMILIES[name](rng, n, _sample_dimension(rng, n, 12))
    X = append_zero_columns(standardize(X), sample_log_uniform_integer(rng, 2, 40))
    return X + sample_log_uniform(rng, 1e-6, 0.03) * rng.normal(size=X.shape), d, True


def _simulate_principal_components(rng, n):
    """The leading principal components of wide data from another family."""
    while True:
        X, d, is_noisy = PRIOR[rng.choice(PCA_SOURCE_NAMES)].sample(rng, n)
        column_std = X.std(axis=0)
        has_similar_scales = column_std.max() < 20 * np.median(column_std)
        if X.shape[1] > 40 and (np.isnan(d) or d <= 12) and has_similar_scales:
            min_components = 20 if np.isnan(d) else int(3 * d + 5)
            return distortions.project_onto_principal_axes(rng, X, min_components), d, is_noisy


def _simulate_mechanism(rng, n, *, mechanism):
    d = _sample_dimension(rng, n, mechanism.max_d)
    X, min_signal_std = sample_mechanism_output(rng, min(n, 4000), mechanism.apply, d)
    is_noisy = rng.random() < 0.55 and X.shape[1] > d
    if is_noisy:
        has_constant_total = X.sum(axis=1).std() < 1e-6 * X.std()
        X = add_noise(rng, X, d, min_signal_std)
        if has_constant_total and rng.random() < 0.6:
            X = distortions.fix_row_sums(rng, X)
    # Rescaling would turn a column of pure noise into a dimension.
    column_std = X.std(axis=0)
    has_noise_columns = is_noisy and column_std.min() < 0.1 * column_std.max()
    if rng.random() < 0.2 and not has_noise_columns:
        X = distortions.rescale_columns(rng, X)
    return X, d, is_noisy


def _simulate_table(rng, n, *, name):
    family = TABLES[name]
    X, d = family.sample(rng, min(n, 4000), _sample_dimension(rng, n, family.max_d))
    if name == "factors" and X.shape[1] > 6 * d and rng.random() < 0.1:
        X = distortions.fix_row_sums(rng, X)
    if family.is_rescalable and rng.random() < 0.45:
        X = distortions.rescale_columns(rng, X)
    return X, d, True


def _simulate_no_manifold(rng, n, *, sample_points):
    X = sample_points(rng, min(n, 2500))
    if rng.random() < 0.12 and not _is_integer_valued(X):
        X = distortions.embed_linearly(rng, X)
    is_noisy = rng.random() < 0.2 and not _is_integer_valued(X)
    if is_noisy:
        X = add_noise(rng, X, 8, estimate_min_signal_std(rng, X, min(12, X.shape[1])))
    return X, np.nan, is_noisy


def _simulate_undistorted_no_manifold(rng, n, *, sample_points):
    return sample_points(rng, n), np.nan, False


def _simulate_union(rng, n):
    """Two to five manifolds of different dimensions, which may intersect."""
    d = _sample_dimension(rng, n, 8)
    n_manifolds = rng.integers(2, 6)
    proportions = rng.dirichlet(np.full(n_manifolds, 4))
    names = list(FAMILIES) + ["gaussian", "cube"] * 10
    manifolds = []
    for size in 40 + rng.multinomial(max(n, 300) - 40 * n_manifolds, proportions):
        X, d = FAMILIES[rng.choice(names)](rng, size, d)
        manifolds.append(standardize(X) * sample_log_uniform(rng, 0.5, 2))
        d = int(min(d * rng.uniform(1.3, 2.2) + 1, 60))

    n_columns = max(X.shape[1] for X in manifolds)
    separation = sample_log_uniform(rng, 0.1, 4)
    padded = [append_zero_columns(X, n_columns - X.shape[1]) for X in manifolds]
    X = np.vstack([points + separation * rng.normal(size=n_columns) for points in padded])
    if rng.random() < 0.3:
        X = distortions.embed_linearly(rng, X)
    return X, np.inf, False


def _build_prior():
    """Return the families by name. The names seed the simulations and define the folds."""
    prior = {}

    def add_family(family_name, weight, simulate, **settings):
        prior[family_name] = PriorFamily(weight, partial(simulate, **settings))

    def add_undistorted(family_name, weight, sample_points):
        add_family(
            family_name, weight, _simulate_undistorted_no_manifold, sample_points=sample_points
        )

    for name in FAMILIES:
        add_family(name, DISTORTED_SHAPE_WEIGHTS.get(name, 1), _simulate_shape, name=name)
    for name, weight in HIGH_DIMENSIONAL_SHAPE_WEIGHTS.items():
        add_family(f"vast {name}", weight, _simulate_shape, name=name, min_d=40, max_d=300)
    for name, mechanism in MECHANISMS.items():
        add_family(name, 1.25 * mechanism.weight, _simulate_mechanism, mechanism=mechanism)
    for name, table in TABLES.items():
        add_family(name, 1.5 * table.weight, _simulate_table, name=name)
    for name, family in no_manifold.NO_MANIFOLD_FAMILIES.items():
        add_family(name, 0.8 * family.weight, _simulate_no_manifold, sample_points=family.sample)
    for name, weight in CURVED_SHAPE_WEIGHTS.items():
        add_family(f"plain {name}", weight, _simulate_curved_shape, sample_shape=FAMILIES[name])
    add_family("coils", 1.5, _simulate_curved_shape, sample_shape=sample_coil)
    add_family("faintly padded", 1.5, _simulate_noise_padded_shape)
    add_undistorted("fading causes", 4, no_manifold.sample_decaying_latent_variables)
    add_family("rough map", 2, sample_rough_map)
    add_family("reduced", 3, _simulate_principal_components)
    add_family("designed", 2, sample_factorial_design)
    for name, weight in TEXTBOOK_SHAPE_WEIGHTS.items():
        add_family(
            f"textbook {name}",
            weight,
            _simulate_textbook_shape,
            sample_shape=FAMILIES[name],
            max_d=TEXTBOOK_SHAPE_MAX_D[name],
        )
    add_family("blobs", 1.5, _simulate_textbook_shape, sample_shape=sample_blobs, max_d=30)
    add_family("redundant", 6, _simulate_rank_deficient_shape)
    add_undistorted("large and gapless", 1.5, no_manifold.sample_large_data_set)
    add_undistorted("cell types", 1, no_manifold.sample_cell_types)
    add_undistorted("thumbnails", 2, no_manifold.sample_thumbnails)
    add_family("union", 5, _simulate_union)
    return prior


PRIOR = _build_prior()
