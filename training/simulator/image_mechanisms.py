"""Mechanisms that render images from latent variables. See `mechanisms` for their signature."""

import math
from functools import cache

import numpy as np
from scipy import ndimage

from training.simulator.primitives import (
    apply_relu,
    assign_parameters,
    build_pixel_grid,
    build_rotations,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_weights,
    standardize,
)

TEXTURE_SIDE = 96
TEXTURE_CENTER = TEXTURE_SIDE // 2
DECODER_WIDTH = 150


def _sample_texture(rng):
    """Return a periodic image of low-pass filtered noise."""
    axis_frequencies = np.fft.fftfreq(TEXTURE_SIDE, 1 / TEXTURE_SIDE)
    frequencies = np.hypot(*np.meshgrid(axis_frequencies, axis_frequencies))
    amplitudes = np.exp(-((frequencies / sample_log_uniform(rng, 4, 28)) ** 2)) / (1 + frequencies)
    noise = rng.normal(size=(TEXTURE_SIDE, TEXTURE_SIDE))
    return standardize(np.fft.ifft2(np.fft.fft2(noise) * amplitudes).real)


def _interpolate_texture(texture, coordinates):
    """Return the values of `texture` at `coordinates`, of shape (image, 2, pixel)."""
    return ndimage.map_coordinates(
        texture, coordinates.transpose(1, 0, 2), order=1, mode="grid-wrap"
    )


def render_lit_sphere(rng, Z):
    """A textured, bump-mapped sphere that rotates off-center, moves, and is lit from one side."""
    side = rng.integers(13, 23)
    parameters = assign_parameters(rng, Z, 8, order_strength=0.7)
    ranges = np.array([1.4, 1.4, 0.7, 0.9, 0.7, 0.3, 0.3, 0.3])
    parameters *= ranges * sample_log_uniform(rng, 0.35, 1, 8)
    yaw, azimuth, pitch, elevation, roll, shift_x, shift_y, zoom = parameters.T * rng.uniform(
        0.6, 1
    )
    rotations = (
        build_rotations(yaw, 0, 2) @ build_rotations(pitch, 1, 2) @ build_rotations(roll, 0, 1)
    )
    centers = rng.uniform(0, 0.5) * rotations[:, :2, 2] + np.column_stack([shift_x, shift_y])

    pixels = (build_pixel_grid(side, 1.2) - centers[..., None]) * np.exp(zoom)[:, None, None]
    x, y = pixels.transpose(1, 0, 2)
    normals = rotations.mT @ np.stack([x, y, np.sqrt((1 - x * x - y * y).clip(0.01))], axis=1)
    coordinates = TEXTURE_CENTER + 30 * normals[:, :2] / (1.6 + normals[:, 2:]).clip(0.5)
    albedo_map = _interpolate_texture(_sample_texture(rng), coordinates)
    bump_maps = [_interpolate_texture(_sample_texture(rng), coordinates) for _ in range(2)]
    normals[:, :2] += rng.uniform(0.1, 0.6) * np.stack(bump_maps, axis=1)

    light_frames = rotations.mT @ build_rotations(azimuth, 0, 2) @ build_rotations(elevation, 1, 2)
    diffuse = (light_frames[:, :, 2:].mT @ normals)[:, 0] / np.linalg.norm(normals, axis=1)
    illumination = diffuse.clip(0) + rng.uniform(0, 0.2)
    albedo = np.exp(rng.uniform(0, 0.5) * np.tanh(2 * albedo_map))
    coverage = (side / 2 * (1 - np.hypot(x, y)) + 0.5).clip(0, 1)
    return illumination * albedo * coverage


def render_warped_texture(rng, Z):
    """A random texture under affine maps, smooth warps and changes of illumination."""
    n, d = Z.shape
    side = rng.integers(11, 23)
    texture = _sample_texture(rng)
    if rng.random() < 0.5:  # Sharpen it into edges.
        texture = np.tanh(texture * rng.uniform(1, 5))
    grid = build_pixel_grid(side)
    x, y = grid
    n_modes = max(math.ceil(d / 3), 3)
    modes = np.array([x**0, x, y, x * y, x * x - 0.4, y * y - 0.4, np.sin(3 * x), np.sin(3 * y)])
    modes = modes[:n_modes]
    modes /= np.sqrt((modes**2).mean(axis=1, keepdims=True))
    # Each image has three fields: two of displacement, and one of log illumination.
    fields = assign_parameters(rng, Z, 3 * n_modes).reshape(n, 3, n_modes) @ modes

    displacements = sample_log_uniform(rng, 0.15, 1.6) / d**0.8 * fields[:, :2]
    coordinates = TEXTURE_CENTER + 28 * (grid + displacements)
    X = _interpolate_texture(texture, coordinates)
    if rng.random() < 0.45:  # An object on a blank background.
        radii = np.hypot(coordinates[:, 0] - TEXTURE_CENTER, coordinates[:, 1] - TEXTURE_CENTER)
        X = (X + 2) / (1 + np.exp(10 * (radii / 22 - 1)))
    return X * np.exp(rng.uniform(0.2, 1) / d**0.4 * fields[:, 2])


