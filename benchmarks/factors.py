"""`Factors` beside baseline methods and on real data, and `analyze` with missing values.

python -m benchmarks.factors [counts] [real] [gaps] [--seeds 10] [--first-seed 100]
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import idbayes as idb
from benchmarks import instrument_cases
from benchmarks.arguments import parse_arguments
from benchmarks.factor_tables import DEVELOPMENT_KINDS, HELD_OUT, remove_entries
from benchmarks.reference_data import DATA_DIRECTORY, log_normalize

# The baselines that search over ranks stop here.
MAX_RANK = 50
# With more columns, PCA("mle") takes minutes, because it evaluates every rank.
MAX_FULL_MINKA_COLUMNS = 250
MISSING_FRACTIONS = (0.1, 0.3)


def preprocess_for_baselines(kind: str, X: np.ndarray) -> np.ndarray:
    """Log-normalize counts, impute column means, and standardize all but principal scores."""
    if "counts" in kind:
        X = log_normalize(X)
    X = np.nan_to_num(X - np.nanmean(X, axis=0))
    X = X[:, X.std(axis=0) > 0]
    if kind == "principal scores":
        return X
    return X / X.std(axis=0)


def compute_eigenvalues(X: np.ndarray) -> np.ndarray:
    """Return the descending eigenvalues of the smaller Gram matrix of `X`."""
    gram = X.T @ X if len(X) > X.shape[1] else X @ X.T
    return np.linalg.eigvalsh(gram)[::-1]


def estimate_by_parallel_analysis(
    X: np.ndarray, rng: np.random.Generator, permutation_count: int = 100
) -> int:
    """Count the leading eigenvalues above their permutation 95% point (Buja and Eyuboglu, 1992)."""
    null_spectra = [compute_eigenvalues(rng.permuted(X, axis=0)) for _ in range(permutation_count)]
    is_significant = compute_eigenvalues(X) > np.quantile(null_spectra, 0.95, axis=0)
    return int(np.append(is_significant, False).argmin())


def estimate_by_bi_cross_validation(
    X: np.ndarray, rng: np.random.Generator, repeat_count: int = 12
) -> int:
    """Return the rank that best predicts a quarter of `X` from the rest (Owen and Perry, 2009)."""
    n = X.shape[0] // 2
    p = X.shape[1] // 2
    errors = np.zeros(min(n, p, MAX_RANK))
    for _ in range(repeat_count):
        shuffled = rng.permutation(rng.permutation(X), axis=1)
        U, singular_values, Vt = np.linalg.svd(shuffled[n:, p:], full_matrices=False)
        row_factors = shuffled[:n, p:] @ Vt.T / singular_values
        column_factors = U.T @ shuffled[n:, :p]
        residuals = shuffled[:n, :p]
        for rank in range(len(errors)):
            errors[rank] += (residuals**2).sum()
            residuals = residuals - np.outer(row_factors[:, rank], column_factors[rank])
    return int(errors.argmin())


def estimate_by_minka(X: np.ndarray) -> int:
    """Return Minka's rank. scikit-learn requires a tall table, so a wide one is transposed."""
    if len(X) < X.shape[1]:
        X = X.T[:, 1:]
    if X.shape[1] <= MAX_FULL_MINKA_COLUMNS:
        return PCA("mle").fit(X).n_components_
    from sklearn.decomposition._pca import _assess_dimension

    variances = PCA().fit(X).explained_variance_
    log_evidence = [_assess_dimension(variances, rank, len(X)) for rank in range(1, MAX_RANK)]
    return 1 + int(np.argmax(log_evidence))


def score_methods(kind: str, X: np.ndarray, expected: int, rng: np.random.Generator) -> dict:
    """Return whether each method finds `expected` factors, and whether `Factors` covers it."""
    d, lower, upper = idb.Factors(X).estimate()
    preprocessed = preprocess_for_baselines(kind, X)
    return {
        "covers": lower <= expected <= upper,
        "Factors": d == expected,
        "parallel_analysis": estimate_by_parallel_analysis(preprocessed, rng) == expected,
        "bi_cross_validation": estimate_by_bi_cross_validation(preprocessed, rng) == expected,
        "minka": estimate_by_minka(preprocessed) == expected,
    }


def report_factor_counts(seeds: range) -> None:
    """Print the percentage of simulated tables whose number of factors each method finds."""
    rows = []
    for group, kinds in ("seen", DEVELOPMENT_KINDS), ("held out", HELD_OUT):
        for kind, make_table in kinds.items():
            for seed in seeds:
                rng = np.random.default_rng(seed)
                X, expected = make_table(rng)
                rows.append({"group": group, "kind": kind, **score_methods(kind, X, expected, rng)})
    table = pd.DataFrame(rows)
    for keys in ["group", "kind"], ["group"]:
        print((100 * table.groupby(keys, sort=False).mean(numeric_only=True)).round().to_string())
    print((100 * table.mean(numeric_only=True)).round(1).to_string())


def report_real_sets(seeds: range) -> None:
    bfi = idb.Factors(pd.read_csv(DATA_DIRECTORY / "bfi.csv").iloc[:, 1:26], rotation="varimax")
    print("bfi:", bfi.estimate(), *abs(bfi.loadings).idxmax(axis=1).items())
    for name, counts in np.load(DATA_DIRECTORY / "rnamix_counts.npz").items():
        print(f"{name}:", idb.Factors(counts).estimate())
    print("penguins:", idb.analyze(pd.read_csv(DATA_DIRECTORY / "penguins.csv")))
    isotropic = np.random.default_rng(seeds[0]).normal(size=(256, 768))
    print("256 rows of an isotropic Gaussian in 768 columns:", idb.effective_rank(isotropic))


def report_missing_values(seeds: range) -> None:
    """Print how often `analyze` stays exact on `instrument_cases` when entries are removed."""
    rng = np.random.default_rng(seeds[0])
    rows = []
    for name, X, d, is_noisy in instrument_cases.generate_cases(1000, seeds[0]):
        complete_result = idb.analyze(X)
        if complete_result.meaning != "manifold" or complete_result.d != d:
            continue
        estimates = {
            fraction: idb.analyze(remove_entries(rng, X, fraction)).d
            for fraction in MISSING_FRACTIONS
        }
        suffix = ", noisy" if is_noisy else ""
        print(f"  {name}, {X.shape[1]} columns, d = {d}{suffix}:", estimates, flush=True)
        rows.append({fraction: abs(value - d) < 0.5 for fraction, value in estimates.items()})
    print(f"Of {len(rows)} sets:", (100 * pd.DataFrame(rows).mean()).round().to_dict())


PARTS = {"counts": report_factor_counts, "real": report_real_sets, "gaps": report_missing_values}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, seeds=10, first_seed=100)
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](range(arguments.first_seed, arguments.first_seed + arguments.seeds))


if __name__ == "__main__":
    main()
