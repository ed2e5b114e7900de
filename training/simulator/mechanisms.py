"""Random nonlinear maps that model instruments, physical systems and networks.

Each mechanism takes (rng, Z), where `Z` has a column for each latent variable, with values between
about -1 and 1. It returns a row of measurements for each row of `Z`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from training.simulator import image_mechanisms
from training.simulator.primitives import (
    append_zero_columns,
    apply_relu,
    apply_softplus,
    assign_parameters,
    build_rotations,
    normalize_rows,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_weights,
    standardize,
)


def _assign_term_parameters(rng, Z, *, n_terms, parameters_per_term):
    """Assign the columns of `Z` to an array of shape (term, parameter, row, 1)."""
    parameters = assign_parameters(rng, Z, parameters_per_term * n_terms)
    return parameters.reshape(len(Z), parameters_per_term, n_terms, 1).transpose(2, 1, 0, 3)


def simulate_spectra(rng, Z):
    """Spectra whose Gaussian or Lorentzian lines shift, broaden and grow."""
    n, d = Z.shape
    n_lines = math.ceil(d / 3) + rng.integers(3)
    axis = np.linspace(0, n_lines, min(n_lines * rng.integers(12, 40), 300), dtype=np.float32)
    parameters = _assign_term_parameters(rng, Z, n_terms=n_lines, parameters_per_term=3)
    line_width = rng.uniform(0.08, 0.25)
    max_shift = sample_log_uniform(rng, 0.3, 2.5)
    is_lorentzian = rng.random() < 0.5
    X = np.zeros((n, len(axis)))
    for line, (shift, sharpness, height) in enumerate(parameters.astype(np.float32)):
        u = ((axis - line - 0.5) / line_width - max_shift * shift) * np.exp(0.4 * sharpness)
        profile = 1 / (1 + u * u) if is_lorentzian else np.exp(-u * u / 2)
        X += rng.uniform(0.5, 1) * np.exp(0.5 * height) * profile
    return X


def simulate_damped_oscillations(rng, Z):
    """Sums of damped oscillations that vary in frequency, phase, decay rate and amplitude."""
    n, d = Z.shape
    n_modes = math.ceil(d / 4) + rng.integers(2)
    time = np.linspace(0, 1, min(n_modes * rng.integers(20, 50), 300), dtype=np.float32) - 0.3
    parameters = _assign_term_parameters(rng, Z, n_terms=n_modes, parameters_per_term=4)
    max_phase = sample_log_uniform(rng, 0.3, 2)
    X = np.zeros((n, len(time)))
    for mode, (frequency, phase, decay, amplitude) in enumerate(parameters.astype(np.float32)):
        angles = (12 + 16 * mode + 2 * max_phase * frequency) * time + max_phase * phase
        X += np.exp(0.5 * amplitude - (1 + decay) * time) * np.sin(angles)
    return X


def simulate_pde(rng, Z):
    """Burgers' equation or a reaction-diffusion equation on a ring, from d Fourier modes."""
    d = Z.shape[1]
    n_sites = max(48, 3 * d)
    positions = np.arange(n_sites) * 2 * np.pi / n_sites
    mode_indices = np.arange(d)[:, None]
    wavenumbers = mode_indices // 2 + 1
    modes = np.sin(wavenumbers * positions + np.pi / 2 * mode_indices)
    modes /= wavenumbers ** rng.uniform(0, 0.5)
    u = standardize(Z @ modes).clip(-4, 4)

    burgers_speed = sample_log_uniform(rng, 0.03, 0.25) * n_sites / (d + 6)
    speed, reaction_rate = rng.choice([[burgers_speed, 0], [0, 1.0]])
    snapshots = []
    for step in range(16):
        left = np.roll(u, 1, axis=1)
        right = np.roll(u, -1, axis=1)
        advection = speed * (right + u + left) * (right - left) / 6
        reaction = reaction_rate * (u - u**3 / 2)
        diffusion = 0.02 * (left + right - 2 * u)
        u = (u + (reaction - advection) / 16 + diffusion).clip(-5, 5)
        if step % 8 == 7:
            snapshots.append(u)
    return np.hstack(snapshots[rng.integers(2) :])


def apply_link_function(rng, Z):
    """Many linear combinations of all the latent variables, passed through one nonlinearity."""
    d = Z.shape[1]
    n_columns = sample_log_uniform_integer(rng, 2 * d + 3, max(400, 4 * d))
    X = standardize(Z) @ sample_weights(rng, d, n_columns) * sample_log_uniform(rng, 0.3, 1.3)
    X = X + rng.choice([0, 1]) * rng.normal(0, 0.7, n_columns)
    return rng.choice([np.tanh, np.sin, np.exp, apply_softplus, apply_relu])(X)


