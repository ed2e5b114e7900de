"""Synthetic data of known intrinsic dimension.

Every generator returns a `Dataset`, which estimators accept directly or through its `.X`.
`noise` is the standard deviation of Gaussian noise in every column. `n_columns` embeds the points
in a larger space by a random rotation, before the noise is added.

Examples
--------
>>> from idbayes import datasets
>>> data = datasets.sphere(100, d=3, n_columns=10, random_seed=0)
>>> data.X.shape, data.d
((100, 10), 3)
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from idbayes.validation.parameters import RandomSeed, check_count

FIVE_GAUSSIAN_DIMENSIONS = (1, 2, 4, 5, 9)  # From Allegra et al. (2020).
# In `gene_counts`, a log rate is the sum of a normal baseline for the gene and the factors' effect.
BASELINE_LOG_RATE_MEAN = 0.5
BASELINE_LOG_RATE_STD = 0.8
FACTOR_EFFECT_STD = 0.7
NEGATIVE_BINOMIAL_SHAPE = 10  # The variance of a count is mean + mean**2 / shape.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Synthetic points and their true intrinsic dimension.

    Attributes
    ----------
    X : ndarray
        A row for each point.
    d : int or ndarray
        The dimension of all the points or, if there are `labels`, of each point.
    labels : ndarray or None
        The manifold of each point, if there are several.
    period : float or None
        The period of every column, if the data is periodic.
    """

    X: np.ndarray
    d: int | np.ndarray
    labels: np.ndarray | None = None
    period: float | None = None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.X, dtype=dtype, copy=copy)


def swiss_roll(
    n: int = 2000, *, noise: float = 0.0, n_columns: int = 3, random_seed: RandomSeed = None
) -> Dataset:
    """Return a 2-d Swiss roll of one and a half turns, about 20 wide.

    Parameters
    ----------
    n : int
        The number of points.
    noise : float
        The standard deviation of Gaussian noise in every column.
    n_columns : int, optional
        The number of columns into which the points are randomly rotated, before the noise is added.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.swiss_roll(100, n_columns=20).X.shape
    (100, 20)
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    angle = rng.uniform(1.5 * np.pi, 4.5 * np.pi, n)
    height = rng.uniform(0, 21, n)
    X = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    return Dataset(_embed_with_noise(X, n_columns, noise, rng), d=2)


def noisy_spiral(
    n: int = 2000, *, noise: float = 0.01, n_columns: int = 3, random_seed: RandomSeed = None
) -> Dataset:
    """Return a 1-d spiral of two turns and radius 1 to 3, whose noise dominates at small scales.

    Parameters
    ----------
    n : int
        The number of points.
    noise : float
        The standard deviation of Gaussian noise in every column.
    n_columns : int, optional
        The number of columns into which the points are randomly rotated, before the noise is added.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.noisy_spiral(100).d
    1
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    turns = rng.uniform(0, 2, n)
    X = (1 + turns[:, None]) * _compute_circle_points(2 * np.pi * turns)
    return Dataset(_embed_with_noise(X, n_columns, noise, rng), d=1)


def moebius_strip(
    n: int = 2000, *, noise: float = 0.0, n_columns: int = 3, random_seed: RandomSeed = None
) -> Dataset:
    """Return a 2-d strip of width 1, joined with a half twist around a circle of radius 1.

    Parameters
    ----------
    n : int
        The number of points.
    noise : float
        The standard deviation of Gaussian noise in every column.
    n_columns : int, optional
        The number of columns into which the points are randomly rotated, before the noise is added.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.moebius_strip(100).X.shape
    (100, 3)
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    angle = rng.uniform(0, 2 * np.pi, n)
    width_position = rng.uniform(-0.5, 0.5, n)
    radius = 1 + width_position * np.cos(angle / 2)
    height = width_position * np.sin(angle / 2)
    X = np.column_stack([radius[:, None] * _compute_circle_points(angle), height])
    return Dataset(_embed_with_noise(X, n_columns, noise, rng), d=2)


def cube(
    n: int = 2000,
    *,
    d: int = 3,
    noise: float = 0.0,
    n_columns: int | None = None,
    random_seed: RandomSeed = None,
) -> Dataset:
    """Return uniform points in the unit d-cube.

    Parameters
    ----------
    n : int
        The number of points.
    d : int
        The intrinsic dimension.
    noise : float
        The standard deviation of Gaussian noise in every column.
    n_columns : int, optional
        The number of columns into which the points are randomly rotated, before the noise is added.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.cube(100, d=4).X.shape
    (100, 4)
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    X = rng.random((n, check_count("d", d)))
    return Dataset(_embed_with_noise(X, n_columns, noise, rng), d)


