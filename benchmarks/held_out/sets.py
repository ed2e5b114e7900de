"""The held-out sets, with their sizes and their noise.

The dimension of a known set is the rank of the Jacobian of its generating map. The noise's largest
variance is clearly below that of the weakest true direction. Where the columns have different
scales, that comparison holds after each column is standardized.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import ndimage

from . import manifolds, no_manifold, recordings, simulators


def _compute_rms_std(X: np.ndarray) -> float:
    """Return the root mean variance of the columns."""
    return np.sqrt(X.var(axis=0).mean())


def add_white_noise(rng: np.random.Generator, X: np.ndarray, level: float) -> np.ndarray:
    """Add Gaussian noise of `level` times the columns' root mean variance."""
    return X + rng.normal(0, level * _compute_rms_std(X), X.shape)


def add_column_noise(rng: np.random.Generator, X: np.ndarray, level: float) -> np.ndarray:
    """Add Gaussian noise of 0.5 to 1.5 times `level` times each column's standard deviation."""
    return rng.normal(X, level * X.std(axis=0) * rng.uniform(0.5, 1.5, X.shape[1]))


def add_proportional_noise(rng: np.random.Generator, X: np.ndarray, level: float) -> np.ndarray:
    """Multiply each entry by lognormal noise whose logarithm has the standard deviation `level`."""
    return X * rng.lognormal(0, level, X.shape)


def add_correlated_noise(rng: np.random.Generator, X: np.ndarray, level: float) -> np.ndarray:
    """As `add_white_noise`, but with noise that is correlated between adjacent columns."""
    noise = ndimage.gaussian_filter1d(rng.normal(size=X.shape), 1.5, mode="wrap")
    return X + level * _compute_rms_std(X) * noise / noise.std()


def add_rician_noise(rng: np.random.Generator, X: np.ndarray, level: float) -> np.ndarray:
    """Return the magnitude after adding complex Gaussian noise of standard deviation `level`."""
    return np.hypot(rng.normal(X, level), rng.normal(0, level, X.shape))


def draw_ratings(rng: np.random.Generator, X: np.ndarray, level_count: int) -> np.ndarray:
    """Add each item's error, and discretize the result into ratings from 1 to `level_count`."""
    thresholds = np.linspace(-2, 2, level_count + 1)[1:-1]
    return 1 + np.digitize(rng.normal(X, 0.5), thresholds)