def apply_radial_kernels(rng, Z):
    """Each column is a function of the distance from its own center in the latent space."""
    d = Z.shape[1]
    n_columns = sample_log_uniform_integer(rng, 3 * d + 6, max(300, 7 * d))
    centers = rng.uniform(-1.1, 1.1, (n_columns, d))
    squared_distances = (Z**2).sum(axis=1)[:, None] + (centers**2).sum(axis=1) - 2 * Z @ centers.T
    u = squared_distances.clip(0) / squared_distances.mean()
    u *= sample_log_uniform(rng, 0.5, 2 + 30 / d)
    kernels = [np.exp(-u), np.exp(-u), 1 / (1 + u), np.sqrt(u + 0.01), (u + 0.2) ** -1.5]
    X = kernels[rng.integers(len(kernels))]
    return normalize_rows(X) if rng.random() < 0.15 else X


def apply_tuning_curves(rng, Z):
    """Detectors with preferred angles, whose common gain and sharpness may be latent too."""
    d = Z.shape[1]
    n_angles = max(d - rng.integers(3), 1)
    angles = np.pi * Z[:, :n_angles] * rng.choice([1, 1, rng.uniform(0.3, 1)])
    gain, sharpness = assign_parameters(rng, Z[:, n_angles:], 2, order_strength=1).T[..., None]
    n_columns = sample_log_uniform_integer(rng, 8 * d, 250)
    preferred = rng.uniform(0, 2 * np.pi, (n_angles, n_columns))
    weights = rng.dirichlet(np.full(n_angles, sample_log_uniform(rng, 0.1, 10)), n_columns).T
    mean_cosines = np.cos(angles) @ (weights * np.cos(preferred))
    mean_cosines += np.sin(angles) @ (weights * np.sin(preferred))
    X = np.exp(sample_log_uniform(rng, 0.5, 8) * np.exp(0.5 * sharpness) * (mean_cosines - 1))
    log_gains = rng.uniform(0.3, 0.9) * gain + rng.uniform(0, 0.5) * rng.normal(size=n_columns)
    return X * np.exp(log_gains)