def sphere(
    n: int = 2000,
    *,
    d: int = 2,
    noise: float = 0.0,
    n_columns: int | None = None,
    random_seed: RandomSeed = None,
) -> Dataset:
    """Return uniform points on the unit d-sphere, the surface of a ball in d + 1 columns.

    Parameters
    ----------
    n : int
        The number of points.
    d : int
        The intrinsic dimension.
    noise : float
        The standard deviation of Gaussian noise in every column.
    n_columns : int, optional
        The number of columns into which the points are randomly rotated, before the noise is added.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.sphere(100, d=4).X.shape
    (100, 5)
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    X = rng.standard_normal((n, check_count("d", d) + 1))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Dataset(_embed_with_noise(X, n_columns, noise, rng), d)


def flat_torus(n: int = 2000, *, d: int = 2, random_seed: RandomSeed = None) -> Dataset:
    """Return uniform points on a flat d-torus, which has no boundary and no curvature.

    It is the unit d-cube with opposite faces identified, so pass ``period=1`` to the estimator.

    Parameters
    ----------
    n : int
        The number of points.
    d : int
        The intrinsic dimension.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.flat_torus(100).period
    1.0
    """
    return Dataset(cube(n, d=d, random_seed=random_seed).X, d, period=1.0)


def five_gaussians(
    n: int = 5000, *, separation: float = 1.0, random_seed: RandomSeed = None
) -> Dataset:
    """Return five Gaussians of dimensions 1, 2, 4, 5 and 9 in nine columns (Allegra et al. 2020).

    They have equal numbers of points. Gaussian c is shifted by ``separation * c / 3`` in every
    column.

    Parameters
    ----------
    n : int
        The number of points.
    separation : float
        The spacing of the means. The Gaussians overlap at 1, and are well separated at 3.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.five_gaussians(5).d.tolist()
    [1, 2, 4, 5, 9]
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    labels = np.arange(n) * len(FIVE_GAUSSIAN_DIMENSIONS) // n
    d = np.array(FIVE_GAUSSIAN_DIMENSIONS)[labels]
    n_columns = max(FIVE_GAUSSIAN_DIMENSIONS)
    is_variable_column = np.arange(n_columns) < d[:, None]
    X = rng.standard_normal((n, n_columns)) * is_variable_column
    return Dataset(X + separation * labels[:, None] / 3, d=d, labels=labels)


def gene_counts(
    n: int = 2000, *, d: int = 5, n_columns: int = 500, random_seed: RandomSeed = None
) -> Dataset:
    """Return log(1 + count) of genes in cells, with log rates that are linear in d factors.

    The counts have a negative binomial distribution.

    Parameters
    ----------
    n : int
        The number of cells.
    d : int
        The number of factors.
    n_columns : int
        The number of genes.
    random_seed : int or Generator, optional
        The seed, which makes the data reproducible.

    Returns
    -------
    Dataset
        The points `X`, and their true dimension `d`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.datasets.gene_counts(100).X.shape
    (100, 500)
    """
    check_count("n", n)
    rng = np.random.default_rng(random_seed)
    check_count("d", d)
    check_count("n_columns", n_columns)
    factors = rng.standard_normal((n, d))
    loadings = rng.normal(0, FACTOR_EFFECT_STD / np.sqrt(d), (d, n_columns))
    baselines = rng.normal(BASELINE_LOG_RATE_MEAN, BASELINE_LOG_RATE_STD, n_columns)
    rates = np.exp(baselines + factors @ loadings)
    success_probabilities = NEGATIVE_BINOMIAL_SHAPE / (NEGATIVE_BINOMIAL_SHAPE + rates)
    counts = rng.negative_binomial(NEGATIVE_BINOMIAL_SHAPE, success_probabilities)
    return Dataset(np.log1p(counts), d)


def _compute_circle_points(angles: np.ndarray) -> np.ndarray:
    """Return the point of the unit circle at each of `angles`."""
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _embed_with_noise(
    X: np.ndarray, n_columns: int | None, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """Randomly rotate `X` into `n_columns` columns, and add noise of standard deviation `noise`."""
    min_columns = X.shape[1]
    if n_columns is not None and check_count("n_columns", n_columns, min_columns) > min_columns:
        orthonormal_basis, _ = np.linalg.qr(rng.standard_normal((n_columns, min_columns)))
        X = X @ orthonormal_basis.T
    if noise:
        X = X + rng.normal(0, noise, X.shape)
    return X
