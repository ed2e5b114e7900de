"""Rebuild idbayes/manifold/neural_posterior.npz, the fitted part of `Debiased`.

It simulates data sets, and trains an ensemble of networks on them. It needs the `training` extra,
and takes about 80 minutes on two cores.

    python -m training.build_neural_posterior CACHE_DIRECTORY
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from idbayes.manifold.neural_posterior import (
    MAX_IN_DISTRIBUTION_D,
    QUANTIZATION_STEPS_PER_STD,
    Calibration,
    Ensemble,
    NeuralPosterior,
    build_global_features,
    compute_flattened_summaries,
    compute_nearest_distances,
)
from training.network import BATCH_SIZE, TrainingSet, fit_network
from training.simulations import SEED, load_simulations, select_summaries

OUTPUT_PATH = Path(__file__).parents[1] / "idbayes/manifold/neural_posterior.npz"
N_ROUNDS = 24
N_NETWORKS = 6
N_EPOCHS = 17
N_REFERENCE_SIMULATIONS = 4000
N_FOLDS = 4
# These families resemble much real data and are expensive to simulate, so each draw is repeated.
FAMILY_REPEAT_COUNTS = {
    "scribbles": 4,
    "large and gapless": 4,
    "cell types": 4,
    "batched_counts": 4,
    "fading causes": 2,
    "classes": 2,
    "questionnaires": 2,
    "thumbnails": 2,
}
# The fraction of the simulations that count as in distribution when their own fold is left out.
IN_DISTRIBUTION_QUANTILE = 0.998
PRIOR_BANDWIDTH = 0.25  # In log d. The simulator's prior is smoothed before it is divided out.


def train_network(table, summaries, *, seed, n_epochs=N_EPOCHS):
    """Return an `Ensemble` of one network, given the results of `load_simulations`."""
    rng = np.random.default_rng([SEED, seed])
    candidate_features = np.concatenate(summaries.candidate_features[::10], dtype=np.float32)
    untrained = Ensemble(
        networks=[],
        global_moments=compute_moments(build_global_features(summaries)),
        candidate_moments=compute_moments(candidate_features),
        reference_features=np.empty(0),
    )
    inputs = untrained.build_input(summaries)
    references = rng.permutation(inputs.global_features)[:N_REFERENCE_SIMULATIONS]
    quantized = (references * QUANTIZATION_STEPS_PER_STD).round().astype(np.int8)
    training_set = TrainingSet(inputs, max_d=summaries.max_d, d=table["d"].to_numpy(np.float32))
    weights = fit_network(training_set, rng, n_steps=n_epochs * len(table) // BATCH_SIZE)
    return replace(untrained, networks=[weights], reference_features=quantized)


def compute_moments(features):
    """Return the means and the regularized standard deviations of the columns, in two rows."""
    return np.array([features.mean(axis=0), features.std(axis=0) + 0.01])


def estimate_log_prior(d):
    """Return the log density of log d among the simulated manifolds, at d = 1, 2, 3, ..."""
    integers = np.arange(1, MAX_IN_DISTRIBUTION_D + 1)
    rounded = d[np.isfinite(d)].round().clip(1).astype(int)
    counts = np.bincount(rounded)[1 : MAX_IN_DISTRIBUTION_D + 1]
    density = counts / np.log((integers + 0.5) / (integers - 0.5))
    log_ratios = np.log(integers[:, None] / integers)
    kernel = np.exp(-((log_ratios / PRIOR_BANDWIDTH) ** 2) / 2) / integers
    return np.log(kernel @ density / kernel.sum(axis=1) / counts.sum())


def make_check_data():
    """Return the small data set whose summaries are saved with the networks."""
    rng = np.random.default_rng(SEED)
    X = np.tanh(rng.normal(size=(100, 3)) @ rng.normal(size=(3, 12)) / 2)
    return X + rng.normal(0, 0.03, X.shape)


def assign_folds(table):
    """Return each simulation's fold. Families such as "cube" and "vast cube" share one."""
    base_names = table["family"].str.split().str[-1]
    codes, _ = pd.factorize(base_names, sort=True)
    return codes % N_FOLDS


def estimate_max_reference_distance(ensemble, table, summaries):
    """Return a high quantile of the distance from a simulation to those of the other folds."""
    indices = np.random.default_rng(SEED).permutation(len(table))[: 3 * N_REFERENCE_SIMULATIONS]
    features = ensemble.build_input(select_summaries(summaries, indices)).global_features
    folds = assign_folds(table)[indices]
    distances = []
    for fold in range(N_FOLDS):
        references = features[folds != fold][:N_REFERENCE_SIMULATIONS]
        distances.append(compute_nearest_distances(features[folds == fold], references))
    return np.quantile(np.concatenate(distances), IN_DISTRIBUTION_QUANTILE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache_directory", type=Path, help="where the simulations are cached")
    table, summaries = load_simulations(N_ROUNDS, parser.parse_args().cache_directory)
    print(f"{len(table):,} simulations", flush=True)
    repeat_counts = table["family"].map(FAMILY_REPEAT_COUNTS).fillna(1).astype(int)
    indices = np.arange(len(table)).repeat(repeat_counts)
    table = table.iloc[indices]
    summaries = select_summaries(summaries, indices)

    members = Parallel(n_jobs=-1)(
        delayed(train_network)(table, summaries, seed=seed) for seed in range(N_NETWORKS)
    )
    ensemble = replace(members[0], networks=[member.networks[0] for member in members])
    calibration = Calibration(
        max_reference_distance=estimate_max_reference_distance(ensemble, table, summaries),
        log_prior=estimate_log_prior(table["d"].to_numpy()),
    )
    check_data = make_check_data()
    posterior = NeuralPosterior(
        ensemble=ensemble,
        calibration=calibration,
        check_data=check_data,
        check_summaries=compute_flattened_summaries(check_data),
    )
    np.savez_compressed(OUTPUT_PATH, **posterior.to_arrays())


if __name__ == "__main__":
    main()
