"""Data with no low dimension and no eigengap.

Each `make_*` function takes a random generator and the number `n` of independent rows.
"""

import networkx as nx
import numpy as np
from scipy import special, stats
from sklearn.datasets import make_low_rank_matrix
from sklearn.gaussian_process.kernels import Matern


def _make_wavenumbers(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the y component and the length, at least 1, of a periodic square's wave vectors."""
    frequencies = np.fft.fftfreq(side, 1 / side)
    kx, ky = np.meshgrid(frequencies, frequencies)
    return ky, np.maximum(np.hypot(kx, ky), 1)


def _center_rows(X: np.ndarray) -> np.ndarray:
    """Remove each row's mean, whose variance would otherwise create an eigengap."""
    return X - X.mean(axis=1, keepdims=True)


def make_power_law_responses(
    rng: np.random.Generator, n: int, column_count: int, exponent: float
) -> np.ndarray:
    """Draw responses with the power-law spectrum found by Stringer and others (2019)."""
    scores = rng.normal(size=(n, column_count)) * np.arange(1, column_count + 1) ** (-exponent / 2)
    return scores @ stats.ortho_group.rvs(column_count, random_state=rng)


def make_fat_tailed_matrix(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Call scikit-learn's make_low_rank_matrix with nearly all the weight in the tail."""
    seed = int(rng.integers(2**31))
    return make_low_rank_matrix(
        n, column_count, effective_rank=6, tail_strength=0.95, random_state=seed
    )


def make_fractional_brownian_paths(
    rng: np.random.Generator, n: int, column_count: int, hurst: float
) -> np.ndarray:
    """Draw paths of fractional Brownian motion (Mandelbrot and Van Ness, 1968)."""
    t = np.arange(1, column_count + 1)[:, None]
    covariance = (t ** (2 * hurst) + t.T ** (2 * hurst) - np.abs(t - t.T) ** (2 * hurst)) / 2
    return _center_rows(rng.normal(size=(n, column_count)) @ np.linalg.cholesky(covariance).T)


def make_rough_fields(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Observe a Gaussian field with scikit-learn's Matern kernel at scattered stations."""
    covariance = Matern(0.25, nu=0.5)(rng.uniform(size=(column_count, 2)))
    return rng.normal(size=(n, column_count)) @ np.linalg.cholesky(covariance).T


def make_turbulent_slices(rng: np.random.Generator, n: int, side: int) -> np.ndarray:
    """Draw one velocity component of a random flow with the spectrum of Kolmogorov (1941)."""
    ky, k = _make_wavenumbers(2 * side)
    forcing = np.fft.fft2(rng.normal(size=(n, 2 * side, 2 * side)))
    velocity = np.fft.ifft2(1j * ky * k ** (-7 / 3) * forcing).real
    return velocity[:, :side, :side].reshape(n, -1)


def make_critical_spins(rng: np.random.Generator, n: int, side: int) -> np.ndarray:
    """Run separate Ising lattices by heat bath at the critical point of Onsager (1944)."""
    spins = np.ones((n, side, side), np.int8) * rng.choice(np.int8([-1, 1]), (n, 1, 1))
    up_probability_by_field = special.expit(np.log(1 + np.sqrt(2)) * np.arange(-4, 5))
    sublattice = np.indices((side, side)).sum(axis=0) % 2
    for step in range(400):
        field = sum(np.roll(spins, shift, axis) for shift in (-1, 1) for axis in (1, 2))
        up_probability = up_probability_by_field[field[:, sublattice == step % 2] + 4]
        spins[:, sublattice == step % 2] = (
            2 * (rng.random(up_probability.shape) < up_probability) - 1
        )
    return _center_rows(spins.reshape(n, -1))


def make_dead_leaves(rng: np.random.Generator, n: int, side: int) -> np.ndarray:
    """Cover image patches with discs of scale-free sizes (Lee, Mumford and Huang, 2001)."""
    x, y = np.indices((side, side)).reshape(2, -1)
    X = np.full((n, side * side), np.nan)
    while np.isnan(X).any():
        rows = np.flatnonzero(np.isnan(X).any(axis=1))
        x0, y0, radius_quantile, intensity = rng.uniform(size=(4, rows.size, 1))
        radius = (1 - radius_quantile * (1 - side**-2.0)) ** -0.5
        extent = side + 2 * radius
        is_inside = (x + radius - x0 * extent) ** 2 + (y + radius - y0 * extent) ** 2 < radius**2
        X[rows] = np.where(is_inside & np.isnan(X[rows]), intensity, X[rows])
    return X


def make_bags_of_words(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Draw bursty Zipfian word counts from the model of Madsen, Kauchak and Elkan (2005)."""
    weights = 1 / (np.arange(column_count) + 3)
    word_probabilities = rng.dirichlet(150 * weights / weights.sum(), n)
    return rng.multinomial(rng.lognormal(5.5, 0.3, n).astype(int), word_probabilities)


def make_cascades(rng: np.random.Generator, n: int, level_count: int) -> np.ndarray:
    """Return the amplitudes of a lognormal multiplicative cascade (Mandelbrot, 1974)."""
    X = np.ones((n, 1))
    for level in range(1, level_count + 1):
        X = np.repeat(X, 2, axis=1) * rng.lognormal(-0.02, 0.2, (n, 2**level))
    return X


def make_graph_signals(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Draw a Gaussian Markov field on networkx.random_geometric_graph."""
    graph = nx.random_geometric_graph(
        column_count, 2 / column_count**0.5, seed=int(rng.integers(2**31))
    )
    eigenvalues, eigenvectors = np.linalg.eigh(nx.laplacian_matrix(graph).toarray())
    return (
        rng.normal(size=(n, column_count))
        @ (eigenvectors / np.sqrt(eigenvalues + 0.3))
        @ eigenvectors.T
    )


def make_chaotic_weather(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Take the end states of separate runs of the extensively chaotic Lorenz (1996) model."""

    def compute_derivative(x):
        return (np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1) - x + 8

    X = rng.normal(2, 3, (n, column_count))
    for _ in range(400):
        X += 0.015 * compute_derivative(X + 0.0075 * compute_derivative(X))
    return X


def make_growing_surfaces(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Grow rough interfaces by ballistic deposition (Family and Vicsek, 1985)."""
    height = np.zeros((n, column_count), int)
    rows = np.arange(n)
    for _ in range(40 * column_count):
        site = rng.integers(column_count, size=n)
        neighbor_height = np.maximum(
            height[rows, site - 1], height[rows, (site + 1) % column_count]
        )
        height[rows, site] = np.maximum(height[rows, site] + 1, neighbor_height)
    return _center_rows(height)


def make_near_critical_network(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Draw the activity of a noise-driven random linear network (Hu and Sompolinsky, 2022)."""
    coupling = rng.normal(0, 0.75 / np.sqrt(column_count), (column_count, column_count))
    return np.linalg.solve(np.eye(column_count) - coupling, rng.normal(size=(column_count, n))).T


def make_heavy_tailed_walks(rng: np.random.Generator, n: int, column_count: int) -> np.ndarray:
    """Sum heavy-tailed steps drawn from scipy.stats.t with four degrees of freedom."""
    return _center_rows(stats.t.rvs(4, size=(n, column_count), random_state=rng).cumsum(axis=1))
