"""Manifolds of known dimension. Several resemble families of the training simulator.

Each takes (rng, n, size) and returns the points and their dimension. `SIZES` lists three sizes.
"""

import numpy as np
from scipy.special import softmax

from training.simulator.primitives import normalize_rows


def _sample_complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def _split_complex(Z):
    return np.hstack([Z.real.reshape(len(Z), -1), Z.imag.reshape(len(Z), -1)])


def sample_unitary_group(rng, n, p):
    Q, R = np.linalg.qr(_sample_complex_normal(rng, n, p, p))
    return _split_complex(Q * np.sign(np.einsum("nii->ni", R))[:, None]), p * p


def sample_grassmannian(rng, n, p):
    Q = np.linalg.qr(rng.normal(size=(n, p, p // 2)))[0]
    return (Q @ Q.mT).reshape(n, -1), (p // 2) * (p - p // 2)


def sample_quantum_states(rng, n, p):
    state = normalize_rows(_sample_complex_normal(rng, n, p))
    return _split_complex(state[:, :, None] * state[:, None].conj()), 2 * p - 2


def sample_klein_bottles(rng, n, n_bottles):
    u, v = rng.uniform(0, 2 * np.pi, (2, n, n_bottles))
    ring = 2 + np.cos(v)
    tube = np.sin(v)
    blocks = ring * np.cos(u), ring * np.sin(u), tube * np.cos(u / 2), tube * np.sin(u / 2)
    return np.hstack(blocks), 2 * n_bottles


def sample_robot_arm(rng, n, n_joints):
    headings = np.cumsum(rng.uniform(-2, 2, (n, n_joints)), axis=1)
    return _split_complex(np.cumsum(np.exp(1j * headings), axis=1)), n_joints


def sample_molecule(rng, n, n_atoms):
    """All the distances between atoms that fluctuate around fixed positions."""
    positions = rng.normal(size=(n_atoms, 3)) + 0.25 * rng.normal(size=(n, n_atoms, 3))
    i, j = np.triu_indices(n_atoms, 1)
    return np.linalg.norm(positions[:, i] - positions[:, j], axis=2), 3 * n_atoms - 6


def sample_hyperboloid(rng, n, d):
    Z = rng.normal(size=(n, d)) * 1.5 / np.sqrt(d)
    radius = np.linalg.norm(Z, axis=1, keepdims=True)
    return np.hstack([np.cosh(radius), np.sinh(radius) * Z / radius]), d


def sample_cross_polytope(rng, n, d):
    return rng.dirichlet(np.ones(d + 1), n)[:, :d] * rng.choice([-1, 1], (n, d)), d


def sample_sorted_uniforms(rng, n, d):
    return np.sort(rng.random((n, d)), axis=1), d


def sample_doubly_stochastic(rng, n, p):
    X = rng.exponential(size=(n, p, p))
    for _ in range(40):
        X = (X / X.sum(axis=2, keepdims=True)).mT
    return X.reshape(n, -1), (p - 1) ** 2


def sample_correlation_matrices(rng, n, p):
    rows = normalize_rows(rng.normal(size=(n, p, p + 2)))
    return (rows @ rows.mT).reshape(n, -1), p * (p - 1) // 2


def sample_class_probabilities(rng, n, d):
    return softmax(rng.normal(size=(n, d)) @ rng.normal(size=(d, 4 * d)) / np.sqrt(d), axis=1), d


def sample_chords(rng, n, n_tones):
    """Sums of tones, each with its own amplitude, pitch and phase."""
    amplitude, pitch, phase = rng.random((3, n, n_tones, 1))
    cycles = (2 + 2 * np.arange(n_tones)[:, None] + pitch) * np.linspace(0, 1, 96)
    return ((0.5 + amplitude) * np.sin(2 * np.pi * (cycles + phase))).sum(axis=1), 3 * n_tones


def sample_noisy_sensor_ranges(rng, n, d):
    """Distances from a point of a cube to fixed beacons, with a little noise."""
    Z = rng.random((n, d))
    beacons = rng.random((5 * d, d))
    ranges = np.sqrt((Z**2).sum(axis=1)[:, None] + (beacons**2).sum(axis=1) - 2 * Z @ beacons.T)
    return ranges + 0.003 * rng.normal(size=ranges.shape), d


SIZES = {
    sample_unitary_group: (2, 4, 6),
    sample_grassmannian: (4, 6, 10),
    sample_quantum_states: (3, 6, 12),
    sample_klein_bottles: (1, 4, 10),
    sample_robot_arm: (3, 8, 20),
    sample_molecule: (5, 8, 14),
    sample_hyperboloid: (4, 15, 50),
    sample_cross_polytope: (5, 20, 80),
    sample_sorted_uniforms: (4, 12, 30),
    sample_doubly_stochastic: (3, 5, 8),
    sample_correlation_matrices: (3, 6, 10),
    sample_class_probabilities: (3, 10, 30),
    sample_chords: (1, 3, 7),
    sample_noisy_sensor_ranges: (2, 9, 25),
}
