"""Images, spectra, sensor arrays and neural populations.

Each `make_*` function takes a random generator and the row count `n`. It returns the noiseless data
and its dimension.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, special
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_digits


def _make_pixel_grid(side: int) -> np.ndarray:
    """Return the two coordinates of each pixel in a square that spans -1 to 1."""
    return np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].reshape(2, -1)


def _rotate_axes(x: np.ndarray, y: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates `x` and `y` in axes that are rotated by `angle`."""
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to unit length along the last axis."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _draw_parameters(
    rng: np.random.Generator, n: int, d: int, low: ArrayLike, high: ArrayLike
) -> np.ndarray:
    """Draw the first `d` parameters uniformly from `low` to `high`, and fix the rest midway."""
    values = np.tile(np.add(low, high) / 2, (n, 1))
    values[:, :d] = rng.uniform(low[:d], high[:d], (n, d))
    return values.T[..., None]


def make_sprites(rng: np.random.Generator, n: int, d: int, side: int) -> tuple[np.ndarray, int]:
    """Shift, rotate and scale a soft ellipse, after dSprites (Matthey and others, 2017)."""
    x0, y0, angle, size = _draw_parameters(
        rng, n, d, [-0.35, -0.35, 0, 0.35], [0.35, 0.35, np.pi, 0.6]
    )
    x, y = _make_pixel_grid(side)
    major_coordinate, minor_coordinate = _rotate_axes(x - x0, y - y0, angle)
    return special.expit(
        (size - np.hypot(major_coordinate, 1.8 * minor_coordinate)) * side / 1.5
    ), d


def make_warped_digit(
    rng: np.random.Generator, n: int, d: int, side: int
) -> tuple[np.ndarray, int]:
    """Warp one image of scikit-learn's load_digits affinely (Simard, LeCun and Denker, 1993)."""
    image = np.pad(load_digits().images[rng.choice([2, 3, 4, 5])], 4)
    half_ranges = np.array([0.5, 0.2, 0.2, 0.2, 0.2, 0.25])
    angle, x0, y0, log_width, log_height, shear = _draw_parameters(
        rng, n, d, -half_ranges, half_ranges
    )
    x, y = _make_pixel_grid(side)
    x, y = _rotate_axes(x - x0, y - y0, angle)
    source = np.array([(x + shear * y) * np.exp(log_width), y * np.exp(log_height)])
    return ndimage.map_coordinates(image, 7.5 + 5.5 * source, order=1), d


def make_galaxies(rng: np.random.Generator, n: int, d: int, side: int) -> tuple[np.ndarray, int]:
    """Return the photon rates of elliptical Sersic (1963) profiles on a sky background."""
    half_ranges = np.array([0.35, 0.35, 0.35, 0.4, 0.12, 0.12])
    e1, e2, size, brightness, x0, y0 = _draw_parameters(rng, n, d, -half_ranges, half_ranges)
    x, y = _make_pixel_grid(side)
    x = x - x0
    y = y - y0
    radius = np.hypot((1 - e1) * x - e2 * y, (1 + e1) * y - e2 * x) / (0.35 * np.exp(size))
    return 20 + 900 * np.exp(brightness - 1.678 * np.hypot(radius, 0.2)), d


def make_particle_projections(
    rng: np.random.Generator, n: int, side: int
) -> tuple[np.ndarray, int]:
    """Project a molecule in random orientations, as in cryo-EM (Singer and Shkolnisky, 2011)."""
    atoms = _normalize_vectors(rng.normal(size=(9, 3))) * rng.uniform(0.2, 0.7, (9, 1))
    rotated_atoms = Rotation.from_quat(rng.normal(size=(n, 4))).as_matrix() @ atoms.T
    profile = np.exp(-((rotated_atoms[..., None] - np.linspace(-1, 1, side)) ** 2) / (2 * 0.2**2))
    images = (profile[:, 0].mT * rng.uniform(0.5, 2, 9)) @ profile[:, 1]
    return images.reshape(n, -1), 3


