"""Every public call that takes data gives the same result for every container."""

from functools import cache

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from scipy import sparse

import idbayes as idb

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

ROW_COUNT = 120
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROW_COUNT, 2)) @ RNG.normal(size=(2, 6)) + RNG.normal(0, 0.02, (ROW_COUNT, 6))
X.flags.writeable = False
LATTICE = np.column_stack(np.unravel_index(RNG.choice(400, ROW_COUNT, replace=False), (20, 20)))
LABELS = pd.Index([f"row {index}" for index in range(ROW_COUNT)])
GROUPS = np.arange(ROW_COUNT) % 2


def make_frame(values):
    return pd.DataFrame(values, LABELS).add_prefix("x")


def make_anndata(values):
    frame = make_frame(values)
    return anndata.AnnData(
        values.copy(), obs=pd.DataFrame({"group": GROUPS}, LABELS), var=frame.T[[]]
    )


def make_data_array(values):
    return xr.DataArray(make_frame(values), dims=("row", "column"))


def make_memory_map(values, directory):
    np.save(directory / "values.npy", values)
    return np.load(directory / "values.npy", mmap_mode="r")


def make_hdf5_dataset(values, directory):
    return h5py.File(directory / "values.h5", "w").create_dataset("values", data=values)


def make_backed_anndata(values, directory, convert=np.asarray):
    adata = make_anndata(values)
    adata.X = convert(adata.X)
    adata.write_h5ad(directory / "values.h5ad")
    return anndata.read_h5ad(directory / "values.h5ad", backed="r")


def make_lazy_anndata(values, directory):
    make_anndata(values).write_zarr(directory / "values.zarr")
    return anndata.experimental.read_lazy(directory / "values.zarr")


IN_MEMORY_CONTAINERS = {
    "masked array": np.ma.masked_invalid,
    "list": np.ndarray.tolist,
    "sparse": sparse.csr_matrix,
    "pandas": make_frame,
    "pandas, mixed names": lambda values: make_frame(values).rename(columns={"x0": 0}),
    "polars": lambda values: pl.from_pandas(make_frame(values)),
    "Arrow": lambda values: pa.Table.from_pandas(make_frame(values), preserve_index=False),
    "Dask table": lambda values: dd.from_pandas(make_frame(values), npartitions=2, sort=False),
    "Dask array": lambda values: da.from_array(values, chunks=(70, -1)),
    "Zarr": zarr.array,
    "DataArray": make_data_array,
    "AnnData": make_anndata,
    "Prepared": lambda values: idb.prepare(make_frame(values)),
}
FILE_CONTAINERS = {
    "memory map": make_memory_map,
    "HDF5": make_hdf5_dataset,
    "backed AnnData": make_backed_anndata,
    "backed sparse AnnData": lambda *args: make_backed_anndata(*args, convert=sparse.csr_matrix),
    "lazy AnnData": make_lazy_anndata,
}
CONTAINERS = [*IN_MEMORY_CONTAINERS, *FILE_CONTAINERS]
ANNDATA_CONTAINERS = [name for name in CONTAINERS if "AnnData" in name]
LABELLED_CONTAINERS = ["pandas", "Dask table", "DataArray", "Prepared", *ANNDATA_CONTAINERS]


@pytest.fixture(scope="module")
def make_container(tmp_path_factory):
    def convert(name, values=X):
        if name in FILE_CONTAINERS:
            return FILE_CONTAINERS[name](values, tmp_path_factory.mktemp("container"))
        return IN_MEMORY_CONTAINERS[name](values)

    return convert


@pytest.fixture(scope="module")
def containers(make_container):
    return {name: make_container(name) for name in CONTAINERS}


def get_study_estimates(study):
    return study.strategy.estimates


CALLS = {
    "prepare": lambda data: idb.prepare(data).X,
    "dither": lambda data: idb.dither(data),
    "Neighbors": lambda data: idb.Neighbors(data).distances,
    "TwoNN": lambda data: idb.TwoNN(data).mle(),
    "GRIDE": lambda data: idb.GRIDE(data).mle(),
    "BIDE": lambda data: idb.BIDE(data).mle(),
    "ABIDE": lambda data: idb.ABIDE(data).mle(),
    "ScaleCurve": lambda data: idb.ScaleCurve(data).rows.point_of_row,
    "scale_profile": lambda data: idb.scale_profile(data)["d"],
    "Hidalgo": lambda data: idb.Hidalgo(data, n_components=2).rows.point_of_row,
    "HidalgoDP": lambda data: idb.HidalgoDP(data).rows.point_of_row,
    "Debiased": lambda data: idb.Debiased(data).estimate(),
    "curved_spectrum": lambda data: idb.curved_spectrum(data).curved,
    "analyze": lambda data: idb.analyze(data).profile["d"],
    "Factors": lambda data: idb.Factors(data).noise,
    "pca_dimension": lambda data: idb.pca_dimension(data),
    "effective_rank": lambda data: idb.effective_rank(data),
    "noise_spectrum": lambda data: idb.highdim.noise_spectrum(data).variances,
    "select_variables": lambda data: idb.select_variables(data, n_columns=1, resamples=1).explained,
    "Groups": lambda data: get_study_estimates(idb.Groups(data, by=GROUPS, meaning="scale")),
    "Groups, paired": lambda data: get_study_estimates(
        idb.Groups([data, data], paired=True, meaning="scale")
    ),
    "Regression": lambda data: get_study_estimates(
        idb.Regression(data, covariates=GROUPS, meaning="scale")
    ),
    "Drift": lambda data: get_study_estimates(idb.Drift(data, n_windows=2, meaning="scale")),
}


