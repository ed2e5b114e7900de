"""Pairs of groups whose difference in dimension is known.

Each case takes a random generator, and returns the keyword arguments of a study. The groups of
`EQUAL_CASES` and of `REAL_HALF_CASES` have one dimension. In `HIGHER_CASES`, the second group has
the higher dimension.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import idbayes as idb
from benchmarks.reference_data import DATA_DIRECTORY, load_pbmc_counts, load_real_sets

type StudyArguments = dict[str, Any]

ROW_COUNT = 600
# A uniform variable on this half-width has nearly unit variance.
UNIFORM_HALF_WIDTH = 1.7
SHAPES = ("gaussian", "cube", "curved")
SUBJECTS_PER_GROUP = 6
ROWS_PER_SUBJECT = 120


def embed_isometrically(
    rng: np.random.Generator, Z: np.ndarray, n_columns: int = 100
) -> np.ndarray:
    """Embed `Z` isometrically in `n_columns` columns, with a random orientation."""
    return Z @ np.linalg.qr(rng.normal(size=(n_columns, Z.shape[1])))[0].T


def add_white_noise(
    rng: np.random.Generator, X: np.ndarray, variance_fraction: float
) -> np.ndarray:
    """Add white noise whose variance is `variance_fraction` of that of `X`."""
    return X + rng.normal(size=X.shape) * np.sqrt(variance_fraction * X.var(axis=0).mean())


def make_waves(rng: np.random.Generator, n: int, d: int, n_columns: int) -> np.ndarray:
    """Return `n_columns` noisy sinusoids of `d` uniform variables."""
    phases = rng.uniform(-1, 1, (n, d)) @ rng.normal(0, 3 / d, (d, n_columns))
    return add_white_noise(rng, np.sin(phases + rng.uniform(0, 7, n_columns)), 0.05)


def choose_shape(rng: np.random.Generator) -> str:
    return SHAPES[rng.integers(len(SHAPES))]


def draw_manifold(rng: np.random.Generator, shape: str, d: int) -> np.ndarray:
    """Return `ROW_COUNT` rows of one of `SHAPES`, of dimension `d`, in 100 columns."""
    if shape == "gaussian":
        Z = rng.normal(size=(ROW_COUNT, d))
    else:
        Z = rng.uniform(-UNIFORM_HALF_WIDTH, UNIFORM_HALF_WIDTH, (ROW_COUNT, d))
    if shape == "curved":
        Z = np.hstack([Z, np.sin(Z @ rng.normal(0, 0.4, (d, 4)))])
    return embed_isometrically(rng, Z)


def make_power_law(
    rng: np.random.Generator, exponent: float, n: int = ROW_COUNT, n_columns: int = 200
) -> np.ndarray:
    """Return `n` Gaussian rows whose eigenvalue j is proportional to j ** -`exponent`."""
    stds = np.arange(1, n_columns + 1) ** (-exponent / 2)
    return embed_isometrically(rng, rng.normal(size=(n, n_columns)) * stds, n_columns)


def make_count_groups(
    rng: np.random.Generator, d: int, library_sizes: tuple[float, ...], n_columns: int = 300
) -> list[np.ndarray]:
    """Return negative binomial counts of the same genes at each of the relative `library_sizes`."""
    loadings = rng.normal(0, 0.7 / d**0.5, (d, n_columns))
    log_baselines = rng.normal(0.5, 0.8, n_columns)
    groups = []
    for library_size in library_sizes:
        rates = library_size * np.exp(log_baselines + rng.normal(size=(ROW_COUNT, d)) @ loadings)
        groups.append(rng.negative_binomial(10, 10 / (10 + rates)))
    return groups


def make_unequal_noise(rng: np.random.Generator) -> StudyArguments:
    d = rng.integers(3, 7)
    shape = choose_shape(rng)
    return {
        "X": [
            add_white_noise(rng, draw_manifold(rng, shape, d), fraction) for fraction in (0.01, 0.1)
        ]
    }


def make_unequal_scales(rng: np.random.Generator) -> StudyArguments:
    d = rng.integers(3, 7)
    shape = choose_shape(rng)
    groups = []
    for scale in (1, 3):
        X = scale * draw_manifold(rng, shape, d)
        groups.append(X + rng.normal(0, 0.05, X.shape))
    return {"X": groups}


def make_gaussian_and_cube(rng: np.random.Generator) -> StudyArguments:
    gaussian = rng.normal(size=(ROW_COUNT, 8))
    cube = rng.uniform(-UNIFORM_HALF_WIDTH, UNIFORM_HALF_WIDTH, (ROW_COUNT, 8))
    return {"X": [gaussian, cube]}


def make_unequal_library_sizes(
    rng: np.random.Generator, transform: Callable = np.asarray
) -> StudyArguments:
    groups = make_count_groups(rng, d=rng.integers(3, 7), library_sizes=(1, 3))
    return {"X": [transform(X) for X in groups]}


def make_noisy_power_law(rng: np.random.Generator) -> StudyArguments:
    noise_fractions = (0, rng.uniform(0.1, 0.5))
    return {
        "X": [
            add_white_noise(rng, make_power_law(rng, 1), fraction) for fraction in noise_fractions
        ]
    }


def make_noisy_principal_scores(rng: np.random.Generator) -> StudyArguments:
    """Return two groups of uncorrelated principal scores, the second with added noise."""
    first, second = rng.normal(size=(2, ROW_COUNT, 100)) * np.arange(1, 101) ** -0.5
    return {"X": [first, add_white_noise(rng, second, rng.uniform(0.1, 0.5))]}


def make_subjects(rng: np.random.Generator, draw_subject: Callable) -> StudyArguments:
    """Return two groups of subjects, whose dimensions are drawn from one distribution."""
    subject_count = 2 * SUBJECTS_PER_GROUP
    X = np.vstack([draw_subject(rng) + rng.normal(size=100) for _ in range(subject_count)])
    subjects = np.arange(subject_count).repeat(ROWS_PER_SUBJECT)
    return {"X": X, "by": subjects // SUBJECTS_PER_GROUP, "subjects": subjects}


def draw_manifold_subject(rng: np.random.Generator) -> np.ndarray:
    d = rng.integers(3, 8)
    return add_white_noise(
        rng, embed_isometrically(rng, rng.normal(size=(ROWS_PER_SUBJECT, d))), 0.01
    )


def draw_power_law_subject(rng: np.random.Generator) -> np.ndarray:
    return make_power_law(rng, exponent=rng.uniform(1, 1.6), n=ROWS_PER_SUBJECT, n_columns=100)


def make_scale_covariate(rng: np.random.Generator) -> StudyArguments:
    """Return a Gaussian of one dimension whose standard deviation is the covariate."""
    scales = rng.uniform(1, 3, 2 * ROW_COUNT)
    X = rng.normal(size=(2 * ROW_COUNT, 10)) * scales[:, None]
    return {"X": X, "covariates": {"scale": scales}}


def make_dimensions_3_and_5(
    rng: np.random.Generator, noise_fractions: tuple[float, float]
) -> StudyArguments:
    shape = choose_shape(rng)
    pairs = zip((3, 5), noise_fractions, strict=True)
    return {
        "X": [add_white_noise(rng, draw_manifold(rng, shape, d), fraction) for d, fraction in pairs]
    }


def make_unequal_exponents(
    rng: np.random.Generator, noise_fractions: tuple[float, float]
) -> StudyArguments:
    pairs = zip((1, 0.8), noise_fractions, strict=True)
    return {
        "X": [
            add_white_noise(rng, make_power_law(rng, exponent), fraction)
            for exponent, fraction in pairs
        ]
    }


def make_gene_counts_3_and_5(rng: np.random.Generator) -> StudyArguments:
    return {"X": [idb.datasets.gene_counts(ROW_COUNT, d=d, random_seed=rng).X for d in (3, 5)]}


@cache
def load_real_set(name: str) -> np.ndarray:
    if name == "PBMCs":
        return load_pbmc_counts()
    if name == "RNA mixtures":
        return max(np.load(DATA_DIRECTORY / "rnamix_counts.npz").values(), key=np.size)
    return load_real_sets()[name].astype(float)


def draw_halves(rng: np.random.Generator, name: str) -> list[np.ndarray]:
    """Return two disjoint samples of the real set `name`, of up to `ROW_COUNT` rows each."""
    X = load_real_set(name)
    half_size = min(len(X) // 2, ROW_COUNT)
    return np.split(X[rng.permutation(len(X))[: 2 * half_size]], 2)


def make_halves_with_noise(rng: np.random.Generator, name: str) -> StudyArguments:
    """Add noise of 5% to 50% of the variance to the second half."""
    first, second = draw_halves(rng, name)
    noise_fraction = np.exp(rng.uniform(np.log(0.05), np.log(0.5)))
    return {"X": [first, add_white_noise(rng, second, noise_fraction)]}


def make_thinned_halves(rng: np.random.Generator, name: str) -> StudyArguments:
    """Halve the library sizes of the second half by binomial thinning."""
    first, second = draw_halves(rng, name)
    return {"X": [first, rng.binomial(second, 0.5)]}


CONTINUOUS_SETS = (
    "MiniLM",
    "GPT-2 layer 3",
    "GPT-2 last token",
    "MNIST",
    "digits",
    "faces",
    "COIL-20",
)
COUNT_SETS = ("PBMCs", "RNA mixtures")
EQUAL_CASES = {
    "noise": make_unequal_noise,
    "scale, at equal noise": make_unequal_scales,
    "Gaussian against cube": make_gaussian_and_cube,
    "library size, raw counts": make_unequal_library_sizes,
    "library size, log counts": partial(make_unequal_library_sizes, transform=np.log1p),
    "noise on a power law": make_noisy_power_law,
    "noise on principal scores": make_noisy_principal_scores,
    "subjects, on manifolds": partial(make_subjects, draw_subject=draw_manifold_subject),
    "subjects, on power laws": partial(make_subjects, draw_subject=draw_power_law_subject),
    "scale as a covariate": make_scale_covariate,
}
REAL_HALF_CASES = {
    **{
        f"{name}, extra noise": partial(make_halves_with_noise, name=name)
        for name in CONTINUOUS_SETS
    },
    **{f"{name}, thinned": partial(make_thinned_halves, name=name) for name in COUNT_SETS},
}
HIGHER_CASES = {
    "3 and 5": partial(make_dimensions_3_and_5, noise_fractions=(0.05, 0.05)),
    "3 and 5, the lower noisier": partial(make_dimensions_3_and_5, noise_fractions=(0.2, 0.02)),
    "3 and 5, log counts": make_gene_counts_3_and_5,
    "exponents 1 and 0.8": partial(make_unequal_exponents, noise_fractions=(0, 0)),
    "exponents 1 and 0.8, the lower noisier": partial(
        make_unequal_exponents, noise_fractions=(0.3, 0)
    ),
}
