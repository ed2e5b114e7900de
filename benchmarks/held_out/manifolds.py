"""Geometric shapes, matrix manifolds, network activations and latent-variable tables.

Each `make_*` function takes a random generator and the row count `n`. It returns the noiseless data
and its dimension.
"""

import networkx as nx
import numpy as np
from scipy import stats
from sklearn.datasets import make_classification, make_friedman1
from sklearn.kernel_approximation import RBFSampler
from sklearn.neural_network import MLPRegressor


def _draw_seed(rng: np.random.Generator) -> int:
    """Draw an integer seed for a library that does not take a generator."""
    return int(rng.integers(2**31))


def _embed_isometrically(rng: np.random.Generator, X: np.ndarray, column_count: int) -> np.ndarray:
    """Embed `X` isometrically in `column_count` columns."""
    return X @ np.linalg.qr(rng.normal(size=(column_count, X.shape[1])))[0].T


def make_fishbowl(rng: np.random.Generator, n: int, column_count: int) -> tuple[np.ndarray, int]:
    """Project a disc stereographically onto a bowl (de Silva and Tenenbaum, 2003)."""
    area, angle = rng.uniform(0, [4, 2 * np.pi], (n, 2)).T
    radius = np.sqrt(area)
    bowl = np.c_[2 * radius * np.cos(angle), 2 * radius * np.sin(angle), area - 1]
    return _embed_isometrically(rng, bowl / (1 + area[:, None]), column_count), 2


def make_klein_patches(rng: np.random.Generator, n: int, side: int) -> tuple[np.ndarray, int]:
    """Draw patches from the Klein bottle of Carlsson, Ishkhanov, de Silva and Zomorodian (2008)."""
    direction, phase = rng.uniform(0, 2 * np.pi, (n, 2)).T[..., None]
    x, y = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].reshape(2, -1)
    projection = x * np.cos(direction) + y * np.sin(direction)
    X = np.cos(phase) * projection + np.sin(phase) * projection**2
    X -= X.mean(axis=1, keepdims=True)
    return X / np.linalg.norm(X, axis=1, keepdims=True), 2


def make_rotations(rng: np.random.Generator, n: int, order: int) -> tuple[np.ndarray, int]:
    """Draw uniform rotation matrices with scipy.stats.special_ortho_group."""
    matrices = stats.special_ortho_group.rvs(order, size=n, random_state=rng)
    return matrices.reshape(n, -1), order * (order - 1) // 2


def make_subspaces(
    rng: np.random.Generator, n: int, order: int, rank: int
) -> tuple[np.ndarray, int]:
    """Represent points of a Grassmann manifold by their projectors (Hamm and Lee, 2008)."""
    basis = np.linalg.qr(rng.normal(size=(n, order, rank)))[0]
    i, j = np.triu_indices(order)
    return (basis @ basis.mT)[:, i, j], rank * (order - rank)


def make_low_rank_matrices(
    rng: np.random.Generator, n: int, shape: tuple[int, int], rank: int
) -> tuple[np.ndarray, int]:
    """Multiply two Gaussian factors, as in the experiments of Candes and Recht (2009)."""
    product = rng.normal(size=(n, shape[0], rank)) @ rng.normal(size=(n, rank, shape[1]))
    return product.reshape(n, -1), rank * (sum(shape) - rank)


def make_resistance_distances(rng: np.random.Generator, n: int, d: int) -> tuple[np.ndarray, int]:
    """Measure resistance distances (Klein and Randic, 1993) in networkx.karate_club_graph.

    The edges fall into d groups, and each group has one conductance that varies.
    """
    graph = nx.karate_club_graph()
    incidence = nx.incidence_matrix(graph, oriented=True).toarray()
    edge_groups = rng.permutation(graph.number_of_edges()) % d
    conductance = np.exp(rng.uniform(-0.7, 0.7, (n, d)))[:, edge_groups]
    green_function = np.linalg.inv(
        (incidence * conductance[:, None]) @ incidence.T + 1 / len(graph)
    )
    i, j = np.triu_indices(len(graph), 1)
    return green_function[:, i, i] + green_function[:, j, j] - 2 * green_function[:, i, j], d


def make_random_generator(
    rng: np.random.Generator, n: int, d: int, widths: tuple[int, ...]
) -> tuple[np.ndarray, int]:
    """Pass a Gaussian code through an expansive random ReLU network (Hand and Voroninski, 2018)."""
    X = rng.normal(size=(n, d))
    for width in widths:
        X = np.maximum(X @ rng.normal(0, np.sqrt(2 / width), (X.shape[1], width)), 0)
    return X, d


