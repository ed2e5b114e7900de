"""How often 95% intervals contain the true dimension, by default and as published.

python -m benchmarks.coverage [ratios] [bide] [babide] [i3d] [graphs] [--repeats 400] [--seed 0]
"""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks import coverage_trials
from benchmarks.arguments import parse_arguments

PARTS = {
    "ratios": coverage_trials.run_ratio_trials,
    "bide": coverage_trials.run_bide_trials,
    "babide": coverage_trials.run_babide_trials,
    "i3d": coverage_trials.run_lattice_trials,
    "graphs": coverage_trials.run_graph_trials,
}


def print_coverage(trials: Iterable[coverage_trials.Trial]) -> None:
    """Print the percentage of `trials` that cover, for each estimator, dimension and row count."""
    coverage = 100 * pd.DataFrame(list(trials)).groupby(["estimator", "d", "n"], sort=False).mean()
    text = coverage.apply(lambda row: f"{row['default']:.1f} ({row['published']:.0f})", axis=1)
    print("Coverage in %: default (published)")
    print(text.unstack(["d", "n"], fill_value="-").to_string())
    for column in coverage:
        minimum, mean, maximum = coverage[column].agg(["min", "mean", "max"])
        print(f"{column}: pooled {mean:.1f}%, entries from {minimum:.1f} to {maximum:.1f}%")


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, repeats=400, seed=0)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    for part in arguments.parts:
        print_coverage(PARTS[part](arguments.repeats, np.random.default_rng(arguments.seed)))


if __name__ == "__main__":
    main()
