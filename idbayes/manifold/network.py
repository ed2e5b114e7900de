"""The neural posterior estimator's network, written once for NumPy and for JAX, which trains it.

A continuous head predicts a logistic distribution of log d from the whole data set. A second head,
shared by all the candidate integers, scores each one from its features and from that distribution.

The layers' names are keys in the shipped file:

========================  ================================================================
steps                     Embeds each candidate's features with those of its two neighbors.
gist                      Compresses that embedding for pooling across candidates.
trunk1, trunk2            The hidden layers for the whole data set.
guide                     The continuous head.
around, place, context    A candidate's embedding, its position under the continuous head
                          and the trunk, as the inputs of the candidate head.
mixing, whole             The hidden layer and the output of the candidate head.
others                    The logits of the `N_OTHER_OUTCOMES` outcomes that are no integer.
========================  ================================================================
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

type Array = Any  # A NumPy or JAX array.

MIN_SCALE = 0.012  # Of the continuous head's distribution, in log d.
N_OTHER_OUTCOMES = 3
N_MEAN_POOLED_CANDIDATES = 8


class NetworkInput(NamedTuple):
    """Summaries with a row for each data set. The two arrays of features are standardized."""

    log_estimates: Array
    global_features: Array
    candidate_features: Array
    candidates: Array


class NetworkOutput(NamedTuple):
    """The predictions, with a row for each data set.

    Attributes
    ----------
    logits : array
        For each candidate, then for a continuous d, several manifolds, and no manifold.
    log_d, scale : array
        The location and the scale of the continuous head's logistic distribution of log d.
    """

    logits: Array
    log_d: Array
    scale: Array


def apply_dense_layer(layer: Array, inputs: Array) -> Array:
    """Return an affine function of `inputs`. The last row of `layer` is the bias."""
    return inputs @ layer[:-1] + layer[-1]


def apply_network(
    xp: ModuleType, weights: Mapping[str, Array], inputs: NetworkInput
) -> NetworkOutput:
    """Evaluate the network with the array module `xp`, which is `numpy` or `jax.numpy`."""

    def apply_layer(name: str, x: Array) -> Array:
        return apply_dense_layer(weights[name], x)

    def relu(x: Array) -> Array:
        return xp.maximum(x, 0)

    # Each candidate gets its own features, its neighbors', and sums over all lower and higher ones.
    features = inputs.candidate_features
    n_candidates = features.shape[1]
    previous_features = np.eye(n_candidates, k=-1, dtype=np.float32) @ features
    next_features = np.eye(n_candidates, k=1, dtype=np.float32) @ features
    window = xp.concatenate([features, previous_features, next_features], axis=-1)
    embedding = relu(apply_layer("steps", window))
    compressed = relu(apply_layer("gist", embedding))
    normalizers = np.sqrt(np.arange(n_candidates, dtype=np.float32) + 4)[:, None]
    lower_weights = np.tri(n_candidates, k=-1, dtype=np.float32) / normalizers
    lower_sums = lower_weights @ compressed
    higher_sums = lower_weights[::-1, ::-1] @ compressed
    embedding = xp.concatenate([embedding, lower_sums, higher_sums], axis=-1)

    max_pooled = compressed.max(axis=1)
    mean_pooled = compressed[:, :N_MEAN_POOLED_CANDIDATES].mean(axis=1)
    trunk = xp.concatenate([inputs.global_features, max_pooled, mean_pooled], axis=-1)
    trunk = relu(apply_layer("trunk1", trunk))
    trunk = relu(apply_layer("trunk2", trunk))

    # The continuous head outputs an offset, a log scale, and softmax weights for the estimates.
    head = apply_layer("guide", trunk)
    estimate_weights = xp.exp(head[:, 2:] - head[:, 2:].max(axis=1, keepdims=True))
    weighted_sum = (estimate_weights * inputs.log_estimates).sum(axis=1)
    log_d = weighted_sum / estimate_weights.sum(axis=1) + 0.2 * head[:, 0]
    scale = MIN_SCALE + xp.exp(xp.minimum(head[:, 1] - 2.5, 1))

    log_ratios = xp.log(inputs.candidates) - log_d[:, None]
    z = xp.arcsinh(log_ratios / scale[:, None])
    log_scale = xp.broadcast_to(xp.log(scale[:, None]), z.shape)
    position = xp.stack([z, z * z / 4, xp.arcsinh(3 * log_ratios), log_scale], axis=-1)
    hidden = apply_layer("around", embedding) + apply_layer("place", position)
    hidden = relu(hidden + apply_layer("context", trunk)[:, None])
    hidden = relu(apply_layer("mixing", hidden))
    # The candidate head corrects the approximate log probability under the continuous head.
    baseline_logits = -xp.log(scale[:, None] * inputs.candidates + 0.5) - 2 * xp.log(xp.cosh(z))
    candidate_logits = 2 * apply_layer("whole", hidden)[..., 0] + baseline_logits
    logits = xp.concatenate([candidate_logits, 2 * apply_layer("others", trunk)], axis=1)
    return NetworkOutput(logits=logits, log_d=log_d, scale=scale)
