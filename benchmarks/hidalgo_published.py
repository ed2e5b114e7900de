"""The published settings beside intRinsic, and both they and the defaults on real data.

python -m benchmarks.hidalgo_published [--no-intrinsic]
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.hidalgo_accuracy import fit_intrinsic, has_chain_disagreement
from benchmarks.reference_data import DATA_DIRECTORY

SAMPLE_OPTIONS = {"random_seed": 0, "progressbar": False}
PUBLISHED_OPTIONS = {"q": 3, "xi": 0.75, "prior": pm.Gamma.dist(1, 1), "calibrate": False}
# The options of `Hidalgo` that correspond to each `prior_type` of intRinsic.
PRIOR_OPTIONS = {
    "Conjugate": {},
    "Truncated": {"max_dimension": 8},
    "Truncated_PointMass": {"max_dimension": 8, "point_mass": 0.5},
}


def compute_half_medians(values: np.ndarray) -> np.ndarray:
    """Return the rounded median of the first half of `values`, and that of the second."""
    return np.median(values.reshape(2, -1), axis=1).round(3)


def report_intrinsic_agreement() -> None:
    """Compare on distant Gaussians of dimensions 2 and 8, where single-site Gibbs converges."""
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(100, 8)) * (np.arange(8) < 2)
    X = np.vstack([plane, rng.normal(6, size=(100, 8))])
    for prior_type, prior_options in PRIOR_OPTIONS.items():
        settings = f", K = 2, alpha_Dirichlet = 1, prior_type = '{prior_type}', D = 8"
        expected = fit_intrinsic(X, seed=0, settings=settings, clusters="0").medians
        model = idb.Hidalgo(X, n_components=2, alpha=1, **PUBLISHED_OPTIONS, **prior_options)
        medians = idb.point_dimension(model.sample(**SAMPLE_OPTIONS))["median"].to_numpy()
        print(
            f"{prior_type} idbayes {compute_half_medians(medians)}, "
            f"intRinsic {compute_half_medians(expected)}; "
            f"per-point medians differ by {np.mean(abs(medians / expected - 1)):.2%}"
        )


def report_real_set(
    title: str, X: Any, paper_options: dict[str, Any], classes: np.ndarray | None = None
) -> None:
    """Print the manifolds of `X` under the defaults and under `paper_options`.

    If `classes` is given, also print their adjusted Rand index with each partition.
    """
    model_builders = {
        "Hidalgo": idb.Hidalgo,
        "HidalgoDP": idb.HidalgoDP,
        "published settings": partial(idb.Hidalgo, **(PUBLISHED_OPTIONS | paper_options)),
    }
    for name, build_model in model_builders.items():
        merge = name != "published settings"
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = build_model(X).sample(**SAMPLE_OPTIONS)
            summary = idb.manifold_summary(fit, merge=merge)
            medians = idb.point_dimension(fit)["median"]
        print(f"\n{title}, {name}\n{summary.round(2).to_string()}")
        print("Per-point medians, 10th to 90th percentile:", *medians.quantile([0.1, 0.9]).round(1))
        print("Chains disagree:", has_chain_disagreement(caught))
        if classes is not None:
            labels = idb.partition(fit, merge=merge)["label"]
            print(f"Adjusted Rand index: {adjusted_rand_score(classes, labels):.2f}")


def main() -> None:
    arguments = parse_arguments(__doc__, intrinsic=True)
    if arguments.intrinsic:
        report_intrinsic_agreement()
    iris = load_iris()
    iris_options = {"n_components": 3, "xi": 0.8, "alpha": 1}
    report_real_set("Iris", iris.data, iris_options, classes=iris.target)
    if DATA_DIRECTORY.is_dir():
        covid = pd.read_csv(DATA_DIRECTORY / "covid_countries.csv", index_col=0)
        covid_options = {"n_components": 6, "alpha": 0.05, "max_dimension": covid.shape[1]}
        report_real_set("COVID", covid, covid_options)


if __name__ == "__main__":
    main()
