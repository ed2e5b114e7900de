"""Write the files in format_2/. Run it only with idbayes installed from commit 81b64b3.

Beside the fits and neighbour tables it records what that release read from them.
"""

import json
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import idbayes as idb

FOLDER = Path(__file__).parent / "format_2"
SMALL = {"draws": 25, "chains": 2, "random_seed": 0}

rng = np.random.default_rng(0)
PIECES = np.vstack([rng.random((50, 3)) * [1, 0, 0], rng.random((60, 3)) + 1])
VISITS = pd.MultiIndex.from_product([["north", "süd"], range(20)], names=["site", "visit"])
REPEATED = pd.DataFrame(PIECES[[*range(50, 89), 53]], index=VISITS)
DAILY = pd.DataFrame(PIECES[50:90], pd.date_range("2020-01-01", periods=40, tz="Europe/Zurich"))
MIXED = pd.DataFrame(PIECES[50:90], [Decimal("1.10"), "one", *range(38)])
MONTHLY = pd.DataFrame(PIECES[50:], pd.period_range("2020-01", periods=60, freq="M"))
PARTS = {"line": PIECES[:50], "solid": PIECES[50:]}


def models():
    days = pd.date_range("2020-01-01", periods=110)
    covariates = {"piece": ["line"] * 50 + ["solid"] * 60, "height": PIECES[:, 0]}
    return {
        "twonn": idb.TwoNN(REPEATED, trim=0.1),
        "gride": idb.GRIDE(DAILY, n2=4, prior=pm.Gamma.dist(2, 0.5)),
        "bide": idb.BIDE(MIXED, k=6),
        "abide": idb.ABIDE(MONTHLY),
        "i3d": idb.I3D(rng.integers(9, size=(60, 2)), radius=4, period=9),
        "debiased": idb.Debiased(rng.random((100, 3))),
        "curve": idb.ScaleCurve(rng.random((100, 2))),
        "curve_smooth": idb.ScaleCurve(rng.random((100, 2)), shape="smooth"),
        "groups": idb.Groups(PARTS),
        "groups_partial": idb.Groups(PARTS, pooling="partial"),
        "groups_complete": idb.Groups(PARTS, pooling="complete"),
        "groups_paired": idb.Groups([PIECES[50:], PIECES[50:] ** 2], paired=True),
        "drift": idb.Drift(PIECES, time=days, n_windows=3),
        "regression": idb.Regression(PIECES, covariates=covariates),
        "hidalgo": idb.Hidalgo(PIECES, n_components=3),
        "hidalgo_dp": idb.HidalgoDP(PIECES, max_components=4),
    }


def fits():
    for name, model in (made := models()).items():
        quiet = {"progressbar": False} if name.startswith("hidalgo") else {}
        yield name, model.sample(**SMALL, log_likelihood=True, **quiet)
    with made["drift"].to_pymc():
        trace = pm.sample(**SMALL, tune=100, cores=1, nuts_sampler="pymc", quiet=True)
        pm.compute_log_likelihood(trace, progressbar=False)
    yield "drift_pymc", trace


def read_from(name, fit):
    points = idb.point_dimension(fit)
    read = {
        "contents": {group: sorted(fit[group].variables) for group in fit.children},
        "labels": [str(label) for label in points.index],
        "median": points["median"].round(6).tolist(),
    }
    if name.startswith("curve"):
        read["curve"] = idb.dimension_at(fit)["d"].round(6).tolist()
    elif name.startswith("drift"):
        read["between"] = ["2020-04-10", "2020-01-10"]
    elif name.startswith("groups") and name != "groups_complete":
        read["between"] = fit.posterior["group"].values.tolist()
    elif name != "regression":
        read["partition"] = idb.partition(fit)["label"].tolist()
    if "between" in read:
        read["contrast"] = list(idb.contrast(fit, *read["between"]))
    return read


def main():
    warnings.simplefilter("ignore")
    read = {}
    for name, fit in fits():
        fit.to_netcdf(FOLDER / f"{name}.nc")
        read[name] = read_from(name, xr.load_datatree(FOLDER / f"{name}.nc"))
    tables = {
        "neighbors": idb.Neighbors(REPEATED, k=8),
        "neighbors_centers": idb.Neighbors(MONTHLY, k=8, centers=20),
    }
    for name, nn in tables.items():
        nn.save(FOLDER / f"{name}.nc")
        read[name] = {
            "labels": [str(label) for label in nn.labels],
            "ratios": nn.ratios(4, 8).round(6).tolist(),
            "indices": nn.indices[:, 0].tolist(),
            "published": list(idb.GRIDE(nn, n2=8, calibrate=False).mle()),
        }
    (FOLDER / "read.json").write_text(json.dumps(read) + "\n")


if __name__ == "__main__":
    main()
