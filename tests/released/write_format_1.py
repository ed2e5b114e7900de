"""Write the files in format_1/. Run it only with idbayes installed from commit 9ac3f7d.

Beside the fits and neighbour tables it records what that release read from them.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import idbayes as idb

FOLDER = Path(__file__).parent / "format_1"
SMALL = {"draws": 25, "chains": 2, "random_seed": 0}

rng = np.random.default_rng(0)
PIECES = np.vstack([rng.random((50, 3)) * [1, 0, 0], rng.random((60, 3)) + 1])
VISITS = pd.MultiIndex.from_product([["north", "süd"], range(20)], names=["site", "visit"])
REPEATED = pd.DataFrame(PIECES[[*range(50, 89), 53]], index=VISITS)
DAILY = pd.DataFrame(PIECES[50:90], pd.date_range("2020-01-01", periods=40, tz="Europe/Zurich"))
NAMED = pd.DataFrame(PIECES[50:90]).rename("cell {}".format)


def fits():
    exact = {
        "twonn": idb.TwoNN(REPEATED, trim=0.1),
        "gride": idb.GRIDE(DAILY, n2=4, prior=pm.Gamma.dist(2, 0.5)),
        "bide": idb.BIDE(NAMED, k=6),
        "bide_empty_balls": idb.BIDE(NAMED, radius=0.25),
        "abide": idb.ABIDE(NAMED),
        "i3d": idb.I3D(rng.integers(9, size=(60, 2)), radius=4, period=9),
        "i3d_graph": idb.I3D.from_graph([(i, (i + 1) % 40) for i in range(40)], radius=4),
        "debiased": idb.Debiased(rng.random((100, 3))),
    }
    for name, model in exact.items():
        yield name, model.sample(**SMALL, log_likelihood=True)
    mixtures = {
        "hidalgo": idb.Hidalgo(PIECES, n_components=3),
        "hidalgo_dp": idb.HidalgoDP(PIECES, max_components=4),
        "hidalgo_published": idb.Hidalgo(PIECES, n_components=2, xi=0.8, calibrate=False),
    }
    for name, model in mixtures.items():
        yield name, model.sample(**SMALL, log_likelihood=True, progressbar=False)
    for name, model in {"twonn": exact["twonn"], "hidalgo_dp": mixtures["hidalgo_dp"]}.items():
        with model.to_pymc():
            trace = pm.sample(**SMALL, tune=100, cores=1, nuts_sampler="pymc", quiet=True)
            pm.compute_log_likelihood(trace, progressbar=False)
        yield f"{name}_pymc", trace


def tables():
    yield "neighbors", idb.Neighbors(REPEATED, k=8)
    yield "neighbors_centers", idb.Neighbors(NAMED, k=8, centers=20)


def main():
    warnings.simplefilter("ignore")
    read = {}
    for name, fit in fits():
        fit.to_netcdf(FOLDER / f"{name}.nc")
        points = idb.point_dimension(fit)
        read[name] = {
            "labels": [str(label) for label in points.index],
            "median": points["median"].round(6).tolist(),
            "partition": idb.partition(fit)["label"].tolist(),
        }
    for name, nn in tables():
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
