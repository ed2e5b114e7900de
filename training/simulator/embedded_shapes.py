"""Nonlinear embeddings of flat distributions.

Each family takes (rng, n, d), and returns n points and their dimension, which is close to d if the
family cannot have exactly that dimension.
"""

import math

import numpy as np

from training.simulator.flat_shapes import sample_latent_variables
from training.simulator.primitives import (
    apply_relu,
    build_rotations,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_partition,
    sample_weights,
    sample_width,
    standardize,
)


def sample_waves(rng, n, d):
    """Random Fourier features."""
    Z = sample_latent_variables(rng, n, d)
    n_columns = sample_width(rng, d, 1.5)
    phases = Z @ sample_weights(rng, d, n_columns) * sample_log_uniform(rng, 0.3, 1.5 + 2 / d)
    X = np.sin(phases + rng.uniform(0, 2 * np.pi, n_columns))
    if rng.random() < 0.4:
        X = np.hstack([Z * rng.uniform(0.3, 1), X])
    return X, d


def sample_polynomial(rng, n, d):
    """The coordinates, and products of two or three of them or of their linear combinations."""
    Z = sample_latent_variables(rng, n, d)
    n_products = sample_log_uniform_integer(rng, 1, min(4 * d + 4, 250))
    if rng.random() < 0.5:
        degree = rng.choice([2, 2, 3])
        factors = [Z @ sample_weights(rng, d, n_products) for _ in range(degree)]
    else:
        Z = Z + rng.choice([0, 1.7])
        degree = rng.choice([2, 2, 3])
        factors = [Z[:, rng.integers(d, size=n_products)] for _ in range(degree)]
    products = standardize(np.prod(factors, axis=0))
    return np.hstack([Z, sample_log_uniform(rng, 0.15, 1.5) * products]), d


def sample_function_graph(rng, n, d):
    """The graph of up to three smooth functions of all the coordinates, such as a paraboloid."""
    Z = sample_latent_variables(rng, n, d)
    n_functions = rng.integers(1, 4)
    offset = rng.choice([0, 1]) * rng.normal(size=d)
    heights = standardize((Z + offset) ** 2 @ rng.random((d, n_functions)))
    heights = rng.choice([np.positive, np.tanh, np.sin])(heights)
    return np.hstack([Z, heights * sample_log_uniform(rng, 0.3, 2 * np.sqrt(d))]), d


def sample_curve_product(rng, n, d):
    """Each coordinate, which may be skewed, is mapped to a curve in a few columns of its own."""
    if rng.random() < 0.6:
        a, b = sample_log_uniform(rng, 0.4, 10, 2)
        Z = rng.beta(a, b, (n, d))
    else:
        Z = rng.random((n, d))
    blocks = []
    for _ in range(rng.integers(2, 5)):
        amplitudes = Z ** rng.integers(2)
        phases = sample_log_uniform(rng, 1, 8) * Z ** rng.integers(1, 3) + rng.uniform(0, 7)
        blocks.append(amplitudes * np.sin(phases))
    return np.hstack(blocks), d


def sample_network_output(rng, n, d):
    """The output of a random multilayer perceptron."""
    X = sample_latent_variables(rng, n, d)
    is_relu = rng.random() < 0.3
    invertible = [np.tanh, lambda x: x * (1 + np.tanh(x)), lambda x: np.maximum(x, 0.2 * x)]
    activation = apply_relu if is_relu else rng.choice(invertible)
    gain = sample_log_uniform(rng, 0.5, 2.2)
    bias_std = rng.choice([0, 0.5])
    for _ in range(rng.integers(1, 4)):
        # Half of a ReLU layer is inactive at any point, and the rest must still have rank d.
        width = sample_width(rng, d + 4, 3.5, 10) if is_relu else sample_width(rng, d, 1.5, 10)
        linear = gain * X @ sample_weights(rng, X.shape[1], width)
        X = standardize(activation(linear + bias_std * rng.normal(size=width)))
    if rng.random() < 0.5:
        X = X @ sample_weights(rng, width, sample_width(rng, d, 1.5))
    return X, d


def sample_roll(rng, n, d):
    """Some or all of the coordinates are each wound into an arc, a spiral or a helix."""
    Z = rng.random((n, d))
    n_wound = rng.choice([1, d, rng.integers(1, d + 1)])
    wound = Z[:, :n_wound]
    n_turns = sample_log_uniform(rng, 0.3, 1.2 + 7 / d**1.5)
    angles = 2 * np.pi * n_turns * wound
    radii = 1 + rng.choice([0, 1, 3]) * wound
    blocks = [radii * np.cos(angles), radii * np.sin(angles), Z[:, n_wound:] * rng.uniform(2, 8)]
    if rng.random() < 0.4:
        blocks.append(wound * sample_log_uniform(rng, 0.3, 5))
    return np.hstack(blocks), d