def make_mixed_reflectances(
    rng: np.random.Generator, n: int, material_count: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Mix smooth reflectance spectra with the bilinear model of Fan, Hu, Miller and Li (2009)."""
    curves = ndimage.gaussian_filter1d(
        rng.normal(size=(material_count, column_count)), column_count / 60
    )
    spectra = special.expit(curves / curves.std() - 0.5)
    abundances = -np.log(rng.uniform(size=(n, material_count)))
    abundances /= abundances.sum(axis=1, keepdims=True)
    linear = abundances @ spectra
    return linear + (linear**2 - abundances**2 @ spectra**2) / 2, material_count - 1


def make_spectral_lines(
    rng: np.random.Generator, n: int, line_count: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Vary the area, position and width of lines shaped by scipy.special.voigt_profile."""
    area, shift, width = rng.uniform([0.6, -0.08, 0.04], [1.4, 0.08, 0.14], (n, line_count, 3)).T
    offset = (
        np.linspace(-0.8, line_count - 0.2, column_count) - np.arange(line_count)[:, None, None]
    )
    shapes = special.voigt_profile(offset - shift[..., None], width[..., None], 0.05)
    return (area[..., None] * shapes).sum(axis=0), 3 * line_count


def make_diffusion_signals(
    rng: np.random.Generator, n: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return diffusion MRI signals of the tensor model (Basser, Mattiello and LeBihan, 1994)."""
    gradients = _normalize_vectors(rng.normal(size=(column_count, 3)))
    axes = Rotation.from_quat(rng.normal(size=(n, 4))).as_matrix()
    diffusivity = rng.uniform([1.1, 0.55, 0.1], [2.0, 1.05, 0.5], (n, 1, 3))
    return np.exp(-(diffusivity * (gradients @ axes) ** 2).sum(axis=2)), 6


def make_antenna_snapshots(
    rng: np.random.Generator, n: int, source_count: int, antenna_count: int
) -> tuple[np.ndarray, int]:
    """Record plane waves on a uniform linear array, in the signal model of Schmidt (1986).

    Each source has a bearing within its own sector, an amplitude and a phase.
    """
    bearing, amplitude, phase = rng.uniform(
        [0.35, 0.5, 0], [0.65, 1.5, 2 * np.pi], (n, source_count, 3)
    ).T
    sine = (np.arange(source_count)[:, None] + bearing) / source_count - 0.5
    delay = np.pi * sine[..., None] * (np.arange(antenna_count) - (antenna_count - 1) / 2)
    signal = (amplitude[..., None] * np.exp(1j * (phase[..., None] + delay))).sum(axis=0)
    return np.c_[signal.real, signal.imag], 3 * source_count


def make_dipole_fields(
    rng: np.random.Generator, n: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Measure the radial magnetic field of a current dipole in a sphere (Sarvas, 1987).

    The radial part of the moment is silent, which leaves three coordinates and two components.
    """
    sensors = _normalize_vectors(rng.normal(size=(column_count, 3)))
    sensors[:, 2] = np.abs(sensors[:, 2])
    position = rng.uniform([-0.3, -0.3, 0.35], [0.3, 0.3, 0.65], (n, 3))
    torque = np.cross(position, rng.normal(size=(n, 3)))
    return torque @ sensors.T / np.linalg.norm(sensors - position[:, None], axis=2) ** 3, 5


def make_signal_strengths(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return radio signals in dBm under log-distance path loss (Bahl and Padmanabhan, 2000)."""
    room_size = np.array([40, 25, 15])[:d]
    offset = rng.uniform(0, room_size, (n, 1, d)) - rng.uniform(0, room_size, (column_count, d))
    distance = np.sqrt((offset**2).sum(axis=2) + 4)
    return -35 - 10 * rng.uniform(2, 3.5, column_count) * np.log10(distance), d


def make_head_direction_cells(
    rng: np.random.Generator, n: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Return spike rates on the head-direction ring (Chaudhuri and others, 2019)."""
    angle = rng.uniform(0, 2 * np.pi, (n, 1)) - rng.uniform(0, 2 * np.pi, column_count)
    tuning = np.exp(rng.uniform(2, 6, column_count) * (np.cos(angle) - 1))
    return 0.5 + rng.uniform(15, 50, column_count) * tuning, 1


def make_grid_cells(rng: np.random.Generator, n: int, column_count: int) -> tuple[np.ndarray, int]:
    """Return the rates of a module of cosine grid cells (Solstad, Moser and Einevoll, 2006)."""
    phase = rng.uniform(0, 2 * np.pi, (n, 1, 2)) - rng.uniform(0, 2 * np.pi, (column_count, 2))
    waves = np.cos(phase).sum(axis=2) + np.cos(phase.sum(axis=2))
    return rng.uniform(10, 30, column_count) * (waves + 1.5) / 4.5, 2


def make_motor_population(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Mix latent signals into channels and warp each exponentially (Altan and others, 2021)."""
    mixed = rng.normal(size=(n, d)) @ _normalize_vectors(rng.normal(size=(column_count, d))).T
    return np.expm1(2 * (mixed / 7 + 0.5)) / np.expm1(2), d
