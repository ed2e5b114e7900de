"""The neural posterior estimator's learning curve, and an ablation of each group of summaries.

Each network is trained without the first fold of families and without the last two rounds, and is
scored on each of those. The study "size" draws docs/pictures/learning-curve.png.

    python -m training.study_neural_posterior CACHE_DIRECTORY [size] [summaries]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from scipy import special

from training.build_neural_posterior import N_ROUNDS, assign_folds, train_network
from training.network import get_outcome_indices, mask_logits
from training.simulations import load_simulations, select_summaries

FIGURE_PATH = Path(__file__).parents[1] / "docs/pictures/learning-curve.png"
MIN_EPOCHS = 10
MIN_TRAINING_EXAMPLES = 120_000  # A small training set gets more epochs, to reach this.
N_TEST_ROUNDS = 2
N_HELD_OUT_FOLD_ROUNDS = 8
PREDICTION_BATCH_SIZE = 2000
# Each normalization has this many `candidate_features`, of which each group has these indices.
FEATURES_PER_NORMALIZATION = 19
FEATURE_GROUPS = {
    "local PCA": [0, 1, 2, 7, 8, 9],
    "tangent spectra": [3, 4, 5, 6, 10, 11, 12, 13],
    "PCA": [14, 15, 16],
    "shapes of the axes": [17, 18],
}


def predict_logits(ensemble, summaries):
    n_simulations = len(summaries.max_d)
    logits = []
    for indices in np.array_split(
        np.arange(n_simulations), n_simulations // PREDICTION_BATCH_SIZE + 1
    ):
        output, _ = ensemble.predict(select_summaries(summaries, indices))
        logits.append(output.logits)
    return mask_logits(np, np.vstack(logits), summaries.candidates, summaries.max_d)


def compute_log_loss(logits, outcome_indices):
    log_probabilities = special.log_softmax(logits, axis=1)
    return -log_probabilities[np.arange(len(outcome_indices)), outcome_indices].mean()


def train_and_score(table, summaries, n_rounds):
    """Train on up to `n_rounds` rounds. Return the accuracy and the log loss on each test set."""
    rounds = table["round"].to_numpy()
    is_test_round = rounds >= N_ROUNDS - N_TEST_ROUNDS
    is_held_out_fold = assign_folds(table) == 0
    is_training = (rounds < n_rounds) & ~is_test_round & ~is_held_out_fold
    ensemble = train_network(
        table[is_training],
        select_summaries(summaries, is_training),
        seed=0,
        n_epochs=max(MIN_EPOCHS, MIN_TRAINING_EXAMPLES // is_training.sum()),
    )
    test_masks = {
        "Fresh draws": is_test_round & ~is_held_out_fold,
        "Families left out": is_held_out_fold & (rounds < N_HELD_OUT_FOLD_ROUNDS),
    }
    scores = {"simulations": is_training.sum()}
    for name, is_test in test_masks.items():
        test_summaries = select_summaries(summaries, is_test)
        logits = predict_logits(ensemble, test_summaries)
        expected = get_outcome_indices(test_summaries.candidates, table["d"].to_numpy()[is_test])
        scores[name] = 100 * (logits.argmax(axis=1) == expected).mean()
        scores[f"{name}, log loss"] = compute_log_loss(logits, expected)
    return scores


def run_learning_curve(table, summaries):
    scores = Parallel(n_jobs=-1)(
        delayed(train_and_score)(table, summaries, n_rounds) for n_rounds in (N_ROUNDS, 12, 6, 3, 1)
    )
    results = pd.DataFrame(scores).set_index("simulations").sort_index()
    print(results.round(2).to_string())
    figure = Figure((6, 3.4), layout="constrained")
    ax = figure.subplots()
    results[["Fresh draws", "Families left out"]].plot(ax=ax, logx=True, marker="o")
    ax.set_xticks(results.index, [f"{count:,}" for count in results.index])
    ax.set(xlabel="Simulations in the training", ylabel="Exact answers, %")
    ax.minorticks_off()
    figure.savefig(FIGURE_PATH, dpi=100)


def run_ablation(table, summaries):
    def zero_features(indices):
        features = summaries.candidate_features.copy()
        features[..., indices] = 0
        return summaries._replace(candidate_features=features)

    offset = FEATURES_PER_NORMALIZATION
    ablations = {
        name: [*indices, *np.add(indices, offset)] for name, indices in FEATURE_GROUPS.items()
    }
    ablations["range normalization"] = list(range(offset))
    ablations["noise normalization"] = list(range(offset, 2 * offset))
    ablations["nothing"] = []
    scores = Parallel(n_jobs=-1)(
        delayed(train_and_score)(table, zero_features(indices), N_ROUNDS)
        for indices in ablations.values()
    )
    print("Without")
    print(pd.DataFrame(scores, index=list(ablations)).round(2).to_string())


def main():
    studies = {"size": run_learning_curve, "summaries": run_ablation}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache_directory", type=Path, help="where the simulations are cached")
    parser.add_argument("studies", nargs="*", choices=studies, help="by default, all of them")
    arguments = parser.parse_args()
    table, summaries = load_simulations(N_ROUNDS, arguments.cache_directory)
    for name in arguments.studies or studies:
        studies[name](table, summaries)


if __name__ == "__main__":
    main()
