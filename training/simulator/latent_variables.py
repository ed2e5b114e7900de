"""Sample latent variables, apply a mechanism, and check that each variable has an effect."""

import numpy as np

from training.simulator.distortions import project_onto_principal_axes
from training.simulator.flat_shapes import sample_latent_variables
from training.simulator.mechanisms import MECHANISMS
from training.simulator.noise import add_noise, estimate_min_signal_std
from training.simulator.primitives import (
    normalize_rows,
    sample_effect_sizes,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_weights,
)

N_JACOBIAN_POINTS = 7
FINITE_DIFFERENCE_STEP = 0.02  # In standard deviations of the latent variable.
MIN_RELATIVE_SINGULAR_VALUE = 3e-4  # A draw with a smaller one in its Jacobian is rejected.
FACTORIAL_MECHANISM_NAMES = (
    "sprites",
    "sprites",
    "solid",
    "links",
    "kernels",
    "tuning",
    "peaks",
    "dynamics",
)


def sample_mechanism_output(rng, n, mechanism, d):
    """Apply `mechanism` to n draws of `d` latent variables, until its Jacobian has rank `d`.

    Returns the rows, and the standard deviation that the weakest latent direction gives them.
    """
    while True:
        if rng.random() < 0.7:
            Z = rng.uniform(-1, 1, (n, d))
        else:
            Z = sample_latent_variables(rng, n, d).clip(-4, 4) / 2
        Z = Z * rng.permutation(sample_effect_sizes(rng, d, rng.choice([2, 2, 30, 500])))

        # The mechanism is random, so the finite differences must be part of the same call.
        steps = FINITE_DIFFERENCE_STEP * np.diag(Z.std(axis=0))
        centers = Z[:N_JACOBIAN_POINTS, None]
        perturbed = np.reshape([centers + steps, centers - steps], (-1, d))
        X = np.asarray(mechanism(rng, np.vstack([Z, perturbed])), float)
        if rng.random() < 0.15:  # Noise will then be proportional to each column's scale.
            X = X / (X.std(axis=0) + 0.01 * X.std(axis=0).max() + 1e-300)

        forward, backward = X[n:].reshape(2, N_JACOBIAN_POINTS, d, -1)
        jacobians = (forward - backward) / (2 * FINITE_DIFFERENCE_STEP)
        singular_values = np.median(np.linalg.svd(jacobians, compute_uv=False), axis=0)
        min_singular_value = MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
        if len(singular_values) == d and singular_values[-1] > min_singular_value:
            return X[:n], min(singular_values[-1], estimate_min_signal_std(rng, X[:n], d))


def sample_factorial_design(rng, n):
    """Each latent variable has a few levels. Returns the rows, d, and whether they are noisy."""
    mechanism = MECHANISMS[rng.choice(FACTORIAL_MECHANISM_NAMES)].apply
    n = min(n, 2500)
    d = rng.integers(2, 7)
    level_counts = sample_log_uniform(rng, 4, 40, d).round() + (2 * n) ** (1 / d) // 2

    def apply_to_levels(rng, Z):
        """Round the first n rows of `Z`. The others are for the finite differences."""
        ranges = Z.std(axis=0) * 3.5
        rounded = (Z[:n] / ranges * level_counts).round() / level_counts * ranges
        return mechanism(rng, np.vstack([rounded, Z[n:]]))

    X, min_signal_std = sample_mechanism_output(rng, n, apply_to_levels, d)
    if rng.random() < 0.5:
        return add_noise(rng, X, d, min_signal_std), d, True
    return np.unique(X, axis=0), d, False


def sample_rough_map(rng, n):
    """Columns that vary at every wavelength, as in textured images. Returns as above."""
    n = min(n, 2500)
    d = rng.choice([1, 1, 2, 2, 3, 4])
    n_waves = rng.integers(200, 500)
    Z = rng.random((n, d))
    if d == 1 and rng.random() < 0.4:  # Nearly equal steps, as in the frames of a video.
        Z = (np.arange(n)[:, None] + 0.5 * Z) / n
    max_frequency = sample_log_uniform(rng, 0.3, 3) * n ** (1 / d) + 6
    frequencies = sample_log_uniform(rng, 2, max_frequency, n_waves)
    wave_vectors = normalize_rows(rng.normal(size=(n_waves, d))).T * frequencies
    phases = Z @ wave_vectors + rng.uniform(0, 7, n_waves)
    X = np.cos(phases) * frequencies ** -rng.uniform(0.45, 1.1)
    X = X @ sample_weights(rng, n_waves, sample_log_uniform_integer(rng, 30, 300))
    if rng.random() < 0.3:
        X = project_onto_principal_axes(rng, X)
    return X, d, False
