"""Rebuild idbayes/manifold/strata/local_network.npz, which estimates dimensions under noise.

Each training example is a few anchor points of one stratum of a simulated data set. The
simulations are cached in batches, so an interrupted run resumes. It needs the `training` extra.

    python -m training.build_local_network --cache DIRECTORY
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from idbayes.io.atomic_write import write_atomically
from idbayes.linalg.pearson_residuals import compute_pearson_residuals
from idbayes.manifold.strata.local_features import LocalFeatures, compute_local_features
from idbayes.manifold.strata.local_network import (
    MAX_LOCAL_DIMENSION,
    WINDOW_INDICES,
    compute_logits,
    encode_features,
)
from idbayes.manifold.strata.projection import Projection
from training.simulator.strata import draw_strata

OUTPUT_PATH = Path(__file__).parents[1] / "idbayes/manifold/strata/local_network.npz"
SEED = 11
BATCH_COUNT = 200
DATA_SETS_PER_BATCH = 100
VALIDATION_BATCH_COUNT = 10
ANCHOR_COUNT = 8
MAX_FOREIGN_ROW_FRACTION = 0.04  # In a stratum that is analyzed apart from the others.
CANDIDATE_WIDTH = 64
SHARED_WIDTH = 48
EXAMPLES_PER_STEP = 48
STEP_COUNT = 16_000
LEARNING_RATE = 2.5e-3
WEIGHT_DECAY = 0.2


class Examples(NamedTuple):
    """Each field has an entry for each stratum. `is_alone` marks those with no other around."""

    spectra: np.ndarray
    scalars: np.ndarray
    classes: np.ndarray
    is_alone: np.ndarray


def simulate_examples(data_set_index):
    """Yield an example for each stratum of one data set, and one for a stratum on its own."""
    rng = np.random.default_rng([SEED, data_set_index])
    X, row_dimensions, is_counts = draw_strata(rng)
    if is_counts:
        X = compute_pearson_residuals(X)
    dimensions = np.unique(row_dimensions)
    yield from describe_strata(rng, X, row_dimensions, dimensions)
    if len(dimensions) > 1:
        d = rng.choice(dimensions)
        is_member = row_dimensions == d
        foreign_fraction = rng.integers(2) * rng.uniform(0, MAX_FOREIGN_ROW_FRACTION)
        is_kept = is_member | (rng.random(len(X)) < foreign_fraction * is_member.mean())
        yield from describe_strata(rng, X[is_kept], row_dimensions[is_kept], [d])


def describe_strata(rng, X, row_dimensions, dimensions):
    """Yield the fields of an example for the stratum of each of `dimensions`."""
    projection = Projection.fit(X)
    scores = projection.transform(X)
    for d in dimensions:
        anchors = rng.choice(np.flatnonzero(row_dimensions == d), ANCHOR_COUNT, replace=False)
        spectra, scalars = compute_local_features(scores, projection, anchors)
        class_index = d if d <= MAX_LOCAL_DIMENSION else 0
        if np.isfinite(spectra).all() and np.isfinite(scalars).all():
            is_alone = len(dimensions) == 1
            yield spectra.astype(np.float16), scalars.astype(np.float16), class_index, is_alone


def load_batch(batch_index, cache_directory):
    """Return one batch of examples, which is simulated if the cache lacks it."""
    path = cache_directory / f"strata-{batch_index}.npz"
    if not path.exists():
        first_index = batch_index * DATA_SETS_PER_BATCH
        examples = []
        with warnings.catch_warnings(action="ignore"):
            for index in range(first_index, first_index + DATA_SETS_PER_BATCH):
                examples += simulate_examples(index)
        fields = Examples(*map(np.array, zip(*examples, strict=True)))
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **fields._asdict())
    with np.load(path) as arrays:
        return Examples(**arrays)


def concatenate_batches(batches):
    return Examples(*map(np.concatenate, zip(*batches, strict=True)))


def initialize_weights(examples, rng):
    """Return the trainable weights. The last row of a layer is its bias."""
    _, _, spectrum_length, spectrum_count = examples.spectra.shape
    layer_shapes = {
        "shared_1": (spectrum_length * spectrum_count + examples.scalars.shape[-1], SHARED_WIDTH),
        "shared_2": (SHARED_WIDTH, SHARED_WIDTH),
        "context": (SHARED_WIDTH, CANDIDATE_WIDTH),
        "candidate_1": (WINDOW_INDICES.shape[1] * spectrum_count, CANDIDATE_WIDTH),
    }
    for name in "candidate_2", "candidate_3", "competition", "anchor_hidden", "pooled_hidden":
        layer_shapes[name] = (CANDIDATE_WIDTH, CANDIDATE_WIDTH)
    for head_name in "anchor", "pooled":
        layer_shapes[f"{head_name}_dimension"] = (CANDIDATE_WIDTH, 1)
        layer_shapes[f"{head_name}_no_dimension"] = (CANDIDATE_WIDTH + SHARED_WIDTH, 1)
    weights = {"position": np.zeros((MAX_LOCAL_DIMENSION, CANDIDATE_WIDTH), np.float32)}
    for name, (input_count, output_count) in layer_shapes.items():
        matrix = rng.standard_normal((input_count, output_count)) / np.sqrt(input_count)
        weights[name] = np.vstack([matrix, np.zeros(output_count)], dtype=np.float32)
    return weights


def compute_standardization(examples):
    """Return the mean and the standard deviation of each spectrum and each scalar."""
    spectra = examples.spectra[:, 0].astype(np.float32)
    scalars = examples.scalars[:, 0].astype(np.float32)
    return {
        "spectra_mean": spectra.mean(axis=0).mean(axis=0),
        "spectra_std": spectra.std(axis=(0, 1), dtype=float).astype(np.float32) + 0.05,
        "scalars_mean": scalars.mean(axis=0),
        "scalars_std": scalars.std(axis=0) + 0.05,
    }


def fit_network(examples, step_count):
    """Return the weights that minimize the cross entropy of both outputs."""
    import jax
    import jax.numpy as jnp
    import optax

    rng = np.random.default_rng(SEED)
    standardization = compute_standardization(examples)
    schedule = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, step_count // 30, step_count)
    optimizer = optax.chain(
        optax.clip_by_global_norm(2), optax.adamw(schedule, weight_decay=WEIGHT_DECAY)
    )

    def compute_loss(weights, features, classes):
        weights = weights | standardization
        state = encode_features(jnp, weights, features)
        anchor_logits, pooled_logits = compute_logits(jnp, weights, state)
        anchor_classes = jnp.broadcast_to(classes[:, None], anchor_logits.shape[:2])
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels
        anchor_loss = cross_entropy(anchor_logits, anchor_classes).mean()
        return anchor_loss + 0.5 * cross_entropy(pooled_logits, classes).mean()

    @jax.jit
    def update_weights(weights, optimizer_state, features, classes):
        gradients = jax.grad(compute_loss)(weights, features, classes)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, weights)
        return optax.apply_updates(weights, updates), optimizer_state

    weights = initialize_weights(examples, rng)
    optimizer_state = optimizer.init(weights)
    for _ in range(step_count):
        indices = rng.integers(len(examples.classes), size=EXAMPLES_PER_STEP)
        features = LocalFeatures(examples.spectra[indices], examples.scalars[indices])
        weights, optimizer_state = update_weights(
            weights, optimizer_state, features, examples.classes[indices]
        )
    return {name: np.asarray(layer) for name, layer in weights.items()} | standardization


def print_accuracy(weights, examples):
    state = encode_features(np, weights, LocalFeatures(examples.spectra, examples.scalars))
    anchor_logits, pooled_logits = compute_logits(np, weights, state)
    is_anchor_right = anchor_logits.argmax(axis=-1) == examples.classes[:, None]
    is_stratum_right = pooled_logits.argmax(axis=-1) == examples.classes
    for name, selected in ("alone", examples.is_alone), ("among others", ~examples.is_alone):
        print(
            f"Held-out strata {name}: {is_anchor_right[selected].mean():.1%} of the anchors and "
            f"{is_stratum_right[selected].mean():.1%} of the strata are classified correctly."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--batches", type=int, default=BATCH_COUNT)
    parser.add_argument("--steps", type=int, default=STEP_COUNT)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    jobs = (delayed(load_batch)(index, arguments.cache) for index in range(arguments.batches))
    batches = Parallel(-1)(jobs)
    weights = fit_network(concatenate_batches(batches[VALIDATION_BATCH_COUNT:]), arguments.steps)
    print_accuracy(weights, concatenate_batches(batches[:VALIDATION_BATCH_COUNT]))
    np.savez_compressed(OUTPUT_PATH, **weights)


if __name__ == "__main__":
    main()
