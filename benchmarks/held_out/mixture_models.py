"""Physical and published forward models for the noisy mixtures.

Each `build_*` function takes a random generator and a column count, and returns a smooth map from
an array of `PARAMETER_COUNT` parameters per row to the noiseless observations. Parameters are
dimensionless and valid from -2 to 2. Their effects are scaled to be of similar size, so that a
stratum in which d of them vary has d identifiable directions. An image or a sensor array has the
largest size that fits within the column count.
"""

from collections.abc import Callable
from math import isqrt

import numpy as np
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

PARAMETER_COUNT = 9

type ForwardModel = Callable[[np.ndarray], np.ndarray]


def draw_orthonormal_rows(rng: np.random.Generator, row_count: int, length: int) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(length, row_count)))[0].T


def _split_into_triples(parameters: np.ndarray) -> np.ndarray:
    """Reshape to (3 properties, rows, 3 sources, 1), to broadcast against the sensors."""
    return parameters.reshape(-1, 3, 3, 1).transpose(2, 0, 1, 3)


def _make_square_grid(column_count: int) -> np.ndarray:
    """Return the x and y coordinates of a square grid from -1 to 1."""
    axis = np.linspace(-1, 1, isqrt(column_count))
    return np.reshape(np.meshgrid(axis, axis), (2, -1))


def _draw_triangle(rng: np.random.Generator, radius: float) -> np.ndarray:
    """Return the x and y coordinates, each of shape (3, 1), of a randomly rotated triangle."""
    angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi / 3 * np.arange(3)[:, None]
    return radius * np.array([np.cos(angles), np.sin(angles)])


