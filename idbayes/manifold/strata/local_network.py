"""The network that estimates a dimension from `LocalFeatures`, written once for NumPy and JAX.

It has two outputs. One is the posterior of each anchor's dimension, where other strata may lie in
its neighborhoods. The other pools the anchors of one stratum, and is that stratum's posterior.
Class 0 stands for no single dimension, or one above `MAX_LOCAL_DIMENSION`, and class `d` for `d`.
`training/build_local_network.py` fits the weights to simulated noisy mixtures.
"""

from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from idbayes.manifold.strata.local_features import LocalFeatures, compute_local_features
from idbayes.manifold.strata.projection import Projection
from idbayes.validation.resources import Resources, make_batches, run_tasks

MAX_LOCAL_DIMENSION = 12
CLASS_COUNT = MAX_LOCAL_DIMENSION + 1
# The positions of the spectra that describe each candidate dimension: its own, and those around it.
WINDOW_INDICES = (np.arange(MAX_LOCAL_DIMENSION)[:, None] + np.arange(-1, 3)).clip(0)
MAX_ABS_STANDARDIZED_FEATURE = 6
ANCHORS_PER_BATCH = 16  # Their kernel matrices fit in the processor's cache.

type Weights = Mapping[str, Any]


class HiddenState(NamedTuple):
    """The hidden units of each candidate dimension, and those that all the candidates share."""

    by_candidate: Any
    shared: Any


class LocalPosterior(NamedTuple):
    """Class probabilities: a row for each anchor, and those of the anchors as one stratum."""

    by_anchor: np.ndarray
    pooled: np.ndarray


def estimate_local_posterior(
    scores: np.ndarray, projection: Projection, anchors: np.ndarray, job_resources: Resources
) -> LocalPosterior:
    """Apply the shipped network at the points `anchors` among the projected points `scores`."""
    weights = load_local_network()
    states: dict[int, HiddenState] = {}

    def encode_batch(batch: slice) -> None:
        features = compute_local_features(scores, projection, anchors[batch])
        states[batch.start] = encode_features(np, weights, features)

    batches = make_batches(len(anchors), ANCHORS_PER_BATCH)
    run_tasks(job_resources, encode_batch, batches, "Examining neighborhoods")
    state = HiddenState(
        by_candidate=np.concatenate([states[batch.start].by_candidate for batch in batches]),
        shared=np.concatenate([states[batch.start].shared for batch in batches]),
    )
    anchor_logits, pooled_logits = compute_logits(np, weights, state)
    return LocalPosterior(
        by_anchor=special.softmax(anchor_logits.astype(float), axis=-1),
        pooled=special.softmax(pooled_logits.astype(float)),
    )


def encode_features(xp: Any, weights: Weights, features: LocalFeatures) -> HiddenState:
    """Return the hidden state of each anchor. `xp` is the array module.

    A drop in a spectrum looks alike wherever it lies, so the candidates share their layers.
    """
    limit = MAX_ABS_STANDARDIZED_FEATURE
    spectra = (features.spectra - weights["spectra_mean"]) / weights["spectra_std"]
    spectra = spectra.clip(-limit, limit)
    scalars = (features.scalars - weights["scalars_mean"]) / weights["scalars_std"]
    scalars = scalars.clip(-limit, limit)
    batch_shape = scalars.shape[:-1]

    shared = xp.concatenate([spectra.reshape(*batch_shape, -1), scalars], axis=-1)
    shared = xp.maximum(_apply_layer(weights["shared_1"], shared), 0)
    shared = xp.maximum(_apply_layer(weights["shared_2"], shared), 0)

    windows = spectra[..., WINDOW_INDICES, :].reshape(*batch_shape, MAX_LOCAL_DIMENSION, -1)
    context = _apply_layer(weights["context"], shared)[..., None, :] + weights["position"]
    hidden = xp.maximum(_apply_layer(weights["candidate_1"], windows) + context, 0)
    hidden = hidden + xp.maximum(_apply_layer(weights["candidate_2"], hidden), 0)
    competition = _apply_layer(weights["competition"], hidden.max(axis=-2, keepdims=True))
    hidden = hidden + xp.maximum(_apply_layer(weights["candidate_3"], hidden) + competition, 0)
    return HiddenState(by_candidate=hidden, shared=shared)


def compute_logits(xp: Any, weights: Weights, state: HiddenState) -> tuple[Any, Any]:
    """Return the logits of each anchor, and the logits of the anchors' mean state."""
    mean_state = HiddenState(
        by_candidate=state.by_candidate.mean(axis=-3), shared=state.shared.mean(axis=-2)
    )
    return _apply_head(xp, weights, "anchor", state), _apply_head(xp, weights, "pooled", mean_state)


@cache
def load_local_network() -> dict[str, np.ndarray]:
    """Return the shipped weights."""
    with resources.files(__package__).joinpath("local_network.npz").open("rb") as file:
        return dict(np.load(file))


def _apply_head(xp: Any, weights: Weights, head_name: str, state: HiddenState) -> Any:
    hidden = xp.maximum(_apply_layer(weights[f"{head_name}_hidden"], state.by_candidate), 0)
    summary = xp.concatenate([hidden.max(axis=-2), state.shared], axis=-1)
    no_dimension_logit = _apply_layer(weights[f"{head_name}_no_dimension"], summary)
    dimension_logits = _apply_layer(weights[f"{head_name}_dimension"], hidden)[..., 0]
    return xp.concatenate([no_dimension_logit, dimension_logits], axis=-1)


def _apply_layer(layer: Any, inputs: Any) -> Any:
    """Apply an affine layer, whose last row is its bias."""
    return inputs @ layer[:-1] + layer[-1]
