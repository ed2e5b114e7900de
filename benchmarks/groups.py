"""The studies: false differences, power, paired contrasts and the scores of small groups.

python -m benchmarks.groups [confounds] [unequal] [paired] [clouds] [--repeats 100]

`confounds` and `unequal` take over an hour together. With --cache DIRECTORY they resume.
"""

import warnings

import numpy as np
import pandas as pd
from joblib import Memory

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.group_cases import EQUAL_CASES, HIGHER_CASES, REAL_HALF_CASES
from benchmarks.reference_data import DATA_DIRECTORY, PERIODS, load_real_sets
from benchmarks.reporting import Z_95, compute_false_positive_percentage

DRAW_COUNT = 500
# The 95% point of the chi-squared distribution with one degree of freedom.
CHI_SQUARED_95 = 3.84
MAX_LARGE_SAMPLE_ROWS = 1250
SAMPLE_SIZE_RATIO = 5
LAYER_PAIRS = [(layer, layer + 1) for layer in range(6)] + [(0, 6)]


def compute_effect_sign(model: idb.Groups | idb.Regression) -> int:
    """Return 1 or -1 if the effect's 95% interval lies above or below 0, and otherwise 0.

    The effect is a regression's slope, or the second group's dimension minus the first's.
    """
    fit = model.sample(DRAW_COUNT, chains=1, random_seed=0)
    if isinstance(model, idb.Regression):
        lower, upper = fit.posterior["slope"].quantile([0.025, 0.975]).values
    else:
        _, lower, upper, _ = idb.contrast(fit, 1, 0)
    return int(lower > 0) - int(upper < 0)


def compute_baseline_slope_sign(X: np.ndarray, covariate: np.ndarray) -> int:
    """Return the sign of a significant least-squares trend in GRIDE's log ratios, or else 0."""
    log_mu = np.log(idb.Neighbors(X).ratios(2, 4))
    coefficients, covariance = np.polyfit(covariate, -np.log(log_mu), 1, cov=True)
    slope = coefficients[0]
    if slope**2 > CHI_SQUARED_95 * covariance[0, 0]:
        return int(np.sign(slope))
    return 0


def compare_pair(name: str, repetition: int) -> dict:
    """Return whether manifolds were compared, the study's sign, and that of unmatched GRIDE."""
    make_case = (EQUAL_CASES | REAL_HALF_CASES | HIGHER_CASES)[name]
    arguments = make_case(np.random.default_rng([1, repetition]))
    if "covariates" in arguments:
        model = idb.Regression(**arguments)
        covariate = arguments["covariates"]["scale"]
        baseline_sign = compute_baseline_slope_sign(arguments["X"], covariate)
    else:
        model = idb.Groups(**arguments)
        baseline_arguments = arguments | {"subjects": None, "match": False}
        baseline_sign = compute_effect_sign(idb.Groups(**baseline_arguments))
    return {
        "case": name,
        "manifold": model.meaning == "manifold",
        "idbayes": compute_effect_sign(model),
        "baseline": baseline_sign,
    }


def print_percentages(title: str, table: pd.DataFrame) -> None:
    print(title, (100 * table.groupby("case", sort=False).mean()).round(), sep="\n")


