"""The accuracy of `analyze`, beside baseline estimators.

python -m benchmarks.analyze [held_out] [no_dimension] [standard] [real] [plain] [--seed 0]

The held-out sets are for reporting only. Change nothing because of a result on them.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks.analyze_cases import CASES
from benchmarks.arguments import parse_arguments
from benchmarks.debiased import STANDARD_SEEDS, make_standard_manifolds
from benchmarks.factors import estimate_by_parallel_analysis
from benchmarks.held_out import sets
from benchmarks.reference_data import (
    DATA_DIRECTORY,
    compute_pearson_residuals,
    load_pbmc_counts,
    load_real_sets,
    log_normalize,
)
from benchmarks.reporting import get_summary_line

# An interval is sharp if upper / lower is at most this, which is the limit that `analyze` applies.
MAX_SHARP_INTERVAL_RATIO = 1.5
SUBSET_COUNT = 4


def estimate_with_baselines(X: np.ndarray) -> dict[str, float]:
    """Return each baseline's estimate of the dimension of `X`."""
    from skdim import id as skdim

    X = X[:, X.std(axis=0) > 0].astype(float)
    centered = X - X.mean(axis=0)
    variances = np.linalg.svd(centered, compute_uv=False)[: len(X) // 2] ** 2
    # The offset keeps ratios of eigenvalues at rounding error from being the largest.
    variances += 1e-12 * variances[0]
    return {
        "FisherS": skdim.FisherS().fit(X).dimension_,
        "MLE": skdim.MLE().fit(X).dimension_,
        "parallel analysis": estimate_by_parallel_analysis(
            centered / X.std(axis=0), np.random.default_rng(0), permutation_count=20
        ),
        "PCA's largest ratio": (variances[:-1] / variances[1:]).argmax() + 1,
    }


def is_sharp_manifold(result: Any) -> bool:
    """Return whether the `analyze` result reports a manifold with a sharp interval."""
    return result.meaning == "manifold" and result.upper <= MAX_SHARP_INTERVAL_RATIO * result.lower


def classify_result(result: Any, d: float) -> dict[str, bool]:
    """Return the outcomes that apply to the `analyze` result, given the true dimension `d`."""
    is_manifold = result.meaning == "manifold"
    is_covered = result.lower <= d <= result.upper
    return {
        "sharp and right": is_sharp_manifold(result) and is_covered,
        "claims and misses": is_manifold and not is_covered,
        "says no manifold": not is_manifold,
    }


def report_held_out_sets(seed: int) -> None:
    """Print the errors of `analyze` and the baselines on the held-out sets of known dimension."""
    outcomes = []
    relative_errors = []
    for kind, X, d in sets.generate_known_dimension_sets(seed):
        result = idb.analyze(X)
        print(f"{kind}, {X.shape}, d = {d:.3g}: {get_summary_line(result)}", flush=True)
        outcomes.append(classify_result(result, d))
        estimates = pd.Series({"analyze": result.d, **estimate_with_baselines(X)})
        relative_errors.append(abs(estimates / d - 1))
    errors = pd.DataFrame(relative_errors)
    print(f"{len(errors)} sets, in %", (100 * pd.DataFrame(outcomes).mean()).round(1), sep="\n")
    totals = pd.DataFrame({"mean error": errors.mean(), "within 10%": (errors <= 0.1).mean()})
    print((100 * totals).round(1))


def report_sets_without_dimension(seed: int) -> None:
    """Print how often `analyze` reports a sharp dimension for data that has none."""
    is_sharp = []
    for kind, X in sets.generate_sets_without_low_dimension(seed):
        result = idb.analyze(X)
        print(f"{kind}: {get_summary_line(result)}", flush=True)
        is_sharp.append(is_sharp_manifold(result))
    print(f"Sharp claims: {sum(is_sharp)} of {len(is_sharp)}")


def report_standard_manifolds(seed: int) -> None:
    """Print the mean percentage error on scikit-dimension's benchmark manifolds."""
    rows = [
        {"set": name, "%": 100 * abs(idb.analyze(X).d / d - 1)}
        for seed_offset in STANDARD_SEEDS
        for name, X, d in make_standard_manifolds(seed=seed + seed_offset)
    ]
    errors = pd.DataFrame(rows)
    print(errors.groupby("set", sort=False).mean().round(1), errors["%"].mean().round(2), sep="\n")


def load_real_cases() -> dict[str, np.ndarray]:
    """Return the real data sets by name, with the counts both raw and normalized."""
    cases = dict(load_real_sets())
    del cases["COIL-20"], cases["chignolin"]
    cases.update(np.load(DATA_DIRECTORY / "reference_sets.npz"))
    cases["alanine"] = np.load(DATA_DIRECTORY / "alanine_distances.npy")
    cases["bfi"] = pd.read_csv(DATA_DIRECTORY / "bfi.csv").iloc[:, 1:].to_numpy()
    for protocol in "celseq2", "sortseq":
        counts = np.load(DATA_DIRECTORY / "rnamix_counts.npz")[protocol]
        cases[f"RNA mixtures, {protocol}"] = counts
        cases[f"The same, {protocol} residuals"] = compute_pearson_residuals(counts)
    counts = load_pbmc_counts()
    cases["PBMCs"] = counts
    for library_size in np.median(counts.sum(axis=1)), 1e4:
        name = f"PBMCs, log-normalised to {library_size:,.0f}"
        cases[name] = log_normalize(counts, library_size)
    return cases


def report_real_sets(seed: int) -> None:
    """Print each real set's estimate, those of random 90% subsets, and GRIDE's at a scale."""
    rng = np.random.default_rng(seed)
    for name, X in load_real_cases().items():
        result = idb.analyze(X)
        print(f"{name}: {get_summary_line(result)}")
        if result.meaning == "scale":
            print(f"  Plain GRIDE: {idb.GRIDE(idb.prepare(X)).mle().d:.3g}")
        subset_estimates = []
        for _ in range(SUBSET_COUNT):
            indices = np.sort(rng.permutation(len(X))[: len(X) * 9 // 10])
            subset_estimates.append(f"{idb.analyze(X[indices]).d:.3g}")
        print("  Subsets:", *subset_estimates, flush=True)


def report_simple_shapes(seed: int) -> None:
    """Print the error and the coverage on `CASES`, and the dimensions of the five Gaussians."""
    data_seed = seed + 100
    rows = []
    for kind, cases in CASES.items():
        for make_data, options, d in cases:
            result = idb.analyze(make_data(**options, random_seed=data_seed))
            relative_error = abs(result.d / d - 1)
            rows.append(
                {
                    "kind": kind,
                    "error %": 100 * relative_error,
                    "within 15%": relative_error <= 0.15,
                    "covers": result.lower <= d <= result.upper,
                    "width %": 100 * (result.upper - result.lower) / d,
                    "one manifold": result.n_manifolds == 1,
                }
            )
            interval = f"{result.d:.2f} [{result.lower:.2f}, {result.upper:.2f}]"
            print(f"{make_data.__name__} {options}: {interval}, {result.n_manifolds}", flush=True)
    table = pd.DataFrame(rows)
    table = pd.concat([table, table.assign(kind="all")])
    print(table.groupby("kind", sort=False).mean().round(2).to_string())
    for separation in (1, 3):
        data = idb.datasets.five_gaussians(separation=separation, random_seed=data_seed)
        dimensions = idb.analyze(data).manifolds["d"].round(2).tolist()
        print(f"five Gaussians, separation {separation}:", dimensions)


PARTS = {
    "held_out": report_held_out_sets,
    "no_dimension": report_sets_without_dimension,
    "standard": report_standard_manifolds,
    "real": report_real_sets,
    "plain": report_simple_shapes,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, seed=0)
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](arguments.seed)


if __name__ == "__main__":
    main()
