"""Write the files in release_0_3/. Run it only with idbayes installed from commit 825a1de.

That release writes format 2. These are the models that it added or rebuilt. `read.json` records
the values that the release computed from each saved fit.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import xarray as xr

import idbayes as idb

OUTPUT_DIRECTORY = Path(__file__).parent / "release_0_3"
SAMPLE_OPTIONS = {"draws": 25, "chains": 2, "random_seed": 0}


def make_sphere(row_count, d, seed):
    return idb.datasets.sphere(row_count, d=d, n_columns=5, random_seed=seed).X


def make_models():
    rng = np.random.default_rng(0)
    factor_table = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 8))
    factor_table += 0.3 * rng.normal(size=factor_table.shape)
    spheres = {"low": make_sphere(120, 2, 0), "high": make_sphere(120, 3, 1)}
    X = np.vstack([make_sphere(120, d, seed) for seed, d in enumerate([2, 2, 3, 3])])
    subjects = np.repeat(["s1", "s2", "s3", "s4"], 120)
    arms = np.repeat(["low", "high"], 240)
    doses = {"dose": np.repeat([0.0, 1.0, 2.0, 3.0], 120)}
    return {
        "debiased": idb.Debiased(spheres["high"]),
        "factors": idb.Factors(factor_table),
        "factors_loadings": idb.Factors(factor_table, n_factors=2),
        "groups_manifold": idb.Groups(spheres, meaning="manifold"),
        "groups_manifold_partial": idb.Groups(spheres, meaning="manifold", pooling="partial"),
        "groups_manifold_subjects": idb.Groups(X, by=arms, subjects=subjects, meaning="manifold"),
        "groups_scale_subjects": idb.Groups(X, by=arms, subjects=subjects, meaning="scale"),
        "drift_manifold": idb.Drift(X, time=np.arange(480), n_windows=4, meaning="manifold"),
        "regression_manifold": idb.Regression(X, covariates=doses, meaning="manifold"),
        "regression_subjects": idb.Regression(
            X, covariates=doses, subjects=subjects, meaning="scale"
        ),
    }


def sample_fits():
    models = make_models()
    for name, model in models.items():
        yield name, model.sample(**SAMPLE_OPTIONS, log_likelihood=True)
    with models["groups_manifold"].to_pymc():
        trace = pm.sample(**SAMPLE_OPTIONS, tune=100, cores=1, nuts_sampler="pymc", quiet=True)
        pm.compute_log_likelihood(trace, progressbar=False)
    yield "groups_manifold_pymc", trace


def summarize_fit(name, fit):
    summary = {
        "contents": {group: sorted(fit[group].variables) for group in fit.children},
        "posterior_means": {
            variable: float(draws.mean()) for variable, draws in fit["posterior"].data_vars.items()
        },
    }
    if not name.startswith("factors"):
        points = idb.point_dimension(fit)
        summary["labels"] = [str(label) for label in points.index]
        summary["median"] = points["median"].round(6).tolist()
    if name.startswith("groups"):
        summary["between"] = ["high", "low"]
    if name.startswith("drift"):
        summary["between"] = [470, 10]
    if "between" in summary:
        summary["contrast"] = list(idb.contrast(fit, *summary["between"]))
    return summary


def main():
    warnings.simplefilter("ignore")
    summaries = {}
    for name, fit in sample_fits():
        path = OUTPUT_DIRECTORY / f"{name}.nc"
        fit.to_netcdf(path)
        summaries[name] = summarize_fit(name, xr.load_datatree(path))
    (OUTPUT_DIRECTORY / "read.json").write_text(json.dumps(summaries) + "\n")


if __name__ == "__main__":
    main()
