"""Each row's dimension in held-out noisy mixtures, and false splits of single manifolds.

python -m benchmarks.noisy_mixtures [mixtures] [single] [--methods METHOD ...] [--seed 0]
    [--results FILE] [--only TEXT] [--per-case]

With --results, a case that the file holds for that method and seed is not run again, so use a new
file after changing a method. A call that raises an exception counts as wrong in every score.
Local PCA and the MLE run with a grid of settings, and the one with the most exact rows is reported.

The cases are for reporting only. Change nothing because of a result on them.
"""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks import pointwise_baselines
from benchmarks.arguments import parse_arguments
from benchmarks.held_out.mixture_sampling import Case, Specification, draw_case
from benchmarks.held_out.mixture_sets import MIXTURES, SINGLE_MANIFOLDS
from benchmarks.results_file import load_results, save_results

PARTS = {"mixtures": MIXTURES, "single": SINGLE_MANIFOLDS}
DRAW_COUNT = 250
# A pointwise method reports a dimension if at least this fraction of the rows has it. It is half
# the fraction of the smallest stratum.
MIN_STRATUM_FRACTION = 0.05
# A value of `manifold_count` is confident if its probability exceeds this.
CONFIDENT_PROBABILITY = 0.95
# An interval's bound may differ from an integer by this rounding error.
BOUND_TOLERANCE = 1e-6
# The setting name of a method that has only one.
DEFAULT_SETTING = "default"
TARGETS = {
    "mixtures": "dimension set right in at least 85%; rows exact and rows covered at least 90%",
    "single": "split in at most 3%",
}


@dataclass(frozen=True)
class Prediction:
    """A method's result on one case.

    Attributes
    ----------
    rows : DataFrame
        Each input row's `median` dimension and, if the method has an interval, `lower` and `upper`.
    manifold_dimensions : array
        The dimension of each manifold that the method reports.
    count_probabilities : Series, optional
        The posterior of the number of manifolds.
    """

    rows: pd.DataFrame
    manifold_dimensions: np.ndarray
    count_probabilities: pd.Series | None = None

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Prediction:
        """Take as manifolds the rounded dimensions of `MIN_STRATUM_FRACTION` of `rows` or more."""
        fractions = rows["median"].round().value_counts() / len(rows)
        return cls(rows, fractions.index[fractions >= MIN_STRATUM_FRACTION].to_numpy())


type Predictions = dict[str, Prediction]


def predict_with_hidalgo_dp(X: np.ndarray) -> Predictions:
    fit = idb.HidalgoDP(X).sample(DRAW_COUNT, random_seed=0, progressbar=False)
    prediction = Prediction(
        rows=idb.point_dimension(fit),
        manifold_dimensions=idb.manifold_summary(fit)["d"].to_numpy(),
        count_probabilities=idb.manifold_count(fit),
    )
    return {DEFAULT_SETTING: prediction}


def predict_with_analyze(X: np.ndarray) -> Predictions:
    result = idb.analyze(X, progressbar=False)
    rows = result.points()[["d", "lower", "upper"]].rename(columns={"d": "median"})
    return {DEFAULT_SETTING: Prediction(rows, result.manifolds["d"].to_numpy())}


def predict_with_local_dimension(X: np.ndarray) -> Predictions:
    return {DEFAULT_SETTING: Prediction.from_rows(idb.LocalDimension().fit(X).summary())}


def predict_with_published_hidalgo(X: np.ndarray) -> Predictions:
    """Use intRinsic's settings. Components with one rounded dimension count as one manifold."""
    import pymc as pm

    prior = pm.Gamma.dist(1, 1)
    model = idb.Hidalgo(X, n_components=10, q=3, xi=0.75, alpha=0.05, prior=prior, calibrate=False)
    fit = model.sample(DRAW_COUNT, random_seed=0, progressbar=False)
    return {DEFAULT_SETTING: Prediction.from_rows(idb.point_dimension(fit))}


def predict_with_local_pca(X: np.ndarray) -> Predictions:
    estimates = pointwise_baselines.estimate_by_local_pca(X)
    return {setting: Prediction.from_rows(rows) for setting, rows in estimates}


def predict_with_local_mle(X: np.ndarray) -> Predictions:
    estimates = pointwise_baselines.estimate_by_local_mle(X)
    return {setting: Prediction.from_rows(rows) for setting, rows in estimates}


BASELINES = {
    "published_hidalgo": predict_with_published_hidalgo,
    "local_pca": predict_with_local_pca,
    "local_mle": predict_with_local_mle,
}
METHODS: dict[str, Callable[[np.ndarray], Predictions]] = {
    "HidalgoDP": predict_with_hidalgo_dp,
    "analyze": predict_with_analyze,
    "LocalDimension": predict_with_local_dimension,
    **BASELINES,
}


def score_prediction(prediction: Prediction, case: Case) -> dict[str, Any]:
    """Return the JSON-serializable scores of `prediction`. A row without an estimate is wrong."""
    rows = prediction.rows.reindex(range(len(case.X)))
    expected = set(case.dimensions.tolist())
    reported = sorted(np.round(prediction.manifold_dimensions).tolist())
    scores = {
        "reported": reported,
        "is_set_right": set(reported) == expected,
        "is_split": len(reported) > 1,
        "exact_fraction": float((rows["median"].round() == case.dimensions).mean()),
    }
    if "lower" in rows:
        is_above_lower = rows["lower"] - BOUND_TOLERANCE <= case.dimensions
        is_below_upper = rows["upper"] + BOUND_TOLERANCE >= case.dimensions
        scores["covered_fraction"] = float((is_above_lower & is_below_upper).mean())
    probabilities = prediction.count_probabilities
    if probabilities is not None and probabilities.max() > CONFIDENT_PROBABILITY:
        scores["is_confident_count_wrong"] = bool(probabilities.idxmax() != len(expected))
    return scores