@cache
def compute_expected(call_name):
    return np.asarray(CALLS[call_name](X), dtype=float)


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("call_name", CALLS)
def test_result_equals_that_of_the_array(call_name, name, containers):
    actual = np.asarray(CALLS[call_name](containers[name]), dtype=float)
    np.testing.assert_allclose(actual, compute_expected(call_name), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in CONTAINERS if name != "Prepared"])
def test_i3d_result_equals_that_of_the_array(name, make_container):
    assert idb.I3D(make_container(name, LATTICE)).mle() == idb.I3D(LATTICE).mle()


def run_factors(data):
    model = idb.Factors(data, n_factors=2)
    return model.scores, model.transform(data)


def run_embedding(data):
    model = idb.Embedding(2)
    return model.fit_transform(data), model.transform(data)


def run_adaptive_lle(data):
    model = idb.AdaptiveLLE(2).fit(data)
    return model.embedding_, model.transform(data)


def run_local_dimension(data):
    model = idb.LocalDimension().fit(data)
    return model.dimension_, model.predict(data)


# Each returns the fit's values for its training rows, and the transform of those rows.
TRANSFORMS = {
    "Factors": run_factors,
    "Embedding": run_embedding,
    "AdaptiveLLE": run_adaptive_lle,
    "LocalDimension": run_local_dimension,
}


@cache
def compute_expected_transform(call_name):
    return TRANSFORMS[call_name](X)[0]


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("call_name", TRANSFORMS)
def test_transform_of_the_training_rows_equals_the_fit(call_name, name, containers):
    fitted, transformed = TRANSFORMS[call_name](containers[name])
    np.testing.assert_allclose(transformed, fitted, atol=1e-6)
    np.testing.assert_allclose(fitted, compute_expected_transform(call_name), atol=1e-6)


@pytest.mark.parametrize("name", LABELLED_CONTAINERS)
def test_per_row_output_has_the_labels_of_the_rows(name, containers):
    data = containers[name]
    outputs = [
        idb.prepare(data).labels,
        idb.Neighbors(data).labels,
        idb.Factors(data).transform(data).index,
        idb.Embedding(2).set_output(transform="pandas").fit_transform(data).index,
        idb.AdaptiveLLE(2).set_output(transform="pandas").fit_transform(data).index,
        idb.LocalDimension().fit(data).summary(data).index,
    ]
    assert [labels.tolist() for labels in outputs] == [LABELS.tolist()] * len(outputs)


@pytest.mark.parametrize("name", ANNDATA_CONTAINERS)
def test_obs_columns_can_be_named(name, containers):
    actual = get_study_estimates(idb.Groups(containers[name], by="group", meaning="scale"))
    np.testing.assert_allclose(actual, compute_expected("Groups"))


@pytest.mark.parametrize("call_name", ["Factors", "Embedding", "LocalDimension"])
def test_masked_entries_are_missing_values(call_name):
    is_masked = np.random.default_rng(1).random(X.shape) < 0.03
    masked = np.ma.masked_array(np.where(is_masked, 7.0, X), is_masked)
    expected, _ = TRANSFORMS[call_name](masked.filled(np.nan))
    for actual in TRANSFORMS[call_name](masked):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("call_name", TRANSFORMS)
def test_complex_column_counts_as_two(call_name):
    frame = make_frame(X[:, :3] + 1j * X[:, 3:])
    for actual in TRANSFORMS[call_name](frame):
        np.testing.assert_allclose(actual, compute_expected_transform(call_name), atol=1e-6)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("estimator_type", [idb.Embedding, idb.AdaptiveLLE, idb.LocalDimension])
@pytest.mark.parametrize("name", ["list", "pandas", "AnnData", "Prepared"])
def test_refit_forgets_the_previous_columns(estimator_type, name, containers):
    estimator = estimator_type().fit(make_frame(X[:, :4]).add_prefix("old_")).fit(containers[name])
    apply = estimator.predict if estimator_type is idb.LocalDimension else estimator.transform
    assert len(apply(X)) == ROW_COUNT
    assert "old_x0" not in getattr(estimator, "feature_names_in_", [])