def build_linear_factors(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """A linear map, so that the strata form a union of affine subspaces (Vidal, 2011)."""
    scales = rng.uniform(0.7, 1.4, (PARAMETER_COUNT, 1))
    loadings = scales * draw_orthonormal_rows(rng, PARAMETER_COUNT, column_count)
    return lambda parameters: parameters @ loadings


def build_nmr_spectra(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Three Lorentzian lines, each with a varying area, chemical shift and width."""
    frequencies = np.linspace(0, 3, column_count)
    centers = np.arange(3)[:, None] + rng.uniform(0.4, 0.6, (3, 1))

    def observe(parameters: np.ndarray) -> np.ndarray:
        log_area, shift, log_width = _split_into_triples(parameters)
        width = 0.13 * np.exp(0.35 * log_width)
        offset = frequencies - centers - 0.055 * shift
        return (np.exp(0.3 * log_area) * width / (offset**2 + width**2)).sum(axis=1)

    return observe


def build_fluorescent_emitters(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Photon rates of three emitters under a Gaussian point spread function (Ober et al., 2004)."""
    x, y = _make_square_grid(column_count)
    center_x, center_y = _draw_triangle(rng, radius=0.55)

    def observe(parameters: np.ndarray) -> np.ndarray:
        shift_x, shift_y, log_brightness = _split_into_triples(parameters)
        squared_distance = (x - center_x - 0.1 * shift_x) ** 2 + (y - center_y - 0.1 * shift_y) ** 2
        images = np.exp(0.35 * log_brightness - squared_distance / (2 * 0.22**2))
        return 4 + 120 * images.sum(axis=1)

    return observe


def build_gravity_surveys(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The vertical gravity anomaly of three buried point masses, at scattered stations."""
    x, y = _make_square_grid(column_count)
    x = x + rng.normal(0, 0.03, x.shape)
    y = y + rng.normal(0, 0.03, y.shape)
    center_x, center_y = _draw_triangle(rng, radius=0.6)
    depth = rng.uniform(0.4, 0.5, (3, 1))

    def observe(parameters: np.ndarray) -> np.ndarray:
        shift_x, shift_y, log_mass = _split_into_triples(parameters)
        squared_offset = (x - center_x - 0.13 * shift_x) ** 2 + (y - center_y - 0.13 * shift_y) ** 2
        return (np.exp(0.25 * log_mass) * depth / (squared_offset + depth**2) ** 1.5).sum(axis=1)

    return observe


def build_motion_capture(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The 3-d positions of markers on three limbs, each of which rotates on a ball joint."""
    markers = rng.normal(size=(3, column_count // 9, 3))
    markers /= np.linalg.norm(markers, axis=2, keepdims=True)

    def observe(parameters: np.ndarray) -> np.ndarray:
        rotations = Rotation.from_rotvec(0.6 * parameters.reshape(-1, 3)).as_matrix()
        positions = markers @ rotations.reshape(-1, 3, 3, 3).mT
        return positions.reshape(len(parameters), -1)

    return observe


def build_radio_ranging(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The distances from three moving tags to fixed anchors, as in ultra-wideband positioning."""
    anchor_count = column_count // 3
    # A Fibonacci lattice surrounds the tags evenly, which keeps the dilution of precision low.
    height = 1 - (2 * np.arange(anchor_count) + 1) / anchor_count
    azimuth = np.pi * (3 - np.sqrt(5)) * np.arange(anchor_count)
    ring_radius = np.sqrt(1 - height**2)
    directions = np.column_stack(
        [ring_radius * np.cos(azimuth), ring_radius * np.sin(azimuth), height]
    )
    anchors = directions * rng.uniform(3.5, 5, (3, anchor_count, 1))

    def observe(parameters: np.ndarray) -> np.ndarray:
        offsets = parameters.reshape(-1, 3, 1, 3) - anchors
        return np.linalg.norm(offsets, axis=3).reshape(len(parameters), -1)

    return observe


def build_coulomb_matrices(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The inverse distances (Rupp et al., 2012) in an atomic cluster that vibrates in its modes."""
    atom_count = (1 + isqrt(1 + 8 * column_count)) // 2
    sites = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0
    atoms = sites[np.linalg.norm(sites, axis=1).argsort(kind="stable")[:atom_count]]
    atoms += rng.normal(0, 0.06, atoms.shape)
    first, second = np.triu_indices(atom_count, 1)
    # Removing translations and rotations leaves modes that all change the distances.
    translations = [np.tile(axis, atom_count) for axis in np.eye(3)]
    rotations = [np.cross(axis, atoms).ravel() for axis in np.eye(3)]
    displacements = rng.normal(size=(PARAMETER_COUNT, atoms.size))
    basis = np.linalg.qr(np.vstack([translations, rotations, displacements]).T)[0]
    modes = basis[:, 6:].T

    def observe(parameters: np.ndarray) -> np.ndarray:
        positions = atoms + 0.3 * (parameters @ modes).reshape(-1, atom_count, 3)
        return 1 / np.linalg.norm(positions[:, first] - positions[:, second], axis=2)

    return observe


def build_mineral_reflectances(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The reflectance of an intimate mixture of minerals, in the model of Hapke (1981)."""
    wavelengths = np.linspace(0, PARAMETER_COUNT, column_count)
    centers = np.arange(PARAMETER_COUNT)[:, None] + rng.uniform(0.35, 0.65, (PARAMETER_COUNT, 1))
    widths = rng.uniform(0.3, 0.45, (PARAMETER_COUNT, 1))
    absorption_bands = np.exp(-(((wavelengths - centers) / widths) ** 2) / 2)

    def observe(parameters: np.ndarray) -> np.ndarray:
        albedo = 0.97 * np.exp(-0.12 * np.exp(0.45 * parameters) @ absorption_bands)
        return albedo / (1 + 2 * np.sqrt(1 - albedo)) ** 2

    return observe


def build_interferograms(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Two-beam fringes of a wavefront with low-order polynomial aberrations (Zernike, 1934)."""
    x, y = _make_square_grid(column_count)
    monomials = [x**i * y**j for i in range(4) for j in range(4 - i)]
    modes = np.linalg.qr(np.transpose(monomials))[0][:, 1:].T * np.sqrt(len(x))
    carrier = 7 * x + rng.uniform(2, 4) * y + rng.uniform(0, 2 * np.pi)
    return lambda parameters: 1 + np.cos(carrier + 0.55 * parameters @ modes)


def build_power_grid(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The active and reactive power on the lines of an AC grid whose bus angles vary."""
    line_count = column_count // 2
    from_bus = np.arange(line_count) % PARAMETER_COUNT
    to_bus = (from_bus + rng.integers(1, PARAMETER_COUNT, line_count)) % PARAMETER_COUNT
    # The first line of each bus goes to the reference bus, whose angle is zero.
    to_bus[:PARAMETER_COUNT] = PARAMETER_COUNT
    susceptance = rng.uniform(0.8, 1.3, line_count)
    base_angle = rng.normal(0, 0.2, line_count)

    def observe(parameters: np.ndarray) -> np.ndarray:
        angles = 0.45 * np.pad(parameters, [(0, 0), (0, 1)])
        difference = base_angle + angles[:, from_bus] - angles[:, to_bus]
        return np.hstack([susceptance * np.sin(difference), susceptance * (1 - np.cos(difference))])

    return observe


def build_frequency_responses(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The complex response of three damped modes with varying gain, frequency and damping."""
    frequencies = np.geomspace(0.55, 16, column_count // 2)
    natural_frequencies = 3.0 ** np.arange(3)[:, None] * rng.uniform(0.95, 1.05, (3, 1))

    def observe(parameters: np.ndarray) -> np.ndarray:
        log_gain, log_frequency, log_damping = _split_into_triples(parameters)
        ratio = frequencies / (natural_frequencies * np.exp(0.06 * log_frequency))
        damping = 0.14 * np.exp(0.4 * log_damping)
        mobility = 2j * damping * ratio / (1 - ratio**2 + 2j * damping * ratio)
        response = (np.exp(0.3 * log_gain) * mobility).sum(axis=1)
        return np.hstack([response.real, response.imag])

    return observe


def build_face_landmarks(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Landmarks of a morphable model (Blanz and Vetter, 1999) that turns before a camera."""
    landmark_count = column_count // 2
    mean_shape = rng.normal(size=(landmark_count, 3))
    shape_modes = rng.normal(0, 0.3, (PARAMETER_COUNT - 2, 3 * landmark_count))

    def observe(parameters: np.ndarray) -> np.ndarray:
        shapes = mean_shape + (parameters[:, 2:] @ shape_modes).reshape(-1, landmark_count, 3)
        x, y, z = np.moveaxis(shapes, 2, 0)
        yaw = 0.45 * parameters[:, :1]
        pitch = 0.45 * parameters[:, 1:2]
        yawed_x = x * np.cos(yaw) + z * np.sin(yaw)
        yawed_z = z * np.cos(yaw) - x * np.sin(yaw)
        pitched_y = y * np.cos(pitch) + yawed_z * np.sin(pitch)
        depth = 10 + yawed_z * np.cos(pitch) - y * np.sin(pitch)
        return np.hstack([yawed_x / depth, pitched_y / depth])

    return observe


def build_resistor_network(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Log node voltages of a leaky resistor ring whose sectors' leakage varies (Calderon, 1980)."""
    identity = np.eye(column_count)
    laplacian = 2 * identity - np.roll(identity, 1, axis=0) - np.roll(identity, -1, axis=0)
    coupling = (column_count / 45) ** 2 * laplacian
    sector = np.arange(column_count) * PARAMETER_COUNT // column_count
    currents = rng.uniform(0.5, 1.5, (column_count, 1))

    def observe(parameters: np.ndarray) -> np.ndarray:
        leakage = np.exp(0.7 * parameters[:, sector])
        conductance = coupling + leakage[:, :, None] * identity
        return np.log(np.linalg.solve(conductance, currents)[..., 0])

    return observe


def build_decoder_network(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The decoder of a variational autoencoder (Kingma and Welling, 2014), with random weights."""
    hidden_weights = rng.normal(0, 0.55, (PARAMETER_COUNT, 128))
    hidden_biases = rng.normal(0, 0.5, 128)
    output_weights = rng.normal(0, 0.1, (128, column_count))

    def observe(parameters: np.ndarray) -> np.ndarray:
        return special.expit(np.tanh(parameters @ hidden_weights + hidden_biases) @ output_weights)

    return observe


def build_spike_rates(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """The rates of linear-nonlinear Poisson neurons with mixed selectivity (Paninski, 2004)."""
    filters = rng.normal(0, 0.8, (PARAMETER_COUNT, column_count))
    thresholds = rng.normal(0.5, 0.7, column_count)
    gains = rng.lognormal(2.3, 0.4, column_count)
    return lambda parameters: 0.5 + gains * np.logaddexp(0, parameters @ filters + thresholds)


def build_gene_expression(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Mean counts under sparse log-linear gene programs, as in GLM-PCA (Townes et al., 2019)."""
    shape = (PARAMETER_COUNT, column_count)
    programs = rng.normal(0, 0.8, shape) * (rng.random(shape) < 0.4)
    log_baseline = rng.normal(0, 0.9, column_count)

    def observe(parameters: np.ndarray) -> np.ndarray:
        return 8 * column_count * special.softmax(log_baseline + parameters @ programs, axis=1)

    return observe


def build_xray_fluorescence(rng: np.random.Generator, column_count: int) -> ForwardModel:
    """Photon rates of nine elements' emission lines, blurred by the detector, on a continuum."""
    lines = np.zeros((PARAMETER_COUNT, column_count))
    for element in range(PARAMETER_COUNT):
        channel = int((element + rng.uniform(0.3, 0.5)) * column_count / PARAMETER_COUNT)
        lines[element, channel] = 1
        lines[element, channel + column_count // 25] = 0.2
    lines = ndimage.gaussian_filter1d(lines, column_count / 80, axis=1)
    continuum = 10 * np.exp(-np.linspace(0, 1.5, column_count))
    return lambda parameters: continuum + 700 * np.exp(0.6 * parameters) @ lines