def run_method(method: str, case: Case, specification: Specification) -> dict[str, Any]:
    """Return the `scores` of each setting of `method` on `case`, or its `error`, and `seconds`."""
    X = case.X.copy()
    if method in BASELINES:
        has_library_sizes = specification.noise == "negative binomial"
        X = pointwise_baselines.preprocess_for_baselines(X, has_library_sizes=has_library_sizes)
    start = time.perf_counter()
    try:
        predictions = METHODS[method](X)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}", "seconds": time.perf_counter() - start}
    seconds = time.perf_counter() - start
    scores = {setting: score_prediction(value, case) for setting, value in predictions.items()}
    return {"scores": scores, "seconds": seconds}


def tabulate_method(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Return a row for each of one method's `records`, under its best setting.

    The best setting has the most exact rows in the mixtures, or in all cases if none is a mixture.
    """
    settings = dict.fromkeys(name for record in records for name in record.get("scores", ()))
    failure_scores = {
        "is_set_right": False,
        "is_split": True,
        "exact_fraction": 0.0,
        "covered_fraction": 0.0,
    }
    rows = []
    for record in records:
        description = {key: value for key, value in record.items() if key != "scores"}
        for setting in settings or [DEFAULT_SETTING]:
            scores = record["scores"][setting] if "scores" in record else failure_scores
            rows.append({**description, "setting": setting, **scores})
    table = pd.DataFrame(rows)
    selection = table[table["part"] == "mixtures"]
    if selection.empty:
        selection = table
    exact_counts = selection["exact_fraction"] * selection["row_count"]
    best_setting = exact_counts.groupby(selection["setting"], sort=False).sum().idxmax()
    return table[table["setting"] == best_setting]


def compute_totals(table: pd.DataFrame, part: str) -> dict[str, Any]:
    """Return the totals of one method's `table` of cases, all of which are in `part`."""
    optional_columns = table.reindex(columns=["error", "covered_fraction"])
    weights = table["row_count"] / table["row_count"].sum()
    covered_fraction = (optional_columns["covered_fraction"] * weights).sum(skipna=False)
    totals = {
        "dimension set right, %": 100 * table["is_set_right"].mean(),
        "rows exact, %": 100 * (table["exact_fraction"] * weights).sum(),
        "rows covered, %": 100 * covered_fraction,
    }
    if part == "single":
        totals["split, %"] = 100 * table["is_split"].mean()
    totals["exceptions"] = optional_columns["error"].count()
    totals["median seconds"] = table["seconds"].median()
    totals["setting"] = table["setting"].iloc[0]
    return totals


def print_report(tables: dict[str, pd.DataFrame], parts: list[str], per_case: bool) -> None:
    """Print the totals of each method's table in `tables`, and its cases if `per_case`."""
    if per_case:
        for method, table in tables.items():
            cases = table.drop(columns=["part", "setting", "row_count"]).set_index("case")
            print(f"\n{method}", cases.round(2).to_string(), sep="\n")
    for part in parts:
        totals = {}
        for method, table in tables.items():
            part_table = table[table["part"] == part]
            if not part_table.empty:
                totals[method] = {"cases": len(part_table), **compute_totals(part_table, part)}
        if totals:
            print(f"\n{part} (targets: {TARGETS[part]})")
            print(pd.DataFrame.from_dict(totals, orient="index").round(1).to_string())
    for method, table in tables.items():
        if "is_confident_count_wrong" in table:
            is_wrong = table["is_confident_count_wrong"].dropna().astype(bool)
            print(
                f"\n{method}: manifold_count exceeds {CONFIDENT_PROBABILITY:.0%} in "
                f"{len(is_wrong)} of {len(table)} cases, and is wrong in {is_wrong.mean():.1%} of "
                "those (target: at most 5%)."
            )


def main() -> None:
    arguments = parse_arguments(
        __doc__, parts=PARTS, methods=list(METHODS), seed=0, results=None, only="", per_case=False
    )
    warnings.simplefilter("ignore")
    selected = [
        (part, name, specification)
        for part in arguments.parts
        for name, specification in PARTS[part].items()
        if arguments.only in name
    ]
    if not selected:
        sys.exit(f"No case name contains --only {arguments.only!r}. Pass a shorter text.")
    results = load_results(arguments.results)
    records: dict[str, list] = {method: [] for method in arguments.methods}
    for number, (part, name, specification) in enumerate(selected, start=1):
        print(f"\rCase {number} of {len(selected)}", end="", file=sys.stderr, flush=True)
        case = None
        for method in records:
            key = f"{method} | seed {arguments.seed} | {name}"
            if key not in results:
                if case is None:
                    case = draw_case(name, specification, arguments.seed)
                results[key] = run_method(method, case, specification)
                save_results(arguments.results, results)
            description = {
                "part": part,
                "case": name,
                "row_count": specification.row_count,
                "expected": sorted(set(specification.dimensions)),
            }
            records[method].append(description | results[key])
    print(file=sys.stderr)
    tables = {method: tabulate_method(method_records) for method, method_records in records.items()}
    print_report(tables, arguments.parts, arguments.per_case)


if __name__ == "__main__":
    main()
