"""The evidence for the mixtures' defaults: vary each constant alone, on unused seeds.

python -m benchmarks.hidalgo_defaults [--seeds 3]
"""

import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.hidalgo_accuracy import CASES, compute_scores
from idbayes.datasets import Dataset

FIRST_SEED = 500
CASE_NAMES = ("separated", "overlapping", "gaussian", "roll", "rare", "small", "blobs")
# The alternative values of each constant, by its path under `idbayes.mixtures`.
ALTERNATIVE_VALUES = {
    "neighborhood_prior.DEFAULT_COUPLING": (1.5, 3, 8, 16),
    "neighborhood_prior.MAX_DEFAULT_Q": (6, 12),
    "neighborhood_prior.NON_MUTUAL_NEIGHBOR_WEIGHT": (0.02, 1),
    "neighborhood_prior.GROWTH_WEIGHT": (0.1, 0.5, 1),
    "neighborhood_prior.COMPONENT_PENALTY": (0, 5, 30),
    "summaries.merging.MIN_LOG_DIMENSION_DIFFERENCE": (0, 0.2),
    "summaries.merging.RATIO_Z_THRESHOLD": (0, 3),
    "summaries.merging.GROWTH_Z_THRESHOLD": (2, 6),
}


def compute_mean_scores(cases: list[tuple[Dataset, idb.Neighbors]]) -> pd.Series:
    """Return the mean scores of `HidalgoDP` on `cases`, under the current constants."""
    rows = []
    for data, neighbors in cases:
        fit = idb.HidalgoDP(neighbors, meaning="scale").sample(
            150, tune=100, random_seed=0, progressbar=False
        )
        medians = idb.point_dimension(fit)["median"]
        scores = compute_scores(data, medians, idb.partition(fit)["label"])
        count_error = scores.pop("manifolds") - len(np.unique(data.d))
        rows.append({**scores, "too few": count_error < 0, "too many": count_error > 0})
    return pd.DataFrame(rows).mean()


def main() -> None:
    arguments = parse_arguments(__doc__, seeds=3)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    cases = []
    for name in CASE_NAMES:
        for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
            data = CASES[name](np.random.default_rng(seed))
            cases.append((data, idb.Neighbors(data, k=20)))
    table = {"defaults": compute_mean_scores(cases)}
    for path, values in ALTERNATIVE_VALUES.items():
        constant_name = path.split(".")[-1]
        for value in values:
            with patch(f"idbayes.mixtures.{path}", value):
                table[f"{constant_name} = {value}"] = compute_mean_scores(cases)
    print(pd.DataFrame(table).T.round(3).to_string())


if __name__ == "__main__":
    main()