def report_confounds(repeat_count: int, memory: Memory) -> None:
    """Print the rates of false and true differences.

    Each real set has half of `repeat_count`, because the sets are pooled by their perturbation.
    """
    cases = [(name, index) for index in range(repeat_count) for name in EQUAL_CASES | HIGHER_CASES]
    cases += [(name, index) for index in range(repeat_count // 2) for name in REAL_HALF_CASES]
    compare_cached = memory.cache(compare_pair)
    signs = pd.DataFrame([compare_cached(name, index) for name, index in cases]).set_index("case")
    print_percentages("False differences, %", signs.loc[list(EQUAL_CASES)].ne(0))
    halves_differ = signs.loc[list(REAL_HALF_CASES)].ne(0)
    print_percentages("The same, between halves of real sets", halves_differ)
    print_percentages("Pooled", halves_differ.rename(lambda name: name.split(", ")[1]))
    higher_signs = signs.loc[list(HIGHER_CASES)]
    print_percentages("Detected, %", higher_signs.eq(1))
    print_percentages("The wrong sign, %", higher_signs[["idbayes", "baseline"]].eq(-1))


def compare_unequal_samples(name: str, repetition: int) -> dict:
    """Return whether a large and a small sample of one real set differ, matched and unmatched."""
    X = load_real_sets()[name]
    large_size = min(MAX_LARGE_SAMPLE_ROWS, len(X) * SAMPLE_SIZE_RATIO // (SAMPLE_SIZE_RATIO + 1))
    small_size = large_size // SAMPLE_SIZE_RATIO
    order = np.random.default_rng([1, repetition]).permutation(len(X))
    samples = np.split(X[order[: large_size + small_size]], [large_size])
    neighbors = [idb.Neighbors(sample, k=4, period=PERIODS.get(name)) for sample in samples]
    return {
        "data": name,
        "matched": compute_effect_sign(idb.Groups(neighbors, match=True)) != 0,
        "unmatched": compute_effect_sign(idb.Groups(neighbors, match=False)) != 0,
    }


def report_unequal_sizes(repeat_count: int, memory: Memory) -> None:
    """Print how often samples of 250 and 1,250 rows of one set differ. The nominal rate is 5%."""
    compare_cached = memory.cache(compare_unequal_samples)
    rows = [
        compare_cached(name, index) for index in range(repeat_count) for name in load_real_sets()
    ]
    percentages = 100 * pd.DataFrame(rows).groupby("data").mean()
    print("False positives, %", percentages.round(1), percentages.mean().round(1), sep="\n")


def report_paired_contrasts(repeat_count: int, memory: Memory) -> None:
    """Print how often a contrast between two layers differs between two halves of the rows."""
    rng = np.random.default_rng(0)
    layers = np.load(DATA_DIRECTORY / "distilgpt2_layers.npy").astype(np.float32)
    rows = []
    for _ in range(repeat_count):
        half_indices = rng.permutation(layers.shape[1]).reshape(2, -1)
        halves = [[idb.Neighbors(X[indices], k=4) for X in layers] for indices in half_indices]
        for is_paired in True, False:
            models = [idb.Groups(half, paired=is_paired, match=False) for half in halves]
            fits = [model.sample(DRAW_COUNT) for model in models]
            for first, second in LAYER_PAIRS:
                contrasts = np.array([idb.contrast(fit, first, second) for fit in fits])
                differences, lower, upper, _ = contrasts.T
                standard_errors = (upper - lower) / (2 * Z_95)
                rows.append(
                    {
                        "paired": is_paired,
                        "layers": (first, second),
                        "z": (differences[0] - differences[1]) / np.hypot(*standard_errors),
                        "width": (upper - lower).mean(),
                    }
                )
    summary = (
        pd.DataFrame(rows)
        .groupby(["paired", "layers"])
        .agg(
            false_positives=("z", compute_false_positive_percentage),
            sd=("z", "std"),
            width=("width", "mean"),
        )
    )
    print(summary.round(2))


def report_small_groups(repeat_count: int, memory: Memory) -> None:
    """Print the standard deviation of a text's log score over subsets of its tokens."""
    from skdim.id import MLE

    rng = np.random.default_rng(0)
    texts = np.load(DATA_DIRECTORY / "token_clouds.npy").astype(np.float32)
    token_counts = rng.integers(60, 151, len(texts))
    log_scores = []
    for _ in range(repeat_count // 5):
        subsets = [rng.permutation(text)[:n] for text, n in zip(texts, token_counts, strict=True)]
        result = idb.dimension_by_cloud(subsets)
        scores = {
            "d": result["d"],
            "scikit-dimension": [MLE().fit(X).dimension_ for X in subsets],
            "matched": result["matched"],
            "scikit-dimension, cut to the shortest": [
                MLE().fit(X[: token_counts.min()]).dimension_ for X in subsets
            ],
        }
        log_scores.append(np.log(pd.DataFrame(scores)))
    stds = pd.concat(log_scores).groupby(level=0).std(ddof=0)
    print("Standard deviation, %", 100 * stds.mean(), sep="\n")


PARTS = {
    "confounds": report_confounds,
    "unequal": report_unequal_sizes,
    "paired": report_paired_contrasts,
    "clouds": report_small_groups,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, repeats=100, cache=None)
    warnings.simplefilter("ignore")
    memory = Memory(arguments.cache, verbose=0)
    for part in arguments.parts:
        PARTS[part](arguments.repeats, memory)


if __name__ == "__main__":
    main()
