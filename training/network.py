"""Fit the neural posterior estimator's network with JAX and Optax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from idbayes.manifold.network import N_OTHER_OUTCOMES, NetworkInput, apply_network

TRUNK_WIDTH = 128
HIDDEN_WIDTH = 64
POOLED_WIDTH = 32
BATCH_SIZE = 128
PEAK_LEARNING_RATE = 4e-3
MAX_GRADIENT_NORM = 3
WEIGHT_DECAY = 0.2
# Noise on the standardized features keeps the network from overfitting to the simulator's details.
FEATURE_NOISE_STD = 0.15
MASKED_LOGIT = -50


class TrainingSet(NamedTuple):
    """The networks' input, the bound on d and the true d, with a row for each data set."""

    inputs: NetworkInput
    max_d: np.ndarray
    d: np.ndarray

    def select_rows(self, indices):
        inputs = NetworkInput._make(field[indices] for field in self.inputs)
        return TrainingSet(inputs=inputs, max_d=self.max_d[indices], d=self.d[indices])


def get_outcome_indices(candidates, d):
    """Return the index among the logits of each true `d`, which may be infinite or NaN."""
    n_candidates = candidates.shape[1]
    is_match = candidates == d[:, None]
    return np.select(
        [np.isnan(d), np.isinf(d), is_match.any(axis=1)],
        [n_candidates + 2, n_candidates + 1, is_match.argmax(axis=1)],
        default=n_candidates,
    )


def mask_logits(xp, logits, candidates, max_d):
    """Return `logits` with `MASKED_LOGIT` for the `candidates` above `max_d`."""
    is_allowed = xp.pad(candidates, [(0, 0), (0, N_OTHER_OUTCOMES)]) <= max_d[:, None]
    return xp.where(is_allowed, logits, MASKED_LOGIT)


def compute_loss(weights, batch, outcome_indices):
    """Return the mean cross-entropy of the outcomes, plus the continuous head's loss."""
    logits, log_d, scale = apply_network(jnp, weights, batch.inputs)
    logits = mask_logits(jnp, logits, batch.inputs.candidates, batch.max_d)
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, outcome_indices)

    # The continuous head is fitted to every single manifold. Down-weighting the predictions with a
    # small scale keeps their gradients from dominating those of the hard cases.
    has_dimension = jnp.isfinite(batch.d)
    errors = jnp.log(jnp.where(has_dimension, batch.d, 1)) - log_d
    logistic_loss = jnp.log(scale) - jax.scipy.stats.logistic.logpdf(errors / scale)
    logistic_loss *= jax.lax.stop_gradient(jnp.sqrt(scale / 0.05).clip(max=1.5)) / 2
    # For other data it is only regularized towards the first classical estimate.
    fallback_loss = (log_d - batch.inputs.log_estimates[:, 0]) ** 2 * 0.05
    return (cross_entropy + jnp.where(has_dimension, logistic_loss, fallback_loss)).mean()


def initialize_weights(inputs, rng):
    """Return random layers for `inputs`. `idbayes.manifold.network` describes their names."""
    shapes = {
        "steps": (3 * inputs.candidate_features.shape[2], HIDDEN_WIDTH),
        "gist": (HIDDEN_WIDTH, POOLED_WIDTH),
        "trunk1": (inputs.global_features.shape[1] + 2 * POOLED_WIDTH, TRUNK_WIDTH),
        "trunk2": (TRUNK_WIDTH, TRUNK_WIDTH),
        "guide": (TRUNK_WIDTH, inputs.log_estimates.shape[1] + 2),
        "around": (HIDDEN_WIDTH + 2 * POOLED_WIDTH, HIDDEN_WIDTH),
        "place": (4, HIDDEN_WIDTH),
        "context": (TRUNK_WIDTH, HIDDEN_WIDTH),
        "mixing": (HIDDEN_WIDTH, HIDDEN_WIDTH),
        "whole": (HIDDEN_WIDTH, 1),
        "others": (TRUNK_WIDTH, N_OTHER_OUTCOMES),
    }
    gains = {"guide": 0.1, "whole": 0.1, "others": 0.1, "place": 0.3, "context": 0.3, "around": 0.5}
    weights = {}
    for name, (n_inputs, n_outputs) in shapes.items():
        values = rng.standard_normal((n_inputs + 1, n_outputs), np.float32)  # With a bias row.
        weights[name] = values * gains.get(name, 1) / n_inputs**0.5
    return weights


def fit_network(training_set, rng, *, n_steps):
    """Return the weights of one network after `n_steps` steps of AdamW."""
    inputs = training_set.inputs
    weights = initialize_weights(inputs, rng)
    outcome_indices = get_outcome_indices(inputs.candidates, training_set.d)
    schedule = optax.warmup_cosine_decay_schedule(
        init_value=0,
        peak_value=PEAK_LEARNING_RATE,
        warmup_steps=min(100, n_steps // 2),
        decay_steps=n_steps,
    )
    optimizer = optax.chain(
        optax.clip_by_global_norm(MAX_GRADIENT_NORM),
        optax.adamw(schedule, weight_decay=WEIGHT_DECAY),
    )

    @jax.jit
    def update_weights(weights, state, batch, batch_outcomes, global_noise, candidate_noise):
        noisy_inputs = batch.inputs._replace(
            global_features=batch.inputs.global_features + global_noise,
            candidate_features=batch.inputs.candidate_features + candidate_noise,
        )
        gradients = jax.grad(compute_loss)(
            weights, batch._replace(inputs=noisy_inputs), batch_outcomes
        )
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    # Slicing the noise from a fixed pool is faster than drawing it at each step.
    def sample_noise_pool(features, std, n_batches):
        return std * rng.standard_normal((n_batches * BATCH_SIZE, *features.shape[1:]), np.float32)

    def select_noise(pool):
        start = rng.integers(len(pool) - BATCH_SIZE)
        return pool[start : start + BATCH_SIZE]

    global_pool = sample_noise_pool(inputs.global_features, FEATURE_NOISE_STD, n_batches=32)
    candidate_pool = sample_noise_pool(
        inputs.candidate_features, FEATURE_NOISE_STD / 2, n_batches=4
    )
    state = optimizer.init(weights)
    for _ in range(n_steps):
        indices = rng.integers(len(outcome_indices), size=BATCH_SIZE)
        weights, state = update_weights(
            weights,
            state,
            batch=training_set.select_rows(indices),
            batch_outcomes=outcome_indices[indices],
            global_noise=select_noise(global_pool),
            candidate_noise=select_noise(candidate_pool),
        )
    return {name: np.asarray(layer) for name, layer in weights.items()}
