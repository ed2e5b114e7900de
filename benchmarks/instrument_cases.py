"""Simulated measurements of known dimension.

Each `make_*` function takes a random generator, the row count `n` and the dimension `d`.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import ndtr


def _draw_source_parameters(
    rng: np.random.Generator, n: int, d: int, per_source: int
) -> np.ndarray:
    """Return an array of shape (sources, `per_source`, `n`, 1) in which `d` parameters are uniform.

    The last source's remaining parameters are 0.
    """
    source_count = -(-d // per_source)
    parameters = np.zeros((n, source_count * per_source))
    parameters[:, :d] = rng.uniform(-1, 1, (n, d))
    return parameters.reshape(n, source_count, per_source, 1).transpose(1, 2, 0, 3)


def _make_square_grid(side: int, half_width: float = 1.0) -> np.ndarray:
    """Return the x and y coordinates of `side` x `side` points."""
    axis = np.linspace(-half_width, half_width, side)
    return np.reshape(np.meshgrid(axis, axis), (2, -1))


def make_magnetometers(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return the field, at a grid of sensors, of buried dipoles that move and change strength."""
    x, y = _make_square_grid(14, 3)
    sources = _draw_source_parameters(rng, n, d, 3)
    centers = rng.permutation(_make_square_grid(4, 2.2).T)
    X = np.zeros((n, len(x)))
    for (east, north, strength), center in zip(sources, centers, strict=False):
        squared_distance = (x - center[0] - 0.3 * east) ** 2 + (y - center[1] - 0.3 * north) ** 2
        X += (1 + 0.35 * strength) * (2 - squared_distance) / (1 + squared_distance) ** 2.5
    return X