def sample_swirl(rng, n, d):
    """Pairs of coordinates are taken as polar coordinates. One may be in several pairs."""
    Z = rng.random((n, d))
    n_angles = rng.integers(max(d // 2, 1), d + 1)
    angles = 2 * np.pi * rng.choice([1, rng.uniform(0.3, 1.2)]) * Z[:, :n_angles]
    radii = Z[:, rng.permutation(d)[:n_angles]] + rng.choice([0.05, rng.random()])
    blocks = [radii * np.cos(angles), radii * np.sin(angles), Z[:, n_angles:]]
    if rng.random() < 0.3:
        blocks.append(Z[:, :n_angles])
    return np.hstack(blocks), d


def sample_coil(rng, n, d):
    """A helix or a helicoid with many turns, which come close to each other."""
    d = min(d, rng.integers(1, 4))
    Z = rng.random((n, d))
    angles = 2 * np.pi * sample_log_uniform(rng, 2, 8) * Z[:, 0]
    radii = Z[:, 1] + rng.choice([0, 0.5]) if d > 1 else 1 + rng.choice([0, 2]) * Z[:, 0]
    heights = Z[:, 0] * sample_log_uniform(rng, 0.2, 3)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights, Z[:, 2:]]), d


def sample_harmonics(rng, n, d):
    """A knot or a knotted torus: d angles, and a few harmonics of them."""
    if d > 40:
        d = rng.integers(1, 4)
    n_harmonics = sample_width(rng, d, 1, 4)
    max_frequency = 2 + 8 // d**2
    frequencies = np.zeros((d, n_harmonics))
    for _ in range(rng.integers(1, 3)):
        values = rng.integers(-max_frequency, max_frequency + 1, n_harmonics)
        angle_indices = rng.integers(d, size=n_harmonics)
        frequencies[angle_indices, np.arange(n_harmonics)] = values
    angles = rng.uniform(0, 2 * np.pi, (n, d))
    amplitude = sample_log_uniform(rng, 0.15, 1)
    harmonics = amplitude * np.cos(angles @ frequencies + rng.uniform(0, 7, n_harmonics))
    return np.hstack([np.cos(angles), np.sin(angles), harmonics]), d


def sample_blob_images(rng, n, d):
    """Gaussian blobs that move and may vary in brightness, each in its own block of pixels."""
    if d > 24:
        d = rng.integers(1, 9)
    blob_dimensions = sample_partition(rng, d, math.ceil(d / rng.integers(2, 4)))
    side = max(int(np.sqrt(400 / len(blob_dimensions))), 6)
    blob_width = max(sample_log_uniform(rng, 0.1, 0.35), 1 / side)
    pixels = np.linspace(-0.2, 1.2, side)
    blocks = []
    for blob_d in blob_dimensions:
        Z = rng.random((n, blob_d, 1))  # x, y, brightness, and then plain columns.
        if blob_d > 3:
            blocks.append(Z[:, 3:, 0])
        profiles = np.exp(-(((pixels - Z[:, :2]) / blob_width) ** 2) / 2)
        if blob_d == 1:
            image = profiles[:, 0]
        else:
            image = (profiles[:, 0, :, None] * profiles[:, 1, None]).reshape(n, -1)
        if blob_d > 2:
            image = image * (0.5 + Z[:, 2])
        blocks.append(image)
    return np.hstack(blocks), d


def sample_atom_chain(rng, n, d):
    """The distances within a chain of atoms whose torsions, and perhaps bonds and angles, vary."""
    is_flexible = d >= 3 and rng.random() < 0.5
    n_atoms = min(round(d / 3) + 2 if is_flexible else d + 3, 19)
    bond_std = rng.uniform(0.03, 0.12)
    if not is_flexible:
        bond_std = 0.0
    concentration = sample_log_uniform(rng, 1, 15)
    mean_torsions = rng.uniform(0.8, 2.4, n_atoms)
    frames = np.tile(np.eye(3), (n, 1, 1))
    positions = [np.zeros((n, 3))]
    for atom in range(n_atoms - 1):
        torsions = rng.vonmises(mean_torsions[atom], concentration, n)
        bond_angles = 1.2 + 1.5 * bond_std * rng.normal(size=n)
        bond_lengths = 1 + bond_std * rng.normal(size=(n, 1))
        frames = frames @ build_rotations(torsions, 1, 2) @ build_rotations(bond_angles, 0, 1)
        positions.append(positions[-1] + frames[:, :, 0] * bond_lengths)
    positions = np.stack(positions, axis=1)
    i, j = np.triu_indices(n_atoms, 1)
    distances = np.linalg.norm(positions[:, i] - positions[:, j], axis=2)
    dimension = 3 * n_atoms - 6 if is_flexible else n_atoms - 3
    return distances, dimension


def sample_inversion(rng, n, d):
    """A flat distribution under a stereographic projection or a similar inversion."""
    Z = sample_latent_variables(rng, n, d)
    offset = rng.choice([0, 1]) * rng.normal(size=d)
    height = sample_log_uniform(rng, 0.4, 3)
    Z = np.column_stack([(Z + offset) / np.sqrt(d), np.full(n, height)])
    exponent = rng.choice([1, 0.5, rng.uniform(0.5, 1.5)])
    return Z / (Z**2).sum(axis=1, keepdims=True) ** exponent, d
