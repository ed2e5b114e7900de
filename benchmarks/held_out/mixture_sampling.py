"""Draw a noisy mixture from its specification, with noise that leaves it identifiable.

A stratum's margin is the standard deviation of its narrowest direction, in units of its noise.
It is computed from the generating map alone, never from an estimator's result. If the specified
noise would leave a margin below the minimum, the noise of the whole case is reduced.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .mixture_models import ForwardModel
from .mixture_strata import LatentSampler, Stratum, arrange_shapes, arrange_strata, draw_uniform

MIN_MARGIN = 5
# A row within the noise of two strata has an ambiguous label. Nested and crossing strata have many
# such rows, and this larger margin keeps their fraction small.
MIN_OVERLAPPING_MARGIN = 10
# The margin must hold at all rows of a stratum but this fraction.
MARGIN_QUANTILE = 0.1
JACOBIAN_ROW_COUNT = 100
JACOBIAN_STEP = 1e-5
# The gamma shape of the overdispersion in negative binomial counts: a variation of 18%.
NEGATIVE_BINOMIAL_SHAPE = 30
LOG_LIBRARY_SIZE_STD = 0.3
MAX_EXPOSURE_STEPS = 20
STUDENT_DEGREES_OF_FREEDOM = 5
COUNT_NOISES = ("poisson", "negative binomial", "log-normalized")


@dataclass(frozen=True)
class Specification:
    """The recipe for one case.

    Attributes
    ----------
    model : callable or tuple of str
        A `build_*` function of `mixture_models`, or a key of `SHAPE_MAPS` for each stratum.
    layout : str
        See `arrange_strata`.
    dimensions : tuple of int
        The dimension of each stratum.
    row_count, column_count : int
        The size of the data.
    noise_level : float
        The noise's standard deviation, as a fraction of the root mean variance of the columns
        within the strata. It is ignored for counts.
    noise : str
        "white", "per column" (it varies threefold between columns), "student" (heavy tails),
        "gradient" (it varies threefold along the manifold), or one of `COUNT_NOISES`.
    weights, noise_factors : tuple of float, optional
        Each stratum's relative row count and relative noise. By default they are equal.
    draw_latent : callable
        The distribution of the varying parameters.
    missing_fraction : float
        The probability that an entry is NaN.
    """

    model: Callable[[np.random.Generator, int], ForwardModel] | tuple[str, ...]
    layout: str
    dimensions: tuple[int, ...]
    row_count: int
    column_count: int
    noise_level: float = 0.0
    noise: str = "white"
    weights: tuple[float, ...] | None = None
    noise_factors: tuple[float, ...] | None = None
    draw_latent: LatentSampler = draw_uniform
    missing_fraction: float = 0.0

    @property
    def kind(self) -> str:
        if isinstance(self.model, tuple):
            return "shapes"
        return self.model.__name__.removeprefix("build_")


@dataclass(frozen=True)
class Case:
    """Shuffled rows `X`, with the true dimension and the stratum index of each.

    `noise_level` is the realized level, as in `Specification`. `margin` is the smallest of the
    strata's margins.
    """

    X: np.ndarray
    dimensions: np.ndarray
    stratum_indices: np.ndarray
    noise_level: float
    margin: float


def compute_margin(stratum: Stratum, signal: np.ndarray, noise_std: np.ndarray) -> float:
    """Return the width of the narrowest direction of `stratum`, in noise standard deviations.

    `signal` and `noise_std` have an entry for each of its observations. The local width is
    singular value `d` of the whitened Jacobian, with each latent variable scaled by its standard
    deviation. That overstates the width of a closed or coiled manifold, so the result is at most
    the standard deviation along principal component `d`.
    """
    latent = stratum.latent[:JACOBIAN_ROW_COUNT]
    steps = JACOBIAN_STEP * np.diag(stratum.latent.std(axis=0))
    differences = [stratum.chart(latent + step) - signal[: len(latent)] for step in steps]
    jacobians = np.stack(differences, axis=1) / JACOBIAN_STEP / noise_std[: len(latent), None]
    local_widths = np.linalg.svdvals(jacobians)[:, stratum.d - 1]
    whitened = (signal - signal.mean(axis=0)) / np.sqrt((noise_std**2).mean(axis=0))
    global_width = np.linalg.svdvals(whitened)[stratum.d - 1] / np.sqrt(len(signal))
    return float(min(np.quantile(local_widths, MARGIN_QUANTILE), global_width))


def _compute_min_margin(
    strata: list[Stratum], signals: list[np.ndarray], noise_stds: list[np.ndarray]
) -> float:
    return min(map(compute_margin, strata, signals, noise_stds, strict=True))


def _compute_signal_scale(signals: list[np.ndarray]) -> float:
    """Return the root mean variance of the columns within the strata."""
    variances = [signal.var(axis=0).mean() for signal in signals]
    return float(np.sqrt(np.average(variances, weights=[len(signal) for signal in signals])))


def _add_continuous_noise(
    rng: np.random.Generator, specification: Specification, strata: list[Stratum], min_margin: float
) -> tuple[np.ndarray, float, float]:
    """Return the noisy rows, the realized noise level and the margin."""
    signals = [stratum.chart(stratum.latent) for stratum in strata]
    signal_scale = _compute_signal_scale(signals)
    column_factors = np.ones(signals[0].shape[1])
    if specification.noise == "per column":
        column_factors = rng.uniform(0.5, 1.5, len(column_factors))
    stratum_factors = specification.noise_factors or (1,) * len(strata)
    noise_stds = []
    for stratum, stratum_factor in zip(strata, stratum_factors, strict=True):
        row_factors = np.full(len(stratum.latent), stratum_factor, dtype=float)
        if specification.noise == "gradient":
            row_factors *= 3 ** (stratum.latent[:, 0].clip(-1, 1) / 2)
        base_std = specification.noise_level * signal_scale
        noise_stds.append(base_std * np.outer(row_factors, column_factors))
    margin = _compute_min_margin(strata, signals, noise_stds)
    reduction = min(1, margin / min_margin)
    noise_std = reduction * np.vstack(noise_stds)
    if specification.noise == "student":
        degrees = STUDENT_DEGREES_OF_FREEDOM
        errors = rng.standard_t(degrees, noise_std.shape) * np.sqrt((degrees - 2) / degrees)
    else:
        errors = rng.normal(size=noise_std.shape)
    noise_level = np.sqrt((noise_std**2).mean()) / signal_scale
    return np.vstack(signals) + noise_std * errors, noise_level, margin / reduction


def _draw_counts(
    rng: np.random.Generator, specification: Specification, strata: list[Stratum], min_margin: float
) -> tuple[np.ndarray, float, float]:
    """Return counts, the realized noise level and the margin.

    The exposure rises until the margin reaches `min_margin`. Negative binomial rows also vary in
    library size, which by convention is not a dimension.
    """
    signals = [stratum.chart(stratum.latent) for stratum in strata]
    is_poisson = specification.noise == "poisson"
    overdispersion = 0 if is_poisson else 1 / NEGATIVE_BINOMIAL_SHAPE
    for exposure in 1.3 ** np.arange(MAX_EXPOSURE_STEPS):
        noise_stds = [np.sqrt(rate / exposure + overdispersion * rate**2) for rate in signals]
        margin = _compute_min_margin(strata, signals, noise_stds)
        if margin >= min_margin:
            break
    else:
        raise ValueError(
            f"The margin is {margin:.1f} at the largest exposure, below {min_margin}. "
            f"Increase column_count={specification.column_count}."
        )
    means = exposure * np.vstack(signals)
    if not is_poisson:
        means *= rng.lognormal(0, LOG_LIBRARY_SIZE_STD, (len(means), 1))
        means *= rng.gamma(NEGATIVE_BINOMIAL_SHAPE, overdispersion, means.shape)
    X = rng.poisson(means)
    if specification.noise == "log-normalized":
        library_sizes = X.sum(axis=1, keepdims=True)
        X = np.log1p(X / library_sizes * np.median(library_sizes))
    noise_level = np.sqrt((np.vstack(noise_stds) ** 2).mean()) / _compute_signal_scale(signals)
    return X, noise_level, margin


def _draw_strata(rng: np.random.Generator, specification: Specification) -> list[Stratum]:
    weights = np.array(specification.weights or (1,) * len(specification.dimensions))
    row_counts = np.round(specification.row_count * weights / weights.sum()).astype(int)
    row_counts[-1] = specification.row_count - row_counts[:-1].sum()
    geometry = {
        "layout": specification.layout,
        "dimensions": specification.dimensions,
        "row_counts": row_counts.tolist(),
        "draw_latent": specification.draw_latent,
    }
    if isinstance(specification.model, tuple):
        return arrange_shapes(
            rng, specification.model, column_count=specification.column_count, **geometry
        )
    return arrange_strata(rng, specification.model(rng, specification.column_count), **geometry)


def draw_case(name: str, specification: Specification, seed: int = 0) -> Case:
    """Draw the case of `specification`. Each `name` and `seed` has an independent random stream."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    strata = _draw_strata(rng, specification)
    min_margin = MIN_MARGIN
    if specification.layout in ("nested", "crossing"):
        min_margin = MIN_OVERLAPPING_MARGIN
    if specification.noise in COUNT_NOISES:
        X, noise_level, margin = _draw_counts(rng, specification, strata, min_margin)
    else:
        X, noise_level, margin = _add_continuous_noise(rng, specification, strata, min_margin)
    if specification.missing_fraction:
        X = np.where(rng.random(X.shape) < specification.missing_fraction, np.nan, X)
    row_counts = [len(stratum.latent) for stratum in strata]
    order = rng.permutation(len(X))
    stratum_indices = np.repeat(np.arange(len(strata)), row_counts)[order]
    return Case(
        X=X[order],
        dimensions=np.array(specification.dimensions)[stratum_indices],
        stratum_indices=stratum_indices,
        noise_level=float(noise_level),
        margin=margin,
    )