def make_sinograms(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return X-ray projections of soft discs that vary in position and radius."""
    angle = np.repeat(np.arange(10) * np.pi / 10, 28)
    offset = np.tile(np.linspace(-4, 4, 28), 10)
    centers = rng.permutation(_make_square_grid(4, 2.1).T)
    sources = _draw_source_parameters(rng, n, d, 3)
    X = np.zeros((n, len(angle)))
    for (east, north, size), center in zip(sources, centers, strict=False):
        x = center[0] + 0.3 * east
        y = center[1] + 0.3 * north
        projection = x * np.cos(angle) + y * np.sin(angle)
        X += np.logaddexp(0, 6 * ((0.7 + 0.15 * size) ** 2 - (offset - projection) ** 2))
    return X


def make_epidemics(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return 30 weeks of new cases in towns that differ in transmission rate and arrival date."""
    weekly_cases = []
    for transmission, arrival in _draw_source_parameters(rng, n, d, 2):
        infected = 0.004 * np.exp(0.9 * arrival)
        susceptible = 1.0
        for _ in range(30):
            new_cases = susceptible * -np.expm1(-(0.95 + 0.12 * transmission) * infected)
            susceptible = susceptible - new_cases
            infected = 0.55 * infected + new_cases
            weekly_cases.append(new_cases)
    return np.hstack(weekly_cases)


def make_skeletons(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return two cameras' projections of markers on up to five limbs with `d` hinge joints."""
    markers = []
    for limb_angles in np.array_split(rng.uniform(-0.8, 0.8, (d, n)), min(d, 5)):
        rotation = Rotation.identity(n)
        position = np.zeros((n, 3))
        for joint, angle in enumerate(limb_angles):
            rotation = rotation * Rotation.from_rotvec(angle[:, None] * np.eye(3)[joint % 3])
            markers += [position + rotation.apply(offset) for offset in rng.normal(size=(3, 3))]
            position = position + rotation.apply([0.2, 0.2, 0.2])
    x, y, z = np.transpose(markers)
    return np.hstack([x / (12 + z), y / (12 + z), z / (12 + x), y / (12 + x)])


def make_shading(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return Lambertian images of a sum of `d` radial basis functions with varying heights."""
    x, y = _make_square_grid(18)
    centers = rng.permutation(_make_square_grid(6, 0.85).T)[:d]
    dx = x - centers[:, :1]
    dy = y - centers[:, 1:]
    basis = np.exp(-(dx**2 + dy**2) / 0.05)
    heights = rng.uniform(-1, 1, (n, d))
    slope_x = heights @ (9 * dx * basis)
    slope_y = heights @ (9 * dy * basis)
    return ((0.7 + 0.6 * slope_x + 0.3 * slope_y) / np.sqrt(1 + slope_x**2 + slope_y**2)).clip(0)


def make_power_flows(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return the power on the lines of a grid in which `d` buses vary in phase."""
    line_count = 6 * d + 20
    endpoints = rng.integers(d + 4, size=(2, line_count))
    phase = np.pad(rng.normal(0, 0.5, (n, d)), [(0, 0), (0, 4)])
    endpoints[0] = np.arange(line_count) % d
    difference = phase[:, endpoints[0]] - phase[:, endpoints[1]] + rng.normal(0, 0.3, line_count)
    susceptance = rng.uniform(1, 2, line_count)
    return np.hstack([np.sin(difference), 1 - np.cos(difference)]) * np.tile(susceptance, 2)


def make_filters(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return the log gain of a cascade of resonators that vary in frequency and damping."""
    stages = _draw_source_parameters(rng, n, d, 2)
    frequency = np.geomspace(0.5, 2.0 ** len(stages), 12 * len(stages) + 30)
    X = np.zeros((n, len(frequency)))
    for stage, (detuning, damping) in enumerate(stages):
        s = 1j * frequency / 2 ** (stage + 0.15 * detuning)
        X += np.log10(abs((s**2 + s + 1) / (s**2 + s * np.exp(0.6 * damping) / 4 + 1)))
    return X


def make_photographs(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return one photograph under `d` of eight affine and photometric transformations."""
    from sklearn.datasets import load_sample_image

    image = ndimage.gaussian_filter(load_sample_image("china.jpg").mean(axis=2) / 255, 6)
    parameters = _draw_source_parameters(rng, n, d, 8)[0]
    down, right, rotation, zoom, aspect, shear, gain, brightness = parameters
    x, y = 0.15 * _make_square_grid(28)
    rows = (1 / 0.15 + zoom + aspect) * x + (shear - rotation) * y + 0.1 * down
    columns = (shear + rotation) * x + (1 / 0.15 + zoom - aspect) * y + 0.1 * right
    X = ndimage.map_coordinates(image, [213 + 130 * rows, 250 + 130 * columns], order=1)
    return X * (1 + 0.2 * gain) + 0.1 * brightness


def make_linear_factors(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.normal(size=(n, d)) @ rng.normal(size=(d, 400))


def make_cell_counts(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return the logarithms of Poisson counts whose log rates have `d` factors."""
    log_rates = rng.normal(size=(n, d)) @ rng.normal(size=(d, 500)) * 0.7 / np.sqrt(d)
    return np.log1p(rng.poisson(np.exp(log_rates)))


def make_questionnaires(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return noisy seven-level ratings of `d` factors."""
    item_count = 10 * d + 20
    propensity = rng.normal(size=(n, d)) @ rng.normal(size=(d, item_count)) / np.sqrt(d)
    return np.floor(7 * ndtr(propensity + rng.normal(0, 0.4, (n, item_count))))


def make_generators(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return the outputs of a random two-layer tanh network with `d` Gaussian inputs."""
    hidden = np.tanh(rng.normal(size=(n, d)) @ rng.normal(size=(d, 128)) / np.sqrt(d))
    return np.tanh(hidden @ rng.normal(size=(128, 200)) / 8)


def make_mixtures_of_dyes(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return the transmission spectra of mixtures of `d` absorbing dyes."""
    bands = np.exp(-((np.linspace(0, d, 200) - np.arange(d)[:, None] - 0.5) ** 2) / 0.4)
    return np.exp(-rng.uniform(0, 1.5, (n, d)) @ bands)


def make_incomes(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return `d` independent lognormal columns."""
    return np.exp(1.5 * rng.normal(size=(n, d)))


# The order seeds the draws, so append new generators last.
DIMENSIONS = {
    make_magnetometers: (2, 6, 12, 21),
    make_sinograms: (1, 3, 9, 15),
    make_epidemics: (2, 4, 10, 24),
    make_skeletons: (3, 7, 14, 25),
    make_shading: (1, 5, 16, 30),
    make_power_flows: (2, 8, 13, 28),
    make_filters: (3, 5, 11, 20),
    make_photographs: (2, 4, 6, 8),
    make_linear_factors: (4, 10, 18, 30),
    make_cell_counts: (2, 5, 12),
    make_questionnaires: (1, 3, 8),
    make_generators: (3, 6, 15, 24),
    make_mixtures_of_dyes: (2, 7, 12, 19),
    make_incomes: (3, 6),
}
INHERENTLY_NOISY = (make_cell_counts, make_questionnaires)
WITHOUT_ADDED_NOISE = (*INHERENTLY_NOISY, make_incomes)


def generate_cases(n: int, seed: int) -> Iterator[tuple[str, np.ndarray, int, bool]]:
    """Yield each case's name, its `n` rows, its dimension, and whether it is noisy.

    Every second case gets noise of a tenth to a third of the columns' root mean variance.
    """
    for generator_index, (make_data, dimensions) in enumerate(DIMENSIONS.items()):
        for case_index, d in enumerate(dimensions):
            rng = np.random.default_rng([seed, n, generator_index, d])
            X = make_data(rng, n, d)
            is_noisy = make_data in INHERENTLY_NOISY
            if (generator_index + case_index) % 2 == 1 and make_data not in WITHOUT_ADDED_NOISE:
                noise_std = np.sqrt(X.var(axis=0).mean()) * rng.uniform(0.1, 0.33)
                X = X + noise_std * rng.uniform(0.7, 1.3, X.shape[1]) * rng.normal(size=X.shape)
                is_noisy = True
            yield make_data.__name__.removeprefix("make_"), X, d, is_noisy