def simulate_dynamical_system(rng, Z):
    """The trajectory of a random nonlinear system whose rates and initial state vary."""
    n, d = Z.shape
    n_states = max(rng.integers(1, 5), math.ceil(d / 3))
    parameters = assign_parameters(rng, Z, 3 * n_states).reshape(n, 3, n_states)
    initial_offsets, log_decay_rates, log_gains = parameters.transpose(1, 0, 2)
    coupling = sample_weights(rng, n_states, n_states) * rng.uniform(0.5, 2.5)
    coupling = coupling - rng.random() * coupling.T
    parameter_scale = sample_log_uniform(rng, 0.15, 1)
    time_step = sample_log_uniform(rng, 0.03, 0.25)
    state = rng.normal(size=n_states) + 1.5 * parameter_scale * initial_offsets
    biases = rng.normal(0, 0.5, n_states)
    base_rates = sample_log_uniform(rng, 0.1, 1, n_states)
    decay_rates = (base_rates * np.exp(parameter_scale * log_decay_rates)).clip(0, 4)
    gains = np.exp(parameter_scale * log_gains)

    trajectory = []
    for _ in range(rng.integers(12, 60)):
        derivative = gains * np.tanh(state @ coupling + biases) - decay_rates * state
        state = state + time_step * derivative
        trajectory.append(state)
    X = np.hstack(trajectory[:: 1 + n_states // 5])
    return np.exp(standardize(X).clip(-5, 5) * 0.7) if rng.random() < 0.3 else X


def simulate_response_curves(rng, Z):
    """Sums of sigmoids, decays or ramps, whose amplitudes, positions and slopes vary."""
    n_terms = math.ceil(Z.shape[1] / 3) + rng.integers(2)
    parameters = _assign_term_parameters(rng, Z, n_terms=n_terms, parameters_per_term=3)
    parameters = parameters * sample_log_uniform(rng, 0.2, 1.2)
    axis = np.linspace(-2, 3 * n_terms - 1, rng.integers(8, 40) * n_terms)
    curves = [special.expit, np.arctan, lambda u: np.exp(-np.exp(u.clip(max=9))), apply_softplus]
    X = 0
    for term, (amplitude, position, slope) in enumerate(parameters):
        u = (axis - 3 * term - position) * np.exp(0.6 * slope) * rng.uniform(0.7, 2)
        X = X + np.exp(0.7 * amplitude) * rng.choice(curves)(u)
    return X


def apply_formulas(rng, Z):
    """A table of quantities that are derived from the latent variables and from each other."""
    d = Z.shape[1]
    columns = list(standardize(Z).T.clip(-4, 4))
    operations = [
        lambda a, b: a + b,
        lambda a, b: a * b,
        lambda a, b: np.exp((a + b) / 3),
        lambda a, b: np.exp(a / 3) / (1 + np.exp(b / 2)),
        lambda a, b: np.hypot(a, b + 1),
        lambda a, b: np.logaddexp(a, b),
        lambda a, b: np.sin(a + b / 2),
        lambda a, b: np.maximum(a, b) + a / 3,
    ]
    for _ in range(sample_log_uniform_integer(rng, 1, 5 * d + 8)):
        first, second = rng.integers(len(columns), size=2)
        a = columns[first] * rng.normal(0, 1) + rng.normal(0, 0.5)
        b = columns[second] * rng.normal(0, 1) + rng.normal(0, 0.5)
        columns.append(standardize(rng.choice(operations)(a, b)).clip(-30, 30))
    X = np.transpose(columns)
    if X.shape[1] > 4 * d and rng.random() < 0.5:
        return X[:, d:]  # Only the derived columns.
    return X


def simulate_linkage(rng, Z):
    """The positions of the joints of a branching kinematic chain, in a plane or in space."""
    max_angle = sample_log_uniform(rng, 0.3, np.pi)
    is_planar = rng.random() < 0.4
    free_axes = [1, 1, 0] if is_planar else [1, 1, 1]
    frames = [np.tile(np.eye(3), (len(Z), 1, 1))]
    positions = [np.zeros((len(Z), 3))]
    for joint_values in Z.T:
        parent = -1 if rng.random() < 0.75 else rng.integers(len(frames))
        first_axis, second_axis = (0, 1) if is_planar else rng.permutation(3)[:2]
        angles = max_angle * joint_values + rng.normal()
        frames.append(frames[parent] @ build_rotations(angles, first_axis, second_axis))
        link = normalize_rows(rng.normal(size=3) * free_axes) * rng.uniform(0.4, 1)
        positions.append(positions[parent] + frames[-1] @ link)
    return np.hstack(positions[1:])


def mix_smooth_profiles(rng, Z):
    """Mixtures of d smooth, overlapping profiles, or of d + 1 with a constant total."""
    d = Z.shape[1]
    has_constant_total = rng.random() < 0.5
    if has_constant_total:
        Z = append_zero_columns(Z, 1)
    amounts = np.exp(sample_log_uniform(rng, 0.3, 2) * Z)
    n_columns = sample_log_uniform_integer(rng, 2 * d + 4, max(300, 4 * d))
    noise = rng.normal(size=(amounts.shape[1], n_columns))
    smoothed = ndimage.gaussian_filter1d(noise, n_columns / d * sample_log_uniform(rng, 0.02, 0.4))
    X = amounts @ np.exp(rng.uniform(0.5, 1.5) * standardize(smoothed.T).T)
    X = X / (X.mean(axis=1, keepdims=True) if has_constant_total else X.mean())
    return rng.choice([np.positive, np.positive, np.log, np.sqrt, lambda x: np.exp(-x / 2)])(X)


class Mechanism(NamedTuple):
    """A map, the most latent variables that it supports, and its relative prior weight."""

    apply: Callable
    max_d: int
    weight: float


# The names seed the simulations, and their order determines random choices among them.
MECHANISMS = {
    "solid": Mechanism(image_mechanisms.render_lit_sphere, max_d=8, weight=3),
    "warped": Mechanism(image_mechanisms.render_warped_texture, max_d=20, weight=2),
    "sprites": Mechanism(image_mechanisms.render_sprites, max_d=9, weight=4),
    "perceived": Mechanism(image_mechanisms.compute_image_activations, max_d=8, weight=3),
    "peaks": Mechanism(simulate_spectra, max_d=30, weight=2),
    "ringing": Mechanism(simulate_damped_oscillations, max_d=30, weight=2),
    "flows": Mechanism(simulate_pde, max_d=30, weight=1),
    "decoder": Mechanism(image_mechanisms.apply_decoder, max_d=30, weight=1),
    "links": Mechanism(apply_link_function, max_d=40, weight=4),
    "kernels": Mechanism(apply_radial_kernels, max_d=25, weight=3),
    "tuning": Mechanism(apply_tuning_curves, max_d=8, weight=3),
    "dynamics": Mechanism(simulate_dynamical_system, max_d=14, weight=3),
    "responses": Mechanism(simulate_response_curves, max_d=10, weight=2),
    "formulas": Mechanism(apply_formulas, max_d=20, weight=3),
    "linkages": Mechanism(simulate_linkage, max_d=25, weight=2),
    "blends": Mechanism(mix_smooth_profiles, max_d=20, weight=2),
}
