"""`FAMILIES`, the abstract manifolds of known dimension, and those that are built from others.

Each family takes (rng, n, d), and returns n points and their dimension, which is close to d if the
family cannot have exactly that dimension.
"""

import numpy as np

from training.simulator import closed_shapes, embedded_shapes, flat_shapes
from training.simulator.primitives import (
    sample_log_uniform,
    sample_partition,
    sample_weights,
    sample_width,
    standardize,
)

PRODUCT_FACTOR_NAMES = (
    "gaussian",
    "cube",
    "ball",
    "simplex",
    "sphere",
    "sphere",
    "torus",
    "rolls",
    "skewed",
    "revolution",
)


def sample_product(rng, n, d):
    """The Cartesian product of up to four different manifolds."""
    factors = []
    dimension = 0
    for requested_d in sample_partition(rng, d, rng.integers(2, 5)):
        X, factor_d = FAMILIES[rng.choice(PRODUCT_FACTOR_NAMES)](rng, n, requested_d)
        factors.append(X)
        dimension += factor_d
    return np.hstack([standardize(X) * sample_log_uniform(rng, 1, 2) for X in factors]), dimension


def sample_cone(rng, n, d):
    """A closed manifold whose radius varies along one more axis."""
    X, base_d = closed_shapes.sample_closed_manifold(rng, n, max(d - 1, 1))
    heights = rng.random((n, 1))
    radii = rng.choice([0.1 + heights, np.exp(-2 * heights), 0.2 + np.sin(np.pi * heights)])
    length = rng.uniform(1, 2 * np.sqrt(base_d) + 1)
    return np.hstack([standardize(X) * radii, heights * length]), base_d + 1


def sample_warped_closed_manifold(rng, n, d):
    """A closed manifold, passed through one nonlinear layer."""
    X, d = closed_shapes.sample_closed_manifold(rng, n, d)
    n_columns = sample_width(rng, X.shape[1], 1, 4)
    X = standardize(X) @ sample_weights(rng, X.shape[1], n_columns)
    X = X * sample_log_uniform(rng, 0.3, 1.3)
    activation = rng.choice([np.tanh, np.sin, lambda x: np.logaddexp(0, 2 * x)])
    return activation(X), d


def sample_fractal(rng, n, d):
    """A self-similar set, or curved sheets stacked along a Cantor set. `d` is ignored."""
    if rng.random() < 0.65:
        n_columns = rng.integers(1, 6)
        base = rng.choice([2, 3]) if n_columns < 4 else 2
        return _sample_self_similar_set(rng, n, n_columns, base)
    cantor_set, cantor_d = _sample_self_similar_set(rng, n, n_columns=1, base=2)
    Z = flat_shapes.sample_latent_variables(rng, n, rng.choice([1, 1, 2, 3]))
    X = np.hstack([Z, standardize(cantor_set) * sample_log_uniform(rng, 0.2, 1)])
    phases = X @ sample_weights(rng, X.shape[1], 3) * rng.uniform(0.4, 1.2) + rng.uniform(0, 7, 3)
    return np.hstack([X, np.sin(phases)]), Z.shape[1] + cantor_d


def _sample_self_similar_set(rng, n, n_columns, base):
    """Iterate contractions onto random cells of a grid that has `base` cells on each side."""
    n_cells = base**n_columns
    n_maps = rng.integers(n_columns + 1, n_cells + 1)
    corners = np.transpose(np.unravel_index(rng.permutation(n_cells)[:n_maps], [base] * n_columns))
    contraction = 1  # Relative to a cell.
    if n_maps == n_cells or rng.random() < 0.5:
        contraction = rng.uniform(0.6 if n_columns > 1 else 0.15, 1)
    X = rng.random((n, n_columns))
    for _ in range(int(np.log(n) / np.log(n_maps)) + 8):
        X = contraction / base * X + corners[rng.integers(n_maps, size=n)]
    return X, np.log(n_maps) / np.log(base / contraction)


# The names seed the simulations, and their order determines random choices among them.
FAMILIES = {
    "gaussian": flat_shapes.sample_gaussian,
    "cube": flat_shapes.sample_cube,
    "ball": flat_shapes.sample_ball,
    "simplex": flat_shapes.sample_simplex,
    "skewed": flat_shapes.sample_skewed,
    "heavy_tailed": flat_shapes.sample_heavy_tailed,
    "clusters": flat_shapes.sample_clusters,
    "funnel": flat_shapes.sample_funnel,
    "sphere": closed_shapes.sample_sphere,
    "torus": closed_shapes.sample_torus,
    "spheres": closed_shapes.sample_sphere_product,
    "surface": closed_shapes.sample_boundary,
    "frames": closed_shapes.sample_stiefel,
    "orbits": closed_shapes.sample_orbit,
    "low_rank": closed_shapes.sample_low_rank,
    "projective": closed_shapes.sample_projective,
    "revolution": closed_shapes.sample_revolution,
    "waves": embedded_shapes.sample_waves,
    "curves": embedded_shapes.sample_curve_product,
    "polynomial": embedded_shapes.sample_polynomial,
    "graph": embedded_shapes.sample_function_graph,
    "network": embedded_shapes.sample_network_output,
    "rolls": embedded_shapes.sample_roll,
    "swirls": embedded_shapes.sample_swirl,
    "harmonics": embedded_shapes.sample_harmonics,
    "pictures": embedded_shapes.sample_blob_images,
    "chains": embedded_shapes.sample_atom_chain,
    "product": sample_product,
    "cone": sample_cone,
    "inverted": embedded_shapes.sample_inversion,
    "crumpled": sample_warped_closed_manifold,
    "fractal": sample_fractal,
}
