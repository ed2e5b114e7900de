import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import idbayes as idb
from idbayes.core.schema import get_row_mapping

DAYS = pd.date_range("2020-01-01", periods=60)
INDEXES = {
    "numbers": pd.Index(np.arange(60)[::-1] * 3),
    "text": pd.Index([f"cellule é{i}" for i in range(60)]),
    "duplicates": pd.Index(["a", "b", "c"] * 20),
    "dates": DAYS,
    "time zone": DAYS.tz_localize("Europe/Zurich"),
    "categories": pd.CategoricalIndex(["a", "b"] * 30),
    "MultiIndex": pd.MultiIndex.from_product([["a", "b"], range(30)], names=["site", "visit"]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_netcdf_round_trip_preserves_the_fit_and_row_labels(planar_points, index, tmp_path):
    with pytest.warns(idb.IDBayesWarning):
        model = idb.TwoNN(pd.DataFrame(planar_points[[*range(59), 3]], index=index), trim=0.1)
    fit = model.sample(100, random_seed=0, log_likelihood=True)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded, fit)
    assert list(get_row_mapping(loaded).labels) == list(index)
    assert get_row_mapping(loaded).point_of_row[-1] == 3
    assert json.loads(loaded.attrs["idbayes"])["settings"]["trim"] == 0.1
    assert len(idb.compare({"saved": loaded, "original": fit})) == 2
    assert len(model.to_pymc().coords["point"]) == 59


def test_fit_with_a_newer_format_raises(planar_points):
    fit = idb.TwoNN(planar_points).sample(10)
    fit.attrs["idbayes"] = json.dumps({"format": 99})
    with pytest.raises(ValueError, match="newer idbayes"):
        idb.plot_fit(fit)
