"""Spheres, tori, matrix manifolds and other intrinsically curved manifolds.

Each family takes (rng, n, d), and returns n points and their dimension, which is close to d if the
family cannot have exactly that dimension.
"""

import numpy as np

from training.simulator.flat_shapes import sample_cube, sample_latent_variables
from training.simulator.primitives import normalize_rows, sample_log_uniform


def sample_sphere(rng, n, d):
    """A sphere, whose density may be concentrated around one pole."""
    X = rng.normal(size=(n, d + 1))
    if rng.random() < 0.35:
        X[:, 0] += sample_log_uniform(rng, 0.3, 3) * np.sqrt(d)
    return normalize_rows(X), d


def sample_torus(rng, n, d):
    n_concentrations = d if d < 3 else 1
    concentrations = rng.choice([0, 0, sample_log_uniform(rng, 0.3, 5)], n_concentrations)
    angles = rng.vonmises(0, concentrations, (n, d))
    radii = sample_log_uniform(rng, 1, rng.choice([1, 1, 3]), d)
    return np.hstack([radii * np.cos(angles), radii * np.sin(angles)]), d


def sample_sphere_product(rng, n, d):
    sphere_d = rng.integers(1, max(d // 2, 1) + 1) if rng.random() < 0.5 else rng.integers(2, 5)
    n_spheres = max(round(d / sphere_d), 1)
    radii = sample_log_uniform(rng, 1, rng.choice([1, 2]), (n_spheres, 1))
    X = normalize_rows(rng.normal(size=(n, n_spheres, sphere_d + 1))) * radii
    return X.reshape(n, -1), n_spheres * sphere_d


def sample_boundary(rng, n, d):
    """The boundary of the unit ball of a p-norm, or of a cube."""
    if rng.random() < 0.6:
        p = sample_log_uniform(rng, 1, 6)
        powers = rng.gamma(1 / p, size=(n, d + 1))
        magnitudes = (powers / powers.sum(axis=1, keepdims=True)) ** (1 / p)
        return magnitudes * rng.choice([-1, 1], magnitudes.shape), d
    X = rng.random((n, d + 1))
    face_values = rng.integers(2, size=n)
    face_axes = rng.integers(d + 1, size=n)
    X[np.arange(n), face_axes] = face_values
    return X, d


def _select_parameters(rng, d, candidates, get_dimension):
    """Return the tuple among `candidates` whose dimension is, up to noise, the nearest to `d`."""
    errors = [
        abs(np.log(get_dimension(*parameters) / d)) + rng.uniform(0, 0.25)
        for parameters in candidates
    ]
    return candidates[np.argmin(errors)]


def _get_stiefel_dimension(p, k):
    """Return the dimension of the set of k orthonormal vectors of length p."""
    return p * k - k * (k + 1) // 2


def sample_stiefel(rng, n, d):
    """A Stiefel manifold or a rotation group."""
    is_square = rng.random() < 0.4
    if is_square:
        candidates = [(p, p) for p in range(2, 30)]
    else:
        candidates = [(p, k) for p in range(2, 30) for k in range(2, min(p, 7))]
    p, k = _select_parameters(rng, d, candidates, _get_stiefel_dimension)
    Q, R = np.linalg.qr(rng.normal(size=(n, p, k)))
    Q = Q * np.sign(np.einsum("nii->ni", R))[:, None]
    if is_square:
        Q[:, :, 0] *= np.linalg.det(Q)[:, None]
    return Q.reshape(n, -1), _get_stiefel_dimension(p, k)


def sample_orbit(rng, n, d):
    """Random rotations of a fixed matrix: a closed manifold with equations of high degree."""
    if rng.random() < 0.35:
        return _sample_fixed_singular_values(rng, n, d)
    return _sample_fixed_eigenvalues(rng, n, d)


def _sample_fixed_singular_values(rng, n, d):
    def get_dimension(p, q):
        return p * q - p

    candidates = [(p, q) for p in range(2, 7) for q in range(p, p + 3)]
    p, q = _select_parameters(rng, d, candidates, get_dimension)
    U, _, Vt = np.linalg.svd(rng.normal(size=(n, p, q)), full_matrices=False)
    singular_values = np.linspace(1, rng.uniform(2, 5), p)
    return (U * singular_values @ Vt).reshape(n, -1), get_dimension(p, q)


def _sample_fixed_eigenvalues(rng, n, d):
    """Real symmetric (`n_parts` = 1) or complex Hermitian (2) matrices of size p and rank k."""

    def get_dimension(p, k, n_parts):
        return n_parts * _get_stiefel_dimension(p, k)

    candidates = [
        (p, k, n_parts) for p in range(3, 9) for k in range(2, p) for n_parts in (1, 1, 2)
    ]
    p, k, n_parts = _select_parameters(rng, d, candidates, get_dimension)
    Q = np.linalg.qr(rng.normal(size=(n, p, p, 2)) @ [1, 1j * (n_parts - 1)]).Q
    eigenvalues = np.append(np.zeros(p - k), rng.uniform(0.6, 1.4, k).cumsum())
    X = (Q * eigenvalues @ Q.conj().mT).reshape(n, -1)
    return np.hstack([X.real, X.imag][:n_parts]), get_dimension(p, k, n_parts)


def sample_low_rank(rng, n, d):
    """Matrices of a fixed rank, which may be scaled to unit norm."""

    def get_dimension(p, q, rank):
        return rank * (p + q - rank)

    candidates = [
        (p, q, rank) for p in range(2, 22) for q in range(p, p + 6) for rank in range(1, min(p, 5))
    ]
    p, q, rank = _select_parameters(rng, d, candidates, get_dimension)
    sample_entries = rng.choice([rng.standard_normal, rng.standard_normal, rng.random])
    X = (sample_entries((n, p, rank)) @ sample_entries((n, rank, q))).reshape(n, -1)
    if rng.random() < 0.4:
        return normalize_rows(X), get_dimension(p, q, rank) - 1
    return X, get_dimension(p, q, rank)


def sample_projective(rng, n, d):
    """The pairwise products of the coordinates of a sphere or of a flat distribution."""
    if d > 26:
        d = rng.integers(2, 27)
    if rng.random() < 0.6:
        Z, _ = sample_sphere(rng, n, d)
    else:
        Z = sample_latent_variables(rng, n, d) + rng.uniform(0, 2)
    i, j = np.triu_indices(Z.shape[1])
    return Z[:, i] * Z[:, j] * np.where(i == j, 1, np.sqrt(2)), d


def sample_revolution(rng, n, d):
    """A sphere or a cube revolved around one or two axes, with or without a twist.

    d is at most 7, because a ring with many low-variance directions is a circle with noise.
    """
    if d > 7:
        d = rng.integers(2, 8)
    n_revolutions = rng.integers(1, min(d, 2) + 1)
    if n_revolutions == d:
        return sample_torus(rng, n, d)
    sample_profile = rng.choice([sample_sphere, sample_cube])
    X, _ = sample_profile(rng, n, d - n_revolutions)
    for _ in range(n_revolutions):
        angles = rng.uniform(0, 2 * np.pi, n)
        n_half_twists = rng.choice([0, 0, 1, 2, 6])
        X = np.column_stack([X - X.mean(axis=0), np.zeros(n)])
        twisted = (X[:, 0] + 1j * X[:, -1]) * np.exp(0.5j * n_half_twists * angles)
        radii = twisted.real + abs(twisted).max() * rng.uniform(1.3, 3.5)
        X = np.column_stack(
            [radii * np.cos(angles), radii * np.sin(angles), X[:, 1:-1], twisted.imag]
        )
    return X, d


def sample_closed_manifold(rng, n, d):
    families = [sample_sphere, sample_torus, sample_sphere_product, sample_stiefel, sample_boundary]
    return rng.choice(families)(rng, n, d)