@cache
def _load_photograph():
    from sklearn.datasets import load_sample_image

    return ndimage.uniform_filter(load_sample_image("flower.jpg").mean(axis=2) / 255, 3)


def apply_decoder(rng, Z):
    """A network whose output layer is fitted to reconstruct a photograph's patches from d codes."""
    d = Z.shape[1]
    side = rng.integers(9, 16)
    corners = rng.integers([380, 590], size=(700, 2))
    offsets = 3 * np.arange(side)
    patches = _load_photograph()[
        corners[:, :1, None] + offsets[:, None], corners[:, 1:, None] + offsets
    ]
    patches = standardize(patches.reshape(len(corners), -1))
    eigenvalues, axes = np.linalg.eigh(patches.T @ patches)
    eigenvalues = eigenvalues[-d:]
    axes = axes[:, -d:]
    codes = patches @ axes / np.sqrt(eigenvalues / len(patches))

    input_weights = sample_weights(rng, d, DECODER_WIDTH) * rng.uniform(0.5, 1.5)
    biases = rng.normal(0, 0.5, DECODER_WIDTH)
    hidden = np.tanh(codes @ input_weights + biases)
    targets = codes @ (axes * eigenvalues ** rng.uniform(0.05, 0.25)).T
    targets = np.tanh(standardize(targets) + rng.uniform(0, 1) * patches)
    gram = hidden.T @ hidden + 5 * np.eye(DECODER_WIDTH)
    output_weights = np.linalg.solve(gram, hidden.T @ targets)
    return np.tanh(2 * Z @ input_weights + biases) @ output_weights


def render_sprites(rng, Z):
    """One or two sprites with hard edges, which move, rotate, grow, stretch and fade."""
    n, d = Z.shape
    n_sprites = 2 if d > min(rng.uniform(3.5, 9), 6) else 1
    side = rng.integers(12, 25)
    parameters = assign_parameters(rng, Z, 6 * n_sprites, order_strength=0.6 / n_sprites)
    parameters = parameters.reshape(n, 6, n_sprites, 1).astype(np.float32)
    x, y = build_pixel_grid(side, dtype=np.float32)
    edge_sharpness = side / 2 * rng.choice([0.5, 1, 1, 3])
    X = np.float32(0)
    for shift_x, shift_y, rotation, size, aspect, intensity in parameters.transpose(2, 1, 0, 3):
        max_shift = float(sample_log_uniform(rng, 0.1, 0.55))
        radius = rng.uniform(0.2, 0.5) * np.exp(0.35 * size)
        angle = float(rng.choice([np.pi, sample_log_uniform(rng, 0.3, 2)])) * rotation
        dx = x - max_shift * shift_x
        dy = y - max_shift * shift_y
        u = (dx * np.cos(angle) + dy * np.sin(angle)) * np.exp(0.4 * aspect)
        v = (dy * np.cos(angle) - dx * np.sin(angle)) * rng.uniform(1.3, 3)
        norm = np.hypot(u, v) if rng.random() < 0.35 else np.maximum(abs(u), abs(v))
        signed_distance = radius - norm
        if rng.random() < 0.6:  # A notch or a cut removes the symmetry.
            cut = np.minimum(u, v) if rng.random() < 0.5 else (u + v) / 1.4 - 0.3 * radius
            signed_distance = np.minimum(signed_distance, -cut)
        coverage = (edge_sharpness * signed_distance + 0.5).clip(0, 1)
        X = X * (1 - coverage) + coverage * (1 + 0.5 * intensity) * rng.uniform(0.5, 1)
    return X


def compute_image_activations(rng, Z):
    """The activations of a random network whose inputs are rendered images."""
    render = rng.choice([render_sprites, render_sprites, render_warped_texture, render_lit_sphere])
    X = render(rng, Z).astype(np.float32)
    if rng.random() < 0.5:  # Blur the images, as pooling would.
        side = round(X.shape[1] ** 0.5)
        blur = ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), rng.uniform(0.5, 2))
        X = (blur @ X.reshape(-1, side, side) @ blur).reshape(len(X), -1)
    for _ in range(rng.integers(1, 4)):
        width = sample_log_uniform_integer(rng, 40, 250)
        weights = sample_weights(rng, X.shape[1], width).astype(np.float32)
        activation = rng.choice([apply_relu, apply_relu, np.tanh])
        X = activation(standardize(X) @ weights + rng.uniform(-0.5, 0.5))
    return X
