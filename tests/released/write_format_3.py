"""Write the files in format_3/: the mixtures' fits, which are all that format 3 changes.

`read.json` records the values that were computed from each saved fit when it was written.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import idbayes as idb

OUTPUT_DIRECTORY = Path(__file__).parent / "format_3"
SAMPLE_OPTIONS = {"draws": 25, "chains": 2, "random_seed": 0, "log_likelihood": True}
DROPPED_ROW = 7


def make_models():
    rng = np.random.default_rng(0)
    X = np.zeros((300, 8))
    X[:150, :1] = rng.normal(size=(150, 1))
    X[150:, :3] = 4 + rng.normal(size=(150, 3))
    X = X @ rng.normal(size=(8, 8)) + rng.normal(0, 0.05, X.shape)
    X[DROPPED_ROW] = np.nan
    return {
        "hidalgo_manifold": idb.Hidalgo(X, n_components=3, meaning="manifold"),
        "hidalgo_dp_manifold": idb.HidalgoDP(X, meaning="manifold"),
        "hidalgo_dp_scale": idb.HidalgoDP(X, max_components=4, meaning="scale"),
    }


def summarize_fit(fit):
    return {
        "contents": {group: sorted(fit[group].variables) for group in fit.children},
        "posterior_means": {
            variable: float(draws.mean()) for variable, draws in fit["posterior"].data_vars.items()
        },
        "row_medians": idb.point_dimension(fit)["median"].round(6).tolist(),
        "row_manifolds": idb.partition(fit)["label"].tolist(),
    }


def main():
    warnings.simplefilter("ignore")
    summaries = {}
    for name, model in make_models().items():
        path = OUTPUT_DIRECTORY / f"{name}.nc"
        model.sample(**SAMPLE_OPTIONS).to_netcdf(path)
        summaries[name] = summarize_fit(xr.load_datatree(path))
    (OUTPUT_DIRECTORY / "read.json").write_text(json.dumps(summaries) + "\n")


if __name__ == "__main__":
    main()