def draw_poisson_counts(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Draw counts with the means `X`."""
    return rng.poisson(X)


def draw_genotypes(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Draw diploid genotypes with the means `X`."""
    return rng.binomial(2, np.clip(X / 2, 0, 1))


# Each case holds the generator's positional arguments after `rng`, and then the noise function.
KNOWN_DIMENSION = {
    manifolds.make_fishbowl: [(1000, 3, None), (2000, 20, partial(add_white_noise, level=0.05))],
    manifolds.make_klein_patches: [
        (1500, 3, None),
        (2500, 7, partial(add_white_noise, level=0.08)),
    ],
    manifolds.make_rotations: [(800, 3, partial(add_white_noise, level=0.04)), (2000, 5, None)],
    manifolds.make_subspaces: [
        (1200, 5, 2, None),
        (2500, 8, 3, partial(add_white_noise, level=0.05)),
    ],
    manifolds.make_low_rank_matrices: [(1500, (4, 5), 1, None), (3000, (8, 9), 2, None)],
    manifolds.make_resistance_distances: [
        (600, 4, partial(add_proportional_noise, level=0.01)),
        (1500, 9, None),
    ],
    manifolds.make_random_generator: [
        (1000, 4, (40, 200), None),
        (2000, 10, (100, 300, 784), None),
        (3000, 20, (200, 500), partial(add_white_noise, level=0.1)),
    ],
    manifolds.make_trained_activations: [(1200, 5, 64, None), (2500, 10, 256, None)],
    manifolds.make_fourier_features: [
        (700, 3, 100, partial(add_white_noise, level=0.1)),
        (2000, 12, 512, None),
    ],
    manifolds.make_redundant_features: [
        (400, 5, 20, None),
        (1500, 16, 70, partial(add_column_noise, level=0.1)),
    ],
    manifolds.make_factor_table: [
        (400, 3, 18, partial(add_column_noise, level=0.3)),
        (1000, 7, 49, partial(add_column_noise, level=0.35)),
        (2500, 25, 200, partial(add_column_noise, level=0.25)),
    ],
    manifolds.make_likert_items: [
        (600, 2, 24, partial(draw_ratings, level_count=7)),
        (2500, 5, 100, partial(draw_ratings, level_count=5)),
    ],
    manifolds.make_lognormal_counts: [
        (500, 4, 150, draw_poisson_counts),
        (2000, 10, 1000, draw_poisson_counts),
    ],
    manifolds.make_species_abundances: [
        (400, 1, 40, draw_poisson_counts),
        (900, 2, 120, draw_poisson_counts),
    ],
    manifolds.make_admixed_genotypes: [
        (800, 3, 1200, draw_genotypes),
        (2500, 4, 1500, draw_genotypes),
    ],
    manifolds.make_yield_curves: [
        (500, 10, None),
        (1500, 30, partial(add_white_noise, level=0.025)),
    ],
    recordings.make_sprites: [
        (1000, 2, 24, None),
        (3000, 4, 32, None),
        (2000, 3, 28, partial(add_white_noise, level=0.2)),
    ],
    recordings.make_warped_digit: [
        (500, 1, 16, None),
        (1500, 3, 28, partial(add_white_noise, level=0.15)),
        (2500, 6, 20, None),
    ],
    recordings.make_galaxies: [(1000, 4, 24, draw_poisson_counts), (2000, 6, 32, None)],
    recordings.make_particle_projections: [
        (2000, 20, None),
        (3000, 32, partial(add_white_noise, level=0.3)),
    ],
    recordings.make_mixed_reflectances: [
        (800, 4, 100, None),
        (2000, 8, 224, partial(add_correlated_noise, level=0.05)),
    ],
    recordings.make_spectral_lines: [
        (700, 1, 200, partial(add_correlated_noise, level=0.08)),
        (1500, 4, 600, None),
    ],
    recordings.make_diffusion_signals: [
        (1000, 30, None),
        (2000, 90, partial(add_rician_noise, level=0.02)),
    ],
    recordings.make_antenna_snapshots: [
        (1000, 1, 8, partial(add_white_noise, level=0.05)),
        (2500, 3, 24, None),
    ],
    recordings.make_dipole_fields: [
        (1200, 102, None),
        (2500, 275, partial(add_white_noise, level=0.08)),
    ],
    recordings.make_signal_strengths: [
        (600, 2, 12, partial(add_column_noise, level=0.1)),
        (1500, 3, 50, None),
    ],
    recordings.make_head_direction_cells: [
        (500, 30, draw_poisson_counts),
        (2000, 120, draw_poisson_counts),
    ],
    recordings.make_grid_cells: [(1000, 60, None), (2500, 150, draw_poisson_counts)],
    recordings.make_motor_population: [
        (1300, 6, 96, partial(add_column_noise, level=0.2)),
        (2600, 14, 192, None),
    ],
    simulators.make_epidemics: [(600, 10, None), (1500, 50, draw_poisson_counts)],
    simulators.make_predators_and_prey: [
        (1000, 10, None),
        (2000, 50, partial(add_proportional_noise, level=0.02)),
    ],
    simulators.make_drug_concentrations: [
        (400, 11, None),
        (1200, 24, partial(add_proportional_noise, level=0.03)),
    ],
    simulators.make_darcy_pressures: [
        (800, 4, 40, partial(add_correlated_noise, level=0.01)),
        (2000, 8, 120, None),
    ],
    simulators.make_chirps: [(1500, 256, None), (3000, 512, partial(add_white_noise, level=0.1))],
    simulators.make_chain_conformations: [(1000, 8, None), (2500, 14, None)],
    simulators.make_arm_poses: [(800, 3, partial(add_column_noise, level=0.04)), (2500, 7, None)],
    simulators.make_binary_stars: [
        (700, 3, None),
        (2000, 8, partial(add_column_noise, level=0.02)),
    ],
}

# Each case holds the generator's positional arguments after `rng`.
WITHOUT_LOW_DIMENSION = {
    no_manifold.make_power_law_responses: [(1500, 800, 1.0), (700, 200, 1.3)],
    no_manifold.make_fat_tailed_matrix: [(800, 150)],
    no_manifold.make_fractional_brownian_paths: [(600, 100, 0.15), (1500, 400, 0.35)],
    no_manifold.make_rough_fields: [(500, 80), (1200, 500)],
    no_manifold.make_turbulent_slices: [(1000, 20)],
    no_manifold.make_critical_spins: [(800, 16)],
    no_manifold.make_dead_leaves: [(2000, 8), (800, 14)],
    no_manifold.make_bags_of_words: [(600, 300), (2000, 1000)],
    no_manifold.make_cascades: [(1200, 8)],
    no_manifold.make_graph_signals: [(900, 250)],
    no_manifold.make_chaotic_weather: [(700, 120)],
    no_manifold.make_growing_surfaces: [(800, 128)],
    no_manifold.make_near_critical_network: [(600, 90), (1800, 400)],
    no_manifold.make_heavy_tailed_walks: [(1000, 200)],
}


def _get_kind(make_data: Callable) -> str:
    return make_data.__name__.removeprefix("make_")


def _make_rng(seed: int, kind: str, case_index: int) -> np.random.Generator:
    """Return a stream seeded by the name `kind`, so that adding a kind changes no other."""
    return np.random.default_rng([seed, zlib.crc32(kind.encode()), case_index])


def generate_known_dimension_sets(seed: int = 0) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield the kind, the data and the true dimension of each set that has one."""
    for make_data, cases in KNOWN_DIMENSION.items():
        kind = _get_kind(make_data)
        for case_index, (*arguments, add_noise) in enumerate(cases):
            rng = _make_rng(seed, kind, case_index)
            X, d = make_data(rng, *arguments)
            if add_noise is not None:
                X = add_noise(rng, X)
            yield kind, rng.permutation(X), d


def generate_sets_without_low_dimension(seed: int = 0) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the kind and the data of each set that has no low dimension."""
    for make_data, cases in WITHOUT_LOW_DIMENSION.items():
        kind = _get_kind(make_data)
        for case_index, arguments in enumerate(cases):
            yield kind, make_data(_make_rng(seed, kind, case_index), *arguments)