def make_trained_activations(
    rng: np.random.Generator, n: int, d: int, width: int
) -> tuple[np.ndarray, int]:
    """Record the last hidden layer of scikit-learn's MLPRegressor fitted to make_friedman1."""
    inputs, target = make_friedman1(1000, d, random_state=_draw_seed(rng))
    network = MLPRegressor(
        hidden_layer_sizes=(width, width), activation="tanh", random_state=_draw_seed(rng)
    )
    for _ in range(40):
        network.partial_fit(4 * inputs - 2, stats.zscore(target))
    X = rng.uniform(-2, 2, (n, d))
    for weights, bias in zip(network.coefs_[:-1], network.intercepts_[:-1], strict=True):
        X = np.tanh(X @ weights + bias)
    return X, d


def make_fourier_features(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Apply scikit-learn's RBFSampler (Rahimi and Recht, 2007) to Gaussian points."""
    sampler = RBFSampler(gamma=0.4 / d, n_components=column_count, random_state=_draw_seed(rng))
    return sampler.fit_transform(rng.normal(size=(n, d))), d


def make_redundant_features(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Call scikit-learn's make_classification with informative and redundant columns only."""
    X, _ = make_classification(
        n,
        column_count,
        n_informative=d,
        n_redundant=column_count - d,
        scale=None,
        random_state=_draw_seed(rng),
    )
    return X, d


def _draw_common_scores(rng: np.random.Generator, n: int, d: int, column_count: int) -> np.ndarray:
    """Mix correlated factors through one main loading per column and small cross-loadings."""
    loadings = rng.normal(0, 0.07, (d, column_count))
    main_loadings = rng.uniform(0.65, 0.9, column_count) * rng.choice(
        [-1, 1], column_count, p=[0.3, 0.7]
    )
    loadings[np.arange(column_count) % d, np.arange(column_count)] = main_loadings
    cholesky_factor = np.linalg.cholesky(0.8 * np.eye(d) + 0.2)
    return rng.normal(size=(n, d)) @ cholesky_factor.T @ loadings


def make_factor_table(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Draw common factors with simple structure (Thurstone, 1947) in unequally scaled columns."""
    scores = _draw_common_scores(rng, n, d, column_count) + rng.uniform(0, 10, column_count)
    return scores * 10 ** rng.uniform(-2, 3, column_count), d


def make_likert_items(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return the item propensities of a graded response model (Samejima, 1969) with d traits."""
    return _draw_common_scores(rng, n, d, column_count) + rng.normal(0, 0.4, column_count), d


def make_lognormal_counts(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return the rates of the Poisson PCA model of Chiquet, Mariadassou and Robin (2018)."""
    loadings = rng.normal(0, 0.5 / np.sqrt(d), (d, column_count))
    return np.exp(rng.normal(2.5, 0.7, column_count) + rng.normal(size=(n, d)) @ loadings), d


def make_species_abundances(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return Gaussian species responses to environmental gradients (ter Braak, 1985)."""
    offset = rng.uniform(0, 5, (n, 1, d)) - rng.uniform(-0.5, 5.5, (column_count, d))
    distance = np.linalg.norm(offset, axis=2) / rng.uniform(0.8, 1.4, column_count)
    return rng.lognormal(3.5, 0.5, column_count) * np.exp(-(distance**2) / 2), d


def make_admixed_genotypes(
    rng: np.random.Generator, n: int, population_count: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return allele dosages under admixture (Pritchard, Stephens and Donnelly, 2000).

    Ancestry fractions sum to one. Frequencies follow Balding and Nichols (1995) with F = 1/3.
    """
    ancestral_frequency = rng.uniform(0.1, 0.9, column_count)
    frequency = rng.beta(
        2 * ancestral_frequency, 2 * (1 - ancestral_frequency), (population_count, column_count)
    )
    ancestry = -np.log(rng.uniform(size=(n, population_count)))
    return 2 * ancestry / ancestry.sum(axis=1, keepdims=True) @ frequency, population_count - 1


def make_yield_curves(
    rng: np.random.Generator, n: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Vary the level, slope and curvature of Nelson-Siegel curves (Diebold and Li, 2006)."""
    time = 0.0609 * np.geomspace(3, 120, column_count)
    slope = -np.expm1(-time) / time
    factors = rng.normal([7.5, -2, -0.2], [1.5, 1.6, 1.7], (n, 3))
    return factors @ np.array([np.ones(column_count), slope, slope - np.exp(-time)]), 3
